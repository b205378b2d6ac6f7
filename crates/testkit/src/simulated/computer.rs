//! The simulated machines, and what sysfs shows of them.

use std::collections::BTreeMap;
use std::ops::Range;

use super::Design;

/// One PMU.
#[derive(Clone)]
pub struct Unit {
    pub name: &'static str,
    /// `perf_event_attr.type`.
    pub kind: u32,
    pub design: Design,
    pub general: u32,
    pub cpus: Range<u32>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ibs {
    /// It cannot leave out the kernel.
    Unfiltered,
    /// With `swfilt`, as from Linux 6.14.
    Filtered,
}

/// It has `perf_event_paranoid` 2, ticks at 250 Hz, and runs the NMI watchdog.
#[derive(Clone)]
pub struct Computer {
    pub name: &'static str,
    pub cpu_id: &'static str,
    pub smt: bool,
    pub units: Vec<Unit>,
    pub is_root: bool,
    /// Under KVM, without PEBS, branch records, PERF_METRICS or the fixed counter for slots.
    pub is_guest: bool,
    pub ibs: Option<Ibs>,
    /// Whether the event with a code opens and always reads 0.
    pub is_dead: fn(u64) -> bool,
    /// Whether it counts and never interrupts.
    pub is_mute: fn(u64) -> bool,
    /// Whether it counts a thousand times too fast.
    pub is_wild: fn(u64) -> bool,
    /// General counters that another program has pinned.
    pub taken: usize,
}

impl Computer {
    fn new(name: &'static str, cpu_id: &'static str, smt: bool, design: Design, general: u32) -> Self {
        let pmu = if design.is_arm() { "armv8_pmuv3_0" } else { "cpu" };
        Self {
            name,
            cpu_id,
            smt,
            units: vec![Unit { name: pmu, kind: 4, design, general, cpus: 0..if smt { 8 } else { 4 } }],
            is_root: true,
            is_guest: false,
            ibs: None,
            is_dead: |_| false,
            is_mute: |_| false,
            is_wild: |_| false,
            taken: 0,
        }
    }

    fn with_ibs(mut self, ibs: Ibs) -> Self {
        self.units.push(Unit {
            name: "ibs_op",
            kind: 11,
            design: Design::Ibs,
            general: 1,
            ..self.units[0].clone()
        });
        Self { ibs: Some(ibs), ..self }
    }

    pub fn all() -> Vec<Self> {
        use Design::{GoldenCove, Gracemont, IceLake, N1, Skylake, V2, Zen3, Zen4};
        let mut alder_lake = Self::new("Alder Lake", "GenuineIntel-6-97-2", false, GoldenCove, 8);
        alder_lake.units = vec![
            Unit { name: "cpu_core", kind: 4, design: GoldenCove, general: 8, cpus: 0..2 },
            Unit { name: "cpu_atom", kind: 10, design: Gracemont, general: 6, cpus: 2..4 },
        ];
        vec![
            Self::new("Skylake", "GenuineIntel-6-55-4", true, Skylake, 4),
            Self::new("Ice Lake", "GenuineIntel-6-6A-6", true, IceLake, 8),
            Self::new("Sapphire Rapids", "GenuineIntel-6-8F-8", true, GoldenCove, 8),
            alder_lake,
            Self::new("Zen 3", "AuthenticAMD-25-1-1", true, Zen3, 6).with_ibs(Ibs::Unfiltered),
            Self::new("Zen 4", "AuthenticAMD-25-11-1", true, Zen4, 6).with_ibs(Ibs::Filtered),
            Self::new("Neoverse N1", "0x413fd0c1", false, N1, 6),
            Self::new("Neoverse V2", "0x410fd4f1", false, V2, 6),
            Self { is_guest: true, ..Self::new("KVM guest", "GenuineIntel-6-8F-8", true, GoldenCove, 8) },
        ]
    }

    pub fn named(name: &str) -> Self {
        Self::all().into_iter().find(|computer| computer.name == name).expect("a simulated machine")
    }

    pub fn as_user(&self) -> Self {
        Self { is_root: false, ..self.clone() }
    }

    pub fn cpus(&self) -> Range<u32> {
        0..if self.smt { 8 } else { 4 }
    }

    /// As in /proc/cpuinfo, as far as whyslow reads it.
    pub fn model(&self) -> &'static str {
        match self.units[0].design {
            design if design.is_intel() => "Intel",
            design if design.is_arm() => "aarch64",
            _ => "AMD",
        }
    }

    pub(super) fn core_on(&self, cpu: u32) -> &Unit {
        self.units.iter().find(|unit| unit.cpus.contains(&cpu)).expect("a CPU")
    }

    /// Those of sysfs and /proc, by path.
    pub fn files(&self) -> BTreeMap<String, String> {
        let cores = || self.units.iter().filter(|unit| unit.design.is_core());
        let mut files = crate::sysfs(self.cpu_id, &Vec::from_iter(cores().map(|unit| unit.name)), self.smt);
        files.retain(|path, _| !(self.is_guest && path.contains("/events/")));
        let mut add = |pmu: &str, file: &str, text: &str| {
            files.insert(format!("/sys/bus/event_source/devices/{pmu}/{file}"), text.into());
        };
        for unit in cores() {
            let aliases = unit.design.aliases().iter().filter(|_| !self.is_guest);
            aliases.for_each(|(name, terms)| add(unit.name, &format!("events/{name}"), terms));
            if !unit.design.is_arm() {
                add(
                    unit.name,
                    "caps/max_precise",
                    if unit.design.is_intel() && !self.is_guest { "3" } else { "0" },
                );
            }
        }
        if let Some(ibs) = self.ibs {
            add("ibs_op", "type", "11");
            add("ibs_op", "format/cnt_ctl", "config:19");
            if ibs == Ibs::Filtered {
                add("ibs_op", "format/swfilt", "config2:0");
            }
        }
        files
    }
}
