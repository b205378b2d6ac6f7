//! The frames of languages whose functions the machine's stack does not show by itself.
//!
//! Each runtime's structures are read from outside, so nothing is switched on in the program, and nothing is left behind.
//! What is read may be changing or of another version, so it is checked, and whatever fails a check gives no frame.

mod go;
mod jvm;
mod node;
mod python;
mod remote;

use std::cell::RefCell;

use rustc_hash::FxHashMap;
use whyslow_profile::{Awaited, LocationId, ModuleId, ModuleKind};
use whyslow_symbols::unwind::{Code, CodeMap, Frame, Memory, StackFrame, UnwindTables};
use whyslow_symbols::{FunctionName, SourceFrame};
use whyslow_sys::Pid;

use crate::naming::NameSource;
use crate::stacks::{AddressSpace, Backing, Interner};
use crate::store::Store;

/// No address has these bits. A frame's with them is the id of its location.
const LOCATED: u64 = 0x5c5c << 48;

/// A function of a script, and a line in it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ScriptFrame {
    pub name: String,
    file: String,
    /// Tells apart the functions of one name in one file.
    first_line: u32,
    pub line: u32,
}

/// What a runtime has to go on, to add its frames to a stack.
pub struct Walking<'a> {
    pub tid: Pid,
    /// The thread has not run since its registers were read.
    pub is_still: bool,
    pub memory: &'a mut dyn Memory,
    pub code: &'a dyn CodeMap,
    pub names: &'a mut dyn Names,
}

/// Keeps what a runtime finds.
pub trait Names {
    fn location(&mut self, frame: ScriptFrame) -> LocationId;
    /// For code that a runtime generates for itself.
    fn stub(&mut self, name: &str) -> LocationId;
    fn warn(&mut self, warning: String);

    fn locations(&mut self, frames: Vec<ScriptFrame>) -> Vec<LocationId> {
        frames.into_iter().map(|frame| self.location(frame)).collect()
    }
}

struct InProfile<'a> {
    pid: Pid,
    module: &'static str,
    locations: &'a mut FxHashMap<ScriptFrame, LocationId>,
    interner: &'a mut Interner,
}

/// A goroutine that waits, with no thread.
pub struct Parked {
    pub sp: u64,
    pub pc: u64,
    /// Where those two are kept, to see that they have not changed.
    pub saved_at: u64,
}

pub trait Runtime {
    /// The module that its functions are said to be in.
    fn module(&self) -> &'static str;
    /// Its frames are not in a copy of the stack, and can be read only while the thread is still.
    fn needs_stops(&self) -> bool {
        false
    }
    /// Out of its generated code.
    fn step(&mut self, _frame: Frame, _memory: &mut dyn Memory) -> Option<Frame> {
        None
    }
    fn add_frames(&mut self, _frames: &mut Vec<StackFrame>, _walking: &mut Walking) {}
    /// Whether a thread that sleeps on this futex waits for its turn to run the language's code.
    fn is_interpreter_lock(&self, _futex: u64) -> bool {
        false
    }
    /// Some of those that wait, and how many each stands for.
    fn parked(&mut self) -> Option<(Vec<Parked>, f64)> {
        None
    }
}

/// `None` if the binary is not this runtime, and an error for a version that cannot be read.
pub type Found = Option<Result<Box<dyn Runtime>, String>>;

/// In a binary that a process has loaded with `bias`.
pub fn find(pid: Pid, tables: &UnwindTables, bias: u64) -> Found {
    [python::find, node::find, jvm::find, go::find].iter().find_map(|find| find(pid, tables, bias))
}

struct Instance {
    runtime: RefCell<Box<dyn Runtime>>,
    locations: FxHashMap<ScriptFrame, LocationId>,
}

#[derive(Default)]
pub(crate) struct Runtimes {
    /// With the serial of the process that it is of.
    processes: FxHashMap<Pid, (u64, Instance)>,
    /// Whether each binary is known to be no runtime that can be read.
    is_plain: FxHashMap<ModuleId, bool>,
}

/// A process's code, with its runtime's way out of what that generates.
pub(crate) struct WithRuntime<'a>(&'a AddressSpace, Option<&'a RefCell<Box<dyn Runtime>>>);

impl CodeMap for WithRuntime<'_> {
    fn code_at(&self, address: u64) -> Option<Code<'_>> {
        self.0.code_at(address)
    }

    fn leave_generated(&self, frame: Frame, memory: &mut dyn Memory) -> Option<Frame> {
        self.1?.borrow_mut().step(frame, memory)
    }
}

/// The location of a frame that a runtime has added.
pub(crate) fn location_of(frame: &StackFrame) -> Option<LocationId> {
    (frame.address >> 32 == LOCATED >> 32).then_some(frame.address as LocationId)
}

pub(crate) fn why_parked(
    tables: &UnwindTables,
    bias: u64,
    frames: &[StackFrame],
) -> Option<(Awaited, &'static str)> {
    go::reason(frames.iter().filter_map(|frame| tables.go_function_name(frame.address.wrapping_sub(bias))))
}

impl Names for InProfile<'_> {
    /// A function that was inlined has one of its own too, since a runtime keeps changing its mind about that.
    fn location(&mut self, frame: ScriptFrame) -> LocationId {
        *self.locations.entry(frame).or_insert_with_key(|frame| {
            let scope = crc32fast::hash(frame.file.as_bytes()) ^ frame.first_line;
            let source = SourceFrame {
                function: FunctionName::Script { name: frame.name.as_str().into(), scope },
                file: Some(frame.file.clone()),
                line: frame.line,
            };
            let module = self.interner.special_module(self.module, ModuleKind::Generated, NameSource::None);
            self.interner.in_script(self.pid, module, vec![source])
        })
    }

    fn stub(&mut self, name: &str) -> LocationId {
        self.interner.labelled(name, "[runtime]", ModuleKind::Generated)
    }

    fn warn(&mut self, warning: String) {
        self.interner.store.warn(warning);
    }
}

fn frame_at(location: LocationId, sp: u64) -> StackFrame {
    let address = LOCATED | u64::from(location);
    StackFrame { address, function: address, sp }
}

impl Runtimes {
    fn of(&self, pid: Pid, serial: u64) -> Option<&Instance> {
        self.processes.get(&pid).filter(|(known, _)| *known == serial).map(|(_, instance)| instance)
    }

    pub fn code<'a>(&'a self, pid: Pid, serial: u64, space: &'a AddressSpace) -> WithRuntime<'a> {
        WithRuntime(space, self.of(pid, serial).map(|instance| &instance.runtime))
    }

    /// Looks among the binaries that a stack goes through, if the process has no runtime yet.
    pub fn find(
        &mut self,
        pid: Pid,
        serial: u64,
        space: &AddressSpace,
        frames: &[StackFrame],
        store: &Store,
    ) {
        if self.of(pid, serial).is_some() {
            return;
        }
        for frame in frames {
            let Some(Backing::Binary { module, tables, bias }) = space.backing(frame.address) else {
                continue;
            };
            let is_plain = self.is_plain.entry(*module).or_default();
            match (!*is_plain).then(|| find(pid, tables, *bias)).flatten() {
                Some(Ok(runtime)) => {
                    self.processes.retain(|pid, _| whyslow_sys::procfs::is_alive(*pid));
                    self.processes.insert(
                        pid,
                        (serial, Instance { runtime: runtime.into(), locations: FxHashMap::default() }),
                    );
                    return;
                }
                Some(Err(why)) => store.warn(why),
                None => {}
            }
            *is_plain = true;
        }
    }

    pub fn add_frames(
        &mut self,
        (pid, tid, is_still): (Pid, Pid, bool),
        (serial, space): (u64, &AddressSpace),
        frames: &mut Vec<StackFrame>,
        memory: &mut dyn Memory,
        interner: &mut Interner,
    ) {
        let Some((_, Instance { runtime, locations })) =
            self.processes.get_mut(&pid).filter(|(known, _)| *known == serial)
        else {
            return;
        };
        let names = &mut InProfile { pid, module: runtime.get_mut().module(), locations, interner };
        runtime.get_mut().add_frames(frames, &mut Walking { tid, is_still, memory, code: space, names });
    }

    pub fn needs_stops(&self, pid: Pid, serial: u64) -> bool {
        self.of(pid, serial).is_some_and(|instance| instance.runtime.borrow().needs_stops())
    }

    pub fn is_interpreter_lock(&self, pid: Pid, serial: u64, futex: u64) -> bool {
        self.of(pid, serial).is_some_and(|instance| instance.runtime.borrow().is_interpreter_lock(futex))
    }

    /// For each process that has goroutines.
    pub fn parked(&mut self) -> Vec<(Pid, Vec<Parked>, f64)> {
        let all = self.processes.iter_mut();
        all.filter_map(|(pid, (_, instance))| {
            instance.runtime.get_mut().parked().map(|(parked, each)| (*pid, parked, each))
        })
        .collect()
    }
}
