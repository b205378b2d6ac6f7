//! The parent's half of a run: it starts the worker, and serves each exit until the run ends.

use std::time::Instant;

use super::asm::RAX;
use super::cache::{CodeCache, pages_of};
use super::exit::Exit;
use super::guest::Guest;
use super::handoff::Side;
use super::layout::*;
use super::search::Search;
use super::worker::{Reply, Worker};
use super::{Limits, gather, strings};
use crate::trace::End;

/// The instructions between two looks at the clock and at the space left for the trace.
const SLICE: u64 = 1 << 17;
/// At most a block index and two addresses per translated instruction.
const _: () = assert!(SLICE * 24 < TRACE_SLACK_BYTES as u64 / 2);

pub struct Run<'a> {
    pub guest: Guest<'a>,
    pub worker: &'a mut Worker,
    pub limits: Limits,
    /// A run with probes keeps no trace.
    pub search: Search<'a>,
    pub progress: Progress,
}

#[derive(Default)]
pub struct Progress {
    /// The instructions in complete blocks.
    pub instructions: u64,
    /// The end of the trace.
    pub cursor: u32,
    /// The guest's address, if the run is between two blocks, where all of its state is in place.
    pub boundary: Option<u64>,
    pub handoffs: u64,
    /// The worker has not finished its turn.
    pub worker_busy: bool,
    /// All the fuel handed out.
    granted: u64,
}

impl Progress {
    pub fn new(cursor: u32) -> Self {
        Progress { cursor, ..Progress::default() }
    }
}

impl Run<'_> {
    pub fn execute(&mut self, rip: u64) -> End {
        self.guest.arena.set(FUEL, FUEL_BIAS);
        self.guest.arena.set(CURSOR, self.progress.cursor.into());
        let mut next = self.go_to(rip);
        loop {
            match next {
                Ok(code) => next = self.hand_over(code).and_then(|exit| self.serve(exit)),
                Err(end) => return end,
            }
        }
    }

    /// The instructions that have been paid for, which includes all of a block that is under way.
    fn charged(&self) -> u64 {
        self.progress.granted.wrapping_sub(self.guest.arena.get(FUEL).wrapping_sub(FUEL_BIAS))
    }

    fn hand_over(&mut self, code: u32) -> Result<Exit, End> {
        if Instant::now() > self.limits.deadline {
            return Err(End::TimeLimit);
        }
        let arena = &mut *self.guest.arena;
        arena.set(RESUME, code.into());
        arena.handoff().give_turn(Side::Worker);
        self.progress.boundary = None;
        self.progress.handoffs += 1;
        let reply = self.worker.wait(arena, Some(self.limits.deadline));
        if reply != Reply::Answered {
            self.progress.worker_busy = true;
            return Err(if reply == Reply::Late { End::TimeLimit } else { End::WorkerLost });
        }
        self.guest.pages.settle(arena);
        let (cursor, exit) = (arena.get(CURSOR), arena.get(EXIT));
        let plausible = u64::from(TRACE)..u64::from(TRACE_SLACK + TRACE_SLACK_BYTES / 4 * 3);
        if !plausible.contains(&cursor) || !cursor.is_multiple_of(8) {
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
                CodeCache::remember_jump(self.guest.arena, target, entry);
                Ok(entry)
            }
            Exit::Access { register, size, writes, masked, resume } => {
                let copy = self.guest.resolve(self.guest.arena.gpr(register), size, writes, masked)?;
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
        let fuel = self.limits.instructions.saturating_sub(self.progress.instructions).min(SLICE);
        if fuel < length {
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
        if !self.search.probes.is_empty() {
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
