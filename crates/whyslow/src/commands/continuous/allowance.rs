//! Keeps a continuous recorder's own CPU time within a share of the machine's.
//!
//! Modelling lookahead's traces costs more than all the rest of a window. So a window goes without lookahead until
//! the earlier ones have been paid for.

/// Of the machine's CPU time. The rest of `LIMIT` is for what pauses and interrupts take from the program.
const OWN_SHARE: f64 = 0.005;
const LIMIT: f64 = 0.01;
/// A debt is forgotten beyond this many periods, so that one slow window does not end lookahead for hours.
const LONGEST_DEBT: f64 = 10.0;

pub struct Allowance {
    /// The CPU time that the machine has in one period.
    machine_ns: f64,
    owed_share: f64,
}

impl Allowance {
    pub fn new(every_ns: u64, cpus: usize) -> Self {
        Self { machine_ns: every_ns as f64 * cpus.max(1) as f64, owed_share: 0.0 }
    }

    pub fn has_room_for_lookahead(&self) -> bool {
        self.owed_share == 0.0
    }

    /// Takes a window's CPU time. Returns its share of the machine's, if that alone is over the limit.
    pub fn charge(&mut self, used_ns: u64) -> Option<f64> {
        let share = used_ns as f64 / self.machine_ns;
        self.owed_share = (self.owed_share + share - OWN_SHARE).clamp(0.0, LONGEST_DEBT * OWN_SHARE);
        (share > LIMIT).then_some(share)
    }
}

#[test]
fn lookahead_gets_the_windows_that_can_be_paid_for() {
    let mut allowance = Allowance::new(5000, 2);
    let costs = Vec::from_iter((0..100).map(|_| {
        let used_ns = if allowance.has_room_for_lookahead() { 139 } else { 20 };
        assert_eq!(allowance.charge(used_ns).is_some(), used_ns > 100);
        used_ns
    }));
    assert!((4900..=5000).contains(&costs.iter().sum::<u64>()), "{costs:?}");
}
