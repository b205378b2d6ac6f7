//! The real counting code, on simulated kernels and sysfs trees of CPUs that are not at hand.

mod kernel;

use std::rc::Rc;

use kernel::{Simulated, Unit};
use whyslow_pmu::{Catalog, Encoder, Files, Label, Machine, Request, Run, Times, Vendor};
use whyslow_sys::counting::CounterTarget;
use whyslow_testkit::sysfs;

use super::counters::Counters;
use super::{Access, Companion, Job, Split, Target, Totals, totals};

fn unit(general: usize, rates: &[(u64, f64)]) -> Unit {
    Unit {
        kind: 4,
        general,
        residency: 1.0,
        rates: rates.iter().map(|(code, billions)| (*code, billions * 1e9)).collect(),
        perf_metrics: 0,
    }
}

fn on<T>(cpu_id: &str, smt: bool, units: &[Unit], work: impl FnOnce(&Access) -> T) -> T {
    let pmus: &[&str] = if units.len() > 1 { &["cpu_core", "cpu_atom"] } else { &["cpu"] };
    with_files(&sysfs(cpu_id, pmus, smt), units, work)
}

fn with_files<T>(files: &dyn Files, units: &[Unit], work: impl FnOnce(&Access) -> T) -> T {
    let machine = Machine::read(files);
    let kernel = Simulated {
        units: units.to_vec(),
        is_intel: machine.cpu_id.vendor() == Vendor::Intel,
        open: Rc::default(),
    };
    let catalog = Catalog::builtin(&machine);
    work(&Access {
        kernel: &kernel,
        encoder: Encoder::new(&machine, &catalog),
        user_only: false,
        refusal: None,
    })
}

fn tree(access: &Access, level: u8) -> Run {
    counted(access, &Request { level, usual_events: vec!["instructions".into()], ..Request::default() })
}

fn counted(access: &Access, request: &Request) -> Run {
    let plan = access.plan(request, &Job::new(Target::Command, Vec::new())).unwrap();
    Totals::start(access, &plan, 7).finish(&plan, Label::default(), Times::default(), None)
}

fn percents<const N: usize>(run: &Run, pmu: Option<&str>, nodes: [&str; N]) -> [f64; N] {
    nodes.map(|node| {
        (run.share(pmu, node).unwrap_or_else(|| panic!("no {node}: {:?}", run.figures)) * 100.0).round()
    })
}

const LEVEL_1: [&str; 4] = ["backend_bound", "frontend_bound", "bad_speculation", "retiring"];

fn golden_cove() -> Unit {
    Unit { perf_metrics: 0x6611_0d08_8822_1144, ..unit(8, &[(0, 3.0), (1, 4.0), (0x400, 18.0)]) }
}

fn zen_4(general: usize) -> Unit {
    let dispatch = [
        (0x1_0000_01a0, 1.2),
        (0x1_0600_01a0, 0.15),
        (0x1_0000_1ea0, 2.4),
        (0x1_0000_60a0, 0.3),
        (0x07aa, 2.1),
    ];
    let retire =
        [(0, 1.0), (1, 1.7), (0xc1, 1.8), (0x1_0000_00c2, 0.06), (0xc3, 0.01), (0x02d6, 0.5), (0xa2d6, 0.4)];
    unit(general, &[&dispatch[..], &retire].concat())
}

#[test]
fn the_bytes_of_perf_metrics_become_the_tree() {
    let ice_lake = Unit { perf_metrics: 0x8822_1144, ..golden_cove() };
    let run = on("GenuineIntel-6-7E-5", true, &[ice_lake], |access| tree(access, 1));
    assert_eq!(percents(&run, None, LEVEL_1), [53.0, 13.0, 7.0, 27.0]);
    let run = on("GenuineIntel-6-8F-8", true, &[golden_cove()], |access| tree(access, 2));
    assert_eq!(
        percents(&run, None, ["memory_bound", "core_bound", "fetch_latency", "heavy_operations"]),
        [40.0, 13.0, 7.0, 3.0]
    );
    assert!(run.figures.iter().all(|figure| figure.is_bottleneck == (figure.name == "memory_bound")));
}

#[test]
fn drilling_down_adds_only_the_bottlenecks_children() {
    on("GenuineIntel-6-8F-8", true, &[golden_cove()], |access| {
        let mut request = Request { level: 1, ..Request::default() };
        assert_eq!(request.deepen(&[counted(access, &request)]), ["backend_bound"]);
        let run = counted(access, &request);
        let below: Vec<_> = run
            .figures
            .iter()
            .filter(|figure| figure.level == 2)
            .map(|figure| figure.name.as_str())
            .collect();
        assert_eq!(below, ["memory_bound", "core_bound"]);
        assert!(request.deepen(&[run]).is_empty());
    });
}

#[test]
fn groups_leave_room_for_the_watchdog_on_however_many_counters_there_are() {
    for general in [6, 4] {
        let run = on("AuthenticAMD-25-61-2", true, &[zen_4(general)], |access| tree(access, 2));
        assert_eq!(percents(&run, None, LEVEL_1), [40.0, 20.0, 5.0, 30.0]);
        assert_eq!(
            percents(
                &run,
                None,
                ["backend_bound_memory", "frontend_bound_latency", "bad_speculation_mispredicts"]
            ),
            [32.0, 15.0, 5.0]
        );
        assert!(
            run.counts.iter().all(|count| count.coverage.is_some_and(|share| share > 0.0 && share < 1.0))
        );
    }
}

#[test]
fn a_hybrid_chips_counts_are_not_scaled_for_the_time_on_the_other_cores() {
    let small = Unit {
        kind: 10,
        residency: 0.25,
        ..unit(6, &[(0, 2.0), (1, 2.0), (0x71, 1.0), (0x74, 6.0), (0xc2, 2.0)])
    };
    let units = [Unit { residency: 0.75, ..golden_cove() }, small];
    let run = on("GenuineIntel-6-97-2", false, &units, |access| tree(access, 2));
    assert_eq!(
        run.generic("instructions").map(|count| count.value.clone()).collect::<Vec<_>>(),
        [Ok(3e9), Ok(0.5e9)]
    );
    assert_eq!(percents(&run, Some("cpu_core"), LEVEL_1), [53.0, 13.0, 7.0, 27.0]);
    assert_eq!(percents(&run, Some("cpu_atom"), LEVEL_1), [60.0, 10.0, 10.0, 20.0]);
}

#[test]
fn before_ice_lake_two_threads_share_a_cores_slots() {
    // Both threads are always busy, and each gets half of the 4 slots of a cycle.
    let rates =
        [(0, 1.0), (1, 0.9), (0x20_003c, 1.0), (0x13c, 0.025), (0x19c, 0.4), (0x10e, 1.0), (0x2c2, 0.8)];
    on("GenuineIntel-6-5E-3", true, &[unit(4, &rates)], |access| {
        let alone = tree(access, 1);
        assert_eq!(percents(&alone, None, LEVEL_1), [30.0, 20.0, 10.0, 40.0]);
        assert!(alone.warnings[0].contains("--per-core"));

        let job = Job { split: Split::Core, ..Job::new(Target::Cpus(vec![0, 1]), Vec::new()) };
        let plan = access.plan(&Request { level: 1, ..Request::default() }, &job).unwrap();
        assert!(
            plan.groups
                .iter()
                .flat_map(|group| group.events())
                .any(|event| event.attr.config[0] == 0x20_003c)
        );
        let mut counters = Counters::new(plan.groups.iter().cloned().enumerate());
        [0, 1]
            .into_iter()
            .for_each(|cpu| counters.cover(access, None, CounterTarget::Cpu(cpu), Default::default()));
        let core = totals::runs(
            &plan,
            &mut Default::default(),
            counters.take(),
            &Label::default(),
            Times::default(),
        )
        .remove(0);
        assert_eq!((percents(&core, None, LEVEL_1), core.warnings.len()), ([30.0, 20.0, 10.0, 40.0], 0));
    });
}

#[test]
fn a_hypervisor_that_counts_only_the_basics_gives_no_tree() {
    let run = on("AuthenticAMD-25-61-2", false, &[unit(6, &[(0, 1.0), (1, 1.7)])], |access| tree(access, 1));
    assert!(
        run.figures
            .iter()
            .filter(|figure| figure.level > 0)
            .all(|figure| figure.value.as_ref().is_err_and(|why| why.contains("read 0")))
    );
    assert_eq!(run.figures.iter().filter(|figure| figure.level > 0).count(), 5);
}

#[test]
fn memory_bandwidth_is_summed_over_every_controller_and_socket() {
    let mut files = sysfs("GenuineIntel-6-8F-8", &["cpu"], false);
    let controller =
        |number: u32| {
            let described = [
                ("type", format!("2{number}")),
                ("cpumask", "0,2".into()),
                ("format/event", "config:0-7".into()),
                ("events/cas_count_read", "event=0x05".into()),
                ("events/cas_count_read.scale", "6.103515625e-5".into()),
            ];
            files.extend(described.map(|(file, text)| {
                (format!("/sys/bus/event_source/devices/uncore_imc_{number}/{file}"), text)
            }));
            Unit { kind: 20 + number, ..unit(4, &[(0x05, 0.01)]) }
        };
    let units: Vec<_> = (0..3).map(controller).chain([golden_cove()]).collect();
    let run = with_files(&files, &units, |access| {
        let request = Request { metrics: vec!["Memory".into()], ..Request::default() };
        let plan = access.plan(&request, &Job::new(Target::Command, Vec::new())).unwrap();
        Totals::start(access, &plan, 7).finish(
            &plan,
            Label::default(),
            Times { elapsed_s: Some(1.0), ..Times::default() },
            None,
        )
    });
    // Six times 10 million lines of 64 bytes.
    assert!((run.figures[0].value.clone().unwrap() - 3.84).abs() < 1e-6, "{:?}", run.figures);
    assert!(run.figures[1].value.as_ref().is_err_and(|why| why.contains("does not have")));
}

#[test]
fn a_recording_gets_exact_instructions_and_both_levels() {
    let recorded = |unit| {
        on("AuthenticAMD-25-61-2", true, &[unit], |access| {
            Companion::with(access, &[7, 8], false).map(Companion::finish)
        })
    };
    let core = recorded(zen_4(6)).unwrap().cores.remove(0);
    assert_eq!((core.instructions, core.nodes.len(), core.name.as_str()), (Some(3.4e9), 13, "Zen 4"));
    assert!(recorded(unit(6, &[])).is_none());
}
