//! Chooses the table for a processor.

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
