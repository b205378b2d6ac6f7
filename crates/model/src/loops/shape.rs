//! Tells whether a loop could be done with vectors and if not why, or whether it is only waiting.

use std::ops::Range;

use iced_x86::Register;
use rustc_hash::FxHashMap;
use whyslow_isa::{Barrier, Flow};
use whyslow_profile::{Hindrances, LoopShape, Obstacle};

use super::body::Body;
use crate::Addresses;
use crate::window::{Access, Earlier, Event, Window};

const FEWEST_ITERATIONS: usize = 6;
/// Vectors do the work of every way through a loop, and mask out what is not wanted.
const MOST_PATHS: usize = 3;
const SMALL_TABLE_BYTES: u64 = 16;

pub struct Verdict {
    pub shape: LoopShape,
    pub element_bytes: u32,
    pub obstacle: Obstacle,
    pub hindrances: Option<Hindrances>,
}

impl Verdict {
    fn bare(shape: LoopShape, obstacle: Obstacle) -> Self {
        Self { shape, element_bytes: 0, obstacle, hindrances: None }
    }
}

/// One memory operand, over all the iterations that have it.
struct Stream<'a> {
    /// Its latest access, and the number of that iteration.
    latest: (&'a Access, usize),
    first: (u64, usize),
    /// In bytes for each iteration. `None` if there is no one step.
    stride: Option<i64>,
    /// The furthest that it got from its first address.
    reach: u64,
    is_in_frame: bool,
    reads_earlier_iteration: bool,
}

impl Stream<'_> {
    fn access(&self) -> &Access {
        self.latest.0
    }

    fn moves(&self) -> bool {
        self.stride != Some(0) && !self.cycles()
    }

    /// It goes round a table that one vector holds.
    fn cycles(&self) -> bool {
        self.stride.is_none() && self.reach < SMALL_TABLE_BYTES && !self.access().stores
    }
}

/// By the operand's instruction, and its position among that one's accesses.
type Streams<'a> = FxHashMap<(u64, usize), Stream<'a>>;

fn operands<'a>(
    window: &'a Window,
    events: &'a [Event],
) -> impl Iterator<Item = ((u64, usize), usize, &'a Event)> {
    events.iter().flat_map(|event| {
        let address = window.op(event).instruction.ip();
        event
            .accesses
            .clone()
            .enumerate()
            .map(move |(position, id)| ((address, position), id as usize, event))
    })
}

fn streams<'a>(window: &'a Window, iterations: &[&'a [Event]]) -> Streams<'a> {
    let mut streams = Streams::default();
    for (number, events) in iterations.iter().enumerate() {
        let earlier = iterations[0][0].accesses.start..events[0].accesses.start;
        for (key, id, event) in operands(window, events) {
            let (access, instruction) = (&window.accesses[id], &window.op(event).instruction);
            let stream = streams.entry(key).or_insert(Stream {
                latest: (access, number),
                first: (access.address, number),
                stride: Some(0),
                reach: 0,
                is_in_frame: instruction.is_stack_instruction() || instruction.memory_base() == Register::RSP,
                reads_earlier_iteration: false,
            });
            let (bytes, turns) =
                (access.address.wrapping_sub(stream.first.0) as i64, (number - stream.first.1) as i64);
            let stride = bytes.checked_div(turns).filter(|stride| stride * turns == bytes);
            if turns > 0 {
                stream.stride =
                    stride.filter(|_| stream.latest.1 == stream.first.1 || stride == stream.stride);
            }
            (stream.latest, stream.reach) = ((access, number), stream.reach.max(bytes.unsigned_abs()));
            stream.reads_earlier_iteration |= matches!(access.earlier, Earlier::Covers(store) | Earlier::Overlaps(store) if earlier.contains(&store));
        }
    }
    streams
}

/// Why vectors could not load and store what the loop does.
fn obstacle_in_memory(moving: &[&Stream]) -> Option<Obstacle> {
    let is_dense = |stream: &&Stream| {
        let step = stream.stride.unwrap_or(0).unsigned_abs();
        let start = |of: &Stream| {
            of.first.0.wrapping_sub((of.stride.unwrap_or(0) as u64).wrapping_mul(of.first.1 as u64))
        };
        let is_beside =
            |other: &&&Stream| other.stride == stream.stride && start(other).abs_diff(start(stream)) < step;
        moving.iter().filter(is_beside).map(|other| u64::from(other.access().size)).sum::<u64>() >= step
    };
    let is_scattered = |stream: &&Stream| stream.stride.is_none();
    [
        (Obstacle::Scatter, moving.iter().any(|stream| is_scattered(stream) && stream.access().stores)),
        (Obstacle::Gather, moving.iter().any(is_scattered)),
        (Obstacle::StoredRecurrence, moving.iter().any(|stream| stream.reads_earlier_iteration)),
        (Obstacle::Stride, !moving.iter().all(is_dense)),
    ]
    .into_iter()
    .find_map(|(obstacle, holds)| holds.then_some(obstacle))
}

/// `iterations` follow each other.
pub fn of(window: &Window, iterations: &[Range<usize>], addresses: &mut Addresses) -> Verdict {
    let iterations = Vec::from_iter(iterations.iter().map(|iteration| &window.events[iteration.clone()]));
    let blocked = |obstacle| Verdict::bare(LoopShape::Other, obstacle);
    if iterations.len() < FEWEST_ITERATIONS {
        return blocked(Obstacle::Unstated);
    }
    // The last iteration to take each way.
    let mut paths = Vec::<&[Event]>::new();
    for events in iterations.iter().rev() {
        if !paths.iter().any(|path| path.iter().map(|event| event.op).eq(events.iter().map(|event| event.op)))
        {
            paths.push(events);
        }
    }
    let ops = || paths.iter().flat_map(|path| path.iter()).map(|event| window.op(event));
    let streams = streams(window, &iterations);
    let moving = Vec::from_iter(streams.values().filter(|stream| stream.moves()));
    let bodies = Vec::from_iter(paths.iter().map(|path| {
        let moves = operands(window, path).filter(|(key, ..)| streams[key].moves()).map(|(_, id, _)| id);
        let moves = Vec::from_iter(moves);
        Body::new(window, path, |id| moves.contains(&id))
    }));
    let any = |test: fn(&Body) -> bool| bodies.iter().any(test);
    if paths[0].iter().any(|event| window.op(event).barrier == Barrier::Pause)
        || moving.is_empty() && paths.len() == 1 && bodies[0].polls()
    {
        return Verdict::bare(LoopShape::Polling, Obstacle::Unstated);
    }
    if ops().any(|op| matches!(op.flow, Flow::Call(_) | Flow::IndirectCall)) {
        return blocked(Obstacle::Call);
    }
    if moving.iter().any(|stream| stream.access().size > 8 && stream.stride.is_some()) {
        let hindrances = Some(Hindrances { has_float_order: true, ..Hindrances::default() });
        let half_done = |element_bytes| Verdict {
            element_bytes,
            hindrances,
            ..Verdict::bare(LoopShape::Reduction, Obstacle::Unstated)
        };
        return bodies[0].sums_lanes_in_order().map_or(blocked(Obstacle::Vectorized), half_done);
    }
    if paths.len() > MOST_PATHS || ops().any(|op| matches!(op.flow, Flow::IndirectJump | Flow::Return)) {
        return blocked(Obstacle::Branches);
    }
    let chosen =
        [(Obstacle::Scatter, any(|body| body.scatters)), (Obstacle::Gather, any(|body| body.gathers))];
    let chosen = chosen.into_iter().find_map(|(obstacle, holds)| holds.then_some(obstacle));
    let in_memory = obstacle_in_memory(&moving).or(chosen);
    let looks_for_bytes = in_memory.is_none()
        && matches!(moving[..], [stream] if stream.access().size == 1 && !stream.access().stores)
        && paths.len() == 1
        && bodies[0].only_compares_elements();
    let in_bodies = bodies.iter().find_map(Body::obstacle).filter(|_| !looks_for_bytes);
    // A chain of pointers is a recurrence first, and a gather only as a result.
    let obstacle =
        if in_memory == Some(Obstacle::Gather) { in_bodies.or(in_memory) } else { in_memory.or(in_bodies) };
    if obstacle.is_some() || moving.is_empty() {
        return blocked(obstacle.unwrap_or(Obstacle::Unstated));
    }
    let branch = bodies.iter().find_map(Body::element_branch);
    let variables = || streams.values().filter(|stream| !stream.moves() && !stream.is_in_frame);
    let stores_elements = moving.iter().any(|stream| stream.access().stores);
    let hindrances = Hindrances {
        // A constant is loaded relative to the instruction pointer, and no store can change it.
        may_alias: variables().any(|stream| stream.access().stores)
            || stores_elements
                && paths.iter().flat_map(|path| operands(window, path)).any(|(key, _, event)| {
                    let is_constant =
                        window.op(event).is_vector && window.op(event).instruction.is_ip_rel_memory_operand();
                    !streams[&key].moves() && !streams[&key].is_in_frame && !is_constant
                }),
        has_float_order: any(|body| body.has_float_order()),
        needs_avx2: any(|body| body.needs_avx2()),
        checks_bounds: any(|body| body.checks_bounds()),
        branch: branch.map(|address| addresses.id(address)),
        looks_for_bytes,
        cycles_table: streams.values().any(Stream::cycles),
        appends: stores_elements && any(|body| body.counts_in_memory() && body.checks_bounds()),
    };
    let shape = if looks_for_bytes || branch.is_some() && paths.len() == 1 {
        LoopShape::Search
    } else if any(|body| body.has_state()) {
        LoopShape::Reduction
    } else {
        LoopShape::Elementwise
    };
    let element_bytes = moving.iter().map(|stream| u32::from(stream.access().size)).max().unwrap_or(0);
    Verdict { shape, element_bytes, obstacle: Obstacle::Unstated, hindrances: Some(hindrances) }
}
