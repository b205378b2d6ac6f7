//! Why it is slow: findings that name a cause, a place and a fix.
//!
//! Each cause has one rule in `rules/`. A rule reads the [`Evidence`] and nothing else, so it does not know whether
//! the costs in it came from the model or from counters. Rules run from the most specific to the least, and one that
//! accounts for all the time of some functions takes them out of the evidence for the rest.

mod code;
mod evidence;
mod measured;
mod measured_words;
mod misses;
mod rules;
#[cfg(test)]
mod tests;
pub(crate) mod words;

use evidence::Evidence;
pub(crate) use evidence::heaviest;
use rustc_hash::FxHashSet;
use whyslow_profile::FunctionId;

use crate::sampled::{self, Timebase};
use crate::traces::{Cost, Modelling};
use crate::{Breakdown, FEW_SAMPLES, Node, Place, Selection, Summary, TopDown};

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
    /// Of the wall time, unless `share_of` says otherwise.
    pub time_share: f64,
    /// Such as "the mispredicts", for a recording that does not tell what those cost in time.
    pub share_of: Option<&'static str>,
    pub speedup: Option<f64>,
    /// The speed-up is only known to be no more than that.
    pub is_bound: bool,
    pub source: &'static str,
    /// Goes on from the function's name: "waits for loads that…".
    pub what: String,
    pub evidence: Vec<String>,
    pub advice: String,
}

impl Finding<'_> {
    /// It is about what else runs beside the program, rather than about the program.
    pub fn is_about_machine(&self) -> bool {
        self.cause == "cpu-contention" && self.place.is_none()
    }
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
    let all = rules::ALL.iter().chain(&rules::SAMPLED).map(|(cause, _)| *cause);
    all.collect::<std::collections::BTreeSet<_>>().into_iter()
}

impl<'a> Draft<'a> {
    /// `None` if it is too small to matter.
    fn judge(self, cause: &'static str, evidence: &Evidence<'_, 'a>) -> Option<Finding<'a>> {
        let [share, saved] = [self.cost.ns.max(self.cost.saved_ns), self.cost.saved_ns]
            .map(|ns| (ns / evidence.span_ns).min(1.0));
        let matters = if self.gain == Gain::Unknown { share } else { saved } >= LEAST_SHARE;
        matters.then(|| Finding {
            cause,
            source_text: self
                .place
                .as_ref()
                .and_then(|place| evidence.selection.text_at(place.position.as_ref()?)),
            place: self.place,
            time_share: share,
            share_of: None,
            speedup: (self.gain != Gain::Unknown).then(|| 1.0 / (1.0 - saved).max(1.0 / MOST_SPEEDUP)),
            is_bound: self.gain == Gain::AtMost,
            source: if evidence.summary.weighs_time { self.source } else { measured::SOURCE },
            what: self.what,
            evidence: self.evidence,
            advice: self.advice,
        })
    }
}

pub(crate) fn findings<'a>(
    selection: &Selection<'a>,
    summary: &Summary<'a>,
    modelling: Option<&Modelling<'_, '_, 'a>>,
    topdown: Result<&TopDown, &String>,
    counted: Option<&Breakdown>,
) -> Findings<'a> {
    if selection.profile.probes.is_some() {
        return Findings {
            list: None,
            verdict: Some("Causes are found by sampling: run `whyslow CMD`.".into()),
        };
    }
    let timebase = Timebase::new(selection, summary);
    let stalls = sampled::stalls(selection, timebase);
    let has_time = timebase.cpu_ns > 0.0;
    let mut evidence = Evidence::new(selection, summary, modelling.filter(|_| has_time), timebase);
    let has_samples = summary.samples >= FEW_SAMPLES / 2;
    let mut list = Vec::new();
    // That one takes the weights of single samples for nanoseconds, and is slow on millions of them.
    let may_be_serial =
        summary.weighs_time && selection.profile.threads.iter().any(|own| own.tid != own.pid && own.tid != 0);
    for (cause, rule) in
        rules::ALL.into_iter().filter(|(cause, _)| may_be_serial || *cause != "serial-section")
    {
        for mut draft in rule(&evidence) {
            let claims = std::mem::take(&mut draft.claims);
            let is_founded = has_samples || cause == "io-wait" && summary.wall_ns >= 100_000_000;
            if let Some(finding) = draft.judge(cause, &evidence).filter(|_| is_founded) {
                evidence.claim(&claims);
                list.push(finding);
            }
        }
    }
    if has_samples || !has_time {
        measured::add(evidence, &stalls, &mut list);
    }
    list.sort_by(|a, b| {
        a.share_of.is_some().cmp(&b.share_of.is_some()).then(b.time_share.total_cmp(&a.time_share))
    });
    let measured = measured::verdict(counted, &stalls, topdown.is_ok());
    let verdict = match topdown {
        _ if !list.is_empty() => None,
        _ if !has_samples => Some("There is too little evidence to say why it is slow.".into()),
        Ok(topdown) => Some(verdict(topdown, summary, measured)),
        Err(why) => outside_user_code(summary).filter(|_| measured.is_some()).or(measured).or_else(|| {
            Some(format!("No cause shows outside the core, and the core was not examined: {why}."))
        }),
    };
    Findings { list: (has_samples || !list.is_empty()).then_some(list), verdict }
}

fn outside_user_code(summary: &Summary) -> Option<String> {
    match summary.wall_split()? {
        [user, kernel, waiting] if kernel > user.max(waiting) => {
            Some("No one cause stands out: most of the time is the kernel's work.".into())
        }
        [user, _, waiting] if waiting > user => {
            Some("No one cause stands out: it is idle for most of the time.".into())
        }
        _ => None,
    }
}

/// `measured` is what the counters say of the user time.
fn verdict(topdown: &TopDown, summary: &Summary, measured: Option<String>) -> String {
    let run = &topdown.run;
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
    let modelled = match () {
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
    outside_user_code(summary).or(measured).unwrap_or(modelled) + &work.unwrap_or_default()
}
