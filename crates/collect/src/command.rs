//! The launched command: its signals and its end.

use whyslow_sys::Pid;
use whyslow_sys::signals::{self, EndRequest, Signals};
use whyslow_sys::wait::{self, Change, Exit};

use crate::MILLISECOND_NS;

/// How long a command may take to shut down after whyslow was told to end, and still have that measured.
const SHUTDOWN_NS: u64 = 2000 * MILLISECOND_NS;

/// How much longer a run that has launched a command lasts after `request`.
///
/// Ctrl-C reaches the command too. One that lives on, as an interpreter's prompt does, keeps the terminal, and so
/// the run lasts until it exits.
pub(crate) fn grace_ns(request: EndRequest) -> u64 {
    if request.is_key_press() { u64::MAX } else { SHUTDOWN_NS }
}

/// The launched command, which may outlive the recording.
pub struct RunningCommand {
    pub(crate) pid: Pid,
    pub(crate) exit: Option<Exit>,
    /// If it ended during a recording.
    pub tallies: Option<wait::Tallies>,
    /// While it runs, no signal may end whyslow: the shell would take the terminal from under it.
    signals: Option<Signals>,
}

impl RunningCommand {
    pub(crate) fn new(pid: Pid, exit: Option<Exit>) -> Self {
        Self { pid, exit, tallies: None, signals: None }
    }

    /// If it has ended, Ctrl-C ends whyslow itself from here on.
    pub(crate) fn outliving(self, signals: Signals) -> Self {
        Self { signals: self.exit.is_none().then_some(signals), ..self }
    }

    pub fn has_ended(&self) -> bool {
        self.exit.is_some()
    }

    pub fn wait(mut self) -> std::io::Result<Exit> {
        if let Some(exit) = self.exit {
            return Ok(exit);
        }
        let signals = self.signals.take().map_or_else(Signals::watch, Ok)?;
        signals.hear_of_children(true);
        loop {
            for (pid, change) in std::iter::from_fn(wait::poll_any) {
                if let (true, Change::Exited { exit, .. }) = (pid == self.pid, change) {
                    return Ok(exit);
                }
            }
            if let Some(request) =
                signals.sleep(1000 * MILLISECOND_NS).filter(|request| !request.from_terminal)
            {
                // It is our unreaped child, so the id is still its own.
                signals::send(self.pid, request.signal)?;
            }
        }
    }
}
