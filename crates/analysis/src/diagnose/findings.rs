//! Runs the rules, and keeps what matters.

use super::cost::{Cost, Draft, Gain};
use super::evidence::{Evidence, LEAST_SHARE};
use super::rules::{self, Cause};
use super::{samples, verdict, words};
use crate::account::Account;
use crate::builds::Language;
use crate::sampled::Basis;
use crate::weights::fraction;
use crate::{FEW_SAMPLES, Place, Source};

/// Nothing is promised to be faster than this.
const MOST_SPEEDUP: f64 = 100.0;
/// With more of a finding's time unexplained, the finding says so.
const NOTABLY_UNEXPLAINED: f64 = 0.3;
/// Tables of functions are of CPU time, so a finding says why its share is this much larger.
const NOTABLY_MORE: f64 = 0.05;
/// A wait needs no samples, but in a shorter run starting up is most of it.
const SHORTEST_WAITING_RUN_NS: u64 = 100_000_000;

#[derive(Clone, Debug, PartialEq)]
pub struct Finding<'a> {
    pub cause: Cause,
    /// In the user's code. `None` if the stacks have no function in common.
    pub place: Option<Place<'a>>,
    pub source_text: Option<&'a str>,
    pub innermost: Option<Innermost<'a>>,
    /// Of the wall time, unless `share_of` says otherwise.
    pub time_share: f64,
    /// Such as "the mispredicts", for a recording that does not tell what those cost in time.
    pub share_of: Option<&'static str>,
    pub speedup: Option<f64>,
    /// The speed-up is only known to be no more than that.
    pub is_bound: bool,
    /// The speed-up is for this input, and has no bound for larger ones.
    pub grows: bool,
    pub source: Source,
    /// Goes on from the function's name: "waits for loads that…".
    pub what: String,
    pub evidence: Vec<String>,
    pub advice: String,
}

/// The innermost place outside the language's standard library, which may be in a dependency.
#[derive(Clone, Debug, PartialEq)]
pub struct Innermost<'a> {
    pub place: Place<'a>,
    pub source_text: Option<&'a str>,
    /// The call that its function was inlined at, unless that is the user's line.
    pub inlined_at: Option<Place<'a>>,
}

impl Finding<'_> {
    /// It is about what else runs beside the program, rather than about the program.
    pub fn is_about_machine(&self) -> bool {
        self.cause == Cause::CpuContention && self.place.is_none()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Findings<'a> {
    /// Largest first. `None` if there was too little evidence to look for any.
    pub list: Option<Vec<Finding<'a>>>,
    /// What there is to say if the list has nothing.
    pub verdict: Option<String>,
}

/// Whoever runs a script cannot change its interpreter's loops, layout or build.
fn advice_for_runtime(evidence: &Evidence, cause: Cause, cost: &Cost) -> Option<String> {
    let Language::Managed(language) = evidence.build(cost).language else { return None };
    let is_scripts_own =
        cost.pieces().first()?.row.function.is_some_and(|function| evidence.selection.is_generated(function));
    let remedy = match cause {
        _ if cause.is_up_to_script() || is_scripts_own && cause != Cause::ScalarLoop => return None,
        Cause::Allocator => "make fewer temporary objects",
        Cause::MemoryLatency | Cause::TlbMiss | Cause::StridedAccess => {
            "keep the data in compact arrays rather than in many small objects"
        }
        _ => "take fewer steps, and leave whole loops to built-in functions or a compiled library",
    };
    Some(format!("This is the work of the {language} runtime. In your {language} code, {remedy}."))
}

fn finish<'a>(evidence: &Evidence<'_, 'a>, cause: Cause, draft: &Draft<'_, 'a>) -> Finding<'a> {
    let (cost, (place, innermost)) = (&draft.cost, draft.cost.places());
    let text = |place: &Place| evidence.selection.text_at(place.position.as_ref()?);
    let unexplained =
        fraction(cost.columns().map(|(column, ns)| ns * column.unexplained).sum(), cost.wall_ns());
    let caveat = (unexplained > NOTABLY_UNEXPLAINED).then(|| {
        format!(
            "The model does not match this code's speed, so {} of this share is inferred.",
            words::percent(unexplained)
        )
    });
    let (share, cpu_ns) =
        (fraction(cost.wall_ns(), evidence.span_ns), evidence.thread_ns(|row| row.wait().is_none()));
    let of_cpu = fraction(cost.thread_ns(|_| true), cpu_ns);
    let alone =
        (cost.thread_ns(|row| row.wait().is_some()) == 0.0 && share > of_cpu + NOTABLY_MORE).then(|| {
            format!(
                "That is only {} of the CPU time, but fewer threads run beside it.",
                words::percent(of_cpu)
            )
        });
    let inlined_share = cost.innermost_share(evidence.selection);
    let inlined = innermost.filter(|_| inlined_share < 0.5 && !cost.is_spread()).map(|place| {
        format!(
            "The cost is spread over inlined functions, and {} has {} of it.",
            place.function,
            words::percent(inlined_share)
        )
    });
    let saved = fraction(cost.saved_ns, evidence.span_ns);
    Finding {
        cause,
        place: place.cloned(),
        source_text: place.and_then(text),
        innermost: innermost.map(|place| Innermost {
            place: place.clone(),
            source_text: text(place),
            inlined_at: cost.inlined_at(evidence.selection),
        }),
        time_share: share,
        share_of: None,
        speedup: (draft.gain != Gain::Unknown).then(|| 1.0 / (1.0 - saved).max(1.0 / MOST_SPEEDUP)),
        is_bound: draft.gain == Gain::AtMost,
        grows: draft.gain == Gain::Grows,
        source: match cost.source() {
            Source::Timer if !evidence.summary.weighs_time => Source::Counters,
            Source::Timer if cause.needs_traces() => Source::Model,
            source => source,
        },
        what: draft.what.clone(),
        evidence: [
            samples::evidence(evidence, cost),
            draft.evidence.clone(),
            Vec::from_iter(caveat.into_iter().chain(alone).chain(inlined)),
            cost.notes.clone(),
        ]
        .concat(),
        advice: samples::advice_for_bare_code(evidence, cost)
            .map(String::from)
            .or_else(|| advice_for_runtime(evidence, cause, cost))
            .unwrap_or(draft.advice.clone()),
    }
}

/// `keep` may amend a finding, or drop it.
fn apply_rules<'e, 'a>(
    mut evidence: Evidence<'e, 'a>,
    keep: impl Fn(&Evidence<'e, 'a>, &Draft<'e, 'a>, Finding<'a>) -> Option<Finding<'a>>,
) -> Vec<Finding<'a>> {
    let mut list = Vec::new();
    for (cause, rule) in rules::ALL {
        for draft in rule(&evidence) {
            let at_stake_ns =
                if draft.gain == Gain::Unknown { draft.cost.wall_ns() } else { draft.cost.saved_ns };
            let finding =
                (at_stake_ns >= LEAST_SHARE * evidence.span_ns).then(|| finish(&evidence, *cause, &draft));
            if let Some(finding) = finding.and_then(|finding| keep(&evidence, &draft, finding)) {
                evidence.labels.take(draft.cost.pieces());
                list.push(finding);
            }
        }
    }
    list.sort_by(|a, b| b.time_share.total_cmp(&a.time_share));
    list
}

/// `without_model` is why the model has no top-down, if it has none.
pub(crate) fn findings<'a>(account: &Account<'_, 'a>, without_model: Option<&str>) -> Findings<'a> {
    let summary = &account.summary;
    if account.selection.profile.probes.is_some() {
        return Findings {
            list: None,
            verdict: Some("Causes are found by sampling: run `whyslow CMD`.".into()),
        };
    }
    let has_samples = summary.samples >= FEW_SAMPLES / 2;
    let mut list = apply_rules(Evidence::new(account, &account.cells), |_, _, finding| {
        let is_founded = finding.cause == Cause::IoWait && summary.wall_ns >= SHORTEST_WAITING_RUN_NS;
        (has_samples || is_founded).then_some(finding)
    });
    for stalls in account.sampled.iter().filter(|stalls| stalls.basis != Basis::Time) {
        let cells = account.cells_of(stalls);
        let mut evidence = Evidence::new(account, &cells);
        evidence.span_ns = stalls.instructions.values().flat_map(|samples| samples.ns).sum::<f64>().max(1.0);
        list.extend(apply_rules(evidence, |evidence, draft, mut finding| {
            let (whole, note) = samples::without_time(evidence, stalls, &draft.cost)?;
            finding.evidence.push(note);
            Some(Finding { share_of: Some(whole), speedup: None, is_bound: false, ..finding })
        }));
    }
    let verdict = list.is_empty().then(|| verdict::verdict(account, has_samples, without_model));
    Findings { list: (has_samples || !list.is_empty()).then_some(list), verdict }
}
