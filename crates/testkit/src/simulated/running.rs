//! Turns on the counters, periods, and the records of samples.
//!
//! Pinned groups go on first, and then flexible ones in order until one does not fit. If one did not, a timer moves the
//! first that is on to the back. With none on, it moves one that follows the thread to any CPU in preference, so a group
//! that can never run may stay at the front for good.

use whyslow_sys::counting::{CounterTarget, RawAttr};

use super::design::{self, Design};
use super::{Function, State, Work};

const TICK_NS: u64 = 4_000_000;
/// `perf_event_max_sample_rate`, in a tick.
const MOST_INTERRUPTS: u32 = 400;
/// What the calling thread runs between two reads of its own counters.
const CALLER_NS: u64 = 20_000;

const ADDR: u64 = 1 << 3;
const PERIOD: u64 = 1 << 8;
pub(super) const BRANCH_STACK: u64 = 1 << 11;
pub(super) const DATA_SRC: u64 = 1 << 15;
const EXACT_IP: u64 = 1 << 14;

/// A time for which a thread does one thing on one CPU.
#[derive(Clone, Copy)]
pub struct Stretch<'a> {
    pub cpu: u32,
    pub ns: u64,
    pub work: &'a Work,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Period {
    rate_hz: Option<f64>,
    next: f64,
    current: f64,
    left: f64,
    count_at_tick: f64,
    interrupted_ns: f64,
    interrupts: u32,
}

/// Ids below these are left for a test's own timer.
pub(super) fn record_id(event: usize) -> u64 {
    event as u64 + 1000
}

impl Period {
    /// Intel's driver guesses the rate from the kind of event. The others start at 1.
    pub fn first(attr: &RawAttr, period_or_rate: u64, design: Design) -> Option<Self> {
        let rate_hz = (attr.freq() == 1).then_some(period_or_rate as f64);
        let guess = match (attr.type_, attr.config & 0xffff_ffff) {
            _ if !design.is_intel() => 0.0,
            (3, _) | (0, 2 | 3) => 25e6,
            (0, 4 | 5) => 125e6,
            (0, _) => 500e6,
            _ => 256e3,
        };
        let first = rate_hz.map_or(period_or_rate as f64, |hz| (guess / hz).floor().max(1.0));
        (period_or_rate > 0).then(|| Self {
            rate_hz,
            next: first,
            current: first,
            left: first,
            ..Self::default()
        })
    }

    /// Moves an eighth of the way to the period that `count` in `ns` calls for.
    fn adjust(&mut self, count: f64, ns: f64) {
        let Some(hz) = self.rate_hz else { return };
        let gap = (count * 1e9 / (ns * hz)).floor() - self.next;
        self.next = (self.next + (gap.abs() / 8.0).ceil().copysign(gap)).max(1.0);
        if self.left > 8.0 * self.next {
            (self.left, self.current) = (self.next, self.next);
        }
    }

    /// Returns the period that has ended.
    fn overflow(&mut self, now_ns: f64) -> f64 {
        let (ended, since_ns) = (self.current, now_ns - self.interrupted_ns);
        (self.left, self.current, self.interrupted_ns) = (self.next, self.next, now_ns);
        self.interrupts += 1;
        if since_ns > 0.0 && since_ns < 2.0 * TICK_NS as f64 {
            self.adjust(ended, since_ns);
        }
        ended
    }

    fn tick(&mut self, count: f64) {
        let counted = count.floor() - std::mem::replace(&mut self.count_at_tick, count.floor());
        self.interrupts = 0;
        if counted > 0.0 {
            self.adjust(counted, TICK_NS as f64);
        }
    }
}

impl State {
    pub(super) fn run(&mut self, thread: i32, program: &[Stretch]) -> Vec<Vec<u8>> {
        for event in self.events.iter_mut().flatten() {
            let is_own = matches!(event.place, CounterTarget::Thread(tid) | CounterTarget::ThreadOn(tid, _) if tid == thread);
            event.is_enabled |= is_own && event.attr.enable_on_exec() == 1;
        }
        let mut records = Vec::new();
        for stretch in program {
            let end_ns = self.now_ns + stretch.ns;
            while self.now_ns < end_ns {
                // Ticks and rotations alternate.
                let boundary_ns = (self.now_ns + 1).next_multiple_of(TICK_NS / 2);
                let slice = Stretch { ns: boundary_ns.min(end_ns) - self.now_ns, ..*stretch };
                let ending = (boundary_ns <= end_ns).then_some(boundary_ns.is_multiple_of(TICK_NS));
                self.run_slice(thread, slice, ending, &mut records);
                self.now_ns += slice.ns;
            }
        }
        records.sort_by_key(|(time_ns, _)| *time_ns);
        records.into_iter().map(|(_, record)| record).collect()
    }

    pub(super) fn run_caller(&mut self) {
        let work = Work::Function(Function { mispredicts: 0.3, core: 0.3, ..Function::default() });
        self.run_slice(0, Stretch { cpu: 0, ns: CALLER_NS, work: &work }, None, &mut Vec::new());
    }

    /// `ending` is whether it ends at a tick or else at a rotation, if at either.
    fn run_slice(
        &mut self,
        thread: i32,
        slice: Stretch,
        ending: Option<bool>,
        records: &mut Vec<(u64, Vec<u8>)>,
    ) {
        let places = [
            CounterTarget::Cpu(slice.cpu),
            CounterTarget::Thread(thread),
            CounterTarget::ThreadOn(thread, slice.cpu),
        ];
        let is_here = |id: &usize| {
            self.events[*id].as_ref().is_some_and(|event| {
                event.leader == *id && event.is_enabled && !event.has_failed && places.contains(&event.place)
            })
        };
        let mut leaders = Vec::from_iter((0..self.events.len()).filter(is_here));
        leaders.sort_by_key(|id| (self.event(*id).attr.pinned() == 0, self.event(*id).turn));
        leaders.iter().for_each(|id| self.event_mut(*id).enabled_ns += slice.ns);
        for unit in 0..self.computer.units.len() {
            let is_due = |id: &usize| {
                self.event(*id).unit == unit && self.computer.units[unit].cpus.contains(&slice.cpu)
            };
            let due = Vec::from_iter(leaders.iter().copied().filter(is_due));
            let on = &due[..self.schedule(unit, &due)];
            for id in Vec::from_iter(on.iter().flat_map(|leader| self.group(*leader))) {
                self.count(id, thread, slice, records);
                let event = self.event_mut(id);
                if let (Some(period), Some(true)) = (&mut event.period, ending) {
                    period.tick(event.count);
                }
            }
            if on.len() < due.len() && ending == Some(false) {
                let flexible = || due.iter().copied().filter(|id| self.event(*id).attr.pinned() == 0);
                let first_on = flexible().next().filter(|id| on.contains(id));
                let anywhere = || flexible().find(|id| self.event(*id).place == places[1]);
                if let Some(moved) = first_on.or_else(anywhere).or_else(|| flexible().next()) {
                    self.turns += 1;
                    self.event_mut(moved).turn = self.turns;
                }
            }
        }
    }

    /// How many of the groups go on.
    fn schedule(&mut self, unit: usize, leaders: &[usize]) -> usize {
        let (computer, pmu) = (&self.computer, &self.computer.units[unit]);
        let counters = |code| pmu.design.counters(code, 0, pmu.general, computer.is_guest);
        let foreign = [0].into_iter().chain(std::iter::repeat_n(4, computer.taken));
        let mut used = Vec::from_iter(
            foreign
                .filter(|_| pmu.design.is_core())
                .filter_map(|number| pmu.design.generic(0, number))
                .map(counters),
        );
        let fitting = leaders.iter().take_while(|leader| {
            used.extend(self.group(**leader).into_iter().map(|id| self.event(id).counters));
            design::fit(used.clone())
        });
        let on = fitting.count();
        if let Some(event) = leaders.get(on).map(|id| self.event_mut(*id)) {
            event.has_failed = event.attr.pinned() == 1;
        }
        on
    }

    fn count(&mut self, id: usize, thread: i32, slice: Stretch, records: &mut Vec<(u64, Vec<u8>)>) {
        let (computer, event) = (&self.computer, self.event(id));
        let (core, code) = (computer.core_on(slice.cpu).design, event.code);
        let per_ns = match event.design {
            _ if (computer.is_dead)(code) => 0.0,
            Design::Ibs => slice.work.rate(core, 0x76),
            design if design.samples_loads(code) && event.attr.precise_ip() == 0 => 0.0,
            design => slice.work.rate(design, code) * if (computer.is_wild)(code) { 1000.0 } else { 1.0 },
        };
        // Before Ice Lake, PEBS writes no record for an event that it does not know.
        let is_unknown =
            event.design == Design::Skylake && event.attr.precise_ip() > 0 && !core.is_precise(code);
        let mut period = event.period.filter(|_| !is_unknown && !(computer.is_mute)(code));
        let (mut now_ns, mut rest) = (self.now_ns as f64, per_ns * slice.ns as f64);
        let event = self.event_mut(id);
        (event.count, event.running_ns) = (event.count + rest, event.running_ns + slice.ns);
        let Some(period) = &mut period else { return };
        while rest >= period.left && period.interrupts < MOST_INTERRUPTS {
            (now_ns, rest) = (now_ns + period.left / per_ns, rest - period.left);
            let ended = period.overflow(now_ns);
            if let Work::Function(function) = slice.work {
                records.push((
                    now_ns as u64,
                    self.record(id, thread, slice.cpu, now_ns as u64, ended, function),
                ));
            }
        }
        period.left = (period.left - rest).max(1.0_f64.min(period.left));
        self.event_mut(id).period = Some(*period);
    }

    /// With the fields that whyslow asks for, and neither registers nor a stack.
    fn record(
        &mut self,
        id: usize,
        thread: i32,
        cpu: u32,
        time_ns: u64,
        period: f64,
        function: &Function,
    ) -> Vec<u8> {
        let (chance, core) = (self.chance(), self.computer.core_on(cpu).design);
        let event = self.event(id);
        let is_ibs = event.design == Design::Ibs;
        let load =
            (is_ibs || core.samples_loads(event.code)).then(|| function.load(core, is_ibs, chance)).flatten();
        // Intel's driver vouches for the address of any event that it accepted as precise.
        let is_exact = is_ibs || core.is_intel() && event.attr.precise_ip() > 1;
        let is_on_cause =
            load.is_some() || is_exact && !is_ibs && core.is_precise(event.code) && event.code & 0xff > 0xc0;
        let (latency, source) = load.unwrap_or_default();
        let has = |field: u64| event.attr.sample_type & field != 0;
        let task = thread as u64 | (thread as u64) << 32;
        let mut words =
            vec![0, record_id(id), if is_on_cause { function.cause } else { function.later }, task, time_ns];
        words.extend(has(ADDR).then_some(if load.is_some() { function.data } else { 0 }));
        words.push(cpu.into());
        words.extend(has(PERIOD).then_some(period as u64));
        words.push(0);
        if has(BRANCH_STACK) {
            words.extend([1, function.cause, function.later, if function.mispredicts > 0.0 { 1 } else { 2 }]);
        }
        words.extend([0, 0]);
        words.extend([latency, source].into_iter().filter(|_| has(DATA_SRC)));
        words[0] = 9 | (2 | if is_exact { EXACT_IP } else { 0 }) << 32 | (words.len() as u64 * 8) << 48;
        words.into_iter().flat_map(u64::to_le_bytes).collect()
    }
}
