//! Everything that the default report says.

use crate::account::{self, Account};
use crate::diagnose::{Findings, findings};
use crate::traces::modelling::top_down;
use crate::traces::{self, Traces};
use crate::{
    AccountNode, BurstStatistics, Estimate, FunctionRow, FunctionTopDown, KernelRow, Selection, Sources,
    Summary, ThreadRow, Throughput, TopDown, WaitRow, beside, functions, kernel, summary, waits, warnings,
};

/// How much of an overview is worked out. The rest is left empty.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    /// Without `findings`, `system`, `regions` and `account`: enough to head a table or a tree.
    Figures,
    /// Without `account`, `functions`, `library_calls` and `kernel`, which take the longest after the findings.
    Findings,
    /// Without `account`, which no text shows.
    Text,
    Whole,
}

/// Each list is largest first.
#[derive(Clone, Debug, PartialEq)]
pub struct Overview<'a> {
    pub summary: Summary<'a>,
    /// `None` if the samples do not tell time.
    pub account: Option<AccountNode<'a>>,
    pub functions: Vec<FunctionRow<'a>>,
    pub threads: Vec<ThreadRow<'a>>,
    pub programs: Vec<crate::ProgramRow<'a>>,
    pub library_calls: Vec<crate::LibraryCall<'a>>,
    pub kernel: Vec<KernelRow<'a>>,
    /// Or why there are none.
    pub waits: Result<Vec<WaitRow<'a>>, &'static str>,
    /// Lookahead's, of the selected threads and times, or why it is not known.
    pub throughput: Result<Throughput, String>,
    /// From hardware counters.
    pub counts: Option<crate::Counts<'a>>,
    pub clock_hz: Option<Estimate>,
    pub bursts: Option<BurstStatistics<'a>>,
    /// The counted one is from the counters' totals, or for a part of the profile from their samples.
    pub breakdowns: Sources,
    /// The model's, or why there is none.
    pub topdown: Result<TopDown<'a>, String>,
    pub findings: Findings<'a>,
    pub events: Option<crate::Events<'a>>,
    pub system: crate::System<'a>,
    pub regions: Vec<crate::RegionRow<'a>>,
    /// The data that misses are on.
    pub objects: Vec<crate::ObjectRow<'a>>,
    pub script_lines: Vec<crate::ScriptLine<'a>>,
    /// Async Rust's, by the function that each runs, with its share of the CPU time.
    pub tasks: Vec<(&'a str, f64)>,
    /// The processes that name source files, by those.
    pub commands: Vec<crate::CommandRow<'a>>,
    /// Or why it is not known.
    pub heap: Result<crate::Heap<'a>, &'static str>,
    /// Only in a profile from `whyslow calls`.
    pub calls: Option<crate::Calls<'a>>,
    pub warnings: Vec<String>,
}

/// With `split_inlined`, inlined functions are ranked like any other.
pub fn overview<'a>(selection: &Selection<'a>, split_inlined: bool) -> Overview<'a> {
    overview_to(Extent::Whole, selection, split_inlined)
}

pub fn overview_to<'a>(extent: Extent, selection: &Selection<'a>, split_inlined: bool) -> Overview<'a> {
    let (traces, explains) = (Traces::new(selection), extent != Extent::Figures);
    let (account, _) = beside(
        || Account::new(selection, traces.as_ref()),
        || explains.then(|| selection.shared.code.decode_all()),
    );
    let modelling = match &account.modelling {
        Some(_) if account.breakdowns.modelled.is_none() => Err("no user time is selected".into()),
        Some(modelling) => Ok(modelling),
        None if traces.is_some() => Err("no trace was modelled".into()),
        None => Err(traces::why_none(selection)),
    };
    let figures = || {
        let topdown = modelling.clone().map(|modelling| top_down(selection, modelling));
        figures(&account, traces.as_ref(), topdown, extent != Extent::Findings, split_inlined)
    };
    if !explains {
        return figures();
    }
    let (findings, overview) = beside(
        || findings(&account, modelling.as_ref().err().map(String::as_str)),
        || Overview {
            account: (extent == Extent::Whole).then(|| account::tree(&account)).flatten(),
            system: crate::system::system(&account),
            regions: crate::regions::regions(selection),
            ..figures()
        },
    );
    Overview { findings, ..overview }
}

/// As far as `Extent::Figures`.
fn figures<'a>(
    account: &Account<'_, 'a>,
    traces: Option<&Traces<'_, 'a>>,
    topdown: Result<TopDown<'a>, String>,
    has_tables: bool,
    split_inlined: bool,
) -> Overview<'a> {
    let selection = account.selection;
    let summary = &account.summary;
    let waits = match (summary.totals.waits_measured, selection.has_all_code()) {
        (false, _) if summary.run.sampler() == whyslow_profile::Sampler::PerfData => {
            Err("A perf.data file does not show waiting.")
        }
        (false, _) => Err("Waiting is not measured system-wide; record a command, -p or --cgroup for it."),
        (_, false) => Err("Waiting is left out when filtering by module or name."),
        _ => Ok(waits::waits(selection)),
    };
    let functions = || functions::functions(selection, split_inlined, summary.effective_samples);
    let mut functions = if has_tables { functions() } else { Vec::new() };
    let mut threads = summary::threads(selection);
    if let Some(traces) = &traces {
        let by_thread = traces.by_thread();
        threads.iter_mut().for_each(|row| row.throughput = by_thread.get(&(row.pid, row.tid)).copied());
        // Traces are counted by function as compiled.
        let by_function = if split_inlined { Default::default() } else { traces.by_function() };
        functions.iter_mut().for_each(|row| row.throughput = by_function.get(&row.id).copied());
    }
    let throughput = match &traces {
        Some(traces) => traces.total().ok_or_else(|| "too few of lookahead's bursts could be timed".into()),
        None => Err(traces::why_none(selection)),
    };
    let mut warnings = warnings::warnings(selection, summary);
    warnings.extend(topdown.iter().flat_map(TopDown::caveats));
    let mut overview = Overview {
        account: None,
        findings: Findings { list: None, verdict: None },
        breakdowns: account.breakdowns,
        topdown,
        functions,
        threads,
        kernel: if has_tables { kernel::kernel_time(selection) } else { Vec::new() },
        waits,
        throughput,
        counts: crate::counted::counts(selection),
        clock_hz: traces.and_then(|traces| traces.clock_hz),
        bursts: traces.map(Traces::statistics),
        system: crate::System::default(),
        programs: summary::programs(selection),
        library_calls: if has_tables { crate::library_calls::library_calls(selection) } else { Vec::new() },
        regions: Vec::new(),
        objects: crate::objects::objects(account),
        script_lines: crate::scripts::lines(selection),
        tasks: crate::tasks::tasks(selection),
        commands: summary::commands(selection),
        heap: crate::allocations::heap(selection),
        calls: crate::calls::calls(selection),
        events: crate::sampled::Columns::new(selection).map(|columns| columns.overview()),
        warnings,
        summary: summary.clone(),
    };
    overview.warnings.extend(crate::topdown::disagreement(overview.instructions(), &overview.breakdowns));
    overview
}

impl<'a> Overview<'a> {
    pub fn topdown_of(&self, function: &FunctionRow) -> Option<&FunctionTopDown<'a>> {
        self.topdown.as_ref().ok()?.functions.iter().find(|modelled| modelled.id == function.id)
    }

    pub fn breakdowns_of(&self, function: &FunctionRow) -> Sources {
        let modelled = self.topdown_of(function).map(|known| known.breakdown);
        Sources { counted: function.events.tree(), modelled }
    }

    pub fn instructions(&self) -> Sources<Estimate> {
        let counted = self.counts.and_then(|counts| counts.instructions()).map(Estimate::exact);
        Sources { counted, modelled: self.throughput.as_ref().ok().map(|known| known.instructions) }
    }

    pub fn ipc(&self) -> Sources<Estimate> {
        let counted = self.counts.and_then(|counts| counts.ipc()).map(Estimate::exact);
        Sources { counted, modelled: self.throughput.as_ref().ok().and_then(|known| known.ipc) }
    }
}
