//! Node.js. Each JavaScript frame holds its function, and Node exports the layout of V8's objects for debuggers.
//!
//! Until a function is optimized, its line is the one that it starts on.

mod optimized;

use std::ops::RangeInclusive;

use rustc_hash::FxHashMap;
use whyslow_profile::LocationId;
use whyslow_symbols::unwind::{Code, StackFrame, UnwindTables};
use whyslow_sys::Pid;

use super::remote::{Fields, MOST_BYTES, Remote};
use super::{Found, Runtime, ScriptFrame, Walking, frame_at};
use optimized::CodeLayout;

/// With more variables, a scope keeps their names in a table of its own.
const MOST_INLINED_NAMES: u64 = 75;
const LONGEST_NAME: u64 = 4096;
const MOST_NESTED_STRINGS: u32 = 16;
/// In a frame, below the frame pointer.
const FUNCTION_SLOT: u64 = 16;

macro_rules! layout {
    ($($field:ident = $($start:literal)|+,)*) => {
        /// Offsets and instance types.
        #[derive(Clone, Copy)]
        struct Layout { $($field: u64,)* }

        impl Layout {
            /// By how the names of the constants start. Their ends are types, which change.
            fn new(constant: impl Fn(&str) -> Option<u64>) -> Option<Self> {
                Some(Self { $($field: [$($start),+].into_iter().find_map(&constant)?,)* })
            }
        }
    };
}

layout! {
    instance_type = "class_Map__instance_type__",
    shared = "class_JSFunction__shared__",
    name_or_scope = "class_SharedFunctionInfo__name_or_scope_info__",
    script = "class_SharedFunctionInfo__script__" | "class_SharedFunctionInfo__script_or_debug_info__",
    script_name = "class_Script__name__",
    source = "class_Script__source__",
    length = "class_String__length__",
    characters = "class_SeqOneByteString__chars__",
    first_variable = "scopeinfo_idx_first_vars",
    variable_count = "scopeinfo_idx_ncontextlocals",
    first_other_type = "FirstNonstringType",
    function_type = "type_JSFunction__",
    shared_type = "type_SharedFunctionInfo__",
    scope_type = "type_ScopeInfo__",
    script_type = "type_Script__",
}

struct Node {
    remote: Remote,
    layout: Layout,
    code_layout: Option<CodeLayout>,
    /// By the address of a function's shared part, and those of its scope and its script, all of which the collector moves.
    /// The last is that of an instruction in generated code.
    locations: FxHashMap<([u64; 3], Option<u64>), Vec<LocationId>>,
    /// By a script's address and its source's: its name, and where its lines start.
    scripts: FxHashMap<[u64; 2], (String, Vec<u64>)>,
}

pub(super) fn find(pid: Pid, tables: &UnwindTables, _: u64) -> Found {
    let binary = tables.binary();
    binary.export("v8dbg_TaggedSize")?;
    let constants = Vec::from_iter(
        binary
            .exported_symbols()
            .filter_map(|(name, range)| Some((name.strip_prefix("v8dbg_")?, range.start))),
    );
    // One that is 0 takes no room in the file.
    let value = |address: u64| {
        binary
            .bytes_from(address)
            .and_then(|bytes| bytes.first_chunk())
            .map_or(0, |bytes| u32::from_le_bytes(*bytes).into())
    };
    let constant = |start: &str| {
        constants.iter().filter(|(name, _)| name.starts_with(start)).min().map(|(_, address)| value(*address))
    };
    let version = ["major", "minor"].map(|part| {
        binary.export(&format!("_ZN2v88internal7Version6{part}_E")).map_or(0, |symbol| value(symbol.start))
    });
    let code_layout = CodeLayout::new(constant, version);
    Some(match Layout::new(constant).filter(|layout| constant("TaggedSize") == Some(8) && layout.first_variable < 16 && layout.shared.max(layout.script) < 256) {
        Some(layout) => Ok(Box::new(Node { remote: Remote(pid), layout, code_layout, locations: FxHashMap::default(), scripts: FxHashMap::default() })),
        None => Err("JavaScript's functions are not shown, because this build of Node is not known. Run it with --perf-basic-prof.".into()),
    })
}

/// A word is a pointer with 1 added, or else a number in its upper half.
fn pointer(word: u64) -> Option<u64> {
    (word & 7 == 1).then(|| word - 1)
}

impl Node {
    fn instance_type(&self, object: u64) -> Option<u64> {
        Some(self.remote.u16(pointer(self.remote.u64(object, 0)?)?, self.layout.instance_type)?.into())
    }

    fn field(&self, object: u64, offset: u64) -> Option<u64> {
        pointer(self.remote.u64(object, offset)?)
    }

    fn name(&self, string: u64) -> Option<String> {
        Some(String::from_utf16_lossy(&self.string(string, 0..=LONGEST_NAME, 0)?))
    }

    /// In UTF-16. Its parts must add up to its length, so that a string which is a part of itself does not multiply.
    fn string(&self, string: u64, lengths: RangeInclusive<u64>, depth: u32) -> Option<Vec<u16>> {
        let Self { remote, layout, .. } = *self;
        let kind = self
            .instance_type(string)
            .filter(|kind| *kind < layout.first_other_type && depth < MOST_NESTED_STRINGS)?;
        let length = u64::try_from(remote.i32(string, layout.length)?)
            .ok()
            .filter(|length| lengths.contains(length))?;
        let (width, part) = (if kind & 8 != 0 { 1 } else { 2 }, |word: u64, lengths| {
            self.string(self.field(string, layout.characters + 8 * word)?, lengths, depth + 1)
        });
        let at =
            |start| Some(remote.units(start, length, width)?.into_iter().map(|unit| unit as u16).collect());
        // It holds its characters, joins two strings, points to text outside the heap, or stands for another.
        match kind & 7 {
            _ if length == 0 => Some(Vec::new()),
            0 => at(string + layout.characters),
            1 => {
                let first = part(0, 0..=length)?;
                let rest = length - first.len() as u64;
                Some([first, part(1, rest..=rest)?].concat())
            }
            2 if kind & 16 == 0 => at(remote.u64(string, layout.characters + 8)?),
            5 => part(0, length..=length),
            _ => None,
        }
    }

    /// A function's name and the position of its start, which follow the variables among other words.
    fn describe(&self, scope: u64) -> Option<(String, Option<u64>)> {
        let Self { remote, layout, .. } = *self;
        let word = |index: u64| remote.u64(scope, 8 + 8 * index);
        let count = word(layout.variable_count)? >> 32;
        let first = layout.first_variable + count + if count < MOST_INLINED_NAMES { count } else { 1 };
        let name = |word: u64| self.name(pointer(word)?);
        let words = Vec::from_iter((first..first + 6).map_while(word));
        let is_range = |pair: &[u64]| {
            pair.iter().all(|word| *word as u32 == 0 && *word as i64 >= 0) && pair[0] <= pair[1]
        };
        // The positions of its start and its end come after its names, or in newer versions before the variables.
        let (names, start) = match words.windows(2).position(is_range) {
            _ if layout.first_variable >= 5 => (words.len().min(4), word(3)),
            Some(index) => (index, Some(words[index])),
            None => (0, None),
        };
        let name = words[..names].iter().filter_map(|word| name(*word)).find(|name| !name.is_empty());
        Some((name.unwrap_or("(anonymous)".into()), start.map(|start| start >> 32)))
    }

    /// A function's shared part, its scope and its script.
    fn parts(&self, shared: u64) -> Option<[u64; 3]> {
        let layout = self.layout;
        let fields = self.remote.fields(shared, layout.script.max(layout.name_or_scope) + 8)?;
        Some([shared, pointer(fields.u64(layout.name_or_scope)?)?, pointer(fields.u64(layout.script)?)?])
    }

    /// `offset` is in the script.
    fn script_frame(
        &mut self,
        [shared, scope, script]: [u64; 3],
        offset: Option<u64>,
    ) -> Option<ScriptFrame> {
        let layout = self.layout;
        let types = [shared, scope, script].map(|object| self.instance_type(object));
        (types == [layout.shared_type, layout.scope_type, layout.script_type].map(Some)).then_some(())?;
        let ((name, start), source) = (self.describe(scope)?, self.field(script, layout.source)?);
        if !self.scripts.contains_key(&[script, source]) {
            let file = self.name(self.field(script, layout.script_name)?).unwrap_or("<eval>".into());
            let text = self.string(source, 0..=MOST_BYTES, 0).unwrap_or_default();
            let ends = (1..).zip(&text).filter(|(_, unit)| **unit == u16::from(b'\n')).map(|(next, _)| next);
            let starts = (!text.is_empty()).then_some(0).into_iter().chain(ends).collect();
            self.scripts
                .insert([script, source], (file.strip_prefix("file://").unwrap_or(&file).into(), starts));
        }
        let (file, starts) = &self.scripts[&[script, source]];
        let line = |offset: Option<u64>| {
            offset.map_or(0, |offset| starts.partition_point(|line| *line <= offset) as u32)
        };
        Some(ScriptFrame { name, file: file.clone(), first_line: line(start), line: line(offset.max(start)) })
    }

    fn locations(
        &mut self,
        function: u64,
        address: Option<u64>,
        walking: &mut Walking,
    ) -> Option<&[LocationId]> {
        let parts = self.parts(self.field(pointer(function)?, self.layout.shared)?)?;
        if !self.locations.contains_key(&(parts, address)) {
            self.instance_type(function - 1).filter(|kind| *kind >= self.layout.function_type)?;
            let inlined =
                address.and_then(|address| self.inlined_at(parts[0], address)).and_then(|inlined| {
                    inlined
                        .into_iter()
                        .map(|(shared, offset)| self.script_frame(self.parts(shared)?, Some(offset)))
                        .collect()
                });
            let frames = inlined.or_else(|| Some(vec![self.script_frame(parts, None)?]));
            self.locations.insert((parts, address), walking.names.locations(frames.unwrap_or_default()));
        }
        Some(&self.locations[&(parts, address)])
    }
}

impl Runtime for Node {
    fn module(&self) -> &'static str {
        "[javascript]"
    }

    fn add_frames(&mut self, frames: &mut Vec<StackFrame>, walking: &mut Walking) {
        let mut merged = Vec::with_capacity(frames.len() + 1);
        for (index, frame) in frames.iter().enumerate() {
            // V8's code has no unwind tables, so its caller's stack starts just above its frame pointer.
            let fp = frames
                .get(index + 1)
                .filter(|_| frame.function == frame.address)
                .map(|caller| caller.sp.wrapping_sub(16));
            let slots = fp.filter(|fp| fp.wrapping_sub(FUNCTION_SLOT) >= frame.sp).and_then(|fp| {
                // Other kinds of frame have a number where this kind has its context.
                pointer(walking.memory.read_u64(fp.wrapping_sub(8))?)
                    .and(walking.memory.read_u64(fp.wrapping_sub(FUNCTION_SLOT)))
            });
            let is_built_in = matches!(walking.code.code_at(frame.address), Some(Code::Binary { .. }));
            let address = (!is_built_in).then_some(frame.address);
            let locations =
                slots.and_then(|function| self.locations(function, address, walking)).unwrap_or_default();
            // A built-in function with no frame of its own runs in its caller's.
            merged.extend((locations.is_empty() || index == 0 && is_built_in).then_some(*frame));
            merged.extend(locations.iter().map(|location| frame_at(*location, frame.sp)));
        }
        *frames = merged;
    }
}

#[test]
fn a_joined_string_is_as_long_as_it_says() {
    let layout =
        Layout { first_other_type: 128, length: 12, characters: 16, ..Layout::new(|_| Some(0)).unwrap() };
    let remote = Remote(whyslow_sys::own_process::pid());
    let node = Node {
        remote,
        layout,
        code_layout: None,
        locations: FxHashMap::default(),
        scripts: FxHashMap::default(),
    };
    let tagged = |object: &[u64]| std::hint::black_box(object).as_ptr() as u64 + 1;
    let (plain, joined) = ([8], [9]);
    let part = [tagged(&plain), 1 << 32, b'a'.into()];
    let read = |length: u64| {
        let whole = [tagged(&joined), length << 32, tagged(&part), tagged(&part)];
        node.string(tagged(&whole) - 1, 0..=LONGEST_NAME, 0)
    };
    assert_eq!([1, 2, 3].map(read), [None, Some(vec![b'a'.into(); 2]), None]);
}
