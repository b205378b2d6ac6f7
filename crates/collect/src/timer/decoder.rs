//! The layouts of the open events, for the thread that reads records and the one that opens events.

use std::io;
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard};

use whyslow_formats::perf::{Attr, Decoder};
use whyslow_sys::perf::{Event, Sampler};

#[derive(Clone, Default)]
pub(super) struct SharedDecoder(Arc<RwLock<Decoder>>);

impl SharedDecoder {
    pub fn read(&self) -> RwLockReadGuard<'_, Decoder> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// To be called before the event starts. `position` is that of an earlier copy of it. Returns its position.
    pub fn add(&self, event: &Event, position: Option<usize>) -> io::Result<usize> {
        Ok(self.add_id(event.id()?, event.attr_bytes(), position))
    }

    pub fn add_sampler(&self, sampler: &Sampler, position: Option<usize>) -> io::Result<usize> {
        Ok(self.add_id(sampler.descriptor.id()?, sampler.attr_bytes(), position))
    }

    fn add_id(&self, id: u64, attr_bytes: &[u8], position: Option<usize>) -> usize {
        let mut decoder = self.0.write().unwrap_or_else(PoisonError::into_inner);
        let position = position.unwrap_or_else(|| decoder.add_event(Attr::parse(attr_bytes), []));
        decoder.add_id(id, position);
        position
    }
}
