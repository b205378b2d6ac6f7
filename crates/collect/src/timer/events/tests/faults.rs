//! An event that misbehaves is left out with a reason, and spoils nothing else.

use super::*;

fn sapphire_rapids() -> Computer {
    Computer::named("Sapphire Rapids")
}

fn assert_one_warning(recorded: &Recorded, words: &str) {
    assert!(
        matches!(&recorded.profile.warnings[..], [only] if only.contains(words)),
        "{:?}",
        recorded.profile.warnings
    );
}

#[test]
fn an_event_that_counts_too_fast_gives_no_finding() {
    let computer = Computer { is_wild: |code| code == 0xc5, ..sapphire_rapids() };
    let recorded = Planted::new().record(&computer, &Setup::default());
    assert_one_warning(&recorded, "Left out: branch-misses:u counted faster than");
    assert!(
        recorded.skids("branch-misses").is_empty()
            && recorded.share_of("branch-mispredict", BRANCHY).is_none()
    );
    assert!(recorded.share_of("memory-latency", MISSING).is_some());
}

#[test]
fn counters_that_cannot_interrupt_still_give_the_totals() {
    let planted = Planted::new();
    let recorded = planted.record(&Computer { is_mute: |_| true, ..sapphire_rapids() }, &Setup::default());
    assert_one_warning(&recorded, "cannot interrupt");
    assert!(recorded.report(|overview| overview.breakdowns.counted.is_some()));
    let recorded =
        planted.record(&Computer { is_mute: |code| code == 0x2a4, ..sapphire_rapids() }, &Setup::default());
    assert_one_warning(&recorded, "BACKEND_BOUND_SLOTS counted many periods and took no sample");
    assert!(recorded.report(|overview| overview.breakdowns_of(&overview.functions[0]).counted.is_none()));
}

#[test]
fn events_that_a_hypervisor_filters_give_no_tree_and_take_no_turns() {
    let planted = Planted::new();
    let guest = Computer {
        is_dead: |code| !matches!(code, 0x3c | 0xc0 | 0xc4 | 0xc5),
        ..Computer::named("KVM guest")
    };
    let recorded = planted.record(&guest, &Setup::default());
    assert_one_warning(&recorded, "no top-down tree: ");
    assert!(
        recorded.report(|overview| overview.breakdowns.counted.is_none() && overview.ipc().counted.is_some())
    );
    assert_eq!(recorded.event("branch-misses").coverage, Some(1.0));
    assert!(matches!(recorded.findings()[..], [("branch-mispredict", ..)]));

    let recorded =
        planted.record(&Computer { is_dead: |code| code == 0xc5, ..guest.clone() }, &Setup::default());
    assert_one_warning(&recorded, "branch-misses:u read 0");
    let recorded = planted.record(&Computer { is_dead: |_| true, ..guest }, &Setup::default());
    assert!(
        recorded.opened.is_empty()
            && recorded.profile.warnings.is_empty()
            && recorded.profile.counted.is_none()
    );
}

#[test]
fn counters_that_another_program_holds_are_left_to_it() {
    let recorded =
        Planted::new().record(&Computer { taken: 2, ..Computer::named("Zen 4") }, &Setup::default());
    assert_eq!(recorded.profile.warnings, [""; 0]);
    assert!(recorded.report(|overview| overview.breakdowns.counted.is_some()));
    assert!(recorded.share_of("branch-mispredict", BRANCHY).is_some());
}

#[test]
fn a_run_too_short_for_the_turns_has_no_tree_and_no_warning() {
    let planted = Planted::new();
    for ms in [10, 40] {
        let recorded = planted.record(&Computer::named("Skylake"), &Setup { ms, ..Setup::default() });
        assert_eq!(recorded.profile.warnings, [""; 0]);
        assert!(recorded.report(
            |overview| overview.breakdowns.counted.is_none() && overview.instructions().counted.is_some()
        ));
    }
}

#[test]
fn few_descriptors_go_to_the_most_useful_events() {
    let recorded = Planted::new().record(&sapphire_rapids(), &Setup { room: 64, ..Setup::default() });
    assert_eq!(recorded.forms(), [(0x3c, 0), (0xc0, 0), (0xc5, 2), (0x20d1, 2)]);
    assert_eq!(recorded.findings().len(), 2);
}

#[test]
fn verify_trusts_samples_only_where_they_belong() {
    use crate::counting::verify::{self, Check, KnownLoop, LoopRun};
    let failed = |checks: Vec<Check>| {
        Vec::from_iter(checks.iter().filter(|check| !check.passes()).map(|check| check.event))
    };
    let looping = |index: usize| {
        let planted = Planted::new();
        Planted { works: [(); 3].map(|()| Work::Function(*planted.function(index))), ..planted }
    };
    let planted = looping(0);
    let profile = planted.record(&sapphire_rapids(), &Setup::default()).profile;
    // Twice the mispredicts: 0.7 of 4 s at 2.6 GHz, at 17 cycles each. The simulated loop is not one of 5.5 instructions.
    let run = LoopRun { kind: KnownLoop::Branches, rounds: 856_000_000, address: planted.function(0).cause };
    let plain = |run: LoopRun| failed(verify::of_plain_run(run.kind, &Ok((&profile, run))));
    assert_eq!(plain(run), ["instruction periods"]);
    assert_eq!(
        plain(LoopRun { address: run.address + 2, ..run }),
        ["instruction periods", "mispredict precision"]
    );
    assert_eq!(plain(LoopRun { address: run.address + 99, rounds: 1, ..run }).len(), 5);
    assert_eq!(failed(verify::of_branch_records(&Ok((&profile, run)))), [""; 0]);

    let planted = looping(1);
    let profile = planted.record(&sapphire_rapids(), &Setup::events("").with_memory()).profile;
    let run = LoopRun { kind: KnownLoop::Loads, rounds: 1, address: planted.function(1).cause };
    assert_eq!(failed(verify::of_loads(&Ok((&profile, run)))[..2].into()), [""; 0]);
    assert_eq!(
        failed(verify::of_loads(&Ok((&profile, LoopRun { address: run.address + 4, ..run }))))[0],
        "load samples"
    );
}
