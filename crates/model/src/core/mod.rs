//! The parameters of a core. Each field is the key of the same name in `cores/generic.txt`.

mod calibrate;
mod identify;
mod table;

pub use calibrate::calibrate;
pub use identify::{table_for, table_for_cpuinfo};
pub use table::Table;

use whyslow_isa::InstructionClass;

use crate::Error;

/// Time, in a unit so small that any core's width divides a cycle.
pub type Ticks = u64;
pub const TICKS_PER_CYCLE: Ticks = 120;
/// A bit for each execution port.
pub type Ports = u32;
pub const MAX_OPERATIONS: usize = 4;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Timing {
    pub latency: Ticks,
    /// For each micro-operation the ports that can run it, then zeros.
    pub operations: [Ports; MAX_OPERATIONS],
    /// How long it keeps a unit that is not pipelined, such as a divider.
    pub busy: Ticks,
    /// Its places in the front end and the window.
    pub slots: u16,
}

macro_rules! parameters {
    ($($kind:ident: $type:ty, $read:ident, $key:literal { $($field:ident)* })*) => {
        $(
            #[derive(Clone, Debug)]
            pub struct $kind {
                $(pub $field: $type),*
            }

            impl $kind {
                fn read(table: &Table) -> Result<Self, Error> {
                    Ok(Self { $($field: table.$read(&format!($key, stringify!($field).replace('_', "-")))?),* })
                }
            }
        )*
    };
}

parameters! {
    Sizes: usize, count, "{}" {
        width retire_width op_cache_slots op_cache_entry_slots op_cache_width decode_width decode_bytes length_decode_width
        l1_code_kib code_tlb_entries near_branch_targets branch_targets predictor_entries history_branches
        window scheduler load_queue store_queue stores_per_cycle l1_kib l1_ways l2_kib l2_ways l3_kib
        misses_in_flight l1_tlb_entries tlb_entries page_walkers vector_bytes
    }
    Delays: Ticks, cycles, "{}-cycles" {
        length_prefix microcode taken_branch call indirect mispredict l1 chase index vector_load l2 l3 dram l2_line l3_line dram_line
        l2_tlb walk forward renamed_forward same_set vector_forward blocked_forward alias split page_split locked pause
        denormal
    }
    Traits: bool, flag, "{}" {
        checked calibrated fuses_arithmetic splits_memory narrow_divider splits_256 splits_512 bit_count_waits dirty_upper_waits
        locks_drain caches_only_loops syncs_stack unequal_decoders
    }
    PortGroups: Ports, ports, "@{}" {
        taken load vector_load store_address store_data vector_store_data
    }
}

#[derive(Clone, Debug)]
pub struct Core {
    pub name: String,
    pub sizes: Sizes,
    pub delays: Delays,
    pub traits: Traits,
    pub ports: PortGroups,
    pub port_names: Vec<String>,
    /// The time between two of a thread's turns in the front end: one cycle, if it has the core to itself.
    pub turn: Ticks,
    timings: Vec<Timing>,
}

impl Core {
    pub fn new(table: &Table) -> Result<Self, Error> {
        Ok(Self {
            name: table.text("name")?.into(),
            sizes: Sizes::read(table)?,
            delays: Delays::read(table)?,
            traits: Traits::read(table)?,
            ports: PortGroups::read(table)?,
            port_names: table.port_names()?,
            turn: TICKS_PER_CYCLE,
            timings: InstructionClass::ALL
                .iter()
                .map(|(_, key)| table.timing(key))
                .collect::<Result<_, _>>()?,
        })
    }

    /// The share of the slots that a sibling takes, if one thread gets `width` a cycle.
    pub fn sibling_share(&self, width: f64) -> f64 {
        /// A loop never quite reaches the full width.
        const NOISE: f64 = 0.08;
        Some(1.0 - width / self.sizes.width as f64)
            .filter(|share| *share > NOISE)
            .map_or(0.0, |share| share.min(0.6))
    }

    /// The core as one thread has it beside a sibling that takes `share` of the slots. The two take turns in the front
    /// end, and split the queues for as long as the sibling runs at all.
    pub fn beside_sibling(&self, share: f64) -> Core {
        let (mut core, running) = (self.clone(), (3.0 * share).min(1.0));
        let Sizes { window, scheduler, load_queue, store_queue, misses_in_flight, .. } = &mut core.sizes;
        for size in [window, scheduler, load_queue, store_queue, misses_in_flight] {
            *size = (*size as f64 * (1.0 - running / 2.0)).ceil() as usize;
        }
        core.turn = (self.turn as f64 / (1.0 - share)) as Ticks;
        // The first instructions on the right path have to wait their turn at each stage.
        core.delays.mispredict += (self.delays.mispredict as f64 * share / 2.0) as Ticks;
        core
    }

    pub fn timing(&self, class: InstructionClass) -> Timing {
        self.timings[class as usize]
    }
}

pub fn cycles(ticks: Ticks) -> f64 {
    ticks as f64 / TICKS_PER_CYCLE as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    fn amended(text: &str) -> Result<Core, Error> {
        let mut table = Table::built_in("skylake")?;
        table.amend(text)?;
        Core::new(&table)
    }

    #[test]
    fn every_table_is_whole() {
        for name in Table::names() {
            Core::new(&Table::built_in(name).unwrap()).unwrap_or_else(|error| panic!("{name}: {error}"));
        }
    }

    #[test]
    fn a_changed_group_reaches_the_classes_that_use_it() {
        let core = amended("\u{feff}@multiply 0|5 # two multipliers\r\nwidth\t8\r\n").unwrap();
        assert_eq!(
            (core.timing(InstructionClass::Multiply).operations, core.sizes.width),
            ([0b10_0001, 0, 0, 0], 8)
        );
    }

    #[test]
    fn mistakes_are_named() {
        let check =
            |text: &str, part: &str| assert!(amended(text).unwrap_err().to_string().contains(part), "{text}");
        check("widht 4", "`widht`");
        check("width 0", "1 or more");
        check("l1-ways 4000000", "0 to 256");
        check("alu 1 @alu slots 65535", "0 to 1000");
        check("l2-cycles fast", "a number");
        check("@alu 0|9", "names from `ports`");
        check("like pentium", "zen3");
    }
}
