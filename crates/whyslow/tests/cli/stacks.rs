//! Stacks are whole and right, however the program was built.

use whyslow_testkit::{Access, Recorded, Stack, skip};

use crate::workshop;

/// Every sample in `path[0]` must have all of `path`, and there must be some.
#[track_caller]
pub fn check_path(run: &Recorded, path: &[&str], context: &str) {
    let stacks: Vec<Stack> = run.stacks().filter(|stack| stack.has(&path[..1])).collect();
    assert!(!stacks.is_empty(), "{context}: no sample in {}", path[0]);
    let broken = stacks.iter().find(|stack| !stack.has(path) || stack.truncated);
    assert!(broken.is_none(), "{context}: {broken:?}");
}

#[test]
fn a_signal_that_comes_with_each_sample_takes_none() {
    let shop = workshop();
    shop.build("own_ticks", "-lrt");
    for access in Access::ALL {
        let run = shop.record(access, "./own_ticks");
        let share = run.share(|stack| stack.has(&["work", "main"]) && !stack.has(&["on_tick"]));
        assert!(share > 0.8, "{access:?}: {share}");
    }
}

#[test]
fn with_and_without_frame_pointers_and_tables() {
    let shop = workshop();
    let builds = [
        "-O0",
        "-fomit-frame-pointer",
        "-fno-omit-frame-pointer",
        "-O3 -fno-pie -no-pie",
        "-fno-asynchronous-unwind-tables",
        "-static",
    ];
    for flags in builds {
        if flags == "-static" && shop.shell("cc -print-file-name=libc.a").trim() == "libc.a" {
            return skip("the static C library is not installed");
        }
        shop.build("nested", flags);
        for access in [Access::Own, Access::NoPerf] {
            check_path(
                &shop.record(access, "./nested"),
                &["helper", "leaf", "middle", "outer", "main"],
                flags,
            );
        }
    }
}

#[test]
fn through_signal_handlers_the_vdso_and_the_plt() {
    let shop = workshop();
    shop.build("odd_frames", "");
    for access in Access::ALL {
        let run = shop.record(access, "./odd_frames");
        check_path(&run, &["in_handler", "interrupted", "main"], &format!("{access:?}"));
        assert!(
            run.share(|stack| stack.has(&["on_alternate_stack", "interrupted", "main"])) > 0.0,
            "{access:?}"
        );
        assert!(run.list("functions").iter().any(|row| row["module"] == "[vdso]"));
        let is_in_library = |stack: &Stack| {
            stack.names.iter().any(|name| name.contains("clock_gettime") || name.starts_with("sched_getcpu"))
        };
        let lost = run.stacks().find(|stack| {
            is_in_library(stack) && !stack.has(&["main"]) && !stack.has(&["on_alternate_stack"])
        });
        assert!(lost.is_none(), "{access:?}: {lost:?}");
    }
}

#[test]
fn a_buffer_that_was_never_touched_does_not_cut_the_stacks_in_the_kernel() {
    let shop = workshop();
    if !crate::doctor_allows(&shop, "", "system_wide") {
        return whyslow_testkit::skip("sampling the kernel needs root");
    }
    let run = shop
        .build("sparse_frame", "-fno-stack-clash-protection")
        .record(Access::Own, "--lookahead off ./sparse_frame");
    assert!(run.stacks().any(|stack| stack.has(&["vfs_read", "read_zeros", "main"])));
}

#[test]
fn deep_stacks_reach_main_and_never_the_wrong_caller() {
    let shop = workshop();
    shop.build("deep", "");
    for access in Access::ALL {
        let run = shop.record(access, "./deep 0.8");
        for deep in ["recurse", "big_frame"] {
            for (leaf, caller, other) in
                [("leaf_a", "caller_a", "caller_b"), ("leaf_b", "caller_b", "caller_a")]
            {
                assert!(
                    run.stacks().any(|stack| stack.has(&[leaf, deep, caller, "main"])),
                    "{access:?}: {leaf} under {deep}"
                );
                assert!(!run.stacks().any(|stack| stack.has(&[leaf, other])), "{access:?}");
            }
        }
        for stack in run.stacks().filter(|stack| stack.has(&["leaf_a", "recurse"])) {
            assert!(stack.truncated != stack.has(&["main"]));
            assert!(stack.truncated || stack.names.iter().filter(|name| **name == "recurse").count() == 2001);
        }
    }
}

#[test]
fn a_stack_that_cannot_be_completed_is_counted() {
    let shop = workshop();
    if !crate::doctor_allows(&shop, "", "perf_event") {
        return skip("only perf_event cuts stacks");
    }
    let run = shop.build("deep", "").record_with(&mut shop.whyslow("refuse=ptrace", "record ./deep 0.2"));
    let cut = run
        .stacks()
        .filter(|stack| stack.has(&["leaf_a"]) || stack.has(&["leaf_b"]))
        .inspect(|stack| assert!(stack.truncated))
        .count();
    assert!(cut > 0 && run.json["samples"]["truncated_stacks"].as_u64() >= Some(cut as u64));
    assert_eq!(run.warnings("cut short").len(), 1);
}
