//! `diff --markdown`, and the workflow that comments on a pull request.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use whyslow_testkit::{Workshop, reworded, skip, written};

use crate::workshop;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
/// Stands in for `gh api`, on the comments in `comments.json`.
const GH: &str = r#"#!/bin/sh -e
change() { jq --rawfile body comment.md "$1" comments.json > changed; mv changed comments.json; }
case "$*" in
  "api --paginate repos/o/r/issues/7/comments --jq "*) jq "$5" comments.json ;;
  "api --silent --method POST repos/o/r/issues/7/comments --field body=@comment.md")
    change '. + [{id: length, user: {login: "github-actions[bot]"}, body: $body}]' ;;
  "api --silent --method PATCH repos/o/r/issues/comments/"*" --field body=@comment.md") change ".[${5##*/}].body = \$body" ;;
  *) exit 1 ;;
esac
"#;

fn copy(shop: &Workshop, cause: &str, name: &str, change: impl Fn(&str) -> String) {
    let profile = reworded(&format!("{ROOT}/crates/whyslow/tests/causes/{cause}.data"), change);
    fs::write(shop.path(name), written(profile)).unwrap();
}

/// What is left of Markdown without its code spans and fenced blocks.
fn prose(markdown: &str) -> String {
    let (mut prose, mut open, mut run) = (String::new(), 0, 0);
    for character in markdown.chars() {
        if character == '`' {
            run += 1;
            continue;
        }
        if run > 0 && (open == 0 || open == run) {
            open = run - open;
        }
        run = 0;
        prose.extend((open == 0).then_some(character));
    }
    assert_eq!(open, 0, "{markdown}");
    prose
}

#[test]
fn a_diff_has_its_verdict_and_its_cause() {
    let shop = workshop();
    copy(&shop, "divider", "whyslow.data.old", str::to_owned);
    copy(&shop, "memory-latency", "whyslow.data", str::to_owned);
    let markdown = shop.text("diff --markdown");
    let parts = [
        "**No clear change: 1.18 s → 1.19 s",
        "total_with_fee (slow.c:17) waits for loads",
        "| change | before | after | function | module |\n| ---: | ---: | ---: | --- | --- |",
        "| -1.18 s | 1.18 s | 0 | `count_keys` | `slow` |",
        "| `came` | `memory-latency` | 78% |",
    ];
    assert!(parts.iter().all(|part| markdown.contains(part)), "{markdown}");
}

#[test]
fn a_profiles_text_is_only_ever_code() {
    let shop = workshop();
    for (cause, name) in [("divider", "whyslow.data.old"), ("memory-latency", "whyslow.data")] {
        copy(&shop, cause, name, |text| format!("@a|<b>\n```\n`{text}"));
    }
    let markdown = shop.text("diff --markdown");
    assert!(markdown.contains("@a\\|<b>") && !prose(&markdown).contains(['@', '\u{fffd}']), "{markdown}");
}

/// Runs the script of the workflow's step of that name, as GitHub does.
fn run_step(shop: &Workshop, name: &str) -> Option<i32> {
    let workflow = fs::read_to_string(format!("{ROOT}/examples/ci/benchmark.yml")).unwrap();
    let step = workflow.split_once(&format!("- name: {name}\n")).unwrap().1;
    let lines =
        step.split_once("run: |\n").unwrap().1.lines().map_while(|line| line.strip_prefix("          "));
    let mut bash = Command::new("bash");
    bash.args(["-eo", "pipefail", "-c", &Vec::from_iter(lines).join("\n")]).current_dir(shop.path(""));
    bash.env("PATH", format!("{}:{}", shop.path("bin").display(), std::env::var("PATH").unwrap()));
    bash.envs([
        ("GITHUB_STEP_SUMMARY", "summary.md"),
        ("GITHUB_REPOSITORY", "o/r"),
        ("NUMBER", "7"),
        ("WHYSLOW_COUNTERS", "off"),
    ]);
    bash.status().unwrap().code()
}

#[test]
fn the_workflow_fails_a_slowdown_and_keeps_one_comment_on_it() {
    if Command::new("jq").arg("--version").output().is_err() {
        return skip("the stand-in for gh needs jq");
    }
    let shop = workshop();
    fs::write(shop.path("gh"), GH).unwrap();
    shop.shell(&format!("mkdir bin base head; install gh bin; ln -s '{}' bin", shop.binary().display()));
    for (name, side) in [("fixed", "base"), ("slow", "head")] {
        shop.shell(&format!("sed 's/ROUNDS = 700/ROUNDS = 100/' {ROOT}/examples/quadratic/{name}.c > {side}/app.c; cc -O2 -g {side}/app.c -o {side}/app"));
    }
    let others = json!([
        {"id": 0, "user": {"login": "github-actions[bot]"}, "body": "Another workflow's"},
        {"id": 1, "user": {"login": "someone"}, "body": "<!-- whyslow --> quoted"},
    ]);
    fs::write(shop.path("comments.json"), others.to_string()).unwrap();
    let comment = || {
        assert_eq!(run_step(&shop, "Comment"), Some(0));
        let comments: Vec<Value> =
            serde_json::from_slice(&fs::read(shop.path("comments.json")).unwrap()).unwrap();
        assert!(comments.len() == 3 && json!(comments[..2]) == others, "{comments:?}");
        comments[2]["body"].as_str().unwrap().to_owned()
    };
    assert!(comment().contains("gave no verdict"));
    // A busy machine may leave too few rounds for a verdict, which fails the step too.
    let status = run_step(&shop, "Compare");
    let body = comment();
    println!("{body}");
    assert!(status == Some(3) || status == Some(1) && body.contains("× slower"), "{status:?}: {body}");
    assert!(
        body.contains("| `keep_unique` | `app` |") && body.ends_with(&shop.shell("cat summary.md")),
        "{body}"
    );
}
