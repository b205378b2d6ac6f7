//! Finds the library routines of `known_calls.txt` in stacks. That file explains its own form.

use std::borrow::Cow;
use std::sync::LazyLock;

use whyslow_profile::{Frame, LocationId};

use super::cost::Cost;
use super::evidence::Evidence;
use crate::account::Row;
use crate::libraries::{bare_name, is_listed};
use crate::stacks;
use crate::weights::heaviest;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// It has to be called less, whatever its inputs are.
    Avoidable,
    Costly,
    /// It is costly only if its exponent is a small multiple of a half.
    Power,
    /// A newer processor has an instruction for it.
    Emulation,
    /// The same, but GCC calls it for any target.
    LlvmEmulation,
}

pub struct Entry {
    pub kind: Kind,
    names: Vec<&'static str>,
    pub what: &'static str,
    pub advice: &'static str,
}

/// A known routine in a stack: its position in `ENTRIES`, and the user's location that led to it, if that was reached.
#[derive(Clone, Copy)]
pub struct Called {
    entry: usize,
    pub caller: Option<LocationId>,
}

static ENTRIES: LazyLock<Vec<Entry>> = LazyLock::new(|| {
    let paragraphs = include_str!("known_calls.txt").split("\n\n").filter(|text| !text.starts_with('#'));
    paragraphs.filter_map(parse).collect()
});

fn parse(paragraph: &'static str) -> Option<Entry> {
    let mut lines = paragraph.lines();
    let (kind, what) = lines.next()?.split_once(": ")?;
    let kinds = [
        ("avoidable", Kind::Avoidable),
        ("costly", Kind::Costly),
        ("power", Kind::Power),
        ("emulation", Kind::Emulation),
        ("llvm-emulation", Kind::LlvmEmulation),
    ];
    let (_, kind) = kinds.into_iter().find(|(key, _)| *key == kind)?;
    let advice = lines.next_back()?;
    Some(Entry { kind, what, advice, names: lines.flat_map(str::split_whitespace).collect() })
}

/// Without template arguments, a trait, or the namespaces that only tell a library's versions apart.
fn simple_name(name: &str) -> Cow<'_, str> {
    if !name.contains(['<', ' ']) && !name.contains("::__") {
        // The math library has a version of each function for each kind of processor.
        let name = bare_name(name).trim_start_matches("ieee754_");
        return ["_sse2", "_sse41", "_fma", "_fma3", "_fma4", "_c"]
            .iter()
            .fold(name, |name, end| name.strip_suffix(end).unwrap_or(name))
            .into();
    }
    let name = name.replace("operator<<", "operator_put").replace("operator>>", "operator_get");
    let (mut simple, mut depth) = (String::new(), 0u32);
    let (name, mut is_in_trait) = (name.trim_start_matches(['<', '&']), false);
    for letter in name.chars() {
        match letter {
            '<' => depth += 1,
            '>' if depth == 0 => is_in_trait = false,
            '>' => depth -= 1,
            ' ' if depth == 0 => is_in_trait = true,
            _ if depth == 0 && !is_in_trait => simple.push(letter),
            _ => {}
        }
    }
    simple.replace("::__cxx11", "").replace("::__1", "").into()
}

fn entry_of(name: &str) -> Option<usize> {
    let name = simple_name(name);
    ENTRIES.iter().position(|entry| is_listed(&entry.names, &name))
}

impl Called {
    pub fn entry(self) -> &'static Entry {
        &ENTRIES[self.entry]
    }
}

impl<'e, 'a> Evidence<'e, 'a> {
    fn find_known_calls(&self) -> Vec<Option<Called>> {
        let (selection, profile) = (self.selection, self.selection.profile);
        let by_function = vec![std::cell::OnceCell::new(); profile.functions.len()];
        let of_frame = |frame: &Frame| {
            let is_library =
                selection.is_standard(frame) || selection.is_system(frame.function) || frame.file.is_none();
            let find = || entry_of(&selection.function(frame.function).name);
            (is_library && !selection.is_kernel(frame.function))
                .then(|| *by_function[frame.function as usize].get_or_init(find))?
        };
        let describe = |location: LocationId| {
            let frames = &profile.frames[location as usize];
            let own = frames.iter().position(|frame| selection.is_own(frame));
            let inlined = frames[..own.unwrap_or(frames.len())].iter().rev().find_map(of_frame);
            let code = own.and_then(|_| self.code.of(selection.function_at(location)));
            let callee =
                code.and_then(|code| entry_of(code.callee_at(profile.locations[location as usize])?));
            (inlined, callee, own.map(|_| location))
        };
        // Each stack has what was found in it, what its innermost location calls, and its innermost own location.
        type Found = (Option<usize>, Option<usize>, Option<LocationId>);
        let join = |_, (inlined, callee, own): Found, (outer, called, caller): Found| match own {
            Some(_) => (inlined, callee, own),
            None => (outer.or(called).or(inlined), None, caller),
        };
        let found = stacks::fold_locations(profile, describe, join);
        found.into_iter().map(|(entry, _, caller)| Some(Called { entry: entry?, caller })).collect()
    }

    /// The outermost since the user's code.
    pub fn known_call(&self, row: &Row) -> Option<Called> {
        self.known_calls.get_or_init(|| self.find_known_calls())[row.stack as usize].filter(|_| row.is_user())
    }

    /// The time in each known routine that is wanted.
    pub fn known_call_costs(&self, is_wanted: impl Fn(Called) -> bool) -> Vec<(Called, Cost<'e, 'a>)> {
        let entry =
            |row: &Row| self.known_call(row).filter(|called| is_wanted(*called)).map(|called| called.entry);
        let entries = std::collections::BTreeSet::from_iter(self.all_rows().filter_map(entry));
        let with_caller = |cost: Cost<'e, 'a>| {
            let calls =
                cost.pieces().iter().filter_map(|piece| Some((self.known_call(piece.row)?, piece.wall_ns)));
            let ((entry, caller), _) =
                heaviest(calls.map(|(called, ns)| ((called.entry, called.caller), ns)))?;
            Some((Called { entry, caller }, cost))
        };
        entries
            .into_iter()
            .flat_map(|wanted| self.rows(|row| entry(row) == Some(wanted)))
            .filter_map(with_caller)
            .collect()
    }
}

#[test]
fn every_entry_is_whole() {
    let paragraphs = include_str!("known_calls.txt").split("\n\n").count();
    assert_eq!(ENTRIES.len(), paragraphs - 1);
    assert!(ENTRIES.iter().all(|entry| !entry.names.is_empty() && entry.advice.ends_with('.')));
}

#[test]
fn routines_are_known_by_all_their_spellings() {
    let check =
        |name: &str, part: &str| assert!(ENTRIES[entry_of(name).expect(name)].what.contains(part), "{name}");
    check("__ieee754_pow_fma", "pow");
    check("__GI___isoc99_sscanf", "sscanf");
    check(
        "std::__cxx11::basic_regex<char, std::__cxx11::regex_traits<char> >::_M_compile",
        "regular expression",
    );
    check("<core::hash::sip::Hasher<S> as core::hash::Hasher>::write", "SipHash");
    check("std::basic_ostream<char>::operator<<", "stream");
    assert_eq!(["power", "std::istream::read", "strtol"].map(entry_of), [None; 3]);
}
