//! The waits of goroutines. Each process's are those of one more thread, with each one's own stack.

use rustc_hash::FxHashMap;
use whyslow_isa::Arch;
use whyslow_profile::{Awaited, StackId, ThreadId, Wait};
use whyslow_symbols::unwind::Registers;
use whyslow_sys::{Pid, clock, memory};

use super::cpu_ledger::WINDOW_NS;
use crate::MILLISECOND_NS;
use crate::runtimes::{self, Parked};
use crate::stacks::{Backing, LiveMemory, Recorder};

const SHORTEST_REST_NS: u64 = 6 * MILLISECOND_NS;
/// Looking takes at most one part in this many of a CPU.
const COST_RATIO: u64 = 40;

#[derive(Default)]
pub(super) struct Goroutines {
    looked_ns: u64,
    rest_ns: u64,
    written_ns: u64,
    threads: FxHashMap<Pid, ThreadId>,
    reasons: FxHashMap<StackId, Option<(Awaited, &'static str)>>,
    waits: FxHashMap<(Pid, StackId), Wait>,
}

impl Goroutines {
    pub fn look(&mut self, recorder: &mut Recorder) {
        let now_ns = clock::now_ns();
        if now_ns < self.looked_ns + self.rest_ns {
            return;
        }
        let (since_ns, cpu_before_ns) = (std::mem::replace(&mut self.looked_ns, now_ns), clock::own_cpu_ns());
        for (pid, parked, each) in recorder.runtimes.parked().into_iter().filter(|_| since_ns > 0) {
            let mut counts = FxHashMap::<_, f64>::default();
            parked
                .iter()
                .filter_map(|parked| self.place(pid, parked, recorder))
                .for_each(|place| *counts.entry(place).or_default() += each);
            for ((stack, truncated, (awaited, reason)), count) in counts {
                let thread = *self
                    .threads
                    .entry(pid)
                    .or_insert_with(|| recorder.tasks.add_goroutines(pid, &mut recorder.interner));
                let [start_ns, end_ns] = [since_ns, now_ns].map(|ns| ns.saturating_sub(recorder.origin_ns));
                let first = || Wait {
                    thread,
                    start_ns,
                    stack,
                    truncated,
                    reason: reason.into(),
                    awaited: awaited.into(),
                    ..Wait::default()
                };
                let wait = self.waits.entry((pid, stack)).or_insert_with(first);
                wait.waited_ns += (count * (end_ns - start_ns) as f64) as u64;
                (wait.end_ns, wait.waiters) = (end_ns, wait.waiters.max(count as u32));
            }
        }
        self.rest_ns = SHORTEST_REST_NS.max((clock::own_cpu_ns() - cpu_before_ns) * COST_RATIO);
        if now_ns > self.written_ns + WINDOW_NS {
            self.write(recorder);
        }
    }

    fn place(
        &mut self,
        pid: Pid,
        parked: &Parked,
        recorder: &mut Recorder,
    ) -> Option<(StackId, bool, (Awaited, &'static str))> {
        let walk = recorder.walk(
            pid,
            Registers::sp_and_pc(Arch::HOST, parked.sp, parked.pc),
            &mut LiveMemory::new(pid),
        );
        // If it has run meanwhile, its stack may be a mix of two.
        (memory::read_array(pid, parked.saved_at).ok()? == parked.sp.to_le_bytes()).then_some(())?;
        let stack = recorder.stack(pid, &walk, &[], self.looked_ns);
        let reason = self.reasons.entry(stack).or_insert_with(|| {
            let Backing::Binary { tables, bias, .. } =
                recorder.tasks.process(pid, &mut recorder.interner).space.backing(parked.pc)?
            else {
                return None;
            };
            runtimes::why_parked(tables, *bias, &walk.frames)
        });
        Some((stack, walk.is_cut(), (*reason)?))
    }

    pub fn write(&mut self, recorder: &mut Recorder) {
        self.written_ns = self.looked_ns;
        recorder.add_waits(self.waits.drain().map(|(_, wait)| wait).collect());
    }
}
