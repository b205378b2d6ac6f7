//! Where HotSpot keeps what is read, from the tables that it exports for debuggers.

use rustc_hash::FxHashMap;
use whyslow_symbols::Binary;

use crate::runtimes::remote::Remote;

const MOST_ENTRIES: u64 = 4096;
/// No process has higher addresses, and a few such numbers can be added.
const LARGEST_VALUE: u64 = 1 << 56;

/// A static field's address, another's offset, and a type's size, by names such as `Method::_constMethod` and `Method`.
pub(super) struct Layout(FxHashMap<String, u64>);

impl Layout {
    pub fn read(remote: Remote, binary: &Binary, bias: u64) -> Option<Self> {
        let export = |name: &str| remote.u64(binary.export(&format!("gHotSpotVM{name}"))?.start, bias);
        let entries = |kind: &str| {
            let (first, stride) = (export(&format!("{kind}s"))?, export(&format!("{kind}EntryArrayStride"))?);
            Some((0..MOST_ENTRIES).map_while(move |index| {
                remote.fields(first.checked_add(index.checked_mul(stride)?)?, stride.min(256))
            }))
        };
        let columns =
            |kind: &str, names: [&str; 2]| names.map(|name| export(&format!("{kind}Entry{name}Offset")));
        let ([Some(owner), Some(field)], [Some(offset), Some(address)], [Some(name), Some(size)]) = (
            columns("Struct", ["TypeName", "FieldName"]),
            columns("Struct", ["Offset", "Address"]),
            columns("Type", ["TypeName", "Size"]),
        ) else {
            return None;
        };
        let fields = entries("Struct")?.map_while(|entry| {
            let [owner, field] = [owner, field].map(|column| remote.c_string(entry.u64(column)?));
            Some((format!("{}::{}", owner?, field?), entry.u64(address)?.max(entry.u64(offset)?)))
        });
        let types =
            entries("Type")?.map_while(|entry| Some((remote.c_string(entry.u64(name)?)?, entry.u64(size)?)));
        let all = fields.chain(types).filter(|(_, value)| *value <= LARGEST_VALUE);
        Some(Self(all.collect())).filter(|layout| layout.0.contains_key("CodeCache::_heaps"))
    }

    /// The first of the names between bars that this version has.
    pub fn get(&self, names: &str) -> Option<u64> {
        names.split('|').find_map(|name| self.0.get(name)).copied()
    }
}
