//! What earlier bursts have shown about a process, so that the next one spends its time well.

use rustc_hash::FxHashMap;
use whyslow_sys::Pid;
use whyslow_sys::procfs::Mapping;

use super::footprint::PageUse;
use super::forecast::Forecast;
use super::gauges::Gauges;

/// Says when to try again something that has failed: after more and more bursts without it.
#[derive(Default)]
pub struct Backoff {
    failures: u32,
    rest: u32,
}

impl Backoff {
    const FORGIVEN: u32 = 2;
    const LONGEST_REST: u32 = 15;

    pub fn is_due(&mut self) -> bool {
        let is_due = self.rest == 0;
        self.rest = self.rest.saturating_sub(1);
        is_due
    }

    pub fn note(&mut self, has_worked: bool) {
        self.failures = if has_worked { self.failures / 2 } else { (self.failures + 1).min(8) };
        if !has_worked {
            self.rest = ((1 << self.failures.saturating_sub(Self::FORGIVEN)) - 1).min(Self::LONGEST_REST);
        }
    }
}

#[derive(Default)]
pub struct Habits {
    pub forecast: Forecast,
    /// The latest trace would have been as good if the pause had only copied the forecast pages.
    pub is_predictable: bool,
    pub copying_only: Backoff,
    /// Going on after the pause, on pages that are copied late.
    pub going_on: Backoff,
    pub gauges: FxHashMap<Pid, Gauges>,
    /// The latest burst found nothing that counts the thread's progress.
    pub lacks_counters: bool,
    pub landmarks: Backoff,
    /// The latest search met the real thread's states far beyond a trace that had been cut.
    pub has_outrun_a_cut: bool,
    /// So did the one before.
    pub tolerates_late_pages: bool,
    /// Registers alone have failed to tell the moments of a trace apart.
    pub states_recur: bool,
    /// Its code from files, as of the latest burst.
    pub fixed_code: Vec<Mapping>,
}

impl Habits {
    /// Whether a late copy of the page could send a trace another way.
    pub fn can_mislead(&self, page: PageUse) -> bool {
        page.feeds_back() && !self.tolerates_late_pages
    }
}

/// The mappings whose code is taken to stay the same for as long as they do.
pub fn fixed_code(mappings: &[Mapping]) -> Vec<Mapping> {
    let is_shared_memory = |mapping: &Mapping| {
        ["/memfd:", "/dev/", "/SYSV"].iter().any(|start| mapping.path.to_string_lossy().starts_with(start))
    };
    let is_fixed =
        |mapping: &&Mapping| mapping.executable && mapping.inode != 0 && !is_shared_memory(mapping);
    mappings.iter().filter(is_fixed).cloned().collect()
}

#[test]
fn what_keeps_failing_is_tried_less_and_less() {
    let mut backoff = Backoff::default();
    let mut is_tried = |_: &u32| backoff.is_due().then(|| backoff.note(false)).is_some();
    assert_eq!(Vec::from_iter((0..50).filter(|burst| is_tried(burst))), [0, 1, 2, 4, 8, 16, 32, 48]);
}
