//! An out-of-order core, in one pass over the instructions.
//!
//! Each instruction's dispatch, completion and retirement follow from those of earlier ones, so no cycles are stepped
//! through. Each also notes what it waited for last. Walking those notes back from the end gives the critical path
//! (Fields, Rubin and Bodík, 2001), on which every cycle has exactly one cause and one instruction.

mod critical_path;
mod disambiguation;
mod execute;
mod front;
mod memory;
mod ports;

pub use critical_path::Charge;
use execute::BackEnd;
use front::Front;
use whyslow_isa::{Barrier, InstructionClass};
use whyslow_profile::Limit;

use crate::core::{Core, TICKS_PER_CYCLE, Ticks};
use crate::window::Window;

/// The queue between the front end and dispatch, in instructions.
const DECODED_QUEUE: usize = 48;
/// An instruction that waits this long for its inputs counts as filling the scheduler.
const SCHEDULER_WAIT: Ticks = 2 * TICKS_PER_CYCLE;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FirstTouches {
    #[default]
    Likeliest,
    Nearest,
    Farthest,
}

/// How a run differs from the real machine.
#[derive(Clone, Copy, Debug, Default)]
pub struct Scenario {
    pub always_hits: bool,
    pub always_predicts: bool,
    /// All code is in the cache of decoded instructions.
    pub always_fetches: bool,
    /// None is, as none is reached by a jump.
    pub always_decodes: bool,
    pub first_touches: FirstTouches,
    pub lifted: Option<Limit>,
    /// Only the times are wanted, and no critical path.
    pub is_quick: bool,
}

impl Scenario {
    #[inline]
    fn lifts(&self, limit: Limit) -> bool {
        self.lifted == Some(limit)
    }
}

/// What an instruction's dispatch waited for.
#[derive(Clone, Copy, Debug)]
enum Gate {
    /// The one before it, and then this.
    Order(Limit),
    /// The completion of an instruction, and then this.
    Done(u32, Limit),
    /// The retirement of an instruction, and then this.
    Retired(u32, Limit),
}

/// A piece of the time from an instruction's last input to its result.
#[derive(Clone, Copy, Debug)]
struct Part {
    limit: Limit,
    ticks: u32,
    /// The instruction to blame.
    culprit: u32,
}

/// A moment, and the way to it from dispatch or from another instruction's result.
#[derive(Clone, Copy, Debug)]
struct Path {
    time: Ticks,
    after: Option<u32>,
    /// The latest of its parts, in `Run::parts`, each of which is linked to the one before.
    part: Option<u32>,
}

#[derive(Clone, Copy, Debug)]
struct Node {
    dispatched: Ticks,
    gate: Gate,
    done: Path,
    retired: Ticks,
}

/// One run. It is reused, to save allocating.
#[derive(Default)]
pub struct Run {
    dispatches: Vec<Ticks>,
    retirements: Vec<Ticks>,
    /// Empty after a quick run.
    nodes: Vec<Node>,
    parts: Vec<(Part, Option<u32>)>,
}

/// The places in a queue that is left in order: when each is free again, and who holds it until then.
struct Queue {
    places: Vec<(Ticks, u32)>,
    next: usize,
}

impl Queue {
    fn new(size: usize) -> Self {
        Queue { places: vec![(0, 0); size], next: 0 }
    }

    #[inline]
    fn oldest(&self) -> (Ticks, u32) {
        self.places[self.next]
    }

    #[inline]
    fn enter(&mut self, until: Ticks, holder: u32) {
        self.places[self.next] = (until, holder);
        self.next = if self.next + 1 == self.places.len() { 0 } else { self.next + 1 };
    }
}

impl Run {
    pub fn simulate(&mut self, window: &Window, core: &Core, scenario: Scenario) -> &Self {
        self.dispatches.clear();
        self.retirements.clear();
        self.nodes.clear();
        self.parts.clear();
        if scenario.is_quick {
            self.run::<true>(window, core, scenario)
        } else {
            self.run::<false>(window, core, scenario)
        }
        self
    }

    /// Most runs are quick. Compiled apart, they take the later of two times without an unpredictable branch.
    fn run<const IS_QUICK: bool>(&mut self, window: &Window, core: &Core, scenario: Scenario) {
        let sizes = &core.sizes;
        let [slot, retire_slot] = [sizes.width, sizes.retire_width].map(|width| core.turn / width as Ticks);
        let [mut reorder, mut scheduler, mut loads, mut stores] =
            [sizes.window, sizes.scheduler, sizes.load_queue, sizes.store_queue].map(Queue::new);
        let (mut front, mut back) =
            (Front::new(core, scenario), BackEnd::<IS_QUICK>::new(window, core, scenario, &mut self.parts));
        let (mut dispatched, mut retired) = (0, 0);
        // Nothing is dispatched until then.
        let mut restart = (0, Gate::Order(Limit::Width));

        for (index, event) in (0u32..).zip(&window.events) {
            let (op, accesses) = (window.op(event), window.accesses_of(event));
            let is_plain = |_: &&_| op.class != InstructionClass::String;
            let (reads, writes) = accesses
                .first()
                .filter(is_plain)
                .map_or((false, false), |first| (first.loads, accesses.iter().any(|access| access.stores)));
            let slots = Ticks::from(back.timing(op).slots);
            let queue_has_room =
                (index as usize).checked_sub(DECODED_QUEUE).map_or(0, |old| self.dispatches[old]);
            let (delivered, fetch_limit) = front.deliver(event, op, slots, queue_has_room.max(restart.0));

            let mut start = (dispatched + slots * slot, Gate::Order(Limit::Width));
            let mut wait_for = |time: Ticks, gate: Gate| {
                if time > start.0 {
                    start = (time, gate);
                }
            };
            wait_for(delivered, if restart.0 > dispatched { restart.1 } else { Gate::Order(fetch_limit) });
            wait_for(reorder.oldest().0, Gate::Retired(reorder.oldest().1, Limit::Width));
            wait_for(scheduler.oldest().0, Gate::Done(scheduler.oldest().1, Limit::Width));
            if reads {
                wait_for(loads.oldest().0, Gate::Retired(loads.oldest().1, Limit::Width));
            }
            if writes && stores.oldest().0 > dispatched {
                let (free_at, holder) = stores.oldest();
                wait_for(free_at, Gate::Retired(holder, back.store_limit(holder)));
            }
            dispatched = start.0;

            let (issued, done) = back.execute(index, event, op, dispatched);
            retired = done.time.max(retired + slots * retire_slot);
            self.dispatches.push(dispatched);
            self.retirements.push(retired);
            if !IS_QUICK {
                self.nodes.push(Node { dispatched, gate: start.1, done, retired });
            }
            (0..slots).for_each(|_| reorder.enter(retired, index));
            if issued > dispatched + SCHEDULER_WAIT {
                scheduler.enter(issued, index);
            }
            if reads {
                loads.enter(retired, index);
            }
            if writes {
                stores.enter(back.commit(event, retired), index);
            }

            let mispredict = if op.is_conditional() { Limit::Mispredict } else { Limit::IndirectMispredict };
            if event.is_mispredicted && !scenario.always_predicts && !scenario.lifts(mispredict) {
                restart = (done.time + core.delays.mispredict, Gate::Done(index, mispredict));
            } else if std::mem::take(&mut back.is_flushed) {
                restart = (done.time.max(dispatched + 1), Gate::Done(index, Limit::MemoryOrder));
            } else if op.barrier == Barrier::Pause
                || matches!(op.class, InstructionClass::String | InstructionClass::Serializing)
            {
                restart = (done.time.max(dispatched + 1), Gate::Done(index, Limit::Width));
            }
        }
    }

    pub fn ticks(&self) -> Ticks {
        self.retirements.last().copied().unwrap_or(0)
    }

    /// When each instruction retired.
    pub fn retirements(&self) -> &[Ticks] {
        &self.retirements
    }
}
