//! Events that are known only by the name that another machine gave them.

use super::syntax::{self, Spec};
use super::{Counter, Encoder, Event, modifiers};
use crate::files::integer;

impl Encoder<'_> {
    /// Stands for an event of another machine that no catalog here knows, so that formulas can still name it.
    pub(crate) fn by_name_alone(&self, text: &str, core: &str) -> Event {
        let spec = syntax::parse(text).unwrap_or(Spec { head: text.into(), ..Spec::default() });
        let head = spec.head.to_lowercase();
        let names_core = spec.has_slashes && (head.starts_with("cpu") || head.starts_with("armv"));
        let pmu = match head.strip_prefix("uncore_").unwrap_or(&head) {
            "cpu_core" | "cpu_atom" | "cpu_lowpower" if core != "cpu" => &head,
            other if spec.has_slashes && !names_core => other,
            _ => core,
        };
        let terms = spec.terms.iter().map(|(term, value)| match value.as_deref().and_then(integer) {
            Some(number) => format!("{term}={number}"),
            None => term.to_lowercase(),
        });
        let parts: Vec<_> = (!spec.has_slashes).then(|| head.clone()).into_iter().chain(terms).collect();
        let is_core = names_core || !spec.has_slashes && !head.contains(':') && !head.starts_with("unc_");
        let mut event = Event {
            name: text.into(),
            identity: format!("{pmu}/{}", parts.join(",")),
            pmu: pmu.into(),
            counter: if is_core {
                Counter::Core
            } else if head.contains(':') {
                Counter::Kernel
            } else {
                Counter::Other
            },
            scale: 1.0,
            ..Event::default()
        };
        // A precise level that is too high is of no concern here.
        let _ = modifiers::apply(&spec.modifiers, None, &mut event);
        event
    }
}
