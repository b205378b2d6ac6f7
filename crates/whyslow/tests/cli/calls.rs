//! `whyslow calls`. Equality with Callgrind and the cost of a probe are in `cargo xtask calls`.
#![cfg(target_arch = "x86_64")]

use std::collections::BTreeMap;
use std::process::Stdio;

use serde_json::Value;
use whyslow_sys::signals;
use whyslow_testkit::{Recorded, Workshop, skip, wait_until};

use crate::{stderr, workshop};

/// With no privileges, and neither perf_event nor ptrace.
fn calls(shop: &Workshop, args: &str) -> Recorded {
    shop.record_with(&mut shop.whyslow("nobody refuse=perf refuse=ptrace", &format!("calls {args}")))
}

fn row<'a>(run: &'a Recorded, name: &str) -> &'a Value {
    run.list("calls").iter().find(|row| row["name"] == name).unwrap_or(&Value::Null)
}

fn callers<'a>(run: &'a Recorded, name: &str) -> Vec<(&'a str, u64)> {
    let pairs =
        run.json["call_graph"]["pairs"].as_array().unwrap().iter().filter(|pair| pair["callee"] == name);
    let mut callers: Vec<_> =
        pairs.map(|pair| (pair["caller"].as_str().unwrap_or(""), pair["count"].as_u64().unwrap())).collect();
    callers.sort_unstable();
    callers
}

/// `called.c` prints what it counted itself.
fn check_own_counts(run: &Recorded, context: &str) {
    let mut expected = BTreeMap::<_, u64>::new();
    for (name, count) in run.stdout.lines().map(|line| line.split_once(' ').unwrap()) {
        *expected.entry(name).or_default() += count.parse::<u64>().unwrap();
    }
    let counted: BTreeMap<_, _> =
        expected.keys().map(|name| (*name, row(run, name)["count"].as_u64().unwrap_or(0))).collect();
    assert!(!expected.is_empty());
    assert_eq!(counted, expected, "{context}");
}

#[test]
fn counts_and_callers_are_exact_however_it_is_built() {
    let shop = workshop();
    for flags in [
        "-O0",
        "-O1 -fno-pie -no-pie",
        "-O2",
        "-O3 -fno-plt -fcf-protection",
        "-Os -fno-asynchronous-unwind-tables",
    ] {
        let run = calls(shop.build("called", flags), "./called plain jumps");
        check_own_counts(&run, flags);
        assert_eq!(callers(&run, "fibonacci"), [("fibonacci", 21890), ("plain", 1)], "{flags}");
        assert_eq!(callers(&run, "is_even"), [("is_odd", 10_000), ("plain", 1)], "{flags}");
        assert_eq!(callers(&run, "add_eight"), [("jumps", 100), ("plain", 1)], "{flags}");
        assert_eq!(
            (callers(&run, "compare")[0].0, &row(&run, "qsort")["module"]),
            ("qsort", &"libc.so.6".into()),
            "{flags}"
        );
        assert!(run.profile.call_paths.len() < 60, "{flags}: recursion makes no new paths");
    }
}

/// `None` where the kernel or the processor cannot take probes in a static program.
fn static_calls(shop: &Workshop, args: &str) -> Option<Recorded> {
    let has_bases = std::fs::read_to_string("/proc/cpuinfo").unwrap().contains(" fsgsbase");
    if !has_bases || !crate::doctor_allows(shop, "nobody", "ptrace") {
        skip("static programs need ptrace and FSGSBASE");
        return None;
    }
    Some(shop.record_with(&mut shop.whyslow("nobody refuse=perf", &format!("calls {args}"))))
}

#[test]
fn static_programs_are_probed() {
    let shop = workshop();
    for flags in ["-static", "-static-pie"] {
        let Some(run) = static_calls(shop.build("called", flags), "./called plain jumps threads forks")
        else {
            return;
        };
        check_own_counts(&run, flags);
        assert_eq!(callers(&run, "leaf"), [("in_child", 20), ("plain", 500), ("worker", 120_000)], "{flags}");
        assert!(run.json["call_graph"]["probe_s"].as_f64().unwrap() > 0.0, "{flags}");
    }
    shop.shell("rustc -O -C target-feature=+crt-static --edition 2024 panics.rs");
    let Some(run) = static_calls(&shop, "./panics") else { return };
    assert_eq!(
        (&*run.stdout, callers(&run, "panics::checked")),
        ("100 caught, 300 dropped\n", vec![("panics::outer", 300)])
    );
}

#[test]
#[ignore = "needs musl-gcc and g++: run `cargo xtask toolchains`"]
fn musl_programs_and_static_exceptions() {
    let shop = workshop();
    shop.shell("musl-gcc -O2 -pthread known_split.c -o dynamic; musl-gcc -O2 -pthread -static known_split.c -o static");
    let check = |run: &Recorded| {
        assert_eq!([callers(run, "heavy"), callers(run, "worker")], [[("driver", 8)], [("", 1)]])
    };
    check(&calls(&shop, "./dynamic 0.01 thread"));
    let Some(run) = static_calls(&shop, "--skip start ./static 0.01 thread") else { return };
    check(&run);
    shop.shell(
        "printf '%s\\n' '#include <signal.h>' '#include <stdio.h>' \
             'void show(int signal) { printf(\"%lx\", *(long *)__builtin_return_address(0)); }' \
             'int main(void) { signal(SIGUSR1, show); return raise(SIGUSR1); }' > handler.c
         musl-gcc -O2 -static handler.c -o handler",
    );
    let Some(run) = static_calls(&shop, "./handler") else { return };
    assert_eq!(run.stdout, shop.shell("./handler"), "the code that a handler returns to");
    let alone = shop.shell("g++ -O2 -static -pthread called.cpp -o called; ./called");
    let Some(run) = static_calls(&shop, "./called") else { return };
    assert_eq!((&run.stdout, callers(&run, "thrower")), (&alone, vec![("forwarder", 300)]));
}

#[test]
fn threads_forks_and_exec() {
    let shop = workshop();
    let run = calls(shop.build("called", ""), "./called threads forks exec plain");
    check_own_counts(&run, "");
    assert_eq!(callers(&run, "leaf"), [("in_child", 20), ("plain", 500), ("worker", 120_000)]);
    assert_eq!((callers(&run, "in_child"), callers(&run, "main")), (vec![("forks", 20)], vec![("", 2)]));
    assert!(run.profile.threads.len() < 1010, "later threads are added up");
}

#[test]
fn signals_and_coroutines() {
    let shop = workshop();
    let run = calls(shop.build("called", ""), "./called signals plain jumps forks");
    check_own_counts(&run, "");
    for (callee, caller) in [("in_handler", "handler"), ("interrupted", "signals"), ("plain", "main")] {
        assert_eq!(callers(&run, callee), [(caller, row(&run, callee)["count"].as_u64().unwrap())]);
    }
    assert!(run.warnings("switches stacks").is_empty());

    let run = calls(&shop, "./called plain coroutines");
    check_own_counts(&run, "");
    assert_eq!(run.warnings("switches stacks").len(), 1);
    assert!(callers(&run, "leaf").iter().all(|(caller, _)| caller.is_empty()), "{}", run.json["call_graph"]);
    assert!(row(&run, "leaf")["total_s"].is_null(), "{}", row(&run, "leaf"));
}

#[test]
fn modules_and_functions_are_chosen_by_pattern() {
    let shop = workshop();
    shop.build("called", "-ldl -Wl,--enable-new-dtags,-rpath,'$ORIGIN/lib'");
    shop.shell("mkdir lib; cc -O2 -shared -fPIC called_library.c -o lib/libcalled.so");
    let run = calls(&shop, "./called plugins");
    assert_eq!((&row(&run, "dlopen")["count"], row(&run, "plugin_sum")), (&3.into(), &Value::Null));
    let run = calls(&shop, "-m called,libcalled* ./called plugins");
    assert_eq!(callers(&run, "plugin_add"), [("plugin_start", 3), ("plugin_sum", 30)]);
    assert_eq!(callers(&run, "plugin_sum"), [("plugins", 3)]);
    check_own_counts(&calls(&shop, "-m * ./called plain threads forks jumps plugins"), "with the C library");

    let run = calls(&shop, "-f is_* -f main --skip is_odd ./called plain");
    assert_eq!(
        (run.list("calls").len(), callers(&run, "is_even")),
        (2, vec![("is_even", 10_000), ("main", 1)])
    );
    assert_eq!(calls(&shop, "-f nothing ./called").warnings("No function matched").len(), 1);
}

#[test]
fn what_cannot_be_patched_is_left_alone_and_listed() {
    let shop = workshop();
    let run = calls(shop.build("odd_starts", "-fno-toplevel-reorder"), "./odd_starts");
    let list = run.json["call_graph"]["left_alone"].as_array().unwrap();
    let left: Vec<_> = list.iter().map(|row| row["name"].as_str().unwrap()).collect();
    assert_eq!(left, ["cramped", "loop_at_start", "returned_into", "shared_tail", "table_into_start"]);
    for name in [
        "padded",
        "relative_load",
        "early_branch",
        "early_call",
        "early_pointer_call",
        "sets_carry",
        "own_return_address",
    ] {
        assert_eq!(row(&run, name)["count"], 10, "{name}");
        assert_eq!(row(&run, name)["self_s"].is_null(), name == "own_return_address", "{name}");
    }
    assert_eq!(callers(&run, "early_loop"), [("early_call", 10), ("main", 10)]);
    assert!(shop.text("report --left-alone").contains("  loop_at_start (odd_starts)"));
}

#[test]
fn rust_panics_and_backtraces() {
    let shop = workshop();
    shop.shell("rustc -O --edition 2024 panics.rs");
    let run = calls(&shop, "./panics backtrace");
    assert_eq!(
        (&*run.stdout, callers(&run, "panics::checked")),
        ("100 caught, 300 dropped\n", vec![("panics::outer", 300)])
    );
    assert_eq!(callers(&run, "panics::outer").len(), 1);
}

#[test]
#[ignore = "needs g++ and clang++: run `cargo xtask toolchains`"]
fn cpp_exceptions_and_cancellation() {
    let shop = workshop();
    for build in
        ["g++ -O0", "g++ -O2", "g++ -O2 -static-libstdc++ -static-libgcc", "clang++ -O2 -fuse-ld=lld"]
    {
        let alone = shop.shell(&format!("{build} -pthread called.cpp -o called; ./called"));
        let run = calls(&shop, "./called");
        assert!(
            run.stdout == alone && alone.starts_with("100 caught, 301 destroyed"),
            "{build}: {}",
            run.stdout
        );
        assert_eq!(
            [callers(&run, "thrower"), callers(&run, "after_catch")],
            [[("forwarder", 300)], [("main", 100)]],
            "{build}"
        );
    }
}

#[test]
fn time_is_split_into_running_and_blocked() {
    let shop = workshop();
    let run = calls(shop.build("called", ""), "--skip clock_gettime ./called times");
    let seconds = |name: &str, key: &str| row(&run, name)[key].as_f64().unwrap();
    assert!(
        seconds("usleep", "wait_s") > 0.09
            && seconds("sleeper", "total_wait_s") > 0.09
            && seconds("sleeper", "self_s") < 0.05
    );
    assert!(seconds("burner", "total_s") > 0.08 && seconds("burner", "wait_s") < 0.05);
    assert!(
        seconds("sleeper", "median_s") > 0.015
            && seconds("sleeper", "slowest_s") >= seconds("sleeper", "median_s")
    );
    assert!(seconds("main", "total_s") >= seconds("sleeper", "total_s") + seconds("burner", "total_s"));
    let path = run.json["call_graph"]["critical_path"].as_array().unwrap();
    assert_eq!([&path[0]["name"], &path[1]["name"]], ["main", "times"]);
    // It is an ordinary profile too.
    assert!(
        run.function("burner")["total_share"].as_f64() > Some(0.5)
            && run.waited("", &["usleep", "sleeper", "main"]) > 0.09
    );
    assert!(
        shop.text("report --tree").contains("burner")
            && shop.text("report --callers usleep").contains("sleeper")
    );
}

#[test]
fn too_many_paths_keep_their_pairs() {
    let shop = workshop();
    let run = calls(shop.build("called", ""), "--max-paths 2 ./called plain jumps");
    check_own_counts(&run, "");
    assert_eq!(
        (callers(&run, "add_eight"), run.warnings("--max-paths").len()),
        (vec![("jumps", 100), ("plain", 1)], 1)
    );
}

#[test]
fn a_killed_program_keeps_its_counts() {
    let shop = workshop();
    let mut whyslow =
        shop.start(shop.build("called", "").whyslow("", "calls ./called plain hang").stderr(Stdio::null()));
    signals::send(whyslow.0.id() as i32, 15).unwrap();
    assert_eq!(whyslow.0.wait().unwrap().code(), Some(143));
    let run = shop.recorded();
    assert!(row(&run, "fibonacci")["count"] == 21891 && row(&run, "main")["total_s"].as_f64() > Some(0.0));
}

#[test]
fn the_program_runs_on_if_whyslow_dies() {
    let shop = workshop();
    let script = "touch started; while [ ! -e go ]; do sleep 0.01; done; ./called plain forks > counts 2> errors && touch done";
    std::fs::write(shop.build("called", "").path("script"), script).unwrap();
    drop(shop.start(&mut shop.whyslow("", "calls sh script")));
    shop.shell("touch go");
    wait_until("the script is done", || shop.path("done").exists());
    assert_eq!(shop.shell("cat errors"), "");
}

#[test]
fn what_cannot_be_probed_is_refused_before_it_starts() {
    let shop = workshop();
    shop.build("called", "-static").shell("echo '#!./called plain' > script; chmod +x script");
    for command in ["./called plain", "./script"] {
        let output = shop.run("refuse=ptrace", &format!("calls {command}"));
        assert!(
            output.status.code() == Some(125)
                && output.stdout.is_empty()
                && stderr(&output).contains("linked statically")
        );
    }
    assert_eq!(shop.run("", "calls ./absent").status.code(), Some(127));
    assert!(!shop.path("whyslow.data").exists());
}

/// `command` is refused with `why`. As a child it gets no probes, and does all that it does alone.
#[track_caller]
fn check_left_alone(shop: &Workshop, command: &str, why: &str) {
    let refused = shop.run("", &format!("calls {command}"));
    assert!(refused.status.code() == Some(125) && stderr(&refused).contains(why), "{refused:?}");
    std::fs::write(
        shop.path("script"),
        format!("{command} 2> errors; echo status $?; grep -c . errors; rm errors"),
    )
    .unwrap();
    // LeakSanitizer needs ptrace.
    let (alone, run) = (shop.shell("sh script"), shop.record_with(&mut shop.whyslow("", "calls sh script")));
    assert_eq!((&run.stdout, run.warnings(why).len()), (&alone, 1), "{command}");
}

#[test]
fn a_runtime_finds_its_return_addresses_and_frames() {
    let shop = workshop();
    for flags in ["", "-fno-pie -no-pie"] {
        let run = calls(shop.build("own_walker", flags), "./own_walker");
        assert_eq!((&*run.stdout, callers(&run, "collect")), ("walked\n", vec![("main", 100)]));
        assert!(row(&run, "collect")["self_s"].is_null() && row(&run, "main")["self_s"].is_f64());
        assert_eq!(run.warnings("100 calls from generated code").len(), 1);
    }
}

#[test]
fn a_runtime_with_code_compiled_ahead_is_left_alone() {
    let shop = workshop();
    for (flags, why) in [
        ("-DPREGENERATED -s", "a runtime's own compiler"),
        ("-DTABLE", "table of return addresses"),
        ("-DTABLE -s -fno-pie -no-pie", "table of return addresses"),
    ] {
        check_left_alone(shop.build("own_walker", flags), "./own_walker", why);
    }
}

#[test]
#[ignore = "needs node and java: run `cargo xtask toolchains`"]
fn node_and_java_are_refused_or_run_rightly() {
    let shop = workshop();
    let script = "let kept; for (let i = 0; i < 3e6; i++) kept = [kept && kept[1], 'a' + i]; console.log(new Error().stack.length > 0)";
    std::fs::write(shop.path("collects.js"), script).unwrap();
    // Some packages keep V8 in a library, which is not probed.
    let output = shop.run("", "calls node collects.js");
    let is_refused =
        output.status.code() == Some(125) && stderr(&output).contains("a runtime's own compiler");
    assert!(is_refused || output.status.success() && output.stdout == b"true\n", "{output:?}");
    assert_eq!(calls(&shop, "-m * env node collects.js").stdout, "true\n");
    let run = calls(&shop, "-m * java --list-modules");
    assert!(run.stdout.contains("java.base") && run.warnings("calls from generated code").len() == 1);
}

#[test]
fn sanitized_programs_are_left_alone() {
    let shop = workshop();
    let source = "#include <stdlib.h>\nvoid *volatile kept;\nint main(void) { for (int i = 0; i < 9; i++) kept = malloc(9); return 7; }";
    std::fs::write(shop.path("leaks.c"), source).unwrap();
    for kind in ["address", "address -s -static-libasan", "leak", "thread", "thread -s -static-libtsan"] {
        let build = format!(
            "cc -fsanitize={kind} leaks.c -o leaks && ! ./leaks 2>&1 | grep -i fatal && echo works; true"
        );
        if shop.shell(&build) == "works\n" {
            check_left_alone(&shop, "./leaks", "sanitizer");
        } else {
            skip(&format!("-fsanitize={kind} does not work here"));
        }
    }
}

#[test]
fn a_seccomp_filter_kills_nothing_for_the_probes() {
    let shop = workshop();
    for flags in ["-O0", "-fno-plt", "-DBY_NUMBER -fcf-protection -Wl,-z,ibtplt"] {
        check_left_alone(shop.build("sandboxed", flags), "./sandboxed", "seccomp");
    }
    assert_eq!(calls(&shop, "env ./sandboxed echo inherited").stdout, "inherited\n");
}

#[test]
fn a_count_that_misses_calls_inside_libraries_is_marked() {
    let shop = workshop();
    shop.shell(
        "cc -O2 -shared -fPIC -DLIBRARY=1 library_calls.c -o libfirst.so
         cc -O2 -shared -fPIC -DLIBRARY=2 library_calls.c -o libsecond.so
         cc -O2 -shared -fPIC -DLIBRARY=3 library_calls.c -o late.so",
    );
    shop.build("library_calls", "-fPIC -rdynamic -L. -lfirst -lsecond -ldl -Wl,-rpath,'$ORIGIN'");
    let figures = |args: &str| {
        let run = calls(&shop, args);
        ["only_from_program", "through_table", "directly", "from_neighbour"].map(|name| {
            (row(&run, name)["count"].as_u64().unwrap(), row(&run, name)["may_miss_calls"] == true)
        })
    };
    assert_eq!(figures("./library_calls"), [(1, false), (1, true), (1, true), (1, true)]);
    for view in ["report --limit 99", "report --callers directly"] {
        let text = shop.text(view);
        let line = text.lines().find(|line| line.ends_with("directly")).unwrap();
        assert!(line.contains("≥1") && text.contains("inside libraries"), "{text}");
    }
    assert_eq!(figures("-m lib* ./library_calls"), [(1, false), (2, false), (2, false), (2, false)]);
    assert_eq!(figures("./library_calls ./late.so"), [(1, true); 4]);
    // A module that comes later is not taken for generated code.
    assert!(row(&shop.recorded(), "called_back")["self_s"].is_f64());
}
