//! The costs of mispredicts, locks, forwarded stores and denormal numbers.

use std::arch::asm;

use super::{Clock, Parameters};

const TURNS: usize = 20_000;
const TRIALS: usize = 9;
/// Of a mispredict's cost in `branches`, the model finds this much by itself: the load and the test.
const RESOLVE_CYCLES: f64 = 7.0;

/// Times a loop around some instructions, which may use rax, xmm0, xmm1 and the 64 bytes at rdi.
macro_rules! per_turn {
    ($clock:expr, $memory:expr, $($line:literal),*) => {{
        let mut memory = Line($memory);
        $clock.cycles(TRIALS, TURNS, || {
            // SAFETY: the instructions touch only `memory` and the registers that are declared.
            unsafe {
                asm!(
                    "xor eax, eax", "movsd xmm0, [rdi]", "movsd xmm1, [rdi + 8]",
                    ".p2align 6", "2:", $($line,)* "dec {turns}", "jnz 2b",
                    turns = inout(reg) TURNS => _,
                    in("rdi") memory.0.as_mut_ptr(),
                    out("rax") _, out("xmm0") _, out("xmm1") _,
                    options(nostack),
                );
            }
        })
    }};
}

#[repr(align(64))]
struct Line([f64; 8]);

pub(super) fn measure(clock: Clock) -> Parameters {
    let multiply = |value: f64| {
        let numbers = [value, 0.9, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0];
        per_turn!(clock, numbers, ".rept 4", "movsd xmm0, [rdi]", "mulsd xmm0, xmm1", ".endr") / 4.0
    };
    let zeros = [0.0; 8];
    vec![
        ("mispredict-cycles", (mispredict(clock) - RESOLVE_CYCLES).clamp(8.0, 40.0)),
        ("denormal-cycles", (multiply(f64::MIN_POSITIVE / 8.0) - multiply(1.0)).max(0.0)),
        ("locked-cycles", per_turn!(clock, zeros, "lock add qword ptr [rdi], 1")),
        (
            "forward-cycles",
            (per_turn!(clock, zeros, "movzx eax, byte ptr [rdi]", "add eax, 1", "mov [rdi], al") - 1.0)
                .max(0.0),
        ),
        (
            "renamed-forward-cycles",
            (per_turn!(
                clock,
                zeros,
                ".rept 4",
                "mov rax, [rdi]",
                "imul rax, rax",
                "mov [rdi], rax",
                ".endr"
            ) / 4.0
                - 3.0)
                .max(0.0),
        ),
        ("vector-forward-cycles", per_turn!(clock, zeros, "movsd [rdi], xmm0", "movsd xmm0, [rdi]")),
        ("blocked-forward-cycles", per_turn!(clock, zeros, "mov [rdi], eax", "mov rax, [rdi]")),
        ("pause-cycles", per_turn!(clock, zeros, "pause")),
    ]
}

fn mispredict(clock: Clock) -> f64 {
    let mut state = 0x2545_f491_4f6c_dd1d_u64;
    let mut coin = || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 63) as u8
    };
    // Each trial has its own coins, since a predictor can learn thousands.
    let random: Vec<u8> = (0..TURNS * TRIALS).map(|_| coin()).collect();
    let time = |coins: &[u8]| {
        let mut trials = coins.chunks(TURNS);
        clock.cycles(TRIALS, TURNS, || branches(trials.next().unwrap_or(&[0])))
    };
    2.0 * (time(&random) - time(&[0, 1].repeat(TURNS * TRIALS / 2)))
}

fn branches(coins: &[u8]) {
    assert!(!coins.is_empty());
    // SAFETY: it reads each byte of `coins`, of which there is at least one, and changes only declared registers.
    unsafe {
        asm!(
            ".p2align 6", "2:", "cmp byte ptr [{at}], 0", "je 3f", "nop", "3:", "inc {at}", "cmp {at}, {end}", "jne 2b",
            at = inout(reg) coins.as_ptr() => _,
            end = in(reg) coins.as_ptr_range().end,
            options(nostack, readonly),
        );
    }
}
