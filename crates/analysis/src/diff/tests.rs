use whyslow_profile::{CallPath, CoreCounts, Counted, CountedNode, Probes, Profile, RegionInstance};

use super::*;
use crate::{Filter, Node};

fn run(stacks: &[(&str, u64)]) -> Profile {
    let mut profile = crate::test_profile::profile(stacks);
    (profile.totals.exit_code, profile.totals.finished, profile.run.cpus) = (Some(0), true, 4);
    profile
}

fn with_diff<T>(before: &Profile, after: &Profile, look: impl Fn(&Diff) -> T) -> T {
    let filter = Filter::default();
    look(&diff(&Selection::new(before, &filter), &Selection::new(after, &filter)).unwrap())
}

fn changed(before: &[(&str, u64)], after: &[(&str, u64)]) -> Vec<String> {
    with_diff(&run(before), &run(after), |diff| diff.changed().map(|row| row.name.to_string()).collect())
}

#[test]
fn only_the_doubled_function_is_named_though_every_share_moved() {
    let before = [("main a", 500), ("main b.isra.0", 500), ("main c", 500), ("main rare", 2)];
    assert_eq!(changed(&before, &[("c", 530), ("new:b.isra.7", 480), ("a", 1000), ("rare", 9)]), ["a"]);
}

#[test]
fn a_slower_machine_changes_no_function_but_a_slower_build_changes_all() {
    let all = |ms| [("a", ms), ("b", ms), ("c", ms)];
    assert_eq!(changed(&all(2000), &all(2700)), [""; 0]);
    assert_eq!(changed(&all(2000), &all(6000)), ["a", "b", "c"]);
}

#[test]
fn code_without_names_is_not_matched_by_address() {
    assert_eq!(changed(&[("app+0x10", 500)], &[("app+0x90", 500)]), [""; 0]);
    assert_eq!(changed(&[("app+0x10", 500)], &[("app+0x90", 1500)]), ["[unnamed code in app]"]);
}

#[test]
fn vectorizing_that_lowers_ipc_is_a_gain_and_the_parts_add_up() {
    let counted = |ms: u64, instructions: f64, memory: f64| {
        let shares = [
            ("frontend_bound", 0.0),
            ("bad_speculation", 0.0),
            ("backend_bound", memory),
            ("memory_bound", memory),
            ("retiring", 1.0 - memory),
        ];
        let nodes =
            shares.map(|(name, share)| CountedNode { name: name.into(), share, ..Default::default() });
        let core = CoreCounts {
            cpu_ns: ms * 1_000_000,
            instructions: Some(instructions),
            cycles: Some(ms as f64 * 3e6),
            nodes: nodes.into(),
            ..CoreCounts::default()
        };
        Profile { counted: Some(Counted { cores: vec![core] }), ..run(&[("sum", ms)]) }
    };
    let mut after = counted(500, 1.5e9, 0.5);
    after.totals.wall_ns += 100_000_000;
    with_diff(&counted(1000, 9e9, 0.25), &after, |diff| {
        assert_eq!(diff.verdict, Verdict::Faster);
        let part = |factor| diff.parts.iter().find(|part| part.factor == factor).unwrap().change_ns.round();
        assert!(part(Factor::Instructions) < -1e9 && part(Factor::Ipc) > 5e8);
        assert_eq!([part(Factor::Clock), part(Factor::Waiting)], [0.0, 1e8]);
        assert!((diff.parts.iter().map(|part| part.change_ns).sum::<f64>() + 4e8).abs() < 1.0);
        let nodes = &diff.topdown.as_ref().unwrap().nodes;
        let trend = |node| nodes.iter().find(|shift| shift.node == node).unwrap().trend;
        assert_eq!([trend(Node::Memory), trend(Node::Retiring)], [Trend::Steady, Trend::Shrank]);
    });
}

#[test]
fn a_longer_look_at_the_same_server_is_no_change() {
    let attached = |ms| {
        let mut profile = run(&[("serve", ms)]);
        profile.run.set_target(whyslow_profile::Target::Processes);
        profile
    };
    with_diff(&attached(1000), &attached(3000), |diff| {
        assert_eq!(
            (diff.basis, diff.verdict, diff.changed().count()),
            (Basis::CpuTime, Verdict::NoDifference, 0)
        );
    });
}

#[test]
fn stacks_have_a_weight_on_each_side() {
    let (before, after) = (run(&[("main a", 3), ("main b", 1)]), run(&[("main c", 2), ("main a.part.0", 5)]));
    let filter = Filter::default();
    let stacks = stack_changes(&Selection::new(&before, &filter), &Selection::new(&after, &filter));
    let line = |stack: &StackChange| {
        let caller = stack.caller.map_or("", |caller| &stacks[caller].name);
        format!("{caller};{} {} {}", stack.name, stack.before_ns / 1e6, stack.after_ns / 1e6)
    };
    assert_eq!(
        stacks.iter().map(line).collect::<Vec<_>>(),
        [";main 0 0", "main;a 3 5", "main;b 1 0", "main;c 0 2"]
    );
}

#[test]
fn probes_have_no_sampling_noise_but_their_cost_is_uncertain() {
    let probed = |ms: u64, count: u64| {
        // The stacks are parse, and then tiny.
        let mut profile = run(&[("parse", 1), ("tiny", 1)]);
        profile.samples.iter_mut().for_each(|sample| sample.weight_ns = ms * 1_000_000);
        let path = |(stack, probe_ns)| CallPath { stack, count, probe_ns, ..CallPath::default() };
        profile.call_paths = [(1, 1000), (2, 500_000_000)].map(path).into();
        Profile { probes: Some(Probes::default()), ..profile }
    };
    with_diff(&probed(100, 5), &probed(200, 10), |diff| {
        assert_eq!(
            Vec::from_iter(diff.changed().map(|row| (&*row.name, row.calls))),
            [("parse", Some([5, 10]))]
        );
        assert_eq!(diff.warnings, [""; 0]);
    });
}

/// A run of one second that is all instances of a region.
fn with_instances(count: u64) -> Profile {
    let length_ns = 1_000_000_000 / count;
    let instance = |index| RegionInstance { region: 0, tid: 7, start_ns: index * length_ns, length_ns };
    Profile {
        regions: vec!["query".into()],
        instances: (0..count).map(instance).collect(),
        ..run(&[("main serve", 1000)])
    }
}

#[test]
fn runs_that_did_different_numbers_of_a_region_are_compared_for_each_one() {
    with_diff(&with_instances(100), &with_instances(800), |diff| {
        assert_eq!((diff.basis, diff.verdict, diff.ratio()), (Basis::Work, Verdict::Faster, Some(0.125)));
        assert_eq!((diff.units[0].name, diff.units[0].counts), ("query", [100.0, 800.0]));
        assert_eq!(Vec::from_iter(diff.changed().map(|row| [row.before_ns, row.after_ns])), [[8e9, 1e9]]);
        assert!((diff.parts.iter().map(|part| part.change_ns).sum::<f64>() + 7e9).abs() < 1.0);
    });
    with_diff(&with_instances(100), &with_instances(100), |diff| {
        assert_eq!((diff.basis, diff.units.len()), (Basis::WallTime, 0))
    });
}

/// Probes have counted the calls of `parse`, which is the last function of `stack`.
fn with_calls(stack: &str, ms: u64, count: u64) -> Profile {
    let profile = run(&[(stack, ms)]);
    let call_paths = vec![CallPath { stack: profile.stacks.len() as u32, count, ..CallPath::default() }];
    Profile { probes: Some(Probes::default()), call_paths, ..profile }
}

#[test]
fn a_harness_is_compared_for_each_call_or_not_at_all() {
    const STACK: &str = "testing.(*B).runN BenchmarkParse parse";
    with_diff(&with_calls(STACK, 1200, 10), &with_calls(STACK, 1000, 100), |diff| {
        assert_eq!(
            (diff.basis, diff.time_ns, diff.units[0].kind),
            (Basis::Work, [12e9, 1e9], UnitKind::Call)
        );
    });
    with_diff(&run(&[(STACK, 1200)]), &run(&[(STACK, 900)]), |diff| {
        assert_eq!(diff.verdict, Verdict::Unknown)
    });
}

#[test]
fn without_a_harness_fewer_calls_are_a_gain() {
    with_diff(&with_calls("main parse", 1000, 100), &with_calls("main parse", 100, 10), |diff| {
        assert_eq!(
            (diff.basis, diff.verdict, diff.units[0].counts),
            (Basis::WallTime, Verdict::Faster, [100.0, 10.0])
        );
    });
}
