//! The parsers of text.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use whyslow_bench::History;
use whyslow_model::Model;
use whyslow_model::core::{Core, Table, table_for_cpuinfo};
use whyslow_pmu::catalog::Source;
use whyslow_pmu::saved::{Context, analyse};
use whyslow_pmu::{Catalog, CpuId, Encoder, Error, Machine, Request};
use whyslow_render::terminal::{self, StatView};
use whyslow_render::{json, markdown};
use whyslow_symbols::jit::JitSymbols;

use crate::views::STYLE;

pub const CPUS: [&str; 3] = ["GenuineIntel-6-97-2", "AuthenticAMD-25-61-2", "0x410fd4f0"];
const COUNTS: &str =
    "9,,cycles,5,100.00\n7,,instructions,5,50.00\n3,,a.b,5,100.00\n2.5,msec,task-clock,5,100.00\n";

static MACHINES: LazyLock<[(Machine, Catalog); 3]> = LazyLock::new(|| {
    CPUS.map(|id| Machine::typical(&id.parse().expect("a CPU's id")))
        .map(|machine| (machine.clone(), Catalog::builtin(&machine)))
});

pub fn seeds(texts: &[&str]) -> Vec<Vec<u8>> {
    texts.iter().map(|text| text.as_bytes().into()).collect()
}

/// Works out every figure of saved counts, and shows them in each form.
fn show_counts(
    text: &str,
    cpu_id: Option<&CpuId>,
    extend: &dyn Fn(&Machine, &mut Catalog) -> Result<(), Error>,
) {
    let request = &Request { level: u8::MAX, ..Request::default() };
    let runs = analyse(text, &Context { place: "the input", cpu_id, request, extend }).unwrap_or_default();
    let mut view =
        StatView { verbose: true, descriptions: true, sample_target: Some("-a".into()), said: Vec::new() };
    for run in &runs {
        view.run(run, None, &STYLE);
        whyslow_render::stat::csv(run, None, ",");
    }
    whyslow_render::stat::json(&runs, None);
}

pub fn stat(input: &[u8]) {
    // Guessing the CPU is slow, so most inputs name one.
    let cpu_id = (!input.len().is_multiple_of(16)).then(|| &MACHINES[input.len() % 3].0.cpu_id);
    show_counts(&String::from_utf8_lossy(input), cpu_id, &|_, _| Ok(()));
}

pub fn stat_seeds() -> Vec<Vec<u8>> {
    seeds(&[
        "> Performance counter stats for 'a' (3 runs):\n> 2,000.50 msec task-clock  # 1.0 CPUs\n> 6.001.500  cycles:u  (75,00%)\n\
         > <not counted>  cpu_core/slots/\n> 1 234  r1c2 [cpu]\n>  # 5 x (50.00%)\n> 2.001 +- 0.1 seconds time elapsed\n> 1.5 seconds user\n",
        "1.000000001 S0-D0-C1 2  400  slots\n1.000000001 S0-D0-C1 2  100  topdown-retiring  /job\n2.000000001 app-7  9 ns duration_time\n",
        "1.5,CPU0,2000,50,msec,task-clock,2000,100,00\n2.5;9;;cpu/event=1,umask=2/;/job;0.5%;20;50.00;;\n\"1e3\"\t\t\"ex_ret_ops\"\t5\t100\n",
        "[{\"interval\" : 1.5, \"cpu\" : \"0\", \"counter-value\" : \"12.000000\", \"unit\" : \"\",\n\"event\" : \"stall_slot\", \"pcnt-running\" : 99,5}]\n",
        "1,000000001,a,b-7,460,64,msec,task-clock,0,49%,460644900,100,00,0,CPUs\nS0,2,\u{ff14},,cs,5,100,00\nS0,,,,,0.5,x\n",
        COUNTS,
    ])
}

/// The input is the file of each kind of catalog at once, and after a NUL, more rows for their mapfiles.
pub fn catalog(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let (content, rows) = text.split_once('\0').unwrap_or((&text, ""));
    let files: BTreeMap<_, _> = [
        ("c/intel/mapfile.csv", format!("{rows}\nGenuineIntel-6-97,V1,/a.json,metrics,,,Core")),
        (
            "c/linux/mapfile.csv",
            format!("{rows}\nAuthenticAMD-25-[[:xdigit:]]+,v1,m,core\n0x410fd4f0,v1,m,core"),
        ),
        ("c/intel/a.json", content.into()),
        ("c/linux/m/a.json", content.into()),
        ("c/linux/recommended.json", r#"[{"EventName": "STD", "EventCode": "0x11"}]"#.into()),
        ("c/arm/a.json", content.into()),
    ]
    .map(|(path, text)| (path.to_owned(), text))
    .into();
    let sources = Source::find(&files, "c");
    for (machine, _) in &*MACHINES {
        show_counts(COUNTS, Some(&machine.cpu_id), &|machine, catalog| {
            catalog.add_sources(machine, &files, &sources);
            let encoder = Encoder::new(machine, catalog);
            let _ = (encoder.listing(), encoder.list("a.b"));
            Ok(())
        });
    }
}

pub fn catalog_seeds() -> Vec<Vec<u8>> {
    const EVENT: &str = r#"{"EventName": "A.B", "EventCode": "0x2a,0x2b", "UMask": "1", "UMaskExt": "0", "Counter": "0,1-3",
"MSRIndex": "0x3f6", "MSRValue": "4", "PEBS": "1", "Precise": "1", "Unit": "cpu", "Filter": "edge=1", "SampleAfterValue": "7"}"#;
    const INTEL: &str = r#"{"MetricName": "Retiring", "LegacyName": "m_r", "Category": "TMA", "Formula": "a / b[0] * c",
"Events": [{"Name": "A.B:c1:one_unit", "Alias": "a"}, {"Name": "UNC_X:filter1=0x1", "Alias": "b"}], "ParentCategory": "",
"Constants": [{"Name": "THREADS_PER_CORE", "Alias": "c"}], "LocateWith": "A.B_PS", "UnitOfMeasure": "percent",
"Threshold": {"Formula": "a > 5 | m_r > 0.1", "ThresholdMetrics": [{"Alias": "a", "Value": "m_r"}]}}"#;
    const LINUX: &str = r#"{"ArchStdEvent": "STD"}, {"MetricName": "tma_a", "MetricExpr": "a.b / cycles", "ScaleUnit": "100%",
"MetricGroup": "TopdownL1", "MetricThreshold": "tma_a > 0.1", "PublicDescription": "Sample with: A.B. "},
{"MetricName": "b", "MetricExpr": "tma_a / 2", "MetricGroup": "TopdownL2;tma_a_group"}"#;
    const ARM: &str = r#"{"product_configuration": {"implementer": "0x41", "part_num": "0xd4f", "major_revision": 0},
"events": {"A.B": {"code": "0x3"}}, "groups": {"metrics": {"G": {"metrics": ["a"]}}},
"metrics": {"a": {"formula": "A.B / cycles * 100", "units": "percent"}, "b": {"formula": "50"}},
"methodologies": {"topdown_methodology": {"decision_tree": {"root_nodes": ["a"],
"metrics": [{"name": "a", "next_items": ["b"], "sample_events": ["A.B"]}]}}}}"#;
    let intel =
        format!("{{\"Events\": [{EVENT}], \"Metrics\": [{INTEL}]}}\0GenuineIntel-6-(97|9A),V1,/a.json,core");
    seeds(&[&intel, &format!("[{EVENT}, {LINUX}]"), ARM])
}

/// The input is a user's file of metrics.
pub fn formula(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    show_counts(COUNTS, Some(&MACHINES[1].0.cpu_id), &|_, catalog| catalog.add_metrics("the input", &text));
}

pub fn formula_seeds() -> Vec<Vec<u8>> {
    seeds(&[
        "[G] # mine\n_a = min(cycles, 0x10) % 3 if #smt_on && has_event(a.b) else -1e3\nb = d_ratio(_a, ipc) * _a ; 100% ; Of it\n",
        "c = cpu@event\\=1\\,umask\\=2@u / duration_time >= seconds(cycles) ^ strcmp_cpuid_str(0x41) | a.b[0] + source_count(a.b)",
        r#"[{"MetricName": "a", "MetricExpr": "max(a.b:R, #slots)", "MetricThreshold": "a > 1", "MetricGroup": "TopdownL1"}]"#,
    ])
}

pub fn event(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let _ = (text.parse::<CpuId>(), whyslow_pmu::number_list(&text));
    let (machine, catalog) = &MACHINES[input.len() % 3];
    let _ = Encoder::new(machine, catalog).list(&text);
}

pub fn event_seeds() -> Vec<Vec<u8>> {
    seeds(&[
        "cycles:upp,{r1c2,task-clock/period=9/}:k",
        "cpu/event=0x3c,cmask=1,inv,name='a',config1=2/P,cpu_core/topdown-retiring/",
        "INST_RETIRED.ANY:c2:e1:SUP,sched:sched_switch",
        "0-3,8",
        CPUS[0],
    ])
}

pub fn perf_map(input: &[u8]) {
    let mut symbols = JitSymbols::default();
    let taken = symbols.add_perf_map(&input[..input.len() / 2], 0);
    symbols.add_perf_map(&input[taken..], 10);
    let text = String::from_utf8_lossy(input);
    for address in text.split_whitespace().flat_map(|word| u64::from_str_radix(word, 16)).take(256) {
        symbols.frame(address, 5, 30);
    }
}

pub fn perf_map_seeds() -> Vec<Vec<u8>> {
    seeds(&[
        "1000 20 LazyCompile:*f a.js:1\r\n0x1010 0x2000 Ljava/A;::b\nfffffffffffff000 fff _ZN1a1bEv\n2000 fffffff c\n",
    ])
}

pub fn history(input: &[u8]) {
    let Ok(mut history) = History::parse(&String::from_utf8_lossy(input)) else { return };
    terminal::history(&history.steps, &STYLE);
    markdown::history(&history.steps);
    json::history(&history.steps);
    history.steps.first().cloned().into_iter().for_each(|step| history.add(step));
    let again = History::parse(&history.to_text()).expect("what was saved can be read");
    assert_eq!(again.steps.len(), history.steps.len());
}

pub fn history_seeds() -> Vec<Vec<u8>> {
    const EXTREME: &str = r#"{"whyslow_bench": 1, "steps": [{"name": "", "saved_unix_s": 18446744073709551615, "command": "",
"machine": {"host": "", "cpu": "", "cpus": 0, "kernel": ""},
"runs": [{"wall_s": 1e308, "user_s": -1e308, "system_s": 5e-324, "peak_memory_bytes": 18446744073709551615}]}]}"#;
    seeds(&[include_str!("../../whyslow/tests/histories/format-1.json"), EXTREME])
}

pub fn kallsyms(input: &[u8]) {
    let symbols = whyslow_symbols::kallsyms::KernelSymbols::from_table(input);
    let start = symbols.address_of("_stext").unwrap_or_default();
    for address in [0, start, start.wrapping_add(0x1234), u64::MAX] {
        if let Some(name) = symbols.name(address) {
            whyslow_symbols::FunctionName::plain(name).display("");
        }
    }
}

pub fn kallsyms_seeds() -> Vec<Vec<u8>> {
    let names = [
        "read.isra.0",
        "_ZN1a1bEv\t[module]",
        "_RNvCs1_3app4work",
        "__grid_MOD_relax",
        "_QMgridFhostPinner",
        "_ZmmIfffOOOT9223372036854775807_sffE",
    ];
    names.map(|name| format!("ffffffff81000000 T _stext\nffffffff81001000 t {name}\n").into_bytes()).into()
}

/// The input amends a core's table. Its comments are the fields of /proc/cpuinfo, which choose that table.
pub fn core(input: &[u8]) {
    /// A load, a division, a store, a vector sum and a locked increment.
    const CODE: &[u8] = b"\x48\x8b\x07\x48\xf7\xf1\x48\x89\x06\xc5\xfc\x58\xc1\xf0\xff\x03";
    let text = String::from_utf8_lossy(input);
    let field = |key: &str| text.lines().find_map(|line| line.strip_prefix('#')?.strip_prefix(key));
    let name = table_for_cpuinfo(|key| field(key).unwrap_or_default().trim().into());
    let mut table = Table::built_in(name).expect("a table for every processor");
    let Ok(core) = table.amend(&text).and_then(|()| Core::new(&table)) else { return };
    let mut model = Model::new(core.beside_sibling(core.sibling_share(2.0)));
    _ = (model.machine(), model.bandwidths(), model.loop_cycles(CODE));
}

pub fn core_seeds() -> Vec<Vec<u8>> {
    seeds(&[
        include_str!("../../model/cores/generic.txt"),
        include_str!("../../model/cores/zen3.txt"),
        "#vendor_id GenuineIntel\n#cpu family 6\n#model 85\n#flags amx_tile\nwidth 8\r\n@mine 0|1\nalu 1 @mine busy 2 slots 3\n",
    ])
}
