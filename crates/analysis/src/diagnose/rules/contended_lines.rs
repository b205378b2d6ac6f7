//! False sharing as hardware samples show it: loads take a line from a core that wrote other bytes of it.

use rustc_hash::FxHashMap;

use crate::diagnose::prelude::*;
use crate::sampled::{AccessSample, Sharing, line_of, samples_by_line, sharing};
use crate::weights::heaviest;

pub fn find<'e, 'a>(evidence: &Evidence<'e, 'a>) -> Vec<Draft<'e, 'a>> {
    let selection = evidence.selection;
    let lines = samples_by_line(selection, evidence.sampled_loads()).into_iter();
    let lines: FxHashMap<_, _> = lines.filter(|(_, seen)| sharing(seen) == Sharing::False).collect();
    let shared_line = |seen: &AccessSample| line_of(selection, seen).filter(|line| lines.contains_key(line));
    let draft = |(cost, loads): (Cost<'e, 'a>, Vec<AccessSample<'a>>)| {
        let (line, _) = heaviest(loads.iter().filter_map(|seen| Some((shared_line(seen)?, seen.latency()))))?;
        let load = loads.iter().find(|seen| shared_line(seen) == Some(line))?;
        let other = lines[&line].iter().find(|seen| {
            seen.sample.thread != load.sample.thread && seen.access.address != load.access.address
        })?;
        let tid = |seen: &AccessSample| selection.thread(seen.sample.thread).tid;
        let facts = [
            format!(
                "{} sampled loads took their line from a core that had just written to it.",
                loads.iter().filter(|seen| seen.access.contended).count()
            ),
            format!(
                "Thread {} uses {:#x} in {}, and thread {} uses bytes only {} away, at {}.",
                tid(load),
                load.access.address,
                selection.profile.data_names[load.access.data as usize],
                tid(other),
                load.access.address.abs_diff(other.access.address),
                evidence.line_words(other.location)
            ),
        ];
        let what = "shares a cache line with another thread that writes other bytes of it";
        Some(cost.explain(Gain::Stall, what, facts, super::false_sharing::ADVICE))
    };
    evidence.waiting_for_loads(|seen| shared_line(seen).is_some()).into_iter().filter_map(draft).collect()
}
