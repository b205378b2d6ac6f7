//! What a machine can count with.

use std::collections::{BTreeMap, BTreeSet};

use crate::catalog::builtin;
use crate::cpu::CpuId;
use crate::device::{DEVICES, Pmu};
use crate::files::{Files, number_list};

const CPUS: &str = "/sys/devices/system/cpu";

#[derive(Clone, Debug, Default)]
pub struct Machine {
    pub cpu_id: CpuId,
    /// Core PMUs first. There is always one: a stand-in, if the kernel has none.
    pub pmus: Vec<Pmu>,
    pub has_core_pmu: bool,
    pub smt: bool,
    /// The watchdog keeps a cycle counter for itself.
    pub nmi_watchdog: bool,
    pub has_persistent_memory: bool,
    /// The online CPUs. Empty for a machine that is elsewhere.
    pub cpus: BTreeMap<u32, Seat>,
    /// Not known to sysfs: whoever can read the time-stamp counter fills it in.
    pub tsc_hz: Option<f64>,
}

/// Where a CPU is. Those with the same seat are the threads of one core.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Seat {
    pub socket: u32,
    pub die: u32,
    pub core: u32,
}

impl Machine {
    pub fn read(files: &dyn Files) -> Self {
        let mut machine = Self::read_cores(files);
        let others = files.list(DEVICES).into_iter().filter(|name| !Pmu::is_core_folder(files, name));
        machine.pmus.extend(others.filter_map(|name| Pmu::read(files, &name, &machine.cpu_id)));
        let seat = |cpu: u32| {
            let id =
                |name: &str| files.read(&format!("{CPUS}/cpu{cpu}/topology/{name}"))?.trim().parse().ok();
            let (socket, die) = (id("physical_package_id").unwrap_or(0), id("die_id").unwrap_or(0));
            (cpu, Seat { socket, die, core: id("core_id").unwrap_or(cpu) })
        };
        let online = files.read(&format!("{CPUS}/online")).and_then(|list| number_list(&list));
        machine.has_persistent_memory = files.list("/sys/firmware/acpi/tables").contains(&"NFIT".into());
        machine.cpus = online.unwrap_or(vec![0]).into_iter().map(seat).collect();
        machine
    }

    /// Without the topology and the uncore, which on a large server are thousands of files.
    pub fn read_cores(files: &dyn Files) -> Self {
        let is_on = |path: &str| files.read(path).is_some_and(|text| text.trim() == "1");
        let cpu_id =
            files.read("/proc/cpuinfo").and_then(|text| CpuId::from_cpuinfo(&text)).unwrap_or_default();
        let names = files.list(DEVICES).into_iter().filter(|name| Pmu::is_core_folder(files, name));
        let mut pmus: Vec<_> = names.filter_map(|name| Pmu::read(files, &name, &cpu_id)).collect();
        pmus.retain(|pmu| pmu.cpus.as_ref().is_none_or(|cpus| !cpus.is_empty()));
        pmus.sort_by_key(|pmu| pmu.name != "cpu_core");
        let has_core_pmu = !pmus.is_empty();
        Self {
            pmus: if has_core_pmu { pmus } else { vec![Pmu::typical("cpu", &cpu_id)] },
            has_core_pmu,
            smt: is_on(&format!("{CPUS}/smt/active")),
            nmi_watchdog: is_on("/proc/sys/kernel/nmi_watchdog"),
            cpu_id,
            ..Self::default()
        }
    }

    /// Adds one PMU that `read_cores` leaves out, if there is such a one.
    pub fn with_pmu(mut self, files: &dyn Files, name: &str) -> Self {
        self.pmus.extend(Pmu::read(files, name, &self.cpu_id));
        self
    }

    /// A machine elsewhere, of which only the CPU is known.
    pub fn typical(cpu_id: &CpuId) -> Self {
        let pmus = builtin::pmu_names(cpu_id).iter().map(|name| Pmu::typical(name, cpu_id)).collect();
        Self { cpu_id: cpu_id.clone(), pmus, ..Self::default() }
    }

    pub fn cores(&self) -> impl Iterator<Item = &Pmu> {
        self.pmus.iter().filter(|pmu| pmu.is_core)
    }

    /// Whether there is more than one type of core.
    pub fn is_hybrid(&self) -> bool {
        self.cores().count() > 1
    }

    pub(crate) fn is_elsewhere(&self) -> bool {
        self.cpus.is_empty() && !self.has_core_pmu
    }

    /// How many distinct places the CPUs are in, such as sockets.
    pub(crate) fn count_of<T: Ord>(&self, place: impl Fn(u32, Seat) -> T) -> Option<f64> {
        let places: BTreeSet<_> = self.cpus.iter().map(|(cpu, seat)| place(*cpu, *seat)).collect();
        (!places.is_empty()).then_some(places.len() as f64)
    }
}
