//! Readers for /proc. A process can vanish between any two reads, so every one of them can fail.

mod maps;
mod thread;

use std::path::Path;
use std::str::FromStr;
use std::{fs, io};

pub use maps::{Mapping, huge_page_mappings, mappings};
pub use thread::{BlockedCall, RunState, SchedStat, Stat, ThreadFiles};

use crate::Pid;

/// The threads of process `pid`.
pub fn threads(pid: Pid) -> io::Result<Vec<Pid>> {
    numbered_entries(format!("/proc/{pid}/task"))
}

/// Every process that we can see.
pub fn processes() -> io::Result<Vec<Pid>> {
    numbered_entries("/proc")
}

fn numbered_entries(folder: impl AsRef<Path>) -> io::Result<Vec<Pid>> {
    Ok(fs::read_dir(folder)?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect())
}

/// The child processes that thread `tid` started.
pub fn children(pid: Pid, tid: Pid) -> io::Result<Vec<Pid>> {
    match read_pids(format!("/proc/{pid}/task/{tid}/children")) {
        // Without CONFIG_PROC_CHILDREN, look through everyone's parents.
        Err(_) if pid == tid && !Path::new("/proc/thread-self/children").exists() => {
            let is_child = |other: &Pid| stat(*other).is_ok_and(|stat| stat.parent == pid);
            Ok(processes()?.into_iter().filter(is_child).collect())
        }
        result => result,
    }
}

pub(crate) fn read_pids(path: impl AsRef<Path>) -> io::Result<Vec<Pid>> {
    Ok(fs::read_to_string(path)?.split_ascii_whitespace().filter_map(|pid| pid.parse().ok()).collect())
}

/// The state of a whole process.
pub fn stat(pid: Pid) -> io::Result<Stat> {
    Stat::parse(&fs::read(format!("/proc/{pid}/stat"))?)
}

pub fn command_line(pid: Pid) -> io::Result<Vec<String>> {
    let bytes = fs::read(format!("/proc/{pid}/cmdline"))?;
    Ok(String::from_utf8_lossy(&bytes).split_terminator('\0').map(str::to_owned).collect())
}

/// The value of one line of /proc/TID/status, such as `Tgid` or `Seccomp`.
pub fn status_field(tid: Pid, key: &str) -> io::Result<String> {
    field(&format!("/proc/{tid}/status"), key)
}

/// The value of the first `key: value` line of a file.
pub fn field(path: &str, key: &str) -> io::Result<String> {
    String::from_utf8_lossy(&fs::read(path)?)
        .lines()
        .filter_map(|line| line.split_once(':'))
        .find(|(name, _)| name.trim() == key)
        .map(|(_, value)| value.trim().to_owned())
        .ok_or_else(|| io::Error::new(io::ErrorKind::InvalidData, format!("{path} has no {key}")))
}

/// The value of the sysctl `kernel/NAME`, if this kernel has it.
pub fn kernel_setting<T: FromStr>(name: &str) -> Option<T> {
    fs::read_to_string(format!("/proc/sys/kernel/{name}")).ok()?.trim().parse().ok()
}

/// The id most recently given to a process or thread. While it stays the same, none has been created.
pub fn newest_pid() -> Option<Pid> {
    fs::read_to_string("/proc/loadavg")
        .ok()?
        .split_ascii_whitespace()
        .last()?
        .parse()
        .ok()
        .filter(|pid| *pid > 0)
}

/// What descriptor `fd` of a thread refers to: a path, `pipe:[…]`, `socket:[…]` or the like.
pub fn descriptor_target(tid: Pid, fd: u64) -> io::Result<String> {
    Ok(fs::read_link(format!("/proc/{tid}/fd/{fd}"))?.to_string_lossy().into_owned())
}

/// The `open` flags of descriptor `fd` of a thread.
pub fn descriptor_flags(tid: Pid, fd: u64) -> io::Result<i32> {
    i32::from_str_radix(&field(&format!("/proc/{tid}/fdinfo/{fd}"), "flags")?, 8).map_err(io::Error::other)
}

pub fn host_name() -> String {
    kernel_setting("hostname").unwrap_or_default()
}

pub fn online_cpus() -> Vec<u32> {
    let listed =
        fs::read_to_string("/sys/devices/system/cpu/online").ok().and_then(|list| parse_cpu_list(&list));
    listed
        .unwrap_or_else(|| (0..std::thread::available_parallelism().map_or(1, |n| n.get() as u32)).collect())
}

fn parse_cpu_list(list: &str) -> Option<Vec<u32>> {
    let mut cpus = Vec::new();
    for range in list.trim().split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        cpus.extend(first.parse::<u32>().ok()?..=last.parse().ok()?);
    }
    Some(cpus)
}

#[test]
fn cpu_lists_have_ranges_and_holes() {
    assert_eq!(parse_cpu_list("0-2,5,8-9\n"), Some(vec![0, 1, 2, 5, 8, 9]));
    assert_eq!(parse_cpu_list(""), None);
}
