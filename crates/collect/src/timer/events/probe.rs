//! Finds the best form of an event that the kernel accepts, by trying them.

use std::io;

use whyslow_sys::perf::{Event, SampledEvent, Scope, TimerConfig};

use super::{Encoding, EventRequest, EventsRequest};

const MOST_PRECISE: u8 = 3;
/// The kernel's software events and tracepoints accept any precision, and mean nothing by it.
const KERNEL_PMUS: [u32; 2] = [1, 2];

/// The forms to try, best first. Kernel code is given up last, and what the user asked for never.
fn forms(request: &EventRequest, encoding: &Encoding, all: &EventsRequest, may_sample_kernel: bool) -> Vec<SampledEvent> {
    // Only x86 has levels of precision; other drivers ignore the field.
    let most = if cfg!(target_arch = "x86_64") && !KERNEL_PMUS.contains(&encoding.kind) { MOST_PRECISE } else { 0 };
    let precisions = request.precision.map_or(0..=most, |given| given..=given).rev();
    let form = |precision: u8, with_branches: bool| SampledEvent {
        kind: encoding.kind,
        config: encoding.config,
        in_user: !request.only_kernel,
        in_kernel: request.only_kernel || (may_sample_kernel && !request.only_user),
        precision,
        interval: request.interval(all.rate_hz),
        with_access: request.with_access,
        with_branches,
    };
    let without_branches = (all.is_automatic && request.with_branches).then_some(false);
    let branches = [request.with_branches].into_iter().chain(without_branches);
    precisions.flat_map(|precision| branches.clone().map(move |with| form(precision, with))).collect()
}

/// The error is that of the plainest form.
pub(super) fn open_best(
    request: &EventRequest,
    encoding: &Encoding,
    all: &EventsRequest,
    config: &TimerConfig,
    (scope, cpu): (Scope, u32),
    leader: Option<&Event>,
) -> io::Result<(SampledEvent, Event)> {
    let open = |form: SampledEvent| Event::open_sampled(&form, config, scope, cpu, leader).map(|event| (form, event));
    let forms = forms(request, encoding, all, config.sample_kernel);
    forms.into_iter().fold(Err(io::ErrorKind::Unsupported.into()), |result, form| result.or_else(|_| open(form)))
}

/// The cause and the fix.
pub(super) fn explain(error: &io::Error, request: &EventRequest, is_member: bool) -> String {
    match error.raw_os_error() {
        Some(libc::ENOENT | libc::ENODEV) if !crate::capabilities::has_hardware_counters() => {
            "this machine has no hardware counters, as is usual in virtual ones. Leave out -e, or name a software event such as page-faults".into()
        }
        Some(libc::ENOENT | libc::ENODEV) => "this processor does not have it. `whyslow events list` shows what there is".into(),
        Some(libc::EACCES | libc::EPERM) => {
            "it needs more rights. Run with sudo, or run `sudo sysctl kernel.perf_event_paranoid=1`".into()
        }
        Some(libc::EMFILE) => "too many files are open. Raise `ulimit -n`, or sample fewer events".into(),
        _ if request.with_branches => format!("{error}. The processor may keep no branch records for it; try without -b"),
        _ if request.precision > Some(0) => format!("{error}. Leave out the `p`s, and the most precise level that works is used"),
        _ if is_member => format!("{error}. Its group may need more counters than there are; make it smaller"),
        _ => format!("{error}. It may be one that can only be counted, with `whyslow stat`; or try another -c or -F"),
    }
}
