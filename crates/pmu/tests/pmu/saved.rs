//! `perf stat` output in each of its forms, and as people paste it.

use proptest::proptest;
use whyslow_pmu::Run;

use crate::{figure, read};

const TEXT: &str = " Performance counter stats for './app':

          2,000.50 msec task-clock                #    1.000 CPUs utilized
     6,001,500,000      cycles                    #    3.000 GHz                      (75.00%)
    12,003,000,000      instructions              #    2.00  insn per cycle
                                                  #    0.05  stalled cycles per insn  (75.00%)
             1,234      page-faults
   <not supported>      LLC-loads

       2.001000000 seconds time elapsed
";

fn counts(run: &Run) -> Vec<(&str, Option<f64>)> {
    run.counts.iter().map(|count| (count.event.name.as_str(), count.value.clone().ok())).collect()
}

fn only(text: &str, cpu_id: &str) -> Run {
    let mut runs = read(text, cpu_id, &[]).unwrap();
    assert_eq!(runs.len(), 1, "{text}");
    runs.remove(0)
}

#[test]
fn every_form_gives_the_same_counts() {
    let swap =
        |text: &str, thousands: &str| text.replace(',', "\0").replace('.', ",").replace('\0', thousands);
    let prefixed = |margin: &str| TEXT.lines().map(|line| format!("{margin}{line}\n")).collect::<String>();
    let csv = "2000.50,msec,task-clock,2000500000,100.00,1.000,CPUs utilized\n6001500000,,cycles,1500375000,75.00,3.000,GHz\n\
        12003000000,,instructions,2000500000,100.00,2.00,insn per cycle\n,,,,,0.05,stalled cycles per insn\n\
        1234,,page-faults,2000500000,100.00,,\n<not supported>,,LLC-loads,0,100.00,,\n";
    let json: String = csv.lines().map(|line| line.split(',').collect::<Vec<_>>()).filter(|row| !row[0].is_empty()).map(|row| {
        format!("{{\"counter-value\" : \"{}\", \"unit\" : \"{}\", \"event\" : \"{}\", \"pcnt-running\" : {}}}\n", row[0], row[1], row[2], row[4])
    }).collect();
    let forms = [
        TEXT.into(),
        TEXT.replace(',', ""),
        TEXT.replace(',', "'").replace('\n', "\r\n"),
        swap(TEXT, "."),
        swap(TEXT, " "),
        swap(TEXT, "\u{202f}"),
        TEXT.replace("  ", "\u{a0} "),
        TEXT.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ") + "\n").collect(),
        TEXT.replace("2,000.50 msec task-clock", "2000.500000      task-clock (msec)"),
        TEXT.replace("2,000.50 msec", "2,000,500,000"),
        TEXT.replace("(75.00%)", "( +-  1.25% )  (75.00%)").replace("2.001000000", "2.001 +- 0.012"),
        TEXT.lines().skip(2).map(|line| format!("{line}\n")).collect(),
        format!(
            "I ran it 3 times:\n10 instructions\n```\n$ perf stat -e cycles,instructions ./app\n{TEXT}```\n2 cycles later, it ends.\n"
        ),
        prefixed("> "),
        prefixed("# "),
        prefixed("// "),
        prefixed("2025-03-01T10:00:00.1234567Z "),
        TEXT.replace("3.000", "\x1b[32m3.000\x1b[m"),
        format!("# started on Sat Mar  1 10:00:00 2025\n\n{csv}"),
        csv.replace('.', ","),
        csv.replace(',', ";").replace('.', ","),
        csv.replace(',', "\t"),
        csv.lines().map(|line| format!("\"{}\"\r\n", line.replace(',', "\",\""))).collect(),
        json.replace('.', ","),
        json.replace("75.00", "7.5e+01"),
        json.replace(", ", ",\n  ").replace('{', "{\n  ").replace('}', "\n}"),
        json,
    ];
    let expected = [
        ("task-clock", Some(2000.5)),
        ("cycles", Some(6_001_500_000.0)),
        ("instructions", Some(12_003_000_000.0)),
        ("page-faults", Some(1234.0)),
        ("LLC-loads", None),
    ];
    for text in forms {
        let run = only(&text, "");
        assert_eq!(counts(&run), expected, "{text}");
        assert_eq!(
            (figure(&run, "ipc"), run.counts[1].coverage, &run.warnings[..]),
            (Ok(2.0), Some(0.75), &[][..]),
            "{text}"
        );
        assert!((figure(&run, "frequency").unwrap() - 3.0).abs() < 1e-9);
    }
}

#[test]
fn intervals_and_scopes_are_runs_of_their_own() {
    let text = "#  time core cpus counts unit events\n 1.000000000 S0-D0-C0  2  400  cycles\n 1.000000000 S0-D0-C1  2  500  cycles\n\
        1.000000000 S0-D0-C0  2  800  instructions\n 1.000000000 S0-D0-C1  2  0  instructions\n 2.500000000 S0-D0-C0  2  <not counted>  cycles\n";
    let csv = "1.000000000,S0-D0-C0,2,400,,cycles,9,100.00\n1.000000000,S0-D0-C1,2,500,,cycles,9,100.00\n\
        1.000000000,S0-D0-C0,2,800,,instructions,9,100.00\n1.000000000,S0-D0-C1,2,0,,instructions,9,100.00\n2.500000000,S0-D0-C0,2,<not counted>,,cycles,0,0.00\n";
    for text in [text, csv] {
        let summary = |run: &Run| {
            format!(
                "{:?} {:?} {:?} {:?}",
                run.label.time_s,
                run.label.scope,
                run.times.elapsed_s,
                figure(run, "ipc").ok()
            )
        };
        let runs: Vec<_> = read(text, "", &[]).unwrap().iter().map(summary).collect();
        assert_eq!(
            runs,
            [
                r#"Some(1.0) Some("S0-D0-C0") Some(1.0) Some(2.0)"#,
                r#"Some(1.0) Some("S0-D0-C1") Some(1.0) Some(0.0)"#,
                r#"Some(2.5) Some("S0-D0-C0") Some(1.5) None"#
            ]
        );
    }
    let threads =
        read("   my worker-71   1,000   cycles\n   main-70   2,000   cpu/event=0x3c,umask=0/\n", "", &[])
            .unwrap();
    assert_eq!(
        threads.iter().map(|run| run.label.scope.as_deref()).collect::<Vec<_>>(),
        [Some("my worker-71"), Some("main-70")]
    );
    assert_eq!(
        counts(&only("7,,cpu/event=0x3c,umask=0/u,9,100.00,,", "")),
        [("cpu/event=0x3c,umask=0/u", Some(7.0))]
    );
}

#[test]
fn counts_that_cannot_be_true_are_refused() {
    let check = |text: &str, cpu_id, name, expected: &str| {
        let run = only(text, cpu_id);
        let count = run.counts.iter().find(|count| count.event.name == name).map(|count| count.value.clone());
        let why = count.unwrap_or_else(|| figure(&run, name)).unwrap_err();
        assert!(why.contains(expected), "{name}: {why}");
    };
    check("900000 cycles\n0 stalled-cycles-backend", "", "stalled-cycles-backend", "read 0");
    check("900000 cycles\n0 r1234", "", "r1234", "no other event shows");
    check("900000 branches\n2000000 branch-misses", "", "branches", "cannot both be true");
    check("1.00 msec task-clock\n90000000000 cycles", "", "cycles", "10 GHz");
    check("900000 L1-dcache-loads\n1800000 L1-dcache-load-misses", "", "l1d_miss_rate", "they give 200%");
    check("0 context-switches:u", "", "context-switches:u", "in the kernel");
    check("900 cycles:u\n900 instructions:k", "", "ipc", "no ipc");
    let zen = "100 ls_not_halted_cyc\n120 de_no_dispatch_per_slot.no_ops_from_frontend\n240 de_no_dispatch_per_slot.backend_stalls\n\
        6 de_no_dispatch_per_slot.smt_contention\n234 de_src_op_disp.all\n180 ex_ret_ops";
    assert_eq!(figure(&only(zen, "AuthenticAMD-25-61-2"), "backend_bound"), Ok(40.0));
    check(zen, "AuthenticAMD-26-2-1", "backend_bound", "adds up to 75%");
    // Zen 4 and Zen 5 have these same events.
    let unnamed = only(zen, "");
    assert!(figure(&unnamed, "backend_bound").is_err() && unnamed.warnings[0].contains("--cpuid"));
}

#[test]
fn each_type_of_core_gets_its_own_tree() {
    let text = "1000 cpu_core/topdown-retiring/\n1000 cpu_core/topdown-bad-spec/\n".to_owned()
        + "2000 cpu_core/topdown-fe-bound/\n6000 cpu_core/topdown-be-bound/\n\
        1000 cpu_atom/CPU_CLK_UNHALTED.CORE/\n500 cpu_atom/TOPDOWN_FE_BOUND.ALL/\n1000 cpu_atom/TOPDOWN_BE_BOUND.ALL/\n3000 cpu_atom/TOPDOWN_RETIRING.ALL/";
    for cpu_id in ["", "GenuineIntel-6-97-2"] {
        let run = only(&text, cpu_id);
        assert_eq!(
            [Some("cpu_core"), Some("cpu_atom")].map(|pmu| run.share(pmu, "backend_bound")),
            [Some(0.6), Some(0.2)]
        );
    }
}

#[test]
fn what_cannot_be_read_is_said() {
    assert!(read("real 0m2.001s\n", "", &[]).unwrap_err().to_string().contains("perf stat -o"));
    let run = only(&TEXT.replace("1,234", "1,2,34"), "");
    assert!(run.warnings[0].starts_with("Line 7 was skipped"), "{:?}", run.warnings);
    assert!(read(",,cycles,9,100.00,,\n", "", &[]).unwrap_err().to_string().contains("Line 1 was skipped"));
    for count in ["\u{661}\u{669}", "n/a"] {
        let run = only(&format!("{count},msec,task-clock,9,100.00\n7,,cycles,9,100.00\n"), "");
        assert!(run.warnings[0].starts_with("Line 1 was skipped"), "{:?}", run.warnings);
    }
    let object = |count: &str| format!("{{\"counter-value\" : {count}, \"event\" : \"cycles\"}}\n");
    assert!(only(&(object("\"7\"") + &object("null")), "").warnings[0].starts_with("Line 2 was skipped"));
    let hidden =
        "   TopdownL1 (cpu_core)  #  60.0 %  tma_backend_bound\n    #  40.0 %  tma_retiring  (80.00%)\n";
    let run = only(&TEXT.replace("   <not supported>      LLC-loads\n", hidden), "");
    assert!(run.warnings[0].contains("-M TopdownL1"), "{:?}", run.warnings);
    assert_eq!(run.counts[3].coverage, None, "that share is the tree's");
}

proptest! {
    #![proptest_config(crate::seeded(100))]
    #[test]
    fn no_damage_panics(at in 0..TEXT.len(), length in 0..30usize, text in "[0-9,.;'’\u{66b} \n{}\"#<>/:()é%-]{0,8}") {
        let _ = read(&format!("{}{text}{}", &TEXT[..at], &TEXT[(at + length).min(TEXT.len())..]), "", &[]);
    }
}

#[test]
fn a_decimal_comma_is_not_a_separator() {
    let rows =
        ["812,25,msec,task-clock,812250000,100,00,1,CPUs utilized", "97,,page-faults,812250000,50,00,,"];
    // With `-r`, `-I`, `--per-core` and `--per-thread`.
    let forms = [
        ("", ",1,50%", None),
        ("2,000123456,", "", Some(2.000123456)),
        ("S0-D0-C1,2,", "", None),
        ("a,b-77,", ",0,00%", None),
    ];
    for (start, spread, time_s) in forms {
        let row =
            |row: &str| format!("{start}{}\n", row.replace(",812250000", &format!("{spread},812250000")));
        let run = only(&rows.map(row).concat(), "");
        assert_eq!(counts(&run), [("task-clock", Some(812.25)), ("page-faults", Some(97.0))], "{start}");
        assert_eq!(
            (run.label.time_s, run.counts[1].coverage, run.warnings.len()),
            (time_s, Some(0.5), 0),
            "{start}"
        );
    }
    let refusal = read("1,234,567,,page-faults,812250000,100.00,,\n", "", &[]).unwrap_err().to_string();
    assert!(refusal.contains("Line 1"), "{refusal}");
}

#[test]
fn full_width_digits_and_rows_of_metrics() {
    let wide = |letter: char| {
        if letter.is_ascii_digit() { char::from_u32(u32::from(letter) + 0xfee0).unwrap() } else { letter }
    };
    assert_eq!(counts(&only(&TEXT.chars().map(wide).collect::<String>(), "")), counts(&only(TEXT, "")));
    let run = only("app-12,5,,page-faults,100,100.00,,\napp-12,,,,,,0.5,CPUs  cpus_utilized\n", "");
    assert_eq!((counts(&run), run.warnings.len()), (vec![("page-faults", Some(5.0))], 0));
}
