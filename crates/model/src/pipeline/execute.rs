//! When an instruction's inputs are ready, when it gets its ports, and when its result is there.

use whyslow_isa::{Barrier, InstructionClass};
use whyslow_profile::Limit;

use super::disambiguation::{Disambiguation, Order};
use super::memory::{Memory, limit_of};
use super::ports::Schedule;
use super::{Part, Path, Scenario};
use crate::core::{Core, Ports, TICKS_PER_CYCLE, Ticks, Timing};
use crate::op::{NO_VALUE, Op, VALUES, Value};
use crate::window::{Access, Earlier, Event, LINE_BYTES, Level, PAGE_BYTES, Window};

/// A string instruction moves 32 bytes a cycle, and each line that it touches is an access.
const STRING_LINE: Ticks = TICKS_PER_CYCLE;
const RECENT_WALKS: usize = 32;

/// The times of one access.
#[derive(Clone, Copy, Default)]
struct Times {
    event: u32,
    /// When its line was in L1, and from where.
    filled: Ticks,
    level: Level,
    /// Of a store: when its address and its data were known, and when it left the store queue.
    addressed: Ticks,
    known: Ticks,
    committed: Ticks,
}

/// A page's translation, which an event asked for. It is blamed on the TLB until `near`, and then on DRAM.
#[derive(Clone, Copy, Default)]
struct Walk {
    page: u64,
    near: Ticks,
    done: Ticks,
    event: u32,
}

pub struct BackEnd<'a, const IS_QUICK: bool> {
    window: &'a Window<'a>,
    core: &'a Core,
    scenario: Scenario,
    parts: &'a mut Vec<(Part, Option<u32>)>,
    /// When each value is ready, and from which instruction.
    values: [(Ticks, u32); VALUES],
    schedule: Schedule,
    memory: Memory<'a>,
    times: Vec<Times>,
    walks: [Walk; RECENT_WALKS],
    /// For the integer unit and the vector unit.
    dividers: [Divider; 2],
    latest_commit: Ticks,
    latest_lock: (Ticks, u32),
    disambiguation: Disambiguation,
    /// The latest instruction ran too early, and the pipeline starts again after it.
    pub is_flushed: bool,
}

/// When it is free for good, and the idle time that it has had lately, which a later instruction could have used.
#[derive(Clone, Copy, Default)]
struct Divider {
    free_at: Ticks,
    idle: Ticks,
}

impl Divider {
    fn book(&mut self, ready: Ticks, busy: Ticks) -> Ticks {
        if ready < self.free_at && self.idle >= busy {
            self.idle -= busy;
            return ready;
        }
        self.idle = (self.idle + ready.saturating_sub(self.free_at)).min(8 * busy);
        self.free_at = self.free_at.max(ready) + busy;
        self.free_at - busy
    }
}

impl<'a, const IS_QUICK: bool> BackEnd<'a, IS_QUICK> {
    pub fn new(
        window: &'a Window,
        core: &'a Core,
        scenario: Scenario,
        parts: &'a mut Vec<(Part, Option<u32>)>,
    ) -> Self {
        BackEnd {
            window,
            core,
            scenario,
            parts,
            values: [(0, 0); VALUES],
            schedule: Schedule::new(),
            memory: Memory::new(core, scenario),
            times: vec![Times::default(); window.accesses.len()],
            walks: Default::default(),
            dividers: Default::default(),
            latest_commit: 0,
            latest_lock: (0, 0),
            disambiguation: Disambiguation::new(),
            is_flushed: false,
        }
    }

    /// A lifted divide is a multiplication by a reciprocal, and lifted microcode a plain instruction.
    #[inline]
    pub fn timing(&self, op: &Op) -> Timing {
        match self.scenario.lifted {
            Some(Limit::Divider) if op.class.divides() => self.core.timing(if op.is_vector {
                InstructionClass::FloatMultiply
            } else {
                InstructionClass::WideMultiply
            }),
            Some(Limit::SlowDecode) if op.is_microcoded && !op.class.divides() => {
                self.core.timing(InstructionClass::BitCount)
            }
            _ => op.timing,
        }
    }

    /// Extends `path` to `time`, if that is later.
    #[inline]
    fn wait(&mut self, path: &mut Path, time: Ticks, limit: Limit, culprit: u32) {
        if IS_QUICK {
            path.time = path.time.max(time);
        } else if time > path.time {
            let ticks = (time - path.time).min(u32::MAX.into()) as u32;
            self.parts.push((Part { limit, ticks, culprit }, path.part));
            (path.time, path.part) = (time, Some(self.parts.len() as u32 - 1));
        }
    }

    #[inline]
    fn after(&self, mut path: Path, values: &[Value]) -> Path {
        for value in values {
            let (time, producer) = self.values[usize::from(*value) % VALUES];
            if IS_QUICK {
                path.time = path.time.max(time);
            } else if time > path.time {
                path = Path { time, after: Some(producer), part: None };
            }
        }
        path
    }

    #[inline]
    fn book(&mut self, ports: Ports, ready: Ticks) -> Ticks {
        if self.scenario.lifts(Limit::Ports) { ready } else { self.schedule.book(ports, ready) }
    }

    /// Returns when it left the scheduler, and the way to its result.
    #[inline]
    pub fn execute(&mut self, index: u32, event: &Event, op: &Op, dispatched: Ticks) -> (Ticks, Path) {
        self.memory.dispatched = dispatched;
        let start = Path { time: dispatched, after: None, part: None };
        let mut path = self.after(start, &op.sources);
        let false_source = if event.merges_upper { op.targets[0] } else { op.false_source };
        let mut limit = if op.class.divides() { Limit::Divider } else { Limit::Chain };
        if self.values[usize::from(false_source)].0 > path.time
            && !self.scenario.lifts(Limit::FalseDependency)
        {
            (path, limit) = (self.after(path, &[false_source]), Limit::FalseDependency);
        }
        let mut addressed = self.after(start, &op.address_sources);
        let is_locked = op.barrier == Barrier::Locked && !self.scenario.lifts(Limit::Locked);
        if is_locked || !event.accesses.is_empty() && self.core.traits.locks_drain {
            let (time, lock) = self.latest_lock;
            addressed =
                if time > addressed.time { Path { time, after: Some(lock), part: None } } else { addressed };
        }
        if is_locked {
            self.wait(&mut addressed, self.latest_commit, Limit::Locked, index);
        }
        let mut issued = path.time.max(addressed.time);

        if op.class == InstructionClass::String {
            path = if addressed.time > path.time { addressed } else { path };
            self.run_string(&mut path, index, event);
        } else {
            for id in event.accesses.clone() {
                let arrived = self.access(id as usize, index, event, addressed);
                path = if arrived.time > path.time { arrived } else { path };
            }
        }

        let timing = self.timing(op);
        let mut started = path.time;
        for ports in timing.operations.into_iter().take_while(|ports| *ports != 0) {
            started =
                started.max(self.book(if event.is_taken { self.core.ports.taken } else { ports }, path.time));
        }
        // Micro-operations that share a port follow each other, which the latency already has in it.
        let own_wait = Ticks::from(timing.operations[1] != 0) * TICKS_PER_CYCLE;
        self.wait(&mut path, started.saturating_sub(own_wait), Limit::Ports, index);
        if timing.busy > 0 {
            let free = self.dividers[usize::from(op.is_vector)].book(path.time, timing.busy);
            self.wait(
                &mut path,
                free,
                if op.class.divides() { Limit::Divider } else { Limit::SlowDecode },
                index,
            );
        }
        if timing.operations[0] != 0 {
            issued = path.time;
        }

        let latency_start = path.time;
        let limit = if op.is_microcoded && limit == Limit::Chain { Limit::SlowDecode } else { limit };
        let is_lifted = limit == Limit::Chain && self.scenario.lifts(limit);
        self.wait(&mut path, latency_start + if is_lifted { 0 } else { timing.latency }, limit, index);
        if is_locked {
            let (end, from) = (addressed.time + self.core.delays.locked, addressed);
            // The cost that is measured for a lock includes its load, if that hits.
            if end >= path.time {
                path = from;
                self.wait(&mut path, end, Limit::Locked, index);
            }
            self.latest_lock = (path.time, index);
        } else if op.barrier == Barrier::Pause {
            self.wait(&mut path, latency_start + self.core.delays.pause, Limit::Pause, index);
        }

        let ready = path.time;
        for target in op.targets.into_iter().take_while(|target| *target != NO_VALUE) {
            self.values[usize::from(target)] = (ready, index);
        }
        for id in event.accesses.clone() {
            let times = &mut self.times[id as usize];
            (times.event, times.known) = (index, ready);
        }
        (issued, path)
    }

    /// The way to a load's data, or to a store's address.
    #[inline]
    fn access(&mut self, id: usize, index: u32, event: &Event, mut path: Path) -> Path {
        let (access, op, core) = (&self.window.accesses[id], self.window.op(event), self.core);
        let (groups, addressed) = (&core.ports, path.time);
        let load = if op.is_vector { groups.vector_load } else { groups.load };
        let mut started = self.book(if access.loads { load } else { groups.store_address }, addressed);
        if access.stores {
            let data = if op.is_vector { groups.vector_store_data } else { groups.store_data };
            started = started.max(self.book(data, addressed));
        }
        self.wait(&mut path, started, Limit::Ports, index);
        if access.loads && !self.scenario.lifts(Limit::MemoryOrder) {
            self.keep_order(&mut path, access, index, event.op);
        }
        if access.stores {
            self.disambiguation.note_store(addressed);
        }
        let level = self.memory.level(access);
        let Walk { near, done, event, .. } = self.translate(access, level, path.time, index);
        self.wait(&mut path, near, Limit::Tlb, event);
        self.wait(&mut path, done, Limit::Dram, event);

        let filled = self.memory.fill(access, level, path.time);
        self.times[id] = Times { event: index, filled, level, addressed, ..Times::default() };
        if !access.loads {
            return path;
        }
        let pending =
            |store: u32| Some(self.times[store as usize]).filter(|store| store.committed > path.time);
        let is_free = self.scenario.lifts(Limit::Chain);
        let producer =
            self.window.op(&self.window.events[self.values[usize::from(op.address_sources[0])].1 as usize]);
        let hit = if is_free { 0 } else { core.load_delay(op, producer.class == InstructionClass::Nop) };
        match access.earlier {
            Earlier::Overlaps(store) if !self.scenario.lifts(Limit::BlockedForward) => {
                if let Some(store) = pending(store) {
                    if store.known > path.time {
                        path = Path { time: store.known, after: Some(store.event), part: None };
                    }
                    let end = store.committed + core.delays.blocked_forward.saturating_sub(TICKS_PER_CYCLE);
                    self.wait(&mut path, end, Limit::BlockedForward, index);
                    return path;
                }
            }
            Earlier::Covers(store) | Earlier::Overlaps(store) => {
                if let Some(store) = pending(store) {
                    let storer = self.window.op(&self.window.events[store.event as usize]);
                    let delay = if is_free { 0 } else { core.forward_delay(storer, op) };
                    let end = (path.time + hit.min(delay)).max(store.known + delay);
                    if end == store.known + delay {
                        path = Path { time: store.known, after: Some(store.event), part: None };
                    }
                    self.wait(&mut path, end, Limit::L1, index);
                    return path;
                }
            }
            Earlier::Aliases(store) if !self.scenario.lifts(Limit::Alias) => {
                let delay = pending(store).map_or(0, |_| core.delays.alias);
                self.reissue(&mut path, delay, Limit::Alias, index);
            }
            _ => {}
        }
        let filler = self.times[access.filler.map_or(id, |filler| filler as usize)];
        if filler.level != Level::L1 {
            self.wait(&mut path, filler.filled, limit_of(filler.level), filler.event);
        }
        let split = self.split(access);
        self.reissue(&mut path, split, Limit::Split, index);
        let end = path.time + hit;
        self.wait(&mut path, end, Limit::L1, index);
        path
    }

    #[inline]
    fn keep_order(&mut self, path: &mut Path, load: &Access, index: u32, op: u32) {
        let source = match load.earlier {
            Earlier::Covers(store) | Earlier::Overlaps(store) => self.times[store as usize].addressed,
            _ => 0,
        };
        let until = match self.disambiguation.order(op, path.time, source) {
            Order::Free => return,
            Order::Held(until) => until,
            Order::Violated(found) => {
                self.is_flushed = true;
                found + self.core.delays.mispredict
            }
        };
        self.wait(path, until, Limit::MemoryOrder, index);
    }

    /// An access to a page whose translation is on its way waits for that.
    #[inline]
    fn translate(&mut self, access: &Access, level: Level, start: Ticks, event: u32) -> Walk {
        let (page, (done, far)) = (access.address / PAGE_BYTES, self.memory.translate(access, start));
        let latest = &mut self.walks[page as usize % RECENT_WALKS];
        if done > start {
            // Where the data are so many that even the page tables miss, that is one more wait for DRAM.
            *latest = Walk { page, near: done - if level == Level::Dram { far } else { 0 }, done, event };
        }
        if latest.page == page { *latest } else { Walk::default() }
    }

    /// What keeps an instruction's store in the store queue.
    #[inline]
    pub fn store_limit(&self, event: u32) -> Limit {
        let accesses = self.window.accesses_of(&self.window.events[event as usize]);
        let only_splits = |access: &Access| self.memory.level(access) == Level::L1 && self.split(access) > 0;
        if accesses.iter().any(only_splits) { Limit::Split } else { Limit::Stores }
    }

    /// A load that goes through the pipeline a second time.
    #[inline]
    fn reissue(&mut self, path: &mut Path, delay: Ticks, limit: Limit, index: u32) {
        if delay > 0 {
            let end = self.book(self.core.ports.load, path.time + delay);
            self.wait(path, end, limit, index);
        }
    }

    #[inline]
    fn split(&self, access: &Access) -> Ticks {
        let crosses = |unit: u64| access.address % unit + u64::from(access.size) > unit;
        if !crosses(LINE_BYTES) || self.scenario.lifts(Limit::Split) {
            0
        } else if crosses(PAGE_BYTES) {
            self.core.delays.page_split
        } else {
            self.core.delays.split
        }
    }

    fn run_string(&mut self, path: &mut Path, index: u32, event: &Event) {
        let (start, mut farthest) = (path.time, Level::L1);
        let mut end = start;
        for access in self.window.accesses_of(event) {
            let level = self.memory.level(access);
            farthest = farthest.max(level);
            end = self.memory.fill(access, level, end + STRING_LINE);
        }
        let scaled = |ticks: Ticks| start + (ticks as f32 * event.scale) as Ticks;
        self.wait(path, scaled(event.accesses.len() as Ticks * STRING_LINE), Limit::L1, index);
        self.wait(path, scaled(end - start), limit_of(farthest), index);
    }

    /// Writes a retired instruction's stores to L1, in order, and returns when that is done.
    #[inline]
    pub fn commit(&mut self, event: &Event, retired: Ticks) -> Ticks {
        let slot = TICKS_PER_CYCLE / self.core.sizes.stores_per_cycle as Ticks;
        for id in event.accesses.clone().map(|id| id as usize) {
            let access = &self.window.accesses[id];
            if access.stores {
                let filled = self.times[access.filler.map_or(id, |filler| filler as usize)].filled;
                let filled = if self.scenario.lifts(Limit::Stores) { 0 } else { filled };
                let duration = slot + self.split(access).min(4 * TICKS_PER_CYCLE);
                self.latest_commit =
                    (self.latest_commit + duration).max(retired + TICKS_PER_CYCLE).max(filled);
                self.times[id].committed = self.latest_commit;
            }
        }
        self.latest_commit
    }
}
