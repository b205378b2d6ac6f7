//! How each load and store walks over memory.

use std::cmp::Reverse;
use std::ops::Range;

use rustc_hash::FxHashMap;
use whyslow_isa::trace::{AccessKind, AccessSite, Block, MOST_PAGES, NO_ACCESS, Trace};

use super::{Access, LINE_BYTES, Pattern};

const PAGE_BYTES: u64 = 4096;
const LINES_PER_PAGE: u64 = PAGE_BYTES / LINE_BYTES;
const RANGES: usize = 4;
const MOST_EXAMPLES: usize = 16;
/// Far more than the string instructions of a burst have time for.
const MOST_STRING_BYTES: u64 = 1 << 31;

/// What one operand did on one page.
struct PageUse {
    /// A bit for each line.
    lines: u64,
    accesses: u64,
    span: Range<u64>,
    /// Index into `Touched::bytes`.
    slot: usize,
}

/// A bit for each byte that any instruction touched, by page and line.
#[derive(Default)]
struct Touched {
    slots: FxHashMap<u64, usize>,
    bytes: Vec<[u64; LINES_PER_PAGE as usize]>,
}

#[derive(Default)]
struct Operand {
    instruction: u64,
    site: AccessSite,
    count: u64,
    previous: u64,
    /// Boyer and Moore's vote for the commonest step, and the times that it was seen while in the lead.
    stride: i64,
    lead: u64,
    stride_count: u64,
    misaligned: u64,
    line_splits: u64,
    /// The address of each access whose number has none of the bits of `skipped`.
    examples: Vec<u64>,
    skipped: u64,
    pages: Vec<PageUse>,
    page_indices: FxHashMap<u64, usize>,
    latest_page: Option<(u64, usize)>,
}

impl Operand {
    fn record(&mut self, address: u64, elements: u64, touched: &mut Touched) {
        let size = u64::from(self.site.size);
        if self.count > 0 {
            self.vote(address.wrapping_sub(self.previous) as i64);
        }
        if self.count & self.skipped == 0 {
            self.add_example(address);
        }
        self.previous = address;
        self.count += 1;
        self.misaligned += u64::from(address & (size.next_power_of_two().min(LINE_BYTES) - 1) != 0);
        self.line_splits += u64::from(address % LINE_BYTES + size > LINE_BYTES);

        let (mut start, end) = (address, address.saturating_add(size * elements));
        while start < end {
            let length = (end - start).min(LINE_BYTES - start % LINE_BYTES);
            let (page, line) = (self.page(start, touched), start % PAGE_BYTES / LINE_BYTES);
            page.lines |= 1 << line;
            page.accesses += 1;
            page.span = page.span.start.min(start)..page.span.end.max(start + length);
            touched.bytes[page.slot][line as usize] |=
                u64::MAX >> (LINE_BYTES - length) << (start % LINE_BYTES);
            start += length;
        }
    }

    #[cold]
    fn add_example(&mut self, address: u64) {
        if self.examples.len() == MOST_EXAMPLES {
            self.examples = self.examples.iter().copied().step_by(2).collect();
            self.skipped = 2 * self.skipped + 1;
        }
        self.examples.push(address);
    }

    fn vote(&mut self, step: i64) {
        if self.lead == 0 && step != self.stride {
            (self.stride, self.stride_count) = (step, 0);
        }
        let agrees = step == self.stride;
        self.lead = if agrees { self.lead + 1 } else { self.lead - 1 };
        self.stride_count += u64::from(agrees);
    }

    fn page(&mut self, address: u64, touched: &mut Touched) -> &mut PageUse {
        let page = address / PAGE_BYTES;
        let index = match self.latest_page {
            Some((latest, index)) if latest == page => index,
            _ => *self.page_indices.entry(page).or_insert_with(|| {
                let slot = *touched.slots.entry(page).or_insert_with(|| {
                    touched.bytes.push([0; _]);
                    touched.bytes.len() - 1
                });
                self.pages.push(PageUse { lines: 0, accesses: 0, span: address..address, slot });
                self.pages.len() - 1
            }),
        };
        self.latest_page = Some((page, index));
        &mut self.pages[index]
    }

    fn finish(mut self, touched: &Touched) -> Access {
        let (mut lines, mut bytes_used) = (0, 0);
        for page in &self.pages {
            let mut rest = page.lines;
            while rest != 0 {
                lines += 1;
                bytes_used +=
                    u64::from(touched.bytes[page.slot][rest.trailing_zeros() as usize].count_ones());
                rest &= rest - 1;
            }
        }
        self.pages.sort_unstable_by_key(|page| page.span.start);
        Access {
            instruction: self.instruction,
            kind: self.site.kind,
            size: self.site.size,
            count: self.count,
            pattern: match self.count - 1 {
                0 => Pattern::Unknown,
                steps if 4 * self.stride_count >= 3 * steps => Pattern::Stride(self.stride),
                _ => Pattern::Scattered,
            },
            lines,
            line_use: bytes_used as f64 / (lines * LINE_BYTES).max(1) as f64,
            misaligned: self.misaligned,
            line_splits: self.line_splits,
            ranges: ranges(&self.pages),
            examples: self.examples,
        }
    }
}

/// Cuts sorted pages into a few ranges, at the widest gaps.
fn ranges(pages: &[PageUse]) -> Vec<(Range<u64>, f64)> {
    let gap_before = |index: usize| pages[index].span.start - pages[index - 1].span.end;
    let mut cuts: Vec<usize> = (1..pages.len()).filter(|&index| gap_before(index) >= PAGE_BYTES).collect();
    cuts.sort_by_key(|&index| Reverse(gap_before(index)));
    cuts.truncate(RANGES - 1);
    cuts.extend([0, pages.len()]);
    cuts.sort_unstable();
    let accesses = |pages: &[PageUse]| pages.iter().map(|page| page.accesses).sum::<u64>() as f64;
    let groups = cuts.windows(2).map(|cut| &pages[cut[0]..cut[1]]);
    let range = |group: &[PageUse]| Some(group.first()?.span.start..group.last()?.span.end);
    groups.filter_map(|group| Some((range(group)?, accesses(group) / accesses(pages)))).collect()
}

/// Operands, which overlapping blocks share.
#[derive(Default)]
struct Operands {
    all: Vec<Operand>,
    indices: FxHashMap<(u64, AccessKind, usize), usize>,
}

impl Operands {
    fn of<'a>(&'a mut self, block: &'a Block) -> impl Iterator<Item = usize> + 'a {
        block.sites.iter().enumerate().map(|(position, &site)| {
            let address = block.instructions.get(usize::from(site.instruction)).map_or(0, |i| i.ip());
            // A string comparison loads through two pointers.
            let key = (address, site.kind, if block.is_string { position } else { 0 });
            *self.indices.entry(key).or_insert_with(|| {
                self.all.push(Operand { instruction: address, site, ..Operand::default() });
                self.all.len() - 1
            })
        })
    }
}

pub fn summarize(trace: Trace) -> Vec<Access> {
    let (mut operands, mut touched) = (Operands::default(), Touched::default());
    // Where each block's operands start in `by_site`.
    let mut starts = vec![u32::MAX; trace.blocks().len()];
    let (mut by_site, mut string_bytes) = (Vec::new(), 0);
    for step in trace.steps().filter(|step| step.elements > 0) {
        if step.block.is_string {
            string_bytes +=
                step.block.sites.iter().map(|site| u64::from(site.size) * step.elements).sum::<u64>();
        }
        if touched.bytes.len() > MOST_PAGES || string_bytes > MOST_STRING_BYTES {
            break;
        }
        if starts[step.index] == u32::MAX {
            starts[step.index] = by_site.len() as u32;
            by_site.extend(operands.of(step.block));
        }
        for (&operand, &address) in by_site[starts[step.index] as usize..].iter().zip(step.addresses) {
            if address != NO_ACCESS {
                operands.all[operand].record(address, step.elements, &mut touched);
            }
        }
    }
    let used = operands.all.into_iter().filter(|operand| operand.count > 0);
    let mut accesses: Vec<_> = used.map(|operand| operand.finish(&touched)).collect();
    accesses.sort_by_key(|access| (access.instruction, access.kind));
    accesses
}
