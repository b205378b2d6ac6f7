//! Times a thread by the progress of one of its own loop counters, long after the pause.

use std::time::Duration;

use iced_x86::{Instruction, InstructionInfoFactory, Mnemonic, OpKind};
use rustc_hash::FxHashMap;
use whyslow_isa::x86::written_gprs;
use whyslow_sys::Pid;

use super::events::Timer;
use super::recurrence::Recurrence;
use crate::engine::Probe;
use crate::{Rate, RateMethod};

const FEWEST_STEPS: u64 = 200;
/// No core runs as many instructions in one period, so most periods of a counter hold no reset.
const FEWEST_INSTRUCTIONS_PER_RESET: u64 = 4_000_000;
const PERIOD: Duration = Duration::from_micros(300);
const SAMPLES: u32 = 14;

/// A register to which one instruction adds a constant, and that the trace otherwise changes seldom or never.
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

pub fn choose(recurrence: &Recurrence) -> Option<Counter> {
    // For each register, the executions and the step of each instruction that writes it.
    let mut writers: [FxHashMap<u64, (u64, Option<i64>)>; 16] = Default::default();
    let mut factory = InstructionInfoFactory::new();
    for (block, visits) in &recurrence.blocks {
        for instruction in &block.instructions {
            for written in written_gprs(factory.info(instruction)) {
                let writer = writers[written.number()].entry(instruction.ip());
                writer.or_insert((0, constant_step(instruction))).0 += u64::from(visits.count);
            }
        }
    }
    let counters = writers.iter().enumerate().filter_map(|(register, writers)| {
        let (steps, step) = writers.values().copied().max()?;
        let resets = writers.values().map(|(executions, _)| executions).sum::<u64>() - steps;
        let is_steady =
            resets == 0 || (resets + 1) * FEWEST_INSTRUCTIONS_PER_RESET <= recurrence.instructions.into();
        is_steady.then_some((resets == 0, steps, register, step?))
    });
    let (_, steps, register, step) = counters.filter(|&(_, steps, ..)| steps >= FEWEST_STEPS).max()?;
    Some(Counter { register, step, instructions_per_step: f64::from(recurrence.instructions) / steps as f64 })
}

pub fn rate(tid: Pid, counter: &Counter, recurrence: &Recurrence, sample_ns: f64) -> Option<Rate> {
    let timer = Timer::start(tid, PERIOD.as_nanos() as u64, SAMPLES, 0).ok()?;
    std::thread::sleep(PERIOD * SAMPLES + PERIOD / 2);
    let in_traced_code = |probe: &Probe| recurrence.executions(probe.rip) > 0;
    let probes = timer.samples().into_iter().map(|sample| sample.probe).take_while(in_traced_code);
    let values: Vec<u64> = probes.map(|probe| probe.gprs[counter.register]).collect();
    let steps = steps_per_period(&values, counter.step)?;
    let per_ns = steps * counter.instructions_per_step / (PERIOD.as_nanos() as f64 - sample_ns);
    Some(Rate { per_ns, method: RateMethod::Counter })
}

/// Periods in which it went back are left out. `None` if those are many, or if the register was put to another use,
/// which shows as uneven progress.
fn steps_per_period(values: &[u64], step: i64) -> Option<f64> {
    let all = values.windows(2).map(|pair| pair[1].wrapping_sub(pair[0]) as i64 as f64 / step as f64);
    let steps: Vec<f64> = all.filter(|steps| *steps >= 0.0).collect();
    let mean = steps.iter().sum::<f64>() / steps.len() as f64;
    let even = steps.iter().all(|&steps| steps > mean / 5.0 && steps < mean * 3.0);
    (steps.len() >= 3 && 3 * steps.len() >= 2 * (values.len() - 1) && mean > 0.0 && even).then_some(mean)
}

#[cfg(test)]
mod tests {
    use super::*;
    use whyslow_isa::trace::{Block, Trace};

    fn counter_of(code: &[u8]) -> Option<Counter> {
        let instructions = iced_x86::Decoder::new(64, code, 0).into_iter().collect();
        choose(&Recurrence::of(Trace::new(&[Block { instructions, ..Block::default() }], &[0; 300])))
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
        assert_eq!(steps_per_period(&[100, 200, 50, 150, 20, 120, 30], 1), None);
        assert_eq!(steps_per_period(&[100, 200, 300, 400, 90_000], 1), None);
    }
}
