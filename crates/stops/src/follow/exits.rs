//! Chooses when a parent learns of its child's exit, so that an ignored `SIGCHLD` interrupts nothing.

use rustc_hash::FxHashMap;
use whyslow_sys::procfs::{self, BlockedCall, Disposition, RunState, Status, ThreadFiles};
use whyslow_sys::{Pid, Sysno, clock, own_process, ptrace, wait};

use super::team::Books;

/// How many ticks a running parent gets to come to a stop.
const TICKS_TO_STOP: u64 = 3;

struct Held {
    /// The process and the thread that will be signalled. `None` for our own child, which another thread reaps.
    parent: Option<(Pid, Pid)>,
    /// Of the child.
    level: usize,
    since_ns: u64,
    /// It waits for the levels above it to be ended.
    is_due: bool,
}

#[derive(Default)]
pub(super) struct Exits {
    starters: FxHashMap<Pid, Pid>,
    held: FxHashMap<Pid, Held>,
}

impl Exits {
    pub fn born(&mut self, child: Pid, starter: Pid) {
        self.starters.insert(child, starter);
    }

    pub fn starter_of(&self, child: Pid) -> Option<Pid> {
        self.starters.get(&child).copied()
    }

    /// Returns whether it is our own child.
    pub fn exited(&mut self, pid: Pid, tid: Pid, level: usize) -> bool {
        let starter = self.starters.remove(&tid);
        let Some(status) =
            (pid == tid).then(|| Status::read(tid).ok()).flatten().filter(|status| status.pid == tid)
        else {
            release(tid);
            return false;
        };
        let is_ours = status.parent == own_process::pid();
        let parent = (!is_ours).then_some((status.parent, starter.unwrap_or(status.parent)));
        self.held.insert(tid, Held { parent, level, since_ns: clock::now_ns(), is_due: false });
        is_ours
    }

    pub fn is_held(&self, pid: Pid) -> bool {
        self.held.contains_key(&pid)
    }

    pub fn holds_any(&self, level: usize) -> bool {
        self.held.values().any(|held| held.level == level)
    }

    /// Whether this level is about to be ended, so that none of its threads is to be held meanwhile.
    pub fn wants_ended(&self, level: usize) -> bool {
        self.held.values().any(|held| held.is_due && held.level > level)
    }

    pub fn forget(&mut self, children: &[Pid]) {
        self.held.retain(|child, _| !children.contains(child));
    }

    /// Its tracer is ending, which releases them.
    pub fn forget_level(&mut self, level: usize) {
        self.held.retain(|_, held| held.level != level);
    }
}

pub(super) fn release(tid: Pid) {
    // An exec in its process may have taken it already.
    let _ = wait::poll(tid);
}

fn is_alone(pid: Pid) -> bool {
    procfs::status_field(pid, "Threads").is_ok_and(|count| count == "1")
}

/// For a thread that has just come to a stop of ours. Returns whether it has been let go on.
pub(super) fn release_at_stop(tid: Pid, books: &mut Books) -> bool {
    let is_child = |_: &Pid, held: &mut Held| held.parent.is_some_and(|(_, starter)| starter == tid);
    let children: Vec<_> = books.exits.held.extract_if(is_child).map(|(child, _)| child).collect();
    // With other threads beside a stopped one, the signal would wake one of those.
    let must_detach = !children.is_empty()
        && books.threads.get(&tid).is_some_and(|thread| !is_alone(thread.pid))
        && ptrace::detach(tid, 0).is_ok();
    children.into_iter().for_each(release);
    if must_detach && ptrace::seize_with_descendants(tid).is_err() {
        books.threads.remove(&tid);
    }
    must_detach
}

enum Verdict {
    Release,
    Wait,
    ReleaseUntraced,
}

fn judge(child: Pid, held: &Held, books: &Books) -> Verdict {
    let Some((pid, starter)) = held.parent else {
        return if wait::peek(child).is_ok() { Verdict::Wait } else { Verdict::Release };
    };
    // The children of a thread that has exited pass to another.
    let mut threads = books.threads.iter().filter(|(_, thread)| thread.pid == pid);
    let Some((tid, parent)) = threads.clone().find(|(tid, _)| **tid == starter).or_else(|| threads.next())
    else {
        return Verdict::Release;
    };
    if !Status::read(*tid).is_ok_and(|status| status.disposition(libc::SIGCHLD) == Disposition::Default) {
        return Verdict::Release;
    }
    let may_stop = clock::now_ns() - held.since_ns < TICKS_TO_STOP * clock::scheduler_tick_ns();
    // Such a call returns this very exit, or else starts again. But while the signal is queued, any thread can trip on it.
    let waits_for_child =
        |number: u64| [Sysno::wait4, Sysno::waitid].iter().any(|call| call.id() as u64 == number);
    match ThreadFiles::new(pid, *tid, false).run_state() {
        _ if parent.serial != 0 && is_alone(pid) => Verdict::Release,
        _ if parent.serial != 0 => Verdict::Wait,
        Ok(RunState::Blocked(BlockedCall { number: Some(number), .. }))
            if waits_for_child(number) && is_alone(pid) =>
        {
            Verdict::Release
        }
        Ok(RunState::Running) if may_stop => Verdict::Wait,
        _ if parent.level < held.level => Verdict::ReleaseUntraced,
        _ if may_stop => Verdict::Wait,
        _ => Verdict::Release,
    }
}

/// Releases what it can of this level's exits. Returns those for which the levels above are to be ended now.
pub(super) fn release_due(level: usize, books: &mut Books) -> Vec<Pid> {
    let children = books.exits.held.iter().filter(|(_, held)| held.level == level).map(|(child, _)| *child);
    let mut due = Vec::new();
    for child in children.collect::<Vec<_>>() {
        let verdict = judge(child, &books.exits.held[&child], books);
        let is_due = matches!(verdict, Verdict::ReleaseUntraced);
        books.exits.held.entry(child).and_modify(|held| held.is_due = is_due);
        due.extend(is_due.then_some(child));
        if let Verdict::Release = verdict
            && books.exits.held.remove(&child).is_some_and(|held| held.parent.is_some())
        {
            release(child);
        }
    }
    let tick_ns = clock::scheduler_tick_ns();
    // A timer whose signal is dropped may fire no more, so levels are left untraced only well before the next tick.
    let is_before_tick = (clock::now_ns() - books.tick_ns) % tick_ns > tick_ns / 2;
    let is_any_held = || books.threads.values().any(|thread| thread.level < level && thread.serial != 0);
    if due.is_empty() || is_before_tick || is_any_held() { Vec::new() } else { due }
}
