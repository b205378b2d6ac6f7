//! What the samples of events show: counts and their ratios, branch records, and precise samples of memory accesses.

mod annotation;
mod branch_records;
mod contention;
mod counts;
mod kept_code;
mod memory;
mod notes;
mod paths;
mod pool;
mod stalls;
mod timebase;
mod top_down;

pub use annotation::SampledInstruction;
pub(crate) use annotation::by_instruction;
pub use branch_records::{RecordedBlock, RecordedBranch, RecordedTotals};
pub use contention::{ContendedLine, LineUser, Sharing};
pub(crate) use contention::{line_of, samples_by_line, sharing};
pub(crate) use counts::{Columns, scale_of};
pub use counts::{EventCount, EventFigures, EventRatio, EventRow, Events};
pub(crate) use memory::Seen;
pub use memory::{LatencyBand, LevelShare, SampledAccess, SampledMemory, Service};
pub(crate) use notes::{skid_notes, warnings};
pub use paths::RecordedPath;
pub(crate) use pool::Pool;
pub(crate) use stalls::{Basis, MISPREDICT_CYCLES, Sighting, Stalls, Witness, stalls};
pub(crate) use timebase::Timebase;
use whyslow_profile::{Event, EventId, EventRole, EventSample, LocationId, Profile};

use crate::{Error, FEW_SAMPLES, Filter, Place, Ratio, Selection, Site, TraceKind, functions};

/// Fewer samples say too little about their own spread.
const FEWEST_SAMPLES: u64 = 3;

/// Each list is hottest first.
#[derive(Clone, Debug, PartialEq)]
pub enum SampledView<'a> {
    Blocks(Vec<RecordedBlock<'a>>),
    Branches(Vec<RecordedBranch<'a>>),
    /// If there is an event, these are the paths that led to its samples.
    Paths(Vec<RecordedPath<'a>>, Option<&'a str>),
    Memory(Box<SampledMemory<'a>>),
}

/// `None` if no sample has what the view needs.
pub(crate) fn view<'a>(selection: &Selection<'a>, kind: TraceKind, limit: usize) -> Option<SampledView<'a>> {
    let records = || branch_records::BranchRecords::new(selection);
    Some(match kind {
        TraceKind::Mix => return None,
        TraceKind::Blocks => SampledView::Blocks(records()?.blocks(limit)?),
        TraceKind::Branches => SampledView::Branches(records()?.branches(None, limit)),
        TraceKind::Paths => paths::view(selection, limit)?,
        TraceKind::Memory => SampledView::Memory(memory::view(selection, limit)?.into()),
    })
}

/// The event that a user means by `name`: by its whole name, or that without its modifiers, or any part.
pub fn find_event(profile: &Profile, name: &str) -> Result<EventId, Error> {
    let wanted = name.to_lowercase();
    let tests: [&dyn Fn(&str) -> bool; 3] =
        [&|own| own == wanted, &|own| own.split([':', '/', ',']).any(|part| part == wanted), &|own| {
            own.contains(&wanted)
        }];
    let found =
        tests.iter().find_map(|test| profile.events.iter().find(|event| test(&event.name.to_lowercase())));
    found.map(|event| event.id).ok_or_else(|| {
        let names: Vec<_> = profile.events.iter().map(|event| event.name.as_str()).collect();
        Error::NoSuchEvent(
            name.into(),
            if names.is_empty() { "only the timer's samples".into() } else { names.join(", ") },
        )
    })
}

pub(crate) fn tells_time(event: &Event) -> bool {
    matches!(event.role(), EventRole::Clock | EventRole::Cycles)
}

/// The event that shares are of: the one asked for, else the timer (`None`), else the first that is like time,
/// else the first with enough `samples`, which are by event.
pub(crate) fn lead<'a>(profile: &'a Profile, filter: &Filter, samples: &[u64]) -> Option<&'a Event> {
    if let Some(event) = filter.event {
        return profile.events.get(event as usize);
    } else if profile.samples.iter().any(|sample| !sample.inferred) {
        return None;
    }
    let named = || profile.events.iter().filter(|event| !event.is_automatic);
    let most = named().map(|event| samples[event.id as usize]).max()?;
    let has = |least: u64| move |event: &&Event| samples[event.id as usize] >= least;
    named()
        .filter(|event| tells_time(event))
        .find(has(1))
        .or_else(|| named().find(has(most.min(FEW_SAMPLES))))
}

/// `part` of `whole`, as seen in so many samples. What one sample's records show is far from independent.
fn observed_share(part: u64, whole: u64, samples: u64) -> Ratio {
    let value = crate::share(part, whole);
    Ratio { value, interval: (samples >= FEWEST_SAMPLES).then(|| functions::interval(value, samples as f64)) }
}

impl<'a> Selection<'a> {
    /// The samples that a view of branch records or accesses draws on: of any code, and any event unless one is chosen.
    fn detailed_samples(&self) -> impl Iterator<Item = &'a EventSample> {
        let is_chosen = |sample: &EventSample| self.filter.event.is_none_or(|event| event == sample.event);
        let with_detail = self.profile.event_samples.iter().filter(|sample| sample.detail.is_some());
        with_detail.filter(move |sample| is_chosen(sample) && self.has_moment(sample.thread, sample.time_ns))
    }

    fn leaf(&self, sample: &EventSample) -> Option<LocationId> {
        self.profile.stack(sample.stack).next()
    }

    pub(crate) fn site(&self, location: LocationId) -> Site<'a> {
        let function = self.function_at(location);
        let position =
            self.own_frame(&self.profile.frames[location as usize]).and_then(|frame| self.position(frame));
        Site {
            module: self.module_name(function),
            address: self.profile.locations[location as usize].address,
            place: Place { function: &self.function(function).name, position },
        }
    }
}
