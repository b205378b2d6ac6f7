//! A HotSpot that is in a compiled method, which was called by the same method in the interpreter.

use super::{POINTER, image, with_frames};
use crate::image::{Image, words};

const SEGMENT_BITS: u64 = 7;

/// Lays each structure out as it goes, and notes that in the table for debuggers.
struct Jvm {
    image: Image,
    /// A type's name, a field's, an offset and an address.
    entries: Vec<[u64; 4]>,
}

impl Jvm {
    fn add(&mut self, bytes: &[u8]) -> u64 {
        POINTER | self.image.add(bytes)
    }

    fn text(&mut self, text: &str) -> u64 {
        self.add(format!("{text}\0").as_bytes())
    }

    fn put(&mut self, address: u64, values: &[u64]) {
        self.image.put(address - POINTER, &words(values));
    }

    fn describe(&mut self, name: &str, offset: u64, address: u64) {
        let Some((owner, field)) = name.split_once("::") else { return };
        let entry = [self.text(owner), self.text(field), offset, address];
        self.entries.push(entry);
    }

    /// Each field takes a word.
    fn object(&mut self, fields: &[(&str, u64)]) -> u64 {
        (0..).step_by(8).zip(fields).for_each(|(offset, (name, _))| self.describe(name, offset, 0));
        self.add(&words(&Vec::from_iter(fields.iter().map(|(_, value)| *value))))
    }

    fn global(&mut self, name: &str, value: u64) {
        let address = self.add(&words(&[value]));
        self.describe(name, 0, address);
    }

    fn method(&mut self, excess: u8) -> u64 {
        self.object(&[("Symbol::_length", 0), ("Symbol::_body", 0)]);
        let [name, class_name] = [b"run", b"a/B"].map(|text| self.add(&[&words(&[3]), &text[..]].concat()));
        let class = self.object(&[("InstanceKlass::_constants", 0), ("Klass::_name", class_name)]);
        let pool = self.object(&[
            ("ConstantPool::_pool_holder", class),
            ("ConstantPool::_source_file_name_index", 1),
            ("", name),
        ]);
        self.put(class, &[pool]);
        let lines = u64::from_le_bytes([0xff, excess, 14 + excess, 4 << 3 | 2, 0, 0, 0, 0]);
        let constant = self.object(&[
            ("ConstMethod::_constants", pool),
            ("ConstMethod::_name_index", 1),
            ("ConstMethod::_flags", 1),
            ("ConstMethod::_code_size", 0),
            ("", lines),
        ]);
        self.object(&[("Method::_constMethod", constant)])
    }
}

pub fn seed(version: u64) -> Vec<u8> {
    let (mut jvm, excess) = (Jvm { image: image(), entries: Vec::new() }, u8::from(version >= 20));
    let method = jvm.method(excess);
    let methods = jvm.add(&words(&[method]));
    let names = ["nmethod", "Interpreter"].map(|name| jvm.text(name));
    // One place, and its one scope.
    let tables = [64 | 1 << 32, u64::from_le_bytes([0, 0, 1, 1, 0, 0, 0, 0].map(|byte| byte + excess))];
    let data = jvm.add(&words(&tables));
    jvm.describe("PcDesc::_pc_offset", 0, 0);
    jvm.describe("PcDesc::_scope_decode_offset", 4, 0);
    let common = [
        ("CodeBlob::_name", names[0]),
        ("CodeBlob::_code_offset", 96),
        ("CodeBlob::_frame_size", 2),
        ("CodeBlob::_frame_complete_offset", 0),
        ("nmethod::_method", method),
    ];
    let own: &[_] = if version < 23 {
        &[
            ("nmethod::_scopes_pcs_offset", 72),
            ("nmethod::_dependencies_offset", 80),
            ("CompiledMethod::_scopes_data_begin", data + 8),
            ("nmethod::_metadata_offset", 80),
            ("", tables[0]),
            ("", method),
        ]
    } else {
        &[
            ("nmethod::_scopes_pcs_offset", 0),
            ("nmethod::_scopes_data_offset", 8),
            ("nmethod::_immutable_data", data),
            ("CodeBlob::_mutable_data", methods),
            ("CodeBlob::_relocation_size", 0),
            ("", 0),
        ]
    };
    let low = jvm.object(&[&common[..], own, &[("", 0); 5], &[("", names[1])], &[("", 0); 31]].concat());
    let map = jvm.add(&[0, 0, 1]);
    jvm.object(&[("VirtualSpace::_low", 0), ("VirtualSpace::_high", 0)]);
    let heap = jvm.object(&[
        ("CodeHeap::_memory", low),
        ("", low + (3 << SEGMENT_BITS)),
        ("CodeHeap::_segmap", map),
        ("CodeHeap::_log2_segment_size", SEGMENT_BITS),
    ]);
    let list = jvm.add(&words(&[heap]));
    let heaps = jvm.object(&[("GrowableArrayBase::_len", 1), ("GrowableArray<int>::_data", list)]);
    jvm.global("CodeCache::_heaps", heaps);
    jvm.global("Abstract_VM_Version::_vm_major_version", version);
    let stack = jvm.add(&words(&[0, 0, 0, 0, 0, 0, 0, method, 0, 0, 0, 0]));

    let sizes = [("HeapBlock", 0), ("PcDesc", 8), ("ConstantPool", 8), ("ConstMethod", 32)];
    let types = Vec::from_iter(sizes.map(|(name, size)| [jvm.text(name), size, 0, 0]));
    for (kind, mut entries, columns) in [
        ("Struct", jvm.entries.clone(), &["TypeName", "FieldName", "Offset", "Address"][..]),
        ("Type", types, &["TypeName", "Size"]),
    ] {
        entries.push([0; 4]);
        let table = jvm.add(&words(entries.as_flattened()));
        jvm.image.variable(&format!("gHotSpotVM{kind}s"), table);
        jvm.image.variable(&format!("gHotSpotVM{kind}EntryArrayStride"), 32);
        for (offset, column) in (0..).step_by(8).zip(columns) {
            jvm.image.variable(&format!("gHotSpotVM{kind}Entry{column}Offset"), offset);
        }
    }
    with_frames(jvm.image, &[[low + 100, stack, 0], [low + 300, stack + 16, stack + 80]])
}
