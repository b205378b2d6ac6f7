//! Tells functions that were folded into one from the aliases of a single function.
//!
//! Linkers and compilers keep one copy of identical functions, and each name then points to it. Libraries give one
//! function several names too, which looks the same. But their names follow conventions: they are weak, reserved, or
//! variations of an exported one.

use super::demangle::{base_name, demangle, is_mangled};

pub(super) struct Alias {
    pub name: &'static str,
    pub is_weak: bool,
    pub is_exported: bool,
}

/// The functions that share the code of `first`, with it, in order of name. Empty if there are no others.
pub(super) fn folded(first: &Alias, others: impl Iterator<Item = Alias>) -> Vec<&'static str> {
    let own = base_name(first.name);
    // A weak name from C stands for a strong one beside it.
    if first.is_weak && !is_mangled(own) {
        return Vec::new();
    }
    // Some programs start the names of their own functions with an underscore.
    let reserved = if own.starts_with('_') && !first.is_exported { "__" } else { "_" };
    let is_function = |other: &Alias| {
        let name = base_name(other.name);
        // Allocators define `operator new` and `operator delete` as their `malloc` and `free`.
        let is_allocator = ["_Znw", "_Zna", "_Zdl", "_Zda"].iter().any(|start| name.starts_with(start));
        let is_variation = first.is_exported && (name.contains(own) || own.contains(name));
        let is_versioned = other.name.contains('@');
        match is_mangled(name) {
            true => !is_allocator,
            false => !(other.is_weak || name.starts_with(reserved) || is_variation || is_versioned),
        }
    };
    let mut names: Vec<_> = others.filter(is_function).map(|other| other.name).collect();
    names.push(own);
    distinct(names)
}

/// One name for each function, in order of name. Empty if there is only one function.
pub(super) fn distinct(names: Vec<&'static str>) -> Vec<&'static str> {
    if names.iter().all(|name| base_name(name) == base_name(names[0])) {
        return Vec::new();
    }
    let mut named: Vec<_> = names.into_iter().map(base_name).map(|name| (demangle(name), name)).collect();
    named.sort_unstable();
    named.dedup_by(|a, b| a.0 == b.0);
    if named.len() > 1 { named.into_iter().map(|(_, name)| name).collect() } else { Vec::new() }
}

#[test]
fn aliases_are_not_folded_functions() {
    // A name is weak after `~`, and exported after `+`.
    let check = |names: &'static str, expected: &[&str]| {
        let mut all = names.split(' ').map(|word| Alias {
            name: word.trim_start_matches(['~', '+']),
            is_weak: word.starts_with('~'),
            is_exported: word.starts_with('+'),
        });
        assert_eq!(folded(&all.next().unwrap(), all), expected, "{names}");
    };
    check("hash route_hash audit_hash", &["audit_hash", "hash", "route_hash"]);
    check("_rule_a _rule_b __rule", &["_rule_a", "_rule_b"]);
    check("~_Z3sumIiEvv ~_Z3sumIjEvv", &["_Z3sumIiEvv", "_Z3sumIjEvv"]);
    for aliases in [
        "+free cfree __libc_free _ZdlPv",
        "+strtol ~strtoq",
        "~bcmp memcmp",
        "_ZN1AC1Ev _ZN1AC2Ev",
        "f f.localalias",
    ] {
        check(aliases, &[]);
    }
}
