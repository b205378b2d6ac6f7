//! Chooses the worker's CPU.
//!
//! Left alone, the scheduler puts two tasks that wake each other on one CPU, where a hand-off costs two
//! context switches: several times as much as between two CPUs.

use std::mem;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Urgency {
    /// The target is paused, so its CPU is free and time is short.
    TargetPaused,
    /// The target is running again, and needs a CPU more than the worker does.
    Background,
}

/// Failure only costs speed, so it is ignored.
pub fn place(worker: libc::pid_t, urgency: Urgency) {
    let size = size_of::<libc::cpu_set_t>();
    // SAFETY: all zeros is a valid set, the calls are given its size, and the CPU's number is within it.
    unsafe {
        let mut cpus: libc::cpu_set_t = mem::zeroed();
        let here = libc::sched_getcpu() as usize;
        if libc::sched_getaffinity(0, size, &mut cpus) != 0 || here >= 8 * size {
            return;
        }
        let needed_to_be_apart = if urgency == Urgency::TargetPaused { 2 } else { 3 };
        if libc::CPU_COUNT(&cpus) >= needed_to_be_apart {
            libc::CPU_CLR(here, &mut cpus);
        } else {
            libc::CPU_ZERO(&mut cpus);
            libc::CPU_SET(here, &mut cpus);
        }
        libc::sched_setaffinity(worker, size, &cpus);
    }
}
