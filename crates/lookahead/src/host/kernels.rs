//! Times each class of instruction, and the front end, in small loops.

use std::arch::asm;
use std::time::Instant;

use whyslow_isa::kernels::{TimedCode, TimedCore, TimedKernel};

const TURNS: usize = 400;
/// All loops take turns, and each counts its quickest trial, so that one without a busy sibling is likely among them.
const TRIALS: usize = 60;
const NOPS: usize = 360;
const BRANCHES: usize = 8;

/// Runs a loop so many times, and returns the code of its body.
type Loop = fn(usize) -> &'static [u8];

#[repr(align(64))]
struct Operands([u64; 128]);

/// Just over 1 both as a double and, in its lower half, as a float. So chains of products stay normal numbers.
const NEARLY_ONE: u64 = 0x3ff0_0000_3f80_0001;

/// The lines may change rax, rdx, r8 to r14, the vector registers and the 1,024 bytes at rdi. r15 and ymm15 are constants.
macro_rules! timed_loop {
    ($($line:expr),*) => {
        |turns: usize| {
            let (mut operands, start, end): (_, *const u8, *const u8);
            operands = Operands([NEARLY_ONE; _]);
            // SAFETY: `measure_kernels` has checked that the processor has these instructions. They keep to the declared
            // registers, to `operands` and to the stack below its pointer. The two labels enclose code of this
            // function, which stays mapped and unchanged.
            unsafe {
                asm!(
                    ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,15", "vmovupd ymm\\n, [rdi]", ".endr",
                    ".irp n, 8,9,10,11,12,13,14,15", "mov r\\n, 7", ".endr", "mov ecx, 3",
                    ".p2align 6", "2:", $($line,)* "3:", "dec rsi", "jnz 2b",
                    "vzeroupper", "lea rax, [rip + 2b]", "lea rdx, [rip + 3b]",
                    inout("rsi") turns => _, in("rdi") operands.0.as_mut_ptr(), out("rax") start, out("rdx") end,
                    out("r12") _, out("r13") _, out("r14") _, out("r15") _, clobber_abi("C"),
                );
                std::slice::from_raw_parts(start, end.addr() - start.addr())
            }
        }
    };
}

/// `\n` in an instruction is the number of a register, which is both an input and the result.
macro_rules! kernels {
    ($($count:literal, $one:literal, $many:literal { $($key:literal $($instruction:literal),+;)* })*) => {
        [$($((
            $key,
            $count,
            timed_loop!($one, $($instruction),+, ".endr") as Loop,
            timed_loop!($many, $($instruction),+, ".endr") as Loop,
        ),)*)*]
    };
}

const CLASSES: [(&str, usize, Loop, Loop); 32] = kernels! {
    14, ".irp n, 8,8,8,8,8,8,8,8,8,8,8,8,8,8", ".irp n, 8,9,10,11,12,13,14,8,9,10,11,12,13,14" {
        "alu" "add r\\n, r15";
        "shift" "rorx r\\n, r\\n, 3";
        "double-shift" "shld r\\n, r15, 3";
        "complex-lea" "lea r\\n, [r\\n + r15 * 2 + 8]";
        "select" "cmovc r\\n, r15";
        "multiply" "imul r\\n, r15";
        "wide-multiply" "mov rax, r\\n", "mul r15", "mov r\\n, rax";
        "divide32" "mov rax, r\\n", "or eax, 0x7000000", "xor edx, edx", "div r15d", "mov r\\n, rax";
        "divide64" "mov rax, r\\n", "bts rax, 50", "xor edx, edx", "div r15", "mov r\\n, rax";
        "bit-count" "popcnt r\\n, r\\n";
        "deposit" "pdep r\\n, r\\n, r15";
        "crc" "crc32 r\\n, r15";
    }
    12, ".irp n, 0,0,0,0,0,0,0,0,0,0,0,0", ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11" {
        "vector-logic" "vpxor ymm\\n, ymm\\n, ymm15";
        "vector-add" "vpaddd ymm\\n, ymm\\n, ymm15";
        "vector-shift" "vpslld ymm\\n, ymm\\n, 3";
        "vector-multiply" "vpmullw ymm\\n, ymm\\n, ymm15";
        "vector-multiply32" "vpmulld ymm\\n, ymm\\n, ymm15";
        "shuffle" "vpshufb ymm\\n, ymm\\n, ymm15";
        "lane-shuffle" "vperm2i128 ymm\\n, ymm\\n, ymm15, 3";
        "permute" "vpermd ymm\\n, ymm15, ymm\\n";
        "blend" "vblendvps ymm\\n, ymm\\n, ymm15, ymm15";
        "to-integer" "vmovq rax, xmm\\n", "vmovq xmm\\n, rax";
        "float-add" "vaddpd ymm\\n, ymm\\n, ymm15";
        "float-multiply" "vmulpd ymm\\n, ymm\\n, ymm15";
        "fused-multiply" "vfmadd231pd ymm\\n, ymm15, ymm15";
        "float-compare" "vmaxpd ymm\\n, ymm\\n, ymm15";
        "divide-single" "vdivss xmm\\n, xmm\\n, xmm15";
        "divide-double" "vdivsd xmm\\n, xmm\\n, xmm15";
        "root-double" "vaddsd xmm\\n, xmm\\n, xmm15", "vsqrtsd xmm\\n, xmm\\n, xmm\\n";
        "convert" "vcvtdq2ps ymm\\n, ymm\\n";
        "round" "vroundpd ymm\\n, ymm\\n, 1";
        "aes" "vaesenc xmm\\n, xmm\\n, xmm15";
    }
};

const ACCESSES: [(&str, usize, Loop); 3] = [
    ("@load", 24, timed_loop!(".rept 6", ".irp n, 8,9,10,11", "mov r\\n, [rdi + 8 * \\n]", ".endr", ".endr")),
    (
        "@vector-load",
        24,
        timed_loop!(".rept 6", ".irp n, 0,1,2,3", "vmovups xmm\\n, [rdi + 16 * \\n]", ".endr", ".endr"),
    ),
    (
        "@store-data",
        24,
        timed_loop!(".rept 6", ".irp n, 0,1,2,3", "mov [rdi + 8 * \\n], r15", ".endr", ".endr"),
    ),
];

/// `NOPS` instructions; `BRANCHES` jumps; as many calls and returns; and one jump that alternates between two targets.
const FRONT_END: [Loop; 4] = [
    timed_loop!(".rept 359", "nop", ".endr"),
    timed_loop!(".rept 7", "jmp 4f", ".p2align 5", "4:", ".endr"),
    timed_loop!(
        ".rept 4",
        "call 4f",
        ".p2align 5",
        ".endr",
        "jmp 3f",
        ".p2align 6",
        "4:",
        "ret",
        ".p2align 6"
    ),
    timed_loop!(
        "lea r8, [rip + 4f]",
        "lea r9, [rip + 5f]",
        "jmp r8",
        ".p2align 6",
        "4:",
        "xchg r8, r9",
        "dec rsi",
        "jz 6f",
        "jmp 7f",
        ".p2align 6",
        "5:",
        "xchg r8, r9",
        "dec rsi",
        "jz 6f",
        "7:",
        "jmp r8",
        "6:",
        "inc esi"
    ),
];

/// The cycles of one turn of each loop.
fn time(loops: &[Loop]) -> Vec<TimedCode> {
    const ADDITIONS: f64 = 48.0;
    let clock: Loop = timed_loop!(".rept 48", "add r8, r15", ".endr");
    // Two lengths are timed, since their difference is free of what it takes to start.
    let mut quickest = vec![[f64::INFINITY; 2]; loops.len() + 1];
    for _ in 0..TRIALS {
        for (run, quickest) in loops.iter().chain([&clock]).zip(&mut quickest) {
            for (turns, quickest) in [TURNS / 4, TURNS].into_iter().zip(quickest) {
                let start = Instant::now();
                run(turns);
                *quickest = quickest.min(start.elapsed().as_secs_f64());
            }
        }
    }
    let seconds = Vec::from_iter(quickest.iter().map(|[short, long]| long - short));
    let cycle = seconds[loops.len()] / ADDITIONS;
    loops
        .iter()
        .zip(seconds)
        .map(|(run, seconds)| TimedCode { code: run(1), cycles: seconds / cycle })
        .collect()
}

/// Takes about a tenth of a second. `None` on a processor from before 2013.
pub fn measure_kernels() -> Option<TimedCore> {
    let has_all = is_x86_feature_detected!("avx2")
        && is_x86_feature_detected!("fma")
        && is_x86_feature_detected!("bmi2")
        && is_x86_feature_detected!("aes")
        && is_x86_feature_detected!("popcnt")
        && is_x86_feature_detected!("sse4.2");
    if !has_all {
        return None;
    }
    let classes = CLASSES.iter().flat_map(|(_, _, chained, independent)| [*chained, *independent]);
    let mut timed =
        time(&Vec::from_iter(classes.chain(ACCESSES.map(|(_, _, run)| run)).chain(FRONT_END))).into_iter();
    let mut kernels = Vec::new();
    for (key, count, ..) in CLASSES {
        kernels.push(TimedKernel { key, count, chained: timed.next(), independent: timed.next()? });
    }
    for (key, count, _) in ACCESSES {
        kernels.push(TimedKernel { key, count, chained: None, independent: timed.next()? });
    }
    let [nops, jumps, calls, indirect] =
        <[f64; 4]>::try_from(Vec::from_iter(timed.map(|code| code.cycles))).ok()?;
    let jump = jumps / BRANCHES as f64;
    let branches = vec![
        ("taken-branch-cycles", jump),
        ("call-cycles", (calls - 2.0 * jump) / BRANCHES as f64),
        ("indirect-cycles", indirect - jump / 2.0),
    ];
    Some(TimedCore { width: NOPS as f64 / nops, branches, kernels })
}

#[test]
fn every_kernel_runs_and_gives_its_code() {
    let Some(core) = measure_kernels() else { return eprintln!("SKIPPED: the processor has no AVX2") };
    assert_eq!(core.kernels[0].chained.as_ref().unwrap().code, [0x4d, 0x01, 0xf8].repeat(14));
    assert_eq!((core.kernels.len(), core.branches.len()), (CLASSES.len() + ACCESSES.len(), 3));
}
