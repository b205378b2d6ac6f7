//! What the machine code of the hot functions shows by itself, with the samples that fell on it.

use std::ops::Range;
use std::sync::{Mutex, OnceLock, PoisonError};

use rustc_hash::{FxHashMap, FxHashSet};
use whyslow_isa::{Flow, Instruction, loops};
use whyslow_profile::{Arch, Code, Frame, FunctionId, Location, Profile};

/// Instructions on either side: about a statement or two.
const NEIGHBOURHOOD: usize = 16;

type Test = fn(&Instruction) -> bool;

#[derive(Default)]
pub struct FunctionCode<'a> {
    pieces: Vec<&'a Code>,
    decoded: OnceLock<Decoded>,
    /// For each test that was counted with, how many instructions pass it before each one, and in all.
    counts: Mutex<Vec<(Test, Vec<u32>)>>,
    only_moves_data: OnceLock<bool>,
}

/// By address.
struct Decoded {
    instructions: Vec<Instruction>,
    /// Apart, since every sample searches them.
    addresses: Vec<u64>,
}

pub struct HotCode<'a>(FxHashMap<FunctionId, FunctionCode<'a>>);

impl<'a> HotCode<'a> {
    pub fn new(profile: &'a Profile) -> Self {
        let mut functions = FxHashMap::<_, FunctionCode>::default();
        for code in profile.code.iter().filter(|_| profile.run.arch() == Arch::X86_64) {
            functions.entry(code.function).or_default().pieces.push(code);
        }
        HotCode(functions)
    }

    /// Otherwise each function is decoded when it is first asked about.
    pub fn decode_all(&self) {
        for code in self.0.values() {
            code.decoded();
        }
    }

    pub fn of(&self, function: FunctionId) -> Option<&FunctionCode<'a>> {
        self.0.get(&function)
    }
}

impl<'a> FunctionCode<'a> {
    fn decoded(&self) -> &Decoded {
        self.decoded.get_or_init(|| {
            let decode =
                |code: &&Code| whyslow_isa::decode(whyslow_isa::Arch::X86_64, code.address, &code.bytes);
            let mut pieces = self.pieces.iter().map(decode);
            let mut instructions = pieces.next().unwrap_or_default();
            instructions.extend(pieces.flatten());
            instructions.sort_by_key(|instruction| instruction.address);
            let addresses = instructions.iter().map(|instruction| instruction.address).collect();
            Decoded { instructions, addresses }
        })
    }

    pub fn instructions(&self) -> &[Instruction] {
        &self.decoded().instructions
    }

    fn count_among(&self, positions: Range<usize>, wanted: Test) -> usize {
        let mut counts = self.counts.lock().unwrap_or_else(PoisonError::into_inner);
        let known = counts.iter().position(|(test, _)| std::ptr::fn_addr_eq(*test, wanted));
        let index = known.unwrap_or_else(|| {
            let so_far = self.instructions().iter().scan(0, |count, instruction| {
                *count += u32::from(wanted(instruction));
                Some(*count)
            });
            counts.push((wanted, [0].into_iter().chain(so_far).collect()));
            counts.len() - 1
        });
        let before = &counts[index].1;
        (before[positions.end] - before[positions.start]) as usize
    }

    pub fn count(&self, wanted: Test) -> usize {
        self.count_among(0..self.instructions().len(), wanted)
    }

    pub fn share(&self, wanted: Test) -> f64 {
        self.count(wanted) as f64 / self.instructions().len().max(1) as f64
    }

    /// The same among the instructions around `location`.
    pub fn share_around(&self, location: Location, wanted: Test) -> f64 {
        let addresses = &self.decoded().addresses;
        let middle = addresses.partition_point(|address| *address < location.address);
        let around = middle.saturating_sub(NEIGHBOURHOOD)..(middle + NEIGHBOURHOOD).min(addresses.len());
        self.count_among(around.clone(), wanted) as f64 / around.len().max(1) as f64
    }

    pub fn keeps_variables_in_registers(&self) -> bool {
        100 * self.count(Instruction::uses_high_register) >= self.instructions().len()
            || self.carries_registers_into_loops()
    }

    /// Unoptimized code loads afresh in each statement all that it needs.
    fn carries_registers_into_loops(&self) -> bool {
        // rax and rdx.
        const RESULTS: u16 = 0b101;
        let flows = Vec::from_iter(
            self.instructions().iter().map(|instruction| (instruction.address, instruction.flow())),
        );
        let write = |written: u16, instruction: &Instruction| {
            let [reads, writes] = instruction.registers_used();
            (reads & !written == 0)
                .then_some(written | writes | if instruction.is_call() { RESULTS } else { 0 })
        };
        loops::in_code(&flows)
            .into_iter()
            .any(|span| self.instructions()[span].iter().try_fold(0, write).is_none())
    }

    /// The share of its frame accesses that read a variable which it has had in hand since its last call.
    pub fn reload_share(&self) -> f64 {
        let (mut in_hand, mut reloads) = (FxHashSet::default(), 0);
        for instruction in self.instructions() {
            if instruction.is_call() || !instruction.flow().falls_through() {
                in_hand.clear();
            } else if let Some((slot, only_stores)) = instruction.frame_slot() {
                reloads += usize::from(!in_hand.insert(slot) && !only_stores);
            }
        }
        reloads as f64 / self.count(Instruction::is_frame_access).max(1) as f64
    }

    /// The instruction at `location`, and the one before: a slow one's samples land on the next.
    pub fn near(&self, location: Location) -> &[Instruction] {
        let Decoded { instructions, addresses } = self.decoded();
        let end = addresses.partition_point(|address| *address <= location.address);
        &instructions[end.saturating_sub(2)..end]
    }

    /// Of an instruction that takes so long that a sample at `location` is surely its doing.
    pub fn frames_of_slow_neighbour(&self, location: Location) -> Option<&'a [Frame]> {
        let address =
            self.near(location).iter().rfind(|near| near.is_atomic() || near.is_block_move())?.address;
        let piece = self
            .pieces
            .iter()
            .find(|piece| address.wrapping_sub(piece.address) < piece.bytes.len() as u64)?;
        Some(&piece.spans.iter().rfind(|span| u64::from(span.offset) <= address - piece.address)?.frames)
    }

    pub fn producer(&self) -> &'a str {
        self.pieces.first().map_or("", |piece| &piece.producer)
    }

    /// The functions that it calls by name, without any `@plt`.
    pub fn callees(&self) -> impl Iterator<Item = (u64, &'a str)> {
        let labels = self.pieces.iter().flat_map(|piece| &piece.targets);
        labels.map(|label| (label.address, label.name.split('@').next().unwrap_or_default()))
    }

    /// That of the call at `location`. It may have jumped on to a function that has no name.
    pub fn callee_at(&self, location: Location) -> Option<&'a str> {
        let target = self.near(location).last()?.flow().target()?;
        self.callees().find(|(address, _)| *address == target).map(|(_, name)| name)
    }

    /// Whether both ways from the branch at `location` soon lead to code that `is_inside`, with no call or return.
    pub fn branch_rejoins(&self, location: Location, is_inside: impl Fn(u64) -> bool) -> Option<bool> {
        let Decoded { instructions, addresses } = self.decoded();
        let index_of = |address| addresses.binary_search(&address).ok();
        let branch = index_of(location.address)?;
        let next = |index: &usize| match instructions.get(*index)?.flow() {
            Flow::Next => Some(index + 1),
            Flow::Jump(target) => index_of(target),
            Flow::Branch(target) if is_inside(target) => index_of(target),
            _ => None,
        };
        let rejoins = |start: Option<usize>| {
            let way = std::iter::successors(start, next).take(2 * NEIGHBOURHOOD);
            way.filter_map(|index| addresses.get(index)).any(|address| is_inside(*address))
        };
        Some(rejoins(Some(branch + 1)) && rejoins(instructions[branch].flow().target().and_then(index_of)))
    }

    /// It moves vectors and does nothing else with them, as `memcpy` and `memset` do.
    pub fn only_moves_data(&self) -> bool {
        *self.only_moves_data.get_or_init(|| {
            self.share(Instruction::is_vector_move) >= 0.12
                && !self
                    .instructions()
                    .iter()
                    .any(|instruction| instruction.is_vector_work() || instruction.is_call())
        })
    }
}

#[test]
fn using_the_frame_does_not_show_that_code_is_unoptimized() {
    let signs = |bytes: &[u8]| {
        let piece = Code { bytes: bytes.into(), ..Code::default() };
        let code = FunctionCode { pieces: vec![&piece], ..FunctionCode::default() };
        (code.keeps_variables_in_registers(), code.reload_share() > 0.0)
    };
    // A counter in the frame: mov eax, [rsp]; inc eax; mov [rsp], eax; cmp dword [rsp], 9; jne 0
    assert_eq!(signs(b"\x8b\x04\x24\xff\xc0\x89\x04\x24\x83\x3c\x24\x09\x75\xf2"), (false, true));
    // An argument that is copied: mov [rsp + 8], ebx; mov eax, [rsp + 8]; mov [rsp], eax; dec ebx; jne 0
    assert_eq!(signs(b"\x89\x5c\x24\x08\x8b\x44\x24\x08\x89\x04\x24\xff\xcb\x75\xf1"), (true, true));
    // Arguments that are read: mov eax, [rsp + 8]; add eax, [rsp + 16]; ret
    assert_eq!(signs(b"\x8b\x44\x24\x08\x03\x44\x24\x10\xc3"), (false, false));
}
