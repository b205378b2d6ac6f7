//! whyslow's encodings of the vendors' events against libpfm4's, for the names that both know.

use serde_json::Value;
use whyslow_testkit::{Workshop, shared_data};

/// A CPU, its core PMU, and libpfm4's name for it.
const MODELS: [(&str, &str, &str); 19] = [
    ("GenuineIntel-6-1A-4", "cpu", "nhm"),
    ("GenuineIntel-6-2A-7", "cpu", "snb"),
    ("GenuineIntel-6-3A-9", "cpu", "ivb"),
    ("GenuineIntel-6-3C-3", "cpu", "hsw"),
    ("GenuineIntel-6-3F-2", "cpu", "hsw_ep"),
    ("GenuineIntel-6-3D-4", "cpu", "bdw"),
    ("GenuineIntel-6-4F-1", "cpu", "bdw_ep"),
    ("GenuineIntel-6-5E-3", "cpu", "skl"),
    ("GenuineIntel-6-55-4", "cpu", "skx"),
    ("GenuineIntel-6-55-7", "cpu", "clx"),
    ("GenuineIntel-6-7E-5", "cpu", "icl"),
    ("GenuineIntel-6-6A-6", "cpu", "icx"),
    ("GenuineIntel-6-8F-8", "cpu", "spr"),
    ("GenuineIntel-6-97-2", "cpu_core", "adl_glc"),
    ("GenuineIntel-6-97-2", "cpu_atom", "adl_grt"),
    ("AuthenticAMD-25-61-2", "cpu", "amd64_fam19h_zen4"),
    ("0x414fd0c1", "cpu", "arm_n1"),
    ("0x411fd401", "cpu", "arm_v1"),
    ("0x410fd490", "cpu", "arm_n2"),
];
/// The privilege, interrupt and enable bits, which libpfm4 sets and the kernel does not take.
const X86_CONTROL: u64 = 0x300_0053_0000;

/// Prints each difference and a total.
pub fn run(workshop: &Workshop) {
    let Some(catalogs) = shared_data("catalogs") else { return };
    workshop.build("pfm_encode", "-l:libpfm.so.4");
    let hex = |text: &str| u64::from_str_radix(text.trim_start_matches("0x"), 16).ok();
    let (mut known, mut agreeing) = (0, 0);
    for (cpu_id, pmu, model) in MODELS {
        let list =
            workshop.text(&format!("events list --json --cpuid {cpu_id} --catalog {}", catalogs.display()));
        let list: Value = serde_json::from_str(&list).expect("JSON");
        let events: Vec<_> =
            list["events"].as_array().into_iter().flatten().filter(|event| event["pmu"] == pmu).collect();
        let names: String = events
            .iter()
            .map(|event| format!("{model}::{}\n", event["name"].as_str().unwrap_or_default()))
            .collect();
        std::fs::write(workshop.path("names"), names).expect("room for the names");
        let answers = workshop.shell(&format!("LIBPFM_FORCE_PMU={model} ./pfm_encode < names || true"));
        let (mut shared, mut same) = (0, 0);
        for (event, answer) in events.iter().zip(answers.lines()) {
            let Some((code, extra)) =
                answer.split_once(' ').and_then(|(code, extra)| hex(code).zip(hex(extra)))
            else {
                continue;
            };
            let theirs = [if cpu_id.starts_with("0x") { code & 0xffff } else { code & !X86_CONTROL }, extra];
            let ours = [0, 1].map(|word| event["config"][word].as_str().and_then(hex).unwrap_or(u64::MAX));
            (shared, same) = (shared + 1, same + usize::from(ours == theirs));
            if ours != theirs {
                println!("  {model} {}: {ours:x?}, libpfm4 {theirs:x?}", event["name"]);
            }
        }
        println!("{model}: {same} of {shared} agree");
        (known, agreeing) = (known + shared, agreeing + same);
    }
    println!("in all, {agreeing} of {known} agree");
}
