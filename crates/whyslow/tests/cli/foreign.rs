//! A profile from someone else is safe to open. `cargo xtask page` has a browser open such a page.

use std::fs;

use whyslow_profile::{CoreCounts, Counted, CountedNode, LeftAlone, Profile};
use whyslow_testkit::{Workshop, texts, written};

use crate::{stderr, stored, workshop};

/// Escapes in both of their forms, a change of direction, and a line of its own.
const STEERING: &str = "\x1b[2J\u{9b}2J\u{202e}\r\x07\nforged ";
/// Words that mean something to a shell, a path, a page, SQL and a spreadsheet.
const SYNTAX: &str = "=$(touch ran)`touch ran`;/../../escaped/</script><img src=x>'; DROP TABLE stacks; --";
const SECRET: &str = "kept private";

const VIEWS: [&str; 22] = [
    "",
    "--findings",
    "--topdown",
    "--tree",
    "--callers main",
    "--callees main",
    "--waits",
    "--system",
    "--regions",
    "--left-alone",
    "--loops",
    "--objects",
    "--mix",
    "--blocks",
    "--branches",
    "--paths",
    "--memory",
    "--by process,thread,module,function,line,address",
    "--by host,service,version,cpu_model,thread,function",
    "--event none",
    "--region none",
    "--json",
];

/// The stored profiles, each with a function that has code in it, and with what none of them has.
fn profiles() -> impl Iterator<Item = (Profile, &'static str)> {
    let hottest = [
        ("", "spin"),
        ("-model", "mix"),
        ("-regions", "rehash"),
        ("-calls", "rehash"),
        ("-events", "three_parts"),
    ];
    hottest.into_iter().map(|(name, function)| {
        let file = fs::File::open(format!("{}/format-1{name}.data", stored::FOLDER)).unwrap();
        let mut profile = whyslow_profile::read(file).unwrap();
        profile.warnings.push("A warning.".into());
        let fields = vec![whyslow_profile::Field { bytes: 4, ..Default::default() }];
        let access = |location| whyslow_profile::DataAccess {
            location,
            type_bytes: 64,
            field: fields.first().cloned(),
            fields: fields.clone(),
            ..Default::default()
        };
        profile.data_accesses = (0..profile.locations.len() as u32).map(access).collect();
        let is_unquoted = |file: &u32| profile.source.keys().all(|(quoted, _)| quoted != file);
        profile.edited_files = (0..profile.files.len() as u32).filter(is_unquoted).collect();
        profile.probes.iter_mut().for_each(|probes| probes.left_alone.push(LeftAlone::default()));
        if name == "-regions" {
            let core =
                CoreCounts { cpu_ns: 1 << 30, nodes: vec![CountedNode::default()], ..Default::default() };
            profile.counted = Some(Counted { cores: vec![core.clone(), core] });
        }
        (profile, function)
    })
}

/// Writes `profile`, and gives all that every command prints of it. Their files go to `out`.
fn open_in_every_way(shop: &Workshop, profile: Profile, function: &str) -> Vec<(String, String)> {
    fs::write(shop.path("whyslow.data"), written(profile)).unwrap();
    fs::copy(format!("{}/format-1.data", stored::FOLDER), shop.path("whyslow.data.old")).unwrap();
    shop.shell("rm -rf out; mkdir out");
    let before = shop.shell("ls -A");
    let others = [
        &format!("annotate {function} --all"),
        &format!("annotate {function} --json"),
        "annotate e",
        "diff",
        "diff whyslow.data whyslow.data.old --json --html out/diff.html",
        "report --html out/report.html",
        "report whyslow.data whyslow.data.old --tree",
        "export --format folded",
        "export --format pprof -o out/pprof",
        "export --format firefox -o out/firefox",
        "export --format parquet -o out/tables",
    ];
    let run = |args: String| {
        let output = shop.whyslow("", &args).env("COLUMNS", "1000").output().unwrap();
        // A view that the profile has nothing for fails, with a message that may quote it.
        let may_fail =
            args.starts_with("report --") && !args.contains("--html") || args.starts_with("annotate");
        assert!(output.status.success() || may_fail && output.status.code() == Some(1), "{args}: {output:?}");
        (args, String::from_utf8(output.stdout.clone()).unwrap() + &stderr(&output))
    };
    let commands = VIEWS.iter().map(|view| format!("report {view}")).chain(others.map(String::from));
    let printed = commands.map(run).collect();
    assert_eq!(shop.shell("ls -A"), before);
    printed
}

/// The page without its payload, and the payload.
fn page(shop: &Workshop, name: &str) -> (String, String) {
    let page = fs::read_to_string(shop.path(name)).unwrap();
    let (start, rest) = page.split_once("application/octet-stream\">").unwrap();
    let (payload, end) = rest
        .split_at(rest.find(|letter: char| !letter.is_alphanumeric() && !"+/=".contains(letter)).unwrap());
    fs::write(shop.path("out/payload"), payload).unwrap();
    ([start, end].concat(), shop.shell("base64 -d out/payload | gzip -d"))
}

#[test]
fn its_text_stays_text() {
    let shop = workshop();
    let fixed_parts = |shop: &Workshop| {
        let [report, diff] = ["out/report.html", "out/diff.html"].map(|name| page(shop, name).0);
        [report, diff, shop.shell("cat out/tables/sql/*; find out ! -name 'part-*' | sort")]
    };
    let (mut plain, function) = profiles().next().unwrap();
    plain.run.started_unix_s = u64::MAX;
    open_in_every_way(&shop, plain, function);
    let expected = fixed_parts(&shop);

    let mut faults = Vec::new();
    for (mut profile, function) in profiles() {
        texts(&mut profile).into_iter().for_each(|text| *text = format!("{STEERING}{text} {SYNTAX}"));
        let described = format!("{profile:?}").replace("\\\"", "");
        let missed = described.split('"').skip(1).step_by(2).filter(|text| !text.contains("forged"));
        assert_eq!(
            Vec::from_iter(missed),
            Vec::from_iter(profile.run.labels.keys()),
            "`texts` lacks a field"
        );
        profile.run.labels.insert(SYNTAX.into(), SYNTAX.into());
        profile.run.started_unix_s = u64::MAX;

        let has_code = !profile.code.is_empty();
        let printed = open_in_every_way(&shop, profile, function);
        let [report, listing] = [0, VIEWS.len()].map(|index| &printed[index].1);
        assert!(report.contains("forged") && (listing.contains("forged") || !has_code), "{report}{listing}");
        for (args, text) in printed {
            let steers = |line: &&str| {
                line.starts_with("forged")
                    || line.contains(|letter: char| letter.is_control() || letter == '\u{202e}')
            };
            faults.extend(text.split('\n').filter(steers).take(3).map(|line| format!("{args}: {line:?}")));
        }
        assert!(fixed_parts(&shop) == expected, "a page's markup, the SQL or a file's name has changed");
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn the_files_that_it_names_are_neither_read_nor_run() {
    let shop = workshop();
    let script = format!("#!/bin/sh\ntouch ran\n{}", format!("# {SECRET}\n").repeat(100));
    fs::write(shop.path("local.c"), script).unwrap();
    shop.shell("chmod 755 local.c");
    let local = shop.path("local.c").display().to_string();
    for (mut profile, function) in profiles() {
        profile.source.clear();
        let paths = profile.modules.iter_mut().map(|module| &mut module.path);
        paths
            .chain(&mut profile.files)
            .chain(&mut profile.run.command)
            .for_each(|path| path.clone_from(&local));
        let mut all =
            Vec::from_iter(open_in_every_way(&shop, profile, function).into_iter().map(|(_, text)| text));
        all.extend([page(&shop, "out/report.html").1, shop.shell("gzip -d < out/pprof; cat out/firefox")]);
        assert!(
            all.iter().any(|text| text.contains(&local)) && !all.iter().any(|text| text.contains(SECRET))
        );
    }
}

#[test]
fn saved_counts_stay_text_in_every_form() {
    let shop = workshop();
    let saved =
        "=cmd(\u{9b}2J)-7,10,,page-faults,1000,100.00,,\n=cmd(\u{9b}2J)-7,10,,\u{202e}x,1000,100.00,,\n";
    fs::write(shop.path("saved"), saved).unwrap();
    for form in ["", "--json", "--csv"] {
        let text = shop.text(&format!("stat --from saved {form}"));
        assert!(text.contains("=cmd(") && !text.contains(['\u{9b}', '\u{202e}']), "{text:?}");
        assert!(form != "--csv" || text.lines().all(|line| line.starts_with("'=")), "{text}");
    }
}
