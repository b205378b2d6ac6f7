//! When a thread is worth stopping, and what a stop or an entry probe adds to the profile.

use whyslow_isa::Arch;
use whyslow_profile::{KERNEL_NAME, LocationId, Sample, SampleMode, Sampler};
use whyslow_stops::Stopped;
use whyslow_symbols::unwind::Registers;
use whyslow_sys::{Pid, clock};

use super::{Context, WatchedThread};
use crate::MILLISECOND_NS;
use crate::stacks::{LiveMemory, Walk};
use crate::timer::Timer;
use crate::watch::cpu_ledger::Observation;
use crate::watch::kernel_entries::KernelEntry;
use crate::watch::syscalls;

/// A thread is asked to stop only once it has used this much CPU time, and a forked process far more. Younger ones are
/// likely on their way to an exec, which must not be made under ptrace.
const YOUNGEST_NS: u64 = 5 * MILLISECOND_NS;
const YOUNGEST_FORK_NS: u64 = 100 * MILLISECOND_NS;
/// About what a page fault spends on its way into the kernel and out, where probes do not see it.
const FAULT_ENTRY_NS: u64 = 700;
const LONGEST_PROBE_WEIGHT_NS: u64 = 100 * MILLISECOND_NS;
const REST_AFTER_REFUSAL_NS: u64 = 250 * MILLISECOND_NS;

impl WatchedThread {
    pub(super) fn can_be_stopped(&self) -> bool {
        let youngest_ns =
            if self.pid == self.tid && self.stat.is_fork { YOUNGEST_FORK_NS } else { YOUNGEST_NS };
        self.wait.is_none()
            && self.first_times.on_cpu_ns + self.times.on_cpu_ns >= youngest_ns
            && self.looked_ns >= self.rests_until_ns
    }

    pub fn was_refused(&mut self) {
        self.rests_until_ns = self.looked_ns + REST_AFTER_REFUSAL_NS;
    }

    /// Its process, if it is to be asked for a stop. `is_crowded` says that there are more running threads than CPUs.
    pub fn wants_stop(&self, is_crowded: bool, context: &Context) -> Option<Pid> {
        let is_wanted = context.shared.sampler == Sampler::Ptrace
            || context.timer.as_ref().is_some_and(|timer| timer.wants_stack(self.tid, self.looked_ns));
        // A thread that has only stood in the queue since its last stop is still in the same place.
        let has_moved = !is_crowded
            || self.times.turns == 0
            || self.times.on_cpu_ns > self.on_cpu_at_stop_ns + MILLISECOND_NS / 2;
        (is_wanted && has_moved && !self.was_held_up && self.can_be_stopped()).then_some(self.pid)
    }

    /// Reads the stack of the stopped thread, gives it to `pass_on`, and then records what was seen.
    pub fn observe(
        &mut self,
        stopped: Box<Stopped>,
        context: &mut Context,
        pass_on: impl FnOnce(Box<Stopped>, &mut Context),
    ) {
        let is_sample = context.shared.sampler == Sampler::Ptrace;
        let regs = stopped.regs;
        let wants_stack = |timer: &&&mut Timer| timer.wants_stack(self.tid, self.looked_ns);
        // A stop for a burst has no time to spare.
        if !is_sample && context.timer.as_ref().filter(wants_stack).is_none() {
            return pass_on(stopped, context);
        }
        if is_sample {
            self.refresh_stat(context);
        }
        let mut memory = LiveMemory::new(self.tid);
        let mut walk = self.walk(Registers::all(Arch::HOST, &regs.dwarf()), &mut memory, context);
        let native = walk.frames.clone();
        if !native.is_empty() {
            context.recorder.add_script_frames((self.pid, self.tid), true, &mut walk, &mut memory);
        }
        let label = match regs.syscall {
            Some(number) => {
                Some(syscalls::label(syscalls::resolve(self.tid, number, regs.pc(), &regs.args())))
            }
            None => regs.returns_from_fault(self.tid).then(|| syscalls::PAGE_FAULT_LABEL.into()),
        };
        let on_cpu_ns =
            self.probe.times().map_or(0, |times| times.on_cpu_ns.saturating_sub(self.first_times.on_cpu_ns));
        pass_on(stopped, context);

        let ran_ns = on_cpu_ns.saturating_sub(std::mem::replace(&mut self.on_cpu_at_stop_ns, on_cpu_ns));
        if is_sample {
            // A long system call, or a burst, has kept it from the stops in between.
            let period_ns = context.shared.period_ns;
            let periods = ((ran_ns + period_ns / 16) / period_ns).max(1);
            let seen = self.observation(&walk, label, periods * period_ns, context);
            self.observations.push(seen);
        } else if let Some(timer) = context.timer.as_mut() {
            timer.add_stack((self.pid, self.tid), &native, &walk, context.recorder);
        }
    }

    /// A probe has ended, and may have seen the thread enter the kernel.
    pub fn observe_entry(&mut self, entry: Option<KernelEntry>, context: &mut Context) {
        self.refresh_stat(context);
        let now = (self.times.on_cpu_ns, self.stat.minor_faults);
        let before = std::mem::replace(&mut self.at_probe, now);
        let ran_ns = now.0.saturating_sub(before.0).max(MILLISECOND_NS) as f64;
        // Only the latest stretch counts if there has been no probe for long.
        let kept = (LONGEST_PROBE_WEIGHT_NS as f64 / ran_ns).min(1.0);
        if let Some(KernelEntry { walk, label, share }) = entry {
            let faults = if label == syscalls::PAGE_FAULT_LABEL { now.1.saturating_sub(before.1) } else { 0 };
            let weight_ns = kept * (ran_ns * share + (faults * FAULT_ENTRY_NS) as f64);
            let seen = self.observation(&walk, Some(label), weight_ns as u64, context);
            self.observations.push(seen);
        }
    }

    /// `label` names the way into the kernel, if the thread was there.
    fn observation(
        &self,
        walk: &Walk,
        label: Option<String>,
        weight_ns: u64,
        context: &mut Context,
    ) -> Observation {
        let (time_ns, recorder) = (clock::now_ns(), &mut *context.recorder);
        let entry = |label: &str| recorder.interner.kernel_entry(label);
        let kernel: Vec<LocationId> =
            label.iter().flat_map(|label| [KERNEL_NAME, label]).map(entry).collect();
        let user_stack = recorder.stack(self.pid, walk, &[], time_ns);
        let sample = Sample {
            time_ns,
            weight_ns,
            thread: self.id(recorder),
            stack: recorder.interner.push(user_stack, &kernel),
            cpu: self.stat.cpu,
            mode: if label.is_some() { SampleMode::Kernel } else { SampleMode::User },
            truncated: walk.is_cut(),
            inferred: false,
        };
        Observation { sample, user_stack }
    }
}
