//! The worker's half of a replay. It carries out a script, and decides nothing.

use std::arch::naked_asm;
use std::ptr;

use crate::engine::layout::*;
use crate::engine::sandbox::MAP_FLAGS;

const LINE_BYTES: usize = 64;

/// Each is followed by three words.
#[repr(u64)]
#[derive(Clone, Copy)]
pub enum Command {
    Stop,
    /// An address, a length and a protection. It fails if the worker has anything there.
    Map,
    Unmap,
    /// To, from, and a length.
    Copy,
    /// A list of cache lines, and its length.
    Touch,
    /// The same, and where their contents go,
    Save,
    /// or come from.
    Restore,
    /// The registers, and where the time goes. It fails if the code faults.
    Run,
}

/// # Safety
///
/// The caller is the confined worker, which has no other use for its memory than what the parent's script says.
pub unsafe fn run_script() {
    const ALL: [Command; 8] = {
        use Command::*;
        [Stop, Map, Unmap, Copy, Touch, Save, Restore, Run]
    };
    // SAFETY: the script is in the arena. The addresses in it are in the arena too, or were mapped by earlier commands.
    unsafe {
        *(COME_BACK as usize as *mut unsafe extern "C" fn()) = come_back;
        for index in 0..MOST_COMMANDS {
            ptr::write_volatile(SCRIPT_DONE as usize as *mut usize, index);
            let [command, a, b, c] = ptr::read_volatile((SCRIPT as usize as *const [usize; 4]).add(index));
            if !ALL.get(command).is_some_and(|command| carry_out(*command, a, b, c)) {
                break;
            }
        }
    }
}

/// Says whether the script goes on.
unsafe fn carry_out(command: Command, a: usize, b: usize, c: usize) -> bool {
    // SAFETY: as for `run_script`.
    unsafe {
        let lines =
            || (0..b).map(|index| (*(a as *const *mut u8).add(index), (c + LINE_BYTES * index) as *mut u8));
        match command {
            Command::Stop => return false,
            Command::Map => {
                let start = libc::mmap(a as _, b, c as i32, MAP_FLAGS, -1, 0);
                // Before Linux 4.17 the address is only a hint.
                if start as usize != a && start != libc::MAP_FAILED {
                    libc::munmap(start, b);
                }
                return start as usize == a;
            }
            Command::Unmap => return libc::munmap(a as _, b) == 0,
            Command::Copy => ptr::copy(b as *const u8, a as *mut u8, c),
            Command::Touch => lines().for_each(|(line, _)| _ = ptr::read_volatile(line)),
            Command::Save => {
                lines().for_each(|(line, kept)| ptr::copy_nonoverlapping(line, kept, LINE_BYTES))
            }
            Command::Restore => {
                lines().for_each(|(line, kept)| ptr::copy_nonoverlapping(kept, line, LINE_BYTES))
            }
            Command::Run => {
                let is_native = IS_NATIVE as usize as *mut u64;
                ptr::write_volatile(is_native, 1);
                ptr::write_volatile(b as *mut u64, enter(a).into());
                // A fault clears it.
                let has_arrived = ptr::read_volatile(is_native) == 1;
                ptr::write_volatile(is_native, 0);
                return has_arrived;
            }
        }
        true
    }
}

/// Runs the guest's own code from these registers. Returns the ticks until that jumps to `come_back`.
#[unsafe(naked)]
unsafe extern "C" fn enter(state: usize) -> u32 {
    naked_asm!(
        ".irp register, rbx,rbp,r12,r13,r14,r15",
        "push \\register",
        ".endr",
        "mov [{host_rsp}], rsp",
        "rdfsbase rax",
        "mov [{host_fs_base}], rax",
        "mov rax, [rdi + {fs_base}]",
        "wrfsbase rax",
        "mov eax, {features}",
        "xor edx, edx",
        "xrstor64 [rdi + {xsave}]",
        "mov rax, [rdi + {rip}]",
        "mov [{next}], rax",
        "push qword ptr [rdi + 128]",
        "popfq",
        "mov rcx, [rdi + 8]",
        "mov rbx, [rdi + 24]",
        "mov rsp, [rdi + 32]",
        "mov rbp, [rdi + 40]",
        "mov rsi, [rdi + 48]",
        ".irp n, 8,9,10,11,12,13,14,15",
        "mov r\\n, [rdi + 8 * \\n]",
        ".endr",
        "mfence",
        "lfence",
        "rdtsc",
        "lfence",
        "mov [{started}], eax",
        "mov rax, [rdi]",
        "mov rdx, [rdi + 16]",
        "mov rdi, [rdi + 56]",
        "jmp [{next}]",
        host_rsp = const HOST_RSP,
        host_fs_base = const HOST_FS_BASE,
        fs_base = const STATE_FS_BASE,
        features = const XSAVE_FEATURES,
        xsave = const STATE_XSAVE,
        rip = const STATE_RIP,
        next = const NEXT_CODE,
        started = const STARTED,
    )
}

/// Saves the guest's general registers and returns from `enter`.
#[unsafe(naked)]
pub unsafe extern "C" fn come_back() {
    naked_asm!(
        "mov [{gprs}], rax",
        "mov [{gprs} + 16], rdx",
        "lfence",
        "rdtsc",
        "sub eax, [{started}]",
        "mov [{gprs} + 8], rcx",
        "mov [{gprs} + 24], rbx",
        "mov [{gprs} + 32], rsp",
        "mov [{gprs} + 40], rbp",
        "mov [{gprs} + 48], rsi",
        "mov [{gprs} + 56], rdi",
        ".irp n, 8,9,10,11,12,13,14,15",
        "mov [{gprs} + 8 * \\n], r\\n",
        ".endr",
        "mov rsp, [{host_rsp}]",
        "mov rdx, [{host_fs_base}]",
        "wrfsbase rdx",
        "cld",
        ".irp register, r15,r14,r13,r12,rbp,rbx",
        "pop \\register",
        ".endr",
        "ret",
        gprs = const GPRS,
        started = const STARTED,
        host_rsp = const HOST_RSP,
        host_fs_base = const HOST_FS_BASE,
    )
}
