//! Why a recording failed, in words that name the cause and the fix.

use std::io;
use std::path::PathBuf;

use whyslow_sys::Pid;
use whyslow_sys::access::Obstacle;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot run `{0}`: not found. {hint}", hint = not_found_hint(.0))]
    CommandNotFound(String),
    #[error("cannot run `{0}`: {1}. Check that it is a program and that you may execute it (`chmod +x`)")]
    NotExecutable(String, io::Error),
    #[error("there is no running process {0}. Find the right id with `pgrep NAME`")]
    NoSuchProcess(Pid),
    #[error(
        "there is no cgroup, systemd unit or container `{0}`. `systemd-cgls` lists them, as does /proc/PID/cgroup"
    )]
    NoSuchCgroup(String),
    #[error("`{0}` names more than one cgroup, such as {first} and {second}. Give the full path", first = .1.display(), second = .2.display())]
    AmbiguousCgroup(String, PathBuf, PathBuf),
    #[error("cannot write {path}: {1}. {hint}", path = .0.display(), hint = write_hint(.1))]
    Output(PathBuf, io::Error),
    #[error("cannot sample with perf_event: {0}; {remedy}", remedy = .0.remedy())]
    PerfRefused(Obstacle),
    #[error("cannot sample with ptrace: {0}; {remedy}", remedy = .0.remedy())]
    PtraceRefused(Obstacle),
    #[error("cannot sample: {perf} ({fix}), and ptrace fails because {ptrace} ({other})", fix = perf.remedy(), other = ptrace.remedy())]
    BothRefused { perf: Obstacle, ptrace: Obstacle },
    #[error(
        "cannot sample harmlessly: {without_perf}, and {without_timers}. With --interrupt whyslow samples all the same, but can make the program's system calls fail or return early"
    )]
    OnlyInterrupts { without_perf: String, without_timers: &'static str },
    #[error("cannot use the core parameters in {path}: {1}. Correct the file, or unset WHYSLOW_CORE", path = .0.display())]
    CoreParameters(PathBuf, String),
    #[error("{0}. Correct or unset WHYSLOW_TABLE")]
    CoreTable(whyslow_model::Error),
    #[error("cannot sample that: {0}")]
    BadEvent(whyslow_pmu::Error),
    #[error("cannot sample `{event}`: {why}")]
    EventRefused { event: String, why: String },
    #[error("cannot count the calls of `{0}`: {1}. `whyslow {0}` samples it instead")]
    CannotProbe(String, String),
    #[error("cannot start recording: {0}")]
    System(#[from] io::Error),
}

impl Error {
    pub(crate) fn exec(command: &[std::ffi::OsString], error: io::Error) -> Self {
        let name = command[0].to_string_lossy().into_owned();
        if error.kind() == io::ErrorKind::NotFound {
            Self::CommandNotFound(name)
        } else {
            Self::NotExecutable(name, error)
        }
    }
}

fn not_found_hint(command: &str) -> String {
    if !std::path::Path::new(command).exists() {
        "Check its spelling and your PATH".into()
    } else if command.contains('/') {
        "The file exists, so its interpreter or loader is missing".into()
    } else {
        format!("To run the file in this folder, write ./{command}")
    }
}

fn write_hint(error: &io::Error) -> &'static str {
    if crate::output::is_full(error) {
        "Free some space, or choose another place with -o FILE; any earlier profile is intact"
    } else {
        "Choose another place with -o FILE"
    }
}
