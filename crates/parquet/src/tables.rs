//! Each table's columns, and beside them the cells that fill them.

use std::io;
use std::path::Path;

use parquet::data_type::ByteArray;
use whyslow_analysis::fleet::{Digest, STALL_NODES, WELL_KNOWN_LABELS};

use crate::part::{Cell, Part};

pub(crate) struct Source<'a> {
    pub id: i64,
    pub digest: &'a Digest,
    pub file: &'a Path,
}

pub(crate) struct Table {
    pub name: &'static str,
    pub schema: &'static str,
    pub fill: fn(&Source, &mut Part) -> io::Result<()>,
}

pub(crate) const TABLES: [Table; 3] = [
    Table { name: "profiles", schema: PROFILES, fill: profile },
    Table { name: "functions", schema: FUNCTIONS, fill: functions },
    Table { name: "stacks", schema: STACKS, fill: stacks },
];

/// The last second that the engines can show.
const LATEST_UNIX_S: u64 = 253_402_300_799;

/// When the recording began, if it says so and the engines can show that time.
pub fn started_unix_s(digest: &Digest) -> Option<u64> {
    Some(digest.run.started_unix_s).filter(|at| (1..=LATEST_UNIX_S).contains(at))
}

fn text(text: &str) -> Cell {
    Cell::Text((!text.is_empty()).then(|| text.into()))
}

fn integer(value: u64) -> Cell {
    Cell::Integer(value.try_into().ok())
}

fn list<'a>(texts: impl IntoIterator<Item = &'a String>) -> Cell {
    Cell::List(texts.into_iter().map(|text| text.as_str().into()).collect())
}

const PROFILES: &str = "message profile {
    optional int64 profile_id;
    optional binary host (STRING);
    optional binary service (STRING);
    optional binary version (STRING);
    required group labels (MAP) {
        repeated group key_value { required binary key (STRING); required binary value (STRING); }
    }
    optional binary file (STRING);
    required group command (LIST) { repeated group list { required binary element (STRING); } }
    optional int64 started (TIMESTAMP(MILLIS, true));
    optional binary cpu_model (STRING);
    optional int64 cpus;
    optional binary kernel (STRING);
    optional boolean complete;
    optional double duty_share;
    optional int64 wall_ns;
    optional int64 cpu_ns;
    optional int64 user_ns;
    optional int64 kernel_ns;
    optional int64 samples;
    optional int64 lost_samples;
    optional binary topdown_source (STRING);
    optional double frontend_bound_ns;
    optional double bad_speculation_ns;
    optional double backend_bound_ns;
    optional double retiring_ns;
    optional double unexplained_ns;
    optional double memory_bound_ns;
    optional double core_bound_ns;
}";

fn profile(Source { id, digest, file }: &Source, part: &mut Part) -> io::Result<()> {
    let (run, stalls) = (&digest.run, &digest.stalls);
    let mut cells = vec![Cell::Integer(Some(*id))];
    cells.extend(WELL_KNOWN_LABELS.map(|name| text(run.labels.get(name).map_or("", String::as_str))));
    cells.extend([
        list(run.labels.keys()),
        list(run.labels.values()),
        text(&file.to_string_lossy()),
        list(&run.command),
        Cell::Integer(started_unix_s(digest).map(|at| at as i64 * 1000)),
        text(&run.cpu_model),
        Cell::Integer((run.cpus > 0).then_some(run.cpus.into())),
        text(&run.kernel),
        Cell::Flag(digest.is_complete),
        Cell::Float(run.duty_share),
    ]);
    let times = [digest.wall_ns, digest.cpu_ns(), digest.user_ns, digest.kernel_ns];
    cells.extend(times.into_iter().chain([digest.samples(), digest.lost_samples]).map(integer));
    cells.push(text(stalls.source().unwrap_or_default()));
    cells.extend(
        STALL_NODES.map(|node| Cell::Float(stalls.share(node).map(|share| share * stalls.covered_ns()))),
    );
    part.add_row(cells)
}

const FUNCTIONS: &str = "message function {
    optional int64 profile_id;
    optional binary name (STRING);
    optional binary module (STRING);
    optional int64 self_ns;
    optional int64 total_ns;
}";

fn functions(Source { id, digest, .. }: &Source, part: &mut Part) -> io::Result<()> {
    digest.functions.iter().filter(|function| function.total_ns > 0).try_for_each(|function| {
        part.add_row([
            Cell::Integer(Some(*id)),
            text(&function.name.function),
            text(&function.name.module),
            integer(function.self_ns),
            integer(function.total_ns),
        ])
    })
}

const STACKS: &str = "message stack {
    optional int64 profile_id;
    optional binary process (STRING);
    optional binary thread (STRING);
    optional binary name (STRING);
    optional binary module (STRING);
    required group stack (LIST) { repeated group list { required binary element (STRING); } }
    optional boolean truncated;
    optional binary overhead (STRING);
    optional int64 cpu_ns;
    optional int64 samples;
}";

fn stacks(Source { id, digest, .. }: &Source, part: &mut Part) -> io::Result<()> {
    let names =
        Vec::from_iter(digest.functions.iter().map(|function| ByteArray::from(&*function.name.function)));
    digest.stacks.iter().try_for_each(|stack| {
        part.add_row([
            Cell::Integer(Some(*id)),
            text(&stack.process),
            text(&stack.thread),
            Cell::Text(Some(names[stack.frames[0] as usize].clone())),
            text(&digest.leaf(stack).module),
            Cell::List(stack.frames.iter().map(|frame| names[*frame as usize].clone()).collect()),
            Cell::Flag(stack.truncated),
            text(stack.overhead.map_or("", |overhead| overhead.name())),
            integer(stack.cpu_ns),
            integer(stack.samples),
        ])
    })
}
