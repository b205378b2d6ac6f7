//! Where a blocked thread is, and what it waits for.

use whyslow_profile::EMPTY_STACK;
use whyslow_symbols::Arch;
use whyslow_symbols::unwind::{Ending, Memory, Registers};
use whyslow_sys::procfs::BlockedCall;
use whyslow_sys::regs::Regs;

use super::{Context, WatchedThread};
use crate::stacks::{LiveMemory, Walk};
use crate::watch::probe::State;
use crate::watch::syscalls;
use crate::watch::waits::Place;

/// A blocked thread runs once to stop, and once to block again; either may be preempted.
const TURNS_PER_STOP: u64 = 4;

/// The wait that the thread was in at the last look.
pub(super) struct CurrentWait {
    pub call: Option<BlockedCall>,
    pub turns: u64,
    pub since_ns: u64,
    pub credited_ns: u64,
    pub place: Place,
    /// How the walk of its stack ended.
    pub ending: Ending,
}

impl WatchedThread {
    /// The call that `number` stands for, in a thread that left it for `pc`.
    pub(super) fn call_number(&self, number: u64, pc: u64, args: &[u64; 6]) -> u64 {
        let is_resumed = syscalls::name(number) == "restart_syscall";
        is_resumed
            .then(|| syscalls::resumed(self.tid, pc, args, self.interrupted_call))
            .flatten()
            .unwrap_or(number)
    }

    /// If the thread runs meanwhile, what we read may be a mix of two stacks, and only the first frame is kept.
    fn walk_blocked(&mut self, call: BlockedCall, context: &mut Context) -> Walk {
        // Most stacks fit in the first read: make and check that at once, before a short wait is over.
        let mut memory = LiveMemory::new(self.tid);
        memory.read_u64(call.sp);
        let mut is_sound = self.is_still_in(call);
        self.refresh_stat(context);
        let mut walk = self.walk(Registers::sp_and_pc(Arch::HOST, call.sp, call.pc), &mut memory, context);
        is_sound &= memory.reads() == 1 || self.is_still_in(call);
        if walk.ending == Ending::UnknownCode && walk.frames.len() == 1 {
            walk.frames.clear();
        } else if !is_sound {
            walk.frames.truncate(1);
            walk.ending = Ending::NoRule;
        }
        walk
    }

    fn is_still_in(&mut self, call: BlockedCall) -> bool {
        match self.times.turns {
            0 => self.probe.state() == Some(State::Blocked(Some(call))),
            turns => self.probe.times().is_some_and(|times| times.turns == turns),
        }
    }

    pub(super) fn describe_wait(
        &mut self,
        call: Option<BlockedCall>,
        now_ns: u64,
        context: &mut Context,
    ) -> CurrentWait {
        // Back in the call that a stop took it out of, without having run anything else.
        let resumes = |before: &CurrentWait| {
            let whereabouts = |call: Option<BlockedCall>| call.map(|call| (call.sp, call.pc, call.args));
            whereabouts(before.call) == whereabouts(call) && self.times.turns <= before.turns + TURNS_PER_STOP
        };
        if let Some(before) = self.stopped_wait.take().filter(resumes) {
            return CurrentWait { call, turns: self.times.turns, ..before };
        }
        let mut place =
            Place { stack: EMPTY_STACK, truncated: true, reason: "something that is hidden from us".into() };
        let (turns, mut ending) = (self.times.turns, Ending::NoRule);
        if let Some(call) = call {
            let walk = self.walk_blocked(call, context);
            let number = call.number.map(|number| self.call_number(number, call.pc, &call.args));
            let (label, reason) = match number {
                _ if self.stat.state == b'T'
                    || self.stat.state == b't' && !context.shared.may_hold(self.tid) =>
                {
                    ("stopped".into(), "a signal or a debugger to let it continue".into())
                }
                Some(number) => (syscalls::label(number), syscalls::reason(self.tid, number, &call.args)),
                None => (syscalls::PAGE_FAULT_LABEL.into(), "a page from disk or swap".into()),
            };
            let entry = context.recorder.interner.kernel_entry(&label);
            place = Place {
                stack: context.recorder.stack(self.pid, &walk, &[entry], now_ns),
                truncated: walk.is_cut(),
                reason,
            };
            ending = walk.ending;
        }
        CurrentWait { call, turns, since_ns: now_ns, credited_ns: 0, place, ending }
    }

    /// If this stop found the thread in its current wait, gives that the whole stack.
    pub(super) fn complete_wait(
        &mut self,
        regs: &Regs,
        walk: &Walk,
        now_ns: u64,
        context: &mut Context,
    ) -> bool {
        let sp = regs.sp();
        let Some(wait) = self.wait.take_if(|wait| wait.call.is_some_and(|call| call.sp == sp)) else {
            return false;
        };
        self.interrupted_call = self.interrupted_call.or(wait.call.and_then(|call| call.number));
        let entry = self
            .interrupted_call
            .map(|number| context.recorder.interner.kernel_entry(&syscalls::label(number)));
        let stack = context.recorder.stack(self.pid, walk, entry.as_slice(), now_ns);
        let place = Place { stack, truncated: walk.is_cut(), reason: wait.place.reason.clone() };
        self.waits.correct(&wait.place, &place, wait.credited_ns);
        self.stopped_wait = Some(CurrentWait { place, ..wait });
        true
    }
}
