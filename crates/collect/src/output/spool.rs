//! Holds in memory what a profile's file has no room for, so that a full disk costs no part of the run.

use std::fs::File;
use std::io::{self, Write};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// Hours of an ordinary recording. Past it the recording ends.
const MOST_WAITING_BYTES: usize = 256 << 20;

#[derive(Clone)]
pub(crate) struct Spool(Arc<Mutex<Backlog>>);

struct Backlog {
    /// Or why there was no room even to create it.
    file: Result<File, io::ErrorKind>,
    /// A pipe or a device that has failed will not recover.
    is_stream: bool,
    waiting: Vec<u8>,
}

impl Spool {
    pub(super) fn to_file(file: Result<File, io::ErrorKind>) -> Self {
        Self(Arc::new(Mutex::new(Backlog { file, is_stream: false, waiting: Vec::new() })))
    }

    pub(super) fn to_stream(stream: File) -> Self {
        Self(Arc::new(Mutex::new(Backlog { file: Ok(stream), is_stream: true, waiting: Vec::new() })))
    }

    fn backlog(&self) -> MutexGuard<'_, Backlog> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Fails unless the file now has everything.
    pub(super) fn catch_up(&self) -> io::Result<()> {
        self.backlog().drain()
    }

    /// What follows the end of the file.
    pub(super) fn take_waiting(&self) -> Vec<u8> {
        std::mem::take(&mut self.backlog().waiting)
    }
}

impl Backlog {
    fn drain(&mut self) -> io::Result<()> {
        let file = self.file.as_mut().map_err(|kind| *kind)?;
        while !self.waiting.is_empty() {
            match file.write(&self.waiting) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(length) => drop(self.waiting.drain(..length)),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

impl Write for Spool {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut backlog = self.backlog();
        backlog.waiting.extend(bytes);
        match backlog.drain() {
            Err(error) if backlog.is_stream || backlog.waiting.len() > MOST_WAITING_BYTES => Err(error),
            // The next write tries again: the program may free the space that it took.
            _ => Ok(bytes.len()),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
