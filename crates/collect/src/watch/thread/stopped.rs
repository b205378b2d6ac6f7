//! When a thread is worth stopping, and what a stop adds to the profile.

use whyslow_profile::{KERNEL_NAME, LocationId, Sample, SampleMode, Sampler};
use whyslow_symbols::Arch;
use whyslow_symbols::unwind::{Ending, Registers};
use whyslow_sys::clock;
use whyslow_sys::procfs::SchedStat;

use super::{Context, WatchedThread};
use crate::MILLISECOND_NS;
use crate::stacks::LiveMemory;
use crate::watch::cpu_ledger::Observation;
use crate::watch::probe::State;
use crate::watch::stops::Stopped;
use crate::watch::syscalls;

/// Longer than waking on a free CPU takes.
const QUEUED_NS: u64 = MILLISECOND_NS / 10;

impl WatchedThread {
    /// `is_crowded` says that there are more running threads than CPUs.
    pub fn wants_stop(&self, is_crowded: bool, context: &Context) -> bool {
        let is_taken = context.shared.stops.is_pending(self.tid) || context.shared.reserved == Some(self.tid);
        if !context.shared.stops.is_allowed() || is_taken || self.was_held_up || self.is_waking {
            return false;
        }
        if let Some(wait) = &self.wait {
            // Only a wait that has lasted is likely to be there still when the stop arrives.
            return wait.ending == Ending::MissingRegister && self.looked_ns > wait.since_ns;
        }
        let wants_witness =
            || context.timer.as_ref().is_some_and(|timer| timer.deep.wants_witness(self.tid, self.looked_ns));
        // A thread that has only stood in the queue since its last stop is still in the same place.
        let has_moved = !is_crowded
            || self.times.turns == 0
            || self.on_cpu_at_stop_ns == 0
            || self.times.on_cpu_ns > self.on_cpu_at_stop_ns + MILLISECOND_NS / 2;
        has_moved
            && (context.shared.sampler == Sampler::Ptrace
                || self.kernel_ledger.wants_stops()
                || wants_witness())
    }

    pub fn request_stop(&mut self, context: &mut Context) {
        self.refresh_stat(context);
        // Look again at the last moment: a thread that has blocked since may be in a call with a time-out.
        let is_safe = match (self.probe.state(), &mut self.wait) {
            (Some(State::Running), None) => true,
            (Some(State::Blocked(Some(call))), Some(wait)) => {
                wait.ending = Ending::NoRule;
                wait.call == Some(call) && syscalls::survives_stop(self.tid, &call)
            }
            _ => false,
        };
        if is_safe && context.shared.stops.request(self.pid, self.tid) {
            self.stop_weight_ns = (self.look_weight_ns, 0);
        }
    }

    /// Reads the stack of the stopped thread, lets it go, and then records what was seen.
    pub fn observe(&mut self, stopped: Stopped, context: &mut Context) {
        let Some(regs) = stopped.regs else { return context.shared.stops.release(stopped) };
        let name = regs.syscall.map(syscalls::name);
        if name.is_some_and(|name| name.starts_with("execve")) {
            self.refresh_stat(context);
        }
        let walk =
            self.walk(Registers::all(Arch::HOST, &regs.dwarf()), &mut LiveMemory::new(self.tid), context);
        let in_fault = name.is_none() && regs.returns_from_fault(self.tid);
        context.shared.stops.release(stopped);

        let now_ns = clock::now_ns();
        self.interrupted_call = regs.syscall.map(|number| self.call_number(number, regs.pc(), &regs.args()));
        if self.complete_wait(&regs, &walk, now_ns, context) {
            return;
        }
        if let Some(timer) = context.timer.as_mut().filter(|_| !walk.is_cut()) {
            timer.deep.add_witness(self.pid, self.tid, &walk.frames, now_ns, context.recorder);
        }
        let before = self.times;
        let SchedStat { on_cpu_ns, runnable_ns, .. } = self.read_times().unwrap_or(before);
        // A thread in the queue stands where it was preempted, and some system calls invite that.
        let was_queued =
            context.shared.sampler == Sampler::PerfUser && runnable_ns > before.runnable_ns + QUEUED_NS;
        let ran_ns = on_cpu_ns.saturating_sub(std::mem::replace(&mut self.on_cpu_at_stop_ns, on_cpu_ns));
        let made_up_ns = self.unobserved_ns / 4;
        self.unobserved_ns -= made_up_ns;
        let label = self
            .interrupted_call
            .map(syscalls::label)
            .or(in_fault.then(|| syscalls::PAGE_FAULT_LABEL.into()));
        if context.shared.sampler == Sampler::Ptrace
            || (context.shared.sampler == Sampler::PerfUser && label.is_some())
        {
            let entry = |label: &str| context.recorder.interner.kernel_entry(label);
            let kernel: Vec<LocationId> =
                label.iter().flat_map(|label| [KERNEL_NAME, label]).map(entry).collect();
            let user_stack = context.recorder.stack(self.pid, &walk, &[], now_ns);
            let sample = Sample {
                time_ns: now_ns,
                weight_ns: if was_queued {
                    QUEUED_NS
                } else {
                    self.stop_weight_ns.0 + self.stop_weight_ns.1.min(ran_ns) + made_up_ns
                },
                thread: self.id(context.recorder),
                stack: context.recorder.interner.push(user_stack, &kernel),
                cpu: self.stat.cpu,
                mode: if label.is_some() { SampleMode::Kernel } else { SampleMode::User },
                truncated: walk.is_cut(),
                inferred: false,
            };
            self.observations.push(Observation { sample, user_stack });
        }
    }
}
