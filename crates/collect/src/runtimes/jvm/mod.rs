//! The HotSpot JVM on x86-64, compiled and interpreted.
//!
//! Compiled code keeps no frame pointer, but its record has the size of its frame, and the methods that were inlined at each
//! address. An interpreted frame holds its method and its place in it.

mod code;
mod layout;
mod stream;

use std::rc::Rc;

use code::{Blob, Heaps, Method};
use layout::Layout;
use rustc_hash::FxHashMap;
use whyslow_profile::LocationId;
use whyslow_symbols::unwind::{Code, Frame, Memory, StackFrame, UnwindTables};
use whyslow_sys::{Pid, clock};

use super::remote::Remote;
use super::{Found, Runtime, ScriptFrame, Walking, frame_at};
use crate::MILLISECOND_NS;

const VERSIONS: std::ops::RangeInclusive<i32> = 11..=25;
/// Code and classes are unloaded, and others come to have their addresses.
const CACHE_NS: u64 = 500 * MILLISECOND_NS;
/// Below an interpreted frame's pointer.
const CALLER_SP_SLOT: u64 = 8;
const METHOD_SLOT: u64 = 24;
const BYTECODE_SLOT: u64 = 64;

struct Jvm {
    heaps: Heaps,
    cached_ns: u64,
    /// By a `Frame`'s program counter.
    blobs: FxHashMap<u64, Option<Rc<Blob>>>,
    methods: FxHashMap<u64, Option<Rc<Method>>>,
    /// By a compiled frame's address, or by an interpreted one's method and bytecode.
    locations: FxHashMap<(u64, u64), Vec<LocationId>>,
    /// Of the latest walk, by stack pointer.
    interpreted: FxHashMap<u64, (u64, u64)>,
}

pub(super) fn find(pid: Pid, tables: &UnwindTables, bias: u64) -> Found {
    let (binary, remote) = (tables.binary(), Remote(pid));
    binary.export("gHotSpotVMStructs")?;
    Some(Ok(Box::new(Starting {
        remote,
        binary: binary.clone(),
        bias,
        jvm: None,
        tried_ns: 0,
        found_ns: clock::now_ns(),
        has_complained: false,
    })))
}

/// The tables are filled in while the JVM starts.
struct Starting {
    remote: Remote,
    binary: std::sync::Arc<whyslow_symbols::Binary>,
    bias: u64,
    jvm: Option<Jvm>,
    tried_ns: u64,
    found_ns: u64,
    has_complained: bool,
}

impl Starting {
    fn jvm(&mut self) -> Option<&mut Jvm> {
        const RETRY_NS: u64 = 20 * MILLISECOND_NS;
        if self.jvm.is_none() && !self.has_complained && clock::now_ns() > self.tried_ns + RETRY_NS {
            self.tried_ns = clock::now_ns();
            let layout = Layout::read(self.remote, &self.binary, self.bias)
                .filter(|_| cfg!(target_arch = "x86_64"))?;
            let version = self
                .remote
                .i32(layout.get("Abstract_VM_Version::_vm_major_version")?, 0)
                .filter(|version| VERSIONS.contains(version))?;
            let (blobs, methods, locations, interpreted) = Default::default();
            self.jvm = Some(Jvm {
                heaps: Heaps { remote: self.remote, layout, version },
                cached_ns: self.tried_ns,
                blobs,
                methods,
                locations,
                interpreted,
            });
        }
        self.jvm.as_mut()
    }
}

impl Jvm {
    fn blob(&mut self, pc: u64) -> Option<Rc<Blob>> {
        self.blobs.entry(pc).or_insert_with(|| self.heaps.blob_at(pc).map(Rc::new)).clone()
    }

    fn method(&mut self, address: u64) -> Option<Rc<Method>> {
        self.methods.entry(address).or_insert_with(|| self.heaps.method(address).map(Rc::new)).clone()
    }

    fn step(&mut self, Frame { pc, sp, fp, is_return }: Frame, memory: &mut dyn Memory) -> Option<Frame> {
        let blob = self.blob(pc)?;
        let mut slot = |base: u64, offset: u64| memory.read_u64(base.wrapping_add(offset));
        let caller = |pc: u64, sp: u64, fp: Option<u64>| Frame { pc, sp, fp, is_return: true };
        if blob.name == "Interpreter" {
            let fp = fp?;
            let [caller_sp, method, bytecode] = [CALLER_SP_SLOT, METHOD_SLOT, BYTECODE_SLOT]
                .map(|below| slot(fp, below.wrapping_neg()).filter(|_| fp.wrapping_sub(below) >= sp));
            self.interpreted.extend(method.map(|method| (sp, (method, bytecode.unwrap_or(0)))));
            return Some(caller(
                slot(fp, 8)?,
                caller_sp.filter(|caller_sp| *caller_sp > fp).unwrap_or(fp.wrapping_add(16)),
                slot(fp, 0),
            ));
        }
        // The frame may be half built or half gone: `pop %rbp`, then a check of the stack pointer, a jump and `ret`.
        let next = self.heaps.remote.bytes(pc, if is_return { 0 } else { 2 }).unwrap_or_default();
        let is_whole = is_return
            || pc >= blob.framed_from
                && !matches!(next[..], [0x5d | 0xc3, _] | [0x49, 0x3b] if blob.frame_bytes > 0);
        if is_whole && blob.frame_bytes >= 16 {
            let end = sp.wrapping_add(blob.frame_bytes);
            return Some(caller(slot(end, 8u64.wrapping_neg())?, end, slot(end, 16u64.wrapping_neg())));
        }
        let (first, second) = (slot(sp, 0)?, slot(sp, 8)?);
        match fp {
            _ if !is_return && self.blob(first).is_some() => Some(caller(first, sp + 8, fp)),
            _ if !is_whole && self.blob(second).is_some() => Some(caller(second, sp + 16, Some(first))),
            Some(fp) if is_whole => Some(caller(slot(fp, 8)?, fp.wrapping_add(16), slot(fp, 0))),
            _ => None,
        }
    }

    fn frames(
        &mut self,
        frame: &StackFrame,
        is_return: bool,
        interpreted: Option<(u64, u64)>,
    ) -> Option<Vec<ScriptFrame>> {
        if let Some((method, bytecode)) = interpreted {
            return self
                .method(method)
                .map(|method| vec![method.at(bytecode.wrapping_sub(method.code) as i64)]);
        }
        let pc = frame.address + u64::from(is_return);
        let blob = self.blob(pc).filter(|blob| blob.name.ends_with("nmethod"))?;
        self.heaps
            .scopes(&blob, pc, is_return)?
            .into_iter()
            .map(|(method, index)| Some(self.method(method)?.at(index)))
            .collect()
    }

    fn add_frames(&mut self, frames: &mut Vec<StackFrame>, walking: &mut Walking) {
        for (index, frame) in std::mem::take(frames).iter().enumerate() {
            if !matches!(walking.code.code_at(frame.address), Some(Code::Generated)) {
                frames.push(*frame);
                continue;
            }
            let interpreted = self.interpreted.remove(&frame.sp);
            let key = interpreted.unwrap_or((frame.address, 0));
            if !self.locations.contains_key(&key) {
                let named =
                    self.frames(frame, index > 0, interpreted).map(|frames| walking.names.locations(frames));
                let stub = || self.blob(frame.address).map(|blob| vec![walking.names.stub(&blob.name)]);
                let locations = named.or_else(stub).unwrap_or_default();
                self.locations.insert(key, locations);
            }
            let locations = &self.locations[&key];
            frames.extend(locations.is_empty().then_some(*frame));
            frames.extend(locations.iter().map(|location| frame_at(*location, frame.sp)));
        }
        self.interpreted.clear();
        if clock::now_ns() > self.cached_ns + CACHE_NS {
            (self.cached_ns, (self.blobs, self.methods, self.locations)) =
                (clock::now_ns(), Default::default());
        }
    }
}

impl Runtime for Starting {
    fn module(&self) -> &'static str {
        "[java]"
    }

    fn step(&mut self, frame: Frame, memory: &mut dyn Memory) -> Option<Frame> {
        self.jvm()?.step(frame, memory)
    }

    fn add_frames(&mut self, frames: &mut Vec<StackFrame>, walking: &mut Walking) {
        const PATIENCE_NS: u64 = 500 * MILLISECOND_NS;
        if let Some(jvm) = self.jvm() {
            jvm.add_frames(frames, walking);
        } else if self.tried_ns > self.found_ns + PATIENCE_NS
            && !std::mem::replace(&mut self.has_complained, true)
        {
            let flags = "-XX:+PreserveFramePointer -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit";
            walking.names.warn(format!("Java's methods are not shown, because this JVM is not HotSpot 11 to 25 on x86-64. Run it with {flags}."));
        }
    }
}
