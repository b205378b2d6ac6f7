//! perf's syntax for events: `cycles:u`, `r1c2`, `cpu/event=0x3c,cmask=1/k`, `{a,b}:u`, `sched:sched_switch`.

use crate::Error;
use crate::files::integer;

const MODIFIERS: &str = "ukhIGHpPSDWebR";

/// One event as it was written.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Spec {
    pub text: String,
    /// An event's name, or a PMU's.
    pub head: String,
    pub has_slashes: bool,
    pub terms: Vec<(String, Option<String>)>,
    pub modifiers: String,
}

/// The groups of a list. An event outside braces is a group of one.
pub(crate) fn parse_list(text: &str) -> Result<Vec<Vec<Spec>>, Error> {
    let group = |item: &str| {
        let Some(inside) = item.strip_prefix('{') else { return Ok(vec![parse(item)?]) };
        let (members, rest) = inside.rsplit_once('}').ok_or_else(|| bad(item, "close the group with `}`"))?;
        let modifiers = rest.strip_prefix(':').unwrap_or(rest);
        if !are_modifiers(modifiers) {
            return Err(bad(item, "only modifiers, such as `:u`, may follow a group"));
        }
        let member = |text: &str| {
            let spec = parse(text)?;
            let colon = if spec.modifiers.is_empty() && !text.ends_with('/') { ":" } else { "" };
            let text = if modifiers.is_empty() { spec.text } else { format!("{text}{colon}{modifiers}") };
            Ok(Spec { text, modifiers: spec.modifiers + modifiers, ..spec })
        };
        split(members).into_iter().map(member).collect()
    };
    split(text).into_iter().map(group).collect()
}

/// Splits at the commas that are outside braces and slashes.
fn split(text: &str) -> Vec<&str> {
    let (mut in_slashes, mut depth) = (false, 0);
    let is_separator = |character| {
        match character {
            '/' => in_slashes = !in_slashes,
            '{' => depth += 1,
            '}' => depth -= 1,
            _ => {}
        }
        character == ',' && !in_slashes && depth == 0
    };
    text.split(is_separator).map(str::trim).collect()
}

pub(crate) fn parse(text: &str) -> Result<Spec, Error> {
    let mut spec = Spec { text: text.into(), ..Spec::default() };
    let (head, suffixes) = match text.split_once('/') {
        Some((head, rest)) => {
            let (terms, suffixes) =
                rest.split_once('/').ok_or_else(|| bad(text, "close the terms with `/`"))?;
            (spec.has_slashes, spec.terms) = (true, parse_terms(terms));
            (head, suffixes)
        }
        None => text.split_once(':').unwrap_or((text, "")),
    };
    if head.is_empty() || !head.chars().all(|letter| letter.is_ascii_alphanumeric() || "_.-".contains(letter))
    {
        return Err(bad(text, "write a name such as `cycles`, a code such as `r1c2`, or `pmu/term=value/`"));
    }
    spec.head = head.into();
    for (index, suffix) in suffixes.split(':').filter(|suffix| !suffix.is_empty()).enumerate() {
        match (suffix, short_term(suffix)) {
            (_, Some(term)) => spec.terms.push(term),
            ("SUP" | "sup", _) => spec.modifiers.push('k'),
            ("USER" | "user", _) => spec.modifiers.push('u'),
            // Some of Intel's older names: `OFFCORE_RESPONSE:request=DEMAND_RFO:response=ANY_RESPONSE`.
            _ if ["request=", "response="].iter().any(|start| suffix.starts_with(start)) => {
                spec.head += &format!(":{suffix}")
            }
            _ if are_modifiers(suffix) => spec.modifiers += suffix,
            _ if index == 0 && !spec.has_slashes && is_tracepoint_name(suffix) => {
                spec.head += &format!(":{suffix}")
            }
            _ => {
                return Err(bad(
                    text,
                    &format!("`{suffix}` is not a modifier; u, k and p are, for instance"),
                ));
            }
        }
    }
    Ok(spec)
}

pub(crate) fn parse_terms(text: &str) -> Vec<(String, Option<String>)> {
    let term = |term: &str| match term.split_once('=') {
        Some((name, value)) => (name.trim().into(), Some(value.trim().trim_matches('\'').into())),
        None => (term.trim().into(), None),
    };
    text.split(',').filter(|term| !term.trim().is_empty()).map(term).collect()
}

/// Terms after a colon, as Intel's documents and ocperf write them: `:c2`, `:cmask=2`, `:inv`.
fn short_term(suffix: &str) -> Option<(String, Option<String>)> {
    const SHORT: [(&str, &str); 6] =
        [("c", "cmask"), ("e", "edge"), ("i", "inv"), ("u", "umask"), ("eq", "eq"), ("amt", "any")];
    if ["inv", "edge", "any"].contains(&suffix) {
        return Some((suffix.into(), None));
    }
    let (name, value) = suffix
        .split_once('=')
        .or_else(|| Some(suffix.split_at(suffix.find(|c: char| c.is_ascii_digit())?)))?;
    let long = SHORT.iter().find(|(short, _)| *short == name).map(|(_, long)| *long);
    integer(value)?;
    Some((long.or(suffix.contains('=').then_some(name))?.into(), Some(value.into())))
}

fn are_modifiers(text: &str) -> bool {
    text.chars().all(|letter| MODIFIERS.contains(letter))
}

fn is_tracepoint_name(text: &str) -> bool {
    text.len() > 3 && text.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_')
}

pub(super) fn bad(event: &str, fix: &str) -> Error {
    Error::BadEvent { event: event.into(), why: fix.into() }
}
