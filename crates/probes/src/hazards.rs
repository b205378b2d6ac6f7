//! Recognizes the programs that probes would break, by what their binaries hold.
//!
//! A thunk puts its own address where a function's return address was. Unwinders see through that, but a runtime that
//! walks its stack by tables of its own, to collect garbage or to throw, finds an address that it does not know. Code
//! that such a runtime generates as it runs gets no thunks (`runtime/calls/probe.c`). Code that was generated ahead of
//! time lies among ordinary functions, and may be copied elsewhere too, so its binary is not probed at all.

use iced_x86::{FlowControl, Instruction, Mnemonic};
use rustc_hash::{FxHashMap, FxHashSet};
use whyslow_isa::x86::branch_target;
use whyslow_symbols::{Binary, FrameTables};

use crate::decode;
use crate::link::EXECUTABLE_SEGMENT;

/// Fewer could be other instructions' operands.
const FEWEST_POPPING_RETURNS: usize = 8;
/// A table of return addresses has entries for this many functions or more.
const TABLE_FUNCTIONS: usize = 48;
/// How far a call may be from the instruction that sets its first argument.
const ARGUMENT_BYTES: u64 = 96;
const STUB_BYTES: u64 = 16;
const MOVE_TO_EAX: u8 = 0xb8;
const MOVE_TO_EDI: u8 = 0xbf;
const SYS_SECCOMP: u32 = 317;
const SYS_PRCTL: u32 = 157;
/// How far into `prctl` its system call may be.
const PRCTL_BYTES: usize = 256;
const PR_SET_SECCOMP: u32 = 22;

/// Why no function of a binary may be patched.
pub fn module_hazard(binary: &Binary) -> Option<&'static str> {
    let frames = FrameTables::new(binary);
    if binary.is_go() {
        Some("it is written in Go, whose runtime moves stacks and must know every return address")
    } else if binary.has_text_relocations() {
        Some("the loader writes into its code; build it with -fPIC")
    } else if has_pregenerated_code(binary, &frames) {
        Some("it holds code from a runtime's own compiler, as V8's is, which must know every return address")
    } else if lists_return_addresses(binary, &frames) {
        Some("it has a table of return addresses, as OCaml's collector needs, and probes change those")
    } else {
        None
    }
}

/// Why a process that has loaded a binary may have no probes anywhere.
pub fn process_hazard(binary: &Binary) -> Option<&'static str> {
    if has_sanitizer(binary) {
        Some("it has a sanitizer, which must own the address space and the allocator; build it without")
    } else if binary.is_executable() && binary.interpreter().is_none() && sets_gs_base(binary) {
        Some("it is static and sets the GS segment's base, which probes then need for themselves")
    } else if filters_system_calls(binary) {
        Some("it can install a seccomp filter, which may kill it for the system calls that probes make")
    } else {
        None
    }
}

/// Each place in the code at which `bytes` passes `test`, whether or not an instruction starts there.
fn search<const N: usize>(
    binary: &Binary,
    test: impl Fn(&[u8; N]) -> bool + Copy,
) -> impl Iterator<Item = u64> {
    binary.code_sections().flat_map(move |section| {
        let windows = binary.bytes(section.clone()).unwrap_or_default().array_windows();
        section.zip(windows).filter(move |(_, bytes)| test(bytes)).map(|(address, _)| address)
    })
}

/// Code with no unwind table whose functions pop their own arguments, which no C calling convention here does.
fn has_pregenerated_code(binary: &Binary, frames: &FrameTables) -> bool {
    // `pop %rbp` or `leave`, and then `ret $bytes`.
    let returns =
        search(binary, |bytes| matches!(bytes, [0x5d | 0xc9, 0xc2, bytes @ 8..=64, 0] if bytes % 8 == 0));
    returns
        .filter(|address| frames.return_slots(*address).is_empty())
        .nth(FEWEST_POPPING_RETURNS - 1)
        .is_some()
}

/// Whether its data points just behind the calls of one function after another, absolutely or relatively.
fn lists_return_addresses(binary: &Binary, frames: &FrameTables) -> bool {
    let code =
        binary.code_sections().reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or_default();
    let function_of = |target: u64| {
        let before = binary.bytes(target.checked_sub(5)?..target)?;
        let follows_call = matches!(before, [0xe8, ..] | [.., 0xff, 0xd0..=0xd7]);
        // A function may end in a call that never returns, and pointers to the next one are common.
        follows_call.then(|| Some(frames.return_slots(target).first()?.0))?.filter(|start| *start != target)
    };
    let is_table = |targets: &mut dyn Iterator<Item = u64>| {
        let (mut seen, mut functions, mut credit) = (FxHashSet::default(), FxHashSet::default(), 0);
        for target in targets.filter(|target| code.contains(target)) {
            // Some other pointers happen to follow a call, so a run lasts only while a third of its entries do.
            if let Some(function) = function_of(target).filter(|_| seen.insert(target)) {
                credit += 2;
                functions.insert(function);
            } else if credit > 0 {
                credit -= 1;
            } else if !seen.is_empty() {
                (seen, functions) = Default::default();
            }
            if functions.len() >= TABLE_FUNCTIONS {
                return true;
            }
        }
        false
    };
    binary.loaded_segments().filter(|(_, flags)| flags & EXECUTABLE_SEGMENT == 0).any(|(range, _)| {
        let start = range.start.next_multiple_of(8);
        let bytes = binary.bytes_from(start).unwrap_or_default();
        let mut absolute = bytes.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word));
        let mut relative = (bytes.as_chunks().0.iter().zip((start..).step_by(4)))
            .map(|(word, address)| address.wrapping_add_signed(i32::from_le_bytes(*word).into()));
        is_table(&mut absolute) || is_table(&mut relative)
    })
}

/// It starts a sanitizer's runtime, or holds one. One that leaves the allocator alone, as UBSan does, is no trouble.
fn has_sanitizer(binary: &Binary) -> bool {
    let (imports, exports) = (binary.imports(), binary.exports());
    let imported = || imports.iter().map(|import| import.name);
    let starts_one = |name: &str| name.starts_with("__") && name.ends_with("san_init");
    imported().any(starts_one)
        || exports.contains_key("malloc")
            && imported().chain(exports.keys().copied()).any(|name| name.starts_with("__sanitizer_"))
}

/// By `wrgsbase`, or by `arch_prctl` with `ARCH_SET_GS`.
fn sets_gs_base(binary: &Binary) -> bool {
    search(binary, |bytes| {
        matches!(bytes, [0xf3, 0x48 | 0x49, 0x0f, 0xae, 0xd8..=0xdf] | [MOVE_TO_EDI, 0x01, 0x10, 0, 0])
    })
    .next()
    .is_some()
}

/// Through libseccomp, `prctl`, `syscall` or the instruction.
fn filters_system_calls(binary: &Binary) -> bool {
    let imports: FxHashMap<_, _> = binary.imports().iter().map(|import| (import.slot, import.name)).collect();
    let next_transfer = |start: u64, most_bytes: u64| {
        let end = start.saturating_add(most_bytes.min(binary.bytes_from(start)?.len() as u64));
        decode(binary, start..end).find(|instruction| instruction.flow_control() != FlowControl::Next)
    };
    let callee = |transfer: Instruction| {
        let through_slot =
            branch_target(&transfer).map_or(Some(transfer), |stub| next_transfer(stub, STUB_BYTES));
        imports
            .get(&through_slot.filter(Instruction::is_ip_rel_memory_operand)?.ip_rel_memory_address())
            .copied()
    };
    let is_candidate = |[opcode, number @ ..]: &[u8; 5]| {
        matches!(*opcode, MOVE_TO_EAX | MOVE_TO_EDI)
            && matches!(u32::from_le_bytes(*number), SYS_SECCOMP | PR_SET_SECCOMP)
    };
    let installs = |address: u64| {
        let [opcode, number @ ..] = *binary.bytes_from(address)?.first_chunk::<5>()?;
        let transfer = next_transfer(address, ARGUMENT_BYTES)?;
        Some(match (opcode, u32::from_le_bytes(number)) {
            (MOVE_TO_EAX, SYS_SECCOMP) => transfer.mnemonic() == Mnemonic::Syscall,
            // A static program has the C library's functions in itself, perhaps with no names.
            (MOVE_TO_EDI, number) if imports.is_empty() => {
                let body = binary.bytes_from(branch_target(&transfer)?)?;
                let mut moves = body[..body.len().min(PRCTL_BYTES)].array_windows();
                number == SYS_SECCOMP
                    || moves.any(|[opcode, number @ ..]: &[u8; 5]| {
                        *opcode == MOVE_TO_EAX && u32::from_le_bytes(*number) == SYS_PRCTL
                    })
            }
            (MOVE_TO_EDI, SYS_SECCOMP) => callee(transfer)? == "syscall",
            (MOVE_TO_EDI, PR_SET_SECCOMP) => callee(transfer)? == "prctl",
            _ => false,
        })
    };
    imports.values().any(|name| *name == "seccomp_load")
        || search(binary, is_candidate).any(|address| installs(address) == Some(true))
}
