//! whyslow's own time and memory on a usual job, and on one that is ten times as large in one way.

use std::fmt::Write;
use std::fs;
use std::process::Stdio;
use std::time::{Duration, Instant};

use whyslow_sys::{Pid, procfs};
use whyslow_testkit::{Guard, Workshop};

use crate::scoreboard::{Scoreboard, at_most, median};

const FACTOR: u64 = 10;
const FIGURES: [&str; 5] = ["recording, CPU s", "recording, MB", "file, MB", "report, s", "report, MB"];

/// The kernel keeps a process's peak memory only while it lives, and afterwards mixes in its children's.
fn record(workshop: &Workshop, command: &str) -> [f64; 2] {
    let mut whyslow = workshop.whyslow("", &format!("record {command}"));
    let mut child = Guard(whyslow.stderr(Stdio::null()).spawn().expect("whyslow starts"));
    let (pid, mut peak_kib) = (child.0.id() as Pid, 0.0);
    while let Some(kib) =
        procfs::status_field(pid, "VmHWM").ok().and_then(|field| field.trim_end_matches(" kB").parse().ok())
    {
        peak_kib = kib;
        std::thread::sleep(Duration::from_millis(5));
    }
    let usage = procfs::stat(pid).expect("a child that is not yet reaped").own;
    assert!(child.0.wait().is_ok_and(|status| status.success()), "recording `{command}` failed");
    [(usage.user_ns + usage.system_ns) as f64 / 1e9, peak_kib * 1024.0 / 1e6]
}

/// The seconds and megabytes that a shell command takes. Its output is left in the file `printed`.
pub fn cost(workshop: &Workshop, command: &str) -> [f64; 2] {
    let start = Instant::now();
    let kib = workshop.shell(&format!("/usr/bin/time -f %M -o memory {command} > printed; cat memory"));
    [start.elapsed().as_secs_f64(), kib.trim().parse::<f64>().expect("GNU time's output") * 1024.0 / 1e6]
}

/// The same for whyslow with these arguments.
pub fn own_cost(workshop: &Workshop, args: &str) -> [f64; 2] {
    cost(workshop, &format!("{} {args}", whyslow_testkit::quoted(workshop.binary())))
}

/// One of each of `FIGURES`.
fn measure(workshop: &Workshop, command: &str) -> [f64; 5] {
    let [cpu_s, recording_mb] = record(workshop, command);
    let file_mb = fs::metadata(workshop.path("whyslow.data")).expect("a profile").len() as f64 / 1e6;
    let [report_s, report_mb] = own_cost(workshop, "report");
    [cpu_s, recording_mb, file_mb, report_s, report_mb]
}

/// Builds a program of `count` functions, which take turns for three seconds.
fn wide_program(workshop: &Workshop, count: u64) -> String {
    let (mut functions, mut table) = (String::new(), String::new());
    for index in 0..count {
        let _ = writeln!(functions, "static void f{index}(void) {{ WORK({}); }}", 300 + index % 100);
        let _ = write!(table, "f{index},");
    }
    let main = format!(
        "int main(void) {{ while (cpu_seconds() < 3) for (int at = 0; at < {count}; at++) all[at](); }}"
    );
    let source = format!("#include \"common.h\"\n{functions}void (*all[])(void) = {{{table}}};\n{main}");
    fs::write(workshop.path(format!("wide{count}.c")), source).expect("a writable folder");
    workshop.build(&format!("wide{count}"), "-O0");
    format!("./wide{count}")
}

pub fn run(workshop: &Workshop, runs: usize, board: &mut Scoreboard) {
    let python = crate::python(workshop);
    workshop.build("threads", "");
    fs::write(workshop.path("many.sh"), "for run in $(seq $1); do /bin/true; done")
        .expect("a writable folder");
    let jobs: [(_, _, &dyn Fn(u64) -> String); 4] = [
        ("thousands of records in CPython", 300, &|size| format!("{python} records.py {size}000")),
        ("threads", 200, &|size| format!("./threads {size} 0.01")),
        ("processes", 1000, &|size| format!("sh many.sh {size}")),
        ("functions", 5000, &|size| wide_program(workshop, size)),
    ];
    for (unit, size, command) in jobs {
        let commands = [size, FACTOR * size].map(command);
        let rounds: Vec<_> =
            (0..runs).map(|_| commands.each_ref().map(|command| measure(workshop, command))).collect();
        println!("{size} and {} {unit}: the larger over the smaller", FACTOR * size);
        for (index, figure) in FIGURES.iter().enumerate() {
            let [small, large] =
                [0, 1].map(|side| median(&Vec::from_iter(rounds.iter().map(|round| round[side][index]))));
            let ratios = Vec::from_iter(rounds.iter().map(|[small, large]| large[index] / small[index]));
            board.check(&format!("{figure}: {small:.2}, {large:.2}"), &ratios, at_most(FACTOR as f64));
        }
    }
    reading(workshop, runs, board);
}

/// Every command that reads. `@` is the name of its input without the ending, and `FUNCTION` a hot function.
const READING: [&str; 25] = [
    "report @.data",
    "report @.data --json",
    "report @.data --html page.html",
    "report @.data --by thread,line",
    "report @.data --tree",
    "report @.data --callers FUNCTION",
    "report @.data --time 0.1,0.5",
    "report @.data --findings",
    "report @.data --topdown",
    "report @.data --system",
    "report @.data --waits",
    "report @.data --mix",
    "report @.data --blocks",
    "report @.data --branches",
    "report @.data --paths",
    "report @.data --memory",
    "annotate -i @.data FUNCTION",
    "diff @.data @.data",
    "diff @.data @.data --html page.html",
    "export @.data --format folded",
    "export @.data --format pprof",
    "export @.data --format firefox",
    "export @.data --format parquet -o tables",
    "stat --from @.txt",
    "stat --from @.txt --json",
];
const WITHOUT_INPUT: [&str; 3] = ["explain memory-latency", "events list", "doctor"];
const DEEP_SAMPLES: f64 = 300_000.0;

/// What `perf stat -I 100 -x,` prints.
fn saved_counts(intervals: u64) -> String {
    let events = ["cycles", "instructions", "branches", "branch-misses", "cache-references", "cache-misses"];
    let interval = |index: u64| {
        let line = move |(event, count): (_, u64)| {
            format!(
                "{:.9},{},,{event},100000000,100.00,,\n",
                index as f64 / 10.0,
                300_000_000 / count.pow(3) + index
            )
        };
        events.into_iter().zip(1..).map(line)
    };
    (1..=intervals).flat_map(interval).collect()
}

/// Each reading command on CPython with 0.3 and 3 million records, and the report of many deep stacks.
pub fn reading(workshop: &Workshop, runs: usize, board: &mut Scoreboard) {
    let seconds = |args: &str| {
        let run = |_| {
            let _ = fs::remove_dir_all(workshop.path("tables"));
            own_cost(workshop, args)[0]
        };
        Vec::from_iter((0..runs).map(run))
    };
    let python = crate::python(workshop);
    for (name, factor) in [("small", 1), ("large", FACTOR)] {
        workshop.text(&format!("record -o {name}.data {python} records.py {}", factor * 300_000));
        fs::write(workshop.path(format!("{name}.txt")), saved_counts(factor * 1000))
            .expect("a writable folder");
    }
    println!("reading a usual input and one ten times as large, s: the larger over the smaller");
    for command in READING {
        let args = command.replace("FUNCTION", "_PyEval_EvalFrameDefault");
        let [small, large] = ["small", "large"].map(|name| median(&seconds(&args.replace('@', name))));
        let what = format!("{}: {small:.2}, {large:.2}", command.replace(".data", "").replace('@', "FILE"));
        board.check(&what, &[large / small], at_most(FACTOR as f64));
    }
    for command in WITHOUT_INPUT {
        println!("     {command}: {:.3} s", median(&seconds(command)));
    }

    fs::write(
        workshop.path("compile.sh"),
        "timeout $1 sh -c 'while g++ -O2 -S compile_me.cpp; do :; done'; true",
    )
    .expect("a writable folder");
    let rate = 20_000.0;
    workshop.text(&format!("record --lookahead off -F {rate} sh compile.sh {}", DEEP_SAMPLES / rate));
    let report: serde_json::Value = serde_json::from_str(&workshop.text("report --json")).expect("JSON");
    println!("{} samples of g++", report["samples"]["total"]);
    board.check("report, s", &seconds("report"), at_most(0.5));
    board.check("report --html, s", &seconds("report --html page.html"), at_most(2.0));
}
