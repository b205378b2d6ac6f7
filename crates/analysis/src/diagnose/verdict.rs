//! What there is to say when no cause was found. It rests on the same top-down line that the report shows.

use super::evidence::Evidence;
use super::{busiest_path, words};
use crate::account::Account;
use crate::sampled::{EventSource, SampledStalls};
use crate::{Node, Source};

/// With more of the user time unexplained, finding nothing says little.
const MOST_UNEXPLAINED: f64 = 0.4;
/// With less of it stalled, and no node that stands out, the core runs the code well.
const LEAST_STALLED: f64 = 0.3;

pub(super) fn verdict(
    account: &Account,
    evidence: &Evidence,
    has_samples: bool,
    without_model: Option<&str>,
) -> String {
    if !has_samples {
        return "There is too little evidence to say why it is slow.".into();
    }
    let outside = account.summary.wall_split().and_then(|[user, kernel, waiting]| {
        let most = if kernel > waiting {
            "most of the time is the kernel's work"
        } else {
            "it is idle for most of the time"
        };
        (kernel.max(waiting) > user).then(|| format!("No one cause stands out: {most}."))
    });
    let text =
        outside.or_else(|| of_core(account)).or_else(|| of_samples(&account.sampled)).unwrap_or_else(|| {
            format!(
                "No cause shows outside the core, and the core was not examined: {}.",
                without_model.unwrap_or_default()
            )
        });
    text + &busiest_path::describe(evidence)
}

fn of_core(account: &Account) -> Option<String> {
    let (run, path) = (account.breakdowns.best()?, account.breakdowns.bottleneck());
    let stalled = 1.0 - run.share(Node::Retiring) - run.share(Node::Unexplained);
    let mostly = path.last().map(|node| format!(" (mostly {})", node.name())).unwrap_or_default();
    let stalls = format!("stalls take {} of the user time{mostly}", words::percent(stalled));
    Some(if run.source() == Source::Model && run.share(Node::Unexplained) > MOST_UNEXPLAINED {
        let unexplained = words::percent(run.share(Node::Unexplained));
        format!("No cause was found, but {unexplained} of the user time is unexplained, so there may be one.")
    } else if path.is_empty() && stalled <= LEAST_STALLED {
        "Nothing stalls: the core runs this code well, so only doing less work will help.".into()
    } else if run.share(Node::Retiring) >= stalled {
        format!("No one cause stands out: {stalls}, and doing less work will help most.")
    } else if run.source() == Source::Counters {
        format!("No one cause stands out, but {stalls}; `whyslow stat --drilldown` looks deeper.")
    } else {
        format!("No one cause stands out, but {stalls}; `whyslow report --topdown` shows where.")
    })
}

fn of_samples(sampled: &[SampledStalls]) -> Option<String> {
    let name = |stalls: &SampledStalls| match stalls.source {
        EventSource::BranchRecords => "the branch records".into(),
        _ => format!("the samples of {}", stalls.event.name),
    };
    let names: Vec<_> = sampled.iter().map(name).collect();
    (!names.is_empty())
        .then(|| format!("No one cause stands out in {}, which cannot show every kind.", names.join(" or ")))
}
