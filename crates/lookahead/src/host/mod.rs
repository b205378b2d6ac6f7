//! Measures what a core's table cannot know: the caches and memory that this machine really offers, and the cost of
//! some penalties. A virtual machine's L3 is shared with its neighbours, and its page walks are nested.

mod kernels;
mod memory;
mod peaks;
mod penalties;

use std::arch::x86_64::__cpuid_count;
use std::time::Instant;

pub use kernels::measure_kernels;
pub use peaks::measure_peaks;

use crate::measure_clock_hz;

/// Each with its key in the model's tables.
pub type Parameters = Vec<(&'static str, f64)>;

#[derive(Clone, Copy)]
struct Clock {
    hz: f64,
}

impl Clock {
    /// The cycles for each of the `units` that `work` does. Noise only ever adds, so a quick trial is taken.
    fn cycles(self, trials: usize, units: usize, mut work: impl FnMut()) -> f64 {
        let time = |_| {
            let start = Instant::now();
            work();
            start.elapsed().as_secs_f64()
        };
        let mut seconds: Vec<_> = (0..trials).map(time).collect();
        seconds.sort_by(f64::total_cmp);
        seconds[trials / 3] * self.hz / units as f64
    }
}

/// Takes about a third of a second, and 64 MB. What could not be measured is left out.
pub fn measure_host() -> Parameters {
    let Some(hz) = measure_clock_hz() else { return Vec::new() };
    let (clock, mut parameters) = (Clock { hz }, describe_host());
    let l2_kib = parameters.iter().find(|(key, _)| *key == "l2-kib").map_or(512, |(_, kib)| *kib as usize);
    parameters.extend(penalties::measure(clock));
    parameters.extend(memory::measure(clock, l2_kib * 1024).unwrap_or_default());
    parameters.retain(|(_, value)| value.is_finite() && *value >= 0.0);
    parameters
}

/// The part that needs no measuring: a core's own caches are what it says.
pub fn describe_host() -> Parameters {
    const INSTRUCTION_CACHE: u32 = 2;
    let vector_bytes = if is_x86_feature_detected!("avx512f") {
        64.0
    } else if is_x86_feature_detected!("avx2") {
        32.0
    } else {
        16.0
    };
    let mut parameters = vec![("vector-bytes", vector_bytes)];
    // Intel and AMD describe caches alike, under different leaves.
    let leaf = if __cpuid_count(0x8000_0000, 0).eax >= 0x8000_001d { 0x8000_001d } else { 4 };
    for cache in (0..8).map(|index| __cpuid_count(leaf, index)).take_while(|cache| cache.eax & 31 != 0) {
        let [ways, partitions, line, sets] =
            [cache.ebx >> 22, cache.ebx >> 12 & 0x3ff, cache.ebx & 0xfff, cache.ecx]
                .map(|less| f64::from(less) + 1.0);
        let kib = ways * partitions * line * sets / 1024.0;
        match cache.eax >> 5 & 7 {
            _ if cache.eax & 31 == INSTRUCTION_CACHE => {}
            1 if kib >= 16.0 => parameters.extend([("l1-kib", kib), ("l1-ways", ways)]),
            2 if (128.0..=4096.0).contains(&kib) => parameters.extend([("l2-kib", kib), ("l2-ways", ways)]),
            _ => {}
        }
    }
    parameters
}

#[test]
fn every_level_is_measured() {
    let parameters = measure_host();
    for key in
        ["l2-cycles", "l3-kib", "dram-cycles", "dram-line-cycles", "mispredict-cycles", "locked-cycles"]
    {
        assert!(parameters.iter().any(|(name, value)| *name == key && *value > 0.0), "{key}: {parameters:?}");
    }
}
