//! What the core model made of some windows of a burst's trace. The rules of `facts` apply.
//!
//! Times are the model's own cycles, before measured time scales them.

use prost::{Enumeration, Message};

use crate::LocationId;

/// What a cycle of the critical path was spent waiting for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Enumeration)]
pub enum Limit {
    /// Nothing: the core took instructions as fast as it can.
    Width = 0,
    /// Code, its translation or a branch's target.
    CodeMiss = 1,
    /// The decoders, for code that the cache of decoded instructions did not hold.
    Decoder = 2,
    /// Microcode, or a length-changing prefix.
    SlowDecode = 3,
    TakenBranches = 4,
    Mispredict = 5,
    /// Of an indirect jump or call, or of a return.
    IndirectMispredict = 6,
    /// A load that hit, or that a store was forwarded to.
    L1 = 7,
    L2 = 8,
    L3 = 9,
    Dram = 10,
    Tlb = 11,
    BlockedForward = 12,
    Alias = 13,
    Split = 14,
    Locked = 15,
    Stores = 16,
    Divider = 17,
    Ports = 18,
    Chain = 19,
    FalseDependency = 20,
    Pause = 21,
    /// The address of an earlier store, by a load that now and then reads what such a store wrote.
    MemoryOrder = 22,
    /// Something in the core that a replay has timed and the model does not know.
    OtherInCore = 23,
}

impl Limit {
    pub const COUNT: usize = 24;
    /// The waits for memory beyond the L1 cache.
    pub const MISSES: [Limit; 5] = [Limit::L2, Limit::L3, Limit::Dram, Limit::Tlb, Limit::Stores];

    pub fn all() -> impl Iterator<Item = Limit> {
        (0..Self::COUNT as i32).filter_map(|number| Limit::try_from(number).ok())
    }
}

/// The core that was modelled.
#[derive(Clone, PartialEq, Message)]
pub struct Machine {
    #[prost(string, tag = "1")]
    pub core: String,
    /// Its table of timings has been compared with such a core.
    #[prost(bool, tag = "2")]
    pub is_checked: bool,
    #[prost(string, repeated, tag = "3")]
    pub ports: Vec<String>,
    #[prost(uint32, tag = "4")]
    pub width: u32,
    /// L1, L2, and as much of L3 as a program can keep.
    #[prost(uint64, repeated, tag = "5")]
    pub cache_bytes: Vec<u64>,
    /// Of L1, L2, L3 and DRAM.
    #[prost(float, repeated, tag = "6")]
    pub latency_cycles: Vec<f32>,
    #[prost(uint64, tag = "7")]
    pub tlb_entries: u64,
    /// What a denormal number adds to a multiplication.
    #[prost(float, tag = "8")]
    pub denormal_cycles: f32,
    /// The widest that the processor offers.
    #[prost(uint32, tag = "9")]
    pub vector_bytes: u32,
    #[prost(message, optional, tag = "10")]
    pub roofs: Option<Roofs>,
    /// The table was fitted to small loops that were timed on this machine.
    #[prost(bool, tag = "11")]
    pub is_calibrated: bool,
}

/// The most that one core does in a cycle. A fused multiply-add counts twice, and vectors are of 32-bit lanes.
#[derive(Clone, PartialEq, Message)]
pub struct Roofs {
    #[prost(float, tag = "1")]
    pub scalar_flops: f32,
    #[prost(float, tag = "2")]
    pub vector_flops: f32,
    #[prost(float, tag = "3")]
    pub vector_integer_operations: f32,
    /// Loaded from L1, L2, L3 and DRAM.
    #[prost(float, repeated, tag = "4")]
    pub bytes: Vec<f32>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Modelled {
    /// Only the first burst that is modelled has it.
    #[prost(message, optional, tag = "1")]
    pub machine: Option<Machine>,
    #[prost(message, repeated, tag = "2")]
    pub blocks: Vec<ModelledBlock>,
    /// Those that stalled or missed most.
    #[prost(message, repeated, tag = "3")]
    pub instructions: Vec<ModelledInstruction>,
    /// The hottest innermost ones.
    #[prost(message, repeated, tag = "4")]
    pub loops: Vec<ModelledLoop>,
    /// The thread has met a denormal number at some time, and does not flush them to zero.
    #[prost(bool, tag = "5")]
    pub met_denormals: bool,
    /// The loads and stores whose data were denormal numbers.
    #[prost(uint32, repeated, tag = "6")]
    pub denormals: Vec<LocationId>,
    /// The share of the core's slots that another hardware thread was taking.
    #[prost(float, tag = "7")]
    pub sibling_share: f32,
    #[prost(message, repeated, tag = "8")]
    pub replays: Vec<ReplayedWindow>,
}

/// A window that was run again on the real core, with all its data in L1.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct ReplayedWindow {
    /// The block that has most of it.
    #[prost(uint32, tag = "1")]
    pub location: LocationId,
    #[prost(uint32, tag = "2")]
    pub instructions: u32,
    #[prost(message, required, tag = "3")]
    pub cycles: Replay,
}

/// The model's cycles beside the real core's.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Replay {
    /// With every branch predicted, and all code and data in the nearest caches.
    #[prost(float, tag = "1")]
    pub modelled: f32,
    #[prost(float, tag = "2")]
    pub measured: f32,
    /// The same as `modelled`, for the windows whose mispredicts were timed,
    #[prost(float, tag = "3")]
    pub with_mispredicts: f32,
    /// and what those added.
    #[prost(float, tag = "4")]
    pub modelled_mispredicts: f32,
    #[prost(float, tag = "5")]
    pub measured_mispredicts: f32,
}

/// The cycles in which a block's instructions were the next to retire, as each idealization is removed.
#[derive(Clone, PartialEq, Message)]
pub struct ModelledBlock {
    #[prost(uint32, tag = "1")]
    pub location: LocationId,
    #[prost(uint32, tag = "2")]
    pub instructions: u32,
    /// With only the core's width for a limit.
    #[prost(uint32, tag = "3")]
    pub retiring: u32,
    /// With every branch predicted and all data in L1.
    #[prost(uint32, tag = "4")]
    pub unstalled: u32,
    /// With all data in L1.
    #[prost(uint32, tag = "5")]
    pub cached: u32,
    #[prost(uint32, tag = "6")]
    pub cycles: u32,
    /// By how much `cycles` would fall if cold misses were served from the nearest level that they can be,
    #[prost(sint32, tag = "7")]
    pub cold_miss_delta_min: i32,
    /// and rise if from the farthest.
    #[prost(sint32, tag = "8")]
    pub cold_miss_delta_max: i32,
    /// Its cycles on the critical path by `Limit`, each from the first of those runs that has that limit.
    #[prost(uint32, repeated, tag = "9")]
    pub critical: Vec<u32>,
    #[prost(uint32, tag = "10")]
    pub bytes: u32,
    /// What the other hardware thread of the core adds to `cycles`.
    #[prost(sint32, tag = "11")]
    pub sibling: i32,
    /// Its part of the windows that were replayed.
    #[prost(message, optional, tag = "12")]
    pub replay: Option<Replay>,
}

#[derive(Clone, PartialEq, Message)]
pub struct ModelledInstruction {
    #[prost(uint32, tag = "1")]
    pub location: LocationId,
    #[prost(uint32, tag = "2")]
    pub executions: u32,
    #[prost(uint32, tag = "3")]
    pub mispredicts: u32,
    #[prost(message, optional, tag = "4")]
    pub misses: Option<Misses>,
    #[prost(message, repeated, tag = "5")]
    pub stalls: Vec<Stall>,
    /// The taken branches that most often led up to its misses or mispredicts, oldest first.
    #[prost(uint32, repeated, tag = "6")]
    pub path: Vec<LocationId>,
    /// The store that its loads were blocked by or aliased with.
    #[prost(uint32, optional, tag = "7")]
    pub store: Option<LocationId>,
}

/// The accesses of an instruction that missed L1 or the TLB.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Misses {
    /// By the level that served them.
    #[prost(uint32, tag = "1")]
    pub l2: u32,
    #[prost(uint32, tag = "2")]
    pub l3: u32,
    #[prost(uint32, tag = "3")]
    pub dram: u32,
    /// Of all those, the ones that a prefetcher foresaw,
    #[prost(uint32, tag = "4")]
    pub prefetched: u32,
    /// that an L1 with no sets would have held,
    #[prost(uint32, tag = "5")]
    pub conflicts: u32,
    /// whose address came from another miss,
    #[prost(uint32, tag = "6")]
    pub dependent: u32,
    /// and that only stored.
    #[prost(uint32, tag = "7")]
    pub stores: u32,
    /// The bytes of their lines that were used before the lines were lost again.
    #[prost(uint32, tag = "8")]
    pub used_bytes: u32,
    #[prost(uint32, tag = "9")]
    pub page_walks: u32,
    /// How much data the program is thought to go through before it comes back to these.
    #[prost(uint64, tag = "10")]
    pub extent_bytes: u64,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct Stall {
    #[prost(enumeration = "Limit", tag = "1")]
    pub limit: i32,
    /// On the critical path.
    #[prost(uint32, tag = "2")]
    pub cycles: u32,
    /// Its part of what a run without this limit saved.
    #[prost(uint32, tag = "3")]
    pub saved: u32,
}

/// How a loop's iterations relate to each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Enumeration)]
pub enum LoopShape {
    Other = 0,
    /// Independent scalar work on neighbouring elements.
    Elementwise = 1,
    /// The same, gathered into a sum or the like.
    Reduction = 2,
    /// The same, until an element ends it.
    Search = 3,
    /// It changes nothing that could end it.
    Polling = 4,
}

/// Why a loop of no known shape cannot be done with vectors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Enumeration)]
pub enum Obstacle {
    /// It has a shape, or too few iterations to tell.
    Unstated = 0,
    /// It is done with them already.
    Vectorized = 1,
    Call = 2,
    /// It stores to places that its data choose,
    Scatter = 3,
    /// or loads from them.
    Gather = 4,
    /// Its elements are not neighbours.
    Stride = 5,
    /// An iteration needs a result of the one before, in a register,
    Recurrence = 6,
    /// or in memory.
    StoredRecurrence = 7,
    /// Its iterations take many ways.
    Branches = 8,
    /// One of its instructions has no vector form.
    Instruction = 9,
}

/// What may have kept the compiler from vectorizing a loop whose shape allows it.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Hindrances {
    /// It stores to an array, and loads or stores a variable each time, as if the two could be the same.
    #[prost(bool, tag = "1")]
    pub may_alias: bool,
    /// It adds up floating-point numbers, whose order changes the result.
    #[prost(bool, tag = "2")]
    pub has_float_order: bool,
    /// SSE2 has no vector form of one of its instructions, and AVX2 has.
    #[prost(bool, tag = "3")]
    pub needs_avx2: bool,
    /// It tests its counter more than once.
    #[prost(bool, tag = "4")]
    pub checks_bounds: bool,
    /// A branch that its elements decide.
    #[prost(uint32, optional, tag = "5")]
    pub branch: Option<LocationId>,
    /// It only compares bytes for equality, as `memchr` does.
    #[prost(bool, tag = "6")]
    pub looks_for_bytes: bool,
    /// It keeps a length in memory, and tests that before it stores each element.
    #[prost(bool, tag = "7")]
    pub appends: bool,
    /// Its counter goes round and round a small table.
    #[prost(bool, tag = "8")]
    pub cycles_table: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct ModelledLoop {
    /// The blocks that it ran, its header first.
    #[prost(uint32, repeated, tag = "1")]
    pub blocks: Vec<LocationId>,
    #[prost(uint32, tag = "2")]
    pub iterations: u32,
    #[prost(uint32, tag = "3")]
    pub visits: u32,
    #[prost(uint32, tag = "4")]
    pub instructions: u32,
    #[prost(uint32, tag = "5")]
    pub cycles: u32,
    /// For each of `Machine::ports`, its busy cycles in an iteration.
    #[prost(float, repeated, tag = "6")]
    pub ports: Vec<f32>,
    /// The slowest chain of dependencies from one iteration to the next, in order.
    #[prost(message, repeated, tag = "7")]
    pub chain: Vec<Link>,
    #[prost(enumeration = "LoopShape", tag = "8")]
    pub shape: i32,
    /// Of the elements that it goes through, if its shape has any.
    #[prost(uint32, tag = "9")]
    pub element_bytes: u32,
    #[prost(enumeration = "Obstacle", tag = "10")]
    pub obstacle: i32,
    #[prost(message, optional, tag = "11")]
    pub hindrances: Option<Hindrances>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Link {
    #[prost(uint32, tag = "1")]
    pub location: LocationId,
    #[prost(string, tag = "2")]
    pub opcode: String,
    #[prost(float, tag = "3")]
    pub cycles: f32,
    /// The chain runs through its load.
    #[prost(bool, tag = "4")]
    pub loads: bool,
    /// That load waits for a store's data, rather than for its own address.
    #[prost(bool, tag = "5")]
    pub is_forwarded: bool,
}

impl Replay {
    pub fn figures(&mut self) -> [&mut f32; 5] {
        [
            &mut self.modelled,
            &mut self.measured,
            &mut self.with_mispredicts,
            &mut self.modelled_mispredicts,
            &mut self.measured_mispredicts,
        ]
    }
}

impl Modelled {
    pub(crate) fn locations(&self) -> impl Iterator<Item = LocationId> {
        let instructions = self.instructions.iter().flat_map(|instruction| {
            instruction.path.iter().chain(&instruction.store).chain([&instruction.location])
        });
        let loops = self.loops.iter().flat_map(|hot_loop| {
            let branch = hot_loop.hindrances.iter().flat_map(|found| &found.branch);
            hot_loop.blocks.iter().chain(hot_loop.chain.iter().map(|link| &link.location)).chain(branch)
        });
        self.blocks
            .iter()
            .map(|block| &block.location)
            .chain(instructions)
            .chain(loops)
            .chain(&self.denormals)
            .chain(self.replays.iter().map(|window| &window.location))
            .copied()
    }

    pub fn relocate(&mut self, mut new: impl FnMut(LocationId) -> LocationId) {
        let instructions = self.instructions.iter_mut().flat_map(|instruction| {
            instruction.path.iter_mut().chain(&mut instruction.store).chain([&mut instruction.location])
        });
        let loops = self.loops.iter_mut().flat_map(|hot_loop| {
            let branch = hot_loop.hindrances.iter_mut().flat_map(|found| &mut found.branch);
            hot_loop
                .blocks
                .iter_mut()
                .chain(hot_loop.chain.iter_mut().map(|link| &mut link.location))
                .chain(branch)
        });
        for location in self
            .blocks
            .iter_mut()
            .map(|block| &mut block.location)
            .chain(instructions)
            .chain(loops)
            .chain(&mut self.denormals)
            .chain(self.replays.iter_mut().map(|window| &mut window.location))
        {
            *location = new(*location);
        }
    }
}
