//! The recording's main loop, and its end.

use whyslow_profile::{SampleMode, Totals};
use whyslow_sys::signals::{self, EndRequest, Signals};
use whyslow_sys::wait::{self, Change, Exit, Stop, Usage};
use whyslow_sys::{Pid, clock, ptrace};

use crate::accounting::Accounting;
use crate::bursts::Bursts;
use crate::counting::Companion;
use crate::monitor::{self, Monitor};
use crate::output::SavedProfile;
use crate::regions::Regions;
use crate::stacks::Recorder;
use crate::timer::Timer;
use crate::watch::{Pauses, Watcher};
use crate::{Error, MILLISECOND_NS, Observer, Options, SHUTDOWN_NS, Scope};

const CHORE_INTERVAL_NS: u64 = 20 * MILLISECOND_NS;
const PAUSE_CHECK_NS: u64 = 2 * MILLISECOND_NS;
const ACCOUNTING_INTERVAL_NS: u64 = 200 * MILLISECOND_NS;
/// A signal sent to our whole process group has ended the command by now, if it is going to.
const FORWARD_AFTER_NS: u64 = 200 * MILLISECOND_NS;
/// A thread in a long uninterruptible call may not stop in time; it is let go when it does, or when we exit.
const WIND_DOWN_NS: u64 = 500 * MILLISECOND_NS;
/// CPU time that no sample saw gets a row if it is more than this share, and more than this much.
const UNSAMPLED_SHARE: f64 = 0.04;
const UNSAMPLED_NS: u64 = 20 * MILLISECOND_NS;

pub struct Recording {
    /// An error if it went to a pipe or a device, and that failed.
    pub profile: Result<SavedProfile, Error>,
    pub command: Option<RunningCommand>,
}

/// The launched command, which may outlive the recording.
pub struct RunningCommand {
    pid: Pid,
    exit: Option<Exit>,
    /// If it ended during a recording.
    pub tallies: Option<wait::Tallies>,
}

impl RunningCommand {
    pub(crate) fn new(pid: Pid, exit: Option<Exit>) -> Self {
        Self { pid, exit, tallies: None }
    }

    pub fn has_ended(&self) -> bool {
        self.exit.is_some()
    }

    pub fn wait(mut self) -> std::io::Result<Exit> {
        loop {
            if let Some(exit) = self.exit {
                return Ok(exit);
            }
            match wait::block_on_any()? {
                (pid, Change::Exited { exit, .. }) => self.exit = (pid == self.pid).then_some(exit),
                (tid, Change::Stopped(stop)) => {
                    drop(ptrace::detach(tid, if let Stop::Signal(signal) = stop { signal } else { 0 }))
                }
            }
        }
    }
}

pub(crate) struct Session<'a> {
    options: &'a Options,
    recorder: Recorder,
    timer: Option<Timer>,
    watcher: Option<Watcher>,
    /// Or why there are none.
    bursts: Result<Bursts, String>,
    command: Option<RunningCommand>,
    accounting: Accounting,
    monitor: Monitor,
    regions: Option<Regions>,
    deadline_ns: u64,
    /// A signal to pass on to the command, and when.
    to_forward: Option<(i32, u64)>,
    has_begun: bool,
}

impl<'a> Session<'a> {
    pub fn new(
        options: &'a Options,
        recorder: Recorder,
        timer: Option<Timer>,
        watcher: Option<Watcher>,
        bursts: Result<Bursts, String>,
        monitor: Monitor,
        command: Option<Pid>,
    ) -> Self {
        Self {
            options,
            deadline_ns: options
                .duration_ns
                .map_or(u64::MAX, |duration_ns| recorder.origin_ns.saturating_add(duration_ns)),
            recorder,
            timer,
            watcher,
            bursts,
            monitor,
            regions: None,
            command: command.map(|pid| RunningCommand::new(pid, None)),
            accounting: Accounting::default(),
            to_forward: None,
            has_begun: false,
        }
    }

    pub fn with_regions(self, regions: Option<Regions>) -> Self {
        Self { regions, ..self }
    }

    pub fn run(
        mut self,
        signals: Signals,
        mut companion: Option<Companion>,
        output_failed: impl Fn() -> bool,
        observer: &mut dyn Observer,
    ) -> Option<RunningCommand> {
        let (mut poll_ns, mut chores_ns, mut accounting_ns) = (self.recorder.origin_ns, 0, 0);
        let end_ns = loop {
            self.reap();
            let now_ns = clock::now_ns();
            if now_ns >= self.deadline_ns || self.command.as_ref().is_some_and(RunningCommand::has_ended) {
                break now_ns.min(self.deadline_ns);
            }
            companion
                .iter_mut()
                .filter(|_| now_ns >= self.recorder.origin_ns)
                .for_each(|companion| companion.tend(now_ns));
            self.handle_samples(now_ns);
            if now_ns >= poll_ns {
                // From when this poll was due, so that the time that it takes does not lower the rate.
                poll_ns = poll_ns.max(now_ns.saturating_sub(MILLISECOND_NS / 4)) + self.poll();
                while self.watcher.as_ref().is_some_and(Watcher::is_worth_spinning) {
                    self.reap();
                }
            }
            if now_ns >= chores_ns {
                chores_ns = now_ns + CHORE_INTERVAL_NS;
                self.do_chores(now_ns);
                if output_failed()
                    || (self.has_begun
                        && self.watcher.as_ref().is_some_and(|watcher| watcher.discovery.roots_are_gone()))
                {
                    break now_ns;
                }
            }
            if now_ns >= accounting_ns {
                accounting_ns = now_ns + ACCOUNTING_INTERVAL_NS;
                self.update_accounting();
                observer
                    .recording(now_ns.saturating_sub(self.recorder.origin_ns), self.recorder.sample_count);
            }
            if let Some(request) =
                signals.sleep(poll_ns.min(chores_ns).min(self.deadline_ns).saturating_sub(clock::now_ns()))
            {
                self.asked_to_end(request);
            }
        };
        self.read_monitor(Monitor::read);
        self.regions.take().into_iter().for_each(|regions| regions.finish(&self.recorder.store, end_ns));
        let counted = companion.map(Companion::finish);
        self.recorder.store.pending().facts.counted = counted;
        self.update_accounting();
        while self.is_winding_down() && clock::now_ns() < end_ns + WIND_DOWN_NS {
            signals.sleep(MILLISECOND_NS);
            self.reap();
        }
        // From here on Ctrl-C ends whyslow itself, and the file stays as far as it is written.
        drop(signals);
        self.finish(end_ns, observer)
    }

    /// Whether a stop or a burst is still under way.
    fn is_winding_down(&mut self) -> bool {
        self.watcher.as_mut().is_some_and(Watcher::wind_down)
            | self.bursts.as_ref().is_ok_and(Bursts::is_busy)
    }

    fn reap(&mut self) {
        let has_burst = self.bursts.as_mut().ok().zip(self.watcher.as_mut());
        if let Some((tid, change)) =
            has_burst.and_then(|(bursts, watcher)| bursts.receive(watcher, &mut self.recorder))
        {
            self.changed(tid, change, true);
        }
        let Some(lent) = self.bursts.as_ref().ok().and_then(Bursts::lent) else {
            return std::iter::from_fn(wait::poll_any)
                .for_each(|(tid, change)| self.changed(tid, change, false));
        };
        // Waiting for anyone would take the lent thread's stops from the burst.
        let attached = self.watcher.iter().flat_map(Watcher::attached_threads);
        let others: Vec<_> = attached
            .chain(self.command.as_ref().map(|command| command.pid))
            .filter(|tid| *tid != lent)
            .collect();
        for tid in others {
            if let Ok(Some(change)) = wait::poll(tid) {
                self.changed(tid, change, false);
            }
        }
    }

    fn changed(&mut self, tid: Pid, change: Change, was_lent: bool) {
        match (change, &mut self.watcher) {
            (Change::Stopped(stop), Some(watcher)) => {
                watcher.stopped(tid, stop, &mut self.recorder, self.timer.as_mut())
            }
            (Change::Stopped(_), None) => {}
            (Change::Exited { exit, usage, tallies }, watcher) => {
                // We also hear of a traced thread's exit, whose time its real parent will get.
                let was_traced = watcher.as_mut().is_some_and(|watcher| watcher.exited(tid)) || was_lent;
                let is_worker = self.bursts.as_ref().is_ok_and(|bursts| bursts.worker() == Some(tid));
                let command = self.command.as_mut().filter(|command| command.pid == tid);
                if self.options.scope == Scope::Command && (command.is_some() || !(was_traced || is_worker)) {
                    self.accounting.reaped(tid, usage);
                }
                if let Some(command) = command {
                    (command.exit, command.tallies) = (Some(exit), Some(tallies));
                }
            }
        }
    }

    /// A backlog is worked off a little at a time, so that no stopped thread waits for it.
    fn handle_samples(&mut self, now_ns: u64) {
        while let Some(timer) = &mut self.timer
            && clock::now_ns() < now_ns + 4 * CHORE_INTERVAL_NS
            && timer.handle_some(&mut self.recorder, self.deadline_ns)
        {
            self.count_user_samples();
            self.reap();
        }
    }

    fn count_user_samples(&mut self) {
        match (&mut self.timer, &mut self.watcher) {
            (Some(timer), Some(watcher)) => watcher.count_user_samples(timer),
            (Some(timer), None) => timer.user_samples.clear(),
            _ => {}
        }
    }

    /// Returns the time until the next poll, which varies so that no rhythm in the program can keep step with it.
    fn poll(&mut self) -> u64 {
        let is_first = !std::mem::replace(&mut self.has_begun, true);
        let Some(watcher) = &mut self.watcher else { return CHORE_INTERVAL_NS };
        let counts_from_birth = self.options.scope == Scope::Command && self.options.delay_ns == 0;
        let pauses = match &mut self.bursts {
            Ok(bursts) => bursts.held_up_ns().map(|total_ns| {
                // First, or the sampler's own stop would always be in the way.
                if !self.regions.as_ref().is_some_and(Regions::is_paused) {
                    bursts.consider(watcher, &mut self.recorder);
                }
                Pauses { total_ns, reserved: bursts.lent() }
            }),
            Err(_) => Some(Pauses::default()),
        };
        // Nothing that the threads do during a pause is worth a look, and the burst can use the CPU.
        let Some(pauses) = pauses else { return PAUSE_CHECK_NS };
        watcher.poll(&mut self.recorder, self.timer.as_mut(), counts_from_birth, pauses);

        let interval_ns = watcher.interval_ns();
        if is_first && !counts_from_birth {
            self.update_accounting();
            self.accounting.start();
        }
        interval_ns / 2 + fastrand::u64(..interval_ns)
    }

    fn read_monitor(&mut self, read: monitor::Read) {
        let processes =
            || Vec::from_iter(self.watcher.iter().flat_map(|watcher| watcher.discovery.processes()));
        self.monitor.worker = self.bursts.as_ref().ok().and_then(Bursts::worker);
        let intervals = read(&mut self.monitor, self.recorder.origin_ns, &processes);
        self.recorder.store.pending().facts.intervals.extend(intervals);
    }

    fn do_chores(&mut self, now_ns: u64) {
        self.read_monitor(Monitor::read_if_due);
        self.regions.iter_mut().for_each(|regions| regions.gather(&self.recorder.store, now_ns));
        if let Some(timer) = &mut self.timer {
            timer.deep.resolve(&mut self.recorder, timer.handled_until_ns);
        }
        if let Some(watcher) = &mut self.watcher {
            watcher.cover_newcomers(self.timer.as_mut());
        }
        if let Some(((signal, _), command)) =
            self.to_forward.take_if(|(_, when_ns)| now_ns >= *when_ns).zip(self.command.as_ref())
        {
            // It is our unreaped child, so the id is still its own.
            let _ = signals::send(command.pid, signal);
        }
        if self.bursts.is_err() {
            self.recorder.sampled_code.clear();
        }
        self.recorder.interner.send_requests();
        self.recorder.store.pending().facts.totals = Some(self.totals(now_ns));
    }

    fn update_accounting(&mut self) {
        if let Some(watcher) = &mut self.watcher {
            self.accounting.update(watcher.discovery.processes().into_iter());
            watcher.set_ticked(self.accounting.total());
        }
    }

    fn asked_to_end(&mut self, request: EndRequest) {
        let now_ns = clock::now_ns();
        let grace_ns = if self.command.is_some() { SHUTDOWN_NS } else { 0 };
        self.deadline_ns = self.deadline_ns.min(now_ns + grace_ns);
        if !request.from_terminal {
            self.to_forward.get_or_insert((request.signal, now_ns + FORWARD_AFTER_NS));
        }
    }

    fn totals(&self, now_ns: u64) -> Totals {
        Totals {
            wall_ns: now_ns.saturating_sub(self.recorder.origin_ns),
            lost_samples: self.timer.as_ref().map_or(0, Timer::lost),
            waits_measured: self.watcher.is_some(),
            without_lookahead: self
                .bursts
                .as_ref()
                .map_or_else(String::clone, |bursts| bursts.failure.clone().unwrap_or_default()),
            ..Totals::default()
        }
    }

    fn finish(mut self, end_ns: u64, observer: &mut dyn Observer) -> Option<RunningCommand> {
        if let Some(timer) = &mut self.timer {
            timer.finish(&mut self.recorder, end_ns);
        }
        self.count_user_samples();
        let mut totals = Totals { finished: true, ..self.totals(end_ns) };
        if let Some(watcher) = &mut self.watcher {
            watcher.finish(&mut self.recorder, self.timer.as_mut());
        }
        if self.watcher.is_some() && self.has_begun {
            let usage = self.counted();
            (totals.user_ns, totals.system_ns) = (Some(usage.user_ns), Some(usage.system_ns));
            if self.options.has_timer() {
                self.add_unsampled_time(end_ns);
            }
        }
        match self
            .command
            .as_ref()
            .and_then(|command| command.exit)
            .filter(|_| self.options.scope == Scope::Command)
        {
            Some(Exit::Code(code)) => totals.exit_code = Some(code),
            Some(Exit::Signal(signal)) => totals.exit_signal = Some(signal),
            None => {}
        }
        self.add_warnings(end_ns);
        let store = self.recorder.store.clone();
        self.recorder.finish().finish(&store, observer);
        store.pending().facts.totals = Some(totals);
        self.command
    }

    /// The kernel's count of the CPU time, less what lookahead added.
    fn counted(&self) -> Usage {
        self.accounting.total().since(Usage {
            user_ns: 0,
            system_ns: self.bursts.as_ref().map_or(0, |bursts| bursts.overhead_ns),
        })
    }

    /// Shares are of all CPU time, so what the kernel counted and the samples missed must appear too.
    fn add_unsampled_time(&mut self, end_ns: u64) {
        let (counted, sampled) = (self.counted(), self.recorder.sampled);
        let total_ns = counted.total_ns();
        let missing_ns = total_ns.saturating_sub(sampled.total_ns());
        if missing_ns < UNSAMPLED_NS.max(4 * self.options.period_ns())
            || (missing_ns as f64) < total_ns as f64 * UNSAMPLED_SHARE
        {
            return;
        }
        let kernel_ns = counted.system_ns.saturating_sub(sampled.system_ns).min(missing_ns);
        let thread = self.recorder.tasks.add_unsampled_thread();
        for (mode, weight_ns) in [(SampleMode::Kernel, kernel_ns), (SampleMode::User, missing_ns - kernel_ns)]
        {
            if weight_ns > 0 {
                self.recorder.add_inferred(thread, mode, weight_ns, end_ns);
            }
        }
    }

    fn add_warnings(&self, end_ns: u64) {
        let store = &self.recorder.store;
        if end_ns <= self.recorder.origin_ns {
            store.warn("The run ended before --delay was up, so nothing was recorded.".into());
        }
        if self.timer.as_ref().is_some_and(|timer| timer.throttled) {
            store.warn("The kernel throttled sampling, so some time is missing; use a lower -F.".into());
        }
        if let Some(failure) = self.bursts.as_ref().ok().and_then(|bursts| bursts.failure.as_ref()) {
            store.warn(format!("No instruction counts: {failure}."));
        }
        let Some(watcher) = &self.watcher else { return };
        if watcher.unrepaired_calls() > 0 {
            store.warn(format!(
                "{} system calls returned EINTR because whyslow stopped their thread.",
                watcher.unrepaired_calls()
            ));
        }
    }
}
