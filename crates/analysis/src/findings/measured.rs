//! Findings from hardware samples.
//!
//! The rules are run again on each kind of sampled stall, with its spots in place of the model's. Samples know how
//! much a stall costs and where, and traces know why, so where both find the same trouble it is one finding: the
//! model's cause, with what was measured. Mispredicts are counted exactly, so there the counters overrule the model.

use std::sync::LazyLock;

use whyslow_profile::{Limit, LocationId, Machine, Target};

use super::evidence::Evidence;
use super::{Draft, Finding, LEAST_SHARE, measured_words, rules, words};
use crate::sampled::{Basis, Sighting, Stalls, Witness};
use crate::{Breakdown, Node, Place, functions};

pub const SOURCE: &str = "counters";
/// Fewer samples of a miss say too little about a place.
const FEWEST_SAMPLES: u64 = 5;
/// With fewer, finding no mispredicts at a place does not show that there are none.
const FEWEST_TO_REFUTE: u64 = 100;
/// Where branch records have no cycles, a place needs so many mispredicts, and this part of all the records. At a
/// usual few cycles for each taken branch, that is about the least share of the time that makes a finding.
const FEWEST_RECORDS: f64 = 20.0;
const LEAST_MISPREDICT_RATE: f64 = 0.025;
/// With less of the slots stalled, the core runs the code well.
const LEAST_STALLED: f64 = 0.3;
const BRANCH_CAUSES: [&str; 2] = ["branch-mispredict", "indirect-mispredict"];
/// Each of these is a way in which loads take long, with the more specific first.
const LOAD_CAUSES: [&str; 10] = [
    "false-sharing",
    "remote-memory",
    "locked-operation",
    "store-forwarding",
    "cache-conflict",
    "strided-access",
    "memory-bandwidth",
    "store-bound",
    "tlb-miss",
    "memory-latency",
];

/// Samples do not say what the caches hold.
static UNKNOWN_MACHINE: LazyLock<Machine> = LazyLock::new(Machine::default);

fn causes_of(witness: Witness) -> &'static [&'static str] {
    match witness {
        Witness::Mispredicts | Witness::BranchRecords => &BRANCH_CAUSES,
        Witness::Loads => &["memory-latency", "tlb-miss", "store-forwarding"],
        Witness::CacheMisses => &["memory-latency"],
        Witness::PageWalks => &["tlb-miss"],
        Witness::CodeMisses => &["code-footprint"],
    }
}

/// `list` has the findings from all other evidence.
pub fn add<'e, 'a>(mut evidence: Evidence<'e, 'a>, all: &'e [Stalls<'a>], list: &mut Vec<Finding<'a>>) {
    (evidence.source, evidence.machine, evidence.whole) =
        (SOURCE, Some(&*UNKNOWN_MACHINE), Default::default());
    evidence.loops.clear();
    let (span_ns, wall_per_cpu) = (evidence.span_ns, evidence.wall_per_cpu);
    for stalls in all {
        (evidence.span_ns, evidence.wall_per_cpu) = if stalls.basis == Basis::Time {
            (span_ns, wall_per_cpu)
        } else {
            (stalls.total_ns.max(1.0), 1.0)
        };
        evidence.spots = stalls.spots.iter().collect();
        evidence.loads = &stalls.loads;
        if stalls.witness == Witness::Mispredicts && stalls.basis == Basis::Time {
            drop_refuted(&evidence, stalls, list);
        }
        let shared = rules::ALL.iter().filter(|(cause, _)| causes_of(stalls.witness).contains(cause));
        let of_loads = rules::SAMPLED.iter().filter(|_| stalls.witness == Witness::Loads);
        for (&(cause, rule), is_shared) in
            of_loads.map(|rule| (rule, false)).chain(shared.map(|rule| (rule, true)))
        {
            for draft in rule(&evidence) {
                let claims = draft.claims.clone();
                if let Some(finding) = judge(&evidence, stalls, cause, draft, is_shared) {
                    evidence.claim(&claims);
                    merge(finding, list);
                }
            }
        }
    }
}

/// A rule that `is_shared` with the model has words and a rank that are meant for the model's evidence.
fn judge<'a>(
    evidence: &Evidence<'_, 'a>,
    stalls: &Stalls<'a>,
    cause: &'static str,
    draft: Draft<'a>,
    is_shared: bool,
) -> Option<Finding<'a>> {
    let waiting_ns = draft.cost.ns;
    let mut finding = draft.judge(cause, evidence)?;
    let function = finding.place.as_ref()?.function;
    let sightings = stalls.sightings.iter().map(|(location, own)| (*location, own));
    let sightings: Vec<_> = sightings.filter(|(at, _)| evidence.place(*at).function == function).collect();
    let (worst, _) = sightings.iter().max_by(|a, b| a.1.events.total_cmp(&b.1.events))?;
    let is_claimed = is_shared && evidence.claimed.contains(&evidence.selection.function_at(*worst));
    if is_claimed || sightings.iter().map(|(_, own)| own.samples).sum::<u64>() < FEWEST_SAMPLES {
        return None;
    }
    if is_shared {
        measured_words::reword(&mut finding, evidence, stalls, &sightings);
    }
    if stalls.basis != Basis::Time {
        could_matter(evidence, stalls, &finding, &sightings, waiting_ns).then_some(())?;
        measured_words::without_time(&mut finding, stalls);
    }
    Some(finding)
}

/// Some place has most of the misses in any program, so that is not enough for a finding.
fn could_matter(
    evidence: &Evidence,
    stalls: &Stalls,
    finding: &Finding,
    sightings: &[(LocationId, &Sighting)],
    waiting_ns: f64,
) -> bool {
    let samples: u64 = stalls.sightings.values().map(|own| own.samples).sum();
    let events: f64 = sightings.iter().map(|(_, own)| own.events).sum();
    let records: f64 = stalls.sightings.values().map(|own| own.taken).sum();
    let summary = evidence.summary;
    let is_costly = match stalls.basis {
        Basis::Proportion => events >= FEWEST_RECORDS.max(LEAST_MISPREDICT_RATE * records),
        // Nothing says how much of the time was spent on a CPU, or in the selected code.
        _ if summary.run.target() != Target::Command || !evidence.selection.is_everything() => true,
        _ => waiting_ns >= LEAST_SHARE * summary.wall_ns as f64,
    };
    is_costly && functions::interval(finding.time_share, samples as f64).0 >= LEAST_SHARE
}

fn drop_refuted(evidence: &Evidence, stalls: &Stalls, list: &mut Vec<Finding>) {
    if stalls.sightings.values().map(|own| own.samples).sum::<u64>() < FEWEST_TO_REFUTE {
        return;
    }
    let culprits = evidence.culprits(&[Limit::Mispredict, Limit::IndirectMispredict], |_| true);
    // A branch that waits for its data costs several times the usual.
    let least_ns = LEAST_SHARE / 4.0 * evidence.span_ns / evidence.wall_per_cpu;
    let is_borne_out = |place: &Place| {
        culprits.iter().any(|culprit| culprit.place.function == place.function && culprit.cost.ns >= least_ns)
    };
    list.retain(|finding| {
        !BRANCH_CAUSES.contains(&finding.cause) || finding.place.as_ref().is_none_or(is_borne_out)
    });
}

fn merge<'a>(new: Finding<'a>, list: &mut Vec<Finding<'a>>) {
    let rank = |cause: &str| LOAD_CAUSES.iter().position(|own| *own == cause);
    let function = |finding: &Finding<'a>| finding.place.as_ref().map(|place| place.function);
    let is_same_trouble = |old: &Finding<'a>| {
        let are_branches = [old.cause, new.cause].iter().all(|cause| BRANCH_CAUSES.contains(cause));
        // Samples that skid cannot tell one kind of branch from the other, and traces can.
        let is_akin = are_branches && old.source != SOURCE || rank(old.cause).and(rank(new.cause)).is_some();
        function(old) == function(&new) && (old.cause == new.cause || is_akin)
    };
    let best = list.iter_mut().filter(|old| is_same_trouble(old)).max_by_key(|old| old.cause == new.cause);
    let Some(old) = best else { return list.push(new) };
    let is_only_sampled = rules::SAMPLED.iter().any(|(cause, _)| *cause == new.cause);
    if is_only_sampled && rank(new.cause) < rank(old.cause) {
        *old = new;
    } else if old.source != SOURCE {
        old.evidence.extend(new.evidence.into_iter().take(1));
        if BRANCH_CAUSES.contains(&new.cause) && new.share_of.is_none() {
            (old.time_share, old.speedup, old.source) = (new.time_share, new.speedup, SOURCE);
        }
    }
}

/// What there is to say of the user time when no cause was found. `None` if the counters add nothing to the model.
pub fn verdict(tree: Option<&Breakdown>, all: &[Stalls], has_model: bool) -> Option<String> {
    let Some(tree) = tree else {
        let name = |stalls: &Stalls| match stalls.witness {
            Witness::BranchRecords => "the branch records".into(),
            _ => format!("the samples of {}", stalls.event.name),
        };
        let names: Vec<_> = all.iter().map(name).collect();
        return (!has_model && !names.is_empty()).then(|| {
            format!("No one cause stands out in {}, which cannot show every kind.", names.join(" or "))
        });
    };
    // Slots that are lost to arithmetic are not stalls.
    let stalled = tree.share(Node::Frontend) + tree.share(Node::BadSpeculation) + tree.share(Node::Backend)
        - tree.share(Node::Core);
    let backend = if tree.measured(Node::Memory).is_some() { Node::Memory } else { Node::Backend };
    let worse = |worst: Node, node: Node| if tree.ns(node) > tree.ns(worst) { node } else { worst };
    Some(match stalled {
        stalled if stalled > LEAST_STALLED => format!(
            "No one cause stands out, but the counters show stalls in {} of the user time (mostly {}); `whyslow stat --drilldown` looks deeper.",
            words::percent(stalled),
            [Node::Frontend, Node::BadSpeculation].into_iter().fold(backend, worse).name()
        ),
        _ => "Nothing stalls: the core runs this code well, so only doing less work will help.".into(),
    })
}
