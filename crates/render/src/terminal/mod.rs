//! Reports as text. Every string that comes from a profile passes through `text::printable`.

mod allocations;
mod annotation;
mod bench;
mod brief;
mod calls;
pub(crate) mod diff;
mod events;
mod findings;
mod fleet;
mod grid;
mod lessons;
mod loops;
mod names;
mod objects;
mod overview;
mod regions;
mod sampled;
pub mod sheets;
mod stat;
mod system;
mod text;
mod topdown;
mod traces;
mod views;

pub use allocations::allocations;
pub use annotation::annotation;
pub(crate) use annotation::{instruction_behaviour, instruction_text};
pub use bench::{bench, history};
pub use brief::{brief, brief_annotation};
pub use calls::{call_pairs, calls, left_alone};
pub use diff::diff;
pub(crate) use findings::finding;
pub use fleet::fleet;
pub(crate) use grid::Cells;
pub use lessons::{causes, lesson};
pub use loops::loops;
pub use names::shorten;
pub use objects::objects;
pub(crate) use overview::subject;
pub use overview::{all_findings, overview};
pub use regions::regions;
pub use stat::StatView;
pub use system::{interval, system};
pub(crate) use text::steers;
pub use text::{Paint, printable, width};
pub use topdown::topdown;
pub use traces::traces;
pub use views::{table, tree, waits};

#[derive(Clone, Copy, Debug)]
pub struct Style {
    pub columns: usize,
    pub colour: bool,
}

impl Style {
    pub fn paint(&self, paint: Paint, text: &str) -> String {
        match paint.code().filter(|_| self.colour && !text.trim().is_empty()) {
            Some(code) => format!("\x1b[{code}m{text}\x1b[0m"),
            None => text.to_owned(),
        }
    }

    /// Wrapped to the terminal's width.
    fn paragraph(&self, paint: Paint, text: &str) -> Vec<String> {
        text::wrap(text, self.columns).iter().map(|line| self.paint(paint, line)).collect()
    }
}
