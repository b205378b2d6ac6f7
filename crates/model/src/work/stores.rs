//! What becomes of the bytes that a visit leaves in memory: other code loads them, or they are overwritten unread.

use std::ops::Range;

use whyslow_isa::trace::AccessKind;

use super::nest::Nest;

const WORD_BYTES: u64 = 8;
/// 256 KB of data. What becomes of a word that has lost its entry stays unknown.
const ENTRIES: u64 = 1 << 15;
/// A call's own variables lie at most this far below its return address.
const FRAME_BYTES: u64 = 1 << 20;
/// Of one string instruction.
const MOST_WORDS: usize = 4096;

/// Some bytes of a word, which one visit stored.
#[derive(Clone, Copy, Default)]
struct Stored {
    /// Of the latest of its stores.
    path: u32,
    step: u32,
    /// A bit for each byte that has not been loaded or overwritten since.
    unread: u8,
}

#[derive(Clone, Copy, Default)]
struct Entry {
    tag: u32,
    /// By the latest visit, and by the one before, whose bytes that one may be overwriting piece by piece.
    stored: [Stored; 2],
}

#[derive(Default)]
pub struct Stores(Vec<Entry>);

impl Stores {
    pub fn clear(&mut self) {
        self.0.clear();
        self.0.resize(ENTRIES as usize, Entry::default());
    }

    pub fn access(&mut self, bytes: Range<u64>, kind: AccessKind, step: u32, nest: &mut Nest) {
        for word in (bytes.start / WORD_BYTES..bytes.end.div_ceil(WORD_BYTES)).take(MOST_WORDS) {
            let (start, tag) = (word * WORD_BYTES, (word / ENTRIES) as u32);
            let below = |end: u64| ((1u32 << end.saturating_sub(start).min(WORD_BYTES)) - 1) as u8;
            let mask = below(bytes.end) & !below(bytes.start);
            let entry = &mut self.0[((word + 0x9e37 * (word / ENTRIES)) % ENTRIES) as usize];
            if entry.tag != tag {
                if !kind.writes() {
                    continue;
                }
                *entry = Entry { tag, ..Entry::default() };
            }
            for stored in entry.stored.iter_mut().filter(|stored| stored.unread & mask != 0) {
                settle(stored, start, (stored.unread & mask).count_ones().into(), kind.reads(), nest);
                stored.unread &= !mask;
            }
            if kind.writes() {
                let (path, since) =
                    nest.visits.last().map_or((u32::MAX, 0), |visit| (visit.path, visit.start.steps));
                let [latest, before] = &mut entry.stored;
                if latest.unread != 0 && (latest.path != path || latest.step <= since) {
                    *before = std::mem::take(latest);
                }
                *latest = Stored { path, step, unread: latest.unread | mask };
            }
        }
    }
}

/// Counts the bytes for each visit that they have outlived.
fn settle(stored: &Stored, address: u64, bytes: u64, is_read: bool, nest: &mut Nest) {
    let mut next = Some(stored.path);
    while let Some(path) = next.and_then(|path| nest.paths.get(path as usize)) {
        let is_own_variable = path.slot.is_some_and(|slot| slot.wrapping_sub(address) < FRAME_BYTES);
        if is_own_variable || path.open_since.is_some_and(|start| start < stored.step) {
            break;
        }
        let record = &mut nest.records[path.record as usize];
        // What only its own next visit reads is of no use to anything else.
        record.unit.read_bytes += if is_read && record.open == 0 { bytes } else { 0 };
        record.unit.dead_bytes += if is_read { 0 } else { bytes };
        next = path.outer;
    }
}
