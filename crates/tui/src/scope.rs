//! A filtered part of the profile, and what is known about it so far. Only tasks call its methods, which may be slow.

use std::sync::OnceLock;

use whyslow_analysis::{Extent, Filter, Overview, Selection, overview_to};
use whyslow_profile::Profile;

pub struct Scope {
    pub profile: &'static Profile,
    pub filter: &'static Filter,
    selection: OnceLock<Selection<'static>>,
    findings: OnceLock<Overview<'static>>,
    figures: OnceLock<Overview<'static>>,
    inlined: OnceLock<Overview<'static>>,
}

impl Scope {
    pub fn new(profile: &'static Profile, filter: Filter) -> Self {
        // Every result borrows the filter. One is leaked for each that the user chooses, and it is a few words long.
        let filter = Box::leak(Box::new(filter));
        Self {
            profile,
            filter,
            selection: OnceLock::new(),
            findings: OnceLock::new(),
            figures: OnceLock::new(),
            inlined: OnceLock::new(),
        }
    }

    pub fn selection(&self) -> &Selection<'static> {
        self.selection.get_or_init(|| Selection::new(self.profile, self.filter))
    }

    pub fn findings(&self) -> &Overview<'static> {
        self.findings.get_or_init(|| overview_to(Extent::Findings, self.selection(), false))
    }

    pub fn figures(&self) -> &Overview<'static> {
        self.figures.get_or_init(|| overview_to(Extent::Figures, self.selection(), false))
    }

    /// The figures with inlined functions as functions of their own.
    pub fn inlined(&self) -> &Overview<'static> {
        self.inlined.get_or_init(|| overview_to(Extent::Figures, self.selection(), true))
    }
}
