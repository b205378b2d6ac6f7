//! Safe wrappers over the Linux interfaces that a profiler needs. Nothing here knows what a profile is.

#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]
compile_error!("whyslow runs on Linux, on x86-64 and AArch64");

pub mod access;
pub mod bounded;
pub mod cache;
pub mod cgroup;
pub mod clock;
pub mod counting;
pub mod cpu_timer;
pub mod disk;
pub mod foreign_file;
pub mod isolation;
pub mod known_work;
pub mod launch;
pub mod mapped_file;
pub mod memory;
pub mod own_process;
pub mod peer;
pub mod perf;
pub mod procfs;
pub mod ptrace;
pub mod regs;
pub mod shared_memory;
pub mod signals;
pub mod timed;
pub mod timers;
pub mod wait;

pub use syscalls::Sysno;

/// A process or thread id.
pub type Pid = i32;

/// Turns the C convention of -1 and `errno` into a `Result`.
fn check<T: Copy + PartialEq + From<i8>>(result: T) -> std::io::Result<T> {
    if result == T::from(-1) { Err(std::io::Error::last_os_error()) } else { Ok(result) }
}
