//! The real counting code, on simulated kernels and sysfs trees of CPUs that are not at hand.

use whyslow_pmu::{Catalog, Encoder, Files, Label, Machine, Request, Run, Times};
use whyslow_sys::counting::CounterTarget;
use whyslow_testkit::simulated::{Computer, Design, Simulation, Stretch, Unit, Work};

use super::counters::Counters;
use super::{Access, Companion, Job, Split, Target, Totals, totals};

const SECOND_NS: u64 = 1_000_000_000;

/// What is counted on, and a second's worth of what runs there.
struct Bench<'a> {
    access: Access<'a>,
    kernel: &'a Simulation,
    program: &'a [Stretch<'a>],
}

fn on<T>(computer: &Computer, rates: Vec<(u64, f64)>, test: impl FnOnce(&Bench) -> T) -> T {
    let program = [Stretch { cpu: 0, ns: SECOND_NS, work: &Work::Rates(rates) }];
    with_files(computer, &computer.files(), &program, test)
}

fn with_files<T>(
    computer: &Computer,
    files: &dyn Files,
    program: &[Stretch],
    test: impl FnOnce(&Bench) -> T,
) -> T {
    let (machine, kernel) = (Machine::read(files), &Simulation::new(computer));
    let catalog = Catalog::builtin(&machine);
    let access =
        Access { kernel, encoder: Encoder::new(&machine, &catalog), user_only: false, refusal: None };
    test(&Bench { access, kernel, program })
}

fn tree(bench: &Bench, level: u8) -> Run {
    counted(bench, &Request { level, usual_events: vec!["instructions".into()], ..Request::default() })
}

fn counted(bench: &Bench, request: &Request) -> Run {
    let plan = bench.access.plan(request, &Job::new(Target::Command, Vec::new())).unwrap();
    let totals = Totals::start(&bench.access, &plan, 7);
    bench.kernel.run(7, bench.program);
    totals.finish(&plan, Label::default(), Times { elapsed_s: Some(1.0), ..Times::default() }, None)
}

fn percents<const N: usize>(run: &Run, pmu: Option<&str>, nodes: [&str; N]) -> [f64; N] {
    nodes.map(|node| {
        (run.share(pmu, node).unwrap_or_else(|| panic!("no {node}: {:?}", run.figures)) * 100.0).round()
    })
}

const LEVEL_1: [&str; 4] = ["backend_bound", "frontend_bound", "bad_speculation", "retiring"];

/// The driver makes each byte of PERF_METRICS so many 255ths of the slots.
fn with_metrics(register: u64) -> Vec<(u64, f64)> {
    let fields =
        (0..8).map(|field| (0x8000 + (field << 8), 18.0 * (register >> (8 * field) & 0xff) as f64 / 255.0));
    fields.chain([(0x3c, 3.0), (0xc0, 4.0), (0x400, 18.0)]).collect()
}

fn golden_cove() -> Vec<(u64, f64)> {
    with_metrics(0x6611_0d08_8822_1144)
}

fn zen_4() -> Vec<(u64, f64)> {
    let dispatch = [
        (0x1_0000_01a0, 1.2),
        (0x1_0600_01a0, 0.15),
        (0x1_0000_1ea0, 2.4),
        (0x1_0000_60a0, 0.3),
        (0x07aa, 2.1),
    ];
    let retire = [
        (0x76, 1.0),
        (0xc0, 1.7),
        (0xc1, 1.8),
        (0x1_0000_00c2, 0.06),
        (0xc3, 0.01),
        (0x02d6, 0.5),
        (0xa2d6, 0.4),
    ];
    [&dispatch[..], &retire].concat()
}

#[test]
fn the_bytes_of_perf_metrics_become_the_tree() {
    let run = on(&Computer::named("Ice Lake"), with_metrics(0x8822_1144), |bench| tree(bench, 1));
    assert_eq!(percents(&run, None, LEVEL_1), [53.0, 13.0, 7.0, 27.0]);
    let run = on(&Computer::named("Sapphire Rapids"), golden_cove(), |bench| tree(bench, 2));
    assert_eq!(
        percents(&run, None, ["memory_bound", "core_bound", "fetch_latency", "heavy_operations"]),
        [40.0, 13.0, 7.0, 3.0]
    );
    assert!(run.figures.iter().all(|figure| figure.is_bottleneck == (figure.name == "memory_bound")));
}

#[test]
fn drilling_down_adds_only_the_bottlenecks_children() {
    on(&Computer::named("Sapphire Rapids"), golden_cove(), |bench| {
        let mut request = Request { level: 1, ..Request::default() };
        assert_eq!(request.deepen(&[counted(bench, &request)]), ["backend_bound"]);
        let run = counted(bench, &request);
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
fn groups_leave_room_for_whatever_is_pinned_on_however_many_counters_there_are() {
    for (general, taken) in [(6, 0), (4, 0), (6, 2)] {
        let mut computer = Computer { taken, ..Computer::named("Zen 4") };
        computer.units[0].general = general;
        let run = on(&computer, zen_4(), |bench| tree(bench, 2));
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
    let small = Work::Rates(vec![(0x3c, 2.0), (0xc0, 2.0), (0x71, 1.0), (0x74, 6.0), (0xc2, 2.0)]);
    let program = [
        Stretch { cpu: 0, ns: SECOND_NS / 4 * 3, work: &Work::Rates(golden_cove()) },
        Stretch { cpu: 2, ns: SECOND_NS / 4, work: &small },
    ];
    let computer = Computer::named("Alder Lake");
    let run = with_files(&computer, &computer.files(), &program, |bench| tree(bench, 2));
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
    let rates = [
        (0x3c, 1.0),
        (0xc0, 0.9),
        (0x20_003c, 1.0),
        (0x13c, 0.025),
        (0x19c, 0.4),
        (0x10e, 1.0),
        (0x2c2, 0.8),
    ];
    on(&Computer::named("Skylake"), rates.into(), |bench| {
        let (access, alone) = (&bench.access, tree(bench, 1));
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
        counters.enable();
        bench.kernel.run(7, &[0, 1].map(|cpu| Stretch { cpu, ..bench.program[0] }));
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
    let run = on(&Computer::named("Zen 4"), vec![(0x76, 1.0), (0xc0, 1.7)], |bench| tree(bench, 1));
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
    let mut computer = Computer::named("Sapphire Rapids");
    let mut files = computer.files();
    for number in 0..3 {
        let described = [
            ("type", format!("2{number}")),
            ("cpumask", "0,2".into()),
            ("format/event", "config:0-7".into()),
            ("events/cas_count_read", "event=0x05".into()),
            ("events/cas_count_read.scale", "6.103515625e-5".into()),
        ];
        files.extend(
            described.map(|(file, text)| {
                (format!("/sys/bus/event_source/devices/uncore_imc_{number}/{file}"), text)
            }),
        );
        computer.units.push(Unit {
            name: "uncore_imc",
            kind: 20 + number,
            design: Design::Uncore,
            general: 4,
            cpus: 0..8,
        });
    }
    let work = Work::Rates(vec![(0x05, 0.01)]);
    let program = [0, 2].map(|cpu| Stretch { cpu, ns: SECOND_NS, work: &work });
    let request = Request { metrics: vec!["Memory".into()], ..Request::default() };
    let run = with_files(&computer, &files, &program, |bench| counted(bench, &request));
    // Six times 10 million lines of 64 bytes.
    assert!((run.figures[0].value.clone().unwrap() - 3.84).abs() < 1e-6, "{:?}", run.figures);
    assert!(run.figures[1].value.as_ref().is_err_and(|why| why.contains("does not have")));
}

#[test]
fn a_recording_gets_exact_instructions_and_both_levels() {
    let recorded = |computer: &Computer| {
        on(computer, zen_4(), |bench| {
            let mut companion = Companion::with(&bench.access, &[7, 8], false)?;
            companion.tend(0);
            [7, 8].into_iter().for_each(|thread| drop(bench.kernel.run(thread, bench.program)));
            Some(companion.finish())
        })
    };
    let computer = Computer::named("Zen 4");
    let core = recorded(&computer).unwrap().cores.remove(0);
    assert_eq!((core.instructions, core.nodes.len(), core.name.as_str()), (Some(3.4e9), 13, "Zen 4"));
    assert!(recorded(&Computer { is_dead: |_| true, ..computer }).is_none());
}
