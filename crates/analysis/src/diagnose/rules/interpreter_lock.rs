//! Python's threads take turns at its one lock.

use whyslow_profile::Awaited;

use crate::account::Row;
use crate::diagnose::prelude::*;
use crate::weights::heaviest;

pub fn find<'e, 'a>(evidence: &Evidence<'e, 'a>) -> Vec<Draft<'e, 'a>> {
    let selection = evidence.selection;
    let is_waiting = |row: &Row| row.wait().is_some_and(|wait| wait.awaited() == Awaited::InterpreterLock);
    // Python code runs only with the lock held.
    let holding =
        evidence.all_rows().filter(|row| row.is_user() && selection.in_runtime(row.stack).is_some());
    let holding = holding.filter_map(|row| Some((selection.own_place(row.stack)?, row.time.thread_ns)));
    let draft = |cost: Cost<'e, 'a>| {
        let function = heaviest(holding.clone().map(|(place, ns)| (place.function, ns)))
            .filter(|(_, share)| *share > 0.5);
        let holder = function
            .and_then(|(function, _)| {
                heaviest(holding.clone().filter(|(place, _)| place.function == function))
            })
            .map(|(place, _)| place);
        let what = holder.as_ref().map_or("other threads hold".into(), |place| {
            format!("{} holds while it computes", words::place(place))
        });
        let facts = [format!(
            "Only one thread at a time runs Python code, and the others waited {} in all.",
            words::seconds(evidence.thread_ns(is_waiting))
        )];
        let advice = "Run the computing in processes (concurrent.futures.ProcessPoolExecutor), or in a library that releases the GIL, such as NumPy.";
        Draft {
            holder,
            ..cost.explain(Gain::Work, format!("waits for the GIL, which {what}"), facts, advice)
        }
    };
    evidence.joined_rows(|row| f64::from(is_waiting(row)), |_| 0.0).into_iter().map(draft).collect()
}
