//! Time by function, with each one's hottest line and main caller.

use rustc_hash::FxHashMap;
use whyslow_profile::{Frame, FunctionId};

use crate::ratio::interval;
use crate::sampled::Columns;
use crate::{EventFigures, Selection, SourcePosition, Throughput, heaviest_first, share};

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
    /// The last stack that added to `total_ns`, so that recursion adds once.
    counted_in: Option<usize>,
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
    let mut tallies: FxHashMap<FunctionId, Tally> = FxHashMap::default();
    for (index, &((stack, _), weight_ns)) in selection.stacks.iter().enumerate() {
        let rows = || {
            selection
                .locations(stack)
                .flat_map(|frames| frames.chunks(if split_inlined { 1 } else { frames.len() }))
        };
        let owner = |frames: &[Frame]| frames[frames.len() - 1].function;
        for function in rows().map(owner) {
            let tally = tallies.entry(function).or_default();
            if tally.counted_in.replace(index) != Some(index) {
                tally.total_ns += weight_ns;
            }
        }
        let Some(frames) = rows().next() else { continue };
        let leaf = owner(frames);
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
        let caller = if selection.is_kernel(leaf) {
            selection.own_place(stack).map(|place| place.function)
        } else {
            rows().map(owner).find(|caller| *caller != leaf).map(name)
        };
        if let Some(caller) = caller {
            *tally.callers.entry(caller).or_default() += weight_ns;
        }
    }
    let columns = Columns::new(selection);
    let owner = |leaf: u32| {
        let frames = &selection.profile.frames[leaf as usize];
        if split_inlined { frames.first() } else { frames.last() }.map(|frame| frame.function)
    };
    let events = columns.as_ref().map(|columns| columns.tally(|pool| owner(pool.leaf))).unwrap_or_default();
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
