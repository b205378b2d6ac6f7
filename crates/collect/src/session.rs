//! The recording's main loop, and its end.

use whyslow_profile::{Run, SampleMode, Totals};
use whyslow_stops::Follower;
use whyslow_sys::signals::{self, EndRequest, JobControl, Signals};
use whyslow_sys::wait::{self, Change, Exit, Usage};
use whyslow_sys::{Pid, clock};

use crate::accounting::Accounting;
use crate::bursts::Bursts;
use crate::command::{RunningCommand, grace_ns};
use crate::counting::Companion;
use crate::monitor::{self, Monitor};
use crate::output::SavedProfile;
use crate::regions::Regions;
use crate::repeat::Repeat;
use crate::stacks::Recorder;
use crate::timer::Timer;
use crate::watch::Watcher;
use crate::{Error, MILLISECOND_NS, Observer, Options, Scope};

const CHORE_INTERVAL_NS: u64 = 20 * MILLISECOND_NS;
const CHORE_SLACK_NS: u64 = 60 * MILLISECOND_NS;
const PAUSE_CHECK_NS: u64 = 2 * MILLISECOND_NS;
/// For this long, names are asked for at once, so that few are left to find when a short command ends.
const EAGER_NAMING_NS: u64 = 100 * MILLISECOND_NS;
const ACCOUNTING_INTERVAL_NS: u64 = 200 * MILLISECOND_NS;
/// A signal sent to our whole process group has ended the command by now, if it is going to.
const FORWARD_AFTER_NS: u64 = 200 * MILLISECOND_NS;
/// A pause under way is waited for, but for no longer than this.
const WIND_DOWN_NS: u64 = 500 * MILLISECOND_NS;
/// Ctrl-Z has stopped the command by now, if it is going to.
const SUSPENSION_NS: u64 = 100 * MILLISECOND_NS;
/// CPU time that no sample saw gets a row if it is more than this share, and more than this much.
const UNSAMPLED_SHARE: f64 = 0.04;
const UNSAMPLED_NS: u64 = 20 * MILLISECOND_NS;

pub struct Recording {
    /// An error if it went to a pipe or a device, and that failed.
    pub profile: Result<SavedProfile, Error>,
    pub command: Option<RunningCommand>,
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
    repeat: Option<Repeat>,
    /// As it was last written.
    run: Run,
    is_asked_to_end: bool,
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
            repeat: None,
            run: Run::default(),
            is_asked_to_end: false,
            command: command.map(|pid| RunningCommand::new(pid, None)),
            accounting: Accounting::default(),
            to_forward: None,
            has_begun: false,
        }
    }

    pub fn with_regions(self, regions: Option<Regions>) -> Self {
        Self { regions, ..self }
    }

    pub fn with_run(self, run: Run) -> Self {
        Self { run, ..self }
    }

    pub fn with_repeat(mut self, repeat: Option<Repeat>) -> Self {
        if let Some(watcher) = &mut self.watcher {
            watcher.discovery.ignored = repeat.as_ref().map(Repeat::original);
        }
        Self { repeat, ..self }
    }

    pub fn run(
        mut self,
        (signals, job_control): (Signals, JobControl),
        mut companion: Option<Companion>,
        output_failed: impl Fn() -> bool,
        observer: &mut dyn Observer,
    ) -> Option<RunningCommand> {
        let (mut poll_ns, mut chores_ns, mut accounting_ns) = (self.recorder.origin_ns, 0, 0);
        let end_ns = loop {
            self.reap();
            if job_control.wants_us_stopped() {
                self.suspend(&signals, &job_control);
            }
            let is_over =
                self.command.as_ref().is_some_and(RunningCommand::has_ended) && !self.run_again(&signals);
            let now_ns = clock::now_ns();
            if now_ns >= self.deadline_ns || is_over {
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
            }
            // Early, if that saves waking up for them.
            if now_ns + CHORE_INTERVAL_NS / 2 >= chores_ns {
                chores_ns = chores_ns.max(now_ns) + CHORE_INTERVAL_NS;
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
            // Only the markers' notes cannot wait a while for the next poll.
            let slack_ns =
                if self.regions.as_ref().is_some_and(Regions::are_in_use) { 0 } else { CHORE_SLACK_NS };
            let wake_ns = poll_ns.min(chores_ns + slack_ns).min(self.deadline_ns);
            self.sleep(&signals, wake_ns.saturating_sub(clock::now_ns()));
        };
        self.read_monitor(Monitor::read);
        self.regions.take().into_iter().for_each(|regions| regions.finish(&self.recorder.store, end_ns));
        let counted = companion.map(Companion::finish);
        self.recorder.store.pending().facts.counted = counted;
        self.update_accounting();
        self.wind_down(&signals);
        self.watcher
            .as_mut()
            .and_then(|watcher| watcher.stops().follower())
            .into_iter()
            .for_each(Follower::let_go);
        drop(job_control);
        // The file stays as far as it is written if whyslow is ended from here on.
        match self.command.take() {
            Some(command) => self.command = Some(command.outliving(signals)),
            None => drop(signals),
        }
        self.finish(end_ns, observer)
    }

    /// For a command that has ended. Returns whether it has been started again.
    fn run_again(&mut self, signals: &Signals) -> bool {
        // The Ctrl-C that ended it may be yet to be read.
        self.sleep(signals, 0);
        let Some((repeat, last)) =
            self.repeat.as_mut().zip(self.command.as_ref().and_then(|command| command.exit))
        else {
            return false;
        };
        let store = &self.recorder.store;
        self.regions.iter_mut().for_each(|regions| regions.resume(store, clock::now_ns()));
        let Some(pid) = repeat.next(last, self.is_asked_to_end, store) else { return false };
        self.command = Some(RunningCommand::new(pid, None));
        true
    }

    fn sleep(&mut self, signals: &Signals, rest_ns: u64) {
        let bell = self.watcher.as_mut().map(|watcher| watcher.stops().bell());
        if let Some(request) = signals.sleep_unless_readable(bell, rest_ns) {
            self.asked_to_end(request);
        }
    }

    /// Goes on handling stops while `is_busy`, for `longest_ns` at most.
    fn linger(&mut self, signals: &Signals, longest_ns: u64, is_busy: impl Fn(&mut Self) -> bool) {
        let end_ns = clock::now_ns().saturating_add(longest_ns);
        while is_busy(self) && clock::now_ns() < end_ns {
            self.sleep(signals, MILLISECOND_NS);
            self.reap();
        }
    }

    /// Starts no more bursts, and waits for the stops that were asked for, and for a paused thread to be let go.
    fn wind_down(&mut self, signals: &Signals) {
        self.bursts.iter_mut().for_each(Bursts::put_off);
        self.linger(signals, WIND_DOWN_NS, |session| {
            session.has_pending_stop() || session.bursts.as_ref().is_ok_and(Bursts::holds_a_thread)
        });
    }

    fn has_pending_stop(&mut self) -> bool {
        self.watcher.as_mut().is_some_and(|watcher| watcher.stops().is_any_pending())
    }

    /// Stops whyslow, as Ctrl-Z asks, once no thread would have to wait for it.
    fn suspend(&mut self, signals: &Signals, job_control: &JobControl) {
        self.wind_down(signals);
        self.linger(signals, u64::MAX, Self::has_pending_stop);
        let any_runs_on = |session: &mut Self| {
            let team = session.watcher.as_mut().and_then(|watcher| watcher.stops().follower());
            team.is_some_and(|team| !team.are_all_suspended())
        };
        self.linger(signals, SUSPENSION_NS, |session| any_runs_on(session) && job_control.wants_us_stopped());
        let must_let_go = any_runs_on(self) && job_control.wants_us_stopped();
        let Some(watcher) = self.watcher.as_mut().filter(|_| must_let_go) else {
            return job_control.submit();
        };
        watcher.stops().follower().into_iter().for_each(Follower::let_go);
        job_control.submit();
        let living = watcher.discovery.search();
        watcher.stops().follower().into_iter().for_each(|follower| follower.take_up(&living));
    }

    fn reap(&mut self) {
        if let Some(watcher) = &mut self.watcher {
            self.bursts.iter_mut().for_each(|bursts| bursts.receive(watcher, &mut self.recorder));
            watcher.handle_stops(&mut self.recorder, self.timer.as_mut(), |thread, is_crowded, recorder| {
                if let Ok(bursts) = &mut self.bursts {
                    bursts.offer(thread, is_crowded, recorder);
                }
            });
        }
        while let Some((pid, Change::Exited { exit, usage, tallies })) = wait::poll_any() {
            if self.options.scope == Scope::Command {
                self.accounting.reaped(pid, usage);
            }
            if let Some(command) = self.command.as_mut().filter(|command| command.pid == pid) {
                (command.exit, command.tallies) = (Some(exit), Some(tallies));
            }
        }
    }

    /// A backlog is worked off a little at a time, so that no stopped thread waits for it.
    fn handle_samples(&mut self, now_ns: u64) {
        self.timer.iter().for_each(Timer::fetch);
        while let Some(timer) = &mut self.timer
            && clock::now_ns() < now_ns + 4 * CHORE_INTERVAL_NS
            && timer.handle_some(&mut self.recorder, self.deadline_ns)
        {
            self.count_user_samples();
            self.reap();
        }
        if now_ns < self.recorder.origin_ns.saturating_add(EAGER_NAMING_NS) {
            self.recorder.interner.send_requests();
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
        let paused_ns = match &mut self.bursts {
            Ok(bursts) => bursts.held_up_ns().inspect(|_| {
                if self.regions.as_ref().is_some_and(Regions::is_paused) {
                    bursts.put_off()
                } else {
                    bursts.consider(watcher, &mut self.recorder)
                }
            }),
            Err(_) => Some(0),
        };
        // Nothing that the threads do during a pause is worth a look, and the burst can use the CPU.
        let Some(paused_ns) = paused_ns else { return PAUSE_CHECK_NS };
        watcher.poll(&mut self.recorder, self.timer.as_mut(), counts_from_birth, paused_ns);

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
            timer.scripts.resolve(&mut self.recorder, timer.handled_until_ns);
        }
        if let Some(watcher) = &mut self.watcher {
            watcher.cover_newcomers(self.timer.as_mut());
            watcher.set_worker(self.monitor.worker);
        }
        if let Some(((signal, _), command)) =
            self.to_forward.take_if(|(_, when_ns)| now_ns >= *when_ns).zip(self.command.as_ref())
        {
            // It is our unreaped child, so the id is still its own.
            let _ = signals::send(command.pid, signal);
        }
        if let Recorder { heap: Some(heap), tasks, interner, .. } = &mut self.recorder {
            heap.look(tasks, interner);
        }
        if self.bursts.is_err() {
            self.recorder.sampled_code.clear();
        }
        self.recorder.interner.send_requests();
        self.update_period();
        self.recorder.store.pending().facts.totals = Some(self.totals(now_ns));
    }

    fn update_period(&mut self) {
        let longest_ns = self.timer.as_ref().map_or(0, Timer::longest_period_ns);
        if longest_ns > self.run.period_ns {
            self.run.period_ns = longest_ns;
            self.recorder.store.pending().facts.run = Some(self.run.clone());
        }
    }

    fn update_accounting(&mut self) {
        if let Some(watcher) = &mut self.watcher {
            self.accounting.update(watcher.discovery.processes().into_iter());
            self.recorder
                .heap
                .iter()
                .for_each(|heap| heap.look_for_strangers(&Vec::from_iter(watcher.discovery.processes())));
            watcher.set_ticked(self.accounting.total());
        }
    }

    fn asked_to_end(&mut self, request: EndRequest) {
        self.is_asked_to_end = true;
        let now_ns = clock::now_ns();
        let grace_ns = self.command.as_ref().map_or(0, |_| grace_ns(request));
        self.deadline_ns = self.deadline_ns.min(now_ns.saturating_add(grace_ns));
        if !request.from_terminal {
            self.to_forward.get_or_insert((request.signal, now_ns + FORWARD_AFTER_NS));
        }
    }

    fn totals(&self, now_ns: u64) -> Totals {
        Totals {
            wall_ns: now_ns.saturating_sub(self.recorder.origin_ns),
            lost_samples: self.timer.as_ref().map_or(0, Timer::lost),
            runs: self.repeat.as_ref().map(|repeat| repeat.started),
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
        self.update_period();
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
        if missing_ns < UNSAMPLED_NS.max(4 * self.run.period_ns)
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

    fn add_warnings(&mut self, end_ns: u64) {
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
        let Some(stops) = self.watcher.as_mut().map(Watcher::stops) else { return };
        let lack = if stops.is_following() { "no samples" } else { "no lookahead and no deep stacks" };
        for (why, names) in &stops.refusals {
            let more = if names.len() > 3 { format!(" and {} more", names.len() - 3) } else { String::new() };
            let names = Vec::from_iter(names.iter().take(3).map(String::as_str)).join(", ");
            store.warn(format!("whyslow left {names}{more} alone, which means {lack} there: {why}."));
        }
    }
}
