//! The vendors' catalogs, and the built-in tables against them.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value;
use whyslow_pmu::catalog::plain_name;
use whyslow_pmu::{
    Capacity, Catalog, Count, Encoder, Event, Figure, Machine, Plan, Request, Setting, Times, formula,
};
use whyslow_testkit::{CATALOGUED_CPUS, shared_data, sysfs};

use crate::{Disk, sources, typical};

/// As `whyslow stat` would find it.
fn machine(cpu_id: &str, smt: bool) -> Machine {
    let (typical, _) = typical(cpu_id);
    let pmus: Vec<_> = typical.cores().map(|pmu| pmu.name.as_str()).collect();
    Machine { tsc_hz: Some(2e9), ..Machine::read(&sysfs(cpu_id, &pmus, smt)) }
}

/// Each source that knows a CPU, by itself.
fn each_catalog(mut check: impl FnMut(&str, &Catalog)) {
    let Some(folder) = shared_data("catalogs") else { return };
    let sources = sources(&folder);
    for cpu_id in CATALOGUED_CPUS {
        let catalogs = sources.chunks(1).map(|source| Catalog::load(&machine(cpu_id, false), &Disk, source));
        let known: Vec<_> = catalogs.filter(|catalog| catalog.cores[0].is_complete).collect();
        assert!(!known.is_empty(), "no catalog was found for {cpu_id}");
        known.iter().for_each(|catalog| check(cpu_id, catalog));
    }
}

fn formulas_in(value: &Value, found: &mut Vec<String>) {
    for (key, inner) in value.as_object().into_iter().flatten() {
        let is_formula = ["MetricExpr", "MetricThreshold", "Formula", "formula"].contains(&key.as_str());
        // Thresholds over legacy names, which have brackets in them, are parsed by their loader.
        found.extend(
            inner
                .as_str()
                .filter(|text| is_formula && !text.is_empty() && !text.contains("(%)"))
                .map(str::to_owned),
        );
        formulas_in(inner, found);
    }
    value.as_array().into_iter().flatten().for_each(|item| formulas_in(item, found));
}

fn formulas_under(path: &Path, found: &mut Vec<String>) {
    if path.extension().is_some_and(|extension| extension == "json") {
        formulas_in(&serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap(), found);
    }
    std::fs::read_dir(path)
        .into_iter()
        .flatten()
        .flatten()
        .for_each(|entry| formulas_under(&entry.path(), found));
}

#[test]
fn every_formula_parses() {
    let Some(folder) = shared_data("catalogs") else { return };
    let mut formulas = Vec::new();
    formulas_under(&folder, &mut formulas);
    assert!(!formulas.is_empty());
    formulas
        .iter()
        .for_each(|text| assert!(formula::parse(text).is_ok(), "{text}: {:?}", formula::parse(text)));
    println!("{} formulas", formulas.len());
}

#[test]
fn every_core_event_encodes_and_agrees_with_the_built_in_tables() {
    let (mut encoded, mut compared, mut wrong) = (0, 0, Vec::new());
    each_catalog(|cpu_id, catalog| {
        assert_eq!(catalog.warnings, [""; 0]);
        let machine = machine(cpu_id, false);
        let builtin = Catalog::builtin(&machine);
        for (core, name) in
            catalog.cores.iter().flat_map(|core| core.events.keys().map(move |name| (core, name)))
        {
            let config = |catalog| {
                Encoder::new(&machine, catalog)
                    .event(name, Some(&core.pmu))
                    .map(|events| events[0].attr.config)
            };
            match (config(catalog), config(&builtin)) {
                (Err(_), _) if name == "slots" || name.starts_with("topdown-") => {}
                // Where the tables do not know the core, they have the architectural codes, which work there too.
                (Ok(_), _) if core.name == "Intel" => encoded += 1,
                (Err(error), _) => wrong.push(format!("{cpu_id}: {error}")),
                (Ok(theirs), Ok(ours)) if theirs != ours => {
                    wrong.push(format!("{cpu_id} {name}: {theirs:x?}, not {ours:x?}"))
                }
                (Ok(_), ours) => (encoded, compared) = (encoded + 1, compared + usize::from(ours.is_ok())),
            }
        }
    });
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    println!("{encoded} events, {compared} of them built in");
}

/// Returns how many nodes the trees have, and those that cannot be counted.
fn schedule(cpu_id: &str, catalog: &Catalog) -> (usize, Vec<String>) {
    let (mut nodes, mut gaps) = (0, Vec::new());
    for (smt, whole_cores) in [(false, false), (true, false), (true, true)] {
        let machine = machine(cpu_id, smt);
        let encoder = Encoder::new(&machine, catalog);
        let capacity = |core: &whyslow_pmu::catalog::Core| {
            let watchdog = encoder.event("cycles", Some(&core.pmu)).unwrap()[0].needs;
            Capacity { general: core.general_counters(smt), reserved: vec![watchdog] }
        };
        let tree = catalog
            .cores
            .iter()
            .flat_map(|core| core.metrics())
            .filter(|metric| metric.level > 0 || metric.is_in("Bottlenecks"));
        let names: Vec<_> = tree.map(|metric| metric.name).collect();
        let request = Request { metrics: names.clone(), ..Request::default() };
        let setting = Setting { per_task: !whole_cores, whole_cores, smt, user_only: false };
        let plan =
            Plan::new(encoder, &request, setting, catalog.cores.iter().map(capacity).collect(), &|_| Ok(()))
                .unwrap();
        assert!(plan.is_schedulable(), "{cpu_id}, SMT {smt}");
        for group in &plan.groups {
            let has_shares = group.events().any(|event| event.needs.is_share_of_slots);
            assert!(
                !has_shares || group.events[0].0.attr.config[0] == 0x400,
                "{cpu_id}: a group is not led by slots"
            );
        }
        nodes = names.len();

        gaps.extend(plan.gaps().map(|(name, why)| format!("{cpu_id} {name}: {why}")));
    }
    gaps.sort();
    gaps.dedup();
    (nodes, gaps)
}

#[test]
fn every_built_in_tree_can_be_scheduled() {
    for cpu_id in CATALOGUED_CPUS {
        let (nodes, gaps) = schedule(cpu_id, &Catalog::builtin(&machine(cpu_id, false)));
        let has_none = ["6-1A", "6-1C", "AMD-23", "AMD-25-1-"].iter().any(|model| cpu_id.contains(model));
        assert!(has_none || nodes >= 2 && gaps.is_empty(), "{cpu_id}: {nodes} nodes, {gaps:?}");
    }
}

#[test]
fn every_vendors_tree_can_be_scheduled() {
    let (mut trees, mut all_nodes, mut all_gaps) = (0, 0, Vec::new());
    each_catalog(|cpu_id, catalog| {
        let (nodes, gaps) = schedule(cpu_id, catalog);
        if gaps.len() < nodes {
            (trees, all_nodes) = (trees + 1, all_nodes + nodes);
            all_gaps.extend(gaps);
        }
    });
    println!(
        "{trees} trees, {all_nodes} nodes, {} of which need a latency that only sampling gives",
        all_gaps.len()
    );
    all_gaps.retain(|gap| !gap.contains("has no latency"));
    assert!(all_gaps.is_empty(), "{}", all_gaps.join("\n"));
}

/// Counts that could be true together, in billions, for a program with a little of every problem.
fn plausible(name: &str, width: f64) -> f64 {
    const OF_SLOTS: [(&str, f64); 24] = [
        ("cycles_0_uops", 0.0),
        ("stall_slot_frontend", 0.3),
        ("stall_slot_backend", 0.35),
        ("stall_slot", 0.65),
        ("op_spec", 0.35),
        ("op_retired", 0.3),
        ("not_delivered.core", 0.2),
        ("no_ops_from_frontend", 0.2),
        ("fe-bound", 0.2),
        ("fe_bound.all", 0.2),
        ("bad-spec", 0.1),
        ("speculation.all", 0.1),
        ("be-bound", 0.4),
        ("be_bound.all", 0.4),
        ("backend_stalls", 0.4),
        ("retiring", 0.3),
        ("retire_slots", 0.3),
        ("uops_retired.slots", 0.3),
        ("ex_ret_ops", 0.3),
        ("uops_issued", 0.36),
        ("op_disp", 0.39),
        ("inst_retired", 0.29),
        ("slots", 1.0),
        ("topdown", 0.05),
    ];
    let name = name.to_lowercase();
    let arbitrary = 0.01 + f64::from(name.bytes().map(u32::from).sum::<u32>() % 40) / 1000.0;
    match OF_SLOTS.iter().find(|(part, _)| name.contains(part)) {
        _ if ["cpu_clk_unhalted", "not_halted", "cpu_cycles"].iter().any(|part| name.contains(part)) => 1.0,
        _ if ["stalls_total", "no_execute", ".not_complete", "thread:c1", "core:c1"]
            .iter()
            .any(|part| name.contains(part))
            || name.ends_with("end") && !name.contains("slot") =>
        {
            0.4
        }
        Some((_, share)) if *share > 0.0 && !name.contains(':') => share * width,
        _ => arbitrary,
    }
}

fn on_the_same_counts(machine: &Machine, catalogs: &[Catalog; 2], level: u8, width: u8) -> [Vec<Figure>; 2] {
    let mut values = BTreeMap::new();
    catalogs.each_ref().map(|catalog| {
        let capacities = vec![Capacity { general: 32, reserved: Vec::new() }; catalog.cores.len()];
        let request = Request { level, usual_groups: vec!["Bottlenecks".into()], ..Request::default() };
        let plan =
            Plan::new(Encoder::new(machine, catalog), &request, Setting::default(), capacities, &|_| Ok(()))
                .unwrap();
        let count = |event: &Event| {
            let name = match event.generic_name {
                Some("cycles") => "cpu_cycles",
                Some("instructions") => "inst_retired",
                _ => &event.name,
            };
            let value = *values.entry(event.identity.clone()).or_insert(1e9 * plausible(name, width.into()));
            Count {
                event: event.clone(),
                value: Ok(value),
                coverage: None,
                seconds: None,
                group: None,
                is_asked: false,
            }
        };
        let counts: Vec<_> = plan.groups.iter().flat_map(|group| group.events()).map(count).collect();
        plan.figures(&counts, Times { elapsed_s: Some(1.0), ..Times::default() })
    })
}

/// Intel publishes each tree twice, in two dialects that share no code here past the parser.
#[test]
fn intels_two_editions_of_a_tree_give_the_same_figures() {
    let Some(folder) = shared_data("catalogs") else { return };
    let (mut same, mut all) = (0, 0);
    for (model, width) in [("5E-3", 4), ("55-4", 4), ("7E-5", 5), ("6A-6", 5), ("8F-8", 6)] {
        let machine = machine(&format!("GenuineIntel-6-{model}"), false);
        let catalogs = ["intel-perfmon", "linux-pmu-events"]
            .map(|name| Catalog::load(&machine, &Disk, &sources(&folder.join(name))));
        let [intels, linuxs] = on_the_same_counts(&machine, &catalogs, u8::MAX, width);
        for one in intels.iter().filter(|figure| figure.value.is_ok() && figure.unit == "%") {
            let Some(other) = linuxs.iter().find(|other| plain_name(&other.name) == one.name) else {
                continue;
            };
            let is_close =
                matches!((&one.value, &other.value), (Ok(one), Ok(other)) if (one - other).abs() < 0.1);
            if is_close && (one.level, one.is_notable) == (other.level, other.is_notable) {
                same += 1;
            } else {
                println!(
                    "{model} {}: {:?} {}, and {:?} {}",
                    one.name, one.value, one.is_notable, other.value, other.is_notable
                );
            }
            all += 1;
        }
    }
    println!("{same} of {all} nodes are the same in both editions");
    // The editions are of different dates, and Intel revises some formulas.
    assert!(all > 400 && same * 100 > all * 95);
}

#[test]
fn the_built_in_formulas_give_the_vendors_figures() {
    let Some(folder) = shared_data("catalogs") else { return };
    let (sources, mut compared, mut wrong) = (sources(&folder), 0, Vec::new());
    let widths = [
        ("3C-3", 4),
        ("3D-4", 4),
        ("5E-3", 4),
        ("55-7", 4),
        ("7E-5", 5),
        ("8F-8", 6),
        ("AD-1", 6),
        ("AF-3", 6),
        ("97-2", 5),
        ("BD-1", 8),
    ];
    let intel = widths.map(|(model, width)| (format!("GenuineIntel-6-{model}"), width));
    let others = [
        ("AuthenticAMD-25-61-2", 6),
        ("AuthenticAMD-26-2-1", 8),
        ("0x414fd0c1", 5),
        ("0x411fd401", 8),
        ("0x410fd490", 5),
        ("0x410fd493", 5),
        ("0x410fd4f0", 8),
    ];
    for (cpu_id, width) in intel.into_iter().chain(others.map(|(cpu_id, width)| (cpu_id.into(), width))) {
        let machine = machine(&cpu_id, false);
        let catalogs = [Catalog::builtin(&machine), Catalog::load(&machine, &Disk, &sources)];
        let [ours, theirs] = on_the_same_counts(&machine, &catalogs, 2, width);
        let nodes = ours.iter().filter(|node| node.level > 0);
        let pairs: Vec<_> = nodes
            .filter_map(|node| {
                Some((
                    node,
                    theirs
                        .iter()
                        .find(|other| plain_name(&other.name) == node.name && other.pmu == node.pmu)?,
                ))
            })
            .collect();
        assert!(pairs.len() >= 2, "{cpu_id}");
        for (ours, theirs) in pairs {
            compared += 1;
            // Every vendor's thresholds, in whatever unit, flag a back end of over 20% and no node under 5%.
            let percent = theirs.value.clone().unwrap_or_default();
            assert!(
                if theirs.is_notable {
                    percent > 5.0
                } else {
                    ours.name != "backend_bound" || percent < 20.0
                },
                "{cpu_id} {theirs:?}"
            );
            if !matches!((&ours.value, &theirs.value), (Ok(one), Ok(other)) if (one - other).abs() < 0.1) {
                wrong.push(format!(
                    "{cpu_id} {:?} {}: {:?}, not {:?}",
                    ours.pmu, ours.name, ours.value, theirs.value
                ));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    println!("{compared} nodes");
}

#[test]
fn a_combination_that_the_vendor_does_not_define_gets_a_warning() {
    let Some(folder) = shared_data("catalogs") else { return };
    let machine = machine("GenuineIntel-6-5E-3", false);
    let catalog = Catalog::load(&machine, &Disk, &sources(&folder));
    let warnings = |text| Encoder::new(&machine, &catalog).list(text).unwrap().warnings;
    assert!(
        warnings("cpu/event=0xd1,umask=0x3/")[0].contains("MEM_LOAD_RETIRED.L1_HIT, MEM_LOAD_RETIRED.L2_HIT")
    );
    assert_eq!(warnings("r2d1,cycles,mem_load_retired.l3_miss:c1"), [""; 0]);
}
