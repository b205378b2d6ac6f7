//! The layouts of the open events, for the thread that reads records and the one that opens events.

use std::io;
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard};

use whyslow_formats::perf::{Attr, Decoder};
use whyslow_sys::perf::Event;

#[derive(Clone, Default)]
pub(super) struct SharedDecoder(Arc<RwLock<Decoder>>);

impl SharedDecoder {
    pub fn read(&self) -> RwLockReadGuard<'_, Decoder> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// To be called before the event starts. `position` is that of an earlier copy of it. Returns its position.
    pub fn add(&self, event: &Event, position: Option<usize>) -> io::Result<usize> {
        let (id, mut decoder) = (event.id()?, self.0.write().unwrap_or_else(PoisonError::into_inner));
        let position = position.unwrap_or_else(|| decoder.add_event(Attr::parse(event.attr_bytes()), []));
        decoder.add_id(id, position);
        Ok(position)
    }
}
