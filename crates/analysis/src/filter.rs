//! What a user narrows a report to.

use std::ops::Range;

use whyslow_profile::EventId;

/// Each list that is not empty must have a match. Patterns may use `*`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Filter {
    /// Ids or names.
    pub threads: Vec<String>,
    /// Ids or names.
    pub processes: Vec<String>,
    /// The module of the sampled instruction.
    pub modules: Vec<String>,
    /// Any part of the name of the sampled function, or of one inlined there.
    pub names: Vec<String>,
    pub time_ns: Option<Range<u64>>,
    /// Only the time that threads spend inside these marked regions.
    pub regions: Vec<String>,
    /// As the module's own symbol table has them.
    pub code_addresses: Option<Range<u64>>,
    /// These three choose among traced instructions only.
    pub kinds: Vec<String>,
    pub opcodes: Vec<String>,
    pub data_addresses: Option<Range<u64>>,
    /// In cycles. It chooses among sampled accesses only.
    pub least_latency: Option<u32>,
    /// What shares are of, if not CPU time or the event that is most like it.
    pub event: Option<EventId>,
}

/// Whether all of `text` fits `pattern`, in which `*` stands for anything.
pub fn matches(pattern: &str, text: &str) -> bool {
    let Some((prefix, rest)) = pattern.split_once('*') else { return pattern == text };
    let (middle, suffix) = rest.rsplit_once('*').unwrap_or(("", rest));
    let inner = text.strip_prefix(prefix).and_then(|text| text.strip_suffix(suffix));
    inner
        .and_then(|inner| middle.split('*').try_fold(inner, |text, part| Some(text.split_once(part)?.1)))
        .is_some()
}

#[test]
fn patterns() {
    assert!(matches("work*", "worker-1") && matches("*", "") && matches("a*b*c", "a-b-b-c"));
    assert!(!matches("work", "worker") && !matches("a*a", "a") && !matches("a*b*c", "a-c"));
}
