//! What `--heap` counted, by the line of the user's code that allocates.

use std::collections::BTreeMap;

use whyslow_profile::{Allocations, EMPTY_STACK, StackId};

use crate::{Place, Selection};

const SHOWN_CALLERS: usize = 8;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct HeapAmounts {
    pub count: u64,
    pub bytes: u64,
    /// Live when its process had the most.
    pub peak_bytes: u64,
    pub leaked_bytes: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct AllocationRow<'a> {
    /// `None` if not even its caller is known.
    pub place: Option<Place<'a>>,
    pub amounts: HeapAmounts,
    /// These two are of its largest stack. The callers are the user's, innermost first.
    pub allocator: &'a str,
    pub callers: Vec<Place<'a>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Heap<'a> {
    pub total: HeapAmounts,
    /// By the largest of each one's shares of the totals.
    pub rows: Vec<AllocationRow<'a>>,
}

impl HeapAmounts {
    fn of(sum: &Allocations) -> Self {
        Self {
            count: sum.count,
            bytes: sum.bytes,
            peak_bytes: sum.peak_bytes,
            leaked_bytes: sum.leaked_bytes,
        }
    }

    fn add(&mut self, other: Self) {
        self.count += other.count;
        self.bytes += other.bytes;
        self.peak_bytes += other.peak_bytes;
        self.leaked_bytes += other.leaked_bytes;
    }

    /// A leak counts against the peak, so that the few bytes which every program keeps do not come first.
    fn largest_share(self, all: Self) -> f64 {
        let pairs = [
            (self.count, all.count),
            (self.bytes, all.bytes),
            (self.peak_bytes.max(self.leaked_bytes), all.peak_bytes),
        ];
        pairs.into_iter().map(|(part, whole)| crate::share(part, whole)).fold(0.0, f64::max)
    }
}

impl<'a> Selection<'a> {
    /// Those of the selected processes, or why there are none.
    pub(crate) fn allocations(&self) -> Result<impl Iterator<Item = &'a Allocations> + Clone, &'static str> {
        let heap =
            self.profile.heap.as_ref().ok_or("allocations are counted only by `whyslow --heap CMD`")?;
        let by_process = crate::Filter {
            processes: self.filter.processes.clone(),
            event: self.filter.event,
            ..Default::default()
        };
        if *self.filter != by_process {
            return Err("allocations are of whole processes, so only --process selects among them");
        }
        Ok(heap.allocations.iter().filter(|sum| self.has_thread(sum.thread)))
    }

    /// The stack of whoever called the allocating function.
    fn above_allocator(&self, stack: StackId) -> StackId {
        stack.checked_sub(1).map_or(EMPTY_STACK, |index| self.profile.stacks[index as usize].caller)
    }

    /// For a stack that ends in an allocating function.
    pub(crate) fn allocation_site(&self, stack: StackId) -> Option<Place<'a>> {
        self.own_place(self.above_allocator(stack))
    }
}

pub(crate) fn heap<'a>(selection: &Selection<'a>) -> Result<Heap<'a>, &'static str> {
    let (all, mut total) = (selection.allocations()?, HeapAmounts::default());
    all.clone().for_each(|sum| total.add(HeapAmounts::of(sum)));
    let mut sites = BTreeMap::<_, (HeapAmounts, f64, StackId)>::new();
    for sum in all {
        let (amounts, largest, stack) = sites.entry(selection.allocation_site(sum.stack)).or_default();
        amounts.add(HeapAmounts::of(sum));
        let share = HeapAmounts::of(sum).largest_share(total);
        if share > *largest {
            (*largest, *stack) = (share, sum.stack);
        }
    }
    let row = |(place, (amounts, _, stack)): (_, (_, _, StackId))| {
        let callers = selection.own_frames(selection.locations(selection.above_allocator(stack)));
        AllocationRow {
            place,
            amounts,
            allocator: selection
                .compiled(stack)
                .next()
                .map_or("", |function| &selection.function(function).name),
            callers: callers.skip(1).take(SHOWN_CALLERS).map(|frame| selection.place(frame)).collect(),
        }
    };
    let mut rows = Vec::from_iter(sites.into_iter().map(row));
    rows.sort_by(|a, b| b.amounts.largest_share(total).total_cmp(&a.amounts.largest_share(total)));
    Ok(Heap { total, rows })
}
