//! Runs `programs/blocking.c` under whyslow, and reads its verdict.

use std::fmt;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{ChildStdin, ExitStatus, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use whyslow_sys::signals;

use crate::{Access, Guard, Workshop};

/// Only there so that a broken test ends. It is longer than the program's own, whose verdict says more.
const PATIENCE: Duration = Duration::from_secs(60);
const SIGINT: i32 = 2;

/// The rights that whyslow has, and the sampler that it is told to use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Setup {
    pub access: Access,
    pub forces_ptrace: bool,
}

impl Setup {
    pub const ALL: [Self; 5] = [
        Self { access: Access::Own, forces_ptrace: false },
        Self { access: Access::Own, forces_ptrace: true },
        Self { access: Access::Unprivileged, forces_ptrace: false },
        Self { access: Access::Unprivileged, forces_ptrace: true },
        Self { access: Access::NoPerf, forces_ptrace: false },
    ];

    pub fn options(self) -> &'static str {
        if self.forces_ptrace { "--sampler ptrace" } else { "" }
    }

    /// Whether `-p` can sample with perf_event. With ptrace alone it is not meant to be harmless.
    pub fn can_attach(self, workshop: &Workshop) -> bool {
        let output = workshop.run(self.access.limits(), "doctor --json").stdout;
        let json: serde_json::Value = serde_json::from_slice(&output).expect("JSON");
        let mut checks = json["checks"].as_array().into_iter().flatten();
        !self.forces_ptrace && checks.any(|check| check["id"] == "perf_event" && check["ok"] == true)
    }
}

impl fmt::Display for Setup {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:?}{}", self.access, if self.forces_ptrace { " with ptrace" } else { "" })
    }
}

/// One run. The seed decides the rest: how often whyslow samples and pauses, when it is killed, and what the program does.
#[derive(Clone, Debug)]
pub struct Trial {
    pub setup: Setup,
    pub seed: u64,
    pub seconds: f64,
    /// Names of cases and manners. The seed chooses whichever are missing.
    pub words: String,
    /// With `-p`.
    pub attaches: bool,
    /// With `kill -9` of whyslow.
    pub kills: bool,
}

#[derive(Debug)]
pub struct Verdict {
    pub trial: Trial,
    /// The system calls whose results were checked.
    pub calls: u64,
    pub manners: String,
    /// Each is a case and the reason.
    pub skipped: Vec<String>,
    pub failure: Option<String>,
}

impl fmt::Display for Verdict {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Trial { setup, seed, seconds, words, attaches, kills } = &self.trial;
        write!(
            out,
            "{setup}{}{}: `record {}` of `blocking {seed} {seconds} {words}` ({}): {}",
            if *attaches { ", attached" } else { "" },
            if *kills { ", killed" } else { "" },
            self.trial.options().trim(),
            self.manners,
            self.failure.as_deref().unwrap_or("passed")
        )
    }
}

/// A number from 0 to 1 that depends only on the arguments.
pub fn fraction(seed: u64, purpose: u64) -> f64 {
    let mix = |bits: u64| {
        (bits ^ bits >> 31).wrapping_mul(0xbf58_476d_1ce4_e5b9).wrapping_add(0x9e37_79b9_7f4a_7c15)
    };
    (mix(mix(mix(seed) ^ purpose)) >> 11) as f64 / (1u64 << 53) as f64
}

impl Trial {
    pub fn new(setup: Setup, seed: u64) -> Self {
        Self { setup, seed, seconds: 0.4, words: String::new(), attaches: false, kills: false }
    }

    /// The defaults, or more of each kind of stop than they give.
    fn options(&self) -> String {
        let rates = ["", "-F 5000", "--lookahead 5000", "-F 5000 --lookahead 5000"];
        format!("{} {}", self.setup.options(), rates[(fraction(self.seed, 0) * 4.0) as usize])
    }

    /// The workshop must have built `blocking`.
    pub fn run(&self, workshop: &Workshop) -> Verdict {
        let mut run = self.start(workshop);
        let share = if self.kills { fraction(self.seed, 1) } else { 1.0 };
        thread::sleep(Duration::from_secs_f64(self.seconds * share));
        if self.kills {
            run.recorder.0.kill().expect("our own child");
        }
        run.finish()
    }

    /// Returns once whyslow is recording, or something has failed. The program goes on until `finish`.
    pub fn start(&self, workshop: &Workshop) -> Run {
        static RUNS: AtomicUsize = AtomicUsize::new(0);
        let name = format!("run-{}", RUNS.fetch_add(1, Ordering::Relaxed));
        let [profile, log] = ["data", "log"].map(|extension| workshop.path(&name).with_extension(extension));
        let limits = self.setup.access.limits();
        // What a kill broke may show only in the calls that follow.
        let program = format!("{} {} held {}", self.seed, if self.kills { 0.05 } else { 0.0 }, self.words);
        let whyslow = |target: &str| {
            let mut command =
                workshop.whyslow(limits, &format!("record -o {name}.data {} {target}", self.options()));
            // In a group of its own it can be stopped, even if ours is orphaned. But the kernel would hang up on
            // that group if a kill orphaned it while a child was stopped.
            if !self.kills {
                command.process_group(0);
            }
            command.stderr(File::create(&log).expect("a log"));
            command
        };
        let mut command = if self.attaches {
            workshop.confined(limits, "./blocking", &program)
        } else {
            whyslow(&format!("./blocking {program}"))
        };
        let mut first =
            Guard(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect("it starts"));
        let (input, output) = (first.0.stdin.take(), first.0.stdout.take().expect("a pipe"));
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || {
            BufReader::new(output).lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        let verdict = Verdict {
            trial: self.clone(),
            calls: 0,
            manners: String::new(),
            skipped: Vec::new(),
            failure: None,
        };
        let mut reporter = Reporter { input, lines, verdict };
        reporter.wait_for("started");
        let (mut recorder, target) = if self.attaches {
            (Guard(whyslow(&format!("-p {}", first.0.id())).spawn().expect("whyslow starts")), Some(first))
        } else {
            (first, None)
        };
        crate::wait_until("recording has begun", || profile.exists() || has_ended(&mut recorder).is_some());
        Run { recorder, target, reporter, profile, log }
    }
}

fn has_ended(process: &mut Guard) -> Option<ExitStatus> {
    process.0.try_wait().expect("our own child")
}

/// The process that speaks for the program.
struct Reporter {
    input: Option<ChildStdin>,
    lines: mpsc::Receiver<String>,
    verdict: Verdict,
}

impl Reporter {
    /// Reads up to a line that starts with `wanted`. False if there is a failure first.
    fn wait_for(&mut self, wanted: &str) -> bool {
        while self.verdict.failure.is_none() {
            let line = self
                .lines
                .recv_timeout(PATIENCE)
                .unwrap_or_else(|error| format!("failed 0 no verdict: {error}"));
            let (word, rest) = line.split_once(' ').unwrap_or((&line, ""));
            match word {
                "manners" => self.verdict.manners = if rest.is_empty() { "plain" } else { rest }.into(),
                "skipped" => self.verdict.skipped.push(rest.into()),
                "passed" | "failed" => {
                    let (calls, why) = rest.split_once(' ').unwrap_or((rest, "it ended early"));
                    self.verdict.calls = calls.parse().expect("a count");
                    self.verdict.failure = (word != wanted).then(|| why.into());
                }
                _ => {}
            }
            if word == wanted {
                return true;
            }
        }
        false
    }
}

/// A trial under way.
pub struct Run {
    pub recorder: Guard,
    pub profile: PathBuf,
    target: Option<Guard>,
    reporter: Reporter,
    log: PathBuf,
}

impl Run {
    /// Waits until each of the program's threads has made more calls. If one never does, the verdict says so.
    pub fn makes_progress(&mut self) -> bool {
        // If the reporter has gone, its last words are still to be read.
        let _ = self.reporter.input.as_mut().map(|input| input.write_all(b"?"));
        self.reporter.wait_for("alive")
    }

    pub fn finish(mut self) -> Verdict {
        self.reporter.input = None;
        let has_passed = self.reporter.wait_for("passed");
        let mut verdict = self.reporter.verdict;
        // Reaped, since whyslow may wait for that.
        let target = self.target.as_mut().and_then(wait_patiently);
        if !has_passed && verdict.trial.attaches && has_ended(&mut self.recorder).is_none() {
            let _ = signals::send(self.recorder.0.id() as i32, SIGINT);
        }
        let recorder = wait_patiently(&mut self.recorder);
        let describe =
            |status: Option<ExitStatus>| status.map_or("never ended".into(), |status| status.to_string());
        let is_clean = |status: Option<ExitStatus>| status.is_some_and(|status| status.success());
        // A status means that it ended before any kill.
        if !is_clean(recorder)
            && (!verdict.trial.kills || recorder.is_some_and(|status| status.code().is_some()))
        {
            let log = fs::read_to_string(&self.log).unwrap_or_default();
            let failure = verdict.failure.get_or_insert("the calls were right".into());
            *failure += &format!("; whyslow: {}", describe(recorder));
            if has_passed || verdict.calls == 0 {
                *failure += &format!(": {}", log.trim());
            }
        }
        if verdict.trial.attaches && !is_clean(target) {
            *verdict.failure.get_or_insert("the calls were right".into()) +=
                &format!("; the program: {}", describe(target));
        }
        for path in [&self.profile, &self.log] {
            let _ = fs::remove_file(path);
        }
        verdict
    }
}

fn wait_patiently(process: &mut Guard) -> Option<ExitStatus> {
    let start = Instant::now();
    while has_ended(process).is_none() && start.elapsed() < PATIENCE {
        thread::sleep(Duration::from_millis(5));
    }
    has_ended(process)
}

/// Runs `at_once` trials at a time, since they mostly sleep. The verdicts are in the order of their seeds.
pub fn run_all(workshop: &Workshop, trials: &[Trial], at_once: usize) -> Vec<Verdict> {
    let waiting = Mutex::new(trials.iter());
    let next = || waiting.lock().expect("no panic while it is held").next();
    let work = || std::iter::from_fn(next).map(|trial| trial.run(workshop)).collect::<Vec<_>>();
    let mut verdicts: Vec<_> = thread::scope(|scope| {
        let workers: Vec<_> = (0..at_once).map(|_| scope.spawn(work)).collect();
        workers.into_iter().flat_map(|worker| worker.join().expect("a verdict")).collect()
    });
    verdicts.sort_by_key(|verdict| verdict.trial.seed);
    verdicts
}
