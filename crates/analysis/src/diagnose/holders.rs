//! Who holds a lock while others wait for it.
//!
//! The code says in which critical section each stack is. The holder is the section that some thread is in for as long
//! as others wait, and at the same times. A mutex that names its owner, and a lock that is a global, rule out the rest.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;
use whyslow_profile::{Awaited, CriticalSection, Frame, LocationId, StackId, ThreadId, Wait};

use crate::libraries::Role;
use crate::weights::{fraction, heaviest, sums};
use crate::{Place, Selection};

/// Waits are written about this often.
const BIN_NS: u64 = 200_000_000;
/// Of the time that one waiter waits. Others wait for it too, so a holder may have much less than all.
const LEAST_HELD: f64 = 0.2;

pub struct Holder<'a> {
    pub section: &'a CriticalSection,
    /// In the function that took the lock: where it did, and where most of the time goes before it lets go.
    pub acquired_at: Place<'a>,
    pub place: Place<'a>,
    pub stacks: BTreeSet<StackId>,
    /// In all, and the part of that in which others waited.
    pub held_ns: f64,
    pub waited_share: f64,
}

pub struct Sections<'s, 'a> {
    selection: &'s Selection<'a>,
    by_location: FxHashMap<LocationId, Vec<&'a CriticalSection>>,
}

/// Adds a wait's time to each bin that it overlaps.
fn spread(wait: &Wait, ns: f64) -> impl Iterator<Item = (u64, f64)> {
    const MOST_BINS: usize = 64;
    let (start_ns, end_ns) = (wait.start_ns, wait.end_ns.max(wait.start_ns + 1));
    let part = move |bin: u64| {
        (end_ns.min((bin + 1) * BIN_NS) - start_ns.max(bin * BIN_NS)) as f64 / (end_ns - start_ns) as f64
    };
    (start_ns / BIN_NS..=(end_ns - 1) / BIN_NS).take(MOST_BINS).map(move |bin| (bin, ns * part(bin)))
}

/// `None` unless the code shows which lock each is.
fn is_same_lock(a: &CriticalSection, b: &CriticalSection) -> Option<bool> {
    match (a.global.zip(b.global), a.offset.zip(b.offset)) {
        _ if a.is_signalled != b.is_signalled => Some(false),
        _ if a.acquired_at == b.acquired_at => Some(true),
        (Some((a, b)), _) => Some(a == b),
        (_, Some((a, b))) if a == b => Some(true),
        _ => None,
    }
}

impl<'s, 'a> Sections<'s, 'a> {
    pub fn new(selection: &'s Selection<'a>) -> Self {
        let mut by_location = FxHashMap::<_, Vec<_>>::default();
        selection
            .profile
            .critical_sections
            .iter()
            .for_each(|section| by_location.entry(section.location).or_default().push(section));
        Self { selection, by_location }
    }

    /// Innermost first.
    fn of(&self, stack: StackId) -> impl Iterator<Item = &'a CriticalSection> {
        self.selection
            .profile
            .stack(stack)
            .filter_map(|location| self.by_location.get(&location))
            .flatten()
            .copied()
    }

    /// The outermost call that takes the lock which a stack is waiting for.
    pub fn entered_by(&self, stack: StackId, is_signalled: bool) -> Option<&'a CriticalSection> {
        self.of(stack).filter(|section| section.is_acquiring && section.is_signalled == is_signalled).last()
    }

    /// A thread that waits for a lock or a condition has let its own go, or is held up in turn.
    fn held_by(&self, stack: StackId) -> Vec<&'a CriticalSection> {
        let selection = self.selection;
        let waits = selection
            .library_frames(stack)
            .any(|frame| matches!(selection.role(frame.function), Some(Role::Locks | Role::Awaits)));
        if waits { Vec::new() } else { self.of(stack).filter(|section| !section.is_acquiring).collect() }
    }

    /// For these waits, which are at `entered` if that is known.
    pub fn holder(&self, waits: &[(&Wait, u64)], entered: Option<&CriticalSection>) -> Option<Holder<'a>> {
        let selection = self.selection;
        let each = waits.iter().flat_map(|(wait, ns)| {
            spread(wait, *ns as f64 / f64::from(wait.waiters.max(1)))
                .map(|(bin, ns)| ((bin, wait.thread), ns))
        });
        let mut waited = BTreeMap::<u64, f64>::new();
        sums(each).into_iter().for_each(|((bin, _), ns)| {
            _ = waited.insert(bin, ns.max(waited.get(&bin).copied().unwrap_or(0.0)))
        });
        let owners = BTreeSet::<ThreadId>::from_iter(waits.iter().filter_map(|(wait, _)| wait.owner));
        let may_hold = |thread: ThreadId| {
            (owners.is_empty() || owners.contains(&thread))
                && waits.first().is_some_and(|(wait, _)| {
                    selection.thread(wait.thread).pid == selection.thread(thread).pid
                })
        };
        let running = selection
            .samples
            .iter()
            .filter(|sample| may_hold(sample.thread))
            .map(|sample| ((sample.stack, sample.time_ns / BIN_NS), sample.weight_ns as f64));
        let blocked =
            selection.waits().filter(|(wait, _)| may_hold(wait.thread) && wait.awaited() != Awaited::Cpu);
        let blocked =
            blocked.flat_map(|(wait, ns)| spread(wait, ns as f64).map(|(bin, ns)| ((wait.stack, bin), ns)));
        let (mut known, mut candidates) = (FxHashMap::default(), BTreeMap::<_, Vec<_>>::new());
        for ((stack, bin), ns) in sums(running.chain(blocked)) {
            for section in known.entry(stack).or_insert_with(|| self.held_by(stack)).iter() {
                candidates.entry(section.acquired_at).or_default().push((*section, stack, bin, ns));
            }
        }
        let all_ns: f64 = waited.values().sum();
        let mut likely = Vec::from_iter(candidates.into_values().filter_map(|times| {
            let held = sums(times.iter().map(|(.., bin, ns)| (*bin, *ns)));
            let overlap_ns: f64 =
                held.iter().map(|(bin, ns)| ns.min(waited.get(bin).copied().unwrap_or(0.0))).sum();
            let is_same = entered.map_or(times[0].0.is_signalled.then_some(false), |entered| {
                is_same_lock(entered, times[0].0)
            });
            (overlap_ns >= LEAST_HELD * all_ns && is_same != Some(false)).then_some((
                is_same.is_some(),
                overlap_ns,
                times,
            ))
        }));
        likely.sort_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
        let (is_certain, overlap_ns, times) = likely.pop()?;
        // Two that are held as long may be different locks, and nothing says which is waited for.
        let stacks = BTreeSet::from_iter(times.iter().map(|(_, stack, ..)| *stack));
        let is_rival = |(_, other_ns, other): &(bool, f64, Vec<(_, StackId, _, _)>)| {
            *other_ns > overlap_ns / 2.0 && !stacks.contains(&other[0].1)
        };
        if !is_certain && (times[0].0.is_signalled || owners.is_empty() && likely.iter().any(is_rival)) {
            return None;
        }
        let section = times[0].0;
        let lines =
            times.iter().filter_map(|(section, stack, _, ns)| Some((self.lines(section, *stack)?, *ns)));
        let ([acquired_at, place], _) = heaviest(lines)?;
        let held_ns = times.iter().map(|(.., ns)| ns).sum();
        Some(Holder {
            section,
            acquired_at,
            place,
            stacks,
            held_ns,
            waited_share: fraction(overlap_ns, held_ns),
        })
    }

    /// The acquiring line and the location's own, in the user's innermost function that has both.
    fn lines(&self, section: &CriticalSection, stack: StackId) -> Option<[Place<'a>; 2]> {
        let selection = self.selection;
        let [acquired, held] = [section.acquired_at, section.location]
            .map(|location| &selection.profile.frames[location as usize]);
        let shared =
            acquired.iter().rev().zip(held.iter().rev()).take_while(|(a, b)| a.function == b.function);
        let is_users = |frame: &Frame| {
            selection.is_own(frame) || frame.file.is_none() && !selection.is_system(frame.function)
        };
        match shared.filter(|(frame, _)| is_users(frame)).last() {
            Some((acquired, held)) => Some([acquired, held].map(|frame| selection.place(frame))),
            // A library took the lock on the user's behalf.
            None => selection.own_place(stack).map(|place| [place.clone(), place]),
        }
    }
}
