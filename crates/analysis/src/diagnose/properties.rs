//! What holds for the account and the findings of any profile: stored ones, those with their sources at odds, and
//! made-up ones with many threads.

use std::fs;

use fastrand::Rng;
use whyslow_profile::{CoreCounts, Counted, CountedNode, Profile, Sample, StackId, Thread, Wait};

use crate::test_profile::{profile, wait};
use crate::{AccountNode, Filter, Node, Overview, Selection, overview};

const MS: u64 = 1_000_000;
/// For rounding.
const SLACK: f64 = 1e-6;

fn check_sums(node: &AccountNode, about: &str) {
    let sum: f64 = node.children.iter().map(|child| child.share).sum();
    assert!(
        node.share >= 0.0 && (node.children.is_empty() || (sum - node.share).abs() < SLACK),
        "{about}: {node:?}"
    );
    node.children.iter().for_each(|child| check_sums(child, about));
}

fn share_at(node: &AccountNode, path: &[&str]) -> f64 {
    let found =
        path.iter().try_fold(node, |node, name| node.children.iter().find(|child| child.name == *name));
    found.map_or(0.0, |node| node.share)
}

/// The account says what the report's first lines do.
fn check_account(report: &Overview, about: &str) {
    let Some(account) = &report.account else { return };
    check_sums(account, about);
    if let Some([user, kernel, waiting]) = report.summary.wall_split() {
        let states = ["user", "kernel", "runnable", "blocked"].map(|state| share_at(account, &[state]));
        let errors = [states[0] - user, states[1] - kernel, states[2] + states[3] - waiting];
        assert!(
            errors.iter().all(|error| error.abs() < 1e-3),
            "{about}: {states:?}, {:?}",
            [user, kernel, waiting]
        );
    }
    // With more threads, the top-down line is of CPU time and the account of wall time.
    let sampled = share_at(account, &["user"]) - share_at(account, &["user", "[unsampled]"]);
    if let Some(run) = report.breakdowns.best().filter(|_| report.threads.len() == 1 && sampled > 0.1) {
        for node in Node::children(None) {
            let share = share_at(account, &["user", node.key()]) / sampled;
            assert!(
                (share - run.share(node)).abs() < 0.05,
                "{about}: {node:?} has {share}, not {}",
                run.share(node)
            );
        }
    }
}

/// From the samples and the waits themselves.
fn time_under(selection: &Selection, report: &Overview, function: &str) -> f64 {
    let is_under = |stack: StackId| {
        selection.locations(stack).flatten().any(|frame| selection.place(frame).function == function)
    };
    let sampled: u64 =
        selection.stacks.iter().filter(|((stack, _), _)| is_under(*stack)).map(|(_, ns)| ns).sum();
    let waited: u64 = selection.waits().filter(|(wait, _)| is_under(wait.stack)).map(|(_, ns)| ns).sum();
    crate::share(sampled, selection.total_ns) * (report.summary.user_ns + report.summary.system_ns) as f64
        + waited as f64
}

/// Returns the number of findings.
fn check(profile: &Profile, filter: &Filter, about: &str) -> usize {
    let selection = Selection::new(profile, filter);
    let report = overview(&selection, false);
    check_account(&report, about);
    let range = filter.time_ns.clone().unwrap_or(0..profile.totals.wall_ns);
    for thread in report.threads.iter().filter(|_| report.summary.weighs_time) {
        assert!(thread.cpu_ns <= range.end - range.start, "{about}: {thread:?} in {range:?}");
    }
    let findings =
        Vec::from_iter(report.findings.list.iter().flatten().filter(|finding| finding.share_of.is_none()));
    assert!(
        findings.iter().map(|finding| finding.time_share).sum::<f64>() <= 1.0 + SLACK,
        "{about}: {findings:#?}"
    );
    for finding in findings.iter().filter(|_| selection.has_all_code() && report.summary.weighs_time) {
        let most_ns =
            finding.place.as_ref().map_or(f64::MAX, |place| time_under(&selection, &report, place.function));
        assert!(
            finding.time_share * report.summary.wall_ns as f64 <= most_ns * 1.001,
            "{about}: {most_ns} for {finding:#?}"
        );
    }
    if let Some((verdict, run)) = report.findings.verdict.as_ref().zip(report.breakdowns.best()) {
        let stalled = [Node::Frontend, Node::BadSpeculation, Node::Backend]
            .map(|node| run.share(node))
            .iter()
            .sum::<f64>();
        let is_smooth = stalled <= 0.3 + SLACK && run.bottleneck().is_empty();
        assert!(is_smooth || !verdict.contains("Nothing stalls"), "{about}: {verdict}");
        let quoted = format!("stalls take {:.0}%", stalled * 100.0);
        assert!(!verdict.contains("stalls take") || verdict.contains(&quoted), "{about}: {verdict}");
    }
    findings.len()
}

/// The whole, a long and a short range, and some of the code.
fn check_parts(profile: &Profile, rng: &mut Rng, about: &str) -> usize {
    let mut range = |most_ns: u64| {
        let start_ns = rng.u64(..=profile.totals.wall_ns);
        Filter { time_ns: Some(start_ns..start_ns + rng.u64(..=most_ns)), ..Filter::default() }
    };
    let by_name = Filter { names: vec!["a".into()], ..Filter::default() };
    let filters = [Filter::default(), range(profile.totals.wall_ns), range(50 * MS), by_name];
    filters.iter().map(|filter| check(profile, filter, &format!("{about}, {filter:?}"))).sum()
}

fn stored() -> Vec<(String, Profile)> {
    let folders =
        ["causes", "profiles"].map(|name| format!("{}/../whyslow/tests/{name}", env!("CARGO_MANIFEST_DIR")));
    let mut paths = Vec::from_iter(
        folders.iter().flat_map(|folder| fs::read_dir(folder).unwrap()).map(|entry| entry.unwrap().path()),
    );
    paths.sort();
    let read = |path: &std::path::PathBuf| {
        Some((path.display().to_string(), whyslow_profile::read(&fs::read(path).ok()?[..]).ok()?))
    };
    paths.iter().filter_map(read).collect()
}

#[test]
fn stored_profiles_add_up() {
    let mut rng = Rng::with_seed(1);
    let findings: usize = stored().iter().map(|(name, profile)| check_parts(profile, &mut rng, name)).sum();
    assert!(findings >= 60, "{findings}");
}

/// Wrong timings, a model that blames the wrong instructions, cut stacks, and counters that disagree with it all.
fn distort(profile: &mut Profile, rng: &mut Rng) {
    let (speed, locations) = (4f64.powf(2.0 * rng.f64() - 1.0), profile.locations.len() as u32);
    for burst in &mut profile.bursts {
        burst.rate = burst.rate.map(|rate| rate * speed * (0.5 + rng.f64())).filter(|_| rng.u8(..8) > 0);
        for instruction in burst.modelled.iter_mut().flat_map(|modelled| &mut modelled.instructions) {
            instruction.location = if rng.u8(..4) == 0 { rng.u32(..locations) } else { instruction.location };
            instruction
                .stalls
                .iter_mut()
                .for_each(|stall| stall.cycles = stall.cycles.saturating_mul(rng.u32(1..20)));
        }
    }
    profile.samples.iter_mut().for_each(|sample| sample.truncated |= rng.u8(..8) == 0);
    let shares = ["frontend_bound", "bad_speculation", "backend_bound", "retiring"]
        .map(|name| (name, rng.f64().powi(3)));
    let all: f64 = shares.iter().map(|(_, share)| share).sum();
    let nodes = shares.map(|(name, share)| CountedNode {
        name: name.into(),
        share: share / all,
        ..CountedNode::default()
    });
    let core = CoreCounts { cpu_ns: 1, nodes: nodes.into(), ..CoreCounts::default() };
    profile.counted = rng.bool().then(|| Counted { cores: vec![core] });
}

#[test]
fn sources_that_are_at_odds_make_no_time() {
    let (mut findings, all) = (0, stored());
    for (seed, (name, profile)) in (0..).zip(all.iter().chain(&all)) {
        let (mut profile, mut rng) = (profile.clone(), Rng::with_seed(seed));
        distort(&mut profile, &mut rng);
        findings += check_parts(&profile, &mut rng, &format!("{name} with seed {seed}"));
    }
    assert!(findings >= 60, "{findings}");
}

/// Threads that take turns at running, queueing and waiting, at random.
fn made_up(rng: &mut Rng) -> Profile {
    let stacks = [
        "main parse",
        "main parse libc.so:malloc",
        "main load libc.so:memcpy",
        "main load libz.so:inflate libc.so:memcpy",
        "main save libc.so:write [kernel]:do_syscall_64 [kernel]:sys_write",
        "main load [kernel]:page_fault",
        "libc.so:malloc",
        "main save libc.so:fsync",
        "main parse libc.so:pthread_mutex_lock",
    ];
    let reasons = ["a free CPU", "the disk (/log)", "a lock or another thread", "a timer", "a child process"];
    let mut profile = profile(&stacks.map(|stack| (stack, 1)));
    let kinds = std::mem::take(&mut profile.samples);
    let (threads, wall_ms, period_ms) = (rng.u32(1..6), rng.u64(100..1500), [1, 1, 4, 30][rng.usize(..4)]);
    (profile.totals.wall_ns, profile.totals.waits_measured, profile.run.cpus) =
        (wall_ms * MS, true, rng.u32(1..9));
    profile.threads =
        (0..threads).map(|id| Thread { id, pid: 7, tid: 7 + id as i32, ..Thread::default() }).collect();
    for thread in 0..threads {
        let mut start_ms = 0;
        while start_ms < wall_ms {
            let (end_ms, kind) = (wall_ms.min(start_ms + rng.u64(1..400)), kinds[rng.usize(..kinds.len())]);
            let truncated = kind.stack == kinds[6].stack;
            if rng.bool() {
                let sample =
                    |ms| Sample { thread, time_ns: ms * MS, weight_ns: period_ms * MS, truncated, ..kind };
                profile.samples.extend((start_ms..end_ms).step_by(period_ms as usize).map(sample));
            } else {
                let reason = reasons[rng.usize(..reasons.len())];
                let stack = if reason == reasons[0] { 0 } else { kind.stack };
                profile.waits.push(Wait { stack, truncated, ..wait(thread, reason, start_ms..end_ms) });
            }
            start_ms = end_ms;
        }
    }
    profile
}

#[test]
fn any_mix_of_threads_adds_up() {
    let check_seed = |seed| {
        let mut rng = Rng::with_seed(seed);
        check_parts(&made_up(&mut rng), &mut rng, &format!("seed {seed}"))
    };
    assert!((0..1000).map(check_seed).sum::<usize>() >= 1000);
}
