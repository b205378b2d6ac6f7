//! A plain run, `stat` and `--mem` on each machine, as root and as an ordinary user.

use whyslow_analysis::Node;
use whyslow_pmu::{Label, Request, Times};
use whyslow_profile::MemoryLevel;
use whyslow_testkit::simulated::Ibs;

use super::*;
use crate::counting::{self, Job, Target};

const LEVEL_1: [Node; 4] = [Node::Frontend, Node::BadSpeculation, Node::Backend, Node::Retiring];

fn each_computer() -> impl Iterator<Item = (String, Computer)> {
    let both = |computer: Computer| {
        [(computer.name.into(), computer.clone()), (format!("{}, user", computer.name), computer.as_user())]
    };
    Computer::all().into_iter().flat_map(both)
}

/// Zen 3 has no events for slots, nor for the cycles that its back end stalls.
fn has_tree(computer: &Computer) -> bool {
    computer.name != "Zen 3"
}

/// In points, the furthest that a node of level 1 is from the truth.
fn tree_error(planted: &Planted, parts: [f64; 3], share: impl Fn(Node) -> f64) -> f64 {
    let truth =
        |node: usize| (0..3).map(|index| parts[index] * planted.function(index).shares()[node]).sum::<f64>();
    (0..4).map(|node| 100.0 * (share(LEVEL_1[node]) - truth(node)).abs()).fold(0.0, f64::max)
}

#[test]
fn a_plain_run_finds_what_was_planted() {
    let planted = Planted::new();
    let setting =
        |name: &str, usual: u64| std::env::var(name).map_or(usual, |number| number.parse().unwrap());
    let (seeds, ms) = (setting("SIMULATED_SEEDS", 2), setting("SIMULATED_MS", 4000));
    let mut wrong = Vec::new();
    for (name, computer) in each_computer() {
        let mut worst = [0f64; 3];
        for seed in 1..=seeds {
            let recorded = planted.record(&computer, &Setup { seed, ms, ..Setup::default() });
            let (findings, warnings, parts) = (recorded.findings(), recorded.warnings(), recorded.parts);
            let (whole, has_own_tree, has_ipc) = recorded.report(|overview| {
                let hottest = overview.breakdowns_of(&overview.functions[0]);
                (overview.breakdowns.counted, hottest.counted.is_some(), overview.ipc().counted.is_some())
            });
            let error = |cause, function, lost: f64| {
                (recorded.share_of(cause, function).unwrap_or(0.0) - 100.0 * lost).abs()
            };
            let errors = [
                whole.map_or(0.0, |tree| tree_error(&planted, parts, |node| tree.share(node))),
                error("branch-mispredict", BRANCHY, parts[0] * planted.function(0).mispredicts),
                error("memory-latency", MISSING, parts[1] * planted.function(1).memory),
            ];
            worst = [0, 1, 2].map(|index| worst[index].max(errors[index]));
            // The assembly of `places` has no lines.
            let is_quiet = warnings.iter().all(|warning| warning.contains("no line numbers"));
            let has_trees = [whole.is_some(), has_own_tree] == [has_tree(&computer); 2];
            if !(has_trees
                && has_ipc
                && is_quiet
                && findings.len() == 2
                && errors.iter().all(|error| *error <= 10.0))
            {
                wrong.push(format!(
                    "{name}, seed {seed}: trees {has_trees}, {errors:.1?} {findings:.1?} {warnings:?}"
                ));
            }
        }
        println!("{name}: level 1, the mispredict and the miss are at worst {worst:.1?} points off");
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn stat_counts_level_1() {
    let planted = Planted::new();
    for (name, computer) in each_computer() {
        let (machine, kernel) = (Machine::read(&computer.files()), Simulation::new(&computer));
        let catalog = Catalog::builtin(&machine);
        let mut access = Access::in_user_mode(&kernel, Encoder::new(&machine, &catalog));
        access.user_only = !computer.is_root;
        let usual_events = ["cycles", "instructions", "branches", "branch-misses"].map(String::from).into();
        let request =
            Request { level: 2, usual_events, usual_groups: vec!["Summary".into()], ..Request::default() };
        let plan = access.plan(&request, &Job::new(Target::Command, Vec::new())).unwrap();
        let totals = counting::Totals::start(&access, &plan, PID);
        kernel.run(PID, &planted.program(&computer, &Setup::default()));
        let run = totals.finish(&plan, Label::default(), Times::default(), None);
        let is_counted = |count: &whyslow_pmu::Count| count.value.is_ok() || !count.is_asked;
        assert!(run.counts.iter().all(is_counted) && run.counts.len() >= 4, "{name}: {:?}", run.counts);
        assert!(
            run.warnings.iter().all(|warning| warning.contains("--per-core")),
            "{name}: {:?}",
            run.warnings
        );
        assert_eq!(plan.has_tree(), has_tree(&computer), "{name}");
        for pmu in machine.cores().filter(|_| plan.has_tree()) {
            let share = |node: Node| {
                let of = |key: &str| run.share(machine.is_hybrid().then_some(&pmu.name), key);
                of(node.key()).or(of(&node.key().replace("bound", "stalled_cycles"))).expect(&name)
            };
            let error = tree_error(&planted, [0.35, 0.4, 0.25], share);
            println!("{name}, {}: level 1 is {error:.1} points off", pmu.name);
            assert!(error <= 10.0, "{name}: {error}");
        }
    }
}

#[test]
fn mem_samples_loads_or_says_why_not() {
    let planted = Planted::new();
    for (name, computer) in each_computer() {
        let recorded =
            planted.try_to_record(&computer, &Setup { ms: 4000, ..Setup::events("").with_memory() });
        let why = match computer.ibs {
            Some(Ibs::Unfiltered) if !computer.is_root => "needs root",
            None if computer.is_guest || computer.model() != "Intel" => "does not offer",
            _ => "",
        };
        let recorded = match recorded {
            Ok(recorded) if why.is_empty() => recorded,
            Ok(_) => panic!("{name} cannot sample loads"),
            Err(error) => {
                assert!(!why.is_empty() && error.to_string().contains(why), "{name}: {error}");
                continue;
            }
        };
        let loads =
            recorded.profile.event_samples.iter().filter_map(|sample| Some((sample.skid, sample.access()?)));
        let far = Vec::from_iter(loads.filter(|(_, access)| access.level() == MemoryLevel::Memory));
        assert!(far.len() >= 5 && far.iter().all(|(skid, _)| *skid == Skid::None), "{name}: {}", far.len());
        assert_eq!(recorded.profile.warnings, [""; 0], "{name}");
        assert!(recorded.share_of("memory-latency", MISSING).is_some(), "{name}: {:?}", recorded.findings());
    }
}
