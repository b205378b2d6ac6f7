//! whyslow's own time and memory on a usual job, and on one that is ten times as large in one way.

use std::fmt::Write;
use std::fs;
use std::process::Stdio;
use std::time::Duration;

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

/// One of each of `FIGURES`.
fn measure(workshop: &Workshop, command: &str) -> [f64; 5] {
    let [cpu_s, recording_mb] = record(workshop, command);
    let file_mb = fs::metadata(workshop.path("whyslow.data")).expect("a profile").len() as f64 / 1e6;
    let start = std::time::Instant::now();
    let kib = workshop.shell(&format!(
        "/usr/bin/time -f %M -o memory {} report > /dev/null; cat memory",
        whyslow_testkit::quoted(workshop.binary())
    ));
    let report_mb = kib.trim().parse::<f64>().expect("a number") * 1024.0 / 1e6;
    [cpu_s, recording_mb, file_mb, start.elapsed().as_secs_f64(), report_mb]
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
}
