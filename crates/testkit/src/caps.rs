//! Limits for the tests that feed a parser damaged input, so that a hang or a large allocation fails them.

use std::io::Write;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use whyslow_sys::{own_process, procfs};

/// For one input, in the CPU time of its thread, which a busy machine does not lengthen.
const MOST_CPU_NS: u64 = 20_000_000_000;
/// For the whole test program.
const MOST_MEMORY_KIB: u64 = 2 << 20;

fn memory_kib() -> Option<u64> {
    procfs::status_field(own_process::pid(), "VmHWM").ok()?.trim_end_matches(" kB").parse().ok()
}

/// Runs `parse`, and ends the test program if that passes a limit. Nothing can stop only its thread.
pub fn capped<T>(parse: impl FnOnce() -> T) -> T {
    let times = std::fs::canonicalize("/proc/thread-self").unwrap_or_default().join("schedstat");
    let cpu_ns = || std::fs::read_to_string(&times).ok()?.split(' ').next()?.parse::<u64>().ok();
    let (start_ns, (running, ended)) = (cpu_ns().unwrap_or(0), mpsc::channel::<()>());
    let watch = move || {
        while ended.recv_timeout(Duration::from_millis(100)) == Err(RecvTimeoutError::Timeout) {
            if cpu_ns() > Some(start_ns + MOST_CPU_NS) || memory_kib() > Some(MOST_MEMORY_KIB) {
                let _ = writeln!(std::io::stderr(), "a parser took too much time or memory");
                std::process::abort();
            }
        }
    };
    let result = std::thread::scope(|scope| {
        scope.spawn(watch);
        let _running = running;
        parse()
    });
    assert!(memory_kib() <= Some(MOST_MEMORY_KIB), "a parser took too much memory");
    result
}
