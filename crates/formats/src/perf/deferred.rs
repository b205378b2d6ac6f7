//! Joins samples with their user frames, where the kernel walks those later (`perf record --call-graph fp,defer`).
//!
//! Such a sample has a cookie in their place. When its thread returns to user mode, one record brings the frames for
//! all samples with that cookie.

use std::collections::BTreeMap;

use super::input::Input;
use super::{Body, Record};

pub(super) const USER_FRAMES: u32 = 22;
/// Only a thread that never leaves the kernel keeps its samples waiting. Beyond this, all go without their frames.
const MAX_HELD_BYTES: usize = 64 << 20;

#[derive(Default)]
pub(super) struct Deferred {
    /// By thread, with their size.
    held: BTreeMap<i32, Vec<(Record<'static>, usize)>>,
    held_bytes: usize,
}

impl Deferred {
    /// Delivers `record` now or later. `bytes` is its stored size.
    pub fn pass(&mut self, record: Record, bytes: usize, deliver: &mut impl FnMut(Record)) {
        match &record.body {
            // The counts of a group are running totals, which must stay in order.
            Body::Sample(sample) if sample.deferral().is_some() && sample.group_counts().next().is_none() => {
                let bytes = bytes + size_of::<Record>();
                self.held_bytes += bytes;
                self.held.entry(record.tid).or_default().push((record.into_owned(), bytes));
                if self.held_bytes > MAX_HELD_BYTES {
                    self.finish(deliver);
                }
                return;
            }
            Body::Exited | Body::Named { by_exec: true, .. } => self.take(record.tid).for_each(&mut *deliver),
            _ => {}
        }
        deliver(record);
    }

    /// `body` is that of a `USER_FRAMES` record.
    pub fn complete(&mut self, mut body: Input, deliver: &mut impl FnMut(Record)) -> Option<()> {
        let (cookie, count) = (body.u64()?, body.u64()?);
        let (frames, _pid, tid) = (body.words(count)?, body.i32()?, body.i32()?);
        for mut record in self.take(tid) {
            if let Body::Sample(sample) = &mut record.body
                && sample.deferral() == Some(cookie)
            {
                sample.complete(frames);
            }
            deliver(record);
        }
        Some(())
    }

    pub fn finish(&mut self, deliver: &mut impl FnMut(Record)) {
        std::mem::take(self).held.into_values().flatten().for_each(|(record, _)| deliver(record));
    }

    fn take(&mut self, tid: i32) -> impl Iterator<Item = Record<'static>> + use<> {
        let held = self.held.remove(&tid).unwrap_or_default();
        self.held_bytes -= held.iter().map(|(_, bytes)| bytes).sum::<usize>();
        held.into_iter().map(|(record, _)| record)
    }
}
