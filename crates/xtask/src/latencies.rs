//! Measures this core's latencies and throughputs by instruction class, and holds its table against them.

use std::fmt::Write;
use std::fs;

use whyslow_model::Model;
use whyslow_model::core::{Core, Table, table_for_cpuinfo};
use whyslow_sys::procfs;
use whyslow_testkit::Workshop;

use crate::scoreboard::{Scoreboard, at_least};

/// For each class, an instruction whose `T` is both an input and its result. `S` is a register that never changes.
const KERNELS: [(&str, &str); 36] = [
    ("alu", "add rT, rS"),
    ("shift", "rol rT, 3"),
    ("shift-by-cl", "rol rT, cl"),
    ("double-shift", "shld rT, rS, 3"),
    ("lea", "lea rT, [rT + rS]"),
    ("complex-lea", "lea rT, [rT + rS * 2 + 8]"),
    ("select", "cmovc rT, rS"),
    ("multiply", "imul rT, rS"),
    ("wide-multiply", "mov rax, rT; mul rS; mov rT, rax"),
    ("divide32", "mov eax, rTd; or eax, 0x7000000; xor edx, edx; div rSd; mov rTd, eax"),
    ("divide64", "mov rax, rT; bts rax, 50; xor edx, edx; div rS; mov rT, rax"),
    ("bit-count", "popcnt rT, rT"),
    ("bit-scan", "bsr rT, rS"),
    ("deposit", "pdep rT, rT, rS"),
    ("crc", "crc32 rT, rS"),
    ("load", "and rT, 0; mov rT, [rdi + rT]"),
    ("vector-logic", "vpxor ymmT, ymmT, ymmS"),
    ("vector-add", "vpaddd ymmT, ymmT, ymmS"),
    ("vector-shift", "vpslld ymmT, ymmT, 3"),
    ("vector-multiply", "vpmullw ymmT, ymmT, ymmS"),
    ("vector-multiply32", "vpmulld ymmT, ymmT, ymmS"),
    ("shuffle", "vpshufb ymmT, ymmT, ymmS"),
    ("lane-shuffle", "vperm2i128 ymmT, ymmT, ymmS, 3"),
    ("permute", "vpermd ymmT, ymmS, ymmT"),
    ("blend", "vblendvps ymmT, ymmT, ymmS, ymmS"),
    ("to-integer and back", "vmovq rT, xmmT; vmovq xmmT, rT"),
    ("float-add", "vaddpd ymmT, ymmT, ymmS"),
    ("float-multiply", "vmulpd ymmT, ymmT, ymmS"),
    ("fused-multiply", "vfmadd231pd ymmT, ymmS, ymmS"),
    ("float-compare", "vmaxpd ymmT, ymmT, ymmS"),
    ("divide-single", "vdivss xmmT, xmmT, xmmS"),
    ("divide-double", "vdivsd xmmT, xmmT, xmmS"),
    ("root-double", "vsqrtsd xmmT, xmmT, xmmT"),
    ("convert", "vcvtdq2ps ymmT, ymmT"),
    ("round", "vroundpd ymmT, ymmT, 1"),
    ("aes", "vaesenc xmmT, xmmT, xmmS"),
];
const CHAINS: [usize; 2] = [1, 7];
const COPIES: usize = 14;
const TOLERANCE: f64 = 0.25;

/// It prints the cycles of each kernel's body, and the body in hex. The quickest of many short trials is taken, so
/// that one without a busy sibling is among them.
const HARNESS: &str = r#"
#include <stdio.h>
#include <time.h>
static double ones[8] = {1.0000001, 1.0000001, 1.0000001, 1.0000001};
static double seconds(void (*kernel)(double *, long)) {
    struct timespec start, end;
    clock_gettime(CLOCK_MONOTONIC, &start);
    kernel(ones, 2000);
    clock_gettime(CLOCK_MONOTONIC, &end);
    return end.tv_sec - start.tv_sec + (end.tv_nsec - start.tv_nsec) / 1e9;
}
extern struct { void (*run)(double *, long); unsigned char *start, *end; } kernels[COUNT];
int main(void) {
    double best[COUNT];
    for (int trial = 0; trial < 400; trial++)
        for (int index = 0; index < COUNT; index++) {
            double taken = seconds(kernels[index].run);
            best[index] = trial == 0 || taken < best[index] ? taken : best[index];
        }
    for (int index = 0; index < COUNT; index++) {
        printf("%f ", best[index] / best[0]);
        for (unsigned char *byte = kernels[index].start; byte < kernels[index].end; byte++)
            printf("%02x", *byte);
        puts("");
    }
}
"#;

fn assembly() -> Result<String, std::fmt::Error> {
    let (mut text, mut table) =
        (String::from(".intel_syntax noprefix\n.text\n"), String::from(".data\n.globl kernels\nkernels:\n"));
    for (index, (template, chains)) in
        KERNELS.iter().flat_map(|(_, template)| CHAINS.map(|chains| (template, chains))).enumerate()
    {
        writeln!(text, "run{index}: push r12; push r13; push r14; push r15; mov r15, 7; mov ecx, 3")?;
        (8..16).try_for_each(|register| writeln!(text, "vmovupd ymm{register}, [rdi]"))?;
        writeln!(text, ".p2align 6\nstart{index}:")?;
        (0..COPIES).try_for_each(|copy| {
            writeln!(text, "{}", template.replace('T', &(8 + copy % chains).to_string()).replace('S', "15"))
        })?;
        writeln!(
            text,
            "end{index}: dec rsi; jnz start{index}; vzeroupper; pop r15; pop r14; pop r13; pop r12; ret"
        )?;
        writeln!(table, ".quad run{index}, start{index}, end{index}")?;
    }
    Ok(text + &table + ".section .note.GNU-stack,\"\",@progbits\n")
}

pub fn run(workshop: &Workshop, board: &mut Scoreboard) {
    let name = table_for_cpuinfo(|key| procfs::field("/proc/cpuinfo", key).unwrap_or_default());
    let core = Table::built_in(name).and_then(|table| Core::new(&table)).expect("a built-in table");
    fs::write(workshop.path("kernels.s"), assembly().expect("text")).expect("a writable folder");
    fs::write(workshop.path("harness.c"), HARNESS).expect("a writable folder");
    let output = workshop.shell(&format!(
        "cc -O2 -DCOUNT={} harness.c kernels.s -o kernels; ./kernels",
        KERNELS.len() * CHAINS.len()
    ));
    // The first kernel is a chain of additions, which take one cycle each on every core.
    let figures = output.lines().filter_map(|line| line.split_once(' ')).map(|(measured, hex)| {
        let code: Vec<_> = (0..hex.len() / 2)
            .filter_map(|index| u8::from_str_radix(&hex[2 * index..][..2], 16).ok())
            .collect();
        (
            measured.parse().unwrap_or(f64::NAN),
            Model::new(core.clone()).repeated_cycles(&code) / COPIES as f64,
        )
    });
    let figures: Vec<(f64, f64)> = figures.collect();
    let agrees = |(measured, modelled): &(f64, f64)| (modelled / measured - 1.0).abs() <= TOLERANCE;
    println!("{name}: cycles, measured / modelled\n{:22}{:>16}{:>16}", "class", "one chain", "seven chains");
    for ((class, _), pair) in KERNELS.iter().zip(figures.chunks(CHAINS.len())) {
        let cells = pair
            .iter()
            .map(|pair| format!("{:7.2} /{:6.2}{}", pair.0, pair.1, if agrees(pair) { ' ' } else { '!' }));
        println!("{class:22}{}", cells.collect::<String>());
    }
    board.check(
        "figures within a quarter, %",
        &[100.0 * figures.iter().filter(|pair| agrees(pair)).count() as f64 / figures.len() as f64],
        at_least(90.0),
    );
}
