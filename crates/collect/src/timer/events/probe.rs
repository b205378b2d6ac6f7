//! Finds the best form of an event that the kernel accepts, by trying them.

use std::io;

use whyslow_pmu::{Counter, Machine};
use whyslow_sys::perf::SampledEvent;

use super::request::{EventRequest, EventsRequest};
use crate::counting::host::Disk;

const MOST_PRECISE: u8 = 3;

/// The forms to try, best first. What the user asked for is never given up.
fn forms(request: &EventRequest, all: &EventsRequest, may_sample_kernel: bool) -> Vec<SampledEvent> {
    let (event, attr) = (&request.event, request.event.attr);
    // Only x86's cores have levels of precision. A term of a formula counts slots or cycles, which have no instruction.
    let can_be_precise =
        cfg!(target_arch = "x86_64") && event.counter == Counter::Core && request.term.is_none();
    let precisions = match attr.precise_ip {
        given @ 1.. if !event.most_precise => given..=given,
        _ => {
            u8::from(request.with_access && can_be_precise && all.is_automatic)..=if can_be_precise {
                MOST_PRECISE
            } else {
                0
            }
        }
    };
    let form = |precision: u8, with_branches: bool| SampledEvent {
        kind: attr.kind,
        config: [attr.config[0], attr.config[1], attr.config[2]],
        in_user: !attr.exclude_user,
        in_kernel: attr.exclude_user || (may_sample_kernel && !attr.exclude_kernel),
        in_idle: !attr.exclude_idle,
        in_host: !attr.exclude_host,
        in_guest: !attr.exclude_guest,
        is_pinned: attr.pinned,
        precision,
        interval: request.interval(all.rate_hz),
        with_access: request.with_access,
        with_branches,
    };
    let without_branches = (all.is_automatic && request.with_branches).then_some(false);
    let branches = [request.with_branches].into_iter().chain(without_branches);
    precisions.rev().flat_map(|precision| branches.clone().map(move |with| form(precision, with))).collect()
}

/// The first form that `open` takes. The error is that of the plainest.
pub(super) fn open_best<T>(
    request: &EventRequest,
    all: &EventsRequest,
    may_sample_kernel: bool,
    open: impl Fn(&SampledEvent) -> io::Result<T>,
) -> io::Result<(SampledEvent, T)> {
    let mut refusal = io::ErrorKind::Unsupported.into();
    for form in forms(request, all, may_sample_kernel) {
        match open(&form) {
            Ok(event) => return Ok((form, event)),
            Err(error) => refusal = error,
        }
    }
    Err(refusal)
}

/// The cause and the fix.
pub(super) fn explain(error: &io::Error, request: &EventRequest, is_member: bool) -> String {
    match error.raw_os_error() {
        Some(libc::ENOENT | libc::ENODEV) if !Machine::read_cores(&Disk).has_core_pmu => {
            "this machine has no hardware counters, as is usual in virtual ones. Leave out -e, or name a software event such as page-faults".into()
        }
        Some(libc::ENOENT | libc::ENODEV) => "this processor does not have it. `whyslow events list` shows what there is".into(),
        Some(libc::EACCES | libc::EPERM) => {
            "it needs more rights. Run with sudo, or run `sudo sysctl kernel.perf_event_paranoid=1`".into()
        }
        Some(libc::EMFILE) => "too many files are open. Raise `ulimit -n`, or sample fewer events".into(),
        _ if request.with_access && request.event.counter == Counter::Other => {
            format!("{error}. AMD's IBS needs root, and before Linux 6.2 it needs -a")
        }
        _ if request.with_branches => format!("{error}. The processor may keep no branch records for it; try without -b"),
        _ if request.event.attr.precise_ip > 0 && !request.event.most_precise => format!("{error}. Leave out the `p`s, and the most precise level that works is used"),
        _ if is_member => format!("{error}. Its group may need more counters than there are; make it smaller"),
        _ => format!("{error}. It may be one that can only be counted, with `whyslow stat`; or try another -c or -F"),
    }
}

#[cfg(target_arch = "x86_64")]
#[test]
fn the_most_precise_level_that_works_is_taken() {
    let best = |asked: u8, is_automatic: bool, most: u8| {
        let attr = whyslow_pmu::Attr { precise_ip: asked, ..Default::default() };
        let event = whyslow_pmu::Event { counter: Counter::Core, attr, ..Default::default() };
        let request = EventRequest { event, with_branches: is_automatic, ..EventRequest::default() };
        let kernel = |form: &SampledEvent| {
            if form.precision <= most && !form.with_branches {
                Ok(())
            } else {
                Err(io::ErrorKind::Unsupported.into())
            }
        };
        let all = EventsRequest { is_automatic, ..EventsRequest::default() };
        open_best(&request, &all, false, kernel).ok().map(|(form, ())| form.precision)
    };
    assert_eq!([best(0, false, 3), best(0, false, 2), best(0, false, 0)], [Some(3), Some(2), Some(0)]);
    assert_eq!([best(1, false, 3), best(2, false, 1)], [Some(1), None], "a level that is asked for is kept");
    assert_eq!(best(0, true, 2), Some(2), "branch records that whyslow wanted are given up");
}
