//! The structures that Python, Node, the JVM and Go keep in a process's memory.
//!
//! The input is the runtime's binary, and also all of its memory: it is copied into ours, and read from there as if from
//! another process. A word with `POINTER` in its upper half then points into the copy. After the ELF headers come the
//! frames of a stack.

mod jvm;
mod node;
mod python;

use std::ops::Range;
use std::os::unix::fs::FileExt;

use whyslow_collect::runtimes::{self, Names, ScriptFrame, Walking};
use whyslow_profile::LocationId;
use whyslow_symbols::SearchPath;
use whyslow_symbols::unwind::{Code, CodeMap, Frame, StackCopy, StackFrame, UnwindTables};
use whyslow_sys::own_process;
use whyslow_sys::shared_memory::SharedMemory;

use crate::binary;
use crate::image::{Image, START, words};

const POINTER: u64 = 0x7777 << 32;
/// Each is an address, a stack pointer and a frame pointer.
const FRAMES: usize = 4;
/// The binary's code is below this, and generated code above.
const GENERATED: u64 = START + 24 * FRAMES as u64;
/// Zeros on both sides of the copy, so that a search beyond it finds the same each time.
const MARGIN_BYTES: u64 = 1 << 20;

struct Space<'a>(&'a UnwindTables, Range<u64>);

impl CodeMap for Space<'_> {
    fn code_at(&self, address: u64) -> Option<Code<'_>> {
        let (tables, bias) = (self.0, self.1.start);
        let code = if address < bias + GENERATED { Code::Binary { tables, bias } } else { Code::Generated };
        self.1.contains(&address).then_some(code)
    }
}

/// The name and line of each frame.
#[derive(Default)]
struct Seen(Vec<String>);

impl Names for Seen {
    fn location(&mut self, frame: ScriptFrame) -> LocationId {
        self.stub(&format!("{}:{}", frame.name, frame.line))
    }

    fn stub(&mut self, name: &str) -> LocationId {
        self.0.push(name.into());
        self.0.len() as LocationId
    }

    fn warn(&mut self, _: String) {}
}

pub fn read(input: &[u8]) {
    frames(input);
}

fn frames(input: &[u8]) -> Option<Vec<String>> {
    let tables = UnwindTables::new(binary::parse(input)?, &SearchPath::default());
    let memory =
        SharedMemory::new(c"runtime", (input.len() + 2 * MARGIN_BYTES as usize) / 8).expect("memory");
    let (start, tid) = (memory.words().as_ptr() as u64 + MARGIN_BYTES, own_process::pid());
    let moved = |word: u64| if word >> 32 << 32 == POINTER { word - POINTER + start } else { word };
    let copy = Vec::from_iter(input.as_chunks().0.iter().map(|word| moved(u64::from_le_bytes(*word))));
    let bytes = words(&copy);
    memory.file().write_all_at(&bytes, MARGIN_BYTES).expect("writing to memory");

    let mut runtime = runtimes::find(tid, &tables, start)?.ok()?;
    let code = &Space(&tables, start..start + bytes.len() as u64);
    let (memory, mut frames, mut seen) =
        (&mut StackCopy { start, bytes: &bytes }, Vec::new(), Seen::default());
    for &[pc, sp, fp] in copy.get(START as usize / 8..GENERATED as usize / 8)?.as_chunks().0 {
        if matches!(code.code_at(pc), Some(Code::Generated)) {
            runtime.step(Frame { pc, sp, fp: Some(fp), is_return: !frames.is_empty() }, memory);
        }
        frames.push(StackFrame { address: pc, function: pc, sp });
    }
    runtime.add_frames(&mut frames, &mut Walking { tid, is_still: true, memory, code, names: &mut seen });
    seen.0.extend(runtime.parked().map(|(parked, _)| format!("{} parked", parked.len())));
    Some(seen.0)
}

/// With room for the frames.
fn image() -> Image {
    let mut image = Image::new();
    image.add(&[0; 24 * FRAMES]);
    image
}

fn with_frames(mut image: Image, frames: &[[u64; 3]]) -> Vec<u8> {
    image.put(START, &words(&Vec::from_iter(frames.as_flattened().iter().map(|address| POINTER | address))));
    image.finish()
}

fn go() -> Vec<u8> {
    let (mut image, park) = binary::go(image());
    let goroutine = image.record(&[(56, POINTER), (64, POINTER | park), (72, 0)]);
    image.put(goroutine + 72, &words(&[POINTER | goroutine]));
    let list = image.add(&words(&[POINTER | goroutine]));
    let slice = image.add(&words(&[POINTER | list, 1]));
    image.export("runtime.allgs", slice..slice + 16);
    image.finish()
}

pub fn seeds() -> Vec<Vec<u8>> {
    (9..=14).map(python::seed).chain([node::seed(), go()]).chain([17, 25].map(jvm::seed)).collect()
}

#[test]
fn the_seeds_have_frames() {
    let found = Vec::from_iter(seeds().iter().map(|seed| frames(seed).unwrap().join(" ")));
    assert_eq!(found[..6], ["f:11"; 6]);
    assert_eq!(found[6..8], ["a\u{1d400}:2 a\u{1d400}:1", "1 parked"]);
    if cfg!(target_arch = "x86_64") {
        assert_eq!(found[8..], ["a.B.run:7 a.B.run:7"; 2]);
    }
}
