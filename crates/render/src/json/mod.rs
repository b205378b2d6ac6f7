//! The JSON that scripts read. Keys are added, and never renamed or dropped; `docs/json.md` lists them.

mod bench;
mod calls;
mod diff;
mod events;
mod fleet;
mod sampled;
pub(crate) mod system;
pub(crate) mod topdown;
mod traces;

pub use bench::{bench, history};
pub use diff::diff;
pub use fleet::fleet;
use serde_json::{Map, Value as Json, json};
use whyslow_analysis::{
    Annotation, Finding, FunctionRow, Listing, Overview, Place, SourcePosition, Summary, Table, TableRow,
    TraceView, Tree, TreeKind, Value, WaitRow,
};
use whyslow_profile::{Sampler, Target, WaitKind};

const SCHEMA: u32 = 1;

fn seconds(ns: u64) -> f64 {
    ns as f64 / 1e9
}

pub fn report(
    overview: &Overview,
    table: Option<&Table>,
    tree: Option<&Tree>,
    view: Option<&TraceView>,
) -> Json {
    let summary = &overview.summary;
    let waited = |ns: u64| overview.waits.is_ok().then(|| seconds(ns));
    let threads = overview.threads.iter().map(|thread| {
        let own = overview.topdown.iter().flat_map(|known| &known.threads).find(|(ids, _)| *ids == (thread.pid, thread.tid));
        let fields = json!({"tid": thread.tid, "pid": thread.pid, "name": thread.name, "cpu_s": seconds(thread.cpu_ns),
            "blocked_s": waited(thread.blocked_ns), "runnable_s": waited(thread.runnable_ns),
            "topdown": own.map(|(_, breakdown)| topdown::breakdown(breakdown))});
        traces::with_throughput(fields, thread.throughput)
    });
    let kernel = overview
        .kernel
        .iter()
        .map(|row| json!({"entry": row.entry, "caller": row.caller.as_ref().map(place), "share": row.share}));
    let mut warnings = overview.warnings.clone();
    warnings.extend(overview.waits.as_ref().err().map(|why| why.to_string()));
    if summary.totals.exit_code.or(summary.totals.exit_signal).is_none() {
        warnings.push("There is no exit code: no launched command ended while it was recorded.".into());
    }
    warnings.extend(missing_core_figures(overview));
    let why = if overview.calls.is_some() {
        "`whyslow calls` takes no samples"
    } else {
        "there are too few samples"
    };
    warnings.extend(overview.findings.list.is_none().then(|| format!("findings are not measured: {why}.")));
    warnings.extend(overview.calls.is_none().then(|| "calls are measured only by `whyslow calls`.".into()));
    let mut report = json!({
        "schema": SCHEMA,
        "run": run(summary),
        "samples": {
            "total": summary.samples, "lost": summary.totals.lost_samples, "truncated_stacks": summary.truncated_stacks,
            "source": if overview.calls.is_some() { "instrumented" } else { "timer" }, "period_s": seconds(summary.run.period_ns), "selected_share": summary.selected_share.unwrap_or(1.0),
            "sampler": match summary.run.sampler() {
                Sampler::Perf => "perf",
                Sampler::PerfUser => "perf-user",
                Sampler::Ptrace => "ptrace",
                Sampler::PerfData => "perf.data",
                Sampler::Probes => "probes",
            },
        },
        "functions": Json::from_iter(overview.functions.iter().map(|row| topdown::with_function(function(row), overview, row))),
        "threads": Json::from_iter(threads),
        "programs": Json::from_iter(overview.programs.iter().map(|row| json!({"name": row.name, "processes": row.processes, "share": row.share}))),
        "library_calls": Json::from_iter(overview.library_calls.iter().map(|row| json!({"callee": row.callee, "caller": place(&row.caller), "share": row.share}))),
        "kernel": Json::from_iter(kernel),
        "waits": overview.waits.as_ref().ok().map(|waits| Json::from_iter(waits.iter().map(wait))),
        "instructions": traces::best(overview.instructions()),
        "ipc": traces::best(overview.ipc()),
        "clock_hz": traces::estimate(overview.clock_hz),
        "counters": overview.counts.map(|counts| Json::from_iter(counts.cores.iter().map(core))),
        "lookahead": overview.bursts.as_ref().map(traces::statistics),
        "topdown": topdown::run(overview),
        "findings": overview.findings.list.as_ref().map(|list| Json::from_iter(list.iter().map(finding))),
        "verdict": overview.findings.verdict,
        "calls": overview.calls.as_ref().map(calls::functions),
        "call_graph": overview.calls.as_ref().map(calls::graph),
        "system": system::system(&overview.system, false),
        "phases": Json::from_iter(overview.system.phases.iter().map(system::phase)),
        "regions": Json::from_iter(overview.regions.iter().map(system::region)),
        "warnings": warnings,
    });
    events::amend_report(&mut report, overview);
    if overview.bursts.is_some() && overview.instructions().counted.is_some() {
        report["lookahead"]["instructions"] = traces::estimate(overview.instructions().modelled);
    }
    if let Some(table) = table {
        report["by"] = table.keys.iter().map(|key| key.name()).collect();
        report["rows"] = table.rows.iter().map(|row| table_row(table, row)).collect();
    }
    tree.into_iter().for_each(|tree| add_tree(&mut report, tree));
    for (key, value) in view.into_iter().flat_map(traces::view) {
        report[key] = value;
    }
    report
}

/// The report, with every point of the monitor's series.
pub fn report_over_time(overview: &Overview) -> Json {
    let mut report = report(overview, None, None, None);
    report["system"] = system::system(&overview.system, true);
    report
}

/// Why `instructions` or `topdown` is null.
pub(crate) fn missing_core_figures(overview: &Overview) -> impl Iterator<Item = String> {
    let instructions =
        overview.throughput.as_ref().err().filter(|_| overview.instructions().best().is_none());
    let topdown = overview.topdown.as_ref().err().filter(|_| overview.breakdowns.best().is_none());
    let instructions = instructions.map(|why| format!("instructions are not measured: {why}."));
    instructions.into_iter().chain(topdown.map(|why| format!("topdown is not measured: {why}.")))
}

/// The report's `instructions` and `topdown`, for `stat`.
pub(crate) fn core_figures(overview: &Overview) -> (Json, Json) {
    (traces::best(overview.instructions()), topdown::run(overview))
}

fn core(core: &whyslow_profile::CoreCounts) -> Json {
    let nodes = core
        .nodes
        .iter()
        .map(|node| (node.name.clone(), json!({"share": node.share, "counted_share": node.coverage})));
    json!({"pmu": core.pmu, "core": core.name, "cpu_s": seconds(core.cpu_ns), "instructions": core.instructions,
        "cycles": core.cycles, "nodes": Map::from_iter(nodes), "why": Some(&core.without_tree).filter(|why| !why.is_empty())})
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

fn run(summary: &Summary) -> Json {
    let (run, totals) = (summary.run, summary.totals);
    json!({
        "command": run.command,
        "exit_code": totals.exit_code.or(totals.exit_signal.map(|signal| signal.saturating_add(128))),
        "signal": totals.exit_signal,
        "wall_s": seconds(summary.wall_ns + summary.paused_ns),
        "paused_s": seconds(summary.paused_ns),
        "user_s": seconds(summary.user_ns),
        "system_s": seconds(summary.system_ns),
        "waiting_s": summary.idle_ns.map(seconds),
        "cores_used": summary.cores_used(),
        "target": match run.target() {
            Target::Command => "command",
            Target::Processes => "processes",
            Target::System => "system",
            Target::Cgroup => "cgroup",
        },
        "complete": totals.finished,
        "started_unix_s": run.started_unix_s,
        "labels": run.labels,
        "machine": {"cpu": run.cpu_model, "cpus": run.cpus, "kernel": run.kernel},
    })
}

/// `object` with `file` and `line` added.
fn at(mut object: Json, position: Option<&SourcePosition>) -> Json {
    object["file"] = position.map(|position| position.file).into();
    object["line"] = position.map(|position| position.line).into();
    object
}

fn place(place: &Place) -> Json {
    at(json!({"function": place.function}), place.position.as_ref())
}

fn finding(finding: &Finding) -> Json {
    let fields = json!({
        "cause": finding.cause, "function": finding.place.as_ref().map(|place| place.function),
        "time_share": finding.share_of.is_none().then_some(finding.time_share),
        "share": finding.time_share, "share_of": finding.share_of.unwrap_or("the time"),
        "speedup_if_fixed": finding.speedup, "speedup_is_bound": finding.is_bound, "source": finding.source,
        "summary": finding.what, "evidence": finding.evidence, "advice": finding.advice,
    });
    at(fields, finding.place.as_ref().and_then(|place| place.position.as_ref()))
}

fn function(row: &FunctionRow) -> Json {
    let fields = json!({
        "name": row.name, "module": row.module, "self_share": row.self_share, "total_share": row.total_share,
        "self_low": row.self_interval.0, "self_high": row.self_interval.1,
        "hottest_line": row.hottest_line.as_ref().map(|hot| at(json!({"share": hot.share, "inlined": hot.inlined}), Some(&hot.position))),
        "main_caller": row.main_caller,
        "inlined": Json::from_iter(row.inlined.iter().map(|(name, share)| json!({"name": name, "self_share": share}))),
    });
    events::with_figures(traces::with_throughput(fields, row.throughput), &row.events)
}

fn wait(row: &WaitRow) -> Json {
    let (kind, stack) = match row.kind {
        WaitKind::Blocked => ("blocked", json!(row.stack)),
        WaitKind::Runnable => ("runnable", json!(["[runnable]"])),
    };
    json!({"stack": stack, "seconds": seconds(row.waited_ns), "kind": kind, "reason": row.reason,
        "truncated": row.truncated, "caller": row.caller.as_ref().map(place)})
}

fn table_row(table: &Table, row: &TableRow) -> Json {
    let value = |value: &Value| match value {
        Value::Task { id, name } => json!({"id": id, "name": name}),
        Value::Cpu(cpu) => json!(cpu),
        Value::Module(name) | Value::Function { name, .. } => json!(name),
        Value::Line(position) => at(json!({}), Some(position)),
        Value::Address { module, address } => json!({"module": module, "address": format!("{address:#x}")}),
        Value::Unknown => Json::Null,
    };
    let keys = table.keys.iter().zip(&row.values).map(|(key, entry)| (key.name(), value(entry)));
    let figures = [
        ("share", json!(row.share)),
        ("cpu_s", json!(row.cpu_ns.map(seconds))),
        ("samples", json!(row.samples)),
    ];
    let fields = Map::from_iter(keys.chain(figures).map(|(key, value)| (key.to_owned(), value)));
    events::with_figures(fields.into(), &row.events)
}

pub fn annotation(annotation: &Annotation) -> Json {
    let address = |address: u64| format!("{address:#x}");
    let instructions = annotation.listings.iter().flat_map(|listing| &listing.instructions).map(|instruction| {
        let fields = json!({"address": address(instruction.address), "text": instruction.text, "target": instruction.target,
            "share": instruction.share, "source": instruction.source, "executions": traces::estimate(instruction.executions),
            "modelled": instruction.modelled.as_ref().map(topdown::events),
            "branch": instruction.branch.as_ref().map(traces::branch),
            "accesses": Json::from_iter(instruction.accesses.iter().map(traces::access))});
        at(sampled::with_instruction(fields, &instruction.sampled), instruction.position.as_ref())
    });
    let loops = |listing: &Listing| -> Vec<Json> {
        let address_of = |index: &usize| address(listing.instructions[*index].address);
        listing.loops.iter().map(|found| json!({"first": address_of(found.span.start()), "last": address_of(found.span.end()), "share": found.share})).collect()
    };
    json!({
        "schema": SCHEMA, "name": annotation.name, "module": annotation.module, "self_share": annotation.self_share,
        "samples": annotation.samples, "totals": events::with_figures(traces::with_throughput(json!({}), annotation.throughput), &annotation.events),
        "mix": annotation.mix.as_ref().map(traces::mix), "instructions": Json::from_iter(instructions),
        "topdown": topdown::best(annotation.breakdowns, annotation.breakdowns.modelled.as_ref().map(topdown::breakdown).into()),
        "hot_loops": Json::from_iter(annotation.hot_loops.iter().map(topdown::hot_loop)),
        "loops": Json::from_iter(annotation.listings.iter().flat_map(loops)), "warnings": annotation.notes,
    })
}

/// A document as it is printed. JSON demands escapes for only some of the characters that steer a terminal.
pub fn text(json: &Json) -> String {
    let mut text = String::new();
    for character in format!("{json:#}\n").chars() {
        if character != '\n' && crate::terminal::steers(character) {
            text += &format!("\\u{:04x}", u32::from(character))
        } else {
            text.push(character)
        }
    }
    text
}
