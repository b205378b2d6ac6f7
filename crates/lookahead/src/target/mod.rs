//! Reads a traced thread's registers and memory in the form that the engine takes.

mod clock_pages;
pub(crate) mod gather;

use whyslow_stops::Stopped;
use whyslow_sys::regs::Regs;
use whyslow_sys::{Pid, memory, procfs};

use crate::engine::{CpuState, PAGE_BYTES, PageSource};

pub fn cpu_state(regs: &Regs, xsave: Vec<u8>) -> CpuState {
    let r = regs.raw;
    CpuState { gprs: gprs(&r), rip: r.rip, rflags: r.eflags, fs_base: r.fs_base, gs_base: r.gs_base, xsave }
}

pub(crate) fn state_of(thread: &Stopped) -> CpuState {
    cpu_state(&thread.regs, thread.vector_state.clone())
}

/// The general registers in the order of [`CpuState::gprs`].
pub fn gprs(r: &libc::user_regs_struct) -> [u64; 16] {
    [
        r.rax, r.rcx, r.rdx, r.rbx, r.rsp, r.rbp, r.rsi, r.rdi, r.r8, r.r9, r.r10, r.r11, r.r12, r.r13,
        r.r14, r.r15,
    ]
}

/// The live memory of a thread's process. It is only ever read.
pub struct TargetMemory {
    tid: Pid,
    vdso: Option<u64>,
}

impl TargetMemory {
    pub fn new(tid: Pid) -> Self {
        TargetMemory { tid, vdso: None }
    }
}

impl PageSource for TargetMemory {
    fn read_page(&mut self, address: u64, into: &mut [u8]) -> bool {
        if memory::read(self.tid, address, into).is_ok_and(|length| length == into.len()) {
            return true;
        }
        self.vdso = self.vdso.or_else(|| procfs::auxiliary_value(self.tid, libc::AT_SYSINFO_EHDR));
        self.vdso.is_some_and(|vdso| clock_pages::read(vdso.wrapping_sub(address), into))
    }

    fn read_pages(&mut self, addresses: &[u64], into: &mut [u8]) -> usize {
        let runs = addresses[..addresses.len().min(gather::MOST_PARTS)]
            .chunk_by(|page, next| page.wrapping_add(PAGE_BYTES as u64) == *next);
        let ranges = runs.map(|run| (run[0], run.len() * PAGE_BYTES));
        gather::read(self.tid, ranges, into).unwrap_or(0) / PAGE_BYTES
    }
}
