//! Runs the rules, and keeps what matters.

use std::collections::BTreeSet;

use super::cost::{Cost, Draft, Gain};
use super::data::{self, Data};
use super::evidence::{Evidence, LEAST_SHARE};
use super::gains::{self, Speedup};
use super::rules::{self, Cause};
use super::running_code::{RunningCode, running_code};
use super::{samples, verdict, words};
use crate::account::Account;
use crate::builds::Language;
use crate::sampled::Basis;
use crate::weights::fraction;
use crate::{FEW_SAMPLES, Place, Source};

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
    pub code: Option<RunningCode<'a>>,
    /// Of the wall time, unless `share_of` says otherwise.
    pub time_share: f64,
    /// Such as "the mispredicts", for a recording that does not tell what those cost in time.
    pub share_of: Option<&'static str>,
    pub speedup: Option<Speedup>,
    /// What its misses are on, the costliest first.
    pub data: Vec<Data<'a>>,
    /// Where a lock is held while others wait for it.
    pub holder: Option<Place<'a>>,
    pub source: Source,
    /// Goes on from the function's name: "waits for loads that…".
    pub what: String,
    pub evidence: Vec<String>,
    pub advice: String,
}

impl<'a> Finding<'a> {
    /// All the code that it points to.
    pub fn places(&self) -> impl Iterator<Item = &Place<'a>> {
        self.place.iter().chain(self.innermost.as_ref().map(|innermost| &innermost.place)).chain(&self.holder)
    }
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
    let described = data::describe(evidence, cost);
    let layout = described
        .as_ref()
        .and_then(|described| described.advice.as_ref())
        .filter(|_| cause.gains_from_packing());
    Finding {
        cause,
        data: described.as_ref().map(|described| described.data.clone()).unwrap_or_default(),
        holder: draft.holder.clone(),
        place: place.cloned(),
        source_text: place.and_then(text),
        innermost: innermost.map(|place| Innermost {
            place: place.clone(),
            source_text: text(place),
            inlined_at: cost.inlined_at(evidence.selection),
        }),
        code: running_code(evidence.selection, cost),
        time_share: share,
        share_of: None,
        speedup: gains::speedup(evidence, draft),
        source: match cost.source() {
            Source::Timer if !evidence.summary.weighs_time => Source::Counters,
            Source::Timer if cause.needs_traces() => Source::Model,
            source => source,
        },
        what: draft.what.clone(),
        evidence: [
            samples::evidence(evidence, cost),
            described.as_ref().map(|described| described.evidence.clone()).unwrap_or_default(),
            draft.evidence.clone(),
            Vec::from_iter(caveat.into_iter().chain(alone).chain(inlined)),
            cost.notes.clone(),
        ]
        .concat(),
        advice: samples::advice_for_bare_code(evidence, cost)
            .map(String::from)
            .or_else(|| advice_for_runtime(evidence, cause, cost))
            .unwrap_or_else(|| {
                layout.map_or(draft.advice.clone(), |layout| format!("{layout} {}", draft.advice))
            }),
    }
}

fn matters(evidence: &Evidence, draft: &Draft) -> bool {
    let at_stake_ns = if draft.gain == Gain::Unknown { draft.cost.wall_ns() } else { draft.cost.saved_ns };
    at_stake_ns >= LEAST_SHARE * evidence.span_ns
}

/// A benchmark repeats its work on purpose, and its author wants to hear what is slow in that work.
fn cause_within(evidence: &Evidence, repeated: &Cost) -> Option<String> {
    let tables = BTreeSet::from_iter(repeated.pieces().iter().map(|piece| piece.row.table));
    let is_within =
        |draft: &Draft| draft.cost.pieces().first().is_some_and(|piece| tables.contains(&piece.row.table));
    let later = rules::ALL.iter().skip_while(|(cause, _)| *cause != Cause::RedundantWork).skip(1);
    let (cause, draft) = later
        .flat_map(|(cause, rule)| rule(evidence).into_iter().map(move |draft| (cause, draft)))
        .find(|(_, draft)| {
            matters(evidence, draft) && is_within(draft) && draft.cost.wall_ns() > repeated.wall_ns() / 3.0
        })?;
    let subject = draft.cost.places().0.map_or("it".into(), words::place);
    Some(format!(
        "If the repeats are meant, as in a benchmark, look at the work itself: {subject} {} ({}). {}",
        draft.what,
        cause.id(),
        draft.advice
    ))
}

/// `keep` may amend a finding, or drop it.
fn apply_rules<'e, 'a>(
    evidence: &mut Evidence<'e, 'a>,
    keep: impl Fn(&Evidence<'e, 'a>, &Draft<'e, 'a>, Finding<'a>) -> Option<Finding<'a>>,
) -> Vec<Finding<'a>> {
    let mut list = Vec::new();
    for (cause, rule) in rules::ALL {
        for draft in rule(evidence) {
            let mut finding = matters(evidence, &draft).then(|| finish(evidence, *cause, &draft));
            if let Some(finding) = finding.as_mut().filter(|_| *cause == Cause::RedundantWork) {
                finding.evidence.extend(cause_within(evidence, &draft.cost));
            }
            if let Some(finding) = finding.and_then(|finding| keep(evidence, &draft, finding)) {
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
    let mut of_time = Evidence::new(account, &account.cells);
    let mut list = apply_rules(&mut of_time, |_, _, finding| {
        let is_founded = finding.cause == Cause::IoWait && summary.wall_ns >= SHORTEST_WAITING_RUN_NS;
        (has_samples || is_founded).then_some(finding)
    });
    for stalls in account.sampled.iter().filter(|stalls| stalls.basis != Basis::Time) {
        let cells = account.cells_of(stalls);
        let mut evidence = Evidence::new(account, &cells);
        evidence.span_ns = stalls.instructions.values().flat_map(|samples| samples.ns).sum::<f64>().max(1.0);
        list.extend(apply_rules(&mut evidence, |evidence, draft, mut finding| {
            let (whole, note) = samples::without_time(evidence, stalls, &draft.cost)?;
            finding.evidence.push(note);
            Some(Finding { share_of: Some(whole), speedup: None, ..finding })
        }));
    }
    let verdict = list.is_empty().then(|| verdict::verdict(account, &of_time, has_samples, without_model));
    Findings { list: (has_samples || !list.is_empty()).then_some(list), verdict }
}
