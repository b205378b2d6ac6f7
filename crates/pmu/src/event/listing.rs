//! Every event that has a name here.

use std::collections::BTreeMap;

use super::Encoder;
use super::generic::{self, SOFTWARE_TYPE};

/// What a count of 1 stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counts {
    Occurrences,
    Cycles,
    /// Places in the pipeline, of which a cycle has several.
    Slots,
    /// Things in flight, added up every cycle.
    Occupancy,
    Time,
}

#[derive(Clone, Debug)]
pub struct Listed {
    pub name: String,
    pub pmu: String,
    pub counts: Counts,
    /// As perf's terms. Empty for a generic event.
    pub encoding: String,
    pub description: String,
}

impl Listed {
    pub fn encode(&self, encoder: &Encoder) -> Option<super::Attr> {
        let core = encoder.catalog.core(&self.pmu).map(|core| core.pmu.as_str());
        Some(encoder.event(&self.name, core).ok()?.first()?.attr)
    }
}

impl Counts {
    pub fn name(self) -> &'static str {
        match self {
            Self::Occurrences => "occurrences",
            Self::Cycles => "cycles",
            Self::Slots => "slots",
            Self::Occupancy => "occupancy",
            Self::Time => "time",
        }
    }

    /// No catalog states it. A threshold makes any event count cycles, and edge detection makes it count episodes.
    /// Otherwise the vendors' naming habits tell.
    fn of(name: &str, encoding: &str, description: &str) -> Self {
        let name = name.to_lowercase();
        let words: Vec<_> = name.split(['.', '_', '-']).collect();
        let says = |any: &[&str]| any.iter().any(|word| words.contains(word));
        let opening = description.to_lowercase();
        let opening = opening.split_whitespace().filter(|word| {
            !["counts", "count", "the", "this", "event", "number", "of", "total", "core", "issue"]
                .contains(word)
        });
        let first_word = opening.into_iter().next().unwrap_or_default();
        if encoding.contains("edge=") {
            Self::Occurrences
        } else if encoding.contains("cmask=") {
            Self::Cycles
        } else if name.ends_with("-clock") {
            Self::Time
        } else if says(&["slot", "slots", "topdown"]) || first_word == "slots" {
            Self::Slots
        } else if says(&["outstanding", "occupancy", "pending", "percyc"]) {
            Self::Occupancy
        } else if first_word == "cycles"
            || says(&["cycles", "cycle", "cyc", "clk", "clockticks", "stall", "stalls"])
        {
            Self::Cycles
        } else {
            Self::Occurrences
        }
    }
}

impl Encoder<'_> {
    pub fn listing(&self) -> Vec<Listed> {
        let listed = |name: &str, pmu: &str, encoding: String, description: &str| Listed {
            counts: Counts::of(name, &encoding, description),
            name: name.into(),
            pmu: pmu.into(),
            encoding,
            description: description.into(),
        };
        let generic = generic::all().map(|event| {
            let pmu = if event.kind == SOFTWARE_TYPE { "software" } else { "generic" };
            listed(&event.name, pmu, String::new(), &event.description)
        });
        let mut named = BTreeMap::new();
        for pmu in &self.machine.pmus {
            let key = |name: &str| (!pmu.is_core, pmu.family(), name.to_lowercase());
            for (name, alias) in
                pmu.aliases.iter().filter(|(name, _)| !pmu.is_core || generic::find(name).is_none())
            {
                let full = if pmu.is_core { name.clone() } else { format!("{}/{name}/", pmu.family()) };
                named.insert(key(name), listed(&full, pmu.family(), alias.terms.clone(), ""));
            }
            for event in self.catalog.events(pmu) {
                if !event.is_kernel_made
                    || self.machine.is_elsewhere()
                    || named.contains_key(&key(&event.name))
                {
                    let terms: Vec<_> =
                        event.terms.iter().map(|(term, value)| format!("{term}={value:#x}")).collect();
                    named.insert(
                        key(&event.name),
                        listed(&event.name, pmu.family(), terms.join(","), &event.description),
                    );
                }
            }
        }
        generic.chain(named.into_values()).collect()
    }
}
