//! For testing counter code with no PMU at hand.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// A folder of the test data that is not part of the project. Says that the test is skipped if it is absent.
pub fn shared_data(folder: &str) -> Option<PathBuf> {
    let beside = || Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/data");
    let path = std::env::var_os("WHYSLOW_TEST_DATA").map_or_else(beside, PathBuf::from).join(folder);
    if !path.is_dir() {
        crate::skip(&format!("there is no {}; set WHYSLOW_TEST_DATA", path.display()));
    }
    path.is_dir().then_some(path)
}

/// A CPU of each model in the vendors' catalogs of that data.
pub const CATALOGUED_CPUS: [&str; 35] = [
    "GenuineIntel-6-1A-4",
    "GenuineIntel-6-1C-2",
    "GenuineIntel-6-2A-7",
    "GenuineIntel-6-3A-9",
    "GenuineIntel-6-3C-3",
    "GenuineIntel-6-3F-2",
    "GenuineIntel-6-3D-4",
    "GenuineIntel-6-4F-1",
    "GenuineIntel-6-5E-3",
    "GenuineIntel-6-55-4",
    "GenuineIntel-6-55-7",
    "GenuineIntel-6-7E-5",
    "GenuineIntel-6-6A-6",
    "GenuineIntel-6-8C-1",
    "GenuineIntel-6-8F-8",
    "GenuineIntel-6-CF-2",
    "GenuineIntel-6-AD-1",
    "GenuineIntel-6-AF-3",
    "GenuineIntel-6-97-2",
    "GenuineIntel-6-AA-4",
    "GenuineIntel-6-BD-1",
    "AuthenticAMD-23-1-1",
    "AuthenticAMD-23-31-0",
    "AuthenticAMD-25-1-1",
    "AuthenticAMD-25-61-2",
    "AuthenticAMD-26-2-1",
    "AuthenticAMD-26-50-0",
    "0x414fd0c1",
    "0x411fd401",
    "0x410fd490",
    "0x410fd493",
    "0x410fd4f0",
    "0x410fd8e0",
    "0x410fd840",
    "0x410fd830",
];

/// The files that Linux would show for a CPU, by path. It has four cores, of two threads each with `smt`.
///
/// Each of `pmus` is a core PMU. They get the types 4, 10, 11 and so on, and share the CPUs evenly.
pub fn sysfs(cpu_id: &str, pmus: &[&str], smt: bool) -> BTreeMap<String, String> {
    let mut files = BTreeMap::new();
    let mut add = |path: String, text: &str| files.insert(path, format!("{text}\n"));
    let hex = |digits: &str| u32::from_str_radix(digits.trim_start_matches("0x"), 16).expect("a CPU id");
    let (cpuinfo, formats) = match cpu_id.split('-').collect::<Vec<_>>()[..] {
        [vendor, family, model, stepping] => (
            format!(
                "vendor_id\t: {vendor}\ncpu family\t: {family}\nmodel\t\t: {}\nstepping\t: {}",
                hex(model),
                hex(stepping)
            ),
            match vendor {
                "GenuineIntel" => {
                    "event=config:0-7 umask=config:8-15,40-47 edge=config:18 any=config:21 inv=config:23 \
                    cmask=config:24-31 eq=config:36 offcore_rsp=config1:0-63 ldlat=config1:0-15 frontend=config1:0-23"
                }
                _ => {
                    "event=config:0-7,32-35 umask=config:8-15 edge=config:18 inv=config:23 cmask=config:24-31"
                }
            },
        ),
        _ => {
            let id = hex(cpu_id);
            let (variant, part, revision) = (id >> 20 & 15, id >> 4 & 0xfff, id & 15);
            (
                format!(
                    "CPU implementer\t: 0x41\nCPU variant\t: {variant:#x}\nCPU part\t: {part:#x}\nCPU revision\t: {revision}"
                ),
                "event=config:0-15",
            )
        }
    };
    let cpus = if smt { 8 } else { 4 };
    add("/proc/cpuinfo".into(), &cpuinfo);
    add("/proc/sys/kernel/nmi_watchdog".into(), "1");
    add("/sys/devices/system/cpu/smt/active".into(), if smt { "1" } else { "0" });
    add("/sys/devices/system/cpu/online".into(), &format!("0-{}", cpus - 1));
    for cpu in 0..cpus {
        add(format!("/sys/devices/system/cpu/cpu{cpu}/topology/core_id"), &(cpu * 4 / cpus).to_string());
    }
    let shares = [
        "retiring",
        "bad-spec",
        "fe-bound",
        "be-bound",
        "heavy-ops",
        "br-mispredict",
        "fetch-lat",
        "mem-bound",
    ];
    let share_count = match cpu_id.strip_prefix("GenuineIntel-6-").and_then(|rest| rest.get(..2)) {
        Some("7E" | "6A" | "8C") => 4,
        Some("8F" | "CF" | "AD" | "97" | "AA" | "BD") => 8,
        _ => 0,
    };
    for (index, pmu) in pmus.iter().enumerate() {
        let path = |file: &str| format!("/sys/bus/event_source/devices/{pmu}/{file}");
        add(path("type"), &if index == 0 { 4 } else { 9 + index }.to_string());
        if *pmu != "cpu" {
            add(
                path("cpus"),
                &format!("{}-{}", index * cpus / pmus.len(), (index + 1) * cpus / pmus.len() - 1),
            );
        }
        for (term, bits) in formats.split_whitespace().filter_map(|format| format.split_once('=')) {
            add(path(&format!("format/{term}")), bits);
        }
        for (field, name) in shares.iter().enumerate().take(if index == 0 { share_count } else { 0 }) {
            add(path("events/slots"), "event=0x00,umask=0x4");
            add(path(&format!("events/topdown-{name}")), &format!("event=0x00,umask={:#x}", 0x80 + field));
        }
    }
    files
}
