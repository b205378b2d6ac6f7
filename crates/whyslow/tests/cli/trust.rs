//! What another user has put in the way is not believed, followed or copied.

use std::fs;
use std::process::Stdio;

use whyslow_testkit::{Access, MadeSample, PerfData, Workshop, is_root, skip};

use crate::symbols::check_nested;
use crate::{stderr, workshop};

const NEEDS_ROOT: &str = "giving a file to another user needs root";

/// Builds `names`, which has a busy function in each of `files` and gives each file its own name as its text.
fn build_naming(shop: &Workshop, files: &[&str]) {
    let (mut functions, mut calls) = (String::new(), String::new());
    for (index, file) in files.iter().enumerate() {
        let path = shop.path(file);
        fs::write(&path, format!("text of {file};")).unwrap();
        functions += &format!("#line 1 {path:?}\nNOINLINE void f{index}(void) {{ BURN(0.05{index}); }}\n");
        calls += &format!("f{index}();");
    }
    fs::write(
        shop.path("names.c"),
        format!("#include \"common.h\"\n{functions}int main(void) {{ {calls} }}"),
    )
    .unwrap();
    shop.build("names", "");
}

fn copied<'a>(shop: &Workshop, command: &str, files: &[&'a str]) -> Vec<&'a str> {
    let source = format!("{:?}", shop.record(Access::Own, command).profile.source);
    files.iter().copied().filter(|file| source.contains(&format!("text of {file};"))).collect()
}

#[test]
fn only_source_code_is_copied() {
    let (shop, files) = (workshop(), ["real.c", "passwords", "key.pem", "linked.c", "fifo.c"]);
    build_naming(&shop, &files);
    shop.shell("mv linked.c shadow; ln -s shadow linked.c; rm fifo.c; mkfifo fifo.c");
    assert_eq!(copied(&shop, "./names", &files), ["real.c"]);
}

#[test]
fn a_binary_gets_no_file_that_its_owner_could_not_read() {
    if !is_root() {
        return skip(NEEDS_ROOT);
    }
    let (shop, files) = (workshop(), ["public.c", "its_own.c", "private.c", "closed/inner.c", "linked.c"]);
    shop.shell("mkdir -m 700 closed");
    build_naming(&shop, &files);
    shop.shell("mv linked.c closed; ln -s closed/linked.c .; chmod 644 public.c closed/*; chmod 600 its_own.c private.c");
    assert_eq!(copied(&shop, "./names", &files), files);
    shop.shell("chown -h 65534:65534 names its_own.c linked.c");
    assert_eq!(copied(&shop, "./names", &files), ["public.c", "its_own.c"]);
}

#[test]
fn a_link_in_a_container_does_not_lead_out_of_it() {
    if !std::process::Command::new("unshare")
        .args(["-rm", "true"])
        .status()
        .is_ok_and(|status| status.success())
    {
        return skip("`unshare -rm` does not work here");
    }
    let (shop, files) = (workshop(), ["real.c", "host/linked.c"]);
    shop.shell("mkdir host");
    build_naming(&shop, &files);
    // Inside, the link leads to itself.
    let script = "mount -t tmpfs none host && ln -s $PWD/host/linked.c host && exec ./names";
    fs::write(shop.path("script"), script).unwrap();
    assert!(!copied(&shop, "unshare -rm sh script", &files).contains(&"host/linked.c"));
}

#[test]
fn a_strangers_perf_data_gets_only_public_source() {
    let shop = workshop();
    let mut file = PerfData::new(&shop, &[(0, 0)], &[1, 2, 3, 4, 5, 6, 7, 8]);
    file.add(50, MadeSample { at: "add_left", ..MadeSample::default() }).write(&shop);
    // Where `perf archive` is unpacked, by us.
    shop.shell("mkdir -p archive/.build-id/01; cp places archive/.build-id/01/02030405060708");
    let has_source = |mode: &str| {
        shop.shell(&format!("chmod {mode} places.c"));
        let output = shop
            .whyslow("", "annotate add_left -i perf.data")
            .env("PERF_BUILDID_DIR", "archive")
            .output()
            .unwrap();
        assert!(output.status.success(), "{}", stderr(&output));
        String::from_utf8_lossy(&output.stdout).contains("void add_left(")
    };
    assert!(has_source("644") && !has_source("600"));
}

#[test]
fn a_third_users_debug_file_is_not_believed() {
    if !is_root() {
        return skip(NEEDS_ROOT);
    }
    let shop = workshop();
    shop.build("nested", "").shell(
        "objcopy --only-keep-debug nested nested.debug; strip nested; objcopy --add-gnu-debuglink=nested.debug nested
         chown 65534 nested.debug",
    );
    assert!(shop.record(Access::Own, "./nested").function("leaf").is_null());
    shop.shell("chown 65534 nested");
    check_nested(&shop.record(Access::Own, "./nested"), "the owner's own");
}

#[test]
fn the_profile_goes_through_our_own_links_and_pipes() {
    let shop = workshop();
    shop.shell("mkdir kept; ln -s kept/profile whyslow.data");
    for _ in 0..2 {
        shop.record(Access::Own, "true");
    }
    assert!(shop.path("whyslow.data").is_symlink() && shop.path("kept/profile.old").is_file());
    let piped = shop.whyslow("", "record -o /dev/stdout true").stdout(Stdio::piped()).output().unwrap();
    assert!(whyslow_profile::read(&piped.stdout[..]).is_ok(), "{}", stderr(&piped));
}

#[test]
fn the_profile_does_not_go_through_another_users_link_or_fifo() {
    if !is_root() {
        return skip(NEEDS_ROOT);
    }
    let shop = workshop();
    shop.shell(
        "echo precious > victim; ln -s victim link; mkfifo fifo; chown -h 65534 link fifo; ln -s link ours",
    );
    for path in ["link", "ours", "fifo"] {
        let output =
            shop.whyslow("", &format!("record -o {path} true")).env_remove("SUDO_UID").output().unwrap();
        assert!(output.status.code() == Some(125) && stderr(&output).contains("another user"), "{path}");
    }
    assert_eq!(shop.shell("cat victim"), "precious\n");
}
