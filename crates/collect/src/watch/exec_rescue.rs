//! Ends the deadlock between attaching to a thread and an exec in its process.
//!
//! An exec kills the other threads and waits until they are gone, holding a lock that attaching needs. A killed thread
//! that we are attached to stays until we reap it, which we cannot do while we wait for that lock, and no signal ends
//! the wait. Any thread of ours may reap it, though, so a second one does when an attachment takes long.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;

use whyslow_sys::{Pid, procfs, ptrace, wait};

const CHECK_INTERVAL: Duration = Duration::from_millis(20);

pub(super) struct ExecRescue {
    /// The process of the thread that is being attached to, or 0.
    seizing: Arc<AtomicI32>,
    _close: Sender<()>,
}

impl ExecRescue {
    pub fn start() -> io::Result<Self> {
        let (seizing, (close, closed)) = (Arc::<AtomicI32>::default(), mpsc::channel());
        let watched = seizing.clone();
        std::thread::Builder::new().name("whyslow-rescue".into()).spawn(move || {
            let mut before = 0;
            while closed.recv_timeout(CHECK_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                let pid = watched.load(Ordering::Relaxed);
                if std::mem::replace(&mut before, pid) == pid && pid != 0 {
                    reap_dead_threads(pid);
                }
            }
        })?;
        Ok(Self { seizing, _close: close })
    }

    pub fn seize(&self, pid: Pid, tid: Pid) -> io::Result<()> {
        self.seizing.store(pid, Ordering::Relaxed);
        let result = ptrace::seize(tid);
        self.seizing.store(0, Ordering::Relaxed);
        result
    }
}

/// The first thread's exit is the process's, and is left for whoever wants its status.
fn reap_dead_threads(pid: Pid) {
    for tid in procfs::threads(pid).unwrap_or_default() {
        if tid != pid && procfs::stat(tid).is_ok_and(|stat| stat.is_dead()) {
            // This fails if we are not attached to it.
            let _ = wait::poll(tid);
        }
    }
}
