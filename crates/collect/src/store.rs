//! Gathers facts from any thread, and writes them out several times a second.

use std::io;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use whyslow_profile::{Batch, Writer};

use crate::output::Spool;

/// With the time for which samples are held back, this keeps what a kill loses under a second.
const WRITE_INTERVAL: Duration = Duration::from_millis(300);

/// A fact must be added before any that refers to it.
#[derive(Clone, Default)]
pub(crate) struct Store(Arc<Mutex<Batch>>);

impl Store {
    pub fn pending(&self) -> MutexGuard<'_, Batch> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn warn(&self, warning: String) {
        self.pending().facts.warnings.push(warning);
    }

    pub fn take(&self) -> Batch {
        std::mem::take(&mut self.pending())
    }
}

pub(crate) struct WriterThread {
    close: Sender<()>,
    thread: JoinHandle<io::Result<()>>,
}

impl WriterThread {
    /// Writes what is pending before it returns, so that a broken pipe or device is known before the command starts.
    pub fn start(spool: Spool, store: Store) -> io::Result<Self> {
        let mut writer = Writer::new(spool)?;
        writer.append(store.take())?;
        let (close, closed) = mpsc::channel();
        let thread = std::thread::Builder::new().name("whyslow-write".into()).spawn(move || {
            while closed.recv_timeout(WRITE_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                writer.append(store.take())?;
            }
            writer.append(store.take())
        })?;
        Ok(Self { close, thread })
    }

    pub fn has_failed(&self) -> bool {
        self.thread.is_finished()
    }

    pub fn finish(self) -> io::Result<()> {
        drop(self.close);
        self.thread.join().unwrap_or_else(|_| Err(io::Error::other("the writer crashed")))
    }
}
