//! Adds digests up, one at a time.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use super::tallies::{Tallies, Tally};
use super::{BreakdownSum, Digest, Dimension, Group, Name, Overhead, WELL_KNOWN_LABELS};
use crate::format::{percent, whole_percent};
use crate::{FEW_SAMPLES, share};

/// For the functions, and again for the groups.
const TABLE_BYTES: usize = 192 << 20;
const NOTABLE_SHARE: f64 = 0.05;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct MergedFunction {
    pub self_ns: u64,
    pub total_ns: u64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct GroupRow {
    pub cpu_ns: u64,
    pub samples: u64,
    pub profiles: u64,
    /// In the order of `Overhead::ALL`.
    pub overhead_ns: [u64; Overhead::ALL.len()],
    /// Known only for a group of whole profiles.
    pub stalls: BreakdownSum,
    /// The number of the last profile that added to it.
    counted_in: u64,
}

/// Lists come largest first.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Fleet {
    pub whole: GroupRow,
    pub user_ns: u64,
    pub wall_ns: u64,
    pub paused_ns: u64,
    pub lost_samples: u64,
    pub truncated_stacks: u64,
    /// When the first and the last profile began, in seconds since 1970.
    pub started: Option<RangeInclusive<u64>>,
    /// The values of each well-known label, and the models of CPU.
    pub variety: Vec<(Dimension, BTreeSet<Group>)>,
    pub functions: Vec<(Name, MergedFunction)>,
    pub keys: Vec<Dimension>,
    pub rows: Vec<(Vec<Group>, GroupRow)>,
    pub warnings: Vec<String>,
}

pub struct Merge {
    fleet: Fleet,
    functions: Tallies<Name, MergedFunction>,
    rows: Tallies<Vec<Group>, GroupRow>,
    unnamed_ns: u64,
    cut_profiles: u64,
    /// The profiles of `whyslow calls`, which do not sample.
    exact_profiles: u64,
    not_added: BTreeSet<&'static str>,
    /// The least and the most of the time that continuous recorders covered.
    duty: Option<(f64, f64)>,
}

impl Tally for MergedFunction {
    fn weight_ns(&self) -> u64 {
        self.total_ns
    }
}

impl Tally for GroupRow {
    fn weight_ns(&self) -> u64 {
        self.cpu_ns
    }
}

impl GroupRow {
    fn add(&mut self, stack: &super::StackTime) {
        self.cpu_ns += stack.cpu_ns;
        self.samples += stack.samples;
        stack.overhead.into_iter().for_each(|overhead| self.overhead_ns[overhead as usize] += stack.cpu_ns);
    }

    fn add_profile(&mut self, digest: &Digest) {
        digest.stacks.iter().for_each(|stack| self.add(stack));
        self.profiles += 1;
        self.stalls.add(&digest.stalls);
    }

    /// Of this group's CPU time.
    pub fn overhead_share(&self, overhead: Overhead) -> f64 {
        share(self.overhead_ns[overhead as usize], self.cpu_ns)
    }
}

impl Fleet {
    /// Of all CPU time.
    pub fn share(&self, ns: u64) -> f64 {
        share(ns, self.whole.cpu_ns)
    }
}

fn text_bytes(groups: &[Group]) -> usize {
    groups
        .iter()
        .map(|group| size_of::<Group>() + if let Group::Text(text) = group { text.len() } else { 0 })
        .sum()
}

impl Merge {
    pub fn new(keys: &[Dimension]) -> Self {
        let varied = WELL_KNOWN_LABELS.map(|name| Dimension::Label(name.into())).into_iter();
        let variety = varied.chain([Dimension::CpuModel]).map(|key| (key, BTreeSet::new())).collect();
        Self {
            fleet: Fleet { keys: keys.to_vec(), variety, ..Fleet::default() },
            functions: Tallies::new(TABLE_BYTES),
            rows: Tallies::new(TABLE_BYTES),
            unnamed_ns: 0,
            cut_profiles: 0,
            exact_profiles: 0,
            not_added: BTreeSet::new(),
            duty: None,
        }
    }

    pub fn add(&mut self, digest: &Digest) {
        let (fleet, run) = (&mut self.fleet, &digest.run);
        fleet.whole.add_profile(digest);
        fleet.user_ns += digest.user_ns;
        fleet.wall_ns = fleet.wall_ns.saturating_add(digest.wall_ns);
        fleet.paused_ns = fleet.paused_ns.saturating_add(digest.paused_ns);
        fleet.lost_samples = fleet.lost_samples.saturating_add(digest.lost_samples);
        fleet.truncated_stacks +=
            digest.stacks.iter().map(|stack| stack.samples * u64::from(stack.truncated)).sum::<u64>();
        if let at @ 1.. = run.started_unix_s {
            let (first, last) = fleet.started.take().map_or((at, at), RangeInclusive::into_inner);
            fleet.started = Some(first.min(at)..=last.max(at));
        }
        for (key, values) in &mut fleet.variety {
            values.extend(key.of_run(run).filter(|value| *value != Group::Unknown));
        }
        self.unnamed_ns += digest.unnamed_ns;
        self.cut_profiles += u64::from(!digest.is_complete);
        self.exact_profiles += u64::from(digest.has_calls);
        self.not_added.extend(digest.has_calls.then_some("call counts"));
        self.not_added.extend(digest.has_regions.then_some("marked regions"));
        self.not_added.extend(digest.has_monitor.then_some("the system monitor"));
        if let Some(duty) = run.duty_share {
            self.duty =
                Some(self.duty.map_or((duty, duty), |(least, most)| (least.min(duty), most.max(duty))));
        }
        for function in digest.functions.iter().filter(|function| function.total_ns > 0) {
            let name = &function.name;
            let sum = self.functions.of(name.clone(), name.function.len() + name.module.len());
            sum.self_ns += function.self_ns;
            sum.total_ns += function.total_ns;
        }
        if !self.fleet.keys.is_empty() {
            self.add_to_groups(digest);
        }
    }

    fn add_to_groups(&mut self, digest: &Digest) {
        let (keys, number) = (&self.fleet.keys, self.fleet.whole.profiles);
        let of_run = Vec::from_iter(keys.iter().map(|key| key.of_run(&digest.run)));
        if let Some(groups) = of_run.iter().cloned().collect::<Option<Vec<_>>>() {
            let bytes = text_bytes(&groups);
            return self.rows.of(groups, bytes).add_profile(digest);
        }
        for stack in &digest.stacks {
            let group = |(key, known): (&Dimension, &Option<Group>)| {
                known.clone().unwrap_or_else(|| key.of_stack(digest, stack))
            };
            let groups = Vec::from_iter(keys.iter().zip(&of_run).map(group));
            let bytes = text_bytes(&groups);
            let row = self.rows.of(groups, bytes);
            row.add(stack);
            row.profiles += u64::from(std::mem::replace(&mut row.counted_in, number) != number);
        }
    }

    pub fn finish(self) -> Fleet {
        let warnings = self.warnings();
        let mut functions = Vec::from_iter(self.functions.into_entries());
        let order = |sum: &MergedFunction| Reverse((sum.self_ns, sum.total_ns));
        functions.sort_by(|a, b| (order(&a.1), &a.0).cmp(&(order(&b.1), &b.0)));
        let mut rows = Vec::from_iter(self.rows.into_entries());
        rows.sort_by(|a, b| (b.1.cpu_ns, &a.0).cmp(&(a.1.cpu_ns, &b.0)));
        Fleet { functions, rows, warnings, ..self.fleet }
    }

    fn warnings(&self) -> Vec<String> {
        let (fleet, mut warnings) = (&self.fleet, Vec::new());
        let mut warn = |applies: bool, warning: String| warnings.extend(applies.then_some(warning));
        let samples = fleet.whole.samples;
        warn(
            samples < FEW_SAMPLES && self.exact_profiles < fleet.whole.profiles,
            format!("Too few samples ({samples}) to say where CPU time goes."),
        );
        warn(self.cut_profiles > 0, format!("{} of the profiles are cut short.", self.cut_profiles));
        warn(fleet.lost_samples > 0, format!("{} samples were lost. Use a lower -F.", fleet.lost_samples));
        let cut = share(fleet.truncated_stacks, samples);
        warn(
            cut > NOTABLE_SHARE,
            format!(
                "{} of the stacks are cut short, so the totals of outer callers are too low.",
                whole_percent(cut)
            ),
        );
        let unnamed = fleet.share(self.unnamed_ns);
        warn(
            unnamed > NOTABLE_SHARE,
            format!(
                "{} of the time is in code with no symbols, which may hide overheads.",
                whole_percent(unnamed)
            ),
        );
        let (least, most) = self.duty.unwrap_or_default();
        warn(
            most > least * (1.0 + NOTABLE_SHARE),
            format!(
                "The recorders covered from {} to {} of their time, so some weigh more than their load.",
                percent(least),
                percent(most)
            ),
        );
        let error_ns = self.functions.error_ns.max(self.rows.error_ns);
        warn(
            error_ns > 0,
            format!(
                "There were too many rows to keep: light ones are missing, and any may be up to {:.3} s too low.",
                error_ns as f64 / 1e9
            ),
        );
        let not_added = Vec::from_iter(self.not_added.iter().copied()).join(", ");
        warn(!not_added.is_empty(), format!("Left to each profile's own report: {not_added}."));
        warnings
    }
}
