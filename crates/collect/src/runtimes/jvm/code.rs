//! What HotSpot has generated at an address, and the methods that it stands for.

use super::layout::Layout;
use super::stream::Stream;
use crate::runtimes::ScriptFrame;
use crate::runtimes::remote::{Fields, Remote};

const FREE_SEGMENT: u8 = 0xff;
/// Of one block, which is then of several megabytes.
const MOST_SEGMENTS: u32 = 1 << 16;
const MOST_INLINED: usize = 64;
const LONGEST_LINE_TABLE: u64 = 16 << 10;

pub(super) struct Heaps {
    pub remote: Remote,
    pub layout: Layout,
    pub version: i32,
}

/// A piece of generated code.
pub(super) struct Blob {
    address: u64,
    pub name: String,
    pub code: u64,
    /// With the return address. 0 if it keeps a frame pointer instead.
    pub frame_bytes: u64,
    /// From this address on, the frame is whole.
    pub framed_from: u64,
}

pub(super) struct Method {
    pub function: ScriptFrame,
    /// Where its bytecodes start.
    pub code: u64,
    lines: Vec<(i64, i64)>,
}

impl Method {
    pub fn at(&self, index: i64) -> ScriptFrame {
        let line = self
            .lines
            .iter()
            .filter(|(first, _)| *first <= index.max(0))
            .max()
            .map_or(0, |(_, line)| *line as u32);
        ScriptFrame { line, ..self.function.clone() }
    }
}

impl Heaps {
    fn word(&self, object: u64, field: &str) -> Option<u64> {
        self.remote.u64(object, self.layout.get(field)?)
    }

    fn int(&self, object: u64, field: &str) -> Option<u64> {
        self.remote.i32(object, self.layout.get(field)?)?.try_into().ok()
    }

    fn short(&self, object: u64, field: &str) -> Option<u64> {
        self.remote.u16(object, self.layout.get(field)?).map(u64::from)
    }

    /// A heap has a byte for each of its segments, which says how far back to look for the start of a block.
    fn block_in(&self, heap: u64, pc: u64) -> Option<u64> {
        let [memory, map] =
            ["CodeHeap::_memory", "CodeHeap::_segmap"].map(|field| heap.checked_add(self.layout.get(field)?));
        let (low, high) =
            (self.word(memory?, "VirtualSpace::_low")?, self.word(memory?, "VirtualSpace::_high")?);
        let shift = self
            .int(heap, "CodeHeap::_log2_segment_size")
            .filter(|shift| *shift < 16 && (low..high).contains(&pc))?;
        let (map, mut segment) = (self.word(map?, "VirtualSpace::_low")?, (pc - low) >> shift);
        for _ in 0..MOST_SEGMENTS {
            match self.remote.bytes(map.checked_add(segment)?, 1)?[0] {
                FREE_SEGMENT => return None,
                0 => return Some(low + (segment << shift)),
                back => segment = segment.checked_sub(back.into())?,
            }
        }
        None
    }

    pub fn blob_at(&self, pc: u64) -> Option<Blob> {
        let heaps = self.word(0, "CodeCache::_heaps")?;
        let count = self.int(heaps, "GrowableArrayBase::_len|GenericGrowableArray::_len")?.min(8);
        let first = self.word(heaps, "GrowableArray<int>::_data")?;
        let block = (0..count).find_map(|index| self.block_in(self.remote.u64(first, 8 * index)?, pc))?;
        let address = block.checked_add(self.layout.get("HeapBlock")?)?;
        let code = self
            .word(address, "CodeBlob::_code_begin")
            .or_else(|| Some(address + self.int(address, "CodeBlob::_code_offset")?))?;
        Some(Blob {
            address,
            name: self.remote.c_string(self.word(address, "CodeBlob::_name")?)?,
            code,
            frame_bytes: 8 * self.int(address, "CodeBlob::_frame_size").unwrap_or(0),
            // Its low half will do in every version, and is all ones if there is no such address.
            framed_from: code.wrapping_add(
                self.short(address, "CodeBlob::_frame_complete_offset")
                    .filter(|offset| *offset != 0xffff)
                    .unwrap_or(0),
            ),
        })
    }

    /// The methods at `pc` in compiled code, each with the index of its bytecode. Innermost first.
    pub fn scopes(&self, blob: &Blob, pc: u64, is_return: bool) -> Option<Vec<(u64, i64)>> {
        let method = self.word(blob.address, "CompiledMethod::_method|nmethod::_method")?;
        let inlined = self
            .inlined(blob, pc, is_return)
            .filter(|scopes| scopes.last().is_some_and(|(outer, _)| *outer == method));
        Some(inlined.unwrap_or(vec![(method, 0)]))
    }

    fn inlined(
        &self,
        &Blob { address, code, .. }: &Blob,
        pc: u64,
        is_return: bool,
    ) -> Option<Vec<(u64, i64)>> {
        let int = |field: &str| self.int(address, field);
        // From Java 23 on, these lie outside the blob.
        let (places, end, scopes) = match self.word(address, "nmethod::_immutable_data") {
            Some(data) => {
                let scopes = data.checked_add(int("nmethod::_scopes_data_offset")?)?;
                (data.checked_add(int("nmethod::_scopes_pcs_offset")?)?, scopes, scopes)
            }
            None => (
                address + int("nmethod::_scopes_pcs_offset")?,
                address + int("nmethod::_dependencies_offset")?,
                self.word(address, "CompiledMethod::_scopes_data_begin")?,
            ),
        };
        let methods = match (self.word(address, "CodeBlob::_mutable_data"), self.version) {
            (Some(data), _) => data.checked_add(int("CodeBlob::_relocation_size")?)?,
            (None, 23..) => {
                address + int("CodeBlob::_data_offset")? + self.short(address, "nmethod::_metadata_offset")?
            }
            (None, _) => address + int("nmethod::_metadata_offset")?,
        };
        let (size, bytes) = (self.layout.get("PcDesc").filter(|size| *size > 0)?, end.checked_sub(places)?);
        let (table, offset) =
            (Fields::from(self.remote.bytes(places, bytes)?), i32::try_from(pc.checked_sub(code)?).ok()?);
        let (at, scope) =
            (self.layout.get("PcDesc::_pc_offset")?, self.layout.get("PcDesc::_scope_decode_offset")?);
        // A record describes the code up to its own address.
        let describes = |start: &u64| {
            table.i32(start + at).is_some_and(|end| if is_return { end == offset } else { end > offset })
        };
        let mut next =
            u32::try_from(table.i32((0..bytes).step_by(size as usize).find(describes)? + scope)?).ok()?;
        let mut found = Vec::new();
        while next != 0 && found.len() < MOST_INLINED {
            let bytes = self.remote.up_to(scopes.checked_add(next.into())?, 16)?;
            let mut stream = Stream::new(&bytes, self.version);
            next = stream.unsigned()?;
            let method = self.remote.u64(methods, 8 * u64::from(stream.unsigned()?.checked_sub(1)?))?;
            found.push((method, i64::from(stream.unsigned()?) - 1));
        }
        Some(found)
    }

    fn symbol(&self, symbol: u64) -> Option<String> {
        let bytes = self.remote.bytes(
            symbol.checked_add(self.layout.get("Symbol::_body")?)?,
            self.short(symbol, "Symbol::_length")?,
        )?;
        String::from_utf8(bytes).ok().filter(|text| !text.is_empty() && !text.contains(char::is_control))
    }

    pub fn method(&self, method: u64) -> Option<Method> {
        let constant = self.word(method, "Method::_constMethod")?;
        let pool = self.word(constant, "ConstMethod::_constants")?;
        let class = self
            .word(pool, "ConstantPool::_pool_holder")
            .filter(|class| self.word(*class, "InstanceKlass::_constants") == Some(pool))?;
        let in_pool = |index: u64| {
            self.symbol(self.remote.u64(pool, self.layout.get("ConstantPool")? + 8 * index)? & !1)
        };
        let (name, class_name) = (
            in_pool(self.short(constant, "ConstMethod::_name_index")?)?,
            self.symbol(self.word(class, "Klass::_name")?)?,
        );
        let source = self
            .short(pool, "ConstantPool::_source_file_name_index")
            .or_else(|| self.short(class, "InstanceKlass::_source_file_name_index"));
        let folder = &class_name[..class_name.rfind('/').map_or(0, |end| end + 1)];
        let file = source
            .filter(|index| *index != 0)
            .and_then(in_pool)
            .map_or_else(|| format!("{class_name}.class"), |file| format!("{folder}{file}"));
        let code = constant.checked_add(self.layout.get("ConstMethod")?)?;
        let has_lines = self.short(constant, "ConstMethod::_flags._flags|ConstMethod::_flags")? & 1 == 1;
        let table = self.remote.up_to(
            code + self.short(constant, "ConstMethod::_code_size")?,
            if has_lines { LONGEST_LINE_TABLE } else { 0 },
        );
        let function = ScriptFrame {
            name: format!("{}.{name}", class_name.replace('/', ".")),
            file,
            first_line: 0,
            line: 0,
        };
        Some(Method { function, code, lines: Stream::new(&table.unwrap_or_default(), self.version).lines() })
    }
}
