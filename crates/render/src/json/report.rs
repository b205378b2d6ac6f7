//! The JSON of one profile's report.

use std::collections::BTreeMap;

use serde_json::{Value as Json, json};
use whyslow_analysis::{self as analysis, Overview, SampledView, Source, Summary, TraceView};
use whyslow_profile::{Event, EventRole, Sampler, Target, WaitKind};

use super::SCHEMA;
use super::calls::{CallGraph, CallRow};
use super::events::{EventFigures, EventRatios, SampledEvent, branch_records, core_counters, sample_count};
use super::loops::{LoopVerdict, Roofline};
use super::memory::{Access, LatencyBand, Service, SharedLine};
use super::objects::{AllocationSite, DataObject, HeapAmounts};
use super::places::{AccountNode, Finding, Place, Position};
use super::system::{Phase, Region, System};
use super::topdown::{Misses, TopDown};
use super::traces::{Estimate, Lookahead, Throughput};
use crate::views::{list, seconds};

views! {
    struct RunReport<'a>(overview: &'a Overview, view: Option<&'a TraceView>, with_points: bool) {
        let events = overview.events.as_ref();
        let modelled = overview.topdown.as_ref().ok();
        let sampled =
            if let Some(TraceView::Sampled(SampledView::Memory(all))) = view { Some(all) } else { None };
        schema: u32 = SCHEMA,
        run: Run<'a> = Run::new(&overview.summary, overview.summary.primary_event),
        account: Option<AccountNode<'a>> = overview.account.as_ref().map(AccountNode::new),
        samples: Samples<'a> = Samples::new(overview),
        functions: Vec<FunctionFigures<'a>> =
            list(&overview.functions, |row| FunctionFigures::new(overview, row)),
        threads: Vec<Thread<'a>> = list(&overview.threads, |row| Thread::new(overview, row)),
        programs: Vec<Json> = list(&overview.programs, |row| {
            json!({"name": row.name, "processes": row.processes, "share": row.share})
        }),
        commands: Vec<Json> = list(&overview.commands, |row| {
            json!({"program": row.program, "sources": row.sources, "cpu_s": seconds(row.cpu_ns), "share": row.share})
        }),
        tasks: Vec<Json> = list(&overview.tasks, |(name, share)| json!({"name": name, "share": share})),
        script_lines: Vec<Json> = list(&overview.script_lines, |row| {
            let shares = json!({"share": row.share, "runtime_share": row.runtime_share, "native_share": row.native_share, "kernel_share": row.kernel_share});
            crate::views::merged(Place::new(Some(&row.place)), shares)
        }),
        library_calls: Vec<Json> = list(&overview.library_calls, |row| {
            json!({"callee": row.callee, "caller": Place::new(Some(&row.caller)), "share": row.share})
        }),
        kernel: Vec<KernelEntry<'a>> = list(&overview.kernel, KernelEntry::new),
        waits: Option<Vec<Wait<'a>>> = overview.waits.as_ref().ok().map(|rows| list(rows, Wait::new)),
        instructions: Option<Estimate> = Estimate::best(overview.instructions()),
        ipc: Option<Estimate> = Estimate::best(overview.ipc()),
        clock_hz: Option<Estimate> = overview.clock_hz.map(Estimate::new),
        counters: Option<Vec<Json>> = overview.counts.map(|all| list(all.cores, core_counters)),
        lookahead: Option<Lookahead> = overview.bursts.as_ref().map(|all| Lookahead::new(overview, all)),
        topdown: Option<TopDown<'a>> = TopDown::of_run(overview),
        loops: Option<Vec<LoopVerdict<'a>>> =
            modelled.map(|known| list(&known.loops, |found| LoopVerdict::new(found, known.run.total_ns()))),
        roofline: Option<Roofline> = modelled.and_then(|known| known.roofline.as_ref()).map(Roofline::new),
        objects: Vec<DataObject<'a>> = list(&overview.objects, DataObject::new),
        heap: Option<HeapAmounts> = overview.heap.as_ref().ok().map(|heap| HeapAmounts::new(heap.total)),
        allocations: Option<Vec<AllocationSite<'a>>> = overview.heap.as_ref().ok().map(|heap| list(&heap.rows, AllocationSite::new)),
        findings: Option<Vec<Finding<'a>>> =
            overview.findings.list.as_ref().map(|all| list(all, Finding::new)),
        verdict: Option<&'a str> = overview.findings.verdict.as_deref(),
        calls: Option<Vec<CallRow<'a>>> =
            overview.calls.as_ref().map(|all| list(&all.functions, CallRow::new)),
        call_graph: Option<CallGraph<'a>> = overview.calls.as_ref().map(CallGraph::new),
        system: System<'a> = System::new(&overview.system, with_points),
        phases: Vec<Phase<'a>> = list(&overview.system.phases, Phase::new),
        regions: Vec<Region<'a>> = list(&overview.regions, Region::new),
        warnings: Vec<String> = warnings(overview),
        events?: Vec<SampledEvent<'a>> =
            events.map(|all| list(all.rows.iter().zip(&all.totals.counts), SampledEvent::new)),
        ..ratios: EventRatios<'a> = EventRatios::new(events.map(|all| &all.totals)),
        branch_records?: Option<Json> = events.map(branch_records),
        memory?: Vec<Access<'a>> = match view {
            Some(TraceView::Memory(rows)) => Some(list(rows, Access::traced)),
            _ => sampled.map(|all| list(&all.rows, Access::sampled)),
        },
        served?: Service = sampled.map(|memory| Service::new(&memory.all)),
        latency_bands?: Vec<LatencyBand> = sampled.map(|all| list(&all.bands, LatencyBand::new)),
        contended_lines?: Vec<SharedLine<'a>> =
            sampled.map(|all| list(&all.contended_lines, SharedLine::new)),
    }

    /// With `primary_event`, what the samples of that event do not tell is null.
    struct Run<'a>(summary: &'a Summary, primary_event: Option<&Event>) {
        let (run, totals) = (summary.run, summary.totals);
        let [has_user, has_system, has_cores] = known_times(summary, primary_event);
        let is_undated = primary_event.is_some() && run.sampler() == Sampler::PerfData && run.started_unix_s == 0;
        command: &'a [String] = &run.command,
        exit_code: Option<i32> =
            totals.exit_code.or(totals.exit_signal.map(|signal| signal.saturating_add(128))),
        signal: Option<i32> = totals.exit_signal,
        runs?: u32 = totals.runs,
        wall_s: f64 = seconds(summary.wall_ns + summary.paused_ns),
        paused_s: f64 = seconds(summary.paused_ns),
        user_s: Option<f64> = has_user.then(|| seconds(summary.user_ns)),
        system_s: Option<f64> = has_system.then(|| seconds(summary.system_ns)),
        waiting_s: Option<f64> = summary.idle_ns.map(seconds),
        wall_shares: Option<WallShares> = summary.wall_split().map(WallShares::new),
        cores_used: Option<f64> = has_cores.then(|| summary.cores_used()),
        target: &'a str = match run.target() {
            Target::Command => "command",
            Target::Processes => "processes",
            Target::System => "system",
            Target::Cgroup => "cgroup",
        },
        complete: bool = totals.finished,
        started_unix_s: Option<u64> = (!is_undated).then_some(run.started_unix_s),
        labels: &'a BTreeMap<String, String> = &run.labels,
        machine: Machine<'a> = Machine::new(run),
    }

    struct WallShares(split: [f64; 3]) {
        user: f64 = split[0],
        kernel: f64 = split[1],
        waiting: f64 = split[2],
    }

    struct Machine<'a>(run: &'a whyslow_profile::Run) {
        cpu: &'a str = &run.cpu_model,
        cpus: u32 = run.cpus,
        kernel: &'a str = &run.kernel,
    }

    struct Samples<'a>(overview: &'a Overview) {
        let summary = &overview.summary;
        let period_ns = summary.primary_event.map_or(Some(summary.run.period_ns), |event| event.period);
        total: u64 = overview.events.as_ref().map_or(summary.samples, sample_count),
        lost: u64 = summary.totals.lost_samples,
        truncated_stacks: u64 = summary.truncated_stacks,
        source: &'a str = match summary.primary_event {
            None if overview.calls.is_some() => "instrumented",
            _ if summary.weighs_time => Source::Timer.key(),
            _ => Source::Counters.key(),
        },
        period_s: Option<f64> = period_ns.filter(|_| summary.weighs_time).map(seconds),
        selected_share: f64 = summary.selected_share.unwrap_or(1.0),
        sampler: &'a str = match summary.run.sampler() {
            Sampler::Perf => "perf",
            Sampler::PerfUser => "perf-user",
            Sampler::Ptrace => "ptrace",
            Sampler::PerfData => "perf.data",
            Sampler::Probes => "probes",
        },
        event?: &'a str = summary.primary_event.map(|primary_event| &*primary_event.name),
    }

    struct FunctionFigures<'a>(overview: &Overview, row: &'a analysis::FunctionRow) {
        let modelled = overview.topdown_of(row);
        name: &'a str = row.name,
        module: &'a str = row.module,
        self_share: f64 = row.self_share,
        total_share: f64 = row.total_share,
        self_low: f64 = row.self_interval.0,
        self_high: f64 = row.self_interval.1,
        hottest_line: Option<HotLine<'a>> = row.hottest_line.as_ref().map(HotLine::new),
        main_caller: Option<&'a str> = row.main_caller,
        inlined: Vec<Json> = list(&row.inlined, |(name, share)| json!({"name": name, "self_share": share})),
        ..throughput: Throughput = Throughput::new(row.throughput),
        ..events: EventFigures<'a> = EventFigures::new(&row.events),
        topdown: Option<TopDown<'a>> =
            TopDown::best(overview.breakdowns_of(row), modelled.map(TopDown::of_function)),
        misses: Option<Misses> = modelled.and_then(|function| function.misses.as_ref()).map(Misses::new),
        mispredicts: Option<f64> = modelled.and_then(|function| function.mispredicts),
    }

    struct HotLine<'a>(line: &'a analysis::HotLine) {
        share: f64 = line.share,
        inlined: Option<&'a str> = line.inlined,
        ..position: Position<'a> = Position::new(Some(&line.position)),
    }

    struct Thread<'a>(overview: &Overview, row: &'a analysis::ThreadRow) {
        let mut modelled = overview.topdown.iter().flat_map(|known| &known.threads);
        tid: i32 = row.tid,
        pid: i32 = row.pid,
        name: &'a str = row.name,
        cpu_s: Option<f64> = overview.summary.weighs_time.then(|| seconds(row.cpu_ns)),
        blocked_s: Option<f64> = overview.waits.is_ok().then(|| seconds(row.blocked_ns)),
        runnable_s: Option<f64> = overview.waits.is_ok().then(|| seconds(row.runnable_ns)),
        topdown: Option<TopDown<'a>> =
            modelled.find(|(ids, _)| *ids == (row.pid, row.tid)).map(|(_, tree)| TopDown::new(tree)),
        ..throughput: Throughput = Throughput::new(row.throughput),
    }

    struct KernelEntry<'a>(row: &'a analysis::KernelRow) {
        entry: &'a str = row.entry.name(),
        caller: Option<Place<'a>> = row.caller.as_ref().map(Some).map(Place::new),
        share: f64 = row.share,
    }

    struct Wait<'a>(row: &'a analysis::WaitRow) {
        stack: &'a [&'a str] = if row.kind == WaitKind::Blocked { &row.stack[..] } else { &["[runnable]"] },
        seconds: f64 = seconds(row.waited_ns),
        kind: &'a str = if row.kind == WaitKind::Blocked { "blocked" } else { "runnable" },
        reason: &'a str = row.reason,
        truncated: bool = row.truncated,
        caller: Option<Place<'a>> = row.caller.as_ref().map(Some).map(Place::new),
    }
}

/// Whether user time, system time and the cores in use are known: from the kernel's count, or from `primary_event`.
fn known_times(summary: &Summary, primary_event: Option<&Event>) -> [bool; 3] {
    let is_counted = summary.totals.user_ns.is_some() && summary.selected_share.is_none();
    let Some(primary_event) = primary_event.filter(|_| !is_counted) else { return [true; 3] };
    [!primary_event.excludes_user, !primary_event.excludes_kernel, summary.idle_ns.is_some()]
        .map(|is_seen| is_seen && primary_event.role() == EventRole::Clock)
}

/// Why `instructions` or `topdown` is null.
pub(crate) fn missing_core_figures(overview: &Overview) -> impl Iterator<Item = String> {
    let instructions =
        overview.throughput.as_ref().err().filter(|_| overview.instructions().best().is_none());
    let topdown = overview.topdown.as_ref().err().filter(|_| overview.breakdowns.best().is_none());
    let instructions = instructions.map(|why| format!("instructions are not measured: {why}."));
    instructions.into_iter().chain(topdown.map(|why| format!("topdown is not measured: {why}.")))
}

/// The overview's, and why each null is null.
fn warnings(overview: &Overview) -> Vec<String> {
    let (summary, mut warnings) = (&overview.summary, overview.warnings.clone());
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
    warnings.extend(overview.heap.as_ref().err().map(|why| format!("{why}.")));
    let lacks_time = !summary.weighs_time || known_times(summary, summary.primary_event).contains(&false);
    if let Some(primary_event) = summary.primary_event.filter(|_| lacks_time) {
        warnings
            .push(format!("Shares are of {}, whose samples do not tell all CPU time.", primary_event.name));
    }
    warnings
}
