//! Readers for /proc. A process can vanish between any two reads, so every one of them can fail.

mod maps;
mod status;
mod thread;

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::str::FromStr;
use std::sync::LazyLock;
use std::{fs, io};

pub use maps::{Mapping, huge_page_mappings, mappings, mostly_huge};
pub use status::{Disposition, Status};
pub use thread::{BlockedCall, RunState, SchedStat, Stat, ThreadFiles};

use crate::{Pid, own_process};

static LISTS_CHILDREN: LazyLock<bool> = LazyLock::new(|| Path::new("/proc/thread-self/children").exists());

/// The threads of process `pid`.
pub fn threads(pid: Pid) -> io::Result<Vec<Pid>> {
    numbered_entries(format!("/proc/{pid}/task"))
}

fn numbered_entries(folder: impl AsRef<Path>) -> io::Result<Vec<Pid>> {
    Ok(fs::read_dir(folder)?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect())
}

/// The child processes that thread `tid` started. It needs `CONFIG_PROC_CHILDREN`.
fn listed_children(pid: Pid, tid: Pid) -> Vec<Pid> {
    read_pids(format!("/proc/{pid}/task/{tid}/children")).unwrap_or_default()
}

/// The child processes that will tell thread `tid` of their exits. Without the kernel's list, all of its process's.
pub fn children_of_thread(pid: Pid, tid: Pid) -> Vec<Pid> {
    if *LISTS_CHILDREN {
        listed_children(pid, tid)
    } else {
        children_by_parent().remove(&pid).unwrap_or_default()
    }
}

fn children_by_parent() -> HashMap<Pid, Vec<Pid>> {
    let mut children = HashMap::<_, Vec<_>>::new();
    for pid in numbered_entries("/proc").unwrap_or_default() {
        if let Ok(stat) = stat(pid) {
            children.entry(stat.parent).or_default().push(pid);
        }
    }
    children
}

/// The child processes that the first thread of `pid` started.
pub fn children(pid: Pid) -> Vec<Pid> {
    children_of_thread(pid, pid)
}

/// The process and id of every thread of `roots` and, if asked, of their descendants. Our own process is left out,
/// with all below it: the shell that started us may be a root.
pub fn threads_of(mut roots: Vec<Pid>, with_descendants: bool) -> Vec<(Pid, Pid)> {
    let mut unlisted =
        if with_descendants && !*LISTS_CHILDREN { children_by_parent() } else { HashMap::new() };
    let (mut seen, mut found) = (HashSet::from([own_process::pid()]), Vec::new());
    while let Some(pid) = roots.pop() {
        if !seen.insert(pid) {
            continue;
        }
        roots.extend(unlisted.remove(&pid).unwrap_or_default());
        for tid in threads(pid).unwrap_or_default() {
            found.push((pid, tid));
            if with_descendants && *LISTS_CHILDREN {
                roots.extend(listed_children(pid, tid));
            }
        }
    }
    found
}

pub(crate) fn read_pids(path: impl AsRef<Path>) -> io::Result<Vec<Pid>> {
    Ok(fs::read_to_string(path)?.split_ascii_whitespace().filter_map(|pid| pid.parse().ok()).collect())
}

/// The state of a whole process.
pub fn stat(pid: Pid) -> io::Result<Stat> {
    Stat::parse(&fs::read(format!("/proc/{pid}/stat"))?)
}

/// Whether any thread of the process lives. The first can exit ahead of the others.
pub fn is_alive(pid: Pid) -> bool {
    stat(pid).is_ok_and(|stat| !stat.is_dead() || threads(pid).is_ok_and(|all| all.len() > 1))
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

/// /proc/loadavg.
#[derive(Clone, Copy)]
pub struct Load {
    /// The threads that run or want to, with the caller.
    pub running: usize,
    /// The id most recently given to a process or thread. While it stays the same, none has been created.
    pub newest_pid: Option<Pid>,
}

impl Load {
    pub fn read() -> Self {
        let mut bytes = [0; 128];
        let length =
            fs::File::open("/proc/loadavg").and_then(|mut file| io::Read::read(&mut file, &mut bytes));
        let text = String::from_utf8_lossy(&bytes[..length.unwrap_or(0)]);
        let field = |position| text.trim_end().split([' ', '/']).nth(position)?.parse::<Pid>().ok();
        Self { running: field(3).unwrap_or(0) as usize, newest_pid: field(5).filter(|pid| *pid > 0) }
    }
}

/// Whether more threads want to run than there are CPUs, the caller aside.
pub fn is_crowded() -> bool {
    Load::read().running > online_cpus().len() + 1
}

/// What descriptor `fd` of a thread refers to: a path, `pipe:[…]`, `socket:[…]` or the like.
pub fn descriptor_target(tid: Pid, fd: u64) -> io::Result<String> {
    Ok(fs::read_link(format!("/proc/{tid}/fd/{fd}"))?.to_string_lossy().into_owned())
}

/// The `open` flags of descriptor `fd` of a thread.
pub fn descriptor_flags(tid: Pid, fd: u64) -> io::Result<i32> {
    i32::from_str_radix(&field(&format!("/proc/{tid}/fdinfo/{fd}"), "flags")?, 8).map_err(io::Error::other)
}

/// An entry of the vector that the kernel gave a program at its start, such as `AT_SYSINFO_EHDR`.
pub fn auxiliary_value(tid: Pid, key: u64) -> Option<u64> {
    let vector = fs::read(format!("/proc/{tid}/auxv")).ok()?;
    let entries = vector.as_chunks::<8>().0.as_chunks::<2>().0;
    let [_, value] = entries.iter().find(|[name, _]| u64::from_ne_bytes(*name) == key)?;
    Some(u64::from_ne_bytes(*value))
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

/// The numbers of a list such as `0-3,8`.
pub fn parse_cpu_list(list: &str) -> Option<Vec<u32>> {
    let mut cpus = Vec::new();
    for range in list.trim().split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        cpus.extend((first.parse::<u16>().ok()?..=last.parse().ok()?).map(u32::from));
        if cpus.len() > 1 << u16::BITS {
            return None;
        }
    }
    Some(cpus)
}

#[test]
fn cpu_lists_have_ranges_and_holes() {
    assert_eq!(parse_cpu_list("0-2,5,8-9\n"), Some(vec![0, 1, 2, 5, 8, 9]));
    assert_eq!(["", "0-4294967295", "0-65535,0-65535"].map(parse_cpu_list), [None, None, None]);
}

#[test]
fn a_child_is_found_without_the_kernels_list() {
    let child = crate::launch::HeldChild::fork(&["true".into()]).unwrap();
    assert!(children_by_parent()[&own_process::pid()].contains(&child.pid()));
}
