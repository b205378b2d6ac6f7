//! What a reader must know before trusting figures that come from events.

use rustc_hash::FxHashMap;
use whyslow_profile::{EventRole, FunctionId, ModuleKind, Sampler, Skid};

use super::Columns;
use crate::format::whole_percent;
use crate::{Selection, heaviest_first, share};

const NOTABLE_SHARE: f64 = 0.05;
const NAMED_MODULES: usize = 3;
/// An event that had a counter for less of the time was sharing it.
const FULL_COVERAGE: f64 = 0.9;

pub(crate) fn warnings(selection: &Selection) -> Vec<String> {
    let profile = selection.profile;
    let mut warnings = Vec::new();
    if profile.run.sampler() == Sampler::PerfData {
        warnings.extend(absent_modules(selection));
        warnings.extend(idle_share(selection));
    }
    let shared = profile.events.iter().filter(|event| !event.is_automatic).filter_map(|event| event.coverage);
    if let Some(least) =
        shared.filter(|coverage| (f64::MIN_POSITIVE..FULL_COVERAGE).contains(coverage)).min_by(f64::total_cmp)
    {
        warnings.push(format!(
            "The events took turns on the counters, some for {} of the time; their counts are scaled up.",
            whole_percent(least)
        ));
    }
    if profile.event_samples.iter().any(|sample| !sample.is_own()) {
        warnings.push("Some counts were read at another event's samples, so they go to the code sampled next, not to their cause.".into());
    }
    warnings
}

fn absent_modules(selection: &Selection) -> Vec<String> {
    let (mut absent, mut kernel) = (FxHashMap::<&str, u64>::default(), 0);
    for &((stack, _), weight) in &selection.stacks {
        let Some(function) = selection.compiled(stack).next().map(|function| selection.function(function))
        else {
            continue;
        };
        let module = &selection.profile.modules[function.module as usize];
        match module.kind() {
            ModuleKind::Absent => *absent.entry(&module.name).or_default() += weight,
            ModuleKind::Kernel if function.unnamed => kernel += weight,
            _ => {}
        }
    }
    let is_notable = |weight: u64| share(weight, selection.total_ns) >= NOTABLE_SHARE;
    let files = is_notable(absent.values().sum()).then(|| {
        let names: Vec<_> = heaviest_first(absent).into_iter().map(|(name, _)| name).collect();
        let more = if names.len() > NAMED_MODULES { format!(" and {} more", names.len() - NAMED_MODULES) } else { String::new() };
        let names = names[..names.len().min(NAMED_MODULES)].join(", ");
        format!("Shown by address, for want of the binaries that ran: {names}{more}. --symfs DIR supplies 64-bit ones.")
    });
    let kernel = is_notable(kernel).then(|| {
        "Kernel code is shown by address; --kallsyms FILE supplies that machine's /proc/kallsyms.".into()
    });
    files.into_iter().chain(kernel).collect()
}

fn idle_share(selection: &Selection) -> Option<String> {
    let idle = selection.samples.iter().filter(|sample| selection.is_idle(sample));
    let share = share(idle.map(|sample| sample.weight_ns).sum(), selection.total_ns);
    (share >= NOTABLE_SHARE).then(|| {
        format!("{} is in the idle task (swapper); --process NAME leaves it out.", whole_percent(share))
    })
}

/// How far the samples of one function may lie from their causes.
pub(crate) fn skid_notes(selection: &Selection, function: FunctionId) -> Vec<String> {
    let Some(columns) = Columns::new(selection) else { return Vec::new() };
    let by_skid =
        columns.tally(|pool| (selection.function_at(pool.leaf) == function).then_some(pool.skid as usize));
    let by_skid = Skid::ALL.map(|skid| columns.figures(by_skid.get(&(skid as usize))).counts);
    let note = |(column, count): (usize, &crate::EventCount)| {
        let samples = |skid: Skid| by_skid[skid as usize][column].samples;
        let all: u64 = Skid::ALL.map(samples).iter().sum();
        let has = |skid: Skid| share(samples(skid), all) >= NOTABLE_SHARE;
        let what = match count.event.role() {
            _ if count.event.is_automatic && selection.primary_event != Some(count.event) => return None,
            EventRole::Clock => return None,
            EventRole::BranchMisses if has(Skid::Unbounded) => {
                "are not precise: they land at or after the target of the mispredicted branch"
            }
            _ if has(Skid::Unbounded) => "are not precise: they land some instructions after their cause",
            EventRole::BranchMisses if has(Skid::OneInstruction) => {
                "land on the target of the mispredicted branch, where several lead there"
            }
            _ if has(Skid::OneInstruction) => "land one instruction late, where several lead to that one",
            EventRole::Cycles | EventRole::Instructions if all > 0 => {
                "bunch on one of each few instructions that retire together; read neighbours as one"
            }
            _ if has(Skid::Corrected) => "were one instruction late, and have been moved back",
            _ => return None,
        };
        Some(format!("Samples of {} {what}.", count.event.name))
    };
    by_skid[0].iter().enumerate().filter_map(note).collect()
}
