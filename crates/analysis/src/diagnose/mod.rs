//! Why it is slow: findings that name a cause, a place and a fix.
//!
//! Each cause has one rule in `rules/`. A rule picks cells of the account, and says what they mean. It gets their time
//! and their place from `Evidence`, and has no way to set either. Rules run from the most specific to the least, and the
//! cells of a finding are labelled, so that no later rule sees them. A speed-up is a separate figure, and the rule's own.

mod busiest_path;
mod cost;
mod data;
mod evidence;
mod findings;
mod gains;
mod grouping;
mod holders;
mod known_calls;
mod labels;
mod misses;
mod piece;
#[cfg(test)]
mod properties;
mod rules;
mod running_code;
mod samples;
#[cfg(test)]
mod tests;
mod unit_costs;
mod units;
mod verdict;
mod words;

pub use data::Data;
pub(crate) use findings::findings;
pub use findings::{Finding, Findings, Innermost};
pub use gains::Speedup;
pub use rules::Cause;
pub use running_code::RunningCode;

/// What a rule is written with.
mod prelude {
    pub(super) use whyslow_profile::Limit;

    pub(super) use super::cost::{Cost, Draft, Gain};
    pub(super) use super::evidence::Evidence;
    pub(super) use super::grouping::Scope;
    pub(super) use super::words;
    pub(super) use crate::builds::Language;
    pub(super) use crate::format;
}
