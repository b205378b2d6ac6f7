//! The roofs of a roofline that need no sweep of the caches.

use std::arch::asm;

use super::Clock;
use crate::{Peaks, measure_clock_hz};

const TURNS: usize = 2000;
/// Independent instructions in each turn: more than latency times units on any core.
const CHAINS: usize = 12;

#[repr(align(64))]
struct Zeros([u8; 64 * CHAINS]);

/// The executions of an instruction in a cycle. `\n` in it is the number of its chain, and rsi points to zeros.
macro_rules! per_cycle {
    ($clock:expr, $instruction:literal, $afterwards:literal) => {{
        let zeros = Zeros([0; _]);
        // SAFETY: the caller has checked that the processor has the instruction. It changes only vector registers, which
        // are declared as lost, and reads only `zeros`.
        let run = || unsafe {
            asm!(
                ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,15", "pxor xmm\\n, xmm\\n", ".endr",
                $afterwards,
                "2:",
                ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11", $instruction, ".endr",
                "dec rcx", "jnz 2b",
                $afterwards,
                inout("rcx") TURNS => _, in("rsi") zeros.0.as_ptr(), clobber_abi("C"), options(nostack, readonly),
            );
        };
        1.0 / $clock.cycles(7, TURNS * CHAINS, run)
    }};
}

/// Takes under a millisecond.
pub fn measure_peaks() -> Option<Peaks> {
    let clock = Clock { hz: measure_clock_hz()? };
    let has_fma = is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma");
    let scalar_flops = if has_fma {
        2.0 * per_cycle!(clock, "vfmadd231ss xmm\\n, xmm15, xmm15", "vzeroupper")
    } else {
        per_cycle!(clock, "mulss xmm\\n, xmm15", "")
    };
    let (lanes, flops, sums, loads) = if is_x86_feature_detected!("avx512f") {
        (
            16.0,
            2.0 * per_cycle!(clock, "vfmadd231ps zmm\\n, zmm15, zmm15", "vzeroupper"),
            per_cycle!(clock, "vpaddd zmm\\n, zmm\\n, zmm15", "vzeroupper"),
            per_cycle!(clock, "vmovaps zmm\\n, [rsi + 64 * \\n]", "vzeroupper"),
        )
    } else if has_fma {
        (
            8.0,
            2.0 * per_cycle!(clock, "vfmadd231ps ymm\\n, ymm15, ymm15", "vzeroupper"),
            per_cycle!(clock, "vpaddd ymm\\n, ymm\\n, ymm15", "vzeroupper"),
            per_cycle!(clock, "vmovaps ymm\\n, [rsi + 64 * \\n]", "vzeroupper"),
        )
    } else {
        (
            4.0,
            per_cycle!(clock, "mulps xmm\\n, xmm15", ""),
            per_cycle!(clock, "paddd xmm\\n, xmm15", ""),
            per_cycle!(clock, "movaps xmm\\n, [rsi + 64 * \\n]", ""),
        )
    };
    Some(Peaks {
        scalar_flops,
        vector_flops: lanes * flops,
        vector_integer_operations: lanes * sums,
        l1_bytes: 4.0 * lanes * loads,
    })
}

#[test]
fn every_peak_is_measured() {
    let Some(Peaks { scalar_flops, vector_flops, vector_integer_operations, l1_bytes }) = measure_peaks()
    else {
        return eprintln!("SKIPPED: the clock rate could not be measured");
    };
    assert!(
        [scalar_flops, vector_flops, vector_integer_operations, l1_bytes].iter().all(|peak| peak.is_normal())
    );
}
