//! What `--heap` counted.

use whyslow_analysis::format::{bytes, count};
use whyslow_analysis::{AllocationRow, Heap, Overview};

use super::Style;
use super::grid::Grid;
use super::overview::{header, join, notes};
use super::text::Paint;

fn size(amount: u64) -> Option<String> {
    (amount > 0).then(|| bytes(amount as f64))
}

pub(super) fn table(heap: &Heap, limit: usize, style: &Style) -> Vec<String> {
    let all = heap.total;
    let [allocated, peak, leaked] =
        [all.bytes, all.peak_bytes, all.leaked_bytes].map(|amount| bytes(amount as f64));
    let title = format!(
        "heap: {} allocations of {allocated}; {peak} at the peak, and {leaked} never freed",
        count(all.count)
    );
    let callers =
        |row: &AllocationRow| Vec::from_iter(row.callers.iter().map(|place| place.function)).join(" < ");
    let table = Grid::of(heap.rows.iter().take(limit))
        .number("count", |row| count(row.amounts.count))
        .number("bytes", |row| size(row.amounts.bytes))
        .number("at peak", |row| size(row.amounts.peak_bytes))
        .number("leaked", |row| size(row.amounts.leaked_bytes))
        .place("allocated in", |row| row.place.as_ref())
        .text("mostly under", callers);
    [style.paragraph(Paint::Strong, &title), table.lines(style)].concat()
}

pub fn allocations(overview: &Overview, heap: &Heap, limit: usize, style: &Style) -> String {
    let about = "Leaked memory was not freed when its process or the recording ended. For whole stacks, see the flame graph of `whyslow report --open`.";
    let end = [style.paragraph(Paint::Faint, about), notes(&overview.warnings, style)].concat();
    join([header(overview, style), table(heap, limit, style), end])
}
