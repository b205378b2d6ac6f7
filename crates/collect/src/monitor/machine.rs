//! The figures of the whole machine.

use std::path::Path;

use rustc_hash::FxHashMap;
use whyslow_profile::{Counter, CpuUse};
use whyslow_sys::counting::{CounterTarget, Descriptor, Kernel, Linux, RawAttr};
use whyslow_sys::{memory, procfs};

use super::files::{Files, fields, numbers};
use super::{Reading, growth, scaled, sum, sum_of_known};
use crate::{MILLISECOND_NS, capabilities};

const SECTOR_BYTES: u64 = 512;
/// perf_event's numbers for its software events, and for the one that counts migrations.
const SOFTWARE_EVENT: u32 = 1;
const MIGRATIONS: u64 = 4;

#[derive(Default)]
pub(super) struct Machine {
    totals: FxHashMap<Counter, Option<u64>>,
    /// User, kernel, stolen and idle ticks.
    ticks: FxHashMap<u32, [u64; 4]>,
    /// Whole disks with a device behind them, since partitions and volumes would count the same bytes again. Each
    /// has the milliseconds for which it has been busy.
    disks: Vec<(String, Option<u64>)>,
    has_clocks: bool,
    /// No file has the machine's migrations. Empty without the right to count on every CPU.
    migrations: Vec<Box<dyn Descriptor>>,
}

impl Machine {
    pub fn new(file_limit: u64) -> Self {
        let disks = std::fs::read_dir("/sys/block").into_iter().flatten().flatten().map(|entry| entry.path());
        let disks = disks.filter(|folder| folder.join("device").exists());
        let cpus = procfs::online_cpus();
        let attr = RawAttr { type_: SOFTWARE_EVENT, config: MIGRATIONS, ..RawAttr::default() };
        let may_count = cpus.len() as u64 <= file_limit / 64 && capabilities::system_timer().is_ok();
        let open = |cpu: &u32| Linux.open(attr, CounterTarget::Cpu(*cpu), None).ok();
        let counters = cpus.iter().filter(|_| may_count).map(open);
        Self {
            disks: disks.map(|folder| (format!("{}/stat", folder.display()), None)).collect(),
            has_clocks: cpus.first().is_some_and(|cpu| Path::new(&clock_path(*cpu)).exists()),
            migrations: counters.collect::<Option<_>>().unwrap_or_default(),
            ..Self::default()
        }
    }

    pub fn read(&mut self, files: &mut impl Files, reading: &mut Reading) {
        let stat = files.read("/proc/stat");
        let [switches, running] = fields(stat, ["ctxt", "procs_running"]);
        reading.0.cpus = self.cpus(stat);
        for cpu in reading.0.cpus.iter_mut().filter(|_| self.has_clocks) {
            cpu.clock_khz = files.read(&clock_path(cpu.cpu)).trim().parse().ok();
        }
        reading.add(Counter::RunQueue, running.map(|count| count.saturating_sub(1)));
        let [available, swap, swap_free] =
            fields(files.read("/proc/meminfo"), ["MemAvailable", "SwapTotal", "SwapFree"]);
        reading.add(Counter::AvailableBytes, scaled(available, 1024));
        reading.add(
            Counter::SwapUsedBytes,
            scaled(swap.zip(swap_free).map(|(all, free)| all.saturating_sub(free)), 1024),
        );

        let [mut sectors_read, mut sectors_written, mut busiest_ms] = [None; 3];
        for (path, busy_ms) in &mut self.disks {
            let line = Some(files.read(path)).filter(|line| !line.is_empty());
            let stats = line.map(numbers::<10>);
            sectors_read = sum_of_known(sectors_read, stats.map(|fields| fields[2]));
            sectors_written = sum_of_known(sectors_written, stats.map(|fields| fields[6]));
            busiest_ms = busiest_ms.max(growth(busy_ms, stats.map(|fields| fields[9])));
        }
        reading.add(Counter::DiskBusyNs, scaled(busiest_ms, MILLISECOND_NS));

        let [faults, major, swapped_in, swapped_out] =
            fields(files.read_table("/proc/vmstat"), ["pgfault", "pgmajfault", "pswpin", "pswpout"]);
        let network = traffic(files.read_table("/proc/net/dev"));
        let mut stalled_ns = |path: &str| {
            let (_, total_us) = files.read(path).lines().next()?.rsplit_once("total=")?;
            scaled(total_us.parse().ok(), 1000)
        };
        let count = |counter: &dyn Descriptor| {
            let mut words = [0];
            counter.read(&mut words).ok().map(|_| words[0])
        };
        let in_bytes = |pages| scaled(pages, memory::page_size() as u64);
        for (counter, total) in [
            (Counter::Switches, switches),
            (
                Counter::Migrations,
                self.migrations.first().and_then(|_| self.migrations.iter().map(|cpu| count(&**cpu)).sum()),
            ),
            (Counter::Faults, faults),
            (Counter::MajorFaults, major),
            (Counter::SwapInBytes, in_bytes(swapped_in)),
            (Counter::SwapOutBytes, in_bytes(swapped_out)),
            (Counter::DiskReadBytes, scaled(sectors_read, SECTOR_BYTES)),
            (Counter::DiskWrittenBytes, scaled(sectors_written, SECTOR_BYTES)),
            (Counter::NetworkReceivedBytes, network.map(|(received, _)| received)),
            (Counter::NetworkSentBytes, network.map(|(_, sent)| sent)),
            (Counter::CpuPressureNs, stalled_ns("/proc/pressure/cpu")),
            (Counter::MemoryPressureNs, stalled_ns("/proc/pressure/memory")),
            (Counter::IoPressureNs, stalled_ns("/proc/pressure/io")),
        ] {
            reading.add(counter, growth(self.totals.entry(counter).or_default(), total));
        }
    }

    fn cpus(&mut self, stat: &str) -> Vec<CpuUse> {
        let cpu = |line: &str| {
            let (name, rest) = line.split_once(' ')?;
            let cpu = name.parse().ok()?;
            let [user, nice, system, idle, iowait, irq, softirq, stolen] = numbers(rest);
            let now = [sum([user, nice])?, sum([system, irq, softirq])?, stolen, sum([idle, iowait])?];
            let before = self.ticks.insert(cpu, now)?;
            let [user, kernel, stolen, idle] =
                std::array::from_fn(|kind| now[kind].saturating_sub(before[kind]) as u32);
            Some(CpuUse { cpu, user, kernel, stolen, idle, clock_khz: None })
        };
        stat.lines().map_while(|line| line.strip_prefix("cpu")).filter_map(cpu).collect()
    }
}

fn clock_path(cpu: u32) -> String {
    format!("/sys/devices/system/cpu/cpu{cpu}/cpufreq/scaling_cur_freq")
}

/// The bytes received and sent on all interfaces but the loopback.
fn traffic(table: &str) -> Option<(u64, u64)> {
    let interfaces =
        table.lines().filter_map(|line| line.split_once(':')).filter(|(name, _)| name.trim() != "lo");
    let mut bytes = interfaces.map(|(_, rest)| numbers::<9>(rest)).map(|fields| (fields[0], fields[8]));
    let first = bytes.next()?;
    bytes.try_fold(first, |a, b| a.0.checked_add(b.0).zip(a.1.checked_add(b.1)))
}

#[test]
fn ticks_and_traffic_are_read_from_the_kernels_tables() {
    let mut machine = Machine::default();
    assert_eq!(machine.cpus("cpu  9 9 9 9\ncpu2 10 1 5 100 2 0 1 3 0 0\nintr 5\n"), []);
    let later = machine.cpus("cpu  9 9 9 9\ncpu2 14 2 6 101 4 0 2 7 0 0\ncpu3 1 1 1 1\nintr 5\n");
    assert_eq!(later, [CpuUse { cpu: 2, user: 5, kernel: 2, stolen: 4, idle: 3, clock_khz: None }]);
    let table = "Inter-| Receive\n face |bytes\n  lo: 9 1 0 0 0 0 0 0 9 1\n eth0:70 1 0 0 0 0 0 0 30 1\n";
    assert_eq!((traffic(table), traffic("")), (Some((70, 30)), None));
}
