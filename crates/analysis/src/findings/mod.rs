//! Why it is slow: findings that name a cause, a place and a fix.
//!
//! Each cause has one rule in `rules/`. A rule reads the [`Evidence`] and nothing else, so it does not know whether
//! the costs in it came from the model or from counters. Rules run from the most specific to the least, and one that
//! accounts for all the time of some functions takes them out of the evidence for the rest.

mod code;
mod evidence;
mod libraries;
mod misses;
mod rules;
pub(crate) mod words;

use evidence::Evidence;
pub(crate) use evidence::heaviest;
pub(crate) use rules::is_disk;
use rustc_hash::FxHashSet;
use whyslow_profile::FunctionId;

use crate::traces::{Cost, Modelling};
use crate::{FEW_SAMPLES, Node, Place, Selection, Summary, TopDown};

/// A smaller problem is within what the model and the samples can be wrong by.
const LEAST_SHARE: f64 = 0.12;
/// Nothing is promised to be faster than this.
const MOST_SPEEDUP: f64 = 100.0;
/// With more of the user time unexplained, finding nothing says little.
const MOST_UNEXPLAINED: f64 = 0.4;

#[derive(Clone, Debug, PartialEq)]
pub struct Finding<'a> {
    pub cause: &'static str,
    /// `None` if no stack shows one.
    pub place: Option<Place<'a>>,
    pub source_text: Option<&'a str>,
    /// Of the wall time.
    pub time_share: f64,
    pub speedup: Option<f64>,
    /// The speed-up is only known to be no more than that.
    pub is_bound: bool,
    pub source: &'static str,
    /// Goes on from the function's name: "waits for loads that…".
    pub what: String,
    pub evidence: Vec<String>,
    pub advice: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Findings<'a> {
    /// Largest first. `None` if there was too little evidence to look for any.
    pub list: Option<Vec<Finding<'a>>>,
    /// What there is to say if the list has nothing.
    pub verdict: Option<String>,
}

/// What a rule returns. Its times are wall time.
struct Draft<'a> {
    place: Option<Place<'a>>,
    cost: Cost,
    gain: Gain,
    source: &'static str,
    what: String,
    evidence: Vec<String>,
    advice: String,
    /// The functions whose own time it accounts for.
    claims: FxHashSet<FunctionId>,
}

/// What `Cost::saved_ns` means.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Gain {
    About,
    AtMost,
    Unknown,
}

type Rule = for<'a> fn(&Evidence<'_, 'a>) -> Vec<Draft<'a>>;

/// The ids of the causes that can be found.
pub fn causes() -> impl Iterator<Item = &'static str> {
    rules::ALL.iter().map(|(cause, _)| *cause)
}

pub(crate) fn findings<'a>(
    selection: &Selection<'a>,
    summary: &Summary<'a>,
    modelling: Option<&Modelling<'_, '_, 'a>>,
    topdown: Result<&TopDown, &String>,
) -> Findings<'a> {
    let mut evidence = Evidence::new(selection, summary, modelling);
    let has_samples = summary.samples >= FEW_SAMPLES / 2 && selection.profile.probes.is_none();
    let mut list = Vec::new();
    for (cause, rule) in rules::ALL {
        for draft in rule(&evidence) {
            let [share, saved] = [draft.cost.ns.max(draft.cost.saved_ns), draft.cost.saved_ns]
                .map(|ns| (ns / evidence.span_ns).min(1.0));
            let matters = if draft.gain == Gain::Unknown { share } else { saved } >= LEAST_SHARE;
            if !matters || !(has_samples || cause == "io-wait" && summary.wall_ns >= 100_000_000) {
                continue;
            }
            evidence.claim(&draft.claims);
            list.push(Finding {
                cause,
                source_text: draft
                    .place
                    .as_ref()
                    .and_then(|place| selection.text_at(place.position.as_ref()?)),
                place: draft.place,
                time_share: share,
                speedup: (draft.gain != Gain::Unknown).then(|| 1.0 / (1.0 - saved).max(1.0 / MOST_SPEEDUP)),
                is_bound: draft.gain == Gain::AtMost,
                source: draft.source,
                what: draft.what,
                evidence: draft.evidence,
                advice: draft.advice,
            });
        }
    }
    list.sort_by(|a, b| b.time_share.total_cmp(&a.time_share));
    let verdict = match topdown {
        _ if !list.is_empty() => None,
        _ if !has_samples => Some("There is too little evidence to say why it is slow.".into()),
        Err(why) => Some(format!("No cause shows outside the core, and the core was not examined: {why}.")),
        Ok(topdown) => Some(verdict(topdown, summary)),
    };
    Findings { list: (has_samples || !list.is_empty()).then_some(list), verdict }
}

fn verdict(topdown: &TopDown, summary: &Summary) -> String {
    let run = &topdown.run;
    let [user, kernel, waiting] = summary.wall_split().unwrap_or([1.0, 0.0, 0.0]);
    let stalled = run.share(Node::Frontend) + run.share(Node::BadSpeculation) + run.share(Node::Memory)
        - run.share(Node::L1);
    let busiest = topdown
        .loops
        .iter()
        .filter_map(|found| Some((found, found.iterations?)))
        .max_by(|a, b| a.1.total_cmp(&b.1));
    let work = busiest.filter(|(found, _)| found.breakdown.total_ns() >= 0.1 * run.total_ns()).map(
        |(found, count)| {
            format!(
                " Its busiest loop, in {}, ran {} times.",
                words::place(&found.site.place),
                words::amount(count)
            )
        },
    );
    let opening = match () {
        _ if kernel > user.max(waiting) => {
            "No one cause stands out: most of the time is the kernel's work.".into()
        }
        _ if waiting > user => "No one cause stands out: it is idle for most of the time.".into(),
        _ if run.share(Node::Unexplained) > MOST_UNEXPLAINED => {
            format!(
                "No cause was found, but {} of the user time is unexplained, so there may be one.",
                words::percent(run.share(Node::Unexplained))
            )
        }
        _ if stalled > 0.3 => format!(
            "No one cause stands out: stalls take {} of the user time, but are spread thin.",
            words::percent(stalled)
        ),
        _ => "Nothing stalls: the core runs this code well, so only doing less work will help.".into(),
    };
    opening + &work.unwrap_or_default()
}
