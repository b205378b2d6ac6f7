//! Shortens long function names, giving up the least telling parts first.

use super::text::{cut_end, width};

pub fn shorten(name: &str, columns: usize) -> String {
    if width(name) <= columns {
        return name.to_owned();
    }
    let fits = |name: &String| width(name) <= columns;
    let bare = without_arguments(name, 0);
    let mut candidates =
        [without_arguments(name, 1), bare.clone(), without_paths_in_brackets(&bare)].into_iter();
    candidates.find(fits).unwrap_or_else(|| {
        let mut rest = without_paths_in_brackets(&bare);
        // Drop namespaces from the left, but keep the type or module that the function belongs to.
        while let [first, _, ..] = separators(&rest)[..]
            && !fits(&rest)
        {
            rest = rest[first..].to_owned();
        }
        match separators(&rest)[..] {
            [last] if !fits(&rest) && !rest[last..].starts_with(['{', 'o']) => {
                cut_end(&rest[last..], columns)
            }
            _ => cut_end(&rest, columns),
        }
    })
}

/// Each character, with how many template brackets are open around it. The brackets themselves are outside.
fn nested(name: &str) -> impl Iterator<Item = (usize, char, usize)> {
    let mut depth = 0usize;
    name.char_indices().map(move |(index, character)| {
        let before = &name[..index];
        let is_operator =
            || before.trim_end_matches(['<', '>', '=', '-']).ends_with("operator") || before.ends_with('-');
        match character {
            '<' if !is_operator() => depth += 1,
            '>' if !is_operator() => depth = depth.saturating_sub(1),
            _ => {}
        }
        (index, character, depth - usize::from(character == '<' && !is_operator()))
    })
}

/// Where a leading `<Type as Trait>` closes.
fn qualifier_end(name: &str) -> Option<usize> {
    name.starts_with('<').then(|| nested(name).skip(1).find(|(.., depth)| *depth == 0))?.map(|(end, ..)| end)
}

/// Replaces template arguments nested deeper than `depth` with `…`. Rust's `<Type as Trait>` is not one.
fn without_arguments(name: &str, depth: usize) -> String {
    let qualifier_end = qualifier_end(name);
    let mut shortened = String::new();
    for (index, character, nesting) in nested(name) {
        if nesting <= depth + usize::from(qualifier_end.is_some_and(|end| index < end)) {
            shortened.push(character);
        } else if !shortened.ends_with('…') {
            shortened.push('…');
        }
    }
    shortened
}

/// Turns `<a::Type as b::Trait>::f` into `Type::f`.
fn without_paths_in_brackets(name: &str) -> String {
    let Some(end) = qualifier_end(name) else { return name.to_owned() };
    let own_type = name[1..end].split(" as ").next().unwrap_or_default();
    format!("{}{}", own_type.rsplit("::").next().unwrap_or_default(), &name[end + 1..])
}

/// Where each part of a path begins, after the first.
fn separators(name: &str) -> Vec<usize> {
    let after = |(index, character, depth): (usize, char, usize)| {
        (depth == 0 && (character == '/' || name[..=index + character.len_utf8() - 1].ends_with("::")))
            .then_some(index + 1)
    };
    nested(name).filter_map(after).collect()
}

#[test]
fn the_function_survives_shortening() {
    let check = |name: &str, columns: usize, expected: &str| assert_eq!(shorten(name, columns), expected);
    let insert = "std::map<std::pair<int, long>, std::less<int> >::insert<char>";
    check(insert, 80, insert);
    check(insert, 55, "std::map<std::pair<…>, std::less<…> >::insert<char>");
    check(insert, 30, "std::map<…>::insert<…>");
    check(insert, 18, "map<…>::insert<…>");
    check(insert, 10, "insert<…>");
    check("ns::Matrix<double, 1000>::operator<<", 26, "ns::Matrix<…>::operator<<");
    check("<alloc::vec::Vec<T, A> as core::ops::Drop>::drop", 20, "Vec<…>::drop");
    check("github.com/user/project/index.(*Tree).Find", 24, "index.(*Tree).Find");
    check("a_very_long_c_function", 10, "a_very_lo…");
    check(">>é<", 3, ">>…");
}
