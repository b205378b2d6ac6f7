//! Runs the command several times in one recording.
//!
//! The child that the samplers were attached to stays held, and each run is a copy of it. So a run starts as a single
//! one would, and has the samplers from its first instruction.

use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;

use whyslow_sys::Pid;
use whyslow_sys::launch::HeldChild;
use whyslow_sys::perf::Event;
use whyslow_sys::wait::Exit;

use crate::store::Store;

pub(crate) struct Repeat {
    original: HeldChild,
    _anchor: Option<Event>,
    /// Where the first run found it, if it is a file.
    stdin: Option<(File, u64)>,
    wanted: u32,
    pub started: u32,
}

impl Repeat {
    /// Starts the first of `runs`. `has_events` says that `original` has perf events, for its copies to inherit.
    pub fn start(
        mut original: HeldChild,
        runs: u32,
        has_events: bool,
        store: &Store,
    ) -> io::Result<(Self, Pid)> {
        let _anchor = has_events.then(|| Event::open_anchor(original.pid())).transpose()?;
        let stdin = io::stdin().as_fd().try_clone_to_owned().ok().map(File::from);
        let kind = stdin.as_ref().and_then(|file| file.metadata().ok()).map(|file| file.file_type());
        if kind.is_some_and(|kind| kind.is_fifo()) {
            store.warn(
                "The runs shared a pipe as stdin, so what one read the next did not get. `< FILE` gives each the same."
                    .into(),
            );
        }
        let stdin = stdin.filter(|_| kind.is_some_and(|kind| kind.is_file()));
        let stdin = stdin.and_then(|mut file| file.stream_position().ok().map(|start| (file, start)));
        let first = original.release_copy(true)?;
        Ok((Self { original, _anchor, stdin, wanted: runs, started: 1 }, first))
    }

    pub fn original(&self) -> Pid {
        self.original.pid()
    }

    /// Starts the next run, unless the last one failed, or was the last.
    pub fn next(&mut self, last: Exit, is_asked_to_end: bool, store: &Store) -> Option<Pid> {
        let started = match last {
            _ if self.started == self.wanted => return None,
            _ if is_asked_to_end => Err("whyslow was asked to end".into()),
            Exit::Code(0) => self.launch().map_err(|error| format!("the next could not be started: {error}")),
            _ => Err("the last one failed".to_owned()),
        };
        let warn = |why: &String| {
            store.warn(format!("Only {} of {} runs were made: {why}.", self.started, self.wanted))
        };
        started.inspect_err(warn).ok().inspect(|_| self.started += 1)
    }

    fn launch(&mut self) -> io::Result<Pid> {
        if let Some((file, start)) = &mut self.stdin {
            file.seek(SeekFrom::Start(*start))?;
        }
        self.original.release_copy(false)
    }
}
