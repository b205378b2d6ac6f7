//! A thread that is attached to all the threads of one level.

use std::sync::Arc;
use std::sync::mpsc::SendError;
use std::time::Duration;

use whyslow_sys::cpu_timer::{CANCEL_SIGNAL, RESERVED_SIGNAL, SLEEP_NS, TIMER_VALUE};
use whyslow_sys::procfs::{self, Disposition, Status};
use whyslow_sys::ptrace::Sender;
use whyslow_sys::regs::Regs;
use whyslow_sys::signals::Signals;
use whyslow_sys::wait::{self, Peeked, Stop};
use whyslow_sys::{Pid, clock, ptrace};

use super::births::Welcome;
use super::team::{Books, LEVELS, Team};
use super::{exits, suspensions};
use crate::inbox::Mailbox;
use crate::stopped::{Reach, Step};
use crate::{Arrival, Stopped, foreign_signals};

/// So that a storm of signals leaves time for orders.
const STOPS_PER_ROUND: usize = 64;
/// A fork that began while its thread was untraced brings no stop, and may take this many rounds to show its child.
const STRAY_CHECKS: u32 = 6;
/// How long a thread that forks may stay untraced: to block, and for its children to be attached to.
const REST_PATIENCE_NS: u64 = 1_500_000;
const STRAY_PATIENCE_NS: u64 = 50_000_000;
/// For each thread, how long a look and an attachment take unless we are preempted in between.
const FRESH_NS: u64 = 150_000;
const BUSY_SLEEP_NS: u64 = 300_000;
const IDLE_SLEEP_NS: u64 = 100_000_000;

pub(super) enum Order {
    /// `serial` tells the stop from one of a thread that has taken over the id in an exec.
    Resume {
        tid: Pid,
        serial: u64,
        step: Option<Step>,
    },
    /// A process that was put to sleep at its birth, with the registers that it had.
    Adopt {
        pid: Pid,
        regs: Box<Regs>,
        since_ns: u64,
    },
    CheckForStrays,
    End,
}

pub(super) struct Tracer {
    team: Arc<Team>,
    level: usize,
    orders: Mailbox<Order>,
    /// The adopted processes that have yet to stop, with the registers of their births.
    waking: Vec<(Pid, Box<Regs>)>,
    stray_checks: u32,
    /// The threads above that are spared have changed, and no stop is dealt with until their tracers have followed.
    must_renew: bool,
}

impl Tracer {
    pub fn new(team: Arc<Team>, level: usize, orders: Mailbox<Order>) -> Self {
        Self { team, level, orders, waking: Vec::new(), stray_checks: STRAY_CHECKS, must_renew: false }
    }

    pub fn run(mut self) -> Mailbox<Order> {
        let team = self.team.clone();
        let Ok(changes) = Signals::of_children() else { return self.orders };
        let mut is_ending = false;
        loop {
            let mut books = team.books();
            while let Some(order) = self.orders.try_receive() {
                match order {
                    Order::Resume { tid, serial, step } => resume(tid, serial, step, &mut books),
                    Order::Adopt { pid, regs, since_ns } => self.adopt(pid, regs, since_ns, &mut books),
                    Order::CheckForStrays => self.stray_checks = STRAY_CHECKS,
                    Order::End => is_ending = true,
                }
            }
            let handled = self.handle_stops(is_ending, &mut books);
            if is_ending && self.waking.is_empty() {
                books.exits.forget_level(self.level);
                drop((books, changes));
                self.ring_others();
                return self.orders;
            }
            self.collect_exits(&mut books);
            let due = exits::release_due(self.level, &mut books);
            if self.stray_checks > 0 {
                self.stray_checks -= 1;
                self.adopt_strays(&mut books);
            }
            let is_busy =
                is_ending || self.must_renew || self.stray_checks > 0 || books.exits.holds_any(self.level);
            let is_in_use = books.threads.values().any(|thread| thread.level == self.level);
            drop(books);
            let adopt_strays = || self.adopt_strays(&mut team.books());
            let is_renewal_due = self.must_renew || !due.is_empty();
            if is_renewal_due && !is_ending && team.renew_above(self.level, &due, adopt_strays) {
                team.books().exits.forget(&due);
                (self.stray_checks, self.must_renew) = (STRAY_CHECKS, false);
            } else if handled < STOPS_PER_ROUND {
                let rest_ns = if is_busy { BUSY_SLEEP_NS } else { IDLE_SLEEP_NS };
                if !is_in_use && !is_busy {
                    self.orders.sleep();
                } else if changes.sleep_until_child_changes(self.orders.bell(), rest_ns) {
                    self.ring_others();
                }
            }
        }
    }

    /// Returns how many there were.
    fn handle_stops(&mut self, is_ending: bool, books: &mut Books) -> usize {
        let mut handled = 0;
        while handled < STOPS_PER_ROUND
            && let Some((tid, stop)) = wait::peek_any_stop()
        {
            self.must_renew |= suspensions::note(tid, stop, books);
            // The levels above one that is ending have ended already.
            if self.must_renew && !is_ending {
                break;
            }
            self.stopped(tid, stop, is_ending, books);
            handled += 1;
        }
        handled
    }

    /// Only one tracer gets each `SIGCHLD`, which may be for any of them.
    fn ring_others(&self) {
        let mut are_in_use = [false; LEVELS];
        self.team.books().threads.values().for_each(|thread| are_in_use[thread.level] = true);
        let others = (0..LEVELS).filter(|level| *level != self.level && are_in_use[*level]);
        others.for_each(|level| self.team.orders[level].ring());
    }

    /// It first takes note of the exits of `children`.
    ///
    /// The exit of an untraced child cannot be kept back, and a fork that is under way brings no stop. So a thread that
    /// forks is attached to once it has no such child, and if possible while it is blocked.
    pub fn attach(&self, children: &[Pid]) {
        let mut waiting: Vec<_> = {
            let mut books = self.team.books();
            let spared = books.spared();
            let threads = books.threads.iter_mut().filter(|(_, thread)| thread.level == self.level);
            threads
                .map(|(tid, thread)| {
                    (thread.serial, thread.is_suspended) = (0, false);
                    (thread.pid, *tid, thread.forks)
                })
                .filter(|(_, tid, _)| !spared.contains(tid))
                .collect()
        };
        let (start_ns, mut children) = (clock::now_ns(), children);
        loop {
            let waited_ns = clock::now_ns() - start_ns;
            // On a crowded machine a thread that seems to be running may be standing in the middle of a fork.
            let is_out_of_patience = waited_ns > REST_PATIENCE_NS && !procfs::is_crowded();
            let is_ready = |&mut (pid, tid, forks): &mut (Pid, Pid, bool)| {
                let has_strays = || !self.team.books().strays_of(pid, tid).is_empty();
                let is_at_rest = || procfs::stat(tid).is_ok_and(|stat| !matches!(stat.state, b'R' | b'D'));
                !forks
                    || waited_ns > STRAY_PATIENCE_NS
                    || (is_out_of_patience || is_at_rest()) && !has_strays()
            };
            let looked_ns = clock::now_ns();
            let mut ready: Vec<_> = waiting.extract_if(.., is_ready).collect();
            ready.sort_by_key(|(.., forks)| !forks);
            // Only now, since it may wake a parent that goes on to its next fork.
            std::mem::take(&mut children).iter().for_each(|child| exits::release(*child));
            let fresh_until_ns = looked_ns + FRESH_NS * ready.len() as u64;
            for (pid, tid, forks) in ready {
                if forks && clock::now_ns() > fresh_until_ns && waited_ns <= STRAY_PATIENCE_NS {
                    waiting.push((pid, tid, forks));
                } else if ptrace::seize_with_descendants(tid).is_err() {
                    self.team.books().threads.remove(&tid);
                }
            }
            if waiting.is_empty() {
                break;
            }
            std::thread::sleep(Duration::from_micros(50));
        }
        self.adopt_strays(&mut self.team.books());
    }

    /// Attaches to the children that the level above got while it was untraced, so that their exits can be kept back.
    fn adopt_strays(&self, books: &mut Books) {
        let parents = books.threads.iter().filter(|(_, thread)| thread.level + 1 == self.level);
        for (pid, starter) in parents
            .flat_map(|(tid, thread)| books.strays_of(thread.pid, *tid).into_iter().map(|pid| (pid, *tid)))
            .collect::<Vec<_>>()
        {
            if !books.births.may_adopt(pid) {
                books.left_alone.insert(pid);
            } else if ptrace::seize_with_descendants(pid).is_ok() {
                books.add(pid, pid, self.level);
                books.exits.born(pid, starter);
                books.threads.entry(starter).and_modify(|thread| thread.forks = true);
            }
        }
    }

    fn adopt(&mut self, pid: Pid, regs: Box<Regs>, since_ns: u64, books: &mut Books) {
        books.passed_on.remove(&pid);
        // One that is no longer asleep must not be interrupted, and may have called exec.
        let is_asleep = clock::now_ns() - since_ns < SLEEP_NS / 2;
        if (is_asleep || books.births.may_adopt(pid)) && ptrace::seize_with_descendants(pid).is_ok() {
            books.add(pid, pid, self.level);
            self.waking.extend((is_asleep && ptrace::interrupt(pid).is_ok()).then_some((pid, regs)));
        }
    }

    /// A request of ptrace fails only if the thread has been killed, and then its exit is reported.
    fn stopped(&mut self, tid: Pid, stop: Stop, is_ending: bool, books: &mut Books) {
        let known = books.threads.get_mut(&tid).map(|thread| std::mem::take(&mut thread.is_suspended));
        // Any stop uses the interrupt up.
        let woken = self.waking.extract_if(.., |(pid, _)| *pid == tid).next().map(|(_, regs)| regs);
        if let Some(regs) = woken.filter(|_| books.births.is_asleep(tid)) {
            let _ = ptrace::set_registers(tid, &regs);
            let _ = books.births.born(tid, &Status::read(tid).unwrap_or_default(), |_| true);
        }
        let welcome = match (stop, known) {
            (Stop::Signal(CANCEL_SIGNAL | RESERVED_SIGNAL), _)
                if ptrace::signal_sender(tid).ok() == Some(Sender::Timer(TIMER_VALUE)) =>
            {
                return self.hand_over(tid, is_ending, books);
            }
            (Stop::Signal(signal), _) => return foreign_signals::pass_on(tid, signal),
            (Stop::Cloned, _) => {
                if let Ok(child) = ptrace::event_thread(tid) {
                    books.exits.born(child, tid);
                    books.left_alone.remove(&child);
                    let is_process = Status::read(child).is_ok_and(|status| status.pid == child);
                    books.threads.entry(tid).and_modify(|thread| thread.forks |= is_process);
                }
                Ok(())
            }
            (Stop::Executed, _) => {
                // Until then, ptrace refuses a thread that has changed its id.
                wait::acknowledge(tid);
                // The other threads are gone, and this one has the process's id.
                books.threads.retain(|_, thread| thread.pid != tid);
                books.add(tid, tid, self.level);
                books.births.executed(tid)
            }
            (Stop::Trap | Stop::Group, None) => match self.born(tid, books) {
                Some(welcome) => welcome,
                None => return,
            },
            (Stop::Trap | Stop::Group, Some(was_suspended)) => {
                // A `SIGCONT` traps even a thread that was not stopped.
                foreign_signals::restart_if(tid, |_| stop == Stop::Trap && !was_suspended);
                Ok(())
            }
        };
        if let Err(why) = welcome {
            self.team.inbox.refuse(tid, why);
            if why.needs_detaching() {
                books.threads.remove(&tid);
                books.left_alone.insert(tid);
                return drop(ptrace::detach(tid, 0));
            }
        }
        let is_suspended = stop == Stop::Group;
        let _ = if is_suspended { ptrace::listen(tid) } else { ptrace::resume(tid, 0) };
        books.threads.entry(tid).and_modify(|thread| thread.is_suspended = is_suspended);
    }

    /// `None` if it has been passed to the next level.
    fn born(&self, tid: Pid, books: &mut Books) -> Option<Welcome> {
        let status = Status::read(tid).unwrap_or_default();
        // It has its parent's dispositions.
        if status.pid == tid
            && status.disposition(libc::SIGCHLD) == Disposition::Default
            && let Some(next) = self.team.orders.get(self.level + 1)
            && let Some(regs) = books.births.put_to_sleep(tid, &status)
        {
            let order = Order::Adopt { pid: tid, regs: regs.into(), since_ns: clock::now_ns() };
            let _ = ptrace::detach(tid, 0);
            books.passed_on.insert(tid);
            next.send(order);
            return None;
        }
        books.add(status.pid, tid, self.level);
        Some(books.births.born(tid, &status, |other| books.threads.contains_key(&other)))
    }

    fn hand_over(&self, tid: Pid, is_ending: bool, books: &mut Books) {
        wait::acknowledge(tid);
        if exits::release_at_stop(tid, books) {
            return self
                .team
                .orders
                .get(self.level + 1)
                .into_iter()
                .for_each(|next| next.send(Order::CheckForStrays));
        }
        books.serial += 1;
        let (serial, orders) = (books.serial, self.team.orders[self.level].clone());
        let resume = Box::new(move |step| orders.send(Order::Resume { tid, serial, step }));
        let reach = Reach::Ticks { tick_ns: clock::scheduler_tick_ns() };
        let is_wanted = !is_ending && !books.exits.wants_ended(self.level);
        let Some((thread, stopped)) = books.threads.get_mut(&tid).filter(|_| is_wanted).and_then(|thread| {
            Stopped::read(thread.pid, tid, reach, resume).ok().map(|stopped| (thread, stopped))
        }) else {
            return drop(ptrace::resume(tid, 0));
        };
        thread.serial = serial;
        books.tick_ns = if stopped.regs.syscall.is_none() { stopped.since_ns } else { books.tick_ns };
        let unclaimed = match thread.step.take() {
            Some(step) => step.reply.send(stopped).err().map(|SendError(stopped)| stopped),
            None => Some(stopped),
        };
        unclaimed.into_iter().for_each(|stopped| self.team.inbox.send(Arrival::Stopped(stopped)));
    }

    fn collect_exits(&mut self, books: &mut Books) {
        while let Some((tid, Peeked::Exited)) = wait::peek_any()
            && !books.exits.is_held(tid)
        {
            self.exited(tid, books);
        }
        if books.exits.holds_any(self.level) {
            // One that is held hides the others from that search.
            let threads =
                books.threads.iter().filter(|(_, thread)| thread.level == self.level).map(|(tid, _)| *tid);
            let hidden: Vec<_> =
                threads.filter(|tid| matches!(wait::peek(*tid), Ok(Some(Peeked::Exited)))).collect();
            hidden.into_iter().for_each(|tid| self.exited(tid, books));
        }
    }

    fn exited(&mut self, tid: Pid, books: &mut Books) {
        self.waking.retain(|(pid, _)| *pid != tid);
        let thread = books.threads.remove(&tid);
        self.must_renew |= thread.as_ref().is_some_and(|thread| thread.spares.is_some());
        let pid = thread.map_or(tid, |thread| thread.pid);
        books.births.exited(pid, tid);
        if books.exits.exited(pid, tid, self.level) {
            self.team.inbox.ring();
        }
    }
}

fn resume(tid: Pid, serial: u64, step: Option<Step>, books: &mut Books) {
    if let Some(thread) = books.threads.get_mut(&tid).filter(|thread| thread.serial == serial) {
        (thread.serial, thread.step) = (0, step);
        let _ = ptrace::resume(tid, 0);
    }
}
