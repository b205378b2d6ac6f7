//! Divides a change in time among its factors.
//!
//! Wall time is waiting plus CPU time over the cores in use, and user time is instructions over IPC and the clock.
//! The change in a product is divided in proportion to the logarithms of its factors' ratios. That adds up exactly,
//! and depends neither on the order of the factors nor on which side is called before.

use super::RUN_NOISE;
use crate::Overview;

/// Counted instructions repeat to well within this share.
const COUNTED_ERROR: f64 = 0.01;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Factor {
    Instructions,
    Ipc,
    /// In hertz.
    Clock,
    /// Nanoseconds, where instructions are not known on both sides.
    UserCode,
    /// Nanoseconds.
    Kernel,
    /// The cores in use while any is.
    Parallelism,
    /// Nanoseconds in which no thread ran.
    Waiting,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Part {
    pub factor: Factor,
    /// Before and after, in the factor's own unit.
    pub values: [f64; 2],
    /// The time that its change added.
    pub change_ns: f64,
    pub is_beyond_noise: bool,
}

struct Work {
    instructions: f64,
    /// As a share of them.
    error: f64,
    ipc: f64,
}

fn work(sides: &[Overview; 2]) -> Option<[Work; 2]> {
    let source = sides[0].ipc().shared_source(&sides[1].ipc())?;
    let of = |side: &Overview| {
        let count = side.instructions().get(source)?;
        let error = (count.high / count.value - 1.0).max(COUNTED_ERROR);
        Some(Work { instructions: count.value, error, ipc: side.ipc().get(source)?.value })
    };
    Some([of(&sides[0])?, of(&sides[1])?])
}

fn logarithmic_mean([a, b]: [f64; 2]) -> f64 {
    if (a - b).abs() <= 1e-9 * a { a } else { (b - a) / (b / a).ln() }
}

pub(super) fn parts(sides: &[Overview; 2], is_wall_time: bool, scales: [f64; 2], noise_ns: f64) -> Vec<Part> {
    let each = |of: &dyn Fn(usize) -> f64| [of(0), of(1)];
    let user_ns = each(&|side| sides[side].summary.user_ns as f64 * scales[side]);
    let kernel_ns = each(&|side| sides[side].summary.system_ns as f64 * scales[side]);
    let cpu_ns = each(&|side| user_ns[side] + kernel_ns[side]);
    let running_ns = each(&|side| {
        let summary = &sides[side].summary;
        match (is_wall_time, summary.idle_ns) {
            (false, _) => cpu_ns[side],
            (true, Some(idle_ns)) => summary.wall_ns.saturating_sub(idle_ns) as f64 * scales[side],
            (true, None) => cpu_ns[side].min(summary.wall_ns as f64 * scales[side]),
        }
    });
    let has_run = running_ns.iter().chain(&cpu_ns).all(|ns| *ns > 0.0);
    let wall_per_cpu = if has_run {
        logarithmic_mean(running_ns) / logarithmic_mean(cpu_ns)
    } else {
        (running_ns[0] + running_ns[1]) / (cpu_ns[0] + cpu_ns[1]).max(1.0)
    };
    let sum = |factor, values: [f64; 2], weight: f64| {
        let change_ns = (values[1] - values[0]) * weight;
        Part { factor, values, change_ns, is_beyond_noise: change_ns.abs() > noise_ns / 2.0 }
    };
    let product = |factor, values: [f64; 2], weight_ns: f64, error: f64| {
        let change = (values[1] / values[0]).ln();
        Part { factor, values, change_ns: change * weight_ns, is_beyond_noise: change.abs() > error.ln_1p() }
    };
    let mut parts = match work(sides).filter(|_| user_ns.iter().all(|ns| *ns > 0.0)) {
        Some(work) => {
            let weight_ns = logarithmic_mean(user_ns) * wall_per_cpu;
            let instructions = each(&|side| work[side].instructions * scales[side]);
            let clock_hz = each(&|side| instructions[side] / work[side].ipc / user_ns[side] * 1e9);
            let error = work[0].error.hypot(work[1].error);
            vec![
                product(Factor::Instructions, instructions, weight_ns, error),
                product(Factor::Ipc, each(&|side| work[side].ipc), -weight_ns, error.hypot(RUN_NOISE)),
                product(Factor::Clock, clock_hz, -weight_ns, RUN_NOISE),
            ]
        }
        None => vec![sum(Factor::UserCode, user_ns, wall_per_cpu)],
    };
    parts.push(sum(Factor::Kernel, kernel_ns, wall_per_cpu));
    if is_wall_time {
        let cores = each(&|side| cpu_ns[side] / running_ns[side]);
        parts.extend(
            has_run.then(|| product(Factor::Parallelism, cores, -logarithmic_mean(running_ns), RUN_NOISE)),
        );
        parts.push(sum(
            Factor::Waiting,
            each(&|side| sides[side].summary.wall_ns as f64 * scales[side] - running_ns[side]),
            1.0,
        ));
    }
    parts
}
