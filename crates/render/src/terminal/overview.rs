//! The default report, which fits one screen unless it has several findings.

use whyslow_analysis::format::{duration, percent, whole_percent};
use whyslow_analysis::{
    FEW_SAMPLES, Findings, FunctionRow, KernelEntry, KernelRow, OutsideLimit, Overview, Place, ProgramRow,
    Summary, WaitRow,
};
use whyslow_profile::{Run, Target};

use super::grid::{Grid, Kind};
use super::text::{Paint, cut_end, printable, width};
use super::{Style, allocations, calls, events, findings, regions, system, topdown, traces};

/// With the prompt below it, this fills the smallest usual terminal.
const SCREEN_LINES: usize = 23;
const MIN_FUNCTIONS: usize = 4;
const SHOWN_FINDINGS: usize = 3;
const SECTION_ROWS: usize = 3;
/// A kind of kernel time or of waiting is shown if it has this share.
const NOTABLE_SHARE: f64 = 0.04;
const NOTABLE_CALL_SHARE: f64 = 0.1;

/// `limit` is the number of functions, if not what fits. `hint` says where to go next.
pub fn overview(overview: &Overview, limit: Option<usize>, hint: &str, style: &Style) -> String {
    let summary = &overview.summary;
    let has_shares = has_shares(overview);
    let kernel = if has_shares { kernel_section(&overview.kernel, style) } else { Vec::new() };
    let waits = wait_section(overview.waits.as_deref().unwrap_or_default(), summary, style);
    let findings = findings::findings(&without_repeat(overview), SHOWN_FINDINGS, style);
    let libraries = if has_shares { library_section(overview, style) } else { Vec::new() };
    let events = events::function_section(overview, limit, style);
    let outside = system::limit(&overview.system, style);
    let phases = [
        system::phases(&overview.system, style),
        system::running_threads(&overview.system, false, style),
        if has_shares { programs(&overview.programs, style) } else { Vec::new() },
    ]
    .concat();
    let tail = overview.regions.first().map(|row| regions::tail(row, style)).unwrap_or_default();
    let regions = regions::table(&overview.regions, SECTION_ROWS + 1, style);
    let mut footer = notes(&overview.warnings, style);
    footer.extend(has_shares.then(|| style.paint(Paint::Faint, &cut_end(&printable(hint), style.columns))));

    let wrapped_warnings: usize =
        overview.warnings.iter().map(|warning| (width(warning) + 5) / style.columns).sum();
    let above = [header(overview, style), outside, findings, phases, regions, tail];
    let heap =
        overview.heap.iter().flat_map(|heap| allocations::table(heap, SECTION_ROWS + 1, style)).collect();
    let below = [
        events,
        if has_shares { units_section(overview, style) } else { Vec::new() },
        libraries,
        kernel,
        waits,
        heap,
        footer,
    ];
    let used = above
        .iter()
        .chain(&below)
        .filter(|section| !section.is_empty())
        .map(|section| section.len() + 1)
        .sum::<usize>();
    let count = limit.unwrap_or(SCREEN_LINES.saturating_sub(used + 1 + wrapped_warnings).max(MIN_FUNCTIONS));
    let is_shown = |row: &&FunctionRow| has_shares && (limit.is_some() || row.self_share >= 0.002);
    let functions = function_section(
        overview,
        &overview.functions.iter().take(count).filter(is_shown).collect::<Vec<_>>(),
        style,
    );
    join(above.into_iter().chain([functions]).chain(below))
}

pub(super) fn has_shares(overview: &Overview) -> bool {
    overview.summary.samples >= FEW_SAMPLES / 10
}

/// Once the limit has said that it is kept from the CPUs, the room is better spent on the code.
fn without_repeat<'a>(overview: &Overview<'a>) -> Findings<'a> {
    let mut findings = overview.findings.clone();
    if let Some(list) = findings.list.as_mut().filter(|list| list.len() > 1)
        && overview.system.limit.as_ref().is_some_and(OutsideLimit::takes_cpus)
    {
        list.retain(|finding| !finding.is_about_machine());
    }
    findings
}

pub fn all_findings(overview: &Overview, style: &Style) -> String {
    join([
        header(overview, style),
        findings::findings(&overview.findings, usize::MAX, style),
        notes(&overview.warnings, style),
    ])
}

/// Sections with a blank line between them.
pub(super) fn join(sections: impl IntoIterator<Item = Vec<String>>) -> String {
    let texts: Vec<_> =
        sections.into_iter().filter(|lines| !lines.is_empty()).map(|lines| lines.join("\n") + "\n").collect();
    texts.join("\n")
}

pub(super) fn notes(notes: &[String], style: &Style) -> Vec<String> {
    notes.iter().map(|note| format!("{} {}", style.paint(Paint::Warm, "note:"), printable(note))).collect()
}

/// What was recorded.
pub(crate) fn subject(run: &Run) -> String {
    let command = printable(&run.command.join(" "));
    match run.target() {
        Target::System => "the whole system".into(),
        Target::Cgroup => format!("cgroup {command}"),
        Target::Command | Target::Processes => command,
    }
}

pub(super) fn header(overview: &Overview, style: &Style) -> Vec<String> {
    let summary = &overview.summary;
    let subject = subject(summary.run);
    let ending = match (summary.totals.exit_code, summary.totals.exit_signal) {
        (Some(code @ 1..), _) => format!(", exit status {code}"),
        (_, Some(signal)) => format!(", killed by signal {signal}"),
        _ => String::new(),
    };
    let runs = summary.totals.runs.filter(|runs| *runs > 1).map(|runs| format!(", the sum of {runs} runs"));
    let ending = runs.unwrap_or_default() + &ending;
    if let Some(calls) = &overview.calls {
        return calls::headline(overview, calls, &subject, &ending, style);
    }
    let selected = summary
        .selected_share
        .map(|share| format!(" selected ({} of {})", percent(share), events::measure(summary.primary_event)))
        .unwrap_or_default();
    let about = format!(
        "  {} samples{}{selected}{ending}",
        summary.samples,
        events::samples_of(summary.primary_event)
    );
    let title =
        style.paint(Paint::Strong, &cut_end(&subject, style.columns.saturating_sub(width(&about)).max(12)));
    let time = match summary.wall_split() {
        Some(split) => {
            let [user, kernel, waiting] = split.map(whole_percent);
            let idle = if summary.run.target() == Target::System { "idle" } else { "waiting" };
            let (wall, cores) = (duration(summary.wall_ns), summary.cores_used());
            format!(
                "{wall} wall time: {user} user, {kernel} kernel, {waiting} {idle}; {cores:.1} of {} cores used",
                summary.run.cpus
            )
        }
        None if !summary.weighs_time => events::time_line(summary),
        None => format!(
            "{} of CPU time in {} of wall time",
            duration(summary.user_ns + summary.system_ns),
            duration(summary.wall_ns)
        ),
    };
    [title + &style.paint(Paint::Faint, &about), time]
        .into_iter()
        .chain(traces::headline(overview))
        .chain(events::headline(overview, style))
        .chain(overview.breakdowns.best().map(|best| cut_end(&topdown::headline(best), style.columns)))
        .collect()
}

pub(super) fn function_section(overview: &Overview, rows: &[&FunctionRow], style: &Style) -> Vec<String> {
    let has_one_module = rows.iter().all(|row| row.module == rows[0].module);
    Grid::of(rows.iter().copied())
        .number("self", |row| percent(row.self_share))
        .number("total", |row| percent(row.total_share))
        .number("IPC", |row| traces::ipc(row.throughput))
        .function("function", |row| row.name)
        .text("limit", |row| topdown::limit(overview.breakdowns_of(row)))
        // Versions in a library's name take room, and tell little.
        .text("module", |row| row.module.split(".so").next().filter(|_| !has_one_module))
        .column("hottest line", Kind::Path, |row| Some(row.hottest_line.as_ref()?.position.brief()))
        .function("main caller", |row| row.main_caller)
        .paint(|row| Paint::for_share(row.self_share))
        .lines(style)
}

/// One line, unless a single process does all the work.
fn programs(rows: &[ProgramRow], style: &Style) -> Vec<String> {
    let notable: Vec<_> = rows.iter().take_while(|row| row.share >= 0.01).collect();
    let program = |row: &&ProgramRow| {
        let count =
            if row.processes > 1 { format!(" in {} processes", row.processes) } else { String::new() };
        format!("{} {}{count}", printable(row.name), whole_percent(row.share))
    };
    let line = || format!("programs: {}", Vec::from_iter(notable.iter().map(program)).join(", "));
    let has_several = notable.iter().map(|row| row.processes).sum::<usize>() > 1;
    Vec::from_iter(has_several.then(|| cut_end(&line(), style.columns)))
}

/// The lines of a script, the tasks of an executor, and the files of a build.
fn units_section(overview: &Overview, style: &Style) -> Vec<String> {
    let lines =
        Grid::of(overview.script_lines.iter().take(SECTION_ROWS).filter(|row| row.share >= NOTABLE_SHARE))
            .number("time", |row| percent(row.share))
            .number("runtime", |row| whole_percent(row.runtime_share))
            .number("native", |row| whole_percent(row.native_share))
            .number("kernel", |row| whole_percent(row.kernel_share))
            .place("under", |row| Some(&row.place));
    let tasks =
        Grid::of(overview.tasks.iter().take(SECTION_ROWS).filter(|(_, share)| *share >= NOTABLE_SHARE))
            .number("time", |(_, share)| percent(*share))
            .function("task", |(name, _)| *name);
    let commands =
        Grid::of(overview.commands.iter().take(SECTION_ROWS).filter(|_| overview.commands.len() > 2))
            .number("time", |row| percent(row.share))
            .text("program", |row| row.program)
            .column("working on", Kind::Path, |row| row.sources);
    [lines.lines(style), tasks.lines(style), commands.lines(style)].concat()
}

fn library_section(overview: &Overview, style: &Style) -> Vec<String> {
    Grid::of(overview.library_calls.iter().take(SECTION_ROWS).filter(|row| row.share >= NOTABLE_CALL_SHARE))
        .number("library", |row| percent(row.share))
        .function("call", |row| row.callee)
        .place("from", |row| Some(&row.caller))
        .paint(|row| Paint::for_share(row.share))
        .lines(style)
}

fn kernel_section(rows: &[KernelRow], style: &Style) -> Vec<String> {
    let tells_something = |row: &KernelRow| row.entry != KernelEntry::Unknown || row.caller.is_some();
    let is_notable =
        rows.iter().map(|row| row.share).sum::<f64>() >= NOTABLE_SHARE && rows.iter().any(tells_something);
    Grid::of(rows.iter().take(SECTION_ROWS).filter(|row| is_notable && row.share >= 0.01))
        .number("kernel", |row| percent(row.share))
        .text("doing", |row| row.entry.name())
        .place("from", |row| row.caller.as_ref())
        .paint(|row| Paint::for_share(row.share))
        .lines(style)
}

/// Waits with the same reason and the same place in the user's code are one row here.
fn wait_section(rows: &[WaitRow], summary: &Summary, style: &Style) -> Vec<String> {
    let mut groups = std::collections::BTreeMap::<(&str, Option<&Place>), u64>::new();
    // While some thread is always at work, those that only ever wait are not what holds the program up.
    let is_ever_idle = summary.blocked_ns() as f64 >= 2.0 * NOTABLE_SHARE * summary.wall_ns as f64;
    for row in rows.iter().filter(|row| !row.is_idling) {
        *groups.entry((row.reason, row.caller.as_ref())).or_default() +=
            if is_ever_idle { row.waited_ns } else { row.in_busy_threads_ns };
    }
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_key(|(_, waited_ns)| std::cmp::Reverse(*waited_ns));
    let notable_ns = (summary.wall_ns as f64 * NOTABLE_SHARE).max(5e6) as u64;
    Grid::of(groups.into_iter().take(SECTION_ROWS).filter(|(_, waited_ns)| *waited_ns >= notable_ns))
        .number("waited", |(_, waited_ns)| duration(waited_ns))
        .text("for", |((reason, _), _)| reason)
        .place("from", |((_, caller), _)| caller)
        .lines(style)
}
