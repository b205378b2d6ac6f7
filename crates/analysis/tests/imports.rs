//! The files of this crate import each other in no circle.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// Each module's path, such as `traces::view`, with its text less its comments and tests.
fn modules(folder: &Path, parent: &str, all: &mut BTreeMap<String, String>) {
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let name = match path.file_stem().unwrap().to_str().unwrap() {
            "mod" | "lib" => parent.to_owned(),
            "tests" | "properties" | "test_profile" => continue,
            stem => format!("{parent}::{stem}"),
        };
        if path.is_dir() {
            modules(&path, &name, all);
            continue;
        }
        let text = fs::read_to_string(&path).unwrap();
        let code = text.split("#[test]").next().unwrap().split("mod tests {").next().unwrap();
        all.insert(
            name,
            String::from_iter(
                code.lines().filter(|line| !line.trim().starts_with("//")).map(|line| line.to_owned() + " "),
            ),
        );
    }
}

/// Every path in the text with a `::` in it. `a::{b, c}` is two.
fn paths(text: &str) -> Vec<String> {
    let mut all = Vec::new();
    let is_in_path = |letter: char| letter.is_alphanumeric() || "_:".contains(letter);
    let mut rest = text;
    while let Some(start) = rest.find(is_in_path) {
        let (path, after) = rest[start..].split_at(rest[start..].find(|letter| !is_in_path(letter)).unwrap());
        rest = after;
        match after.strip_prefix('{').filter(|_| path.ends_with("::")).and_then(|list| list.split_once('}')) {
            Some((list, _)) => all.extend(
                list.split(',').filter_map(|item| Some(format!("{path}{}", item.split_whitespace().next()?))),
            ),
            None => all.extend(path.contains("::").then(|| path.to_owned())),
        }
    }
    all
}

/// A module's re-exports, and the rest of its text.
fn split(text: &str) -> (String, String) {
    let is_export =
        |statement: &&str| statement.trim_start().starts_with("pub") && statement.contains(" use ");
    let (exports, rest): (Vec<_>, Vec<_>) = text.split_inclusive(';').partition(is_export);
    (exports.concat() + " ", rest.concat() + " ")
}

/// The module that defines what `path` names in `module`.
fn definer(all: &BTreeMap<String, String>, module: &str, path: &str) -> String {
    let mut at = module.to_owned();
    for name in path.split("::") {
        let child = format!("{at}::{name}");
        match name {
            "crate" => at = name.into(),
            "super" => at.truncate(at.rfind("::").unwrap()),
            "self" => {}
            _ if all.contains_key(&child) => at = child,
            _ => {
                let exports = if at == "crate" { all[&at].clone() } else { split(&all[&at]).0 };
                let export =
                    paths(&exports).into_iter().find(|export| export.ends_with(&format!("::{name}")));
                return export.map_or(at.clone(), |export| definer(all, &at, &export));
            }
        }
    }
    at
}

#[test]
fn imports_have_no_circle() {
    let mut all = BTreeMap::new();
    modules(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), "crate", &mut all);
    let imports = |(module, text): (&String, &String)| {
        let is_ours = |path: &String| {
            let first = path.split("::").next().unwrap();
            ["crate", "super"].contains(&first) || all.contains_key(&format!("{module}::{first}"))
        };
        let used = paths(&split(text).1).into_iter().filter(is_ours).map(|path| definer(&all, module, &path));
        // The root and the rules' prelude only re-export.
        (module.clone(), BTreeSet::from_iter(used.filter(|other| other != module && other != "crate")))
    };
    let mut left = BTreeMap::from_iter(all.iter().map(imports));
    assert!(left["crate::overview"].contains("crate::account::build"), "{left:#?}");
    loop {
        let (names, imported) = (
            BTreeSet::from_iter(left.keys().cloned()),
            BTreeSet::from_iter(left.values().flatten().cloned()),
        );
        left.values_mut().for_each(|imports| imports.retain(|other| names.contains(other)));
        left.retain(|module, imports| !imports.is_empty() && imported.contains(module));
        if left.len() == names.len() {
            break;
        }
    }
    assert!(left.is_empty(), "{left:#?}");
}
