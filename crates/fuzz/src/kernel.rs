//! The text in /proc and /sys. The input is files with NULs between them: each a path, a space, and the content.

use std::collections::{BTreeMap, VecDeque};

use whyslow_collect::monitor::{self, Books};
use whyslow_pmu::{Catalog, Encoder, Machine};
use whyslow_sys::procfs::{self, Mapping, RunState, Stat, Status};
use whyslow_sys::{cgroup, cpu_timer, own_process};

use crate::texts;

/// By the ends of their paths. Those with the same take turns, so that totals change.
struct Changing<'a>(VecDeque<(&'a str, &'a str)>);

impl monitor::Files for Changing<'_> {
    fn read(&mut self, path: &str) -> &str {
        let file = self.0.iter().position(|(end, _)| path.ends_with(end)).and_then(|at| self.0.remove(at));
        self.0.extend(file);
        file.map_or("", |(_, text)| text)
    }
}

pub fn files(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let files = Vec::from_iter(text.split('\0').filter_map(|file| file.split_once(' ')).take(32));
    _ = (Stat::parse(input), Mapping::parse(input));
    for (_, text) in &files {
        _ = (Stat::parse(text.as_bytes()), Status::parse(text), RunState::parse(text));
        _ = (
            procfs::mostly_huge(text.as_bytes()),
            procfs::parse_cpu_list(text),
            cpu_timer::parse_timers(text),
        );
        _ = (cgroup::mounts(text), cgroup::cpu_groups_in(text, text));
    }

    let (mut books, mut changing) = (Books::new(0), Changing(files.iter().copied().collect()));
    let ours = own_process::pid();
    for pids in [&[ours, 0][..], &[ours, 0], &[ours]] {
        _ = (books.read(pids, &mut changing), books.read_threads(pids, &mut changing));
    }

    let files = BTreeMap::from_iter(files.iter().map(|(path, text)| (path.to_string(), text.to_string())));
    let (machine, catalog) = (Machine::read(&files), Catalog::default());
    let encoder = Encoder::new(&machine, &catalog);
    _ = (encoder.listing(), ["cycles:P", "cpu/event=1,slots/", "imc/reads/"].map(|list| encoder.list(list)));
}

pub fn seeds() -> Vec<Vec<u8>> {
    const PROCESS: &str = "/stat 7 (a) b) S 1 7 7 0 -1 64 10 2 3 4 50 60 7 8 20 0 1 0 99\0\
        /status Tgid:\t7\nUid:\t5\t6\nSigQ:\t3/10\nSigBlk:\t0000000000010000\nVmRSS:\t40 kB\nVmSwap:\t1 kB\nThreads:\t2\n\0\
        /io rchar: 1\nwchar: 2\nread_bytes: 3\nwrite_bytes: 4\n\0/schedstat 10 20 3\0/schedstat 15 25 4\0\
        /sched se.nr_migrations : 5\n\0/cpu.stat throttled_usec 9\n\0/syscall 202 0x1 0x2 0x3 0x4 0x5 0x6 0x10 0x20";
    const SURROUNDINGS: &str = "/smaps 1000-3000 r-xp 00002000 fe:01 77   /a b (deleted)\nRss: 6000 kB\nAnonHugePages: 4096 kB\n\0\
        /timers ID: 3\nsignal: 33/0000000077736c77\nnotify: signal/tid.7\n\0/online 0-2,5\n\0\
        /mounts 0::/a/b\n3:cpu,cpuacct:/c\ncgroup /x cgroup rw,cpu,perf_event 0 0\nnone /y cgroup2 rw 0 0\n";
    const MACHINE: &str = "/proc/stat cpu  9 9\ncpu0 10 1 5 100 2 0 1 3\nctxt 5\nprocs_running 2\n\0\
        /proc/meminfo MemAvailable: 9 kB\nSwapTotal: 8 kB\nSwapFree: 7 kB\n\0/stat 1 2 3 4 5 6 7 8 9 10\0\
        /proc/vmstat pgfault 1\npgmajfault 2\npswpin 3\npswpout 4\n\0/pressure/cpu some avg10=0.00 total=5\n\0\
        /net/dev a: 9 1 0 0 0 0 0 0 9 1\n eth0:70 1 0 0 0 0 0 0 30 1\n";
    const PMUS: &str = "/proc/cpuinfo vendor_id : GenuineIntel\ncpu family : 6\nmodel : 151\nstepping : 2\n\0\
        @cpu/type 4\0@cpu/format/event config:0-7,32-35\0@cpu/events/slots event=0x4\0@cpu/caps/max_precise 3\0\
        @uncore_imc_0/type 9\0@uncore_imc_0/cpumask 0\0@uncore_imc_0/format/event config1:0-7\0\
        @uncore_imc_0/events/reads event=1\0@uncore_imc_0/events/reads.scale 6e-5\0/sys/devices/system/cpu/online 0-1\0\
        /sys/devices/system/cpu/cpu1/topology/core_id 0";
    const ARM: &str = "/proc/cpuinfo CPU implementer : 0x41\nCPU variant : 0x1\nCPU part : 0xd4f\nCPU revision : 2\n\0\
        @armv8/type 8\0@armv8/cpus 0-1\0@armv8/caps/slots 0x8\0\
        /sys/devices/system/cpu/cpu0/regs/identification/midr_el1 0x410fd4f0";
    let [pmus, arm] = [PMUS, ARM].map(|files| files.replace('@', "/sys/bus/event_source/devices/"));
    let usual = [PROCESS, SURROUNDINGS, MACHINE, &pmus, &arm];
    let extreme = usual.map(|files| files.replace(['3', '5', '9'], &u64::MAX.to_string()));
    [texts::seeds(&usual), extreme.map(String::into_bytes).into()].concat()
}
