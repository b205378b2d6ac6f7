//! Chooses the table for a processor.

/// Each vendor's tables from the oldest on, with a flag that no core before that one has.
const INTEL: [(&str, Option<&str>); 6] = [
    ("haswell", None),
    ("broadwell", None),
    ("skylake", None),
    ("skylake-server", Some("avx512bw")),
    ("icelake", Some("avx512_vbmi2")),
    ("goldencove", Some("amx_tile")),
];
const AMD: [(&str, Option<&str>); 5] = [
    ("zen", None),
    ("zen2", Some("clwb")),
    ("zen3", Some("vaes")),
    ("zen4", Some("avx512f")),
    ("zen5", Some("avx512_vp2intersect")),
];

/// `field` looks a key up in /proc/cpuinfo. A hypervisor may pass a core off as an older model, and so the flags
/// win where they prove a later one.
pub fn table_for_cpuinfo(field: impl Fn(&str) -> String) -> &'static str {
    let (vendor, flags) = (field("vendor_id"), field("flags"));
    let number = |key: &str| field(key).parse().unwrap_or(0);
    let claimed = table_for(&vendor, number("cpu family"), number("model"));
    let generations: &[_] = match vendor.as_str() {
        "GenuineIntel" => &INTEL,
        "AuthenticAMD" => &AMD,
        _ => &[],
    };
    let is_proved = |flag: Option<&str>| flags.split_whitespace().any(|present| Some(present) == flag);
    let latest = generations.iter().rfind(|(table, flag)| *table == claimed || is_proved(*flag));
    latest.map_or(claimed, |(table, _)| table)
}

/// `vendor`, `family` and `model` are as /proc/cpuinfo gives them. A hybrid processor gets its larger core.
pub fn table_for(vendor: &str, family: u32, model: u32) -> &'static str {
    match (vendor, family, model) {
        ("GenuineIntel", 6, 0x3c | 0x3f | 0x45 | 0x46) => "haswell",
        ("GenuineIntel", 6, 0x3d | 0x47 | 0x4f | 0x56) => "broadwell",
        ("GenuineIntel", 6, 0x4e | 0x5e | 0x66 | 0x8e | 0x9e | 0xa5 | 0xa6) => "skylake",
        ("GenuineIntel", 6, 0x55) => "skylake-server",
        ("GenuineIntel", 6, 0x6a | 0x6c | 0x7d | 0x7e | 0x8c | 0x8d | 0xa7) => "icelake",
        ("GenuineIntel", 6, 0x8f | 0x97 | 0x9a | 0xaa | 0xac | 0xad | 0xae | 0xb5 | 0xb7 | 0xba) => {
            "goldencove"
        }
        ("GenuineIntel", 6, 0xbd | 0xbf | 0xc5 | 0xc6 | 0xcc | 0xcf) | ("GenuineIntel", 18.., _) => {
            "goldencove"
        }
        ("AuthenticAMD", 0x17, ..0x30) | ("HygonGenuine", 0x18, _) => "zen",
        ("AuthenticAMD", 0x17, _) => "zen2",
        ("AuthenticAMD", 0x19, ..0x10 | 0x20..0x60) => "zen3",
        ("AuthenticAMD", 0x19, _) => "zen4",
        ("AuthenticAMD", 0x1a.., _) => "zen5",
        _ => "generic",
    }
}

#[test]
fn servers_get_their_tables() {
    assert_eq!(table_for("GenuineIntel", 6, 85), "skylake-server");
    assert_eq!(table_for("AuthenticAMD", 25, 1), "zen3");
    assert_eq!(table_for("AuthenticAMD", 25, 17), "zen4");
    assert_eq!(table_for("GenuineIntel", 6, 0xaf), "generic");
}

#[test]
fn flags_outweigh_an_older_model_number() {
    let table = |vendor: &str, family: &str, model: &str, flags: &str| {
        let fields = [("vendor_id", vendor), ("cpu family", family), ("model", model), ("flags", flags)];
        table_for_cpuinfo(|key| fields.iter().find(|field| field.0 == key).unwrap().1.into())
    };
    assert_eq!(table("GenuineIntel", "6", "167", "avx512bw avx512_vbmi2 amx_tile"), "goldencove");
    assert_eq!(table("GenuineIntel", "6", "167", "avx512bw avx512_vbmi2"), "icelake");
    assert_eq!(table("GenuineIntel", "6", "143", "avx512bw"), "goldencove");
    assert_eq!(table("GenuineIntel", "6", "175", "avx_vnni vaes clwb"), "generic");
    assert_eq!(table("AuthenticAMD", "23", "1", "clwb vaes avx512f"), "zen4");
}
