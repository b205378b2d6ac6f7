//! Two pieces of work at once.

use std::{panic, thread};

/// Runs `other` on a thread of its own, or afterwards if the system refuses one.
pub fn beside<A, B: Send>(own: impl FnOnce() -> A, other: impl Fn() -> B + Sync) -> (A, B) {
    thread::scope(|scope| {
        let started = thread::Builder::new().spawn_scoped(scope, &other);
        let join = |thread: thread::ScopedJoinHandle<B>| {
            thread.join().unwrap_or_else(|why| panic::resume_unwind(why))
        };
        (own(), started.map_or_else(|_| other(), join))
    })
}
