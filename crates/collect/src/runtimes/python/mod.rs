//! CPython 3.9 to 3.14.
//!
//! A thread's Python frames are a list on the heap. They come in runs, one for each call of the interpreter's loop, and each
//! run takes the place of that call on the machine's stack. The interpreter's functions between two runs only pass control
//! on, and are left out.

mod layout;
mod lines;

use std::ops::Range;
use std::sync::Arc;

use layout::{Layout, TABLE_BYTES};
use rustc_hash::FxHashMap;
use whyslow_profile::LocationId;
use whyslow_symbols::unwind::{self, StackFrame, UnwindTables};
use whyslow_sys::Pid;

use super::remote::Remote;
use super::{Found, Runtime, ScriptFrame, Walking, frame_at};

const MOST_FRAMES: usize = 1000;
const MOST_THREADS: usize = 4096;
const LONGEST_NAME: u64 = 4096;
/// The owner of a frame that only marks a call of the loop.
const MARKS_ENTRY: u8 = 3;
/// A thread's own record is just above its stack.
const LARGEST_STACK: u64 = 1 << 30;

struct Code {
    /// Its name, file, table of lines and first line, as they lie in it. Another may come to have its address.
    identity: [u64; 4],
    function: ScriptFrame,
    lines: Vec<u8>,
    locations: FxHashMap<i64, LocationId>,
}

struct Python {
    remote: Remote,
    layout: Layout,
    state: Range<u64>,
    evaluate: Range<u64>,
    code_type: u64,
    codes: FxHashMap<u64, Code>,
}

/// The frames of one call of the loop, innermost first, and an address in that call's own frame if one is known.
type Run = (Vec<LocationId>, Option<u64>);

pub(super) fn find(pid: Pid, tables: &UnwindTables, bias: u64) -> Found {
    let (binary, remote) = (tables.binary(), Remote(pid));
    let symbol =
        |name| binary.export(name).map(|range| range.start.wrapping_add(bias)..range.end.wrapping_add(bias));
    let (state, evaluate, code_type) =
        (symbol("_PyRuntime")?, symbol("_PyEval_EvalFrameDefault")?, symbol("PyCode_Type")?.start);
    let stated =
        binary.export("Py_Version").and_then(|range| binary.bytes_from(range.start)?.get(2).copied());
    let by_exports = [("Py_NewRef", 10), ("PyCMethod_New", 9)]
        .into_iter()
        .find_map(|(name, minor)| symbol(name).map(|_| minor));
    let table = binary
        .export("_PyRuntime")
        .and_then(|range| binary.bytes(range.start..range.start.checked_add(TABLE_BYTES)?))
        .map(|bytes| bytes.to_vec().into());
    Some(match stated.or(by_exports).and_then(|minor| Layout::of(minor, table)) {
        Some(layout) => Ok(Box::new(Python { remote, layout, state, evaluate, code_type, codes: FxHashMap::default() })),
        None => Err("Python's functions are not shown, because this version of it is not known. Use CPython 3.9 to 3.14, with its GIL.".into()),
    })
}

impl Python {
    fn list(&self, first: Option<u64>, next: u64) -> impl Iterator<Item = u64> + use<> {
        let remote = self.remote;
        std::iter::successors(first, move |record| remote.u64(*record, next))
            .take_while(|record| *record != 0)
            .take(MOST_THREADS)
    }

    /// Those of all interpreters. Either kind of list may run in a circle while it changes.
    fn threads(&self) -> impl Iterator<Item = u64> {
        let Self { remote, layout, .. } = *self;
        let interpreters =
            self.list(remote.u64(self.state.start, layout.first_interpreter), layout.next_interpreter);
        let of =
            move |interpreter| self.list(remote.u64(interpreter, layout.first_thread), layout.next_thread);
        interpreters.flat_map(of).take(MOST_THREADS)
    }

    /// Its id is that of the C library's record of it. The first thread's is not beside its stack, and it is the oldest.
    fn thread(&self, tid: Pid, sp: u64) -> Option<u64> {
        let Self { remote, layout, .. } = *self;
        let threads = Vec::from_iter(
            self.threads()
                .filter_map(|thread| Some((remote.u64(thread, layout.thread_id)?.wrapping_sub(sp), thread))),
        );
        let nearest = threads.iter().min().filter(|(distance, _)| *distance < LARGEST_STACK);
        nearest.or(threads.last().filter(|_| tid == remote.0)).map(|(_, thread)| *thread)
    }

    fn string(&self, address: u64) -> Option<String> {
        let header = self.remote.fields(address, self.layout.ascii_bytes)?;
        let (state, length) = (header.u8(self.layout.state)?, header.u64(self.layout.length)?);
        let (width, is_compact, is_ascii) = (state >> 2 & 7, state & 32 != 0, state & 64 != 0);
        let more = if is_ascii {
            0
        } else if self.layout.minor < 12 {
            24
        } else {
            16
        };
        (is_compact && matches!(width, 1 | 2 | 4) && length < LONGEST_NAME).then_some(())?;
        let codes = self.remote.units(address + self.layout.ascii_bytes + more, length, width.into())?;
        Some(
            codes
                .into_iter()
                .map(|code| char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER))
                .collect(),
        )
    }

    fn location(&mut self, address: u64, offset: i64, walking: &mut Walking) -> Option<LocationId> {
        let Self { remote, layout, .. } = *self;
        let object = remote
            .fields(address, layout.lines + 8)
            .filter(|object| object.u64(layout.object_type) == Some(self.code_type))?;
        let first_line = object.i32(layout.first_line)?;
        let identity @ [name, file, lines, _] = [
            object.u64(layout.name)?,
            object.u64(layout.file)?,
            object.u64(layout.lines)?,
            first_line as u64,
        ];
        if self.codes.get(&address).is_none_or(|code| code.identity != identity) {
            let function = ScriptFrame {
                name: self.string(name)?,
                file: self.string(file)?,
                first_line: first_line as u32,
                line: 0,
            };
            let lines =
                remote.bytes(lines.checked_add(layout.bytes_start)?, remote.u64(lines, layout.length)?)?;
            self.codes.insert(address, Code { identity, function, lines, locations: FxHashMap::default() });
        }
        let code = self.codes.get_mut(&address)?;
        Some(*code.locations.entry(offset).or_insert_with(|| {
            let line = lines::line(layout.minor, &code.lines, first_line, offset).unwrap_or(0);
            walking.names.location(ScriptFrame { line, ..code.function.clone() })
        }))
    }

    /// Innermost first. `None` if any part is not what it should be, as while a frame is being pushed.
    fn runs(&mut self, thread: u64, walking: &mut Walking) -> Option<Vec<Run>> {
        let Self { remote, layout, .. } = *self;
        let mut record = remote.u64(thread, layout.frame)?;
        let mut address = match layout.minor {
            11 => remote.u64(record, 8)?,
            12 => remote.u64(record, 0)?,
            _ => record,
        };
        let (mut runs, mut run) = (Vec::new(), Vec::new());
        for _ in 0..MOST_FRAMES {
            if address == 0 {
                return Some(runs);
            }
            let frame = remote.fields(address, layout.instruction.max(layout.entry) + 8)?;
            let (code, entry) = (frame.u64(layout.code)? & !3, frame.u8(layout.entry)?);
            let offset = match layout.minor {
                9 => frame.i32(layout.instruction)?.into(),
                10 => 2 * i64::from(frame.i32(layout.instruction)?),
                _ => {
                    frame.u64(layout.instruction)?.wrapping_sub(code).wrapping_sub(layout.instructions) as i64
                }
            };
            if layout.minor < 12 || entry < MARKS_ENTRY {
                run.push(self.location(code, offset, walking)?);
            }
            match layout.minor {
                ..=10 => runs.push((std::mem::take(&mut run), None)),
                11 if entry != 0 => {
                    runs.push((std::mem::take(&mut run), Some(record)));
                    record = remote.u64(record, 16)?;
                }
                12.. if entry >= MARKS_ENTRY => runs.push((std::mem::take(&mut run), Some(address))),
                _ => {}
            }
            address = frame.u64(layout.caller)?;
        }
        None
    }
}

impl Runtime for Python {
    fn module(&self) -> &'static str {
        "[python]"
    }

    fn needs_stops(&self) -> bool {
        true
    }

    fn is_interpreter_lock(&self, futex: u64) -> bool {
        self.state.contains(&futex)
    }

    fn add_frames(&mut self, frames: &mut Vec<StackFrame>, walking: &mut Walking) {
        let code = walking.code;
        let module = |address: u64| match code.code_at(address)? {
            unwind::Code::Binary { tables, .. } => Some(Arc::as_ptr(tables.binary())),
            unwind::Code::Generated => None,
        };
        // A library's own thread has no record, and another's may lie above its stack.
        let own = module(self.evaluate.start);
        let leaf = frames
            .first()
            .filter(|_| walking.is_still && frames.iter().any(|frame| module(frame.address) == own));
        let thread = leaf.and_then(|leaf| self.thread(walking.tid, leaf.sp));
        let Some(runs) = thread.and_then(|thread| self.runs(thread, walking)).filter(|runs| !runs.is_empty())
        else {
            return;
        };
        // Where there is no address, the runs and the calls are paired from the outermost.
        let mut calls = frames
            .iter()
            .enumerate()
            .rev()
            .filter(|(_, frame)| self.evaluate.contains(&frame.address))
            .map(|(index, _)| index);
        let (mut merged, mut outer) = (Vec::new(), frames.len());
        let mut is_between = false;
        for (locations, address) in runs.into_iter().rev() {
            let by_address = |address: u64| frames.iter().rposition(|frame| frame.sp <= address);
            // A rarely run part of the loop lies outside its symbol.
            let last_own = || frames[..outer].iter().position(|frame| module(frame.address) == own);
            let call = address
                .map_or_else(|| calls.next().or_else(last_own), by_address)
                .map_or(outer, |call| outer.min(call + 1));
            let above = frames[call..outer].iter().rev();
            merged.extend(above.filter(|frame| !is_between || module(frame.address) != own));
            let sp = frames[call.saturating_sub(1)].sp;
            merged.extend(locations.into_iter().rev().map(|location| frame_at(location, sp)));
            (outer, is_between) = (call, true);
        }
        merged.extend(frames[..outer].iter().rev());
        merged.reverse();
        *frames = merged;
    }
}

#[test]
fn lists_that_run_in_circles_end_soon() {
    let mut record = vec![0; 8];
    let address = record.as_ptr() as u64;
    record.fill(address);
    std::hint::black_box(&record);
    let python = Python {
        remote: Remote(whyslow_sys::own_process::pid()),
        layout: Layout::of(9, None).unwrap(),
        state: address..address + 64,
        evaluate: 0..0,
        code_type: 0,
        codes: FxHashMap::default(),
    };
    assert_eq!(python.threads().count(), MOST_THREADS);
}
