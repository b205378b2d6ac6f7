//! Times a thread by the progress of one of its own loop counters, long after the pause.

use iced_x86::{Instruction, InstructionInfoFactory, Mnemonic, OpKind};
use rustc_hash::FxHashMap;
use whyslow_isa::x86::written_gprs;
use whyslow_sys::Pid;

use super::IMPOSSIBLE_INSTRUCTIONS_PER_NS;
use super::events::Timer;
use super::overhead::SampleCost;
use super::recurrence::Recurrence;
use crate::{Rate, RateMethod};

const FEWEST_STEPS: u64 = 20;
/// A counter that goes round between samples can seem to move steadily, but not at one speed for two periods.
const PERIODS: [f64; 2] = [1.0, 1.618];
const AGREEMENT: std::ops::Range<f64> = 0.6..1.67;
const SAMPLES: u32 = 3;

/// A register to which one instruction adds a constant, and that the trace does not otherwise change.
#[derive(Debug, PartialEq)]
pub struct Counter {
    register: usize,
    step: i64,
    instructions_per_step: f64,
}

fn constant_step(instruction: &Instruction) -> Option<i64> {
    let immediate = || instruction.try_immediate(1).ok().map(|value| i64::from(value as i32));
    let step = match instruction.mnemonic() {
        Mnemonic::Inc => Some(1),
        Mnemonic::Dec => Some(-1),
        Mnemonic::Add => immediate(),
        Mnemonic::Sub => immediate().map(|step| -step),
        _ => None,
    };
    step.filter(|&step| {
        step != 0 && instruction.op0_kind() == OpKind::Register && instruction.op0_register().size() >= 4
    })
}

/// Returns the counters of a trace, the one with the most steps first.
pub fn find(recurrence: &Recurrence) -> Vec<Counter> {
    // For each register, the executions and the step of each instruction that writes it.
    let mut writers: [FxHashMap<u64, (u64, Option<i64>)>; 16] = Default::default();
    let mut factory = InstructionInfoFactory::new();
    for (block, executions) in &recurrence.blocks {
        for instruction in &block.instructions {
            for written in written_gprs(factory.info(instruction)) {
                let writer = writers[written.number()].entry(instruction.ip());
                writer.or_insert((0, constant_step(instruction))).0 += executions;
            }
        }
    }
    let counter = |(register, writers): (usize, &FxHashMap<u64, (u64, Option<i64>)>)| {
        let (steps, step) = writers.values().copied().next().filter(|_| writers.len() == 1)?;
        let instructions_per_step = recurrence.instructions as f64 / steps as f64;
        (steps >= FEWEST_STEPS).then_some(Counter { register, step: step?, instructions_per_step })
    };
    let mut counters: Vec<_> = writers.iter().enumerate().filter_map(counter).collect();
    counters.sort_by(|a, b| a.instructions_per_step.total_cmp(&b.instructions_per_step));
    counters
}

pub fn rate(tid: Pid, counters: &[Counter], recurrence: &Recurrence, cost: SampleCost) -> Option<Rate> {
    counters.first()?;
    let sample = |factor: f64| {
        let period_ns = (factor * cost.shortest_period_ns() as f64) as u64;
        let probes = Timer::start(tid, period_ns, SAMPLES).ok()?.await_samples();
        let in_traced_code = probes.into_iter().take_while(|probe| recurrence.holds(probe.rip));
        Some((in_traced_code.collect::<Vec<_>>(), period_ns as f64 - cost.0))
    };
    let series = [sample(PERIODS[0])?, sample(PERIODS[1])?];
    let rate_by = |counter: &Counter| {
        let [first, second] = series.each_ref().map(|(probes, user_ns)| {
            let values: Vec<_> = probes.iter().map(|probe| probe.gprs[counter.register]).collect();
            Some(steps_per_period(&values, counter.step)? * counter.instructions_per_step / user_ns)
        });
        let per_ns = first?.midpoint(second?);
        (AGREEMENT.contains(&(first? / second?)) && per_ns < IMPOSSIBLE_INSTRUCTIONS_PER_NS).then_some(per_ns)
    };
    let per_ns = counters.iter().find_map(rate_by)?;
    Some(Rate { per_ns, includes_kernel: false, method: RateMethod::Counter })
}

/// A period in which it went back is left out. `None` if the register was put to another use, which shows as uneven
/// progress.
fn steps_per_period(values: &[u64], step: i64) -> Option<f64> {
    let all = values.windows(2).map(|pair| pair[1].wrapping_sub(pair[0]) as i64 as f64 / step as f64);
    let steps: Vec<f64> = all.filter(|steps| *steps >= 0.0).collect();
    let mean = steps.iter().sum::<f64>() / steps.len() as f64;
    (mean >= FEWEST_STEPS as f64 && steps.iter().all(|&steps| steps > mean / 2.0)).then_some(mean)
}

#[cfg(test)]
mod tests {
    use super::*;
    use whyslow_isa::trace::{Block, Trace};

    fn counter_of(code: &[u8]) -> Option<Counter> {
        let instructions = iced_x86::Decoder::new(64, code, 0).into_iter().collect();
        find(&Recurrence::of(Trace::new(&[Block { instructions, ..Block::default() }], &[0; 300]))).pop()
    }

    #[test]
    fn a_counter_has_no_other_writer() {
        // mov rax, [rax]; sub rdx, 8; jne
        let chase = [0x48, 0x8b, 0x00, 0x48, 0x83, 0xea, 0x08, 0x75, 0xf7];
        assert_eq!(counter_of(&chase), Some(Counter { register: 2, step: -8, instructions_per_step: 3.0 }));
        // The same after xor edx, eax
        assert_eq!(counter_of(&[&[0x31, 0xc2], &chase[..]].concat()), None);
    }

    #[test]
    fn a_rare_reset_is_left_out() {
        assert_eq!(steps_per_period(&[900, 820, 700, 600], -2), Some(50.0));
        assert_eq!(steps_per_period(&[100, 200, 50, 150, 250], 1), Some(100.0));
        assert_eq!(steps_per_period(&[100, 200, 300, 400, 90_000], 1), None);
    }
}
