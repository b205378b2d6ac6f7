//! Names and lines are found wherever they are kept.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::process::Command;

use whyslow_testkit::{Access, Recorded, Workshop, skip};

use crate::stacks::check_path;
use crate::{doctor_allows, workshop};

/// Checks a recording of `nested` for names, lines and the inlined frame.
#[track_caller]
pub fn check_nested(run: &Recorded, context: &str) {
    check_path(run, &["helper", "leaf", "middle", "main"], context);
    let hottest = &run.function("leaf")["hottest_line"];
    assert!(hottest["file"].as_str().unwrap().ends_with("nested.c"), "{context}");
    assert_eq!((&hottest["line"], &hottest["inlined"]), (&4.into(), &"helper".into()), "{context}");
    assert!(run.warnings("nested has no").is_empty(), "{context}");
}

/// Moves the debug information of `nested` to `nested.debug`, and returns its build id.
fn strip(shop: &Workshop) -> String {
    shop.build("nested", "-Wl,--build-id")
        .shell("objcopy --only-keep-debug nested nested.debug; strip nested");
    shop.shell("readelf -n nested | awk '/Build ID/ { print $3 }'").trim().to_owned()
}

#[test]
fn a_stripped_binary_has_one_row_for_each_function() {
    let shop = workshop();
    strip(&shop);
    let leaf = shop.shell("nm nested.debug | awk '$3 == \"leaf\" { print $1 }'");
    let run = shop.record(Access::Own, "./nested");
    assert!(
        run.self_share(&format!("nested+0x{}", leaf.trim().trim_start_matches('0'))) > 0.5,
        "{}",
        run.json["functions"]
    );
    assert_eq!(run.warnings("nested has no symbols: build it with -g").len(), 1);
}

#[test]
fn debug_links_and_build_id_folders() {
    let shop = workshop();
    let id = strip(&shop);
    shop.shell(&format!("mkdir -p debug/.build-id/{0}; objcopy --compress-debug-sections nested.debug debug/.build-id/{0}/{1}.debug", &id[..2], &id[2..]));
    check_nested(&shop.record(Access::Own, "--debug-dir debug ./nested"), "build id");

    shop.shell("objcopy --add-gnu-debuglink=nested.debug nested");
    check_nested(&shop.record(Access::Own, "./nested"), "debug link");

    shop.shell("cc -g -O1 nested.c -o nested.debug");
    assert!(
        shop.record(Access::Own, "./nested").function("leaf").is_null(),
        "a debug file from another build"
    );
}

#[test]
fn split_dwarf() {
    let shop = workshop();
    for version in ["4", "5", "5 -fdebug-types-section"] {
        shop.shell(&format!(
            "cc -O2 -gdwarf-{version} -gsplit-dwarf -c nested.c; cc nested.o -o nested; test -f nested.dwo"
        ));
        check_nested(&shop.record(Access::Own, "./nested"), &format!("DWARF {version}"));
    }
}

#[test]
fn deleted_and_replaced_binaries_keep_their_own_names() {
    let shop = workshop();
    for access in Access::ALL {
        if !doctor_allows(&shop, access.limits(), "ptrace_attach") {
            return skip("Yama forbids reading another process");
        }
        shop.shell(
            "cc -g -O2 plugin.c -o host -ldl; cc -g -O2 -shared -fPIC -DNAME=original plugin.c -o plugin.so",
        );
        let target = shop.start(&mut shop.confined(access.limits(), "./host", ""));
        shop.shell(
            "rm host; cc -g -O2 -shared -fPIC -DNAME=impostor plugin.c -o new.so; mv new.so plugin.so",
        );
        let run = shop.record(access, &format!("-p {} --duration 1 --interrupt", target.0.id()));
        check_path(&run, &["original", "entry", "main"], &format!("{access:?}"));
        assert!(run.function("in_host")["hottest_line"].is_object() && run.function("impostor").is_null());
    }
}

#[test]
fn a_binary_in_another_mount_namespace() {
    let shop = workshop();
    if !Command::new("unshare").args(["-rm", "true"]).status().is_ok_and(|status| status.success()) {
        return skip("`unshare -rm` does not work here");
    }
    strip(&shop);
    // Outside, the same path leads to another program.
    shop.build("split", "")
        .shell("mkdir inside; cp split inside/nested; objcopy --add-gnu-debuglink=nested.debug nested");
    std::fs::write(
        shop.path("script"),
        "mount -t tmpfs none inside && mv nested nested.debug inside && exec inside/nested 2",
    )
    .unwrap();
    check_nested(&shop.record(Access::Own, "unshare -rm sh script"), "namespace");
}

#[test]
fn generated_code_has_the_name_of_its_time() {
    let shop = workshop();
    shop.build("jit", "");
    for (access, format) in [
        (Access::Own, "map"),
        (Access::Unprivileged, "dump"),
        (Access::NoPerf, "map"),
        (Access::NoPerf, "dump"),
    ] {
        let run = shop.record(access, &format!("./jit {format}"));
        let share = |name: &str| run.share(|stack| stack.has(&[name, "run", "main"]));
        assert!(
            share("first") > 0.0 && share("second") > 0.0,
            "{access:?} {format}: {}",
            run.json["functions"]
        );
        let order: Vec<_> = run
            .stacks()
            .filter_map(|stack| ["first", "second"].iter().position(|name| stack.names[0] == *name))
            .collect();
        assert!(order.is_sorted(), "{access:?} {format}");
    }
}

/// Serves `body` for every request, or says nothing if there is none. Returns its URL and the paths asked for.
fn debuginfod_server(body: Option<Vec<u8>>) -> (String, std::sync::mpsc::Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let (sender, paths) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        let mut open = Vec::new();
        for mut stream in listener.incoming().flatten() {
            let mut request = [0; 4096];
            let length = stream.read(&mut request).unwrap();
            let _ = sender
                .send(String::from_utf8_lossy(&request[..length]).split(' ').nth(1).unwrap().to_owned());
            if let Some(body) = &body {
                write!(
                    stream,
                    "HTTP/1.1 200 OK\r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
                    body.len()
                )
                .unwrap();
                stream.write_all(body).unwrap();
            }
            open.push(stream);
        }
    });
    (url, paths)
}

#[test]
fn debuginfod_is_asked_about_hot_modules_and_not_waited_for() {
    let shop = workshop();
    let id = strip(&shop);
    let record = |url: &str, timeout: &str| {
        let mut command = shop.whyslow("", "record ./nested 0.5");
        shop.record_with(
            command
                .env("DEBUGINFOD_URLS", url)
                .env("DEBUGINFOD_TIMEOUT", timeout)
                .env("NO_PROXY", "*")
                .env("no_proxy", "*"),
        )
    };
    assert_eq!(
        record(&debuginfod_server(None).0, "1").warnings("nested: the server did not answer").len(),
        1
    );
    assert_eq!(
        record(&debuginfod_server(Some(b"<html>".to_vec())).0, "60")
            .warnings("nested: the download failed")
            .len(),
        1
    );

    let (url, paths) = debuginfod_server(Some(std::fs::read(shop.path("nested.debug")).unwrap()));
    check_nested(&record(&url, "60"), "downloaded");
    assert!(shop.text("annotate leaf").contains("nested.c:"));
    check_nested(&record(&url, "60"), "cached");
    assert_eq!(paths.try_iter().collect::<Vec<_>>(), [format!("/buildid/{id}/debuginfo")]);
}

/// Records `program`, and says whether the profile quotes `source`. If not, each view must say why.
#[track_caller]
fn quotes(shop: &Workshop, program: &str, function: &str, source: &str) -> bool {
    let run = shop.record(Access::Own, program);
    let file = run.profile.files.iter().position(|path| path.ends_with(source)).unwrap() as u32;
    let is_quoted = run.profile.source.keys().any(|(quoted, _)| *quoted == file);
    let note = format!("{source} is newer than the binary or fails its checksum");
    let annotation = shop.text(&format!("annotate {function} --json"));
    assert_eq!([run.warnings(&note).is_empty(), !annotation.contains(&note)], [is_quoted; 2]);
    is_quoted
}

#[test]
fn source_that_is_newer_than_its_binary_is_not_quoted() {
    let shop = workshop();
    shop.build("nested", "").shell("touch -d @1000.5 nested.c nested; touch -d @1 common.h");
    assert!(quotes(&shop, "./nested", "leaf", "nested.c"));
    shop.shell("touch -d @1000.6 nested.c");
    assert!(!quotes(&shop, "./nested", "leaf", "nested.c"));
    assert!(!shop.text("annotate leaf").contains("BURN"));
    // The text suits only the first of two builds.
    shop.shell("cp nested rebuilt; echo './rebuilt; ./nested' > script");
    assert!(!quotes(&shop, "sh script", "leaf", "nested.c"));
}

#[test]
fn a_checksum_decides_rather_than_the_time() {
    let shop = workshop();
    // GCC records no checksums, so the assembler is given them. Assemblers differ in the order of the bytes.
    for order in ["cat", "fold -w2 | tac | tr -d '\\n'"] {
        shop.shell(&format!(
            r#"sum=$(md5sum nested.c | cut -c-32 | {order}); cc -O2 -gdwarf-5 -S nested.c
               sed -E -i "s/^(\s*\.file [0-9]+ .*nested.c\").*/\1 md5 0x$sum/" nested.s
               cc -gdwarf-5 nested.s -o nested; touch -d @1000 nested; touch -d @1 common.h"#
        ));
        if !shop.shell("readelf --debug-dump=rawline nested").contains("MD5") {
            return skip("the assembler records no checksums");
        }
        assert!(quotes(&shop, "./nested", "leaf", "nested.c"));
        shop.shell("sed -i '1i // A new line.' nested.c; touch -d @1 nested.c");
        assert!(!quotes(&shop, "./nested", "leaf", "nested.c"));
        shop.shell("touch nested.c");
    }
}
