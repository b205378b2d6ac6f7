//! Times a thread by the progress of one of its own loop counters, long after the pause.

use std::time::Duration;

use iced_x86::{Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind};
use whyslow_sys::Pid;

use super::events::Timer;
use super::recurrence::Recurrence;
use crate::engine::Probe;
use crate::{Rate, RateMethod};

const FEWEST_STEPS: u64 = 200;
const PERIOD: Duration = Duration::from_micros(700);
const SAMPLES: u32 = 6;

/// A register that nothing in the trace changes but one instruction, which adds a constant.
#[derive(Debug, PartialEq)]
pub struct Counter {
    register: usize,
    step: i64,
    instructions_per_step: f64,
}

#[derive(Clone, Copy)]
enum Writers {
    None,
    Stepper { address: u64, step: i64 },
    Other,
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
    let (mut writers, mut factory) = ([Writers::None; 16], InstructionInfoFactory::new());
    for instruction in recurrence.blocks.iter().flat_map(|(block, _)| &block.instructions) {
        let used = factory.info(instruction).used_registers().iter();
        for written in used
            .filter(|u| u.register().is_gpr() && !matches!(u.access(), OpAccess::Read | OpAccess::CondRead))
        {
            let writers = &mut writers[written.register().full_register().number()];
            *writers = match (*writers, constant_step(instruction)) {
                (Writers::None, Some(step)) => Writers::Stepper { address: instruction.ip(), step },
                (Writers::Stepper { address, .. }, _) if address == instruction.ip() => *writers,
                _ => Writers::Other,
            };
        }
    }
    let counters = writers.into_iter().enumerate().filter_map(|(register, writers)| match writers {
        Writers::Stepper { address, step } => Some((recurrence.executions(address), register, step)),
        _ => None,
    });
    let (steps, register, step) = counters.max().filter(|&(steps, ..)| steps >= FEWEST_STEPS)?;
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

/// `None` if the counter was reset or reused meanwhile, which shows as uneven progress.
fn steps_per_period(values: &[u64], step: i64) -> Option<f64> {
    let steps: Vec<f64> =
        values.windows(2).map(|pair| pair[1].wrapping_sub(pair[0]) as i64 as f64 / step as f64).collect();
    let mean = steps.iter().sum::<f64>() / steps.len() as f64;
    let even = steps.iter().all(|&steps| steps > mean / 3.0 && steps < mean * 3.0);
    (steps.len() >= 2 && mean > 0.0 && even).then_some(mean)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::trace::{Block, Trace};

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
    fn a_reset_counter_gives_no_rate() {
        assert_eq!(steps_per_period(&[900, 820, 700], -2), Some(50.0));
        assert_eq!(steps_per_period(&[100, 200, 50, 150, 250], 1), None);
    }
}
