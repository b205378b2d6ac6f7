//! From counts to a run's figures, and counting on a command that something else drives.

use whyslow_pmu::{Count, Counter, Label, Plan, Run, Times, Vetter};
use whyslow_sys::Pid;
use whyslow_sys::counting::CounterTarget;
use whyslow_sys::wait::Tallies;

use super::BRIEF_TURN_S;
use super::access::{Access, Manner};
use super::counters::Counters;

/// A whole plan, on a launched command and all that it starts.
pub struct Totals(Counters);

impl Totals {
    /// `pid` must not have called exec yet.
    pub fn start(access: &Access, plan: &Plan, pid: Pid) -> Self {
        let mut counters = Counters::new(plan.groups.iter().cloned().enumerate());
        let manner = Manner { inherits: true, starts_at_exec: true };
        counters.cover(access, None, CounterTarget::Thread(pid), manner);
        counters.cover_machine(access, |_| None);
        counters.enable();
        Self(counters)
    }

    /// `tallies` are the command's, if it has ended.
    pub fn finish(mut self, plan: &Plan, label: Label, times: Times, tallies: Option<Tallies>) -> Run {
        let mut scopes = self.0.take();
        scopes.iter_mut().for_each(|(_, counts)| fill_in(counts, times, tallies));
        runs(plan, &mut Vetter::default(), scopes, &label, times).pop().unwrap_or_default()
    }
}

/// The kernel keeps these for every process, whatever perf_event may count.
pub(super) fn fill_in(counts: &mut [Count], times: Times, tallies: Option<Tallies>) {
    let Some(tallies) = tallies else { return };
    for count in counts.iter_mut().filter(|count| count.value.is_err() || count.event.needs_kernel_mode()) {
        let value = match count.event.generic_name {
            _ if count.event.counter != Counter::Kernel || count.event.name.contains(':') => None,
            Some("task-clock" | "cpu-clock") => {
                times.user_s.zip(times.system_s).map(|(user, system)| (user + system) * 1e3)
            }
            Some("page-faults") => Some((tallies.minor_faults + tallies.major_faults) as f64),
            Some("minor-faults") => Some(tallies.minor_faults as f64),
            Some("major-faults") => Some(tallies.major_faults as f64),
            Some("context-switches") => Some(tallies.context_switches as f64),
            _ => None,
        };
        if let Some(value) = value {
            (count.value, count.coverage, count.event.attr.exclude_kernel) = (Ok(value), Some(1.0), false);
        }
    }
}

/// Whether a count that had a counter for `share` of `due_s` is too rough to be scaled up.
pub(super) fn is_brief(share: f64, due_s: f64) -> bool {
    share < 0.9 && share * due_s < BRIEF_TURN_S
}

pub(super) fn runs(
    plan: &Plan,
    vetter: &mut Vetter,
    scopes: Vec<(Option<String>, Vec<Count>)>,
    label: &Label,
    times: Times,
) -> Vec<Run> {
    scopes.iter().for_each(|(_, counts)| vetter.learn(counts));
    let run = |(scope, mut counts): (Option<String>, Vec<Count>)| {
        vetter.vet(&mut counts);
        // The split of CPU time is the whole command's.
        let times =
            if scope.is_some() { Times { elapsed_s: times.elapsed_s, ..Times::default() } } else { times };
        let is_brief = |count: &Count| {
            count.coverage.zip(count.seconds).is_some_and(|(share, due_s)| is_brief(share, due_s))
        };
        let mut warnings = plan.warnings.clone();
        warnings.extend(counts.iter().any(is_brief).then(|| {
            "Some events had a counter for under 20 ms, so their scaled counts are rough; count for longer, or use --no-multiplex.".into()
        }));
        Run {
            label: Label { scope, ..label.clone() },
            times,
            figures: plan.figures(&counts, times),
            counts,
            warnings,
        }
    };
    scopes.into_iter().map(run).collect()
}
