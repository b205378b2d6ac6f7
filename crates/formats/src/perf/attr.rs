//! `perf_event_attr`: what an event counts, and which fields its samples have.

use super::input::words;

/// The bits of `sample_type`.
pub(super) mod field {
    pub const IP: u64 = 1;
    pub const TID: u64 = 1 << 1;
    pub const TIME: u64 = 1 << 2;
    pub const ADDR: u64 = 1 << 3;
    pub const READ: u64 = 1 << 4;
    pub const CALLCHAIN: u64 = 1 << 5;
    pub const ID: u64 = 1 << 6;
    pub const CPU: u64 = 1 << 7;
    pub const PERIOD: u64 = 1 << 8;
    pub const STREAM_ID: u64 = 1 << 9;
    pub const RAW: u64 = 1 << 10;
    pub const BRANCH_STACK: u64 = 1 << 11;
    pub const REGS_USER: u64 = 1 << 12;
    pub const STACK_USER: u64 = 1 << 13;
    pub const WEIGHT: u64 = 1 << 14;
    pub const DATA_SRC: u64 = 1 << 15;
    pub const IDENTIFIER: u64 = 1 << 16;
    pub const WEIGHT_STRUCT: u64 = 1 << 24;
}

/// The bits of `read_format`.
pub(super) mod read {
    pub const TIMES: u64 = 0b11;
    pub const ID: u64 = 1 << 2;
    pub const GROUP: u64 = 1 << 3;
    pub const LOST: u64 = 1 << 4;
}

/// The bits of `branch_sample_type`.
pub(super) mod branch {
    pub const ANY: u64 = 1 << 3;
    pub const CALL_STACK: u64 = 1 << 11;
    pub const HW_INDEX: u64 = 1 << 17;
    pub const COUNTERS: u64 = 1 << 19;
}

pub(super) const HARDWARE: u32 = 0;
pub(super) const SOFTWARE: u32 = 1;
pub(super) const TRACEPOINT: u32 = 2;
pub(super) const CACHE: u32 = 3;
pub(super) const RAW: u32 = 4;
const DUMMY: u64 = 9;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Attr {
    pub(super) kind: u32,
    pub(super) config: u64,
    pub(super) period_or_rate: u64,
    pub(super) sample_type: u64,
    pub(super) read_format: u64,
    pub(super) flags: u64,
    pub(super) branch_type: u64,
    /// Which user registers its samples have, in perf's numbering.
    pub user_register_mask: u64,
}

impl Attr {
    /// The struct has grown over the years. Fields that an older one lacks are 0, as the kernel takes them.
    pub fn parse(bytes: &[u8]) -> Self {
        let word = |index: usize| words(bytes).nth(index).unwrap_or(0);
        Self {
            kind: word(0) as u32,
            config: word(1),
            period_or_rate: word(2),
            sample_type: word(3),
            read_format: word(4),
            flags: word(5),
            branch_type: word(9),
            user_register_mask: word(10),
        }
    }

    pub(super) fn has(&self, field: u64) -> bool {
        self.sample_type & field != 0
    }

    /// How many of `fields` its samples have.
    pub(super) fn count(&self, fields: u64) -> usize {
        (self.sample_type & fields).count_ones() as usize
    }

    fn flag(&self, bit: u32) -> bool {
        self.flags >> bit & 1 == 1
    }

    pub fn is_inherited(&self) -> bool {
        self.flag(1)
    }

    pub(super) fn excludes_user(&self) -> bool {
        self.flag(4)
    }

    pub(super) fn excludes_kernel(&self) -> bool {
        self.flag(5)
    }

    /// Samples a second, if the kernel adjusts the period to hold that.
    pub fn rate_hz(&self) -> Option<u64> {
        self.flag(10).then_some(self.period_or_rate)
    }

    pub(super) fn fixed_period(&self) -> Option<u64> {
        (!self.flag(10) && self.period_or_rate > 0).then_some(self.period_or_rate)
    }

    /// From 0, for any amount of skid, to 3.
    pub fn precision(&self) -> u8 {
        (self.flags >> 15 & 3) as u8
    }

    /// Whether records other than samples end with the fields that say whose they are, and from when.
    pub(super) fn has_trailers(&self) -> bool {
        self.flag(18)
    }

    /// It counts nothing, and is there to report mappings and threads.
    pub fn is_dummy(&self) -> bool {
        (self.kind, self.config) == (SOFTWARE, DUMMY)
    }

    /// The kernel raises it itself, so it knows the instruction.
    pub fn is_raised_by_kernel(&self) -> bool {
        self.kind == TRACEPOINT || (self.kind == SOFTWARE && !self.is_clock())
    }

    pub(super) fn is_clock(&self) -> bool {
        self.kind == SOFTWARE && self.config <= 1
    }

    /// Its branch records are the calls that are still open, rather than the latest branches.
    pub fn has_call_stack_in_branches(&self) -> bool {
        self.has(field::BRANCH_STACK) && self.branch_type & branch::CALL_STACK != 0
    }
}
