//! The chain of dependencies that would set a loop's pace on a core with no other limit.

use std::ops::Range;

use whyslow_isa::x86;
use whyslow_profile::Link;

use crate::Addresses;
use crate::core::{Core, Ticks, cycles};
use crate::op::{NO_VALUE, VALUES};
use crate::window::{Earlier, Window};

const FEWEST_ITERATIONS: usize = 4;

#[derive(Clone, Copy, Default)]
struct Step {
    depth: Ticks,
    after: Option<usize>,
    loads: bool,
    is_forwarded: bool,
}

/// `iterations` follow each other. Empty if nothing is carried from one to the next.
pub fn slowest(
    window: &Window,
    iterations: &[Range<usize>],
    core: &Core,
    addresses: &mut Addresses,
) -> Vec<Link> {
    if iterations.len() < FEWEST_ITERATIONS {
        return Vec::new();
    }
    let events = &window.events[iterations[0].start..iterations[iterations.len() - 1].end];
    let (mut steps, mut producers) = (Vec::<Step>::new(), [None::<usize>; VALUES]);
    for event in events {
        let op = window.op(event);
        let via = |after: Option<usize>, extra: Ticks| Step {
            depth: after.map_or(0, |step| steps[step].depth) + extra,
            after,
            loads: extra > 0,
            is_forwarded: false,
        };
        let from = |values: &[u8], extra: Ticks| -> Vec<Step> {
            values.iter().map(|value| via(producers[usize::from(*value)], extra)).collect()
        };
        let mut ways = [from(&op.sources, 0), from(&[op.false_source], 0)].concat();
        for access in window.accesses_of(event).iter().filter(|access| access.loads) {
            ways.extend(from(&op.address_sources, core.load_delay(op, false)));
            if let Earlier::Covers(store) | Earlier::Overlaps(store) = access.earlier
                && store >= events[0].accesses.start
                && let storer = events.partition_point(|event| event.accesses.end <= store)
                && storer < steps.len()
            {
                ways.push(Step {
                    is_forwarded: true,
                    ..via(Some(storer), core.forward_delay(window.op(&events[storer]), op))
                });
            }
        }
        let longest = ways.into_iter().max_by_key(|way| way.depth).unwrap_or_default();
        op.targets
            .iter()
            .filter(|target| **target != NO_VALUE)
            .for_each(|target| producers[usize::from(*target)] = Some(steps.len()));
        steps.push(Step { depth: longest.depth + op.timing.latency, ..longest });
    }

    // The way back from the deepest result joins the chain, and then goes round it.
    let deepest = (0..steps.len()).max_by_key(|index| steps[*index].depth);
    let way_back: Vec<_> = std::iter::successors(deepest, |index| steps[*index].after).collect();
    let address = |index: usize| window.op(&events[index]).instruction.ip();
    let round = (0..way_back.len()).find_map(|last| {
        let length =
            way_back[last + 1..].iter().position(|earlier| address(*earlier) == address(way_back[last]))?;
        Some(&way_back[last..=last + length])
    });
    let link = |index: &usize| {
        let step = steps[*index];
        Link {
            location: addresses.id(address(*index)),
            opcode: x86::mnemonic(&window.op(&events[*index]).instruction).into(),
            cycles: cycles(step.depth - step.after.map_or(0, |before| steps[before].depth)) as f32,
            loads: step.loads,
            is_forwarded: step.is_forwarded,
        }
    };
    let mut links: Vec<_> =
        round.unwrap_or_default().iter().rev().map(link).filter(|link| link.cycles > 0.0).collect();
    let first = (0..links.len()).min_by_key(|link| addresses.of(links[*link].location)).unwrap_or(0);
    links.rotate_left(first);
    links
}
