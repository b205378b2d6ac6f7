//! A stand-in for `perf_event_open` and for the PMUs behind it.

use std::cell::RefCell;
use std::io;
use std::rc::Rc;

use whyslow_sys::counting::{CounterTarget, Descriptor, Kernel, RawAttr};

const SECOND_NS: f64 = 1e9;

/// One PMU, on which a program spends some of one second.
#[derive(Clone)]
pub struct Unit {
    pub kind: u32,
    pub general: usize,
    pub residency: f64,
    /// Counts in a second by code, with the generic events' numbers standing for themselves. Others read 0.
    pub rates: Vec<(u64, f64)>,
    pub perf_metrics: u64,
}

/// Follows Linux: a group must fit an empty PMU, never runs if the watchdog is in its way, and otherwise takes turns.
#[derive(Clone)]
pub struct Simulated {
    pub units: Vec<Unit>,
    pub is_intel: bool,
    pub open: Rc<RefCell<Vec<Option<Opened>>>>,
}

/// With its leader's position.
pub type Opened = (RawAttr, usize, CounterTarget);

struct Handle(Simulated, usize);

impl Simulated {
    fn unit(&self, attr: &RawAttr) -> Option<&Unit> {
        let kind = if attr.type_ == 0 { ((attr.config >> 32) as u32).max(4) } else { attr.type_ };
        self.units.iter().find(|unit| unit.kind == kind)
    }

    fn code(attr: &RawAttr) -> u64 {
        match (attr.type_, attr.config) {
            (0, config) => config & 0xff,
            (_, 0x3c | 0x76) => 0,
            (_, 0xc0) => 1,
            (_, config) => config,
        }
    }

    fn members(&self, leader: usize) -> Vec<RawAttr> {
        self.open
            .borrow()
            .iter()
            .flatten()
            .filter(|(_, its_leader, _)| *its_leader == leader)
            .map(|(attr, ..)| *attr)
            .collect()
    }

    /// The watchdog has Intel's fixed cycle counter, and one of AMD's general ones.
    fn general_needed(&self, group: &[RawAttr]) -> usize {
        let is_fixed = |attr: &&RawAttr| {
            self.is_intel
                && matches!(Self::code(attr), 1 | 9 | 0x300 | 0x400 | 0x8000..=0x8700 if attr.config & 0xff <= 9)
        };
        group.iter().filter(|attr| !is_fixed(attr)).count()
    }

    fn turn(&self, leader: usize, unit: &Unit) -> f64 {
        let open = self.open.borrow().clone();
        let place = open[leader].map(|(.., place)| place);
        let is_rival = |index: &usize| {
            open[*index].is_some_and(|(attr, its_leader, at)| {
                its_leader == *index
                    && Some(at) == place
                    && self.unit(&attr).is_some_and(|other| other.kind == unit.kind)
            })
        };
        let (pinned, flexible): (Vec<_>, Vec<_>) = (0..open.len())
            .filter(is_rival)
            .map(|index| self.members(index))
            .partition(|group| group[0].pinned() == 1);
        let free = unit.general - usize::from(!self.is_intel) - self.general_needed(&pinned.concat());
        match self.members(leader) {
            group if group[0].pinned() == 1 || self.general_needed(&flexible.concat()) <= free => 1.0,
            group if self.general_needed(&group) > free => 0.0,
            _ => 1.0 / flexible.len() as f64,
        }
    }
}

impl Kernel for Simulated {
    fn open(
        &self,
        attr: RawAttr,
        place: CounterTarget,
        leader: Option<&dyn Descriptor>,
    ) -> io::Result<Box<dyn Descriptor>> {
        let unit = self.unit(&attr).ok_or(io::Error::from_raw_os_error(libc::ENOENT))?;
        let position = self.open.borrow().len();
        let leader = leader.map_or(position, |leader| leader.number() as usize);
        let group = [self.members(leader), vec![attr]].concat();
        let is_stray_share = self.is_intel && attr.config & 0xf8ff == 0x8000 && group[0].config != 0x400;
        if is_stray_share
            || self.general_needed(&group) > unit.general
            || group[0].exclude_kernel() < attr.exclude_kernel()
        {
            return Err(io::Error::from_raw_os_error(libc::EINVAL));
        }
        self.open.borrow_mut().push(Some((attr, leader, place)));
        Ok(Box::new(Handle(self.clone(), position)))
    }
}

impl Descriptor for Handle {
    fn number(&self) -> i32 {
        self.1 as i32
    }

    fn enable(&self) -> io::Result<()> {
        Ok(())
    }

    fn read(&self, words: &mut [u64]) -> io::Result<usize> {
        let group = self.0.members(self.1);
        let unit = self.0.unit(&group[0]).unwrap();
        let seconds = unit.residency * self.0.turn(self.1, unit);
        let rate = |code| unit.rates.iter().find(|(known, _)| *known == code).map_or(0.0, |(_, rate)| *rate);
        let count = |attr: &RawAttr| match Simulated::code(attr) {
            // As the driver does: each byte of the register is so many 255ths of the slots.
            code if code & 0xf8ff == 0x8000 => {
                rate(0x400) * (unit.perf_metrics >> (8 * (code >> 8 & 7)) & 0xff) as f64 / 255.0
            }
            code => rate(code),
        };
        let all = [group.len() as f64, SECOND_NS, seconds * SECOND_NS]
            .into_iter()
            .chain(group.iter().map(|attr| count(attr) * seconds));
        Ok(words.iter_mut().zip(all).map(|(word, value)| *word = value as u64).count())
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.0.open.borrow_mut()[self.1] = None;
    }
}
