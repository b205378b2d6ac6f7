//! The report as one HTML file: the page's own code from `page/`, and the profile packed into it.

mod bundle;
pub(crate) mod comparison;
pub(crate) mod listings;
mod over_time;
mod payload;
pub(crate) mod stacks;

use std::collections::BTreeMap;

use serde_json::json;
use whyslow_analysis::{
    self as analysis, Annotation, CallTree, Overview, Selection, TraceKind, TraceView, WaitRow,
};
use whyslow_profile::Profile;

pub use self::comparison::diff;
use self::listings::Listings;
use self::over_time::{Series, StoredInstances};
use self::payload::{Payload, Section};
use self::stacks::{Stacks, StoredMeasure, TreeHeader};
use crate::LESSONS;
use crate::json::report::RunReport;
use crate::terminal::{printable, subject};
use crate::views::list;

/// The page works out every function's time itself. Only this many have their other figures.
const FUNCTIONS_WITH_FIGURES: usize = 1000;
const FUNCTIONS_WITH_CODE: usize = 300;
const CODE_BYTES: usize = 600_000;
const SUMMARY_ROWS: usize = 20;
const MEMORY_ROWS: usize = 400;

/// What `whyslow report` would need to select the same.
#[derive(Default)]
pub struct Input {
    /// `None` if no file holds the profile.
    pub path: Option<String>,
    /// From `filter_options`.
    pub options: Vec<(&'static str, String)>,
}

pub fn report(selection: &Selection, input: &Input, has_source: bool) -> String {
    let profile = selection.profile();
    let mut payload = Payload::default();
    let measures = analysis::measures(selection);
    let ((overview, memory), (annotations, mut tree, leaves)) = analysis::beside(
        || {
            (
                abridged(analysis::overview(selection, false)),
                analysis::trace_view(selection, TraceKind::Memory, MEMORY_ROWS),
            )
        },
        || {
            let mut tree = CallTree::default();
            let leaves: Vec<_> =
                measures.iter().map(|measure| tree.add(selection, &measure.weights)).collect();
            (analysis::annotate_hottest(selection, FUNCTIONS_WITH_CODE, CODE_BYTES), tree, leaves)
        },
    );
    let listings = Listings::new(profile, &annotations, &measures);
    // A function whose calls were counted has a row even if they took no time.
    for row in overview.calls.iter().flat_map(|calls| &calls.functions) {
        tree.named(row.module, row.name);
    }
    let stacks = Stacks::new(&tree, profile.totals.wall_ns, &measures);
    let pack = |(measure, leaves): (_, &Vec<_>)| {
        StoredMeasure::new(&stacks, measure, leaves, &listings, &mut payload)
    };
    let measures = list(measures.iter().zip(&leaves), pack);
    let source = has_source.then(|| source(profile, &overview, &annotations, &mut payload));
    let header = Header::new(
        (selection, input),
        (&overview, &memory),
        (&stacks, &listings),
        measures,
        source,
        &mut payload,
    );
    bundle::page(&payload.finish(json!(header)))
}

views! {
    #[serde(rename_all = "camelCase")]
    struct Header<'a>(
        (selection, input): (&Selection<'a>, &'a Input),
        (overview, memory): (&'a Overview, &'a Result<TraceView, analysis::Error>),
        (stacks, listings): (&Stacks<'a, 'a>, &Listings<'_, 'a>),
        measures: Vec<StoredMeasure<'a>>,
        source: Option<BTreeMap<&'a str, Section>>,
        payload: &mut Payload,
    ) {
        let profile = selection.profile();
        let is_found = |cause: &str| overview.findings.list.iter().flatten().any(|finding| finding.cause.id() == cause);
        ..tree: TreeHeader<'a> = TreeHeader::new(stacks, subject(&profile.run), payload),
        measures: Vec<StoredMeasure<'a>> = measures,
        listings: BTreeMap<String, Section> = listings.pack(stacks.tree, payload),
        threads: Vec<ThreadName> = list(&profile.threads, ThreadName::new),
        // Each of lookahead's pauses: its thread, start and end.
        pauses: Vec<(u32, u64, u64)> =
            list(&profile.bursts, |burst| (burst.thread, burst.paused.start_ns, burst.paused.end_ns)),
        series: Vec<Series<'a>> = list(&overview.system.series, |series| Series::new(series, payload)),
        instances: Vec<StoredInstances> = over_time::instances(selection, &overview.regions, payload),
        report: RunReport<'a> = RunReport::new(overview, memory.as_ref().ok(), false),
        without_memory: Option<String> = memory.as_ref().err().map(|why| format!("{why}.")),
        path: Option<String> = input.path.as_deref().map(printable),
        options: Vec<(&'a str, String)> = list(&input.options, |(name, value)| (*name, printable(value))),
        is_part: bool = overview.summary.selected_share.is_some(),
        lessons: BTreeMap<&'a str, &'a str> = LESSONS.iter().copied().filter(|(cause, _)| is_found(cause)).collect(),
        // No other part of the page has any source text.
        source: Option<BTreeMap<&'a str, Section>> = source,
    }

    struct ThreadName(thread: &whyslow_profile::Thread) {
        name: String = printable(&thread.name),
        pid: i32 = thread.pid,
        tid: i32 = thread.tid,
    }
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
fn source<'a>(
    profile: &Profile,
    overview: &Overview<'a>,
    annotations: &[Annotation<'a>],
    payload: &mut Payload,
) -> BTreeMap<&'a str, Section> {
    let instructions = annotations
        .iter()
        .flat_map(|annotation| &annotation.listings)
        .flat_map(|listing| &listing.instructions);
    let blamed = overview
        .findings
        .list
        .iter()
        .flatten()
        .flat_map(|finding| finding.places())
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
