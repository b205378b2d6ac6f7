//! The process that runs translated code and replays. It decides nothing: each exit goes back to the parent.

use std::arch::naked_asm;
use std::time::{Duration, Instant};
use std::{io, mem, ptr};

use super::arena::Arena;
use super::handoff::{Handoff, Side};
use super::layout::*;
use super::replay::native;
use super::sandbox;

/// A turn takes under a millisecond of CPU time, so this much silence means a hang.
const HANG: Duration = Duration::from_secs(5);
/// Longer than a scheduler tick. Each wait would otherwise reprogram the timer, which costs several hand-offs in a VM.
const LIVENESS_CHECK: Duration = Duration::from_millis(20);
const FAULTS: [i32; 5] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGTRAP];

pub struct Worker {
    pid: libc::pid_t,
    reaped: bool,
    /// How much of the arena's warm parts it has mapped.
    mapped_bytes: [u32; 4],
}

/// How waiting for the worker turned out.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reply {
    Answered,
    /// Still busy at the deadline, most likely because it is not getting a CPU.
    Late,
    Lost,
}

impl Worker {
    pub fn spawn(arena: &Arena) -> io::Result<Self> {
        arena.handoff().reset();
        let parent = std::process::id() as libc::pid_t;
        // SAFETY: this is a fork with no exit signal, which hides the child from a plain `wait`. The child
        // only makes system calls and never returns, so locks held by other threads do not matter.
        let pid = unsafe { libc::syscall(libc::SYS_clone, 0usize, 0usize, 0usize, 0usize, 0usize) };
        match pid {
            ..0 => Err(io::Error::last_os_error()),
            0 => serve(arena.start(), parent),
            _ => {
                let mut worker = Worker { pid: pid as libc::pid_t, reaped: false, mapped_bytes: [0; 4] };
                match worker.wait(arena, None) {
                    Reply::Answered => Ok(worker),
                    _ => Err(io::Error::other("the kernel refused seccomp or executable memory")),
                }
            }
        }
    }

    pub fn pid(&self) -> libc::pid_t {
        self.pid
    }

    /// Waits for the worker to finish its turn.
    pub fn wait(&mut self, arena: &Arena, deadline: Option<Instant>) -> Reply {
        let mut waiting_since = None;
        let timeout = || deadline.map_or(HANG, |end| end.saturating_duration_since(Instant::now()));
        while !arena.handoff().await_turn(Side::Parent, Some(timeout().min(LIVENESS_CHECK))) {
            let now = Instant::now();
            if self.has_died() || now - *waiting_since.get_or_insert(now) > HANG {
                return Reply::Lost;
            }
            if deadline.is_some_and(|deadline| now > deadline) {
                return Reply::Late;
            }
        }
        Reply::Answered
    }

    /// Gives the worker a turn in which it only maps the memory that has been warmed, if that has grown.
    pub fn catch_up(&mut self, arena: &mut Arena, warm_bytes: [u32; 4]) {
        if mem::replace(&mut self.mapped_bytes, warm_bytes) != warm_bytes {
            arena.set(RESUME, MAP_WARMED);
            arena.handoff().give_turn(Side::Worker);
            arena.handoff().rest();
            self.wait(arena, None);
        }
    }

    pub fn has_died(&mut self) -> bool {
        // SAFETY: a null status is allowed. An error means that someone else has reaped the worker.
        self.reaped = self.reaped
            || unsafe { libc::waitpid(self.pid, ptr::null_mut(), libc::WNOHANG | libc::__WALL) } != 0;
        self.reaped
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        if !self.has_died() {
            // SAFETY: the worker is an unreaped child, so its pid cannot name another process.
            unsafe {
                libc::kill(self.pid, libc::SIGKILL);
                while libc::waitpid(self.pid, ptr::null_mut(), libc::__WALL) < 0
                    && io::Error::last_os_error().kind() == io::ErrorKind::Interrupted
                {}
            }
        }
    }
}

fn serve(arena: *mut u8, parent: libc::pid_t) -> ! {
    // SAFETY: this is the freshly forked child, which has one thread and uses nothing of its parent's.
    // After `move_arena` the layout's addresses are valid, and only the parent's translations and scripts run.
    unsafe {
        if move_arena(arena) && catch_faults() && sandbox::confine(parent) {
            *(LEAVE as usize as *mut unsafe extern "C" fn()) = leave;
            let handoff = &*(HANDOFF as usize as *const Handoff);
            let mut mapped_ends = WARMED.map(|(start, _)| start);
            loop {
                handoff.give_turn(Side::Parent);
                while !handoff.await_turn(Side::Worker, None) {}
                match ptr::read_volatile(RESUME as usize as *const u64) {
                    MAP_WARMED => map_warm_pages(&mut mapped_ends),
                    RUN_SCRIPT => native::run_script(),
                    _ => enter(),
                }
            }
        }
        libc::_exit(1)
    }
}

/// A read fault maps a whole run of pages that exist already, where a write fault maps one.
unsafe fn map_warm_pages(mapped_ends: &mut [u32; 4]) {
    const FAULT_AROUND_BYTES: u32 = 64 << 10;
    // SAFETY: the arena is in place, and the addresses read are kept inside it.
    unsafe {
        for (mapped_end, warm_end) in
            mapped_ends.iter_mut().zip(ptr::read_volatile(WARM_ENDS as usize as *const [u64; 4]))
        {
            while u64::from(*mapped_end) < warm_end.min(TRACE_SLACK.into()) {
                ptr::read_volatile(*mapped_end as usize as *const u8);
                *mapped_end += FAULT_AROUND_BYTES;
            }
        }
    }
}

/// Moves the arena to `BASE`, replacing whatever is there, and makes its code executable but read-only.
unsafe fn move_arena(arena: *mut u8) -> bool {
    let base = BASE as usize as *mut libc::c_void;
    let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
    // SAFETY: the caller has no further use for the old address or for anything at the new one.
    unsafe {
        libc::mremap(arena.cast(), TOTAL_BYTES, TOTAL_BYTES, flags, base) == base
            && libc::mprotect(CODE as usize as _, CODE_BYTES as usize, libc::PROT_READ | libc::PROT_EXEC) == 0
    }
}

/// Turns faults into exits, and blocks every other signal so that no handler of the parent's runs here.
unsafe fn catch_faults() -> bool {
    let stack = libc::stack_t { ss_sp: SIGNAL_STACK as usize as _, ss_flags: 0, ss_size: SIGNAL_STACK_BYTES };
    // SAFETY: all-zero signal sets and actions are valid, and the stack is in the arena.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        action.sa_sigaction = on_fault as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        let mut blocked = mem::zeroed();
        libc::sigfillset(&mut blocked);
        FAULTS.iter().all(|&signal| {
            libc::sigdelset(&mut blocked, signal) == 0
                && libc::sigaction(signal, &action, ptr::null_mut()) == 0
        }) && libc::sigaltstack(&stack, ptr::null_mut()) == 0
            && libc::sigprocmask(libc::SIG_SETMASK, &blocked, ptr::null_mut()) == 0
    }
}

unsafe extern "C" fn on_fault(signal: i32, _: *mut libc::siginfo_t, context: *mut libc::ucontext_t) {
    // SAFETY: the kernel passes a valid context, and the arena is in place before this handler is.
    unsafe {
        let rip = &mut (*context).uc_mcontext.gregs[libc::REG_RIP as usize];
        if ptr::replace(IS_NATIVE as usize as *mut u64, 0) == 1 {
            *rip = native::come_back as *const () as i64;
            return;
        }
        if !(i64::from(CODE)..i64::from(CODE + CODE_BYTES)).contains(rip) {
            libc::_exit(1);
        }
        *(EXIT as usize as *mut u64) = u64::from(FAULT_EXIT) + signal as u64;
        *rip = leave as *const () as i64;
    }
}

/// Loads the guest's state and runs from `RESUME`. Returns when translated code jumps to `leave`.
#[unsafe(naked)]
unsafe extern "C" fn enter() {
    naked_asm!(
        ".irp register, rbx,rbp,r12,r13,r14,r15",
        "push \\register",
        ".endr",
        "mov [{host_rsp}], rsp",
        "mov eax, {features}",
        "xor edx, edx",
        "xrstor64 [{xsave}]",
        // Another CPU wrote the code, which calls for a serializing instruction. Unlike `cpuid`, `iretq`
        // does not trap to a hypervisor.
        "mov eax, ss",
        "push rax",
        "push qword ptr [{gprs} + 32]",
        "push qword ptr [{rflags}]",
        "mov eax, cs",
        "push rax",
        "push qword ptr [{resume}]",
        "mov rax, [{gprs}]",
        "mov rcx, [{gprs} + 8]",
        "mov rdx, [{gprs} + 16]",
        "mov rbx, [{gprs} + 24]",
        "mov rbp, [{gprs} + 40]",
        "mov rsi, [{gprs} + 48]",
        "mov rdi, [{gprs} + 56]",
        ".irp n, 8,9,10,11,12,13,14,15",
        "mov r\\n, [{gprs} + 8 * \\n]",
        ".endr",
        "iretq",
        host_rsp = const HOST_RSP,
        features = const XSAVE_FEATURES,
        xsave = const XSAVE,
        gprs = const GPRS,
        rflags = const RFLAGS,
        resume = const RESUME,
    )
}

/// Saves the guest's state and returns from `enter`.
///
/// The guest's floating-point modes stay in force, which is harmless: the worker computes nothing.
#[unsafe(naked)]
unsafe extern "C" fn leave() {
    naked_asm!(
        "mov [{gprs}], rax",
        "mov [{gprs} + 8], rcx",
        "mov [{gprs} + 16], rdx",
        "mov [{gprs} + 24], rbx",
        "mov [{gprs} + 32], rsp",
        "mov [{gprs} + 40], rbp",
        "mov [{gprs} + 48], rsi",
        "mov [{gprs} + 56], rdi",
        ".irp n, 8,9,10,11,12,13,14,15",
        "mov [{gprs} + 8 * \\n], r\\n",
        ".endr",
        "mov rsp, [{host_rsp}]",
        "pushfq",
        "pop qword ptr [{rflags}]",
        "cld",
        "mov eax, {features}",
        "xor edx, edx",
        "xsave64 [{xsave}]",
        "sfence",
        ".irp register, r15,r14,r13,r12,rbp,rbx",
        "pop \\register",
        ".endr",
        "ret",
        host_rsp = const HOST_RSP,
        features = const XSAVE_FEATURES,
        xsave = const XSAVE,
        gprs = const GPRS,
        rflags = const RFLAGS,
    )
}
