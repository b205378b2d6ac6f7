//! The JSON that scripts read. Keys are added, and never renamed or dropped; `docs/json.md` lists them.

mod bench;
mod brief;
mod calls;
pub(crate) mod diff;
mod events;
mod fleet;
mod loops;
mod memory;
mod objects;
mod places;
pub(crate) mod report;
pub(crate) mod system;
pub(crate) mod topdown;
mod traces;

pub use bench::{bench, history};
pub use brief::brief;
use events::EventFigures;
pub use fleet::fleet;
use memory::Access;
use places::Position;
use report::RunReport;
pub(crate) use report::missing_core_figures;
use serde_json::{Value as Json, json};
use topdown::TopDown;
pub(crate) use traces::Estimate;
use traces::Throughput;
use whyslow_analysis::diff::Diff;
use whyslow_analysis::{
    AnnotatedInstruction, Annotation, Listing, Loop, Overview, Table, TableRow, TraceView, Tree, TreeKind,
    Value,
};

use crate::views::{hex, list, merged, seconds};

const SCHEMA: u32 = 1;

pub fn report(
    overview: &Overview,
    table: Option<&Table>,
    tree: Option<&Tree>,
    view: Option<&TraceView>,
) -> Json {
    let mut report = json!(RunReport::new(overview, view, false));
    if let Some(table) = table {
        report["by"] = table.keys.iter().map(|key| key.name()).collect();
        report["rows"] = table.rows.iter().map(|row| table_row(table, row)).collect();
    }
    tree.into_iter().for_each(|tree| add_tree(&mut report, tree));
    if let Some((key, value)) = view.and_then(traces::view) {
        report[key] = value;
    }
    report
}

/// The report, with every point of the monitor's series.
pub fn report_over_time(overview: &Overview) -> Json {
    json!(RunReport::new(overview, None, true))
}

pub fn diff(diff: &Diff) -> Json {
    json!(diff::DiffReport::new(diff))
}

fn add_tree(report: &mut Json, tree: &Tree) {
    let key = match tree.kind {
        TreeKind::Whole => "tree",
        TreeKind::Callers(_) => "callers",
        TreeKind::Callees(_) => "callees",
    };
    let nodes = tree.nodes.iter().map(|node| {
        json!({"depth": node.depth, "name": node.name, "module": node.module, "inlined": node.inlined,
                "recursive": node.recursive, "total_share": node.total_share, "self_share": node.self_share})
    });
    report[key] = nodes.collect();
}

fn table_row(table: &Table, row: &TableRow) -> Json {
    let value = |value: &Value| match value {
        Value::Task { id, name } => json!({"id": id, "name": name}),
        Value::Cpu(cpu) => json!(cpu),
        Value::Module(name) | Value::Function { name, .. } => json!(name),
        Value::Line(position) => json!(Position::new(Some(position))),
        Value::Address { module, address } => json!({"module": module, "address": hex(*address)}),
        Value::Unknown => Json::Null,
    };
    let keys = table.keys.iter().zip(&row.values).map(|(key, entry)| (key.name(), value(entry)));
    let figures = [
        ("share", json!(row.share)),
        ("cpu_s", json!(row.cpu_ns.map(seconds))),
        ("samples", json!(row.samples)),
    ];
    merged(Json::from_iter(keys.chain(figures)), EventFigures::new(&row.events))
}

fn instruction(instruction: &AnnotatedInstruction) -> Json {
    let sampled = &instruction.sampled;
    let mut fields = json!({"address": hex(instruction.address), "text": instruction.text, "target": instruction.target,
        "share": instruction.share, "source": instruction.source, "executions": traces::estimate(instruction.executions),
        "modelled": instruction.modelled.as_ref().map(topdown::events),
        "branch": instruction.branch.as_ref().map(traces::branch),
        "accesses": list(&instruction.accesses, Access::traced)});
    if let Some(recorded) = &sampled.branch {
        fields["recorded_branch"] = traces::recorded_branch(recorded);
    }
    if !sampled.accesses.is_empty() {
        fields["sampled_accesses"] = json!(list(&sampled.accesses, Access::sampled));
    }
    merged(merged(fields, EventFigures::new(&sampled.events)), Position::new(instruction.position.as_ref()))
}

pub fn annotation(annotation: &Annotation) -> Json {
    let loops = |listing: &Listing| {
        let address = |index: &usize| hex(listing.instructions[*index].address);
        let span = |found: &Loop| json!({"first": address(found.span.start()), "last": address(found.span.end()), "share": found.share});
        list(&listing.loops, span)
    };
    json!({
        "schema": SCHEMA, "name": annotation.name, "module": annotation.module, "self_share": annotation.self_share,
        "samples": annotation.samples,
        "totals": merged(Throughput::new(annotation.throughput), EventFigures::new(&annotation.events)),
        "mix": annotation.mix.as_ref().map(traces::mix),
        "instructions": list(annotation.listings.iter().flat_map(|listing| &listing.instructions), instruction),
        "topdown": TopDown::best(annotation.breakdowns, annotation.breakdowns.modelled.as_ref().map(TopDown::new)),
        "hot_loops": list(&annotation.hot_loops, topdown::hot_loop),
        "loops": Json::from_iter(annotation.listings.iter().flat_map(loops)), "warnings": annotation.notes,
    })
}

/// A document as it is printed. JSON demands escapes for only some of the characters that steer a terminal.
pub fn text(json: &Json) -> String {
    let plain = serde_json::to_string_pretty(json).expect("a value's keys are text") + "\n";
    // Below this, serde_json escapes all that needs it.
    if plain.bytes().max() < Some(0x7f) {
        return plain;
    }
    let mut text = String::with_capacity(plain.len());
    for character in plain.chars() {
        if character != '\n' && crate::terminal::steers(character) {
            text += &format!("\\u{:04x}", u32::from(character));
        } else {
            text.push(character);
        }
    }
    text
}
