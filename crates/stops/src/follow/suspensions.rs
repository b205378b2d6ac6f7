//! Leaves a parent untraced while its child is suspended, since the stop and the continuation each send it `SIGCHLD`.
//!
//! Unlike an exit, a continuation cannot be kept back. But only the thread that started the child has to be untraced for
//! the kernel to drop the signal.

use whyslow_sys::Pid;
use whyslow_sys::procfs::{Disposition, Status};
use whyslow_sys::wait::Stop;

use super::team::Books;

/// Whether a thread's tracer is to change before `tid` goes on from this stop. If so, the books say how.
pub(super) fn note(tid: Pid, stop: Stop, books: &mut Books) -> bool {
    let Some(thread) = books.threads.get(&tid) else { return false };
    let spared = match stop {
        Stop::Signal(libc::SIGSTOP | libc::SIGTSTP | libc::SIGTTIN | libc::SIGTTOU) | Stop::Group => {
            books.exits.starter_of(thread.pid).filter(|starter| {
                books.threads.get(starter).is_some_and(|parent| parent.level < thread.level)
                    && Status::read(*starter)
                        .is_ok_and(|status| status.disposition(libc::SIGCHLD) == Disposition::Default)
            })
        }
        // It has told its parent of the continuation before it comes to this stop.
        _ => None,
    };
    if thread.spares == spared {
        return false;
    }
    let before = books.spared();
    books.threads.entry(tid).and_modify(|thread| thread.spares = spared);
    books.spared() != before
}
