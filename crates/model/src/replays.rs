//! Holds the windows that were replayed on the real core against the model's cycles for the same instructions.

use std::ops::Range;

use rustc_hash::FxHashMap;
use whyslow_isa::trace::Replayed;
use whyslow_profile::{Replay, ReplayedWindow};

use crate::Addresses;
use crate::core::{Core, Ticks, cycles};
use crate::pipeline::{Run, Scenario};
use crate::scenarios::Scenarios;
use crate::window::Window;

#[derive(Default)]
pub struct Replays {
    pub windows: Vec<ReplayedWindow>,
    /// By the op that begins a block.
    pub blocks: FxHashMap<u32, Replay>,
}

/// The cycles in which some events were the next to retire.
fn span(retirements: &[Ticks], events: &Range<usize>) -> f64 {
    cycles(retirements[events.end - 1] - events.start.checked_sub(1).map_or(0, |before| retirements[before]))
}

fn add(sum: &mut Replay, part: &Replay, share: f32, share_of_mispredicts: f32) {
    sum.modelled += share * part.modelled;
    sum.measured += share * part.measured;
    sum.with_mispredicts += share * part.with_mispredicts;
    sum.modelled_mispredicts += share_of_mispredicts * part.modelled_mispredicts;
    sum.measured_mispredicts += share_of_mispredicts * part.measured_mispredicts;
}

impl Replays {
    pub fn new(
        run: &mut Run,
        window: &Window,
        scenarios: &Scenarios,
        replayed: &[Replayed],
        core: &Core,
        addresses: &mut Addresses,
    ) -> Self {
        let mut replays = Self::default();
        if replayed.is_empty() {
            return replays;
        }
        let sibling_share =
            replayed.iter().map(|one| core.sibling_share(one.width)).sum::<f64>() / replayed.len() as f64;
        let warm = Scenario {
            always_hits: true,
            always_predicts: true,
            always_fetches: true,
            is_quick: true,
            ..Scenario::default()
        };
        let warm = run.simulate(window, &core.beside_sibling(sibling_share), warm).retirements();
        let lost = |events: &Range<usize>| {
            (span(&scenarios.cached, events) - span(&scenarios.unstalled, events)).max(0.0)
        };
        for one in replayed {
            let Some(events) = window.events_at(&one.instructions) else { continue };
            let (modelled, modelled_mispredicts) = (span(warm, &events).max(1.0), lost(&events));
            let is_timed = f64::from(u8::from(one.mispredict_cycles.is_some()));
            let whole = Replay {
                modelled: one.warm_cycles.map_or(0.0, |_| modelled) as f32,
                measured: one.warm_cycles.unwrap_or(0.0) as f32,
                with_mispredicts: (is_timed * modelled) as f32,
                modelled_mispredicts: (is_timed * modelled_mispredicts) as f32,
                measured_mispredicts: one.mispredict_cycles.unwrap_or(0.0) as f32,
            };
            let (mut parts, mut start) = (FxHashMap::<u32, [f64; 2]>::default(), events.start);
            for block in window.events[events.clone()].chunk_by(|event, next| event.block == next.block) {
                let (part, own) = (parts.entry(block[0].block).or_default(), start..start + block.len());
                *part = [part[0] + span(warm, &own), part[1] + lost(&own)];
                start = own.end;
            }
            // Where the model sees hardly any mispredicts, it cannot say whose the real ones are.
            let weight = |[warm, lost]: &[f64; 2]| lost + 0.02 * warm;
            let all_weights = parts.values().map(weight).sum::<f64>().max(f64::MIN_POSITIVE);
            for (block, part) in &parts {
                let sum = replays.blocks.entry(*block).or_default();
                add(sum, &whole, (part[0] / modelled) as f32, (weight(part) / all_weights) as f32);
            }
            let hottest = parts.iter().max_by(|a, b| a.1[0].total_cmp(&b.1[0]).then(a.0.cmp(b.0)));
            replays.windows.extend(hottest.map(|(block, _)| ReplayedWindow {
                location: addresses.id(window.ops[*block as usize].instruction.ip()),
                instructions: events.len() as u32,
                cycles: whole,
            }));
        }
        replays
    }
}
