//! Finds the best form of an event that the kernel accepts, by trying them.

use std::io;
use std::ops::RangeInclusive;

use whyslow_pmu::Counter;
use whyslow_sys::perf::SampledEvent;

use super::request::{EventRequest, EventsRequest, Group};
use crate::Error;

/// The levels of `precise_ip` to try.
fn precisions(request: &EventRequest, all: &EventsRequest) -> RangeInclusive<u8> {
    let (asked, least) = (request.event.attr.precise_ip, u8::from(request.must_be_precise()));
    let rivals = all.groups.iter().flatten().filter(|other| other.event.pmu == request.event.pmu);
    if asked > 0 && !request.event.most_precise {
        asked..=asked
    } else if request.event.counter != Counter::Core || request.skids() {
        0..=0
    } else if all.is_automatic || rivals.count() > 1 {
        // Level 2 has the instruction already. Newer cores have level 3 on one counter, for which events would queue.
        least..=2
    } else {
        least..=3
    }
}

/// The forms to try, best first. What the user asked for is never given up.
fn forms(request: &EventRequest, all: &EventsRequest, may_sample_kernel: bool) -> Vec<SampledEvent> {
    let attr = request.event.attr;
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
    precisions(request, all)
        .rev()
        .flat_map(|precision| branches.clone().map(move |with| form(precision, with)))
        .collect()
}

/// The best form of each member that `open` takes, behind the leader that it is given. A leader's precision can rule
/// out its members, as when AMD's driver hands it to IBS, so its forms are tried with them. The error is the plainest's.
pub(super) fn open_group<T>(
    group: &Group,
    all: &EventsRequest,
    may_sample_kernel: bool,
    open: impl Fn(&SampledEvent, Option<&T>) -> io::Result<T>,
) -> Result<Vec<(SampledEvent, T)>, Error> {
    let best = |member: &EventRequest, forms: &[SampledEvent], leader: Option<&T>| {
        let none = Err(io::ErrorKind::Unsupported.into());
        let opened = forms.iter().fold(none, |best: io::Result<_>, form| {
            best.or_else(|_| open(form, leader).map(|event| (*form, event)))
        });
        opened.map_err(|error| Error::EventRefused {
            event: member.event.name.clone(),
            why: explain(&error, member, all, leader.is_some()),
        })
    };
    let led_by = |form: SampledEvent| {
        let mut opened = vec![best(&group[0], &[form], None)?];
        for member in &group[1..] {
            opened.push(best(member, &forms(member, all, may_sample_kernel), Some(&opened[0].1))?);
        }
        Ok(opened)
    };
    let mut leaders = forms(&group[0], all, may_sample_kernel).into_iter();
    let first = leaders.next().map_or(Ok(Vec::new()), led_by);
    leaders.fold(first, |best, form| best.or_else(|_| led_by(form)))
}

/// The cause and the fix.
fn explain(error: &io::Error, request: &EventRequest, all: &EventsRequest, is_member: bool) -> String {
    match error.raw_os_error() {
        Some(libc::ENOENT | libc::ENODEV) if !all.machine.has_core_pmu => {
            "this machine has no hardware counters, as is usual in virtual ones. Leave out -e, or name a software event such as page-faults".into()
        }
        Some(libc::ENOENT | libc::ENODEV) => "this processor does not have it. `whyslow events list` shows what there is".into(),
        Some(libc::EACCES | libc::EPERM) => {
            "it needs more rights. Run with sudo, or run `sudo sysctl kernel.perf_event_paranoid=1`".into()
        }
        Some(libc::EMFILE) => "too many files are open. Raise `ulimit -n`, or sample fewer events".into(),
        _ if request.with_access && request.event.counter == Counter::Other => {
            format!("{error}. Before Linux 6.14 AMD's IBS needs root, and before 6.2 it needs -a too")
        }
        _ if request.with_branches => format!("{error}. The processor may keep no branch records for it; try without -b"),
        _ if request.event.attr.precise_ip > 0 && !request.event.most_precise => format!("{error}. Leave out the `p`s, and the most precise level that works is used"),
        _ if is_member => format!("{error}. Its group may need more counters than there are; make it smaller"),
        _ => format!("{error}. It may be one that can only be counted, with `whyslow stat`; or try another -c or -F"),
    }
}
