//! A sample's stack, from whichever the recording has: a copy of the stack, the processor's record of open calls, or
//! the kernel's walk along frame pointers.

use whyslow_formats::perf::Mode;
use whyslow_isa::Arch;
use whyslow_profile::{LocationId, ModuleKind};
use whyslow_symbols::unwind::{Registers, StackCopy};

use super::{EventRecorder, Raw};
use crate::naming::NameSource;
use crate::stacks::{Backing, Recorder, Walk};

impl EventRecorder {
    /// Replaces `locations`, which then start with the sampled instruction. Returns whether callers are missing.
    pub(super) fn locate_stack(&mut self, raw: &Raw, recorder: &mut Recorder) -> bool {
        let sample = raw.sample;
        self.locations.clear();
        let innermost = match sample.mode {
            Mode::User => self
                .locate_code(raw, sample.ip, recorder)
                .unwrap_or_else(|| recorder.interner.in_unknown_code(sample.ip)),
            Mode::Kernel => self.kernel.locate(sample.ip, &mut recorder.interner),
            Mode::Guest => {
                let module =
                    recorder.interner.special_module("[guest]", ModuleKind::Kernel, NameSource::Addresses);
                recorder.interner.in_binary(module, sample.ip)
            }
        };
        self.locations.push(innermost);
        // The chain starts at the sampled instruction too, or where the interrupt came just after it.
        let callers = |mode: Mode| {
            let entries = sample.call_chain().filter(move |entry| entry.mode == mode);
            let entries = entries.filter(move |entry| entry.is_return || mode != sample.mode);
            entries.map(|entry| entry.address.wrapping_sub(entry.is_return.into()))
        };
        if sample.mode == Mode::Kernel {
            self.locations.extend(
                callers(Mode::Kernel).map(|address| self.kernel.locate(address, &mut recorder.interner)),
            );
        }
        if let Some(walk) = self.arch.and_then(|arch| unwind(raw, arch, recorder)) {
            self.locations.extend(recorder.locate(raw.pid, &walk.frames, raw.time_ns));
            return walk.is_cut();
        }
        if raw.attr.has_call_stack_in_branches() {
            let entry = callers(Mode::User).take((sample.mode != Mode::User).into());
            return self.add_user_frames(raw, entry.chain(sample.branches().map(|call| call.from)), recorder);
        }
        let lacks_unwinder = !sample.user_stack.is_empty();
        self.add_user_frames(raw, callers(Mode::User), recorder) || lacks_unwinder
    }

    /// `None` if the sample's process has no code there.
    pub(super) fn locate_code(
        &mut self,
        raw: &Raw,
        address: u64,
        recorder: &mut Recorder,
    ) -> Option<LocationId> {
        let Some(recent) = &mut self.recent else {
            return recorder.locate_code(raw.pid, address, raw.time_ns);
        };
        recent.get(raw.pid, address).or_else(|| {
            let location = recorder.locate_code(raw.pid, address, raw.time_ns)?;
            // Generated code is replaced with no record to say so.
            let space = &recorder.tasks.process(raw.pid, &mut recorder.interner).space;
            if !matches!(space.backing(address), Some(Backing::Generated)) {
                recent.insert(raw.pid, address, location);
            }
            Some(location)
        })
    }

    /// Stops at an address that is not in code: what was taken for a frame pointer was none. Returns whether it did.
    fn add_user_frames(
        &mut self,
        raw: &Raw,
        addresses: impl Iterator<Item = u64>,
        recorder: &mut Recorder,
    ) -> bool {
        for address in addresses {
            let Some(location) = self.locate_code(raw, address, recorder) else { return true };
            self.locations.push(location);
        }
        false
    }
}

/// The user frames that lie outside the sampled instruction's own.
fn unwind(raw: &Raw, arch: Arch, recorder: &mut Recorder) -> Option<Walk> {
    let sample = Some(raw.sample).filter(|sample| !sample.user_stack.is_empty())?;
    let registers = raw.registers(arch)?;
    let mut walk = recorder.walk(
        raw.pid,
        registers,
        &mut StackCopy { start: registers.sp(), bytes: &sample.user_stack },
    );
    if sample.mode != Mode::User {
        return Some(walk);
    }
    // A precise sample's registers may be from a little later, when a call or a return has intervened.
    let own_depth = if sample.ip == registers.pc() {
        Some(0)
    } else {
        let alone = Registers::sp_and_pc(arch, 0, sample.ip);
        let function =
            recorder.walk(raw.pid, alone, &mut StackCopy { start: 0, bytes: &[] }).frames[0].function;
        walk.frames.iter().take(2).position(|frame| frame.function == function)
    };
    walk.frames.drain(..=own_depth?);
    Some(walk)
}
