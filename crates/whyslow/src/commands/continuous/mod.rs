//! `whyslow record --every`: a short profile in each period, for as long as it is left to run.
//!
//! Each window is recorded by a process of its own. Between windows nothing holds memory, a mapped binary or a
//! counter, and whatever goes wrong in one costs only that one.

mod allowance;
mod shelf;

use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};

use allowance::Allowance;
use shelf::Shelf;
use whyslow_collect::output::Placement;
use whyslow_collect::{Error, Options, Scope};
use whyslow_sys::signals::Signals;
use whyslow_sys::timed::{self, Timed};
use whyslow_sys::wait::Exit;
use whyslow_sys::{Pid, clock, procfs};

use crate::failure::Failure;
use crate::output::folder_of;
use crate::progress::Progress;
use crate::{console, units};

/// As in sysexits.h: a window failed for a reason that may pass.
const TRY_AGAIN: u8 = 75;
/// A default that costs less than that of a single recording.
pub const FREQUENCY_HZ: &str = "250";

#[derive(clap::Args, Clone)]
#[group(skip)]
#[command(next_help_heading = "Recording continuously")]
pub struct Args {
    /// Record for --duration in every period of this length, into the folder -o [-F defaults to 250]
    #[arg(long, value_name = "TIME", value_parser = units::duration_ns, requires_all = ["duration", "scope", "output"],
        conflicts_with_all = ["command", "delay"])]
    pub every: Option<u64>,
    /// Delete this recorder's oldest profiles once they take more than this
    #[arg(long, value_name = "SIZE", default_value = "2GB", value_parser = units::bytes, requires = "every")]
    keep: u64,
    /// Record only one window, into this file
    #[arg(long, hide = true, requires = "every")]
    window: Option<PathBuf>,
    /// Those of the processes that are left
    #[arg(long, hide = true, requires = "window")]
    window_pid: Vec<Pid>,
    /// Leave lookahead out of this window
    #[arg(long, hide = true, requires = "window")]
    window_plain: bool,
}

struct Recorder<'a> {
    options: &'a Options,
    every_ns: u64,
    shelf: Shelf,
    allowance: Allowance,
    /// It is on, and the user did not ask for it.
    rations_lookahead: bool,
    signals: Signals,
    /// With the time at which each began, since an id is used again.
    processes: Vec<(Pid, u64)>,
    written: u64,
    /// What is wrong now. It is said once.
    trouble: Option<String>,
    has_warned_of_cost: bool,
}

pub fn run(
    args: Args,
    every_ns: u64,
    chose_lookahead: bool,
    mut options: Options,
) -> Result<ExitCode, Failure> {
    let duration_ns = options.duration_ns.unwrap_or(every_ns);
    if duration_ns > every_ns {
        return Err(Failure::usage("--duration must fit in --every, as in --every 60s --duration 5s"));
    }
    options.duty_share = Some(duration_ns as f64 / every_ns as f64);
    if let Some(path) = args.window {
        if args.window_plain {
            options.lookahead_percent = 0.0;
        }
        return record_window(path, args.window_pid, options);
    }
    let pids = if let Scope::Processes(pids) = &options.scope { &pids[..] } else { &[] };
    let process = |pid: &Pid| birth(*pid).map(|born| (*pid, born)).ok_or(Error::NoSuchProcess(*pid));
    let recorder = Recorder {
        processes: pids.iter().map(process).collect::<Result<_, _>>().map_err(Failure::new)?,
        shelf: Shelf::new(&options.output, &options.labels, args.keep),
        signals: Signals::watch().map_err(|error| Failure::new(Error::from(error)))?,
        allowance: Allowance::new(every_ns, procfs::online_cpus().len()),
        rations_lookahead: !chose_lookahead && options.lookahead_percent > 0.0,
        options: &options,
        every_ns,
        written: 0,
        trouble: None,
        has_warned_of_cost: false,
    };
    recorder.run(every_ns - duration_ns)
}

fn record_window(output: PathBuf, pids: Vec<Pid>, mut options: Options) -> Result<ExitCode, Failure> {
    options.output = output;
    if !pids.is_empty() {
        options.scope = Scope::Processes(pids);
    }
    let recording = whyslow_collect::record(&options, &mut Progress::new(false));
    match recording.and_then(|recording| recording.profile).map(|saved| saved.placement) {
        Ok(Placement::AsNamed) => Ok(ExitCode::SUCCESS),
        Ok(Placement::Renamed { why, .. }) => {
            Err(Failure::new(format!("cannot write {}: {why}", options.output.display()))
                .with_status(TRY_AGAIN))
        }
        Ok(Placement::Unfinished { start, error }) => {
            // Only whole windows add up. The next one removes it if this cannot.
            let _ = start.map(std::fs::remove_file);
            Err(shelf::cannot_write(folder_of(&options.output), &error))
        }
        Err(Error::Output(_, error)) => Err(shelf::cannot_write(folder_of(&options.output), &error)),
        // A service may be starting again.
        Err(error @ (Error::NoSuchCgroup(_) | Error::NoSuchProcess(_) | Error::System(_))) => {
            Err(Failure::new(error).with_status(TRY_AGAIN))
        }
        Err(error) => Err(Failure::new(error)),
    }
}

/// `None` once the process has ended.
fn birth(pid: Pid) -> Option<u64> {
    let has_threads = || procfs::threads(pid).is_ok_and(|threads| threads.len() > 1);
    procfs::stat(pid).ok().filter(|stat| !stat.is_dead() || has_threads()).map(|stat| stat.start_ticks)
}

impl Recorder<'_> {
    /// A window starts at a random point of its period's `slack_ns`, so that it keeps step with no periodic job and
    /// no other host. The first starts at once, so that a mistake shows at once.
    fn run(mut self, slack_ns: u64) -> Result<ExitCode, Failure> {
        let (mut period_ns, has_processes) = (clock::now_ns(), !self.processes.is_empty());
        self.announce();
        loop {
            self.processes.retain(|(pid, known)| birth(*pid) == Some(*known));
            if has_processes && self.processes.is_empty() {
                console::say(
                    "the recorded processes have ended. --cgroup follows a service through restarts.",
                );
                break;
            }
            let mut is_asked_to_end = false;
            match self.take_window(&mut is_asked_to_end) {
                Ok(()) => {
                    self.written += 1;
                    self.trouble.take().into_iter().for_each(|_| console::say("recording again."));
                }
                Err(_) if is_asked_to_end => {}
                Err(failure) if self.written == 0 && failure.status() != TRY_AGAIN => return Err(failure),
                Err(failure) if self.trouble.as_deref() == Some(failure.message()) => {}
                Err(failure) => {
                    console::say(&format!("{}. Each period tries again.", failure.message()));
                    self.trouble = Some(failure.message().into());
                }
            }
            // Periods that were missed are not made up for.
            period_ns = (period_ns + self.every_ns).max(clock::now_ns().saturating_sub(slack_ns));
            if is_asked_to_end || !self.sleep_until(period_ns + fastrand::u64(..=slack_ns)) {
                break;
            }
        }
        console::say(&format!(
            "wrote {} profiles. `whyslow report {}` adds them up.",
            self.written,
            self.folder()
        ));
        Ok(ExitCode::SUCCESS)
    }

    fn folder(&self) -> std::path::Display<'_> {
        self.options.output.display()
    }

    fn announce(&self) {
        let [duration_s, every_s] =
            [self.options.duration_ns.unwrap_or(0), self.every_ns].map(|ns| ns as f64 / 1e9);
        console::say(&format!("recording {duration_s} s of every {every_s} s into {}.", self.folder()));
        if self.options.lookahead_percent > 0.0 && !self.options.events.is_explicit() {
            whyslow_collect::Observer::will_pause(&mut Progress::new(false), self.options.lookahead_percent);
        }
    }

    /// False if we were asked to end.
    fn sleep_until(&self, time_ns: u64) -> bool {
        while self.signals.sleep(time_ns.saturating_sub(clock::now_ns())).is_none() {
            if clock::now_ns() >= time_ns {
                return true;
            }
        }
        false
    }

    fn take_window(&mut self, is_asked_to_end: &mut bool) -> Result<(), Failure> {
        let draft = self.shelf.begin()?;
        let cannot_start = |error: io::Error| Failure::new(Error::from(error)).with_status(TRY_AGAIN);
        let is_plain = self.rations_lookahead && !self.allowance.has_room_for_lookahead();
        let (timed, said) = self.spawn(draft.path(), is_plain).map_err(cannot_start)?;
        let excess = self.allowance.charge(timed.usage.total_ns());
        *is_asked_to_end = timed.end_request.is_some();
        let last_words =
            said.lines().last().unwrap_or_default().trim_start_matches("whyslow: ").trim_end_matches('.');
        match timed.exit {
            Exit::Code(0) => self.shelf.publish(draft)?,
            Exit::Code(status) => return Err(Failure::new(last_words).with_status(status as u8)),
            Exit::Signal(signal) => {
                return Err(Failure::new(format!("signal {signal} ended a recording")).with_status(TRY_AGAIN));
            }
        }
        // What goes on lookahead is made up for.
        if let Some(cost) = excess.filter(|_| is_plain || !self.rations_lookahead)
            && !std::mem::replace(&mut self.has_warned_of_cost, true)
        {
            console::say(&format!(
                "recording took {:.1}% of this machine's CPU time. Raise --every, or lower --duration or -F.",
                cost * 100.0
            ));
        }
        Ok(())
    }

    /// Runs our own command line again for one window. Also gives the little that it says, which a full disk could
    /// not hold.
    fn spawn(&self, path: &Path, is_plain: bool) -> io::Result<(Timed, String)> {
        let (mut reader, writer) = io::pipe()?;
        let mut window = std::ffi::OsString::from("--window=");
        window.push(path);
        let mut command = Command::new(crate::OWN_PROGRAM);
        command.arg0("whyslow");
        command.arg("record").arg(window).args(is_plain.then_some("--window-plain"));
        command.args(self.processes.iter().map(|(pid, _)| format!("--window-pid={pid}")));
        command.args(std::env::args_os().skip(2)).stdin(Stdio::null()).stdout(Stdio::null()).stderr(writer);
        let timed = timed::run(&mut command, &self.signals)?;
        // It holds the pipe's other end.
        drop(command);
        let mut said = Vec::new();
        reader.read_to_end(&mut said)?;
        Ok((timed, String::from_utf8_lossy(&said).into_owned()))
    }
}
