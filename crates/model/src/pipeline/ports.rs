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
    /// In order.
    free_at: Vec<Ticks>,
}

impl Pool {
    pub fn new(units: usize) -> Self {
        Pool { free_at: vec![0; units] }
    }

    /// Returns when the request is served. Requests come in program order, so a later one may be ready sooner. Each
    /// therefore takes the unit that it leaves idle for the least time.
    pub fn serve(&mut self, ready: Ticks, duration: Ticks) -> Ticks {
        let unit = self.free_at.partition_point(|free_at| *free_at <= ready).saturating_sub(1);
        let done = ready.max(self.free_at[unit]) + duration;
        let place = self.free_at.partition_point(|free_at| *free_at <= done) - 1;
        self.free_at.copy_within(unit + 1..=place, unit);
        self.free_at[place] = done;
        done
    }
}
