//! Warnings and suggestions about what was typed.

use super::{Encoder, Event};
use crate::device::Pmu;
use crate::{Error, similar};

impl Encoder<'_> {
    /// Bits of a unit mask that are each defined need not add up to anything when they are combined.
    pub(super) fn undefined_combination(&self, event: &Event) -> Option<String> {
        let pmu = self.machine.cores().find(|pmu| pmu.name == event.pmu && pmu.kind == event.attr.kind)?;
        let core = self.catalog.core(&pmu.name).filter(|core| core.is_complete)?;
        let (code, umask) = (pmu.term("event", &event.attr.config), pmu.term("umask", &event.attr.config));
        let family: Vec<_> = core.events.values().filter(|known| known.code().0 == code).collect();
        let is_kernels = pmu
            .aliases
            .values()
            .any(|alias| alias.terms.starts_with(&format!("event={code:#04x},umask={umask:#x}")));
        if family.is_empty() || is_kernels || family.iter().any(|known| known.code().1 == umask) {
            return None;
        }
        let parts = family.iter().filter(|known| known.code().1 & umask != 0 && known.code().1 & !umask == 0);
        let parts: Vec<_> = parts.map(|known| known.name.as_str()).take(4).collect();
        let advice =
            if parts.is_empty() { String::new() } else { format!(" Count {} apart.", parts.join(", ")) };
        Some(format!(
            "{}: the vendor defines no sub-event {umask:#x} of event {code:#x}, so the count may mean nothing.{advice}",
            event.name
        ))
    }

    pub(super) fn with_suggestions(&self, mut error: Error) -> Error {
        if let Error::UnknownEvent { name, close, is_pmu, .. } = &mut error {
            let listed = self.listing();
            let pmus = self.machine.pmus.iter().filter(|_| *is_pmu).map(Pmu::family);
            *close = similar(name, listed.iter().map(|event| event.name.as_str()).chain(pmus));
        }
        error
    }
}
