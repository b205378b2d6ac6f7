//! Chooses the worker's CPU.
//!
//! Left alone, the scheduler puts two tasks that wake each other on one CPU, where a hand-off costs two
//! context switches: several times as much as between two CPUs.

use std::mem;

/// Puts the worker on `cpu`, or else on the caller's. Returns whether the two are apart. Failure only costs speed.
pub fn place(worker: libc::pid_t, cpu: Option<u32>) -> bool {
    let size = size_of::<libc::cpu_set_t>();
    // SAFETY: all zeros is a valid set, the call is given its size, and the CPU's number is within it.
    unsafe {
        let here = libc::sched_getcpu() as usize;
        let wanted = cpu.map(|cpu| cpu as usize).into_iter().chain([here]);
        let is_placed = |cpu: &usize| {
            let mut cpus: libc::cpu_set_t = mem::zeroed();
            libc::CPU_SET(*cpu, &mut cpus);
            libc::sched_setaffinity(worker, size, &cpus) == 0
        };
        wanted.filter(|cpu| *cpu < 8 * size).find(is_placed).is_some_and(|cpu| cpu != here)
    }
}
