//! The Firefox Profiler's processed format. Unlike its Gecko format, this gives each sample a weight.

use std::collections::BTreeMap;

use serde_json::{Value as Json, json};
use whyslow_analysis::{CallTree, Measure, MeasureKind, Origin, Selection, Weight};
use whyslow_profile::{Profile, Thread, ThreadId};

use crate::{Distinct, hex};

/// The viewer upgrades older versions as it loads them.
const PROCESSED_VERSION: u32 = 55;
const GECKO_VERSION: u32 = 31;
const LIBRARY_RESOURCE: u32 = 1;
const INTERVAL_MARKER: u32 = 1;
/// By `Origin`. The viewer needs a grey one.
const CATEGORIES: [(&str, &str); 4] =
    [("Program", "yellow"), ("Library", "blue"), ("Kernel", "orange"), ("Other", "grey")];

fn milliseconds(ns: u64) -> f64 {
    ns as f64 / 1e6
}

fn column<T, V: Into<Json>>(rows: impl IntoIterator<Item = T>, value: impl FnMut(T) -> V) -> Json {
    rows.into_iter().map(value).collect()
}

/// The samples are those of `shown`. Any waits among `measures` become markers.
pub fn firefox<'a>(selection: &Selection<'a>, measures: &[Measure<'a>], shown: &Measure<'a>) -> Vec<u8> {
    let profile = selection.profile();
    let mut threads = BTreeMap::<ThreadId, [&[Weight]; 2]>::new();
    shown.by_thread().for_each(|(thread, samples)| threads.entry(thread).or_default()[0] = samples);
    for waiting in measures.iter().filter(|measure| measure.kind == MeasureKind::Waiting) {
        waiting.by_thread().for_each(|(thread, waits)| threads.entry(thread).or_default()[1] = waits);
    }
    // Written one at a time, since a JSON tree of them all would take many times the file's size.
    let threads = threads.into_iter().map(|(id, [samples, waits])| {
        thread(selection, &profile.threads[id as usize], shown, samples, waits).to_string()
    });
    let libs = column(&profile.modules, |module| {
        json!({"name": module.name, "path": module.path, "debugName": module.name, "debugPath": module.path,
            "arch": null, "breakpadId": "", "codeId": hex(&module.build_id)})
    });
    format!(r#"{{"meta":{},"libs":{libs},"threads":[{}]}}"#, meta(profile), Vec::from_iter(threads).join(","))
        .into()
}

fn meta(profile: &Profile) -> Json {
    let run = &profile.run;
    let categories =
        CATEGORIES.map(|(name, colour)| json!({"name": name, "color": colour, "subcategories": ["Other"]}));
    let wait = json!({
        "name": "Wait", "display": ["marker-chart", "marker-table", "timeline-overview"],
        "tableLabel": "{marker.data.reason}", "chartLabel": "{marker.data.reason}",
        "fields": [{"key": "reason", "label": "For", "format": "string", "searchable": true},
            {"key": "waited", "label": "Waited", "format": "duration"}],
    });
    json!({
        "version": GECKO_VERSION, "preprocessedProfileVersion": PROCESSED_VERSION, "importedFrom": "whyslow",
        "product": run.command.join(" "), "oscpu": format!("Linux {}", run.kernel), "CPUName": run.cpu_model,
        "logicalCPUs": run.cpus, "interval": if run.period_ns > 0 { milliseconds(run.period_ns) } else { 1.0 },
        "startTime": run.started_unix_s as f64 * 1e3, "profilingStartTime": 0,
        "profilingEndTime": milliseconds(profile.totals.wall_ns), "processType": 0, "stackwalk": 1, "symbolicated": true,
        "usesOnlyOneStackType": true, "sourceCodeIsNotOnSearchfox": true, "categories": categories, "markerSchema": [wait],
        "sampleUnits": {"time": "ms", "eventDelay": "ms", "threadCPUDelta": "ns"},
    })
}

fn thread<'a>(
    selection: &Selection<'a>,
    thread: &Thread,
    shown: &Measure,
    samples: &[Weight<'a>],
    waits: &[Weight],
) -> Json {
    let mut tree = CallTree::by_line();
    let stacks = tree.add(selection, samples);
    let (mut strings, mut modules, mut frames) =
        (Distinct::default(), Distinct::default(), Distinct::default());
    let stack_table = json!({
        "length": tree.nodes.len(), "prefix": column(&tree.nodes, |node| node.parent),
        "frame": column(&tree.nodes, |node| frames.insert_full((node.function, node.inline_depth, node.line)).0),
    });
    let (frames, functions) = (&frames, &tree.functions);
    let frame_table = json!({
        "length": frames.len(), "func": column(frames, |frame| frame.0), "inlineDepth": column(frames, |frame| frame.1),
        "line": column(frames, |frame| Some(frame.2).filter(|line| *line > 0)),
        "category": column(frames, |frame| functions[frame.0 as usize].origin as u32),
        "subcategory": column(frames, |_| 0), "address": column(frames, |_| -1), "nativeSymbol": column(frames, |_| ()),
        "innerWindowID": column(frames, |_| 0), "column": column(frames, |_| ()),
    });
    let mut string = |text| strings.insert_full(text).0;
    let names: Vec<_> = functions.iter().map(|function| string(&*function.name)).collect();
    let function_table = json!({
        "length": functions.len(), "name": names, "fileName": column(functions, |function| function.file.map(&mut string)),
        "resource": column(functions, |function| if function.origin == Origin::Label { -1 } else { modules.insert_full(function.module).0 as i64 }),
        "isJS": column(functions, |_| false), "relevantForJS": column(functions, |_| false),
        "lineNumber": column(functions, |_| ()), "columnNumber": column(functions, |_| ()),
    });
    let (modules, libs) = (&modules, &selection.profile().modules);
    let resource_table = json!({
        "length": modules.len(), "name": column(modules, |name| string(*name)), "host": column(modules, |_| ()),
        "lib": column(modules, |name| libs.iter().position(|lib| lib.name == *name)),
        "type": column(modules, |_| LIBRARY_RESOURCE),
    });
    let markers = json!({
        "length": waits.len(), "phase": column(waits, |_| INTERVAL_MARKER), "category": column(waits, |_| Origin::Label as u32),
        "name": column(waits, |wait| string(if wait.is_runnable() { "Runnable" } else { "Blocked" })),
        "startTime": column(waits, |wait| milliseconds(wait.time_ns)),
        "endTime": column(waits, |wait| wait.wait.map(|wait| milliseconds(wait.end_ns))),
        "data": column(waits, |weight| {
            json!({"type": "Wait", "reason": weight.wait.map(|wait| &wait.reason), "waited": milliseconds(weight.amount)})
        }),
    });
    let weight = |weight: &Weight| {
        if shown.is_time() { json!(milliseconds(weight.amount)) } else { json!(weight.amount) }
    };
    let mut sample_table = json!({
        "length": samples.len(), "stack": stacks, "time": column(samples, |sample| milliseconds(sample.time_ns)),
        "weight": column(samples, weight), "weightType": if shown.is_time() { "tracing-ms" } else { "samples" },
    });
    if shown.is_time() && shown.kind != MeasureKind::Waiting {
        sample_table["threadCPUDelta"] = column(samples, |sample| sample.amount);
    }
    json!({
        "name": thread.name, "processName": thread.process_name, "pid": thread.pid.to_string(), "tid": thread.tid,
        "isMainThread": thread.pid == thread.tid, "processType": "default", "processStartupTime": 0,
        "processShutdownTime": null, "registerTime": 0, "unregisterTime": null, "pausedRanges": [],
        "showMarkersInTimeline": true, "samples": sample_table, "markers": markers, "stackTable": stack_table,
        "frameTable": frame_table, "funcTable": function_table, "resourceTable": resource_table,
        "nativeSymbols": {"length": 0, "libIndex": [], "address": [], "name": [], "functionSize": []},
        "stringArray": strings,
    })
}
