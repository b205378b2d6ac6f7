//! Chooses the stretches of a trace to replay, and lists the memory that each needs.

use std::ops::Range;

use iced_x86::Mnemonic;
use rustc_hash::{FxHashMap, FxHashSet};
use whyslow_isa::Trace;
use whyslow_isa::trace::{NO_ACCESS, Step};

use super::ending::{Ending, Executed};
use crate::engine::layout::PAGE;
use crate::engine::page_of;

const LINE: u64 = 64;
const LEAD_IN_INSTRUCTIONS: u64 = 7000;
const MOST_PAGES: usize = 150;
/// Timing is exact to a few dozen cycles, and the model has to run as many instructions.
const INSTRUCTIONS: Range<u64> = 900..4500;
/// A window ends within this last part of its greatest length.
const LATEST_PART: f64 = 0.4;
/// Every L1 cache and TLB holds this much of a window.
const MOST_LINES: usize = 300;
const MOST_LINES_IN_A_SET: u8 = 8;
const MOST_TIMED_PAGES: usize = 56;
/// A counter that is met once in so many instructions hardly shows.
const RARE: u64 = 250;
/// After so many executions in the lead-in, the core knows a block about as well as it does in the program.
const FAMILIAR_EXECUTIONS: u64 = 8;

pub struct Window {
    /// Positions in the trace.
    pub lead_in: Range<u64>,
    pub timed: Range<u64>,
    /// How the lead-in ends, and how the timed part does.
    pub handover: Ending,
    pub ending: Ending,
    /// Sorted.
    pub pages: Vec<u64>,
    code_pages: FxHashSet<u64>,
    /// One of them that the program does not use.
    pub scratch: u64,
    /// Those of the timed part.
    pub lines: Vec<u64>,
    pub stored_lines: Vec<u64>,
    pub is_familiar: bool,
    /// The address and length of each. They would walk the page tables for data that the window has not got.
    pub prefetches: Vec<(u64, usize)>,
}

fn length(step: &Step) -> u64 {
    step.block.instructions.len() as u64
}

/// Each with whether it is stored to. A long string is cut short, where it is too long for any window.
fn lines_of(step: &Step) -> impl Iterator<Item = (u64, bool)> {
    let sites = step.block.sites.iter().zip(step.addresses).filter(|(_, address)| **address != NO_ACCESS);
    sites.flat_map(|(site, address)| {
        let end = address.saturating_add(step.elements * u64::from(site.size));
        let lines = (address / LINE..end.div_ceil(LINE)).take(MOST_PAGES * (PAGE / LINE) as usize + 1);
        lines.map(|line| (line * LINE, site.kind.writes()))
    })
}

fn code_pages(step: &Step) -> [u64; 2] {
    [step.block.address(), step.block.end() - 1].map(page_of)
}

/// It does the same each time, and without the kernel.
fn is_repeatable(step: &Step) -> bool {
    use Mnemonic::*;
    let differs = |mnemonic| {
        matches!(mnemonic, Syscall | Rdtsc | Rdtscp | Rdpid | Rdpru | Rdrand | Rdseed | Cpuid | Lsl | Xgetbv)
    };
    !step.block.instructions.iter().any(|instruction| differs(instruction.mnemonic()))
}

fn is_prefetch(mnemonic: Mnemonic) -> bool {
    use Mnemonic::*;
    matches!(mnemonic, Prefetch | Prefetchw | Prefetchnta | Prefetcht0 | Prefetcht1 | Prefetcht2)
}

/// How many of the steps fit in the timed part.
fn most_timed(steps: &[Step]) -> usize {
    let (mut lines, mut pages, mut sets, mut instructions) =
        (FxHashSet::default(), FxHashSet::default(), [0u8; 64], 0);
    let mut has_room = |(line, _): (u64, bool)| {
        let set = &mut sets[(line % PAGE / LINE) as usize];
        *set += u8::from(lines.insert(line));
        pages.insert(page_of(line));
        *set <= MOST_LINES_IN_A_SET && lines.len() <= MOST_LINES && pages.len() <= MOST_TIMED_PAGES
    };
    let fits = |step: &&Step| {
        instructions += length(step);
        instructions <= INSTRUCTIONS.end && is_repeatable(step) && lines_of(step).all(&mut has_room)
    };
    steps.iter().take_while(fits).count()
}

/// How many of the steps are timed, up to `most`, and how they end. One more step follows those.
fn choose_end(steps: &[Step], most: usize, scratch: impl Fn(u64) -> u64) -> Option<(usize, Ending)> {
    let executed = Executed::new(&steps[..most]);
    let instructions: u64 = steps[..most].iter().map(length).sum();
    let mut tried = FxHashSet::default();
    let ends = (most - (most as f64 * LATEST_PART) as usize..=most)
        .rev()
        .filter(|end| *end > 0 && tried.insert(steps[*end].index));
    let ends = Vec::from_iter(ends);
    let count = |end: &usize| executed.count(steps[*end].block.address());
    let rarest =
        ends.iter().copied().filter(|end| executed.displaced(steps[*end].block).is_some()).min_by_key(count);
    let by_exit = || {
        ends.iter().take(8).find_map(|end| {
            let (target, bound) = executed.exit(&steps[..*end], steps[*end].block.address())?;
            Some((*end, Ending::Exit { target, bound, scratch: scratch(target) }))
        })
    };
    let exit = rarest.is_none_or(|end| count(&end) * RARE > instructions).then(by_exit).flatten();
    exit.or_else(|| Some((rarest?, counter_at(steps, rarest?, &scratch)?)))
}

/// Stops the steps before that at `end`.
fn counter_at(steps: &[Step], end: usize, scratch: impl Fn(u64) -> u64) -> Option<Ending> {
    let (executed, block) = (Executed::new(&steps[..end]), steps.get(end)?.block);
    Ending::counter(executed.displaced(block)?, executed.count(block.address()) + 1, scratch(block.address()))
}

impl Window {
    pub fn is_code(&self, page: u64) -> bool {
        self.code_pages.contains(&page)
    }

    /// The timed part is to start soon after `steps[wanted]`. The steps begin at `position`.
    fn new(steps: &[Step], position: u64, wanted: usize) -> Option<Self> {
        let executed = Executed::new(steps);
        let start =
            (wanted..steps.len()).take(64).find(|start| executed.displaced(steps[*start].block).is_some())?;
        let mut pages = FxHashSet::default();
        let mut add = |step: &Step| {
            let own = || lines_of(step).map(|(line, _)| page_of(line)).chain(code_pages(step));
            let new = own().filter(|page| !pages.contains(page)).count();
            let has_room = pages.len() + new <= MOST_PAGES;
            if new > 0 && has_room {
                pages.extend(own());
            }
            has_room
        };
        let most = (start + most_timed(&steps[start..])).min(steps.len() - 1);
        steps[start..most].iter().all(&mut add).then_some(())?;
        let first =
            start - steps[..start].iter().rev().take_while(|step| is_repeatable(step) && add(step)).count();
        let mut code = FxHashSet::from_iter(steps[first..=most].iter().flat_map(code_pages));
        // Far enough from the code for a loop's exit not to be there.
        let scratch = |near: u64| {
            let mut free = (64..).map(|distance| page_of(near) + distance * PAGE);
            free.find(|page| !pages.contains(page) && !code.contains(page)).unwrap_or_default()
        };
        let handover = counter_at(&steps[first..], start - first, scratch)?;
        let (count, ending) = choose_end(&steps[start..], most - start, scratch)?;
        let [scratch, other] = [&handover, &ending]
            .map(|(Ending::Counter { scratch, .. } | Ending::Exit { scratch, .. })| *scratch);
        code.extend([scratch, other]);
        if let Ending::Exit { target, .. } = ending {
            code.extend([target, target + 4].map(page_of));
        }

        let timed = &steps[start..start + count];
        let mut lines = FxHashMap::<u64, bool>::default();
        timed.iter().flat_map(lines_of).for_each(|(line, stores)| *lines.entry(line).or_default() |= stores);
        let lead_in = Executed::new(&steps[first..start]);
        let blocks = Executed::new(timed);
        let new = blocks.blocks().filter(|(block, _)| lead_in.count(block.address()) < FAMILIAR_EXECUTIONS);
        let new_instructions: u64 = new.map(|(block, times)| times * block.instructions.len() as u64).sum();
        let code_run = lead_in.blocks().chain(blocks.blocks()).flat_map(|(block, _)| &block.instructions);
        let prefetches = code_run
            .filter(|instruction| is_prefetch(instruction.mnemonic()))
            .map(|one| (one.ip(), one.len()))
            .collect();
        let [first, start, end] = [first, start, start + count]
            .map(|index| position + steps[..index].iter().map(length).sum::<u64>());
        let mut pages = Vec::from_iter(pages.union(&code).copied());
        pages.sort_unstable();
        (end - start >= INSTRUCTIONS.start).then(|| Window {
            lead_in: first..start,
            timed: start..end,
            handover,
            ending,
            pages,
            code_pages: code,
            scratch,
            stored_lines: lines.iter().filter(|(_, stores)| **stores).map(|(line, _)| *line).collect(),
            lines: lines.into_keys().collect(),
            is_familiar: 20 * new_instructions <= end - start,
            prefetches,
        })
    }
}

/// The trace begins at `position`, and the windows do not overlap.
pub fn find(trace: Trace, mut position: u64, starts: &[u64]) -> Vec<Window> {
    let mut steps = trace.steps().peekable();
    let mut window = |&start: &u64| {
        let mut until = |end: u64| {
            let first = position;
            let next = || steps.next_if(|_| position < end).inspect(|step| position += length(step));
            (first, Vec::from_iter(std::iter::from_fn(next)))
        };
        until(start.saturating_sub(LEAD_IN_INSTRUCTIONS));
        let (first, lead_in) = until(start);
        let (_, rest) = until(start + INSTRUCTIONS.end + 500);
        Window::new(&[&lead_in[..], &rest].concat(), first, lead_in.len()).filter(|_| first <= start)
    };
    starts.iter().filter_map(&mut window).collect()
}
