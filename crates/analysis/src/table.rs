//! CPU time and events grouped by any mix of keys.

use std::str::FromStr;

use rustc_hash::FxHashMap;
use whyslow_profile::{EventSample, LocationId, Sample};

use crate::sampled::Columns;
use crate::{EventFigures, Selection, SourcePosition, share};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key {
    Process,
    Thread,
    Cpu,
    Module,
    Function,
    Line,
    Address,
}

impl Key {
    /// Each key, its name, and perf's names for it.
    const NAMES: [(Self, &str, &[&str]); 7] = [
        (Self::Process, "process", &["comm"]),
        (Self::Thread, "thread", &["tid", "pid"]),
        (Self::Cpu, "cpu", &[]),
        (Self::Module, "module", &["dso"]),
        (Self::Function, "function", &["sym", "symbol"]),
        (Self::Line, "line", &["srcline"]),
        (Self::Address, "address", &["addr"]),
    ];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize].1
    }
}

impl FromStr for Key {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim().to_lowercase();
        let found = Self::NAMES.iter().find(|(_, name, others)| *name == text || others.contains(&&*text));
        found
            .map(|(key, ..)| *key)
            .ok_or_else(|| format!("the keys are {}", Self::NAMES.map(|(_, name, _)| name).join(", ")))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Value<'a> {
    /// A process or a thread.
    Task {
        id: i32,
        name: &'a str,
    },
    Cpu(u32),
    Module(&'a str),
    /// The id keeps apart functions that share a name.
    Function {
        name: &'a str,
        id: u32,
    },
    Line(SourcePosition<'a>),
    Address {
        module: &'a str,
        address: u64,
    },
    Unknown,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TableRow<'a> {
    pub values: Vec<Value<'a>>,
    /// `None` if shares are of an event that is no clock.
    pub cpu_ns: Option<u64>,
    pub share: f64,
    pub samples: u64,
    pub events: EventFigures<'a>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Table<'a> {
    pub keys: Vec<Key>,
    pub rows: Vec<TableRow<'a>>,
}

/// With `split_inlined`, the function and line are the innermost inlined ones.
pub fn table<'a>(selection: &Selection<'a>, keys: &[Key], split_inlined: bool) -> Table<'a> {
    let value = |key: &Key, sample: &Sample, leaf: LocationId| {
        let (thread, frames) =
            (selection.thread(sample.thread), &selection.profile.frames[leaf as usize][..]);
        let frames = if split_inlined { &frames[..1] } else { frames };
        let function = frames[frames.len() - 1].function;
        match key {
            Key::Process => Value::Task { id: thread.pid, name: &thread.process_name },
            Key::Thread => Value::Task { id: thread.tid, name: &thread.name },
            Key::Cpu if sample.inferred || sample.cpu == EventSample::UNKNOWN_CPU => Value::Unknown,
            Key::Cpu => Value::Cpu(sample.cpu),
            Key::Module => Value::Module(selection.module_name(function)),
            Key::Function => Value::Function { name: &selection.function(function).name, id: function },
            Key::Line => selection
                .own_frame(frames)
                .and_then(|frame| selection.position(frame))
                .map_or(Value::Unknown, Value::Line),
            Key::Address => Value::Address {
                module: selection.module_name(function),
                address: selection.profile.locations[leaf as usize].address,
            },
        }
    };
    // Samples are many, and few of them differ in what the keys look at.
    let has = |wanted: &[Key]| keys.iter().any(|key| wanted.contains(key));
    let (by_thread, by_cpu) = (has(&[Key::Process, Key::Thread]), has(&[Key::Cpu]));
    let (mut known, mut ids) = (FxHashMap::default(), FxHashMap::<Vec<Value>, usize>::default());
    let mut group_of = |sample: &Sample, leaf: LocationId| {
        let gist =
            (leaf, by_thread.then_some(sample.thread), by_cpu.then_some((sample.cpu, sample.inferred)));
        *known.entry(gist).or_insert_with(|| {
            let next = ids.len();
            *ids.entry(keys.iter().map(|key| value(key, sample, leaf)).collect()).or_insert(next)
        })
    };
    let mut weights = FxHashMap::<usize, (u64, u64)>::default();
    for (sample, count) in selection.counted_samples().filter(|(sample, _)| sample.weight_ns > 0) {
        let Some(leaf) = selection.profile.stack(sample.stack).next() else { continue };
        let (weight, samples) = weights.entry(group_of(sample, leaf)).or_default();
        *weight += sample.weight_ns;
        *samples += if sample.inferred { 0 } else { count };
    }
    let columns = Columns::new(selection);
    let events =
        columns.as_ref().map(|columns| columns.tally_each(|sample, leaf| group_of(&sample.weighed(), leaf)));
    let row = |(values, group): (Vec<Value<'a>>, usize)| {
        let (weight, samples) = weights.get(&group).copied().unwrap_or_default();
        let figures = columns
            .as_ref()
            .zip(events.as_ref())
            .map(|(columns, events)| columns.figures(events.get(&group)));
        TableRow {
            values,
            cpu_ns: selection.weighs_time().then_some(weight),
            share: share(weight, selection.total_ns),
            samples,
            events: figures.unwrap_or_default(),
        }
    };
    let mut rows: Vec<_> = ids.into_iter().map(row).collect();
    rows.sort_by(|a, b| b.share.total_cmp(&a.share).then_with(|| a.values.cmp(&b.values)));
    Table { keys: keys.to_vec(), rows }
}
