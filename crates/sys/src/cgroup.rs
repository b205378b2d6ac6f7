//! Finds a control group from what a user would type, and lists its processes.

use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::{Pid, procfs};

/// Docker shows this many digits of a container's id.
const SHORT_ID_DIGITS: usize = 12;

/// The folders that `name` could mean: a path, a path below a cgroup mount, a systemd unit or a container id.
pub fn find(name: &str) -> Vec<PathBuf> {
    let is_group = |folder: &Path| folder.join("cgroup.procs").exists();
    if name.starts_with('/') && is_group(name.as_ref()) {
        return vec![name.into()];
    }
    let mounts = mounts(&fs::read_to_string("/proc/self/mounts").unwrap_or_default());
    if let Some(folder) =
        mounts.iter().map(|mount| mount.join(name.trim_start_matches('/'))).find(|path| is_group(path))
    {
        return vec![folder];
    }
    let matches = |mount: &PathBuf| -> Vec<PathBuf> {
        let named =
            |folder: &PathBuf| folder.file_name().is_some_and(|last| goes_by(&last.to_string_lossy(), name));
        with_descendants(mount).into_iter().filter(named).collect()
    };
    mounts.iter().map(matches).find(|found| !found.is_empty()).unwrap_or_default()
}

fn goes_by(folder: &str, name: &str) -> bool {
    let is_id = name.len() >= SHORT_ID_DIGITS && name.bytes().all(|byte| byte.is_ascii_hexdigit());
    matches!(folder.strip_prefix(name), Some("" | ".service" | ".scope" | ".slice"))
        || (is_id
            && !folder.contains("conmon")
            && folder.rsplit('-').next().is_some_and(|id| id.starts_with(name)))
}

/// The cgroup mounts, with those that perf_event can follow first.
pub fn mounts(table: &str) -> Vec<PathBuf> {
    let mut found: Vec<(u8, PathBuf)> = table
        .lines()
        .filter_map(|line| match line.split(' ').collect::<Vec<_>>()[..] {
            [_, folder, "cgroup", options, ..] if options.contains("perf_event") => Some((0, folder.into())),
            [_, folder, "cgroup2", ..] => Some((1, folder.into())),
            [_, folder, "cgroup", ..] => Some((2, folder.into())),
            _ => None,
        })
        .collect();
    found.sort();
    found.into_iter().map(|(_, folder)| folder).collect()
}

fn with_descendants(folder: &Path) -> Vec<PathBuf> {
    let mut folders = vec![folder.to_owned()];
    let mut next = 0;
    while let Some(folder) = folders.get(next) {
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        folders.extend(
            entries
                .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
                .map(|entry| entry.path()),
        );
        next += 1;
    }
    folders
}

/// The folders of the groups that can limit a process's CPU time: its own, and those above it.
pub fn cpu_groups(pid: Pid) -> Vec<PathBuf> {
    let read = |path: &str| fs::read_to_string(path).unwrap_or_default();
    cpu_groups_in(&read(&format!("/proc/{pid}/cgroup")), &read("/proc/self/mounts"))
}

/// The same from the texts of /proc/PID/cgroup and of the table of mounts.
pub fn cpu_groups_in(memberships: &str, table: &str) -> Vec<PathBuf> {
    let path_under = |controller: &str| {
        memberships.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            controllers.split(',').any(|listed| listed == controller).then_some(path.trim_start_matches('/'))
        })
    };
    let groups = |line: &str| {
        let (mount, path) = match line.split(' ').collect::<Vec<_>>()[..] {
            [_, mount, "cgroup", options, ..] if options.split(',').any(|option| option == "cpu") => {
                (mount, path_under("cpu")?)
            }
            [_, mount, "cgroup2", ..] => (mount, path_under("")?),
            _ => return None,
        };
        Some(Path::new(path).ancestors().map(|group| Path::new(mount).join(group)).collect::<Vec<_>>())
    };
    table.lines().filter_map(groups).flatten().collect()
}

/// The processes in a group and in the groups below it.
pub fn processes(folder: &Path) -> io::Result<Vec<Pid>> {
    let mut pids = procfs::read_pids(folder.join("cgroup.procs"))?;
    for child in &with_descendants(folder)[1..] {
        pids.extend(procfs::read_pids(child.join("cgroup.procs")).unwrap_or_default());
    }
    // Processes in another pid namespace are listed as 0.
    pids.retain(|pid| *pid > 0);
    Ok(pids)
}

#[test]
fn units_and_containers_go_by_short_names() {
    assert!(goes_by("nginx.service", "nginx") && goes_by("nginx.service", "nginx.service"));
    assert!(!goes_by("nginx-proxy.service", "nginx"));
    assert!(
        goes_by("docker-0123456789abcdef99.scope", "0123456789ab")
            && goes_by("0123456789abcdef", "0123456789ab")
    );
    assert!(!goes_by("docker-0123456789abcdef99.scope", "0123"));
}
