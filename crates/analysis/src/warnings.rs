//! What a reader must know before trusting the figures.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use whyslow_profile::{FileId, Frame, FunctionId, Module, ModuleKind, NEAR_KERNEL_NAME, Sampler, Target};

use crate::format::whole_percent;
use crate::weights::heaviest;
use crate::{FEW_SAMPLES, Selection, Summary, heaviest_first, share};

/// Trouble with a smaller share of the time is counted, but not worth a line.
const NOTABLE_SHARE: f64 = 0.05;
const NOTABLE_NS: u64 = 20_000_000;
const HOT_MODULE_SHARE: f64 = 0.10;

pub(crate) fn warnings(selection: &Selection, summary: &Summary) -> Vec<String> {
    let mut warnings = selection.profile.warnings.clone();
    if selection.profile.probes.is_some() {
        return warnings;
    }
    if summary.samples == 0 && !selection.is_everything() {
        warnings.push(
            "No sample matches the filter. `whyslow report --by thread,module` shows what there is.".into(),
        );
    } else if summary.samples < FEW_SAMPLES {
        let more = if summary.run.target() == Target::Command && summary.run.sampler() != Sampler::PerfData {
            "add up runs with --repeat 10"
        } else {
            "run it in a loop"
        };
        let rate = if summary.run.period_ns > 200_000 && summary.run.sampler() != Sampler::Ptrace {
            ", or sample faster with -F 10000"
        } else {
            ""
        };
        let what = if summary.weighs_time { "CPU time goes" } else { "the events happen" };
        warnings.push(format!(
            "Too few samples ({}) to say where {what}. Give it more work or {more}{rate}.",
            summary.samples
        ));
    }
    if summary.totals.lost_samples > 0 {
        let lost = summary.totals.lost_samples;
        let recorder = if summary.run.sampler() == Sampler::PerfData { "perf" } else { "whyslow" };
        warnings.push(format!(
            "{lost} samples were lost because {recorder} fell behind. Use a lower -F, or raise `ulimit -l`."
        ));
    }
    if summary.truncated_stacks >= 5 && share(summary.truncated_stacks, summary.samples) > NOTABLE_SHARE {
        let cut = whole_percent(share(summary.truncated_stacks, summary.samples));
        let why = why_cut(selection).unwrap_or_default();
        warnings.push(format!(
            "{cut} of the stacks are cut short, so the totals of outer callers are too low.{why}"
        ));
    }
    warnings.extend(crate::sampled::warnings(selection));
    warnings.extend(unseen_time(selection));
    if summary.samples >= FEW_SAMPLES {
        warnings.extend(missing_symbols(selection));
    }
    warnings.extend(edited_source(selection, selection.profile.edited_files.iter().copied()));
    warnings.extend(missing_source(selection, hot_own_files(selection).into_iter()));
    warnings
}

/// The user's own source files that have a notable share of the time, if any file is missing.
fn hot_own_files(selection: &Selection) -> Vec<FileId> {
    let mut weights = FxHashMap::<_, u64>::default();
    for &((stack, _), weight_ns) in
        selection.stacks.iter().filter(|_| !selection.profile.missing_files.is_empty())
    {
        if let Some(file) =
            selection.locations(stack).next().and_then(|frames| selection.own_frame(frames)?.file)
        {
            *weights.entry(file).or_default() += weight_ns;
        }
    }
    weights.retain(|file, weight_ns| {
        share(*weight_ns, selection.total_ns) >= NOTABLE_SHARE
            && !selection.shared.ownership.is_library_file(*file)
    });
    weights.into_keys().collect()
}

/// Why those of `files` that have changed are not quoted.
pub(crate) fn edited_source(selection: &Selection, files: impl Iterator<Item = FileId>) -> Option<String> {
    let edited = files.filter(|file| selection.profile.edited_files.binary_search(file).is_ok());
    unquoted(selection, edited, "is newer than the binary or fails its checksum", "Rebuild and record again.")
}

/// Why those of `files` that were not found are not quoted.
pub(crate) fn missing_source(selection: &Selection, files: impl Iterator<Item = FileId>) -> Option<String> {
    let missing = files.filter(|file| selection.profile.missing_files.binary_search(file).is_ok());
    unquoted(selection, missing, "was not found or may not be read", "Record again with --source-dir DIR.")
}

fn unquoted(
    selection: &Selection,
    files: impl Iterator<Item = FileId>,
    why: &str,
    fix: &str,
) -> Option<String> {
    let own_first = |file: FileId| {
        let path = selection.profile.files.get(file as usize)?;
        Some((selection.shared.ownership.is_library_file(file), path))
    };
    let paths: BTreeSet<_> = files.filter_map(own_first).collect();
    let (_, first) = paths.first()?;
    let others =
        if paths.len() > 1 { format!(" The same goes for {} more.", paths.len() - 1) } else { String::new() };
    Some(format!("{first} {why}, so it is not quoted.{others} {fix}"))
}

/// From where most of the cut stacks end.
fn why_cut(selection: &Selection) -> Option<&'static str> {
    let why = |function: FunctionId| match selection.function(function).name.as_str() {
        "runtime.systemstack" | "runtime.asmcgocall" | "runtime.mcall" | "runtime.morestack" => {
            Some(" Go's collector, its scheduler and cgo calls run on a stack of their own.")
        }
        _ => selection.profile.modules[selection.function(function).module as usize]
            .is_compiled_at_run_time()
            .then_some(" Generated code needs frame pointers."),
    };
    let cut = selection.stacks.iter().filter(|((_, is_cut), _)| *is_cut);
    let reasons = cut.map(|((stack, _), ns)| (selection.compiled(*stack).find_map(why), *ns as f64));
    heaviest(reasons)?.0
}

/// One line for each kind of time that is known only from the kernel's accounting.
fn unseen_time(selection: &Selection) -> Vec<String> {
    let (mut near_kernel_ns, mut other_ns) = (0, 0);
    for sample in selection.samples.iter().filter(|sample| sample.inferred) {
        let is_near_kernel = selection
            .compiled(sample.stack)
            .next()
            .is_some_and(|leaf| selection.function(leaf).name == NEAR_KERNEL_NAME);
        *(if is_near_kernel { &mut near_kernel_ns } else { &mut other_ns }) += sample.weight_ns;
    }
    let fix = match selection.profile.run.sampler() {
        Sampler::Perf | Sampler::PerfData | Sampler::Probes => {
            "recording with -a, or a higher -F, may show it"
        }
        Sampler::PerfUser => "`sudo whyslow -a`, or a higher -F, may show it",
        Sampler::Ptrace => "perf_event would show it",
    };
    let kinds = [
        (near_kernel_ns, "is user code too close to a kernel entry for a stop to land in"),
        (other_ns, "fell between samples, as in short-lived processes"),
    ];
    let line = |(weight_ns, what): (u64, &str)| {
        let share = share(weight_ns, selection.total_ns);
        (share > NOTABLE_SHARE && weight_ns > NOTABLE_NS)
            .then(|| format!("{} of the CPU time {what}; {fix}.", whole_percent(share)))
    };
    kinds.into_iter().filter_map(line).collect()
}

/// One line for each hot module that lacks names or lines.
fn missing_symbols(selection: &Selection) -> Vec<String> {
    let (mut unnamed, mut lineless) = (FxHashMap::<_, u64>::default(), FxHashMap::default());
    for &((stack, _), weight_ns) in &selection.stacks {
        // Whoever runs a script has no use for the lines of its runtime.
        let Some(frames) = selection.locations(selection.in_runtime(stack).unwrap_or(stack)).next() else {
            continue;
        };
        let function = selection.function(frames[frames.len() - 1].function);
        if function.unnamed {
            *unnamed.entry(function.module).or_default() += weight_ns;
        }
        let has_lines = |frames: &[Frame]| frames.iter().any(|frame| frame.file.is_some());
        // The compiler's own helpers, such as __popcountdi2, have no lines however the program is built.
        let is_helper = || {
            let is_beside =
                |frames: &[Frame]| selection.function(frames[0].function).module == function.module;
            function.name.starts_with("__")
                && selection
                    .locations(stack)
                    .nth(1)
                    .is_some_and(|caller| has_lines(caller) && is_beside(caller))
        };
        if !has_lines(frames) && !is_helper() {
            *lineless.entry(function.module).or_default() += weight_ns;
        }
    }
    let is_hot = |weight_ns: u64| share(weight_ns, selection.total_ns) >= HOT_MODULE_SHARE;
    let advise = |(id, weight_ns): (u32, u64)| {
        let lacks_names = unnamed.get(&id).is_some_and(|unnamed_ns| *unnamed_ns * 3 > weight_ns);
        let module = &selection.profile.modules[id as usize];
        // A runtime also has threads of its own, which compile and collect.
        let of_module = |frame: &&Frame| selection.function(frame.function).module == id;
        let has_some_lines =
            selection.profile.frames.iter().flatten().filter(of_module).any(|frame| frame.file.is_some());
        advice(module, lacks_names, has_some_lines).filter(|_| {
            !(crate::libraries::has_scripts(selection.profile)
                && crate::libraries::runtime(&module.name).is_some())
        })
    };
    heaviest_first(lineless)
        .into_iter()
        .filter(|(_, weight_ns)| is_hot(*weight_ns))
        .filter_map(advise)
        .collect()
}

fn advice(module: &Module, lacks_names: bool, has_some_lines: bool) -> Option<String> {
    let lack = if lacks_names { "symbols" } else { "line numbers" };
    let is_packaged =
        ["/usr/", "/lib", "/bin/", "/sbin/"].iter().any(|folder| module.path.starts_with(folder))
            && !module.path.starts_with("/usr/local/");
    let name = &module.name;
    match module.kind() {
        ModuleKind::File if is_packaged => Some(format!(
            "{name} has no {lack}: install its debug package (-dbgsym, -debuginfo) or set DEBUGINFOD_URLS."
        )),
        ModuleKind::File if has_some_lines => Some(format!(
            "A part of {name} has no {lack}: build that part again with -g (Rust: debug = true)."
        )),
        ModuleKind::File if module.path.starts_with('/') => {
            Some(format!("{name} has no {lack}: build it with -g (Rust: debug = true) and do not strip it."))
        }
        ModuleKind::Generated if lacks_names => {
            Some("Generated code has no symbols: have its runtime write a perf map or a jitdump.".into())
        }
        _ => None,
    }
}

#[test]
fn only_hot_modules_get_advice() {
    let profile = crate::test_profile::profile(&[
        ("main", 60),
        ("main libz.so:libz.so+0x10", 35),
        ("main libm.so:exp", 5),
        ("main [kernel]:copy", 50),
    ]);
    let filter = crate::Filter::default();
    let advice = missing_symbols(&Selection::new(&profile, &filter));
    let starts: Vec<_> = advice.iter().map(|line| line.split(" (").next().unwrap()).collect();
    assert_eq!(
        starts,
        ["app has no line numbers: build it with -g", "libz.so has no symbols: install its debug package"]
    );
}
