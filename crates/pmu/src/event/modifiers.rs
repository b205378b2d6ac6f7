//! The letters after an event.

use super::Event;
use super::syntax::bad;
use crate::Error;
use crate::device::Pmu;

const HIGHEST_PRECISE: u8 = 3;

pub(super) fn apply(letters: &str, pmu: Option<&Pmu>, event: &mut Event) -> Result<(), Error> {
    let has = |letter| letters.contains(letter);
    let attr = &mut event.attr;
    if has('u') || has('k') || has('h') {
        (attr.exclude_user, attr.exclude_kernel, attr.exclude_hv) = (!has('u'), !has('k'), !has('h'));
    }
    if has('G') || has('H') {
        (attr.exclude_guest, attr.exclude_host) = (!has('G'), !has('H'));
    }
    (attr.exclude_idle, attr.pinned, attr.exclusive) = (has('I'), has('D'), has('e'));
    let precise = letters.matches('p').count();
    if precise > HIGHEST_PRECISE.into() {
        return Err(bad(&event.name, "the highest precise level is `:ppp`"));
    }
    event.most_precise = has('P');
    let highest = pmu.map_or(0, |pmu| pmu.max_precise.unwrap_or(HIGHEST_PRECISE));
    attr.precise_ip = if event.most_precise { highest } else { precise as u8 };
    Ok(())
}
