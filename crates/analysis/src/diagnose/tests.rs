use whyslow_profile::{Counter, Interval, Profile, Thread, Wait};

use crate::test_profile::{profile, wait};
use crate::{Filter, Finding, Selection, overview};

fn with_findings<T>(profile: &Profile, look: impl FnOnce(Vec<Finding>) -> T) -> T {
    look(overview(&Selection::new(profile, &Filter::default()), false).findings.list.unwrap())
}

/// Each finding's cause, function and percentage.
fn check(profile: &Profile, expected: &[(&str, Option<&str>, u32)]) {
    with_findings(profile, |list| {
        let gist = list.iter().map(|finding| {
            (
                finding.cause.id(),
                finding.place.as_ref().map(|place| place.function),
                (finding.time_share * 100.0).round() as u32,
            )
        });
        assert_eq!(Vec::from_iter(gist), expected);
    })
}

/// What the first finding says.
fn words_of(profile: &Profile) -> String {
    with_findings(profile, |list| format!("{} {}", list[0].what, list[0].evidence.join(" ")))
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
fn time_from_cut_stacks_goes_to_no_caller() {
    let mut profile =
        working_then("", &[("main save libc.so:fsync", 1), ("libc.so:fsync", 1), ("main", 398)]);
    let [whole, cut] = [0, 1].map(|sample| profile.samples[sample].stack);
    profile.waits = vec![
        Wait { stack: whole, ..wait(0, "the disk (/log)", 400..500) },
        Wait { stack: cut, truncated: true, ..wait(0, "the disk (/log)", 500..1000) },
    ];
    check(&profile, &[("io-wait", None, 60)]);
    assert!(words_of(&profile).contains("of the others, most come from save."));
    (profile.waits[0].truncated, profile.waits[1].truncated) = (true, false);
    (profile.waits[0].stack, profile.waits[1].stack) = (cut, whole);
    check(&profile, &[("io-wait", Some("save"), 50)]);
    assert!(words_of(&profile).contains("Another 0.10 s of this kind is left out"));
}

#[test]
fn work_that_is_saved_saves_its_queueing_too() {
    let stacks = [("main parse libc.so:malloc", 300), ("main", 100)];
    check(
        &working_then("a free CPU", &stacks),
        &[("cpu-contention", None, 60), ("allocator", Some("parse"), 30)],
    );
    let speedup = |reason| {
        with_findings(&working_then(reason, &stacks), |list| {
            list.last().unwrap().speedup.unwrap().likely.round()
        })
    };
    assert_eq!(["a free CPU", "a child process"].map(speedup), [3.0, 1.0]);
    check(&working_then("a child process", &stacks), &[("allocator", Some("parse"), 30)]);
}

#[test]
fn a_cost_that_is_spread_out_has_the_caller_that_its_parts_share() {
    let mut stacks =
        Vec::from_iter(["a", "b", "c", "d"].map(|name| (format!("main {name} libc.so:malloc"), 95)));
    stacks.push(("main parse libc.so:malloc".into(), 120));
    let profile = profile(&Vec::from_iter(stacks.iter().map(|(stack, ms)| (stack.as_str(), *ms))));
    check(&profile, &[("allocator", Some("main"), 100)]);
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
        ("main reply libc.so:sendto", 10),
        ("main notify libc.so:sendto", 10),
        ("main", 480),
    ]);
    check(
        &profile,
        &[("syscalls", Some("wait"), 22), ("syscalls", Some("reply"), 16), ("syscalls", Some("notify"), 14)],
    );
    let words = words_of(&profile);
    assert!(words.contains("(epoll_wait) The kernel spent 0.20 s in system calls"), "{words}");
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
    check(&profile, &[("lock-wait", Some("work"), 23)]);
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

/// Gives each function of the program a line in the file that its name starts with.
fn with_lines(stacks: &[(&str, u64)]) -> Profile {
    let mut profile = profile(stacks);
    let files = [
        ("std", "/rustc/1/library/a.rs"),
        ("dep", "/home/.cargo/registry/dep/lib.rs"),
        ("", "/home/main.rs"),
    ];
    profile.files = files.map(|(_, path)| path.into()).into();
    for frame in profile.frames.iter_mut().flatten() {
        let function = &profile.functions[frame.function as usize];
        let file = files.iter().position(|(start, _)| function.name.starts_with(start));
        (frame.file, frame.line) = (file.filter(|_| function.module == 0).map(|file| file as u32), 1);
    }
    profile
}

#[test]
fn a_finding_has_the_users_place_and_the_innermost_outside_the_standard_library() {
    let places = |stacks: &[(&str, u64)]| {
        with_findings(&with_lines(stacks), |list| {
            let names = |finding: &Finding| {
                let innermost = finding.innermost.as_ref().map_or("", |innermost| innermost.place.function);
                format!(
                    "{} {innermost} {:.1}",
                    finding.place.as_ref().map_or("", |place| place.function),
                    finding.time_share
                )
            };
            list.iter().map(names).collect::<Vec<_>>()
        })
    };
    assert_eq!(
        places(&[("main load dep_parse dep_token std_grow libc.so:malloc", 100)]),
        ["load dep_token 1.0"]
    );
    assert_eq!(places(&[("main load libz.so:inflate libc.so:memcpy", 100)]), ["load inflate 1.0"]);
    let many = |shape: &str| Vec::from_iter((0..10).map(|index| shape.replace('#', &index.to_string())));
    let evenly = |shape: &str| places(&Vec::from_iter(many(shape).iter().map(|stack| (stack.as_str(), 10))));
    assert_eq!(evenly("main run load# dep_token libc.so:malloc"), ["run dep_token 1.0"]);
    assert_eq!(evenly("main load dep_parse dep_rule# libc.so:malloc"), ["load dep_parse 1.0"]);
    assert_eq!(evenly("load# libc.so:malloc"), ["  1.0"]);
}

#[test]
fn a_step_that_runs_alone_has_its_wall_time() {
    // 200 ms of copying alone, and then four processes for 200 ms.
    let mut profile = profile(&[("main load libc.so:memcpy", 200), ("main work", 800)]);
    (profile.totals.wall_ns, profile.run.cpus) = (400_000_000, 4);
    profile.threads.extend((1..4).map(|id| Thread {
        id,
        pid: 7 + id as i32,
        tid: 7 + id as i32,
        ..Thread::default()
    }));
    for (index, sample) in (0..).zip(&mut profile.samples[200..]) {
        (sample.thread, sample.time_ns) = (index % 4, (200 + u64::from(index) / 4) * 1_000_000);
    }
    check(&profile, &[("copying", Some("load"), 50)]);
    assert!(words_of(&profile).contains("only 20% of the CPU time"));
}
