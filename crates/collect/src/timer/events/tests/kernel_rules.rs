//! Each of the kernel's rules that a plain reading of perf_event_open(2) does not tell.

use whyslow_testkit::simulated::Design;

use super::*;

#[test]
fn events_do_not_queue_for_the_one_counter_of_the_highest_precision() {
    let (planted, computer) = (Planted::new(), Computer::named("Sapphire Rapids"));
    for setup in [Setup::default(), Setup::events("branch-misses,cycles:P,mem_load_retired.l3_miss")] {
        let recorded = planted.record(&computer, &setup);
        assert!(recorded.forms().iter().all(|(_, precision)| *precision < 3), "{:x?}", recorded.forms());
        assert!(recorded.event("l3_miss").coverage.unwrap() > 0.3);
        assert!(recorded.skids("l3_miss").iter().all(|skid| *skid == Skid::None));
    }
    assert_eq!(planted.record(&computer, &Setup::events("branch-misses")).forms(), [(0xc5, 3)]);
    assert_eq!(planted.record(&computer, &Setup::events("branch-misses:p")).forms(), [(0xc5, 1)]);
    let refused = planted.try_to_record(&Computer::named("KVM guest"), &Setup::events("branch-misses:p"));
    assert!(refused.is_err_and(|error| error.to_string().contains("Leave out the `p`s")));
}

#[test]
fn a_rare_event_that_is_still_at_its_starting_period_is_healthy() {
    let planted = Planted::new();
    let recorded = planted.record(&Computer::named("Ice Lake"), &Setup { ms: 100, ..Setup::default() });
    assert!(recorded.skids("L1-icache").is_empty() && recorded.event("L1-icache").is_quiet);
    assert_eq!(recorded.profile.warnings, [""; 0]);
    let setup = Setup { ms: 30, ..Setup::events("dTLB-load-misses") };
    let warnings = planted.record(&Computer::named("Ice Lake"), &setup).profile.warnings;
    assert!(warnings[0].contains("too few for a sample"), "{warnings:?}");
}

#[test]
fn sampled_loads_are_shares_of_the_measured_stalls() {
    let planted = Planted::new();
    // With no count of misses to fall back on.
    let setup = Setup { ms: 4000, ..Setup::events("cycles,instructions").with_memory() };
    let share = planted.record(&Computer::named("Ice Lake"), &setup).share_of("memory-latency", MISSING);
    assert!(share.is_some_and(|share| (share - 36.0).abs() < 10.0), "{share:?}");
}

#[test]
fn a_period_of_ibs_is_not_a_number_of_loads() {
    let mut planted = Planted::new();
    // It runs at 0.12 instructions a cycle, and its loads are hidden behind its arithmetic.
    planted.works[2] = Work::Function(Function { core: 0.96, near_misses: 0.002, ..*planted.function(2) });
    let setup = Setup { ms: 8000, ..Setup::events("instructions,cycles/period=1000003/").with_memory() };
    let findings = planted.record(&Computer::named("Zen 4").as_user(), &setup).findings();
    assert!(
        matches!(&findings[..], [("memory-latency", function, _)] if function == MISSING),
        "{findings:?}"
    );
}

#[test]
fn precision_is_asked_and_believed_only_where_the_catalog_has_it() {
    let planted = Planted::new();
    for name in ["Skylake", "Ice Lake"] {
        let recorded =
            planted.record(&Computer::named(name), &Setup::events("cache-misses,mem_load_retired.l3_miss"));
        assert_eq!(recorded.forms(), [(0x412e, 0), (0x20d1, 2)], "{name}");
        assert_eq!(
            [recorded.skids("cache-misses")[0], recorded.skids("l3_miss")[0]],
            [Skid::Unbounded, Skid::None]
        );
    }
    for event in ["cache-misses:pp", "uops_issued.any:pp"] {
        assert_eq!(
            planted.record(&Computer::named("Ice Lake"), &Setup::events(event)).skids(event)[0],
            Skid::Unbounded
        );
    }
    assert_eq!(
        planted.record(&Computer::named("Skylake"), &Setup::default()).skids("branch-misses")[0],
        Skid::None
    );
}

#[test]
fn a_leader_is_not_handed_to_ibs_without_its_members() {
    let (planted, computer) = (Planted::new(), Computer::named("Zen 3"));
    assert_eq!(
        planted.record(&computer, &Setup::events("{cycles,instructions}")).forms(),
        [(0x76, 0), (0xc0, 0)]
    );
    assert_eq!(planted.record(&computer, &Setup::events("cycles")).opened[0].design, Design::Ibs);
}

#[test]
fn a_guest_without_perf_metrics_counts_both_levels() {
    for (cpu_id, design) in
        [("GenuineIntel-6-6A-6", Design::IceLake), ("GenuineIntel-6-8F-8", Design::GoldenCove)]
    {
        let mut computer = Computer { cpu_id, ..Computer::named("KVM guest") };
        computer.units[0].design = design;
        let nodes = Planted::new()
            .record(&computer, &Setup::default())
            .profile
            .counted
            .unwrap()
            .cores
            .remove(0)
            .nodes;
        let share = |name: &str| nodes.iter().find(|node| node.name == name).expect(name).share;
        assert!(
            (share("backend_bound") - 0.58).abs() < 0.1 && (share("memory_bound") - 0.36).abs() < 0.1,
            "{nodes:?}"
        );
    }
}

#[test]
fn generic_misses_that_the_next_level_serves_are_blamed_on_nothing() {
    let mut planted = Planted::new();
    planted.works[2] = Work::Function(Function { core: 0.95, near_misses: 0.02, ..*planted.function(2) });
    for name in ["Zen 4", "Neoverse V2"] {
        for setup in [Setup::default(), Setup::events("cycles,instructions,cache-misses,dTLB-load-misses")] {
            let mut computer = Computer { ibs: None, ..Computer::named(name) };
            computer.units.truncate(1);
            let findings = planted.record(&computer, &setup).findings();
            assert!(findings.iter().all(|(_, function, _)| function != SOUND), "{name}: {findings:?}");
        }
    }
}

#[test]
fn every_group_runs_beside_the_watchdog() {
    let (planted, computer) = (Planted::new(), Computer::named("Skylake"));
    let events = planted.record(&computer, &Setup::default()).profile.events;
    assert!(events.iter().filter(|event| event.term.is_some()).count() >= 7);
    assert!(events.iter().all(|event| event.coverage.unwrap() > 0.03), "{events:?}");

    let recorded =
        planted.record(&computer, &Setup::events("{cycles,branches,branch-misses,cache-misses,r10e}"));
    assert!(recorded.profile.warnings[0].contains("sampled apart") && !recorded.skids("r10e").is_empty());
}

#[test]
fn an_event_of_one_type_of_core_is_not_taken_for_multiplexed() {
    let setup = Setup { ms: 4000, ..Setup::events("cpu_atom/instructions/") };
    let recorded = Planted::new().record(&Computer::named("Alder Lake"), &setup);
    assert_eq!(recorded.event("instructions").coverage, Some(1.0));
    assert!(!recorded.skids("instructions").is_empty());
}

#[test]
fn ibs_needs_no_root_where_it_has_a_filter() {
    let (planted, computer) = (Planted::new(), Computer::named("Zen 4").as_user());
    for setup in [Setup::default(), Setup::events("ibs_op//"), Setup::events("").with_memory()] {
        assert!(!planted.record(&computer, &setup).skids("ibs_op").is_empty());
    }
}

#[test]
fn ibs_gets_a_period_that_it_accepts() {
    let mut setup = Setup::events("").with_memory();
    setup.choice.period = Some(1_000_000);
    assert_eq!(
        Planted::new().record(&Computer::named("Zen 3"), &setup).event("ibs_op").period,
        Some(16 * 62_501)
    );
}

#[test]
fn loads_are_sampled_behind_their_helper_however_they_are_named() {
    let (planted, computer) = (Planted::new(), Computer::named("Sapphire Rapids"));
    for list in [
        "cpu/mem-loads,ldlat=30/",
        "cpu/event=0xcd,umask=1,ldlat=30/P",
        "{cpu/mem-loads-aux/,cpu/mem-loads,ldlat=30/}",
    ] {
        let recorded = planted.record(&computer, &Setup::events(list));
        assert_eq!(recorded.forms(), [(0x8203, 0), (0x1cd, 2)], "{list}");
        assert!(recorded.profile.events.len() == 1 && recorded.profile.event_samples[0].access().is_some());
    }
    let choice = EventChoice { with_memory: true, least_latency: 64, ..EventChoice::default() };
    let request = EventsRequest::on(&computer.files(), Catalog::builtin, &choice, 1000).unwrap();
    assert_eq!(request.groups[0][1].event.attr.config[..2], [0x1cd, 64]);
}
