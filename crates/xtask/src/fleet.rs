//! Many profiles: what merging them costs, and whether DuckDB and Spark give the same answers.

use std::fs;

use serde_json::{Value, json};
use whyslow_profile::Run;
use whyslow_testkit::{Access, Workshop, relabelled};

use crate::counts::number;
use crate::scoreboard::{Scoreboard, at_most};

const WINDOW_S: f64 = 5.0;

/// Fills `fleet` with copies of a few recordings of up to `seconds`, as if from many hosts over six days.
fn make(workshop: &Workshop, count: usize, seconds: f64) {
    workshop.build("stages", "").shell("mkdir new; cc -O2 -g -DMOVED -DDOUBLED=2 stages.c -o new/stages");
    let python = format!("{} records.py {}", crate::python(workshop), (seconds * 7e4) as u64);
    let rounds = (seconds * 150.0) as u64;
    let programs = [
        ("api", "1", python.clone()),
        ("api", "2", format!("--lookahead off {python}")),
        ("batch", "1", format!("./stages {rounds}")),
        ("batch", "2", format!("new/stages {rounds}")),
        ("build", "1", "g++ -O2 -S compile_me.cpp".into()),
    ];
    let recordings = programs.map(|(service, version, command)| {
        let labels = format!("--label service={service} --label version={version}");
        let run =
            workshop.record(Access::Own, &format!("--duration {seconds} {labels} {command}")).profile.run;
        (fs::read(workshop.path("whyslow.data")).expect("a profile"), run)
    });
    for index in 0..count {
        let ((bytes, run), host) = (&recordings[index % recordings.len()], index % 23);
        let mut run = Run {
            cpu_model: format!("model {}", host % 3),
            started_unix_s: 1_767_225_600 + (index * 6 * 86_400 / count) as u64,
            ..run.clone()
        };
        run.labels.insert("host".into(), format!("host {host}"));
        run.labels.extend((host % 4 > 0).then(|| ("rack".into(), format!("it's \"{}\"; --", host % 4))));
        let folder = workshop.path(format!("fleet/{host}"));
        fs::create_dir_all(&folder)
            .and_then(|()| fs::write(folder.join(format!("{index:04}.data")), relabelled(bytes, run)))
            .expect("a writable folder");
    }
}

/// Whyslow's answers to the questions of `engines.py`, with its column names.
fn own_answers(workshop: &Workshop) -> Value {
    let report = |options: &str| -> Value {
        serde_json::from_str(&workshop.text(&format!("report fleet --json {options}"))).expect("JSON")
    };
    let mut whole = report("--by overhead");
    let (run, profiles) = (&whole["run"], &whole["profiles"]);
    let totals = json!([{"profiles": profiles["count"], "hosts": profiles["hosts"].as_array().map(Vec::len),
        "samples": whole["samples"]["total"], "cpu_s": run["cpu_s"], "user_s": run["user_s"], "system_s": run["system_s"]}]);
    let functions = whole["functions"].as_array().cloned().unwrap_or_default();
    let under_main: f64 =
        functions.iter().filter(|row| row["name"] == "main").map(|row| number(row, "/total_s")).sum();
    let with = |mut report: Value, more: &dyn Fn(&Value) -> Value| {
        for row in report["rows"].as_array_mut().into_iter().flatten() {
            more(row).as_object().into_iter().flatten().for_each(|(key, value)| row[key] = value.clone());
        }
        report["rows"].take()
    };
    json!({
        "totals": totals,
        "functions": functions[..functions.len().min(50)],
        "by_label": report("--by service,version")["rows"],
        "overheads": whole["rows"].take(),
        "topdown": with(report("--by cpu_model"), &|row| row["topdown"].clone()),
        "racks": with(report("--by label:rack"), &|_| json!({"days": 6, "year": 2026})),
        "main": [{"total_s": under_main}],
    })
}

/// Prints each cell that differs, and counts them. Sums of floats may differ in their last digits.
fn differences(engine: &str, ours: &Value, theirs: &Value) -> usize {
    let (mut differences, mut cells) = (0, 0);
    for (query, own_rows) in ours.as_object().into_iter().flatten() {
        let [own_rows, rows] =
            [own_rows, &theirs[query]].map(|rows| rows.as_array().cloned().unwrap_or_default());
        if rows.is_empty() || rows.len() != own_rows.len() {
            println!("{engine}, {query}: {} rows against {}", rows.len(), own_rows.len());
            differences += 1;
        }
        for (own_row, row) in own_rows.iter().zip(&rows) {
            for (column, value) in row.as_object().into_iter().flatten() {
                let expected = &own_row[column];
                let is_close = |(a, b): (f64, f64)| (a - b).abs() <= 1e-9 * a.abs();
                cells += 1;
                if !expected.as_f64().zip(value.as_f64()).map_or(expected == value, is_close) {
                    println!("{engine}, {query}, {column}: {value} against {expected}");
                    differences += 1;
                }
            }
        }
    }
    println!("{engine}: {cells} cells compared");
    differences
}

fn compare_engines(workshop: &Workshop, board: &mut Scoreboard) {
    let ours = own_answers(workshop);
    for engine in ["duckdb", "spark"] {
        let theirs = workshop.shell(&format!("python3 engines.py {engine} tables answers >&2; cat answers"));
        let count = differences(engine, &ours, &serde_json::from_str(&theirs).expect("JSON"));
        board.check(&format!("answers that differ from whyslow's, {engine}"), &[count as f64], at_most(0.0));
    }
}

pub fn engines(workshop: &Workshop, count: usize, board: &mut Scoreboard) {
    make(workshop, count, 0.5);
    workshop.text("export fleet --format parquet -o tables");
    compare_engines(workshop, board);
}

pub fn merge(workshop: &Workshop, count: usize, board: &mut Scoreboard) {
    make(workshop, count, WINDOW_S);
    let measure = |args: &str| {
        let figures = crate::scale::own_cost(workshop, args);
        println!("whyslow {args}: {:.1} s, {:.0} MB", figures[0], figures[1]);
        figures
    };
    let [seconds, megabytes] = measure("report fleet");
    print!("{}", workshop.shell("head -4 printed"));
    let [export_s, _] = measure("export fleet --format parquet -o tables");
    print!("{}", workshop.shell("du -sh fleet tables"));
    board.check(&format!("merging {count} profiles, s"), &[seconds], at_most(10.0));
    board.check("exporting them as Parquet, s", &[export_s], at_most(10.0));
    board.check("its memory, MB", &[megabytes], at_most(1000.0));
    compare_engines(workshop, board);
}
