//! A temporary folder in which programs are built and profiled.

use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use tempfile::TempDir;

use crate::Recorded;

const PROGRAMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/programs");

/// The rights that whyslow runs with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Those of whoever runs the tests.
    Own,
    Unprivileged,
    /// Unprivileged, with perf_event_open refused by a seccomp filter.
    NoPerf,
}

impl Access {
    pub const ALL: [Self; 3] = [Self::Own, Self::Unprivileged, Self::NoPerf];

    /// The options of `programs/confine.c`.
    pub fn limits(self) -> &'static str {
        match self {
            Self::Own => "",
            Self::Unprivileged => "nobody",
            Self::NoPerf => "nobody refuse=perf",
        }
    }
}

pub struct Workshop {
    folder: TempDir,
    whyslow: PathBuf,
}

/// A child process that is killed if the test ends first.
pub struct Guard(pub Child);

impl Drop for Guard {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Workshop {
    pub fn new(whyslow: impl Into<PathBuf>) -> Self {
        let folder = tempfile::tempdir().expect("a temporary folder");
        fs::set_permissions(folder.path(), Permissions::from_mode(0o777)).expect("our own folder");
        let workshop = Self { folder, whyslow: whyslow.into() };
        // Copies, which an unprivileged user can read wherever the checkout is.
        let sources = fs::read_dir(PROGRAMS).expect("the programs").flatten().map(|entry| entry.path());
        let others = ["../../../examples/split.c", "../../regions/include/whyslow.h"]
            .map(|path| Path::new(PROGRAMS).join(path));
        for source in sources.chain(others) {
            fs::copy(&source, workshop.path(source.file_name().unwrap_or_default()))
                .expect("a readable program");
        }
        workshop.build("confine", "");
        workshop
    }

    pub fn binary(&self) -> &Path {
        &self.whyslow
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Runs a shell script that must succeed, and returns what it printed.
    pub fn shell(&self, script: &str) -> String {
        let output =
            Command::new("sh").args(["-ec", script]).current_dir(&self.folder).output().expect("a shell");
        assert!(output.status.success(), "`{script}` failed: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).into_owned()
    }

    /// Compiles `NAME.c` to `NAME`.
    pub fn build(&self, name: &str, flags: &str) -> &Self {
        self.shell(&format!("cc -O2 -g -Wall -Wextra -pthread {name}.c -o {name} {flags}"));
        self
    }

    /// `program`, which is a path, under `limits`, with the words of `args`.
    pub fn confined(&self, limits: &str, program: impl AsRef<Path>, args: &str) -> Command {
        let mut command = Command::new(self.path("confine"));
        command.args(limits.split_whitespace()).arg("--").arg(program.as_ref()).args(args.split_whitespace());
        command
            .current_dir(&self.folder)
            .stdin(Stdio::null())
            .env("DEBUGINFOD_CACHE_PATH", self.path("cache"));
        // What is tested and measured here must not depend on whether the machine has a PMU.
        command.env("WHYSLOW_COUNTERS", "off");
        for name in ["DEBUGINFOD_URLS", "COLUMNS", "NO_COLOR", "CLICOLOR_FORCE"] {
            command.env_remove(name);
        }
        command
    }

    pub fn whyslow(&self, limits: &str, args: &str) -> Command {
        self.confined(limits, &self.whyslow, args)
    }

    pub fn run(&self, limits: &str, args: &str) -> Output {
        self.whyslow(limits, args).output().expect("whyslow starts")
    }

    /// What a command that must succeed writes to stdout.
    pub fn text(&self, args: &str) -> String {
        let output = self.run("", args);
        assert!(output.status.success(), "whyslow {args}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).into_owned()
    }

    /// Runs `whyslow record ARGS`, which must succeed.
    pub fn record(&self, access: Access, args: &str) -> Recorded {
        self.record_with(&mut self.whyslow(access.limits(), &format!("record {args}")))
    }

    pub fn record_with(&self, command: &mut Command) -> Recorded {
        let output = command.output().expect("whyslow starts");
        assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
        Recorded { stdout: String::from_utf8_lossy(&output.stdout).into_owned(), ..self.recorded() }
    }

    /// The profile that was recorded last.
    pub fn recorded(&self) -> Recorded {
        let profile = whyslow_profile::read(fs::File::open(self.path("whyslow.data")).expect("a profile"))
            .expect("a whole profile");
        let json = serde_json::from_str(&self.text("report --json")).expect("JSON");
        Recorded { profile, json, stdout: String::new() }
    }

    /// Starts a program that writes a `started` file, and waits for that.
    pub fn start(&self, command: &mut Command) -> Guard {
        let _ = fs::remove_file(self.path("started"));
        let child = Guard(command.spawn().expect("the program starts"));
        wait_until("the program has started", || self.path("started").exists());
        child
    }
}

/// The limit is only there so that a broken test ends.
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(120), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// As one word for a shell.
pub fn quoted(path: &Path) -> String {
    format!("'{}'", path.display().to_string().replace('\'', r"'\''"))
}

pub fn is_root() -> bool {
    fs::metadata("/proc/self").is_ok_and(|metadata| metadata.uid() == 0)
}

/// Says that the current test cannot run here. It writes past the harness, which would hide this for a passing test.
pub fn skip(why: &str) {
    let _ =
        writeln!(std::io::stderr(), "SKIPPED {}: {why}", std::thread::current().name().unwrap_or("a check"));
}
