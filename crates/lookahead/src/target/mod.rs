//! Reads a traced thread's registers and memory in the form that the engine takes.

mod clock_pages;

use std::io;

use whyslow_sys::{Pid, memory, ptrace};

use crate::engine::{CpuState, PageSource};

/// The registers of a thread in a ptrace stop.
pub fn read_state(tid: Pid) -> io::Result<CpuState> {
    const NT_X86_XSTATE: i64 = 0x202;
    let regs = ptrace::registers(tid)?;
    let mut xsave = vec![0u8; 4096];
    let mut vector = libc::iovec { iov_base: xsave.as_mut_ptr().cast(), iov_len: xsave.len() };
    let request = i64::from(libc::PTRACE_GETREGSET);
    // SAFETY: the kernel writes at most `iov_len` bytes to `xsave`.
    if unsafe { libc::syscall(libc::SYS_ptrace, request, i64::from(tid), NT_X86_XSTATE, &raw mut vector) } < 0
    {
        return Err(io::Error::last_os_error());
    }
    if !regs.is_native() {
        return Err(io::Error::new(io::ErrorKind::Unsupported, "the thread is running 32-bit code"));
    }
    xsave.truncate(vector.iov_len);
    let r = regs.raw;
    Ok(CpuState {
        gprs: gprs(&r),
        rip: r.rip,
        rflags: r.eflags,
        fs_base: r.fs_base,
        gs_base: r.gs_base,
        xsave,
    })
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
        self.vdso = self.vdso.or_else(|| clock_pages::vdso_address(self.tid));
        self.vdso.is_some_and(|vdso| clock_pages::read(vdso.wrapping_sub(address), into))
    }
}
