//! perf's syntax.

use proptest::proptest;
use whyslow_pmu::{Catalog, Encoder, Machine, Mode};

use crate::typical;

const SKYLAKE: &str = "GenuineIntel-6-5E-3";

#[test]
fn every_spelling_gives_the_kernels_fields() {
    let check = |cpu_id, text, kind, config, config1, mode| {
        let (machine, catalog) = typical(cpu_id);
        let attr = Encoder::new(&machine, &catalog).event(text, None).unwrap()[0].attr;
        assert_eq!(
            (attr.kind, attr.config[0], attr.config[1], attr.mode()),
            (kind, config, config1, mode),
            "{text}"
        );
    };
    check(SKYLAKE, "cpu-cycles:u", 0, 0, 0, Mode::User);
    check(SKYLAKE, "faults", 1, 2, 0, Mode::All);
    check(SKYLAKE, "dTLB-store-misses:k", 3, 0x1_0103, 0, Mode::Kernel);
    check(SKYLAKE, "r1c2", 4, 0x1c2, 0, Mode::All);
    check(SKYLAKE, "cpu/r1c2/uk", 4, 0x1c2, 0, Mode::All);
    check(SKYLAKE, "cpu/event=0x0e,umask=1,cmask=2,inv,edge,any/u", 4, 0x02a4_010e, 0, Mode::User);
    check(SKYLAKE, "uops_issued.any:c1:i1:u", 4, 0x0180_010e, 0, Mode::User);
    check(SKYLAKE, "cpu/uops_issued.any,cmask=1/", 4, 0x0100_010e, 0, Mode::All);
    check(SKYLAKE, "instructions/cmask=16,inv/", 4, 0x1080_00c0, 0, Mode::All);
    check(SKYLAKE, "cpu/event=0xb7,umask=1,offcore_rsp=0x3fbc000491/", 4, 0x1b7, 0x3f_bc00_0491, Mode::All);
    check(SKYLAKE, "cpu/event=0xcd,umask=1,ldlat=30/pp", 4, 0x1cd, 30, Mode::All);
    check(SKYLAKE, "frontend_retired.latency_ge_16", 4, 0x1c6, 0x40_1006, Mode::All);
    check("AuthenticAMD-25-61-2", "de_no_dispatch_per_slot.backend_stalls", 4, 0x1_0000_1ea0, 0, Mode::All);
    check("0x410fd4f0", "stall_slot:u", 4, 0x3f, 0, Mode::User);
}

#[test]
fn mistakes_name_the_fix() {
    let (machine, catalog) = typical(SKYLAKE);
    let check = |text, expected| {
        let error = Encoder::new(&machine, &catalog).list(text).unwrap_err().to_string();
        assert!(error.contains(expected), "{text}: {error}");
    };
    check("instructoins", "Did you mean instructions");
    check("uops_isued.any", "UOPS_ISSUED.ANY");
    check("cpu/event=0x3c,cmask=256/", "goes up to 0xff");
    check("cpu/event=0x3c,mask=1/", "no term `mask`");
    check("cpu/event=zero/", "takes a number");
    check("cpu/event=0x3c", "close the terms");
    check("cpuu/event=1/", "Did you mean cpu");
    check("{cycles,instructions", "close the group");
    check("cycles:x", "not a modifier");
    check("cycles:pppp", "highest precise level");
    check("cycles,,instructions", "write a name");
}

#[test]
fn a_hybrid_chip_gets_a_group_for_each_type_of_core() {
    let mut files = whyslow_testkit::sysfs("GenuineIntel-6-97-2", &["cpu_core", "cpu_atom"], false);
    for pmu in ["cpu_core", "cpu_atom"] {
        files.insert(format!("/sys/bus/event_source/devices/{pmu}/caps/max_precise"), "2".into());
    }
    let machine = Machine::read(&files);
    let catalog = Catalog::builtin(&machine);
    let list = Encoder::new(&machine, &catalog).list("{cycles:P,topdown-retiring}:u").unwrap();
    let fields = |event: &whyslow_pmu::Event| {
        format!("{} {:x} {}", event.name, event.attr.config[0], event.attr.precise_ip)
    };
    let groups: Vec<Vec<_>> = list.groups.iter().map(|group| group.iter().map(fields).collect()).collect();
    assert_eq!(
        groups[0],
        ["cpu_core/slots/ 400 0", "cpu_core/cycles/Pu 400000000 2", "cpu_core/topdown-retiring/u 8000 0"]
    );
    assert_eq!(groups[1], ["cpu_atom/cycles/Pu a00000000 2"]);
    assert!(list.groups.concat().iter().all(|event| event.attr.mode() == Mode::User));
}

proptest! {
    #![proptest_config(crate::seeded(256))]
    #[test]
    fn no_text_panics(text in "(cpu|cycles|r1|[{}/,:=@#()é0-9xupc. -]|event|cmask|if|else|min){0,12}") {
        static CPU: std::sync::LazyLock<(Machine, Catalog)> = std::sync::LazyLock::new(|| typical(SKYLAKE));
        let _ = Encoder::new(&CPU.0, &CPU.1).list(&text);
        let _ = whyslow_pmu::formula::parse(&text);
    }
}
