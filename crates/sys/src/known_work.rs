//! Loops whose instructions are known exactly, because no compiler chose them. They test the counters.

use std::arch::asm;
use std::io;
use std::num::NonZeroU64;

use memmap2::{Advice, MmapMut};

const LINE_BYTES: usize = 64;

/// Each round is four instructions: two floating-point additions, a decrement and a branch.
pub fn add(rounds: NonZeroU64) {
    // SAFETY: the loop changes only the registers that it declares, and ends since `rounds` is not 0.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("2:", "addsd {sum}, {sum}", "addsd {sum}, {sum}", "dec {left}", "jnz 2b",
            sum = inout(xmm_reg) 0f64 => _, left = inout(reg) rounds.get() => _, options(nomem, nostack));
        #[cfg(target_arch = "aarch64")]
        asm!("2:", "fadd {sum:d}, {sum:d}, {sum:d}", "fadd {sum:d}, {sum:d}, {sum:d}", "subs {left}, {left}, 1", "b.ne 2b",
            sum = inout(vreg) 0f64 => _, left = inout(reg) rounds.get() => _, options(nomem, nostack));
    }
}

/// Each round branches on a pseudo-random bit, which is predicted wrongly half of the time, and is five and a half
/// instructions on average. Returns the address of that branch.
#[inline(never)]
pub fn flip_coins(rounds: NonZeroU64) -> u64 {
    const MULTIPLIER: u64 = 6_364_136_223_846_793_005;
    let branch;
    // SAFETY: as in `add`.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("lea {branch}, [rip + 4f]",
            "2:", "imul {state}, {multiplier}", "add {state}, 1", "4:", "js 3f", "nop", "3:", "dec {left}", "jnz 2b",
            branch = out(reg) branch,
            state = inout(reg) rounds.get() => _, multiplier = in(reg) MULTIPLIER, left = inout(reg) rounds.get() => _,
            options(nomem, nostack));
        #[cfg(target_arch = "aarch64")]
        asm!("adr {branch}, 4f",
            "2:", "mul {state}, {state}, {multiplier}", "adds {state}, {state}, 1", "4:", "b.mi 3f", "nop", "3:",
            "subs {left}, {left}, 1", "b.ne 2b", branch = out(reg) branch,
            state = inout(reg) rounds.get() => _, multiplier = in(reg) MULTIPLIER, left = inout(reg) rounds.get() => _,
            options(nomem, nostack));
    }
    branch
}

/// A ring of pointers on fresh pages, in an order that no prefetcher follows.
pub struct Maze(MmapMut);

impl Maze {
    /// With a pointer on each of `1 << order` pages, each of which takes one page fault.
    pub fn of_pages(order: u32) -> io::Result<Self> {
        Self::new(1 << order.min(20), crate::memory::page_size())
    }

    /// With a pointer on each of `1 << order` cache lines.
    pub fn of_lines(order: u32) -> io::Result<Self> {
        Self::new(1 << order.min(24), LINE_BYTES)
    }

    /// Both are powers of two, and a cell is at least a line.
    fn new(cells: usize, cell_bytes: usize) -> io::Result<Self> {
        let mut mapping = MmapMut::map_anon(cells * cell_bytes)?;
        let _ = mapping.advise(Advice::NoHugePage);
        let start = mapping.as_mut_ptr();
        // SAFETY: every write is to an aligned word within one of the mapping's cells.
        unsafe {
            let cell = |index: usize| {
                start.byte_add(index * cell_bytes + index * LINE_BYTES % cell_bytes).cast::<usize>()
            };
            // This step visits every cell before it repeats, since their number is a power of two.
            (0..cells)
                .for_each(|index| cell(index).write_volatile(cell((index * 1021 + 1) % cells) as usize));
        }
        Ok(Self(mapping))
    }

    /// Each round is one load, which must wait for the one before. Returns the address of that load.
    #[inline(never)]
    pub fn walk(&self, rounds: NonZeroU64) -> u64 {
        let load;
        // SAFETY: the first word of the mapping is in the ring, every pointer of which is to another in the mapping.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            asm!("lea {load}, [rip + 2f]", "2:", "mov {at}, [{at}]", "dec {left}", "jnz 2b", load = out(reg) load,
                at = inout(reg) self.0.as_ptr() => _, left = inout(reg) rounds.get() => _, options(readonly, nostack));
            #[cfg(target_arch = "aarch64")]
            asm!("adr {load}, 2f", "2:", "ldr {at}, [{at}]", "subs {left}, {left}, 1", "b.ne 2b", load = out(reg) load,
                at = inout(reg) self.0.as_ptr() => _, left = inout(reg) rounds.get() => _, options(readonly, nostack));
        }
        load
    }
}
