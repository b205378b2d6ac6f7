//! Books execution ports, cycle by cycle.

use crate::core::{Ports, TICKS_PER_CYCLE, Ticks};

const REMEMBERED_CYCLES: usize = 2048;

pub struct Schedule {
    /// A cycle, and the ports that are taken in it.
    cycles: Box<[(u32, Ports); REMEMBERED_CYCLES]>,
    /// For each port its uses times `Ports::BITS`, plus its number.
    ranks: [u32; Ports::BITS as usize],
}

impl Schedule {
    pub fn new() -> Self {
        Schedule { cycles: Box::new([(0, 0); _]), ranks: std::array::from_fn(|port| port as u32) }
    }

    /// That is how the hardware chooses, so that a scarce port is left to what needs it.
    #[inline]
    fn least_used(&self, mut ports: Ports) -> u32 {
        let mut least = u32::MAX;
        while ports != 0 {
            least = least.min(self.ranks[ports.trailing_zeros() as usize]);
            ports &= ports - 1;
        }
        least % Ports::BITS
    }

    /// The earliest start from `ready` on one of `ports`.
    #[inline]
    pub fn book(&mut self, ports: Ports, ready: Ticks) -> Ticks {
        let mut cycle = ready / TICKS_PER_CYCLE;
        loop {
            let slot = &mut self.cycles[cycle as usize % REMEMBERED_CYCLES];
            if slot.0 != cycle as u32 {
                *slot = (cycle as u32, 0);
            }
            let free = ports & !slot.1;
            if free != 0 {
                let best = self.least_used(free);
                self.ranks[best as usize] += Ports::BITS;
                self.cycles[cycle as usize % REMEMBERED_CYCLES].1 |= 1 << best;
                return ready.max(cycle * TICKS_PER_CYCLE);
            }
            cycle += 1;
        }
    }
}

/// Units that each serve one request at a time, such as fill buffers.
pub struct Pool {
    free_at: Vec<Ticks>,
    next: usize,
}

impl Pool {
    pub fn new(units: usize) -> Self {
        Pool { free_at: vec![0; units], next: 0 }
    }

    /// Returns when the request is served.
    pub fn serve(&mut self, ready: Ticks, duration: Ticks) -> Ticks {
        let done = ready.max(self.free_at[self.next]) + duration;
        self.free_at[self.next] = done;
        self.next = if self.next + 1 == self.free_at.len() { 0 } else { self.next + 1 };
        done
    }
}
