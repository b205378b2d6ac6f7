//! pprof's `profile.proto`, with one sample type for each measure.

use std::collections::BTreeMap;

use prost::Message;
use whyslow_analysis::{Measure, Selection};
use whyslow_profile::{Frame, LocationId, Profile};

use crate::{Distinct, gzip, hex};

#[derive(Message)]
struct Pprof {
    #[prost(message, repeated, tag = "1")]
    sample_types: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Sample>,
    #[prost(message, repeated, tag = "3")]
    mappings: Vec<Mapping>,
    #[prost(message, repeated, tag = "4")]
    locations: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    functions: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    strings: Vec<String>,
    #[prost(uint64, tag = "9")]
    time_ns: u64,
    #[prost(uint64, tag = "10")]
    duration_ns: u64,
    #[prost(message, optional, tag = "11")]
    period_type: Option<ValueType>,
    #[prost(uint64, tag = "12")]
    period: u64,
    #[prost(uint64, repeated, tag = "13")]
    comments: Vec<u64>,
    #[prost(uint64, tag = "14")]
    default_sample_type: u64,
}

#[derive(Clone, Copy, Message)]
struct ValueType {
    #[prost(uint64, tag = "1")]
    name: u64,
    #[prost(uint64, tag = "2")]
    unit: u64,
}

#[derive(Message)]
struct Sample {
    /// Innermost first.
    #[prost(uint64, repeated, tag = "1")]
    locations: Vec<u64>,
    #[prost(uint64, repeated, tag = "2")]
    values: Vec<u64>,
    #[prost(message, repeated, tag = "3")]
    labels: Vec<Label>,
}

#[derive(Clone, Message)]
struct Label {
    #[prost(uint64, tag = "1")]
    key: u64,
    #[prost(uint64, tag = "2")]
    text: u64,
}

#[derive(Message)]
struct Mapping {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "3")]
    limit: u64,
    #[prost(uint64, tag = "5")]
    path: u64,
    #[prost(uint64, tag = "6")]
    build_id: u64,
    /// These keep pprof from looking for the binary to name things again.
    #[prost(bool, tag = "7")]
    has_functions: bool,
    #[prost(bool, tag = "8")]
    has_files: bool,
    #[prost(bool, tag = "9")]
    has_lines: bool,
    #[prost(bool, tag = "10")]
    has_inlined_frames: bool,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    mapping: u64,
    #[prost(uint64, tag = "3")]
    address: u64,
    /// Innermost first.
    #[prost(message, repeated, tag = "4")]
    lines: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function: u64,
    #[prost(uint64, tag = "2")]
    line: u64,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    name: u64,
    #[prost(uint64, tag = "4")]
    file: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Place {
    Code(LocationId),
    /// A frame that is no code, by its name's place among the strings.
    Label(u64),
}

/// Ids count from 1, and string 0 is the empty one.
struct Builder<'a> {
    profile: &'a Profile,
    out: Pprof,
    strings: Distinct<String>,
    /// Their names and files.
    functions: Distinct<(u64, u64)>,
    locations: Distinct<Place>,
}

impl Builder<'_> {
    fn string(&mut self, text: &str) -> u64 {
        self.strings.get_index_of(text).unwrap_or_else(|| self.strings.insert_full(text.into()).0) as u64
    }

    fn function(&mut self, name: u64, file: u64) -> u64 {
        self.functions.insert_full((name, file)).0 as u64 + 1
    }

    fn line(&mut self, frame: &Frame) -> Line {
        let profile = self.profile;
        let name = self.string(&profile.functions[frame.function as usize].name);
        let file = frame.file.map_or(0, |file| self.string(&profile.files[file as usize]));
        Line { function: self.function(name, file), line: frame.line.into() }
    }

    fn location(&mut self, place: Place) -> u64 {
        let (index, is_new) = self.locations.insert_full(place);
        let (id, profile) = (index as u64 + 1, self.profile);
        if !is_new {
            return id;
        }
        let location = match place {
            Place::Code(location) => {
                let whyslow_profile::Location { module, address } = profile.locations[location as usize];
                let mapping = &mut self.out.mappings[module as usize];
                mapping.limit = mapping.limit.max(address.saturating_add(1));
                let lines = profile.frames[location as usize].iter().map(|frame| self.line(frame)).collect();
                Location { id, mapping: u64::from(module) + 1, address, lines }
            }
            Place::Label(name) => {
                let lines = vec![Line { function: self.function(name, 0), line: 0 }];
                Location { id, lines, ..Location::default() }
            }
        };
        self.out.locations.push(location);
        id
    }

    fn label_location(&mut self, name: &str) -> u64 {
        let name = self.string(name);
        self.location(Place::Label(name))
    }

    fn describe(&mut self, measures: &[Measure], shown: &Measure) {
        let profile = self.profile;
        self.string("");
        for measure in measures {
            let unit = if measure.is_time() {
                "nanoseconds"
            } else if measure.is_bytes() {
                "bytes"
            } else {
                "count"
            };
            let kind = ValueType { name: self.string(measure.name()), unit: self.string(unit) };
            self.out.sample_types.push(kind);
        }
        for (id, module) in (1..).zip(&profile.modules) {
            let mapping = Mapping {
                id,
                limit: 0,
                path: self.string(if module.path.is_empty() { &module.name } else { &module.path }),
                build_id: self.string(&hex(&module.build_id)),
                has_functions: true,
                has_files: true,
                has_lines: true,
                has_inlined_frames: true,
            };
            self.out.mappings.push(mapping);
        }
        self.out.default_sample_type = self.string(shown.name());
        self.out.comments = vec![self.string(&profile.run.command.join(" "))];
        self.out.time_ns = profile.run.started_unix_s.saturating_mul(1_000_000_000);
        self.out.duration_ns = profile.totals.wall_ns;
        self.out.period_type = self.out.sample_types.first().copied();
        self.out.period = if measures[0].is_time() { profile.run.period_ns } else { 0 };
    }
}

/// Gzipped, as pprof writes it. Viewers open at `shown`, which is one of `measures`.
pub fn pprof(selection: &Selection, measures: &[Measure], shown: &Measure) -> Vec<u8> {
    let profile = selection.profile();
    let (out, strings, functions, locations) = Default::default();
    let mut builder = Builder { profile, out, strings, functions, locations };
    builder.describe(measures, shown);
    let mut sums = BTreeMap::<_, Vec<u64>>::new();
    for (column, measure) in measures.iter().enumerate() {
        for weight in &measure.weights {
            let key = (weight.thread, weight.stack, weight.truncated, weight.wait_label());
            let sum = &mut sums.entry(key).or_insert_with(|| vec![0; measures.len()])[column];
            *sum = sum.saturating_add(weight.amount);
        }
    }
    let (mut ids, mut labels) = (vec![None; profile.locations.len()], vec![None; profile.threads.len()]);
    for ((thread, stack, truncated, wait), values) in sums {
        let mut locations = Vec::from_iter(wait.map(|label| builder.label_location(&label)));
        locations.extend(profile.stack(stack).map(|location| {
            *ids[location as usize].get_or_insert_with(|| builder.location(Place::Code(location)))
        }));
        locations.extend(truncated.then(|| builder.label_location("[stack cut]")));
        let labels = labels[thread as usize].get_or_insert_with(|| {
            let thread = &profile.threads[thread as usize];
            let (tid, pid) = (thread.tid.to_string(), thread.pid.to_string());
            [("thread", &thread.name), ("tid", &tid), ("process", &thread.process_name), ("pid", &pid)]
                .map(|(key, text)| Label { key: builder.string(key), text: builder.string(text) })
        });
        builder.out.samples.push(Sample { locations, values, labels: labels.to_vec() });
    }
    // pprof takes the first mapping for the program's own.
    let is_program = |mapping: &Mapping| {
        let name = &profile.modules[mapping.id as usize - 1].name;
        profile
            .threads
            .iter()
            .any(|thread| !thread.process_name.is_empty() && name.starts_with(&thread.process_name))
    };
    builder.out.mappings.retain(|mapping| mapping.limit > 0);
    builder.out.mappings.sort_by_cached_key(|mapping| !is_program(mapping));
    builder.out.functions =
        (1..).zip(builder.functions).map(|(id, (name, file))| Function { id, name, file }).collect();
    builder.out.strings = builder.strings.into_iter().collect();
    gzip(&builder.out.encode_to_vec())
}
