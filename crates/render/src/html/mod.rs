//! The report as one HTML file: the page's own code from `page/`, and the profile packed into it.

mod bundle;
mod comparison;
mod listings;
mod over_time;
mod payload;
mod stacks;

use std::collections::BTreeMap;

use serde_json::{Value as Json, json};
use whyslow_analysis::{self as analysis, Annotation, CallTree, Overview, Selection, TraceKind, WaitRow};
use whyslow_profile::Profile;

pub use self::comparison::diff;
use self::listings::Listings;
use self::payload::Payload;
use self::stacks::Stacks;
use crate::terminal::{printable, subject};
use crate::{LESSONS, json};

/// The page works out every function's time itself. Only this many have their other figures.
const FUNCTIONS_WITH_FIGURES: usize = 1000;
const FUNCTIONS_WITH_CODE: usize = 300;
const CODE_BYTES: usize = 600_000;
const SUMMARY_ROWS: usize = 20;
const MEMORY_ROWS: usize = 400;

pub fn report(selection: &Selection, has_source: bool) -> String {
    let profile = selection.profile();
    let mut payload = Payload::default();
    let measures = analysis::measures(selection);
    let annotations = analysis::annotate_hottest(selection, FUNCTIONS_WITH_CODE, CODE_BYTES);
    let listings = Listings::new(profile, &annotations, &measures);
    let mut tree = CallTree::default();
    let leaves: Vec<_> = measures.iter().map(|measure| tree.add(selection, &measure.weights)).collect();
    let overview = abridged(analysis::overview(selection, false));
    // A function whose calls were counted has a row even if they took no time.
    for row in overview.calls.iter().flat_map(|calls| &calls.functions) {
        tree.named(row.module, row.name);
    }
    let stacks = Stacks::new(&tree, profile.totals.wall_ns, &measures);

    let mut header = stacks.describe(&mut payload);
    let pack = |(measure, leaves): (_, &Vec<_>)| {
        stacks.pack(measure, leaves, |stack| listings.spot(stack), &mut payload)
    };
    header["measures"] = measures.iter().zip(&leaves).map(pack).collect();
    header["listings"] = listings.pack(&tree, &mut payload);
    header["title"] = subject(&profile.run).into();
    header["threads"] = profile
        .threads
        .iter()
        .map(|thread| json!({"name": printable(&thread.name), "pid": thread.pid, "tid": thread.tid}))
        .collect();
    header["pauses"] = profile
        .bursts
        .iter()
        .map(|burst| json!([burst.thread, burst.paused.start_ns, burst.paused.end_ns]))
        .collect();

    header["series"] = over_time::series(&overview.system.series, &mut payload);
    header["instances"] = over_time::instances(selection, &overview.regions, &mut payload);
    let memory = analysis::trace_view(selection, TraceKind::Memory, MEMORY_ROWS);
    header["report"] = json::report(&overview, None, None, memory.as_ref().ok());
    header["withoutMemory"] = memory.err().map(|why| format!("{why}.")).into();
    header["isPart"] = overview.summary.selected_share.is_some().into();
    let is_found =
        |cause: &str| overview.findings.list.iter().flatten().any(|finding| finding.cause.id() == cause);
    header["lessons"] = LESSONS.iter().copied().filter(|(cause, _)| is_found(cause)).collect();
    // No other part of the page has any source text.
    header["source"] = has_source.then(|| source(profile, &overview, &annotations, &mut payload)).into();
    bundle::page(&payload.finish(header))
}

/// Without the long tails of its lists, and with one wait for each reason and place.
fn abridged(mut overview: Overview) -> Overview {
    overview.functions.truncate(FUNCTIONS_WITH_FIGURES);
    overview.kernel.truncate(SUMMARY_ROWS);
    overview.threads.clear();
    if let Ok(waits) = &mut overview.waits {
        let mut groups = BTreeMap::<_, WaitRow>::new();
        for row in waits.drain(..) {
            let first = WaitRow { stack: Vec::new(), waited_ns: 0, ..row.clone() };
            groups.entry((row.reason, row.caller)).or_insert(first).waited_ns += row.waited_ns;
        }
        waits.extend(groups.into_values());
        waits.sort_by_key(|row| std::cmp::Reverse(row.waited_ns));
        waits.truncate(SUMMARY_ROWS);
    }
    overview
}

/// The kept lines of the files that the page can show, by path.
fn source(profile: &Profile, overview: &Overview, annotations: &[Annotation], payload: &mut Payload) -> Json {
    let instructions = annotations
        .iter()
        .flat_map(|annotation| &annotation.listings)
        .flat_map(|listing| &listing.instructions);
    let blamed = overview
        .findings
        .list
        .iter()
        .flatten()
        .flat_map(|finding| {
            finding.place.iter().chain(finding.innermost.as_ref().map(|innermost| &innermost.place))
        })
        .filter_map(|place| place.position.as_ref());
    let shown = instructions.filter_map(|instruction| instruction.position.as_ref()).chain(blamed);
    let mut files: BTreeMap<_, _> = shown.map(|position| (position.file, BTreeMap::new())).collect();
    for ((file, line), text) in &profile.source {
        if let Some(lines) = profile.files.get(*file as usize).and_then(|path| files.get_mut(path.as_str())) {
            lines.insert(*line, text);
        }
    }
    files.into_iter().map(|(path, lines)| (path, payload.json(json!(lines)))).collect()
}
