//! Which cache lines each visit touches, and whether earlier visits of its unit did.

use std::ops::Range;
use whyslow_profile::LINE_BYTES;

use whyslow_isa::trace::AccessKind;

use super::nest::{Nest, Record};

/// 8 MB of data. A line that has lost its entry counts as new.
const ENTRIES: u64 = 1 << 17;
/// Only so many of the innermost visits count a line.
const DEEPEST: usize = 24;
const RECENT_STEPS: u32 = 256;

#[derive(Clone, Copy, Default)]
struct Entry {
    tag: u32,
    /// Twice the step of its latest access, plus one if that was a store.
    latest: u32,
}

#[derive(Default)]
pub struct Lines(Vec<Entry>);

impl Lines {
    pub fn clear(&mut self) {
        self.0.clear();
        self.0.resize(ENTRIES as usize, Entry::default());
    }

    /// Returns how many of the lines it stores to were loaded from just before.
    pub fn touch(&mut self, bytes: Range<u64>, kind: AccessKind, step: u32, nest: &mut Nest) -> u64 {
        let mut updated = 0;
        for line in (bytes.start / LINE_BYTES..bytes.end.div_ceil(LINE_BYTES)).take(ENTRIES as usize) {
            let new = Entry { tag: (line / ENTRIES) as u32, latest: 2 * step + u32::from(kind.writes()) };
            let old =
                std::mem::replace(&mut self.0[((line + 0x9e37 * (line / ENTRIES)) % ENTRIES) as usize], new);
            let (latest, was_stored) =
                if old.tag == new.tag { (old.latest / 2, old.latest % 2 == 1) } else { (0, false) };
            updated += u64::from(kind.writes() && !was_stored && latest > 0 && step - latest < RECENT_STEPS);
            let strangers =
                nest.visits.iter_mut().rev().take(DEEPEST).take_while(|visit| latest <= visit.start.steps);
            for visit in strangers {
                let Record { history, latest_start, .. } = &nest.records[visit.record as usize];
                visit.fresh_lines += u64::from(latest <= *latest_start);
                let counts = [
                    true,
                    latest > history.latest.start,
                    latest <= history.first_start,
                    was_stored && latest > history.latest.end,
                ];
                visit.lines.iter_mut().zip(counts).for_each(|(lines, counts)| *lines += u64::from(counts));
            }
        }
        updated
    }
}
