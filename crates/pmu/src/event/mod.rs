//! From perf's syntax to the fields of `perf_event_attr`.

mod advice;
mod encoder;
mod foreign;
pub(crate) mod generic;
mod listing;
mod modifiers;
pub(crate) mod syntax;
mod terms;

pub use encoder::{Encoder, EventList};
pub use listing::{Counts, Listed};

use crate::schedule::Needs;

/// What is to be counted or sampled, in the kernel's terms.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Attr {
    /// `perf_event_attr.type`.
    pub kind: u32,
    /// `config`, `config1`, `config2` and `config3`.
    pub config: [u64; 4],
    pub exclude_user: bool,
    pub exclude_kernel: bool,
    pub exclude_hv: bool,
    pub exclude_idle: bool,
    pub exclude_host: bool,
    pub exclude_guest: bool,
    pub pinned: bool,
    pub exclusive: bool,
    pub precise_ip: u8,
}

/// The privilege levels in which an event is counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    #[default]
    All,
    User,
    Kernel,
}

/// What does the counting.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Counter {
    /// The kernel itself: software events and tracepoints.
    #[default]
    Kernel,
    Core,
    /// A PMU outside the cores, or one that only reads a register.
    Other,
}

/// An event on one PMU.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Event {
    /// As it was written, with the PMU added where the cores differ.
    pub name: String,
    pub pmu: String,
    pub counter: Counter,
    pub attr: Attr,
    /// The CPUs that have this PMU, unless all do. With `Counter::Other` it counts for the whole machine.
    pub cpus: Option<Vec<u32>>,
    /// The same for every spelling of an event, in every mode, and on every unit of an uncore PMU.
    pub identity: String,
    /// Such as `cycles`, if it is that event, however it was written.
    pub generic_name: Option<&'static str>,
    /// Turns a count into `unit`.
    pub scale: f64,
    pub unit: String,
    /// From `period=` and `freq=`.
    pub period: Option<u64>,
    pub frequency_hz: Option<u64>,
    /// From `:P`: `precise_ip` is the highest level, to be lowered until the kernel takes it.
    pub most_precise: bool,
    /// The processor can say which instruction caused it. Intel's driver takes `precise_ip` on other events too.
    pub can_be_precise: bool,
    /// Every program causes some, so that a count of 0 means a dead counter.
    pub always_happens: bool,
    pub needs: Needs,
}

impl Attr {
    pub fn mode(&self) -> Mode {
        match (self.exclude_user, self.exclude_kernel) {
            (false, true) => Mode::User,
            (true, false) => Mode::Kernel,
            _ => Mode::All,
        }
    }
}

impl Event {
    /// Leaves out the kernel, unless a mode was chosen. Other PMUs cannot tell the modes apart.
    pub fn for_user_only(mut self) -> Self {
        if self.attr.mode() == Mode::All && self.counter != Counter::Other {
            (self.attr.exclude_kernel, self.attr.exclude_hv) = (true, true);
        }
        self
    }

    /// Whether it leaves out the kernel, and happens only there.
    pub fn needs_kernel_mode(&self) -> bool {
        self.attr.exclude_kernel && matches!(self.generic_name, Some("context-switches" | "cpu-migrations"))
    }
}
