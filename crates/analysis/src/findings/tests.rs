use whyslow_profile::{Counter, Interval, Profile, Thread, Wait};

use crate::test_profile::{profile, wait};
use crate::{Filter, Selection, overview};

/// Each finding's cause, function and percentage.
fn check(profile: &Profile, expected: &[(&str, Option<&str>, u32)]) {
    let filter = Filter::default();
    let list = overview(&Selection::new(profile, &filter), false).findings.list.unwrap();
    let gist = list.iter().map(|own| {
        (own.cause, own.place.as_ref().map(|place| place.function), (own.time_share * 100.0).round() as u32)
    });
    assert_eq!(Vec::from_iter(gist), expected);
}

/// What the first finding says.
fn words_of(profile: &Profile) -> String {
    let filter = Filter::default();
    let first = overview(&Selection::new(profile, &filter), false).findings.list.unwrap().remove(0);
    format!("{} {}", first.what, first.evidence.join(" "))
}

/// 400 ms of work, and then 600 ms in which the working thread waits.
fn working_then(reason: &str, stacks: &[(&str, u64)]) -> Profile {
    let mut profile = profile(stacks);
    (profile.totals.wall_ns, profile.run.cpus) = (1_000_000_000, 1);
    profile.waits = vec![wait(0, reason, 400..999)];
    profile
}

#[test]
fn a_parked_thread_is_not_blamed_for_a_busy_machine() {
    let with_helper = |reason: &str| {
        let mut profile = working_then(reason, &[("main", 400)]);
        profile.threads.push(Thread { id: 1, pid: 7, tid: 8, ..Thread::default() });
        profile.waits.push(wait(1, "events on file descriptors", 0..1000));
        profile
    };
    check(&with_helper("a free CPU"), &[("cpu-contention", None, 60)]);
    check(&with_helper("a lock or another thread"), &[("io-wait", None, 60)]);
}

#[test]
fn queueing_behind_whyslow_is_no_finding() {
    let mut profile = working_then("a free CPU", &[("main", 400)]);
    let counters = vec![Counter::ProgramUserNs.into(), Counter::RecorderNs.into()];
    let values = vec![400_000_000, 600_000_000];
    profile.intervals = vec![Interval { end_ns: 1_000_000_000, counters, values, ..Interval::default() }];
    check(&profile, &[]);
}

#[test]
fn a_wait_with_no_callers_goes_where_the_others_are() {
    let mut profile =
        working_then("", &[("main save libc.so:fsync", 1), ("libc.so:fsync", 1), ("main", 398)]);
    let [whole, cut] = [0, 1].map(|sample| profile.samples[sample].stack);
    profile.waits = vec![
        Wait { stack: whole, ..wait(0, "the disk (/log)", 400..500) },
        Wait { stack: cut, truncated: true, ..wait(0, "the disk (/log)", 500..1000) },
    ];
    check(&profile, &[("io-wait", Some("save"), 60)]);
}

#[test]
fn work_that_is_saved_saves_its_queueing_too() {
    let stacks = [("main parse libc.so:malloc", 300), ("main", 100)];
    check(
        &working_then("a free CPU", &stacks),
        &[("allocator", Some("parse"), 75), ("cpu-contention", None, 60)],
    );
    check(&working_then("a child process", &stacks), &[("allocator", Some("parse"), 30)]);
}

#[test]
fn a_cost_that_is_spread_out_is_pinned_on_no_function() {
    let mut stacks =
        Vec::from_iter(["a", "b", "c", "d"].map(|name| (format!("main {name} libc.so:malloc"), 95)));
    stacks.push(("main parse libc.so:malloc".into(), 120));
    let profile = profile(&Vec::from_iter(stacks.iter().map(|(stack, ms)| (stack.as_str(), *ms))));
    check(&profile, &[("allocator", None, 100)]);
    assert!(words_of(&profile).contains("the largest part, 24%, is from parse."));
}

#[test]
fn a_function_is_blamed_for_the_system_call_that_it_makes() {
    let call = |function: &str, name: &str| {
        format!("main {function} libc.so:{name} [kernel]:do_syscall_64 [kernel]:__x64_sys_{name}")
    };
    let profile = profile(&[
        (&call("wait", "epoll_wait"), 200),
        (&call("reply", "sendto"), 150),
        (&call("notify", "sendto"), 130),
        ("main wait libc.so:epoll_wait", 20),
        ("main", 500),
    ]);
    check(&profile, &[("syscalls", Some("wait"), 50)]);
    let words = words_of(&profile);
    assert!(
        words.contains("(epoll_wait) The kernel spent 0.48 s in system calls, 0.20 s of it in epoll_wait."),
        "{words}"
    );
    assert!(words.contains("44% of the cost is from this function."), "{words}");
}

#[test]
fn catching_up_after_an_unfair_lock_is_no_serial_section() {
    let mut profile = profile(&[("main work libc.so:pthread_mutex_lock", 1), ("main work", 1039)]);
    (profile.totals.wall_ns, profile.totals.user_ns, profile.run.cpus) =
        (980_000_000, Some(1_040_000_000), 2);
    profile.threads.push(Thread { id: 1, pid: 7, tid: 8, ..Thread::default() });
    // The threads work together for 60 ms. The second then waits until the first has ended, at 520 ms.
    for (index, sample) in profile.samples.iter_mut().enumerate().skip(520) {
        let start_ms = if index < 580 { 520 } else { 60 };
        (sample.thread, sample.time_ns) = (1, sample.time_ns - start_ms * 1_000_000);
    }
    profile.samples.sort_by_key(|sample| sample.time_ns);
    let stack = profile.samples[0].stack;
    profile.waits = vec![
        Wait { stack, ..wait(0, "a lock or another thread", 1..2) },
        Wait { stack, ..wait(1, "a lock or another thread", 100..520) },
    ];
    check(&profile, &[("lock-wait", Some("work"), 43)]);
}

#[test]
fn calls_that_mostly_move_bytes_are_not_small() {
    let reading = |work: &str| {
        let call =
            format!("main load libc.so:read [kernel]:do_syscall_64 [kernel]:__x64_sys_read [kernel]:{work}");
        profile(&[(&call, 280), ("main load libc.so:read", 20), ("main", 700)])
    };
    check(&reading("filemap_read"), &[("syscalls", Some("load"), 30)]);
    check(&reading("_copy_to_iter"), &[]);
}
