//! A real process under single-stepping, and the comparison of the engine with it.

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use iced_x86::{FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpKind, Register};
use whyslow_isa::trace::{NO_ACCESS, Step};
use whyslow_lookahead::End;
use whyslow_lookahead::engine::{CpuState, Engine, GUEST_FLAGS, Limits, Outcome};
use whyslow_lookahead::target::{TargetMemory, cpu_state};
use whyslow_sys::wait::{self, Change, Stop};
use whyslow_sys::{Pid, procfs, ptrace};

pub struct Oracle {
    pub pid: Pid,
    pub exited: bool,
}

fn request(request: u32, pid: Pid, address: usize, data: usize) -> i64 {
    // SAFETY: each caller passes what its request expects.
    unsafe { libc::syscall(libc::SYS_ptrace, i64::from(request), i64::from(pid), address, data) }
}

impl Oracle {
    /// Starts a command, stopped at its first instruction.
    pub fn start(command: &mut Command) -> Self {
        let trace_me = || Ok(_ = request(libc::PTRACE_TRACEME, 0, 0, 0));
        // SAFETY: the closure makes one system call.
        let pid = unsafe { command.pre_exec(trace_me) }.stdout(Stdio::null()).spawn().unwrap().id() as Pid;
        assert_eq!(wait::block_on(pid).unwrap(), Change::Stopped(Stop::Signal(libc::SIGTRAP)));
        Oracle { pid, exited: false }
    }

    /// Returns the signal that stopped the process next, which is never delivered.
    fn resume(&mut self, how: u32) -> i32 {
        assert_eq!(request(how, self.pid, 0, 0), 0);
        match wait::block_on(self.pid).unwrap() {
            Change::Stopped(Stop::Signal(signal)) => signal,
            _ => {
                self.exited = true;
                0
            }
        }
    }

    pub fn run_to_signal(&mut self) -> i32 {
        self.resume(libc::PTRACE_CONT)
    }

    pub fn run_for(&mut self, duration: Duration) {
        let pid = self.pid;
        std::thread::scope(|scope| {
            scope.spawn(|| {
                std::thread::sleep(duration);
                // SAFETY: the process is our child, and ends only if the command is too short.
                unsafe { libc::kill(pid, libc::SIGUSR1) };
            });
            assert_eq!(self.run_to_signal(), libc::SIGUSR1);
        });
        // Leaves any system call that the signal interrupted.
        self.step();
    }

    pub fn step(&mut self) -> i32 {
        self.resume(libc::PTRACE_SINGLESTEP)
    }

    pub fn rip(&self) -> u64 {
        ptrace::registers(self.pid).unwrap().pc()
    }

    pub fn state(&self) -> CpuState {
        cpu_state(&ptrace::registers(self.pid).unwrap(), ptrace::vector_state(self.pid).unwrap())
    }

    pub fn set_state(&self, state: &CpuState) {
        let mut regs = ptrace::registers(self.pid).unwrap();
        let r = &mut regs.raw;
        [
            r.rax, r.rcx, r.rdx, r.rbx, r.rsp, r.rbp, r.rsi, r.rdi, r.r8, r.r9, r.r10, r.r11, r.r12, r.r13,
            r.r14, r.r15,
        ] = state.gprs;
        (r.rip, r.eflags, r.orig_rax) = (state.rip, state.rflags, u64::MAX);
        (r.fs_base, r.gs_base) = (state.fs_base, state.gs_base);
        ptrace::set_registers(self.pid, &regs).unwrap();
        // The kernel takes only a whole area, which may be longer than the part that the engine uses.
        let mut area = vec![0u8; 1 << 16];
        let mut vector = libc::iovec { iov_base: area.as_mut_ptr().cast(), iov_len: area.len() };
        assert_eq!(request(libc::PTRACE_GETREGSET, self.pid, 0x202, &raw mut vector as usize), 0);
        area[..state.xsave.len()].copy_from_slice(&state.xsave);
        assert_eq!(request(libc::PTRACE_SETREGSET, self.pid, 0x202, &raw mut vector as usize), 0);
    }

    fn memory(&self) -> File {
        File::options().read(true).write(true).open(format!("/proc/{}/mem", self.pid)).unwrap()
    }

    pub fn read(&self, address: u64, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        self.memory().read_exact_at(&mut bytes, address).unwrap();
        bytes
    }

    pub fn write(&self, address: u64, bytes: &[u8]) {
        self.memory().write_all_at(bytes, address).unwrap();
    }

    /// Runs the engine from here, steps the process as far, and panics unless the two agree. A final
    /// system call is left for the caller to step.
    pub fn compare(&mut self, engine: &mut Engine, instructions: u64) -> Outcome {
        engine.start_trace().unwrap();
        let limits = Limits { instructions, deadline: Instant::now() + Duration::from_secs(600) };
        let outcome = engine.run(&self.state(), &mut TargetMemory::new(self.pid), limits);
        let steps: Vec<Step> = engine.trace().steps().collect();
        let executed = || steps.iter().flat_map(|step| &step.block.instructions);
        assert_eq!(executed().count() as u64, outcome.instructions, "{:?}", outcome.end);
        // The vDSO reads data that changes with every tick.
        let vdso = procfs::mappings(self.pid)
            .unwrap()
            .into_iter()
            .find(|mapping| mapping.path.as_os_str() == "[vdso]");
        let vdso = vdso.map_or(0..0, |mapping| mapping.start..mapping.end);
        let is_unrepeatable =
            |instruction: &Instruction| is_unrepeatable(instruction) || vdso.contains(&instruction.ip());
        if executed().any(is_unrepeatable) {
            for _ in executed().take_while(|instruction| !is_unrepeatable(instruction)) {
                self.step();
            }
            // Stepping through a clock read is so slow that it could start over for ever.
            if vdso.contains(&self.rip()) {
                self.leave_vdso();
            } else {
                self.step();
            }
            return Outcome { end: End::ThreadEvent, ..outcome };
        }
        for step in &steps {
            self.follow(step);
        }
        if let Some(predicted) = &outcome.state {
            assert_same_registers(predicted, &self.state());
            self.assert_same_stores(engine, &steps);
        }
        outcome
    }

    /// Runs to the nearest return address on the stack that lies in a file's code.
    fn leave_vdso(&mut self) {
        let mut code = procfs::mappings(self.pid).unwrap();
        code.retain(|mapping| mapping.executable && mapping.inode != 0);
        let rsp = self.state().gprs[4];
        let mut stack = (rsp..).step_by(8).map(|at| u64::from_le_bytes(self.read(at, 8).try_into().unwrap()));
        let caller = stack
            .find(|word| code.iter().any(|mapping| (mapping.start..mapping.end).contains(word)))
            .unwrap();
        let original = self.read(caller, 1);
        self.write(caller, &[0xcc]);
        assert_eq!(self.run_to_signal(), libc::SIGTRAP);
        self.write(caller, &original);
        self.set_state(&CpuState { rip: caller, ..self.state() });
    }

    fn follow(&mut self, step: &Step) {
        for (index, instruction) in step.block.instructions.iter().enumerate() {
            let regs = ptrace::registers(self.pid).unwrap().raw;
            assert_eq!(regs.rip, instruction.ip(), "the paths part before {instruction}");
            if let Some(mut expected) = addresses_of(instruction, &regs) {
                let sites = step.block.sites.iter().zip(step.addresses);
                let its_sites = sites.filter(|(site, _)| usize::from(site.instruction) == index);
                let mut traced: Vec<u64> = its_sites.map(|(_, &address)| address).collect();
                traced.sort_unstable();
                expected.sort_unstable();
                assert!(
                    traced.is_empty() && is_hint(instruction) || traced == expected,
                    "{instruction}: {traced:x?}"
                );
            }
            // A repeated instruction stops after each element.
            while instruction.mnemonic() != Mnemonic::Syscall {
                assert_eq!(self.step(), libc::SIGTRAP, "{instruction}");
                if instruction.flow_control() != FlowControl::Next || self.rip() != instruction.ip() {
                    break;
                }
            }
        }
    }

    fn assert_same_stores(&self, engine: &Engine, steps: &[Step]) {
        let mut stored = HashMap::new();
        for step in steps {
            for (site, &address) in step.block.sites.iter().zip(step.addresses) {
                // A saved context holds the address of the last x87 instruction, and which parts are in use.
                let comparable =
                    !step.block.instructions[usize::from(site.instruction)].is_save_restore_instruction();
                if site.kind.writes() && address != NO_ACCESS {
                    stored.extend(
                        (0..u64::from(site.size) * step.elements).map(|at| (address + at, comparable)),
                    );
                }
            }
        }
        for (page, predicted) in engine.written_pages() {
            for (at, (predicted, real)) in
                (page..).zip(predicted.iter().zip(self.read(page, predicted.len())))
            {
                assert!(
                    stored.remove(&at) != Some(true) || *predicted == real,
                    "the byte at {at:#x} differs"
                );
            }
        }
        // What is left can only be the masked-off part of a store, on a page that does not exist.
        assert!(stored.keys().all(|&at| self.memory().read_at(&mut [0], at).is_err()), "stores were lost");
    }
}

impl Drop for Oracle {
    fn drop(&mut self) {
        if !self.exited {
            // SAFETY: the process is our unreaped child.
            unsafe { libc::kill(self.pid, libc::SIGKILL) };
            _ = wait::block_on(self.pid);
        }
    }
}

pub fn is_unrepeatable(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    matches!(instruction.mnemonic(), Rdtsc | Rdtscp | Rdrand | Rdseed | Rdpid | Rdpru | Cpuid | Lsl)
}

fn is_hint(instruction: &Instruction) -> bool {
    let name = format!("{:?}", instruction.mnemonic());
    name.starts_with("Prefetch") || name.starts_with("Cl")
}

/// The addresses that the decoder's own tables give, for the instructions that they describe fully.
fn addresses_of(instruction: &Instruction, regs: &libc::user_regs_struct) -> Option<Vec<u64>> {
    use Mnemonic::*;
    let bit_string =
        matches!(instruction.mnemonic(), Bt | Bts | Btr | Btc) && instruction.op1_kind() == OpKind::Register;
    if bit_string || instruction.is_string_instruction() || instruction.is_vsib() {
        return None;
    }
    let gprs = whyslow_lookahead::target::gprs(regs);
    let value = |register: Register, _, _| match register {
        Register::FS => Some(regs.fs_base),
        Register::GS => Some(regs.gs_base),
        _ if register.is_gpr() => Some(gprs[register.full_register().number()]),
        _ => Some(0),
    };
    let mut factory = InstructionInfoFactory::new();
    factory.info(instruction).used_memory().iter().map(|memory| memory.virtual_address(0, value)).collect()
}

pub fn assert_same_registers(predicted: &CpuState, real: &CpuState) {
    assert_eq!((predicted.rip, predicted.gprs), (real.rip, real.gprs));
    assert_eq!(predicted.rflags & GUEST_FLAGS, real.rflags & GUEST_FLAGS, "flags");
    assert_eq!(predicted.vector_bytes(), real.vector_bytes(), "vector registers");
    assert_eq!(predicted.xsave[24..28], real.xsave[24..28], "MXCSR");
    assert_eq!(x87(predicted), x87(real), "x87 registers");
}

/// The control, status and tag words, and the stack.
fn x87(state: &CpuState) -> Vec<u8> {
    if state.xsave[512] & 1 == 0 {
        return [0x7f, 0x03].into_iter().chain([0; 83]).collect();
    }
    let stack = state.xsave[32..160].chunks(16).flat_map(|register| &register[..10]);
    state.xsave[..5].iter().chain(stack).copied().collect()
}
