//! whyslow's encodings of the vendors' events against perf's and libpfm4's, for the names that both know.
//!
//! Each of the three has its own edition of the vendors' tables, and the vendors do correct codes.

use std::collections::BTreeMap;
use std::fs;

use serde_json::Value;
use whyslow_testkit::{CATALOGUED_CPUS, Workshop, shared_data, sysfs};

use crate::scoreboard::Scoreboard;

/// libpfm4's names for the CPUs whose events it spells as their vendor does.
const LIBPFM_MODELS: [(&str, &str); 13] = [
    ("1A-4", "nhm"),
    ("2A-7", "snb"),
    ("3A-9", "ivb"),
    ("3C-3", "hsw"),
    ("3F-2", "hsw_ep"),
    ("3D-4", "bdw"),
    ("4F-1", "bdw_ep"),
    ("5E-3", "skl"),
    ("55-4", "skx"),
    ("55-7", "clx"),
    ("7E-5", "icl"),
    ("6A-6", "icx"),
    ("8F-8", "spr"),
];
/// The privilege, interrupt and enable bits, which libpfm4 sets and the kernel does not take.
const CONTROL_BITS: u64 = 0x53_0000;

/// `config` and `config1` by lower-case name.
type Codes = BTreeMap<String, [u64; 2]>;

fn hex(text: &str) -> Option<u64> {
    u64::from_str_radix(text.trim_start_matches("0x"), 16).ok()
}

pub fn run(board: &mut Scoreboard) {
    let Some(catalogs) = shared_data("catalogs") else { return };
    let workshop = Workshop::new(crate::release_binary());
    workshop.build("pfm_encode", "-l:libpfm.so.4");
    let (mut tallies, mut known, mut confirmed, mut outvoted) = ([(0, 0); 2], 0, 0, 0);
    // perf has only the tables of the architecture that it was built for.
    for cpu_id in CATALOGUED_CPUS.into_iter().filter(|cpu_id| !cpu_id.starts_with("0x")) {
        let ours = own_codes(&workshop, &format!("--cpuid {cpu_id} --catalog {}", catalogs.display()));
        let others = [perfs_codes(&workshop, cpu_id, &ours), libpfms_codes(&workshop, cpu_id, &ours)];
        for (name, code) in &ours {
            let theirs = others.each_ref().map(|codes| codes.get(name));
            for (tally, theirs) in tallies.iter_mut().zip(theirs).filter(|(_, theirs)| theirs.is_some()) {
                *tally = (tally.0 + usize::from(theirs == Some(code)), tally.1 + 1);
            }
            let (is_known, is_confirmed) = (theirs != [None; 2], theirs.contains(&Some(code)));
            (known, confirmed) = (known + usize::from(is_known), confirmed + usize::from(is_confirmed));
            if is_known && !is_confirmed {
                outvoted += usize::from(theirs[0] == theirs[1]);
                println!("  {cpu_id} {name}: {code:x?}; perf {:x?}, libpfm4 {:x?}", theirs[0], theirs[1]);
            }
        }
    }
    for (tool, (same, shared)) in ["perf", "libpfm4"].iter().zip(tallies) {
        println!("{same} of {shared} agree with {tool}");
    }
    println!("{confirmed} of {known} agree with at least one; both have the same other code for {outvoted}");
    board.check(
        "events that agree with perf or libpfm4, in %",
        &[100.0 * confirmed as f64 / known as f64],
        100.0..=100.0,
    );
}

fn own_codes(workshop: &Workshop, options: &str) -> Codes {
    let list: Value =
        serde_json::from_str(&workshop.text(&format!("events list --json {options}"))).expect("JSON");
    let code = |event: &Value| {
        let word = |index: usize| event["config"][index].as_str().and_then(hex);
        Some((event["name"].as_str()?.to_lowercase(), [word(0)?, word(1)?]))
    };
    list["events"]
        .as_array()
        .into_iter()
        .flatten()
        .filter(|event| event["pmu"] == "cpu")
        .filter_map(code)
        .collect()
}

/// perf is shown that CPU's sysfs, and prints each attribute that it would open.
fn perfs_codes(workshop: &Workshop, cpu_id: &str, ours: &Codes) -> Codes {
    for (path, content) in
        sysfs(cpu_id, &["cpu"], false).into_iter().filter(|(path, _)| !path.contains("/events/"))
    {
        let path = workshop.path(format!("{cpu_id}{path}"));
        fs::create_dir_all(path.parent().expect("a folder"))
            .and_then(|()| fs::write(&path, content))
            .expect("room for sysfs");
    }
    let perf = format!("SYSFS_PATH={cpu_id}/sys PERF_CPUID={cpu_id} perf");
    let listed = workshop.shell(&format!("{perf} list --raw-dump pmu"));
    let names: Vec<_> = listed.split_whitespace().filter(|name| ours.contains_key(*name)).collect();
    let mut codes = Codes::new();
    for names in names.chunks(200) {
        let log = workshop.shell(&format!("{perf} stat -vv -e {} true 2>&1 || true", names.join(",")));
        let code = |attr: &str| {
            let word = |field: &str| {
                attr.lines()
                    .find(|line| line.contains(field))
                    .and_then(|line| hex(line.split_whitespace().last()?))
            };
            [word("  config  ").unwrap_or(0), word("config1 }").unwrap_or(0)]
        };
        let attrs: Vec<_> = log.split("perf_event_attr:").skip(1).map(code).collect();
        assert_eq!(attrs.len(), names.len(), "perf opened each event once:\n{log}");
        codes.extend(names.iter().map(|name| (*name).to_owned()).zip(attrs));
    }
    codes
}

fn libpfms_codes(workshop: &Workshop, cpu_id: &str, ours: &Codes) -> Codes {
    let model = LIBPFM_MODELS.iter().find(|(id, _)| cpu_id.strip_prefix("GenuineIntel-6-") == Some(id));
    let Some((_, model)) = model else { return Codes::new() };
    let names: String = ours.keys().map(|name| format!("{model}::{name}\n")).collect();
    fs::write(workshop.path("names"), names).expect("room for the names");
    let code = |(name, answer): (&String, &str)| {
        let (code, extra) = answer.split_once(' ')?;
        Some((name.clone(), [hex(code)? & !CONTROL_BITS, hex(extra)?]))
    };
    ours.keys()
        .zip(workshop.shell(&format!("LIBPFM_FORCE_PMU={model} ./pfm_encode < names")).lines())
        .filter_map(code)
        .collect()
}
