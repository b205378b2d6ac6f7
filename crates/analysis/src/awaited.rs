//! What kind of thing a wait is for. A profile has that in words.

use whyslow_profile::Wait;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Awaited {
    Cpu,
    /// A lock, a condition or a join.
    Thread,
    Child,
    /// A signal, a semaphore or a file's lock.
    Process,
    Page,
    /// For written data to reach the disk.
    Sync,
    File,
    Timer,
    /// In an event loop, which also holds the program's timers.
    Events,
    Other,
}

const BEGINNINGS: [(&str, Awaited); 14] = [
    ("a free CPU", Awaited::Cpu),
    ("a lock or", Awaited::Thread),
    ("a child", Awaited::Child),
    ("a lock on", Awaited::Process),
    ("a signal", Awaited::Process),
    ("a semaphore", Awaited::Process),
    ("a page", Awaited::Page),
    ("the disk", Awaited::Sync),
    ("input from /", Awaited::File),
    ("output to /", Awaited::File),
    ("a timer", Awaited::Timer),
    ("input from a timer", Awaited::Timer),
    ("events on", Awaited::Events),
    ("asynchronous", Awaited::Events),
];

impl Awaited {
    pub fn of(wait: &Wait) -> Self {
        Self::named(&wait.reason)
    }

    pub fn named(reason: &str) -> Self {
        BEGINNINGS.iter().find(|(start, _)| reason.starts_with(start)).map_or(Self::Other, |(_, kind)| *kind)
    }

    pub fn is_disk(self) -> bool {
        matches!(self, Self::Sync | Self::File)
    }

    /// Whether what it waits for is itself part of the profile.
    pub fn is_in_program(self) -> bool {
        matches!(self, Self::Thread | Self::Child)
    }
}
