//! Cache lines that cores take from each other, and who touches which of their bytes.

use std::collections::BTreeSet;

use rustc_hash::FxHashSet;
use whyslow_profile::{AccessKind, LINE_BYTES, SampleMode};

use super::accesses::{AccessSample, accesses, grouped, mean_latency};
use crate::{Selection, Site};

const SHOWN_USERS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sharing {
    /// Threads use different bytes of the line.
    False,
    /// They use the same bytes.
    True,
    /// The samples are too few to say, or of one thread only.
    Unknown,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ContendedLine<'a> {
    pub address: u64,
    pub data: &'a str,
    /// Those that took the line from a core that had written to it.
    pub contended_samples: u64,
    /// Of those, in cycles.
    pub mean_latency: Option<f64>,
    pub threads: usize,
    pub sharing: Sharing,
    /// In order of offset.
    pub users: Vec<LineUser<'a>>,
}

/// One instruction at one offset in a line.
#[derive(Clone, Debug, PartialEq)]
pub struct LineUser<'a> {
    pub offset: u64,
    pub site: Site<'a>,
    pub kind: Option<AccessKind>,
    pub samples: u64,
    pub contended_samples: u64,
    pub threads: usize,
}

/// The kernel's addresses mean the same in every process.
pub(crate) fn line_of(selection: &Selection, seen: &AccessSample) -> Option<(i32, u64)> {
    let is_kernels = seen.sample.mode == SampleMode::Kernel && (seen.access.address as i64) < 0;
    let owner = if is_kernels { -1 } else { selection.thread(seen.sample.thread).pid };
    (seen.access.address != 0).then_some((owner, seen.access.address / LINE_BYTES * LINE_BYTES))
}

fn threads(seen: &[AccessSample]) -> usize {
    seen.iter().map(|seen| seen.sample.thread).collect::<BTreeSet<_>>().len()
}

fn contended(seen: &[AccessSample]) -> u64 {
    seen.iter().filter(|seen| seen.access.contended).count() as u64
}

/// `seen` are all the samples of one line. An address that one thread had to itself, over enough samples that another
/// would have shown, was contended only because of its neighbours.
pub(crate) fn sharing(seen: &[AccessSample]) -> Sharing {
    const FEWEST_TO_BE_ALONE: usize = 4;
    let by_address = grouped(seen, |seen| Some(seen.access.address));
    let among = |test: fn(&[AccessSample]) -> bool| {
        by_address.values().filter(|group| test(group)).map(|group| contended(group)).sum::<u64>()
    };
    let (shared, alone) = (
        among(|group| threads(group) > 1),
        among(|group| threads(group) == 1 && group.len() >= FEWEST_TO_BE_ALONE),
    );
    match threads(seen) {
        2.. if alone * 2 > contended(seen) => Sharing::False,
        2.. if shared * 2 >= contended(seen) => Sharing::True,
        _ => Sharing::Unknown,
    }
}

/// All the samples of each line on which one of `selected` met contention: the other side may be in any code.
pub(crate) fn samples_by_line<'a>(
    selection: &Selection<'a>,
    selected: &[AccessSample<'a>],
) -> Vec<((i32, u64), Vec<AccessSample<'a>>)> {
    let lines: FxHashSet<_> = selected
        .iter()
        .filter(|seen| seen.access.contended)
        .filter_map(|seen| line_of(selection, seen))
        .collect();
    let on_lines: Vec<_> = accesses(selection)
        .filter(|seen| line_of(selection, seen).is_some_and(|line| lines.contains(&line)))
        .collect();
    grouped(&on_lines, |seen| line_of(selection, seen)).into_iter().collect()
}

pub(super) fn lines<'a>(
    selection: &Selection<'a>,
    selected: &[AccessSample<'a>],
    limit: usize,
) -> Vec<ContendedLine<'a>> {
    let mut lines = samples_by_line(selection, selected);
    lines.sort_by_cached_key(|(_, seen)| std::cmp::Reverse(contended(seen)));
    let user = |group: Vec<AccessSample>| LineUser {
        offset: group[0].access.address % LINE_BYTES,
        site: selection.site(group[0].location),
        kind: group[0].access.kind.map(|_| group[0].access.kind()),
        samples: group.len() as u64,
        contended_samples: contended(&group),
        threads: threads(&group),
    };
    let line = |((_, address), seen): ((i32, u64), Vec<AccessSample<'a>>)| {
        let by_user = grouped(&seen, |seen| Some((seen.access.address, seen.location, seen.access.kind)));
        let mut users: Vec<_> = by_user.into_values().map(user).collect();
        users.sort_by_key(|user| std::cmp::Reverse((user.contended_samples, user.samples)));
        users.truncate(SHOWN_USERS);
        users.sort_by_key(|user| user.offset);
        let taken: Vec<_> = seen.iter().filter(|seen| seen.access.contended).copied().collect();
        ContendedLine {
            address,
            data: &selection.profile.data_names[taken[0].access.data as usize],
            contended_samples: taken.len() as u64,
            mean_latency: mean_latency(&taken),
            threads: threads(&seen),
            sharing: sharing(&seen),
            users,
        }
    };
    lines.into_iter().take(limit).map(line).collect()
}
