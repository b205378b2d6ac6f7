//! Fills in what the profiles of earlier releases do not state.

use crate::{Awaited, Wait};

/// How their reasons begin.
const REASONS: [(&str, Awaited); 14] = [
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

pub(crate) fn waits(waits: &mut [Wait]) {
    for wait in waits.iter_mut().filter(|wait| wait.awaited() == Awaited::Unstated) {
        let known = REASONS.iter().find(|(start, _)| wait.reason.starts_with(start));
        wait.set_awaited(known.map_or(Awaited::Other, |(_, awaited)| *awaited));
    }
}

#[test]
fn only_an_unstated_kind_is_taken_from_the_reason() {
    let wait = |reason: &str, awaited: Awaited| Wait {
        reason: reason.into(),
        awaited: awaited.into(),
        ..Wait::default()
    };
    let mut all = [
        wait("the disk (/log)", Awaited::Unstated),
        wait("input from a pipe", Awaited::Unstated),
        wait("the disk (/log)", Awaited::Timer),
    ];
    waits(&mut all);
    assert_eq!(all.map(|wait| wait.awaited()), [Awaited::Sync, Awaited::Other, Awaited::Timer]);
}
