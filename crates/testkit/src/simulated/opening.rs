//! What perf_event_open(2) accepts, and its errors.

use libc::{EACCES, EINVAL, ENODATA, ENOENT, EOPNOTSUPP};
use whyslow_sys::counting::{CounterTarget, RawAttr};

use super::design::{self, Design, LOADS, LOADS_AUX, SLOTS};
use super::running::{BRANCH_STACK, DATA_SRC, Period};
use super::{Event, Ibs, State};

const HARDWARE: u32 = 0;
const CACHE: u32 = 3;
const ANY_THREAD: u64 = 1 << 21;

/// A 64-bit field by its offset, which spares the `unsafe` of reading a union.
fn word(attr: &RawAttr, offset: usize) -> u64 {
    u64::from_ne_bytes(*whyslow_sys::perf::bytes_of(attr)[offset..].first_chunk().expect("a field"))
}

fn period_or_rate(attr: &RawAttr) -> u64 {
    word(attr, 16)
}

fn refuse_if(is_refused: bool, errno: i32) -> Result<(), i32> {
    if is_refused { Err(errno) } else { Ok(()) }
}

impl State {
    pub(super) fn open(
        &mut self,
        attr: RawAttr,
        place: CounterTarget,
        leader: Option<usize>,
    ) -> Result<usize, i32> {
        let cpu = match place {
            CounterTarget::Thread(_) => None,
            CounterTarget::Cpu(cpu) | CounterTarget::ThreadOn(_, cpu) | CounterTarget::CgroupOn(_, cpu) => {
                Some(cpu)
            }
        };
        let is_own = matches!(place, CounterTarget::Thread(_) | CounterTarget::ThreadOn(..));
        refuse_if(!self.computer.is_root && (attr.exclude_kernel() == 0 || !is_own), EACCES)?;
        let (unit, code) = self.find(&attr)?;
        let pmu = &self.computer.units[unit];
        refuse_if(cpu.is_some_and(|cpu| !pmu.cpus.contains(&cpu)), ENOENT)?;
        let (design, id) = (pmu.design, self.events.len());
        self.turns += 1;
        let event = Event {
            attr,
            place,
            code,
            design,
            unit,
            counters: design.counters(code, attr.precise_ip(), pmu.general, self.computer.is_guest),
            leader: leader.unwrap_or(id),
            turn: self.turns,
            is_enabled: attr.disabled() == 0,
            has_failed: false,
            count: 0.0,
            enabled_ns: 0,
            running_ns: 0,
            period: Period::first(&attr, period_or_rate(&attr), design),
        };
        let group =
            Vec::from_iter(leader.iter().flat_map(|leader| self.group(*leader)).map(|id| self.event(id)));
        self.check_with_driver(&event, &group)?;
        check_group(&event, &group)?;
        self.events.push(Some(event));
        Ok(id)
    }

    /// The PMU and the code.
    fn find(&self, attr: &RawAttr) -> Result<(usize, u64), i32> {
        let units = &self.computer.units;
        let is_generic = matches!(attr.type_, HARDWARE | CACHE);
        let kind = if is_generic { ((attr.config >> 32) as u32).max(4) } else { attr.type_ };
        let unit = units.iter().position(|unit| unit.kind == kind).ok_or(ENOENT)?;
        let design = units[unit].design;
        let code = if is_generic {
            design.generic(attr.type_, attr.config & 0xffff_ffff).ok_or(ENOENT)?
        } else {
            attr.config
        };
        let ibs = units.iter().position(|unit| unit.design == Design::Ibs);
        match ibs.filter(|_| design.is_core() && attr.precise_ip() > 0) {
            Some(_) if attr.precise_ip() > 2 => Err(EOPNOTSUPP),
            Some(ibs) if matches!(code, 0x76 | 0xc1) => Ok((ibs, 0)),
            Some(_) => Err(ENOENT),
            None => Ok((unit, code)),
        }
    }

    fn check_with_driver(&self, event: &Event, group: &[&Event]) -> Result<(), i32> {
        let Event { attr, design, code, .. } = event;
        let is_bare = !self.computer.is_guest;
        let has_branches = is_bare && (design.is_intel() || *design == Design::Zen4);
        refuse_if(attr.sample_type & BRANCH_STACK != 0 && !has_branches, EOPNOTSUPP)?;
        refuse_if(design.is_arm() && attr.exclude_idle() == 1, EOPNOTSUPP)?;
        if *design == Design::Ibs {
            let is_filtered = self.computer.ibs == Some(Ibs::Filtered) && word(attr, 64) & 1 == 1;
            let leaves_modes = attr.exclude_user() | attr.exclude_kernel() | attr.exclude_hv() == 1;
            let leaves_others = attr.exclude_idle() | attr.exclude_host() | attr.exclude_guest() == 1;
            refuse_if(leaves_others || leaves_modes && !is_filtered, EINVAL)?;
            return refuse_if(
                event.period.is_none() || attr.freq() == 0 && !period_or_rate(attr).is_multiple_of(16),
                EINVAL,
            );
        }
        if !design.is_intel() {
            return Ok(());
        }
        refuse_if(attr.precise_ip() > 0 && !is_bare, EOPNOTSUPP)?;
        refuse_if(attr.precise_ip() > 0 && event.period.is_none(), EINVAL)?;
        let is_behind_slots =
            group.first().is_some_and(|leader| leader.code == SLOTS && leader.period.is_none());
        refuse_if(design::is_metric(*code) && (event.period.is_some() || !is_behind_slots), EINVAL)?;
        let needs_aux = *design == Design::GoldenCove && *code == LOADS && attr.sample_type & DATA_SRC != 0;
        refuse_if(needs_aux && !group.iter().any(|other| other.code == LOADS_AUX), ENODATA)?;
        refuse_if(code & ANY_THREAD != 0 && !self.computer.is_root, EACCES)
    }
}

/// A group must be on one PMU, and fit that when it is empty.
fn check_group(event: &Event, group: &[&Event]) -> Result<(), i32> {
    let is_foreign = |leader: &&Event| {
        (leader.unit, leader.place, leader.attr.inherit()) != (event.unit, event.place, event.attr.inherit())
    };
    refuse_if(group.first().is_some_and(|leader| is_foreign(leader) || event.attr.pinned() == 1), EINVAL)?;
    // Arm's driver overlooks an event that is off and is not to start at exec.
    let is_checked =
        |member: &&&Event| !member.design.is_arm() || member.is_enabled || member.attr.enable_on_exec() == 1;
    let choices = group.iter().chain([&event]).filter(is_checked).map(|member| member.counters);
    refuse_if(!design::fit(choices.collect()), EINVAL)
}
