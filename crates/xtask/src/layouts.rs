//! The types, fields and sites of misses, on programs that were written with no sight of the code.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use serde_json::Value;
use whyslow_testkit::{Access, Workshop};

use crate::scoreboard::{Scoreboard, at_least};

/// The rows of a table of labels, under its comment and its titles.
pub fn labels(folder: &Path) -> Vec<Vec<String>> {
    crate::findings::rows(&folder.join("labels.tsv")).split_off(1)
}

/// Builds a program in the usual way for its language, and returns the command that runs it.
pub fn build(workshop: &Workshop, source: &Path) -> String {
    let file = source.file_name().unwrap_or_default().to_string_lossy();
    let (name, ending) = file.rsplit_once('.').expect("a source file");
    fs::copy(source, workshop.path(&*file)).expect("a readable program");
    workshop.shell(&match ending {
        "c" => format!("cc -O2 -g -pthread {file} -o {name} -lm"),
        "cpp" => format!("g++ -std=c++20 -O2 -g -pthread {file} -o {name}"),
        "rs" => format!("rustc -C opt-level=3 -g --edition 2024 {file}"),
        _ => format!("go build -o {name} {file}"),
    });
    format!("./{name}")
}

/// Without its path, package, receiver, arguments or closure.
pub fn bare(name: &str) -> &str {
    let mut depth = 0;
    let mut start = 0;
    let mut last = "";
    for (at, character) in name.char_indices().chain([(name.len(), ':')]) {
        if !(character.is_alphanumeric() || character == '_') {
            let word = &name[start..at];
            let is_closure = word.strip_prefix("func").is_some_and(|rest| rest.parse::<u32>().is_ok())
                || word == "operator";
            last = if depth == 0 && !word.is_empty() && !is_closure { word } else { last };
            depth += i32::from("<([{".contains(character)) - i32::from(">)]}".contains(character));
            start = at + character.len_utf8();
        }
    }
    last
}

/// The labels that would make a part of an object right, each with its share of the time.
fn claims(object: &Value) -> Vec<(Vec<String>, f64)> {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let (fields, variable) =
        (object["fields"].as_array().cloned().unwrap_or_default(), text(&object["variable"]));
    let of_field = |field: &Value| {
        let name = text(&field["name"]);
        let name = if name.starts_with("_vptr") { "_vptr" } else { &name };
        (
            vec![format!("{}::{name}", bare(&text(&object["type"])))],
            field["time_share"].as_f64().unwrap_or(0.0),
        )
    };
    let mut claims = Vec::from_iter(fields.iter().map(of_field));
    let rest =
        object["time_share"].as_f64().unwrap_or(0.0) - claims.iter().map(|(_, share)| share).sum::<f64>();
    let variable = variable.strip_prefix("main.").unwrap_or(&variable);
    let kind = text(&object["type"]);
    let is_librarys = kind.starts_with(['_', '('])
        || kind.contains('<')
        || kind.starts_with("runtime.")
        || kind.starts_with("hash table")
        || variable.is_empty();
    claims.push((
        [format!("[{variable}]"), format!("[{}]", bare(variable))]
            .into_iter()
            .chain(is_librarys.then(|| "[library]".into()))
            .collect(),
        rest,
    ));
    claims
}

pub fn run(workshop: &Workshop, names: &[String], board: &mut Scoreboard) {
    let folder = crate::root().join("suites/layouts");
    let rows = labels(&folder);
    let mut sums = [0.0; 6];
    for file in BTreeSet::from_iter(rows.iter().map(|row| &row[0]))
        .into_iter()
        .filter(|file| names.is_empty() || names.contains(file))
    {
        let (command, rows) =
            (build(workshop, &folder.join(file)), || rows.iter().filter(|row| row[0] == *file));
        let run = workshop.record(Access::Own, &command);
        // Each program counts the same.
        let all: f64 = run.list("objects").iter().filter_map(|object| object["time_share"].as_f64()).sum();
        println!("{file}: {:.0}% of the time misses", all * 100.0);
        for object in run.list("objects") {
            let site = object["allocated_at"]["function"].as_str().map(bare);
            for (names, share) in claims(object).into_iter().filter(|(_, share)| *share > 1e-6) {
                let is_named = !object["type"].is_null();
                let labelled = || {
                    rows().filter(|row| {
                        names.iter().any(|name| {
                            *name == row[1]
                                || name.starts_with(&format!("{}.", row[1]))
                                || row[1].starts_with(&format!("{name}."))
                        })
                    })
                };
                let is_right = labelled().next().is_some();
                let has_right_site = labelled().any(|row| Some(&*row[2]) == site);
                let counts = [
                    true,
                    is_named,
                    is_named && is_right,
                    is_right && site.is_some(),
                    has_right_site,
                    is_right && labelled().any(|row| row[2] != "-"),
                ];
                sums.iter_mut().zip(counts).for_each(|(sum, counts)| *sum += f64::from(counts) * share / all);
                if share / all > 0.03 && (!is_right || site.is_some() && !has_right_site) {
                    println!(
                        "     {:3.0}% {} {} from {site:?}, in {}:{}",
                        100.0 * share / all,
                        object["type"],
                        names[0],
                        object["function"],
                        object["line"]
                    );
                }
            }
        }
    }
    let [all, named, right, sited, rightly_sited, on_heap] = sums;
    board.check("miss time that is given a type, %", &[100.0 * named / all], at_least(80.0));
    board.check("of that, with a labelled field or array, %", &[100.0 * right / named], at_least(90.0));
    board.check("inferred sites that are right, %", &[100.0 * rightly_sited / sited], at_least(90.0));
    println!("     {:.0}% of that time on the heap has an inferred site", 100.0 * sited / on_heap);
}

#[test]
fn a_name_is_bared() {
    let names =
        ["main.(*Store).Load.func1", "app::Grid<T>::fill::{closure#0}", "<app::A as core::B>::run", "walk"];
    assert_eq!(names.map(bare), ["Load", "fill", "run", "walk"]);
}
