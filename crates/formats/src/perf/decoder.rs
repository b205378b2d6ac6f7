//! Finds the event that a record belongs to, which decides how it is laid out.

use rustc_hash::FxHashMap;

use super::attr::{Attr, field};
use super::input::{Input, words};
use super::record::{self, Record, SAMPLE};
use super::sample;

#[derive(Clone, Debug)]
pub struct EventInfo {
    pub attr: Attr,
    pub name: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Decoder {
    pub events: Vec<EventInfo>,
    /// An event has an id for each CPU and thread that it was opened on.
    by_id: FxHashMap<u64, usize>,
}

impl Decoder {
    /// Returns its position.
    pub fn add_event(&mut self, attr: Attr, ids: impl IntoIterator<Item = u64>) -> usize {
        let event = self.events.len();
        self.events.push(EventInfo { attr, name: None });
        ids.into_iter().for_each(|id| self.add_id(id, event));
        event
    }

    pub fn add_id(&mut self, id: u64, event: usize) {
        self.by_id.insert(id, event);
    }

    pub fn event_with_id(&self, id: u64) -> Option<usize> {
        self.by_id.get(&id).copied()
    }

    /// All events of one recording keep the id in the same place, so the first says where that is.
    fn event_of(&self, kind: u32, body: &[u8]) -> Option<usize> {
        let first = &self.events.first()?.attr;
        let is_sample = kind == SAMPLE;
        if self.events.len() == 1
            || !first.has(field::ID | field::IDENTIFIER)
            || !(is_sample || first.has_trailers())
        {
            return Some(0);
        }
        let between = match (first.has(field::IDENTIFIER), is_sample) {
            (true, _) => 0,
            (false, true) => field::IP | field::TID | field::TIME | field::ADDR,
            (false, false) => field::STREAM_ID | field::CPU,
        };
        let skipped = first.count(between);
        let id = if is_sample { words(body).nth(skipped) } else { words(body).nth_back(skipped) };
        // The records that perf makes up itself have no id.
        self.event_with_id(id?).or((!is_sample || id == Some(0)).then_some(0))
    }

    /// `None` if the record has no time, or not all records of this recording have one to be sorted by.
    pub(super) fn time_of(&self, bytes: &[u8]) -> Option<u64> {
        let mut input = Input(bytes);
        let (kind, ..) = input.header()?;
        let attr = &self.events[self.event_of(kind, input.0)?].attr;
        let time_ns = match kind {
            SAMPLE if attr.has(field::TIME) && attr.has_trailers() => {
                words(input.0).nth(attr.count(field::IDENTIFIER | field::IP | field::TID))
            }
            SAMPLE => None,
            _ => record::trailing_time(input.0, attr),
        };
        time_ns.filter(|time_ns| ![0, u64::MAX].contains(time_ns))
    }

    /// `bytes` are one whole record. `None` if it is damaged, or of a kind that we have no use for.
    pub fn decode<'a>(&self, bytes: &'a [u8]) -> Option<Record<'a>> {
        let mut input = Input(bytes);
        let (kind, misc, _) = input.header()?;
        let event = self.event_of(kind, input.0)?;
        let attr = &self.events[event].attr;
        if kind == SAMPLE {
            sample::parse(input, misc, attr, event)
        } else {
            record::parse(input, kind, misc, attr)
        }
    }
}
