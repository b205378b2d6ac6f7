//! Names that stay the same from one build to the next.

/// What GCC, LLVM and BOLT add to the copies and pieces that they make of a function.
const CLONE_MARKS: [&str; 9] =
    ["constprop", "isra", "part", "cold", "llvm", "lto_priv", "localalias", "specialized", "__uniq"];

/// `name` without the marks of a compiler's copy, whose numbers change with unrelated code.
pub(crate) fn function(name: &str) -> &str {
    let name = name.split(" [clone .").next().unwrap_or(name);
    let is_mark = |part: &str| {
        CLONE_MARKS.contains(&part) || !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit())
    };
    let starts_marks = |dot: &usize| {
        let mut parts = name[dot + 1..].split('.');
        // In Go, `main.part` is a function of its own; a compiler's marks have a number, but for `.cold`.
        let has_number = name.ends_with(|last: char| last.is_ascii_digit()) || name.ends_with(".cold");
        *dot > 0
            && has_number
            && parts.next().is_some_and(|first| CLONE_MARKS.contains(&first))
            && parts.all(is_mark)
    };
    name.match_indices('.').map(|(dot, _)| dot).find(starts_marks).map_or(name, |dot| &name[..dot])
}

/// A library's name without its version.
pub(crate) fn module(name: &str) -> &str {
    name.find(".so.").map_or(name, |start| &name[..start + ".so".len()])
}

#[test]
fn only_a_compilers_marks_go() {
    for name in ["sum.constprop.0", "sum.isra.3.cold", "sum.llvm.8812", "sum [clone .part.0]", "sum"] {
        assert_eq!(function(name), "sum");
    }
    for name in ["main.part", "main.run.func1.2", "net.(*Conn).cold.Read", ".cold"] {
        assert_eq!(function(name), name);
    }
    assert_eq!([module("libz.so.1.3"), module("app")], ["libz.so", "app"]);
}
