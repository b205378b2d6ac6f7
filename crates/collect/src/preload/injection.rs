//! Puts the call runtime into a static program, between its exec and its first instruction. That takes ptrace, briefly.

use std::io;

use whyslow_probes::StaticImage;
use whyslow_symbols::Binary;
use whyslow_sys::wait::{self, Peeked, Stop};
use whyslow_sys::{Pid, memory, procfs, ptrace};

/// The keys of the auxiliary vector.
const HEADERS: u64 = 3;
const HEADER_COUNT: u64 = 5;
const ENTRY: u64 = 9;
const MORE_CAPABILITIES: u64 = 26;
/// The program may read and write its segment bases, by which the runtime tells threads apart.
const SEGMENT_BASES: u64 = 2;
/// The image goes as far above the program as 32-bit offsets comfortably reach, to leave its heap room,
const FURTHEST_BYTES: u64 = 1792 << 20;
const STEP_BYTES: u64 = 16 << 20;
/// and this far below the stack.
const STACK_ROOM_BYTES: u64 = 64 << 20;

/// Call it before the child runs its command, and then `finish`.
pub(crate) fn prepare(pid: Pid) -> io::Result<()> {
    ptrace::seize_with_descendants(pid)
}

/// Lets the program go either way. After an error it runs as it would alone.
pub(crate) fn finish(pid: Pid) -> io::Result<()> {
    run_until(pid, Stop::Executed)?;
    let result = inject(pid);
    ptrace::detach(pid, 0).and(result)
}

/// An exit is left for the session to find.
fn run_until(pid: Pid, wanted: Stop) -> io::Result<()> {
    loop {
        match wait::peek(pid)? {
            None => std::thread::sleep(std::time::Duration::from_micros(50)),
            Some(Peeked::Exited) => return Err(io::ErrorKind::UnexpectedEof.into()),
            Some(Peeked::Stopped(stop)) => {
                wait::acknowledge(pid);
                match stop {
                    _ if stop == wanted => return Ok(()),
                    Stop::Signal(signal) => ptrace::resume(pid, signal)?,
                    Stop::Group => ptrace::listen(pid)?,
                    _ => ptrace::resume(pid, 0)?,
                }
            }
        }
    }
}

fn inject(pid: Pid) -> io::Result<()> {
    let mut registers = ptrace::registers(pid)?;
    let (entry, sp) = (registers.pc(), registers.sp());
    let program =
        Binary::open(format!("/proc/{pid}/exe").as_ref()).filter(|program| program.interpreter().is_none());
    let program = program.ok_or_else(|| io::Error::other("it was replaced by another program"))?;
    let vector = auxiliary_vector(pid, sp)?;
    let find = |wanted: u64| {
        vector.iter().find(|(key, ..)| *key == wanted).map(|(_, value, place)| (*value, *place))
    };
    let (Some((_, headers)), Some((_, count)), Some(_)) = (
        find(HEADERS),
        find(HEADER_COUNT),
        find(MORE_CAPABILITIES).filter(|(bits, _)| bits & SEGMENT_BASES != 0),
    ) else {
        return Err(io::Error::other("a static program needs Linux 5.9 and a processor with FSGSBASE"));
    };
    let bias = find(ENTRY).map_or(entry, |(entry, _)| entry).wrapping_sub(program.entry_point());
    let mappings = procfs::mappings(pid)?;
    let plan = || {
        let (bytes, base) = (StaticImage::most_bytes(&program)?, entry.next_multiple_of(STEP_BYTES));
        let is_free = |start: &u64| {
            let is_clear =
                mappings.iter().all(|mapping| mapping.end <= *start || start + bytes <= mapping.start);
            is_clear && start + bytes + STACK_ROOM_BYTES < sp
        };
        let start =
            (0..FURTHEST_BYTES / STEP_BYTES).rev().map(|step| base + step * STEP_BYTES).find(is_free)?;
        Some((start, bytes, StaticImage::new(&program, bias, start)?))
    };
    let (start, bytes, image) = plan().ok_or_else(|| io::Error::other("there is no free memory near it"))?;

    let call = mapping_code(start, bytes);
    let mut original = vec![0; call.len()];
    memory::read(pid, entry, &mut original)?;
    write(pid, entry, &call)?;
    ptrace::resume(pid, 0)?;
    run_until(pid, Stop::Signal(libc::SIGTRAP))?;
    let is_mapped = ptrace::registers(pid)?.dwarf()[0] == start;
    write(pid, entry, &original)?;
    // The registers were read within exec, whose result had not been stored yet. Nothing reads that one.
    ptrace::set_registers(pid, &registers)?;
    if !is_mapped {
        return Err(io::Error::other("it may not make memory executable"));
    }
    image.parts.iter().try_for_each(|(offset, part)| write(pid, start + offset, part))?;
    for (address, word) in [(sp - 8, bias), (headers, image.headers.0), (count, image.headers.1)] {
        ptrace::write_word(pid, address, word)?;
    }
    registers.set_pc(image.entry);
    ptrace::set_registers(pid, &registers)
}

/// The key, the value and the value's address of each entry. It follows the arguments and the environment.
fn auxiliary_vector(pid: Pid, sp: u64) -> io::Result<Vec<(u64, u64, u64)>> {
    let word = |address: u64| memory::read_array(pid, address).map(u64::from_le_bytes);
    let (mut address, mut entries) = (sp + 8 * (word(sp)? + 2), Vec::new());
    while word(address)? != 0 {
        address += 8;
    }
    address += 8;
    while let key @ 1.. = word(address)? {
        entries.push((key, word(address + 8)?, address + 8));
        address += 16;
    }
    Ok(entries)
}

/// Machine code that maps `bytes` at `start` for any use, and then traps.
fn mapping_code(start: u64, bytes: u64) -> Vec<u8> {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE | libc::MAP_FIXED_NOREPLACE;
    let protection = libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC;
    // `movabs` to rax, rdi, rsi, rdx, r10, r8 and r9.
    let moves = [0xb848, 0xbf48, 0xbe48, 0xba48, 0xba49, 0xb849, 0xb949].map(u16::to_le_bytes);
    let values = [libc::SYS_mmap as u64, start, bytes, protection as u64, flags as u64, u64::MAX, 0];
    let arguments = moves
        .into_iter()
        .zip(values)
        .flat_map(|(opcode, value)| opcode.into_iter().chain(value.to_le_bytes()));
    // `syscall` and `int3`.
    arguments.chain([0x0f, 0x05, 0xcc]).collect()
}

fn write(pid: Pid, address: u64, bytes: &[u8]) -> io::Result<()> {
    for (part, address) in bytes.chunks(8).zip((address..).step_by(8)) {
        let mut word = if part.len() < 8 { memory::read_array(pid, address)? } else { [0; 8] };
        word[..part.len()].copy_from_slice(part);
        ptrace::write_word(pid, address, u64::from_le_bytes(word))?;
    }
    Ok(())
}
