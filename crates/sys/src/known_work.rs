//! Loops whose instructions are known exactly, because no compiler chose them. They test the counters.

use std::arch::asm;
use std::io;
use std::num::NonZeroU64;

use memmap2::{Advice, MmapMut};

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

/// Each round branches on a pseudo-random bit, which is predicted wrongly half of the time.
pub fn flip_coins(rounds: NonZeroU64) {
    const MULTIPLIER: u64 = 6_364_136_223_846_793_005;
    // SAFETY: as in `add`.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("2:", "imul {state}, {multiplier}", "add {state}, 1", "js 3f", "nop", "3:", "dec {left}", "jnz 2b",
            state = inout(reg) rounds.get() => _, multiplier = in(reg) MULTIPLIER, left = inout(reg) rounds.get() => _,
            options(nomem, nostack));
        #[cfg(target_arch = "aarch64")]
        asm!("2:", "mul {state}, {state}, {multiplier}", "adds {state}, {state}, 1", "b.mi 3f", "nop", "3:",
            "subs {left}, {left}, 1", "b.ne 2b",
            state = inout(reg) rounds.get() => _, multiplier = in(reg) MULTIPLIER, left = inout(reg) rounds.get() => _,
            options(nomem, nostack));
    }
}

/// A ring of pointers, one on each of many fresh pages, in an order that no prefetcher follows.
pub struct Maze(MmapMut);

impl Maze {
    /// Takes one page fault for each of `1 << order` pages.
    pub fn new(order: u32) -> io::Result<Self> {
        let (page, pages) = (crate::memory::page_size(), 1usize << order.min(20));
        let mut mapping = MmapMut::map_anon(page * pages)?;
        let _ = mapping.advise(Advice::NoHugePage);
        let start = mapping.as_mut_ptr();
        // SAFETY: every write is to an aligned word within one of the mapping's pages.
        unsafe {
            let cell = |index: usize| start.byte_add(index * page + index % 64 * 64).cast::<usize>();
            // This step visits every page before it repeats, since their number is a power of two.
            (0..pages)
                .for_each(|index| cell(index).write_volatile(cell((index * 1021 + 1) % pages) as usize));
        }
        Ok(Self(mapping))
    }

    /// Each round is one load, which must wait for the one before.
    pub fn walk(&self, rounds: NonZeroU64) {
        // SAFETY: the first word of the mapping is in the ring, every pointer of which is to another in the mapping.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            asm!("2:", "mov {at}, [{at}]", "dec {left}", "jnz 2b",
                at = inout(reg) self.0.as_ptr() => _, left = inout(reg) rounds.get() => _, options(readonly, nostack));
            #[cfg(target_arch = "aarch64")]
            asm!("2:", "ldr {at}, [{at}]", "subs {left}, {left}, 1", "b.ne 2b",
                at = inout(reg) self.0.as_ptr() => _, left = inout(reg) rounds.get() => _, options(readonly, nostack));
        }
    }
}
