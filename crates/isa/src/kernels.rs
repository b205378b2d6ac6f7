//! Small loops that were timed on the real core, to calibrate the model by.

/// A loop body, and the cycles of one pass through it.
#[derive(Clone, Debug)]
pub struct TimedCode {
    pub code: &'static [u8],
    pub cycles: f64,
}

/// Instructions of one kind.
#[derive(Clone, Debug)]
pub struct TimedKernel {
    /// As a core's table has it: a class of instructions, or a group of ports.
    pub key: &'static str,
    /// In each body.
    pub count: usize,
    /// Each needs the one before. Loads and stores have none of this.
    pub chained: Option<TimedCode>,
    pub independent: TimedCode,
}

#[derive(Clone, Debug, Default)]
pub struct TimedCore {
    /// Instructions a cycle.
    pub width: f64,
    /// The cycles of each kind of taken branch, by its key in a core's table.
    pub branches: Vec<(&'static str, f64)>,
    pub kernels: Vec<TimedKernel>,
}
