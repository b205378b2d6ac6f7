//! CPU time grouped by any mix of keys.

use std::str::FromStr;

use rustc_hash::FxHashMap;
use whyslow_profile::{LocationId, Sample};

use crate::{Selection, SourcePosition, share};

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
    pub cpu_ns: u64,
    pub share: f64,
    pub samples: u64,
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
            Key::Cpu if sample.inferred => Value::Unknown,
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
    let mut groups = FxHashMap::<Vec<Value>, (u64, u64)>::default();
    for sample in selection.samples.iter().filter(|sample| sample.weight_ns > 0) {
        let Some(leaf) = selection.profile.stack(sample.stack).next() else { continue };
        let (cpu_ns, samples) =
            groups.entry(keys.iter().map(|key| value(key, sample, leaf)).collect()).or_default();
        *cpu_ns += sample.weight_ns;
        *samples += u64::from(!sample.inferred);
    }
    let mut rows: Vec<_> = groups
        .into_iter()
        .map(|(values, (cpu_ns, samples))| TableRow {
            values,
            cpu_ns,
            share: share(cpu_ns, selection.total_ns),
            samples,
        })
        .collect();
    rows.sort_by(|a, b| b.cpu_ns.cmp(&a.cpu_ns).then_with(|| a.values.cmp(&b.values)));
    Table { keys: keys.to_vec(), rows }
}
