//! The checks that are statistical, timed, or need more than Rust and a C compiler: `cargo xtask TASK`.
#![forbid(unsafe_code)]

mod accuracy;
mod bench;
mod calls;
mod compare;
mod concurrent;
mod continuous;
mod cost;
mod counts;
mod deb;
mod diff;
mod encodings;
mod findings;
mod fit;
mod fleet;
mod gains;
mod guest;
mod hardware;
mod harm;
mod heap;
mod install;
mod languages;
mod latencies;
mod layouts;
mod page;
mod perf_data;
mod real;
mod scale;
mod scoreboard;
mod steadiness;
mod stopwatch;
mod system;
mod throughput;
mod toolchains;
mod topdown;
mod tui;
mod verdicts;

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};

use scoreboard::Scoreboard;
use whyslow_testkit::Workshop;

const USAGE: &str = "usage: cargo xtask TASK [RUNS]
  accuracy    shares and waits of programs whose truth is known, with and without privileges
  harm        blocking system calls under each access, also with -p and kill -9: harm [RUNS [FIRST_SEED [NAME...]]]
  compare     top functions against perf's (needs perf, gzip, sqlite3, python3)
  counts      instruction counts against Cachegrind's (needs valgrind, gzip, xz, sqlite3, python3, g++)
  topdown     top-down on programs whose truth is known
  fit         the model against measured time and against replays, on the programs of `cost`, `realistic` and `real`:
              fit [RUNS [NAME...]]
  latencies   this core's table of timings, and the generic one once calibrated, against the core itself (needs AVX2)
  throughput  the core model against BHive, beside llvm-mca (needs llvm and the blocks); `tuning` takes the other half
  examples    findings on the slow and fixed program of each cause
  causes      stores a profile of each example that the snapshots of findings lack
  realistic   findings on programs that were written with no sight of the rules (needs g++)
  needless    the same for needless work, in C, C++, Rust and Go (needs g++, Go)
  layouts     the same for the types, fields and sites of misses: layouts [FILE...]
  concurrent  the same for lock holders and starved pipelines: concurrent [FILE...]
  heap        --heap beside heaptrack (needs heaptrack, g++, sqlite3, perl)
  languages   functions beside py-spy, node --cpu-prof and JFR (needs pip, npm, a JDK): languages [python|node|java]
  real        findings on published fixes (needs g++, pip, npm and their registries); `real-held-out` takes the other third
  real-times  only builds and times those fixes, without whyslow: real-times [PAIR...]
  planted     a finding in a loaded server, with -p
  cost        the default command's cost and counts on real programs, beside perf and Cachegrind: cost [RUNS [NAME...]]
              (needs perf, valgrind, bzip2, zstd, lz4, perl, ruby, lua5.4, mawk, make, memcached)
  bench       overhead, latency, size and memory beside perf (needs perf, python3, GNU time, uftrace)
  scale       whyslow's time and memory at ten times the duration, threads, processes and code (needs python3, GNU time)
  calls       call counts against Callgrind's (needs valgrind, g++, clang, libsqlite3-dev)
  calls-cost  only the part of `bench` that sets `whyslow calls` beside uftrace
  system      a program's three phases, and the cost of the monitor and of region markers
  verdicts    false alarms and finds of `whyslow bench` under fitful load, beside hyperfine (needs hyperfine)
  diff        `whyslow diff` on a doubled function, and on the matrix multiply
  continuous  the CPU time of `record --every`, a minute for each run (needs python3)
  window      the time that it takes from a program
  engines     the Parquet export's queries against `report DIR` (needs g++, Java, python3 with duckdb and pyspark)
  fleet       the same on 1,000 profiles, and the cost of merging them (needs GNU time too)
  encodings   event encodings against perf's and libpfm4's (needs both, and the shared test data)
  guest       counting, sampling and harm on emulated AArch64 (needs qemu-system-arm, gcc-aarch64-linux-gnu, Rust for AArch64)
  guest-sh    runs a shell command in an emulated AArch64 guest: guest-sh COMMAND [TESTKIT_PROGRAM...]
  page        the HTML report in a browser, and the exports in their viewers (needs Chromium, Node.js, Go)
  page-speed  the page of a million samples (needs Chromium, Node.js)
  tui-speed   the terminal view on 300,000 samples, or on the profile named after the number of runs
  perf-data   reading perf.data beside perf: shares, mispredicts and stacks (needs perf, python3)
  perf-speed  reading a million samples beside perf (needs perf, python3, GNU time)
  sampling    only the sampling checks of `guest`
  hardware    counts and top-down beside perf, and findings from counters alone (needs perf and a real PMU)
  install     every command, installed from `cargo package` and from git; `install dev` is quicker
  deb         a Debian package, in target/release (needs dpkg-dev)
  symbolizer  names, lines and inlined frames against llvm-symbolizer's: symbolizer DEBUG_FOLDER BINARY...
  toolchains  the tests that need more tools, and a known program built in every way: toolchains [tests | c | go]
              (needs g++, gfortran, clang, libomp, lld, mold, musl-gcc, dwz, Go, binutils and xz)";

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

fn cargo() -> Command {
    let mut command = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()));
    command.current_dir(root());
    command
}

/// `WHYSLOW_BINARY` names one that is already built, such as an installed one.
fn release_binary() -> PathBuf {
    if let Some(path) = std::env::var_os("WHYSLOW_BINARY") {
        return std::path::absolute(path).expect("WHYSLOW_BINARY is a path");
    }
    let arguments =
        ["build", "--release", "--package", "whyslow", "--message-format", "json-render-diagnostics"];
    let output = cargo().args(arguments).stderr(Stdio::inherit()).output().expect("cargo runs");
    let messages =
        serde_json::Deserializer::from_slice(&output.stdout).into_iter::<serde_json::Value>().flatten();
    messages
        .filter_map(|message| message["executable"].as_str().map(PathBuf::from))
        .filter(|path| path.ends_with("whyslow"))
        .last()
        .expect("whyslow builds")
}

/// CPython itself, rather than a script that starts it.
fn python(workshop: &Workshop) -> String {
    workshop.shell("python3 -c 'import os, sys; print(os.path.realpath(sys.executable))'").trim().to_owned()
}

/// The words of `line` as a command, whose first is the name of an installed program.
fn installed(workshop: &Workshop, line: &str) -> Command {
    let (name, arguments) = line.split_once(' ').unwrap_or((line, ""));
    workshop.confined("", workshop.shell(&format!("command -v {name}")).trim(), arguments)
}

fn main() -> ExitCode {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let runs = |default: usize| {
        args.get(1).and_then(|runs| runs.parse().ok()).filter(|runs| *runs > 0).unwrap_or(default)
    };
    let mut board = Scoreboard::default();
    match args.first().map(String::as_str) {
        Some("accuracy") => accuracy::run(&Workshop::new(release_binary()), runs(3), &mut board),
        Some("harm") => harm::run(
            &Workshop::new(release_binary()),
            runs(200),
            args.get(2..).unwrap_or_default(),
            &mut board,
        ),
        Some("compare") => compare::run(&Workshop::new(release_binary()), runs(3), &mut board),
        Some("counts") => {
            let binary = release_binary();
            counts::run(&Workshop::new(&binary), &binary.with_file_name("cachegrind"), runs(10), &mut board);
        }
        Some("topdown") => topdown::known(&Workshop::new(release_binary()), runs(5), &mut board),
        Some("fit") => {
            fit::run(&Workshop::new(release_binary()), runs(3), args.get(2..).unwrap_or_default(), &mut board)
        }
        Some("latencies") => latencies::run(&mut board),
        Some(task @ ("throughput" | "tuning")) => {
            throughput::run(&Workshop::new(""), usize::from(task == "throughput"), &mut board)
        }
        Some("examples") => findings::examples(&Workshop::new(release_binary()), runs(10), &mut board),
        Some("causes") => {
            findings::store_examples(&Workshop::new(release_binary()));
            return ExitCode::SUCCESS;
        }
        Some("realistic") => findings::realistic(&Workshop::new(release_binary()), runs(3), &mut board),
        Some("needless") => findings::needless(&Workshop::new(release_binary()), runs(3), &mut board),
        Some(task @ ("real" | "real-held-out")) => {
            let part = if task == "real" { real::Part::Open } else { real::Part::HeldOut };
            real::findings(&Workshop::new(release_binary()), part, runs(10), &mut board);
        }
        Some("layouts") => layouts::run(&Workshop::new(release_binary()), &args[1..], &mut board),
        Some("concurrent") => concurrent::run(&Workshop::new(release_binary()), &args[1..], &mut board),
        Some("heap") => heap::run(&Workshop::new(release_binary()), runs(5), &mut board),
        Some("languages") => languages::run(&Workshop::new(release_binary()), &args[1..], &mut board),
        Some("real-times") => real::times(&Workshop::new(""), &args[1..], &mut board),
        Some("planted") => findings::server(&Workshop::new(release_binary()), runs(3), &mut board),
        Some("cost") => cost::run(
            &Workshop::new(release_binary()),
            runs(3),
            args.get(2..).unwrap_or_default(),
            &mut board,
        ),
        Some("bench") => bench::run(&release_binary(), runs(11), &mut board),
        Some("scale") => scale::run(&Workshop::new(release_binary()), runs(3), &mut board),
        Some("calls") => calls::against_callgrind(&Workshop::new(release_binary()), &mut board),
        Some("calls-cost") => calls::cost(&Workshop::new(release_binary()), runs(7), &mut board),
        Some("system") => system::run(&Workshop::new(release_binary()), runs(3), &mut board),
        Some("deb") => {
            deb::build(&release_binary());
            return ExitCode::SUCCESS;
        }
        Some("install") => {
            install::run(args.get(1).map_or("release", String::as_str));
            return ExitCode::SUCCESS;
        }
        Some("verdicts") => verdicts::run(&Workshop::new(release_binary()), runs(100), &mut board),
        Some("diff") => diff::run(&Workshop::new(release_binary()), runs(5), &mut board),
        Some("continuous") => continuous::own_time(&Workshop::new(release_binary()), runs(5), &mut board),
        Some("window") => continuous::time_taken(&Workshop::new(release_binary()), runs(5), &mut board),
        Some("engines") => fleet::engines(&Workshop::new(release_binary()), runs(120), &mut board),
        Some("fleet") => fleet::merge(&Workshop::new(release_binary()), runs(1000), &mut board),
        Some("encodings") => encodings::run(&mut board),
        Some("guest") => {
            guest::counting::run(&mut board);
            guest::sampling::run(&mut board);
            guest::harm::run(&mut board);
        }
        Some("hardware") => hardware::run(&Workshop::new(release_binary()), runs(5), &mut board),
        Some("guest-sh") if args.len() > 1 => {
            guest::shell(&args[1], &args[2..]);
            return ExitCode::SUCCESS;
        }
        Some("page") => page::check(&Workshop::new(release_binary()), &mut board),
        Some("page-speed") => page::speed(&Workshop::new(release_binary()), runs(5), &mut board),
        Some("tui-speed") => tui::speed(&Workshop::new(release_binary()), runs(5), args.get(2), &mut board),
        Some("perf-data") => {
            let workshop = Workshop::new(release_binary());
            perf_data::real_files(&workshop, &mut board);
            perf_data::stacks(&workshop, &mut board);
        }
        Some("perf-speed") => perf_data::speed(&release_binary(), runs(3), &mut board),
        Some("sampling") => guest::sampling::run(&mut board),
        Some("toolchains") => {
            let is_wanted = |part: &str| args.get(1).is_none_or(|chosen| chosen == part);
            let tests = ["test", "--package", "whyslow", "--test", "cli", "--", "--ignored"];
            if is_wanted("tests") && !cargo().args(tests).status().is_ok_and(|status| status.success()) {
                return ExitCode::FAILURE;
            }
            if is_wanted("c") {
                toolchains::matrix(&Workshop::new(release_binary()), &mut board);
            }
            if is_wanted("go") {
                toolchains::go(&Workshop::new(release_binary()), &mut board);
            }
        }
        Some("symbolizer") if args.len() > 2 => {
            toolchains::symbolizer::run(&Workshop::new(""), &args[1], &args[2..], &mut board)
        }
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    }
    board.verdict()
}
