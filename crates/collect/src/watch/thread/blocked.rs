//! Where a blocked thread is, and what it waits for.

use whyslow_isa::Arch;
use whyslow_profile::{Awaited, EMPTY_STACK, ThreadId};
use whyslow_symbols::unwind::{Ending, Memory, Registers};
use whyslow_sys::memory;
use whyslow_sys::procfs::BlockedCall;

use super::{Context, WatchedThread};
use crate::stacks::{LiveMemory, Recorder, Walk};
use crate::watch::probe::State;
use crate::watch::syscalls;
use crate::watch::waits::Place;

/// The wait that the thread was in at the last look.
pub(super) struct CurrentWait {
    pub call: Option<BlockedCall>,
    pub turns: u64,
    pub since_ns: u64,
    pub place: Place,
    /// How the walk of its stack ended.
    pub ending: Ending,
}

impl WatchedThread {
    /// If the thread runs meanwhile, what we read may be a mix of two stacks, and only the first frame is kept.
    fn walk_blocked(&mut self, call: BlockedCall, context: &mut Context) -> Walk {
        // Most stacks fit in the first read: make and check that at once, before a short wait is over.
        let mut memory = LiveMemory::new(self.tid);
        memory.read_u64(call.sp);
        let mut is_sound = self.is_still_in(call);
        self.refresh_stat(context);
        let mut walk = self.walk(Registers::sp_and_pc(Arch::HOST, call.sp, call.pc), &mut memory, context);
        context.recorder.add_script_frames((self.pid, self.tid), true, &mut walk, &mut memory);
        is_sound &= !walk.frames.iter().any(|frame| crate::runtimes::location_of(frame).is_some())
            && memory.reads() == 1
            || self.is_still_in(call);
        if walk.ending == Ending::UnknownCode && walk.frames.len() == 1 {
            walk.frames.clear();
        } else if !is_sound {
            walk.frames.truncate(1);
            walk.ending = Ending::NoRule;
        }
        walk
    }

    /// If it waits for one of glibc's mutexes, which name their owners.
    pub(super) fn owner(&self, wait: &CurrentWait, recorder: &mut Recorder) -> Option<ThreadId> {
        const CONTENDED: i32 = 2;
        let call = wait
            .call
            .filter(|call| wait.place.reason.0 == Awaited::Thread && call.args[2] as i32 == CONTENDED)?;
        let bytes: [u8; 16] = memory::read_array(self.tid, call.args[0]).ok()?;
        let [state, _, owner, users] =
            std::array::from_fn(|word| i32::from_ne_bytes(bytes.as_chunks().0[word]));
        let is_mutex = state == CONTENDED
            && users > 0
            && owner != self.tid
            && recorder.tasks.is_thread_of(self.pid, owner);
        is_mutex.then(|| recorder.tasks.thread_id(self.pid, owner, &mut recorder.interner))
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
        let mut place = Place {
            stack: EMPTY_STACK,
            truncated: true,
            reason: (Awaited::Other, "something that is hidden from us".into()),
            owner: None,
        };
        let (turns, mut ending) = (self.times.turns, Ending::NoRule);
        if let Some(call) = call {
            let walk = self.walk_blocked(call, context);
            let number = call.number.map(|number| syscalls::resolve(self.tid, number, call.pc, &call.args));
            let serial = if walk.frames.is_empty() { 0 } else { context.recorder.serial(self.pid) };
            let (label, reason) = match number {
                _ if self.stat.state == b'T'
                    || self.stat.state == b't' && !context.shared.stops.may_hold(self.tid) =>
                {
                    ("stopped".into(), (Awaited::Process, "a signal or a debugger to let it continue".into()))
                }
                Some(number)
                    if syscalls::name(number) == "futex"
                        && context.recorder.runtimes.is_interpreter_lock(self.pid, serial, call.args[0]) =>
                {
                    (syscalls::label(number), (Awaited::InterpreterLock, "Python's GIL".into()))
                }
                Some(number) => (syscalls::label(number), syscalls::reason(self.tid, number, &call.args)),
                None => {
                    (syscalls::PAGE_FAULT_LABEL.into(), (Awaited::Page, "a page from disk or swap".into()))
                }
            };
            let entry = context.recorder.interner.kernel_entry(&label);
            place = Place {
                stack: context.recorder.stack(self.pid, &walk, &[entry], now_ns),
                truncated: walk.is_cut(),
                reason,
                owner: None,
            };
            ending = walk.ending;
        }
        CurrentWait { call, turns, since_ns: now_ns, place, ending }
    }
}
