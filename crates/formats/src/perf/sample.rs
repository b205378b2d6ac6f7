//! One sample. Which fields it has is up to its event's attribute.

use std::borrow::Cow;

use whyslow_profile::EventSample;

use super::attr::{Attr, branch, field, read};
use super::input::{Input, words};
use super::record::{Body, Record};

const MISC_EXACT_IP: u16 = 1 << 14;
/// The highest values in a call chain are markers of context, not addresses.
const FIRST_MARKER: u64 = -4095i64 as u64;
const KERNEL_MARKER: u64 = -128i64 as u64;
const USER_MARKER: u64 = -512i64 as u64;
/// A cookie follows it, in place of the user frames.
const DEFERRED_MARKER: u64 = -640i64 as u64;
const REGISTERS_OF_64_BITS: u64 = 2;
const BRANCH_BYTES: usize = 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    User,
    Kernel,
    /// In a virtual machine or its hypervisor, whose mappings we know nothing of.
    Guest,
}

impl Mode {
    pub(super) fn of(misc: u16) -> Self {
        match misc & 7 {
            1 => Self::Kernel,
            3..=5 => Self::Guest,
            _ => Self::User,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ChainEntry {
    pub mode: Mode,
    pub address: u64,
    /// The first address of each mode is where it was interrupted; the others are return addresses.
    pub is_return: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BranchEntry {
    pub from: u64,
    pub to: u64,
    pub mispredicted: Option<bool>,
    pub cycles: u16,
    pub wrong_path: bool,
}

#[derive(Clone, Debug)]
pub struct Sample<'a> {
    /// Its event's position in the decoder.
    pub event: usize,
    pub mode: Mode,
    pub ip: u64,
    /// The kernel vouches that `ip` is the instruction that caused the event.
    pub is_exact: bool,
    pub cpu: Option<u32>,
    pub period: u64,
    pub(super) data_address: u64,
    pub(super) weight: u64,
    pub(super) data_source: u64,
    /// A value and an id for each event of its group, in `count_words` words.
    counts: Cow<'a, [u8]>,
    count_words: usize,
    chain: Cow<'a, [u8]>,
    branches: Cow<'a, [u8]>,
    /// Empty for a kernel thread or a 32-bit process.
    user_registers: Cow<'a, [u8]>,
    /// The memory from the user stack pointer up.
    pub user_stack: Cow<'a, [u8]>,
    /// What the record sets aside for that, filled or not.
    pub(super) stack_room_bytes: usize,
}

/// A word that the record may lack. The outer `None` is for one that ends too soon.
fn optional(input: &mut Input, attr: &Attr, field: u64) -> Option<Option<u64>> {
    if attr.has(field) { input.u64().map(Some) } else { Some(None) }
}

/// Only the values of a group, with their ids, tell more than the period does.
fn group_counts<'a>(input: &mut Input<'a>, format: u64) -> Option<(&'a [u8], usize)> {
    let count = |bits: u64| u64::from((format & bits).count_ones());
    let each = 1 + count(read::ID | read::LOST);
    let members = if format & read::GROUP != 0 { input.u64()? } else { 1 };
    input.words(count(read::TIMES))?;
    let values = input.words(members.checked_mul(each)?)?;
    Some((if count(read::GROUP | read::ID) == 2 { values } else { &[] }, each as usize))
}

fn branch_stack<'a>(input: &mut Input<'a>, branch_type: u64) -> Option<&'a [u8]> {
    let count = input.u64()?;
    input.words((branch_type & branch::HW_INDEX != 0).into())?;
    let entries = input.words(count.checked_mul(3)?)?;
    input.words(if branch_type & branch::COUNTERS != 0 { count } else { 0 })?;
    Some(entries)
}

fn user_stack<'a>(input: &mut Input<'a>) -> Option<&'a [u8]> {
    let reserved = usize::try_from(input.u64()?).ok()?;
    let stack = input.take(reserved)?;
    stack.get(..if reserved == 0 { 0 } else { input.u64()? as usize })
}

pub(super) fn parse<'a>(mut input: Input<'a>, misc: u16, attr: &Attr, event: usize) -> Option<Record<'a>> {
    let input = &mut input;
    optional(input, attr, field::IDENTIFIER)?;
    let ip = optional(input, attr, field::IP)?.unwrap_or(0);
    let task = optional(input, attr, field::TID)?.unwrap_or(u64::MAX);
    let time_ns = optional(input, attr, field::TIME)?.unwrap_or(0);
    let data_address = optional(input, attr, field::ADDR)?.unwrap_or(0);
    input.words(attr.count(field::ID | field::STREAM_ID) as u64)?;
    let cpu = optional(input, attr, field::CPU)?.map(|cpu| cpu as u32);
    let period = optional(input, attr, field::PERIOD)?.unwrap_or(match attr.rate_hz() {
        Some(rate_hz) if attr.is_clock() => 1_000_000_000 / rate_hz.max(1),
        Some(_) => 1,
        None => attr.period_or_rate.max(1),
    });
    let none: &[u8] = &[];
    let (counts, count_words) =
        if attr.has(field::READ) { group_counts(input, attr.read_format)? } else { (none, 1) };
    let chain_length = optional(input, attr, field::CALLCHAIN)?.unwrap_or(0);
    let chain = input.words(chain_length)?;
    if attr.has(field::RAW) {
        let length = input.u32()?;
        input.take(length as usize)?;
    }
    let branches = if attr.has(field::BRANCH_STACK) { branch_stack(input, attr.branch_type)? } else { none };
    let abi = optional(input, attr, field::REGS_USER)?.unwrap_or(0);
    let registers = input.words(if abi == 0 { 0 } else { attr.user_register_mask.count_ones().into() })?;
    let before_stack = input.0.len();
    let stack = if attr.has(field::STACK_USER) { user_stack(input)? } else { none };
    let stack_room_bytes = before_stack - input.0.len();
    let weight = optional(input, attr, field::WEIGHT | field::WEIGHT_STRUCT)?.unwrap_or(0);
    let sample = Sample {
        event,
        mode: Mode::of(misc),
        ip,
        is_exact: misc & MISC_EXACT_IP != 0,
        cpu,
        period: period.min(EventSample::MAX_COUNT),
        data_address,
        // The other parts of the struct are the latencies of the whole instruction.
        weight: if attr.has(field::WEIGHT_STRUCT) { weight & 0xffff_ffff } else { weight },
        data_source: optional(input, attr, field::DATA_SRC)?.unwrap_or(0),
        counts: counts.into(),
        count_words,
        chain: chain.into(),
        branches: branches.into(),
        user_registers: if abi == REGISTERS_OF_64_BITS { registers } else { none }.into(),
        user_stack: stack.into(),
        stack_room_bytes,
    };
    Some(Record { time_ns, pid: task as i32, tid: (task >> 32) as i32, body: Body::Sample(sample) })
}

impl Sample<'_> {
    pub(super) fn into_owned(self) -> Sample<'static> {
        let owned = |bytes: Cow<[u8]>| Cow::Owned(bytes.into_owned());
        Sample {
            counts: owned(self.counts),
            chain: owned(self.chain),
            branches: owned(self.branches),
            user_registers: owned(self.user_registers),
            user_stack: owned(self.user_stack),
            ..self
        }
    }

    /// The cookie of the later record that has its user frames, if it was taken without them.
    pub(super) fn deferral(&self) -> Option<u64> {
        let mut chain = words(&self.chain).rev();
        chain.next().filter(|_| chain.next() == Some(DEFERRED_MARKER))
    }

    /// Puts `frames` in the place of its `deferral`.
    pub(super) fn complete(&mut self, frames: &[u8]) {
        self.chain =
            [&self.chain[..self.chain.len() - 16], &USER_MARKER.to_le_bytes(), frames].concat().into();
    }

    /// Innermost first.
    pub fn call_chain(&self) -> impl Iterator<Item = ChainEntry> {
        let (mut mode, mut is_return) = (self.mode, false);
        words(&self.chain).filter_map(move |address| {
            if address < FIRST_MARKER {
                return Some(ChainEntry {
                    mode,
                    address,
                    is_return: std::mem::replace(&mut is_return, true),
                });
            }
            is_return = false;
            mode = match address {
                KERNEL_MARKER => Mode::Kernel,
                USER_MARKER => Mode::User,
                _ => Mode::Guest,
            };
            None
        })
    }

    /// Newest first, without the slots that the processor had not filled yet.
    pub fn branches(&self) -> impl DoubleEndedIterator<Item = BranchEntry> {
        self.branches.as_chunks::<BRANCH_BYTES>().0.iter().filter_map(|entry| {
            let mut entry = Input(entry);
            let (from, to, flags) = (entry.u64()?, entry.u64()?, entry.u64()?);
            (from != 0 || to != 0).then_some(BranchEntry {
                from,
                to,
                mispredicted: (flags & 3 != 0).then_some(flags & 1 != 0),
                cycles: (flags >> 4) as u16,
                wrong_path: flags >> 24 & 3 == 1,
            })
        })
    }

    /// In the order of the bits of `Attr::user_register_mask`.
    pub fn user_registers(&self) -> Option<impl Iterator<Item = u64>> {
        (!self.user_registers.is_empty()).then(|| words(&self.user_registers))
    }

    /// The id and the count so far of each event of its group, if they were read.
    pub fn group_counts(&self) -> impl Iterator<Item = (u64, u64)> {
        self.counts.chunks_exact(self.count_words * 8).filter_map(|member| {
            let mut member = Input(member);
            let value = member.u64()?;
            Some((member.u64()?, value))
        })
    }
}
