//! Findings and top-down from counters, on samples that are made up so that their truth is known.

use std::fs;

use serde_json::{Value, json};
use whyslow_profile::{
    Batch, CoreCounts, Counted, CountedNode, Event, EventRole, EventSample, Facts, Metric, Skid, Writer,
};
use whyslow_testkit::{Access, MadeSample, PerfData, Workshop, skip};

use crate::perf_data::{
    BRANCH_MISSES, BUILD_ID, CACHE_MISSES, CYCLES, FROM_L1, FROM_MEMORY, FROM_REMOTE_MEMORY, FROM_WRITER,
    INSTRUCTIONS, LOADS, at, json_of, list, passes, shop_with_real_files,
};
use crate::workshop;

/// Made-up samples are 0.1 ms apart, so this is a clock of 2 GHz.
const CYCLES_PERIOD: u64 = 200_000;
const BLOCKED_BY_STORE: u64 = FROM_L1 | 2 << 40;
const TLB_WALKED: u64 = 0x20 << 26;

/// Each finding's cause, function, source, and share of the time in percent.
fn findings(shop: &Workshop, args: &str) -> Value {
    let percent =
        |finding: &Value| finding["time_share"].as_f64().map(|share| (share * 100.0).round() as u64);
    let gist =
        |finding: &Value| json!([finding["cause"], finding["function"], finding["source"], percent(finding)]);
    list(&json_of(shop, &format!("report {args}"))["findings"]).iter().map(gist).collect()
}

/// 200 million cycles, 80% of them in `scan`. The other events' samples are few, so that they add little time.
fn with_cycles(shop: &Workshop, others: &[(u64, u64)], add: impl FnOnce(&mut PerfData)) -> Value {
    let mut file = PerfData::new(shop, &[&[CYCLES], others].concat(), &BUILD_ID);
    file.add(800, MadeSample { period: CYCLES_PERIOD, ..at("scan_test") });
    file.add(200, MadeSample { period: CYCLES_PERIOD, ..at("add_left") });
    add(&mut file);
    file.write(shop);
    findings(shop, "--symfs .")
}

/// `count` of the second event, or a later one, in 20 samples.
fn counted(name: &str, event: u64, count: u64) -> MadeSample<'_> {
    MadeSample { event, period: count / 20, ..at(name) }
}

#[test]
fn mispredicts_cost_their_count_but_no_more_than_the_code_took() {
    let shop = workshop();
    let missed = |name: &str, count| {
        with_cycles(&shop, &[BRANCH_MISSES], |file| _ = file.add(20, counted(name, 1, count)))
    };
    // 6 million at 17 cycles, in a run that is 2% longer than its cycles.
    assert_eq!(missed("scan_skip", 6_000_000), json!([["branch-mispredict", "scan", "counters", 50]]));
    assert_eq!(missed("scan_skip", 600_000_000), json!([["branch-mispredict", "scan", "counters", 79]]));
    assert_eq!(missed("scan_end", 6_000_000), json!([["indirect-mispredict", "scan", "counters", 50]]));
    assert_eq!(missed("scan_skip", 600_000), json!([]));
}

#[test]
fn branch_records_with_cycles_give_a_share_of_the_time() {
    let shop = workshop();
    let recorded = |skips: &[bool]| {
        let sample = MadeSample { period: CYCLES_PERIOD, branches: passes(skips), ..at("scan_test") };
        PerfData::new(&shop, &[CYCLES], &BUILD_ID).add(500, sample).write(&shop);
        findings(&shop, "--symfs .")
    };
    // One mispredict in 34 cycles.
    let skips = [true, false, false, false, false, false, false];
    assert_eq!(recorded(&skips), json!([["branch-mispredict", "scan", "counters", 50]]));
    assert_eq!(recorded(&[false; 7]), json!([]));
}

#[test]
fn slow_loads_get_their_most_specific_cause() {
    let shop = workshop();
    let loads = |name: &str, latency: u64, data_source: u64| {
        with_cycles(&shop, &[LOADS], |file| {
            let data_address = file.address("table");
            file.add(
                20,
                MadeSample { data_address, latency, data_source, ..counted(name, 1, 150_000_000 / latency) },
            );
        })
    };
    let cause = |found: Value| list(&found).iter().map(|gist| gist[0].clone()).collect::<Value>();
    assert_eq!(loads("scan_load", 300, FROM_MEMORY), json!([["memory-latency", "scan", "counters", 72]]));
    assert_eq!(cause(loads("scan_load", 400, FROM_REMOTE_MEMORY)), json!(["remote-memory"]));
    assert!(shop.text("report --symfs .").contains("mostly for table"));
    assert_eq!(cause(loads("scan_load", 40, BLOCKED_BY_STORE)), json!(["store-forwarding"]));
    assert_eq!(cause(loads("scan_load", 40, FROM_L1 | TLB_WALKED)), json!(["tlb-miss"]));
    // No time was sampled there, so other work hid these.
    assert_eq!(loads("main", 300, FROM_MEMORY), json!([]));
}

#[test]
fn cache_misses_alone_blame_only_code_that_is_slow() {
    let shop = workshop();
    let with_instructions = |count: u64| {
        with_cycles(&shop, &[CACHE_MISSES, INSTRUCTIONS], |file| {
            file.add(20, counted("scan_load", 1, 2_000_000)).add(20, counted("scan_load", 2, count));
        })
    };
    assert_eq!(with_instructions(16_000_000), json!([["memory-latency", "scan", "counters", 69]]));
    assert_eq!(with_instructions(400_000_000), json!([]));
}

#[test]
fn without_time_a_finding_claims_none() {
    let shop = workshop();
    let shared = |right_offset: u64, period: u64| {
        let mut file = PerfData::new(&shop, &[LOADS], &BUILD_ID);
        let tallies = file.address("tallies");
        let load = |name, data_address| MadeSample {
            data_address,
            latency: 100,
            data_source: FROM_WRITER,
            period,
            ..at(name)
        };
        file.add(60, load("add_left", tallies));
        file.add(5, MadeSample { thread: 1, ..load("add_right", tallies + right_offset) }).write(&shop);
        findings(&shop, "--symfs .")
    };
    assert_eq!(shared(8, 1), json!([]), "so few loads cannot have taken long");
    assert_eq!(shared(0, 2000), json!([["memory-latency", "add_left", "counters", null]]));
    assert_eq!(shared(8, 2000), json!([["false-sharing", "add_left", "counters", null]]));
    let text = shop.text("report --symfs .");
    assert!(text.contains("92% of the sampled loads' latency") && !text.contains("faster"), "{text}");
}

#[test]
fn real_recordings_give_findings_only_where_there_is_trouble() {
    let Some(shop) = shop_with_real_files() else { return };
    let of = |file: &str| findings(&shop, &format!("real/{file}"));
    assert_eq!(
        of("quipper/perf.data.callgraph_and_branch-3.8"),
        json!([["branch-mispredict", "chrome", "counters", null]])
    );
    assert_eq!(
        of("quipper/perf.data.weight_struct"),
        json!([["memory-latency", "[kernel]", "counters", null]])
    );
    // 5 of its 119,424 records are mispredicts.
    assert_eq!(of("autofdo/propeller_sample_1.perfdata1"), json!([]));
}

/// Adds to whyslow.data what a PMU would have: totals, and beside each of the timer's samples one of each event.
/// Its tree is three quarters back end, and it has so many mispredicts for each nanosecond.
fn add_counters(shop: &Workshop, mispredicts_per_ns: f64) {
    let mut bytes = fs::read(shop.path("recorded.data")).unwrap();
    let profile = whyslow_profile::read(&bytes[..]).unwrap();
    let shares =
        [("frontend_bound", 0.0), ("bad_speculation", 0.0), ("backend_bound", 0.75), ("retiring", 0.25)];
    let node =
        |(name, share): (&str, f64)| CountedNode { name: name.into(), share, ..CountedNode::default() };
    let core = CoreCounts {
        cpu_ns: 1,
        instructions: Some(1e9),
        nodes: shares.map(node).into(),
        ..CoreCounts::default()
    };
    let automatic = Event { is_automatic: true, ..Event::default() };
    let is_missing = mispredicts_per_ns > 0.01;
    let events = vec![
        Event { name: "branch-misses:u".into(), role: EventRole::BranchMisses.into(), ..automatic.clone() },
        Event { id: 1, name: "slots".into(), term: Some(0), ..automatic },
    ];
    let metric =
        |(name, share): (&str, f64)| Metric { name: name.into(), formula: format!("{share} * e0 / e0") };
    let metrics = if is_missing { Vec::new() } else { shares.map(metric).into() };
    let beside = |sample: &whyslow_profile::Sample| {
        [0, 1].map(|event| EventSample {
            time_ns: sample.time_ns,
            count: (sample.weight_ns as f64 * mispredicts_per_ns) as u64,
            event,
            thread: sample.thread,
            stack: sample.stack,
            cpu: sample.cpu,
            mode: sample.mode,
            truncated: false,
            samples: 1,
            skid: Skid::Unbounded,
            detail: None,
        })
    };
    let facts = Facts { events, metrics, counted: Some(Counted { cores: vec![core] }), ..Facts::default() };
    let event_samples = profile.samples.iter().flat_map(beside).collect();
    let (mut header, mut added) = (Vec::new(), Vec::new());
    Writer::new(&mut header).unwrap();
    Writer::new(&mut added).unwrap().append(Batch { facts, samples: Vec::new(), event_samples }).unwrap();
    bytes.extend(&added[header.len()..]);
    fs::write(shop.path("whyslow.data"), bytes).unwrap();
}

fn mispredicts(report: &Value) -> Option<&Value> {
    list(&report["findings"]).iter().find(|finding| finding["cause"] == "branch-mispredict")
}

#[test]
fn counters_come_before_the_model_in_every_view() {
    let shop = workshop();
    shop.build("branchy", "");
    for lookahead in ["", "--lookahead off"] {
        let has_model =
            shop.record(Access::Own, &format!("{lookahead} ./branchy shuffled")).json["topdown"].is_object();
        shop.shell("mv whyslow.data recorded.data");
        add_counters(&shop, 0.0001);
        let (whole, part) = (json_of(&shop, "report"), json_of(&shop, "report --name sum_large"));
        let annotation = json_of(&shop, "annotate sum_large");
        for tree in [&whole, &whole["functions"][0], &part, &annotation].map(|holder| &holder["topdown"]) {
            assert_eq!(
                json!([tree["source"], tree["backend_bound"], tree["bottleneck"][0]]),
                json!(["counters", 0.75, "backend_bound"])
            );
            assert_eq!(tree["model"]["source"] == "model", has_model);
        }
        assert_eq!(mispredicts(&part), None, "the counters saw none");
        assert!(!list(&part["findings"]).is_empty() || part["verdict"].to_string().contains("75%"), "{part}");
        for view in ["report", "report --topdown", "annotate sum_large"] {
            let text = shop.text(view);
            assert!(text.contains("counters: 75% back end") && !text.contains("model: "), "{text}");
        }
        assert!(shop.text("report --topdown").contains("top-down, counted"));

        let seconds = |key: &str| whole["run"][key].as_f64().unwrap_or(0.0);
        if seconds("user_s") < 0.5 * (seconds("wall_s") - seconds("paused_s")) {
            skip("the program waited for a CPU so long that its mispredicts hardly matter");
            continue;
        }
        // At 17 cycles each and the 3 GHz that is assumed, these take 57% of the CPU time.
        add_counters(&shop, 0.1);
        let report = json_of(&shop, "report --name sum_large");
        let found = mispredicts(&report).unwrap_or_else(|| panic!("{report}"));
        assert_eq!([&found["function"], &found["source"]], ["sum_large", "counters"]);
        assert!((0.2..0.6).contains(&found["time_share"].as_f64().unwrap()), "{found}");
    }
}
