//! Writes the list of commands that the worker carries out in one turn, and the data that they refer to.

use super::native::Command;
use crate::engine::CpuState;
use crate::engine::arena::Arena;
use crate::engine::layout::*;

/// The address of a list of cache lines, and its length.
pub type Lines = (u64, u64);

pub struct Script<'a> {
    arena: &'a mut Arena,
    commands: usize,
    data_end: u32,
}

impl<'a> Script<'a> {
    pub fn new(arena: &'a mut Arena) -> Self {
        Self { arena, commands: 0, data_end: SCRIPT_DATA }
    }

    /// Returns the number of commands.
    pub fn finish(mut self) -> usize {
        self.push(Command::Stop, [0; 3]);
        self.commands - 1
    }

    fn push(&mut self, command: Command, [a, b, c]: [u64; 3]) {
        assert!(self.commands < MOST_COMMANDS, "a window's pages are limited");
        self.arena.write(
            SCRIPT + 32 * self.commands as u32,
            [command as u64, a, b, c].map(u64::to_le_bytes).as_flattened(),
        );
        self.commands += 1;
    }

    fn reserve(&mut self, bytes: usize) -> u32 {
        let start = self.data_end;
        self.data_end += bytes.next_multiple_of(64) as u32;
        start
    }

    fn stash(&mut self, bytes: &[u8]) -> u64 {
        let start = self.reserve(bytes.len());
        self.arena.write(start, bytes);
        start.into()
    }

    /// `pages` are neighbours.
    pub fn map(&mut self, pages: &[u64], is_code: bool) {
        let protection = libc::PROT_READ | libc::PROT_WRITE | if is_code { libc::PROT_EXEC } else { 0 };
        self.push(Command::Map, [pages[0], PAGE * pages.len() as u64, protection as u64]);
    }

    pub fn unmap(&mut self, pages: &[u64]) {
        self.push(Command::Unmap, [pages[0], PAGE * pages.len() as u64, 0]);
    }

    pub fn copy(&mut self, to: u64, from: u64, bytes: u64) {
        self.push(Command::Copy, [to, from, bytes]);
    }

    pub fn write(&mut self, address: u64, bytes: &[u8]) {
        let from = self.stash(bytes);
        self.copy(address, from, bytes.len() as u64);
    }

    /// The same, and returns the arguments of the copy that undoes it.
    pub fn patch(&mut self, address: u64, bytes: &[u8]) -> (u64, u64, u64) {
        let saved = self.reserve(bytes.len()).into();
        self.copy(saved, address, bytes.len() as u64);
        self.write(address, bytes);
        (address, saved, bytes.len() as u64)
    }

    pub fn lines(&mut self, lines: &[u64]) -> Lines {
        (self.stash(&Vec::from_iter(lines.iter().flat_map(|line| line.to_le_bytes()))), lines.len() as u64)
    }

    pub fn touch(&mut self, (list, count): Lines) {
        self.push(Command::Touch, [list, count, 0]);
    }

    /// Returns where their contents are kept.
    pub fn save(&mut self, (list, count): Lines) -> u64 {
        let saved = self.reserve(64 * count as usize).into();
        self.push(Command::Save, [list, count, saved]);
        saved
    }

    pub fn restore(&mut self, (list, count): Lines, saved: u64) {
        self.push(Command::Restore, [list, count, saved]);
    }

    /// Lays registers out as `native::enter` wants them.
    pub fn state(&mut self, state: &CpuState) -> u64 {
        let start = self.reserve(STATE_XSAVE as usize + XSAVE_BYTES);
        state.write_to(self.arena);
        self.arena.copy(GPRS, start, STATE_RIP as usize);
        self.arena.set(start + STATE_RIP, state.rip);
        self.arena.set(start + STATE_FS_BASE, state.fs_base);
        self.arena.copy(XSAVE, start + STATE_XSAVE, XSAVE_BYTES);
        start.into()
    }

    /// Returns where its time will be, in ticks of the time-stamp counter.
    pub fn run(&mut self, state: u64) -> u32 {
        let result = self.reserve(8);
        self.push(Command::Run, [state, result.into(), 0]);
        result
    }

    /// Returns where the general registers that the latest run ended with will be.
    pub fn keep_registers(&mut self) -> u32 {
        let kept = self.reserve(16 * 8);
        self.copy(kept.into(), GPRS.into(), 16 * 8);
        kept
    }
}
