//! The parent's half of a run: it starts the worker, and serves each exit until the run ends.

use std::time::{Duration, Instant};

use super::arena::Arena;
use super::asm::RAX;
use super::cache::pages_of;
use super::decode::MAX_BLOCK_INSTRUCTIONS;
use super::exit::Exit;
use super::guest::Guest;
use super::handoff::Side;
use super::layout::*;
use super::search::Search;
use super::worker::{Reply, Worker};
use super::{Limits, gather, strings};
use crate::End;

/// The instructions between two looks at the clock and at the space left for the trace. Near the deadline they are fewer.
const SLICE: u64 = 1 << 17;
const LAST_SLICES: u64 = 1 << 13;
/// Hardly any traced instruction takes longer.
const SLOWEST_NS: u64 = 8;
/// With this much time left, pages that the run may never touch are worth copying with those that it does.
const AMPLE_TIME: Duration = Duration::from_millis(4);
/// At most a block index and two addresses per translated instruction.
const _: () = assert!(SLICE * 24 < TRACE_SLACK_BYTES as u64 / 2);

pub struct Run<'a> {
    pub guest: Guest<'a>,
    pub worker: &'a mut Worker,
    pub limits: Limits,

    pub search: Search<'a>,
    pub progress: &'a mut Progress,
}

/// How a run goes on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Next {
    /// At this address of the guest's.
    Guest(u64),
    /// At this translated code.
    Code(u32),
    /// When the worker has finished its turn.
    Reply,
    Ended(End),
}

pub struct Progress {
    pub next: Next,
    /// The instructions in complete blocks.
    pub instructions: u64,
    /// The end of the trace.
    pub cursor: u32,
    /// The guest's address, if the run is between two blocks, where all of its state is in place.
    pub boundary: Option<u64>,
    /// All the fuel handed out.
    granted: u64,
    keeps_trace: bool,
}

impl Progress {
    pub fn new(arena: &mut Arena, next: Next, cursor: u32) -> Self {
        arena.set(FUEL, FUEL_BIAS);
        arena.set(CURSOR, cursor.into());
        Progress {
            next,
            instructions: 0,
            cursor,
            boundary: None,
            granted: 0,
            keeps_trace: cursor < TRACE_SLACK,
        }
    }
}

impl Run<'_> {
    /// After a deadline, the run can go on with a later one.
    pub fn execute(&mut self) -> End {
        loop {
            let next = match self.progress.next {
                Next::Ended(end) => return end,
                Next::Guest(address) => self.go_to(address).map(Next::Code),
                Next::Code(_) if Instant::now() > self.limits.deadline => return End::TimeLimit,
                Next::Code(code) => Ok(self.hand_over(code)),
                Next::Reply => match self.worker.wait(self.guest.arena, Some(self.limits.deadline)) {
                    Reply::Answered => self.read_exit().and_then(|exit| self.serve(exit)).map(Next::Code),
                    Reply::Late => return End::TimeLimit,
                    Reply::Lost => Err(End::WorkerLost),
                },
            };
            self.progress.next = next.unwrap_or_else(Next::Ended);
        }
    }

    /// The instructions that have been paid for, which includes all of a block that is under way.
    fn charged(&self) -> u64 {
        self.progress.granted.wrapping_sub(self.guest.arena.get(FUEL).wrapping_sub(FUEL_BIAS))
    }

    fn hand_over(&mut self, code: u32) -> Next {
        self.guest.arena.set(RESUME, code.into());
        self.guest.arena.handoff().give_turn(Side::Worker);
        self.progress.boundary = None;
        Next::Reply
    }

    /// Takes in what the worker left in the arena. It has run the guest's code, so none of that is trusted.
    fn read_exit(&mut self) -> Result<Exit, End> {
        self.guest.pages.settle(self.guest.arena);
        let (arena, most_charged) =
            (&*self.guest.arena, self.progress.granted + MAX_BLOCK_INSTRUCTIONS as u64);
        let (cursor, exit) = (arena.get(CURSOR), arena.get(EXIT));
        let plausible = u64::from(TRACE)..u64::from(TRACE_SLACK + TRACE_SLACK_BYTES / 4 * 3);
        if !plausible.contains(&cursor) || !cursor.is_multiple_of(8) || self.charged() > most_charged {
            return Err(End::WorkerLost);
        }
        self.progress.cursor = cursor as u32;
        let known = self.guest.cache.exits.get(exit as usize).copied();
        let unfinished = match known {
            Some(Exit::Link { .. } | Exit::Indirect | Exit::SystemCall { .. }) => None,
            Some(Exit::Gate { block } | Exit::Emulate { block }) => Some(block as usize),
            _ => Some(arena.get(cursor as u32) as usize),
        };
        let unfinished = unfinished.and_then(|block| self.guest.cache.blocks.get(block));
        let unfinished = unfinished.map_or(0, |block| block.instructions.len() as u64);
        self.progress.instructions = self.charged().saturating_sub(unfinished);
        known.ok_or(End::Fault(exit.wrapping_sub(FAULT_EXIT.into()) as i32))
    }

    /// Returns the code to run next.
    fn serve(&mut self, exit: Exit) -> Result<u32, End> {
        match exit {
            Exit::Gate { block } => self.pass_gate(block),
            Exit::Link { target, jump } => {
                let entry = self.go_to(target)?;
                self.guest.arena.write(jump.0, &jump.displacement_to(entry));
                Ok(entry)
            }
            Exit::Indirect => {
                let target = self.guest.arena.get(BRANCH_TARGET);
                let entry = self.go_to(target)?;
                self.guest.cache.remember_jump(self.guest.arena, target, entry);
                Ok(entry)
            }
            Exit::Access { register, size, writes, masked, resume } => {
                let address = self.guest.arena.gpr(register);
                let has_time = self.limits.deadline > Instant::now() + AMPLE_TIME;
                self.guest.read_ahead(resume, address, writes, has_time);
                let copy = self.guest.resolve(address, size, writes, masked)?;
                self.guest.arena.set_gpr(register, copy.into());
                Ok(resume)
            }
            Exit::Emulate { block } => self.emulate(block),
            Exit::SystemCall { address } => {
                self.progress.boundary = Some(address);
                Err(End::SystemCall(self.guest.arena.gpr(RAX)))
            }
            Exit::Probe { probe, unexecuted, resume } => {
                self.sight(probe.into(), self.charged().saturating_sub(unexecuted.into()));
                Ok(resume)
            }
        }
    }

    fn go_to(&mut self, address: u64) -> Result<u32, End> {
        self.progress.boundary = Some(address);
        self.guest.entry(address)
    }

    fn pass_gate(&mut self, block: u32) -> Result<u32, End> {
        let block = self.guest.cache.blocks.get(block as usize).ok_or(End::WorkerLost)?;
        let (address, length, mut pages) =
            (block.address(), block.instructions.len() as u64, pages_of(block));
        self.progress.boundary = Some(address);
        let left_ns = self.limits.deadline.saturating_duration_since(Instant::now()).as_nanos() as u64;
        let slice = (left_ns / SLOWEST_NS).clamp(LAST_SLICES, SLICE);
        let fuel = self.limits.instructions.saturating_sub(self.progress.instructions).min(slice);
        if fuel < length || self.search.is_over(self.progress.instructions, self.limits.instructions) {
            return Err(End::InstructionLimit);
        }
        self.progress.granted = self.progress.instructions + fuel;
        self.guest.arena.set(FUEL, FUEL_BIAS + fuel);
        self.make_room()?;
        let entry = self.guest.entry(address)?;
        // A second page that has gone may only mean that the block is out of date, and `entry` is its heir.
        match pages.nth(1).map(|page| self.guest.check_code(page)) {
            Some(Err(end)) if self.guest.cache.entry(address) == Some(entry) => Err(end),
            _ => Ok(entry),
        }
    }

    fn make_room(&mut self) -> Result<(), End> {
        if !self.progress.keeps_trace {
            self.progress.cursor = TRACE_SLACK;
        } else if self.progress.cursor > TRACE_SLACK - TRACE_SLACK_BYTES {
            return Err(End::BufferFull);
        }
        self.guest.arena.set(CURSOR, self.progress.cursor.into());
        Ok(())
    }

    fn emulate(&mut self, block: u32) -> Result<u32, End> {
        let instruction = self.guest.cache.blocks.get(block as usize).ok_or(End::WorkerLost)?.instructions[0];
        self.make_room()?;
        let mut record = vec![block.into()];
        if instruction.is_string_instruction() {
            let before = self.guest.arena.gprs();
            strings::run(&mut self.guest, &instruction, self.limits.deadline, &mut record)?;
            let after = self.guest.arena.gprs();
            for (index, probe) in self.search.probes.iter().enumerate() {
                if probe.rip == instruction.ip() && strings::is_partway(&before, &after, &probe.gprs) {
                    self.sight(index, self.progress.instructions);
                }
            }
        } else {
            gather::run(&mut self.guest, &instruction, &mut record)?;
        }
        for word in record {
            self.guest.arena.set(self.progress.cursor, word);
            self.progress.cursor += 8;
        }
        self.guest.arena.set(CURSOR, self.progress.cursor.into());
        self.progress.instructions += 1;
        self.go_to(instruction.next_ip())
    }

    fn sight(&mut self, probe: usize, position: u64) {
        self.search.sight(self.guest.arena, self.guest.pages, probe, position);
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::engine::cache::CodeCache;
    use crate::engine::{CpuState, Engine, PageSource, Probe};
    use crate::summary::Summary;

    /// Has every kind of exit.
    const LOOP: [u8; 22] = [
        0x48, 0x01, 0x07, // add [rdi], rax
        0xf3, 0xa4, // rep movsb
        0xc4, 0xe2, 0x61, 0x90, 0x0c, 0x90, // vpgatherdd xmm1, [rax + xmm2 * 4], xmm3
        0xe8, 0x02, 0, 0, 0, // call to the jo
        0x0f, 0x05, // syscall
        0x70, 0xec, // jo to the start
        0xc3, 0x90, // ret
    ];

    struct Pattern;

    impl PageSource for Pattern {
        fn read_page(&mut self, address: u64, into: &mut [u8]) -> bool {
            into.iter_mut().zip(LOOP.iter().cycle()).for_each(|(byte, code)| *byte = *code);
            address & 0x1_0000 == 0
        }
    }

    /// What a worker that has gone astray leaves in the words that the parent reads.
    fn reply() -> impl Strategy<Value = Vec<(u32, u64)>> {
        let word = || prop_oneof![0..40u64, 0..0x2_0000u64, any::<u64>(), u64::MAX - 0x2000..];
        let offset = prop_oneof![0..64u32, TRACE_BYTES / 8 - 64..(TRACE_BYTES + TRACE_SLACK_BYTES) / 8];
        let cursor = prop_oneof![9 => offset.prop_map(|words| u64::from(TRACE + 8 * words)), 1 => word()];
        let fuel = prop_oneof![9 => FUEL_BIAS - 70..=FUEL_BIAS, 1 => word()];
        let exit = prop_oneof![9 => 0..20u64, 1 => word()];
        let places = (GPRS..=RFLAGS).step_by(8).chain([BRANCH_TARGET]).chain((TRACE..).step_by(8).take(64));
        (cursor, fuel, exit, vec(word(), 82)).prop_map(move |(cursor, fuel, exit, words)| {
            places.clone().zip(words).chain([(CURSOR, cursor), (FUEL, fuel), (EXIT, exit)]).collect()
        })
    }

    #[test]
    fn the_parent_survives_any_reply() {
        let engine = std::cell::RefCell::new(Engine::new().unwrap());
        let config =
            ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..<_>::default() };
        proptest!(config, |(replies in vec(reply(), 1..6))| {
            let engine = &mut *engine.borrow_mut();
            let limits = |time| Limits { instructions: 100, deadline: Instant::now() + time };
            let start = CpuState { rip: 0x2_0000, gprs: [0x1008; 16], ..CpuState::default() };
            let probes = [Probe { rip: start.rip, ..Probe::default() }];
            engine.cache = CodeCache::new(&mut engine.arena);
            engine.start_trace().unwrap();
            engine.run(&start, &mut Pattern, limits(Duration::from_secs(600)));
            engine.search(&mut Pattern, limits(Duration::from_secs(600)), &probes);
            assert!(engine.cache.exits.iter().any(|exit| matches!(exit, Exit::Emulate { .. })));

            let Engine { arena, pages, cache, read_ahead, worker, trace_end, .. } = engine;
            let progress = &mut Progress::new(arena, Next::Reply, TRACE);
            let mut run = Run {
                search: Search::new(arena, &[]),
                guest: Guest { arena, pages, cache, read_ahead, source: &mut Pattern },
                worker: worker.as_mut().unwrap(),
                limits: limits(Duration::from_millis(5)),
                progress,
            };
            for reply in replies {
                reply.into_iter().for_each(|(place, value)| run.guest.arena.set(place, value));
                if let Ok(code) = run.read_exit().and_then(|exit| run.serve(exit)) {
                    prop_assert!((CODE..CODE + CODE_BYTES).contains(&code));
                }
                prop_assert!(run.progress.instructions <= 200);
            }
            *trace_end = run.progress.cursor.min(TRACE + 64 * 8);
            Summary::of(engine.trace());
        });
    }
}
