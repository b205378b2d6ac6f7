//! Time by function, with each one's hottest line and main caller.

use rustc_hash::FxHashMap;
use whyslow_profile::{FunctionId, LocationId};

use crate::ratio::interval;
use crate::sampled::Columns;
use crate::{EventFigures, Selection, SourcePosition, Throughput, heaviest_first, share, stacks};

#[derive(Clone, Debug, PartialEq)]
pub struct FunctionRow<'a> {
    pub(crate) id: FunctionId,
    pub name: &'a str,
    pub module: &'a str,
    pub self_share: f64,
    /// Where `self_share` lies with 95% confidence.
    pub self_interval: (f64, f64),
    /// With everything that it calls.
    pub total_share: f64,
    pub hottest_line: Option<HotLine<'a>>,
    /// For kernel code, the user's function that caused it.
    pub main_caller: Option<&'a str>,
    /// The functions inlined into this one, and the share of all time in each.
    pub inlined: Vec<(&'a str, f64)>,
    pub throughput: Option<Throughput>,
    /// Of its own code.
    pub events: EventFigures<'a>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct HotLine<'a> {
    pub position: SourcePosition<'a>,
    /// The inlined function that the line is in, if any.
    pub inlined: Option<&'a str>,
    pub share: f64,
}

#[derive(Default)]
struct Tally<'a> {
    self_ns: u64,
    total_ns: u64,
    lines: FxHashMap<(SourcePosition<'a>, Option<&'a str>), u64>,
    callers: FxHashMap<&'a str, u64>,
    inlined: FxHashMap<&'a str, u64>,
}

/// Functions as they were compiled, by their own time. With `split_inlined`, an inlined function gets a row too.
pub(crate) fn functions<'a>(
    selection: &Selection<'a>,
    split_inlined: bool,
    effective_samples: f64,
) -> Vec<FunctionRow<'a>> {
    let name = |function: FunctionId| selection.function(function).name.as_str();
    let profile = selection.profile;
    let owners = |location: LocationId| {
        let all = if split_inlined { &profile.frames[location as usize][..] } else { &[] };
        all.iter()
            .map(|frame| frame.function)
            .chain((!split_inlined).then(|| selection.function_at(location)))
    };
    let weights = || selection.stacks.iter().map(|((stack, _), weight_ns)| (*stack, *weight_ns));
    let totals = stacks::totals(profile, weights(), profile.functions.len(), owners);
    let seen = (0..).zip(totals).filter(|(_, total_ns)| *total_ns > 0);
    let mut tallies: FxHashMap<FunctionId, Tally> =
        seen.map(|(function, total_ns)| (function, Tally { total_ns, ..Tally::default() })).collect();
    let (mut by_location, mut by_caller) = (vec![0; profile.locations.len()], FxHashMap::<_, u64>::default());
    for (stack, weight_ns) in weights() {
        // A runtime's work is its script's own, as the language's profilers have it.
        let stack = selection.in_runtime(stack).filter(|_| selection.has_all_code()).unwrap_or(stack);
        let Some(location) = profile.stack(stack).next() else { continue };
        let Some(leaf) = owners(location).next() else { continue };
        by_location[location as usize] += weight_ns;
        let caller = if selection.is_kernel(leaf) {
            selection.own_line(stack).map(|line| line.function)
        } else {
            profile.stack(stack).flat_map(owners).find(|caller| *caller != leaf)
        };
        caller.into_iter().for_each(|caller| *by_caller.entry((leaf, caller)).or_default() += weight_ns);
    }
    for ((leaf, caller), weight_ns) in by_caller {
        let caller = if selection.is_kernel(leaf) { selection.place_name(caller) } else { name(caller) };
        *tallies.entry(leaf).or_default().callers.entry(caller).or_default() += weight_ns;
    }
    for (frames, weight_ns) in profile.frames.iter().zip(by_location).filter(|(_, weight_ns)| *weight_ns > 0)
    {
        let frames = if split_inlined { &frames[..1] } else { frames };
        let leaf = frames[frames.len() - 1].function;
        let tally = tallies.entry(leaf).or_default();
        tally.self_ns += weight_ns;
        if let Some(frame) = selection.own_frame(frames)
            && let Some(position) = selection.position(frame)
        {
            *tally
                .lines
                .entry((position, (frame.function != leaf).then(|| name(frame.function))))
                .or_default() += weight_ns;
        }
        if frames.len() > 1 {
            *tally.inlined.entry(name(frames[0].function)).or_default() += weight_ns;
        }
    }
    let columns = Columns::new(selection);
    let events =
        columns.as_ref().map(|columns| columns.tally(|pool| owners(pool.leaf).next())).unwrap_or_default();
    // A function can have samples of other events and none of the one that ranks it.
    for function in events.keys() {
        tallies.entry(*function).or_default();
    }
    let mut tallies: Vec<_> = tallies.into_iter().collect();
    tallies.sort_by_key(|(function, tally)| {
        (std::cmp::Reverse((tally.self_ns, tally.total_ns)), name(*function), *function)
    });
    let of_all = |weight_ns: u64| share(weight_ns, selection.total_ns);
    let row = |(function, tally): (FunctionId, Tally<'a>)| FunctionRow {
        id: function,
        throughput: None,
        events: columns.as_ref().map(|columns| columns.figures(events.get(&function))).unwrap_or_default(),
        name: name(function),
        module: selection.module_name(function),
        self_share: of_all(tally.self_ns),
        self_interval: interval(of_all(tally.self_ns), effective_samples),
        total_share: of_all(tally.total_ns),
        hottest_line: heaviest_first(tally.lines)
            .into_iter()
            .next()
            .map(|((position, inlined), weight_ns)| HotLine { position, inlined, share: of_all(weight_ns) }),
        main_caller: heaviest_first(tally.callers).first().map(|(caller, _)| *caller),
        inlined: heaviest_first(tally.inlined)
            .into_iter()
            .map(|(name, weight_ns)| (name, of_all(weight_ns)))
            .collect(),
    };
    tallies.into_iter().map(row).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Filter;
    use crate::test_profile::profile;

    #[test]
    fn recursion_counts_once_and_is_not_its_own_caller() {
        let profile = profile(&[
            ("main sort sort sort", 50),
            ("main load libc.so.6:read [kernel]:copy", 30),
            ("main tidy sort", 20),
        ]);
        let filter = Filter::default();
        let rows = functions(&Selection::new(&profile, &filter), false, 100.0);
        let rows: Vec<_> =
            rows.iter().map(|row| (row.name, row.self_share, row.total_share, row.main_caller)).collect();
        assert_eq!(
            rows[..3],
            [("sort", 0.7, 0.7, Some("main")), ("copy", 0.3, 0.3, Some("load")), ("main", 0.0, 1.0, None)]
        );
    }
}
