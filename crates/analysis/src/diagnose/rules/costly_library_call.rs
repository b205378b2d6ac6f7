//! A library routine that has a much cheaper use or substitute.

use crate::diagnose::known_calls::{Called, Kind};
use crate::diagnose::prelude::*;
use crate::diagnose::units::Pool;

fn call_site<'p, 'a>(evidence: &'p Evidence<'_, 'a>, called: Called) -> Option<&'p Pool<'a>> {
    let caller = evidence.selection.profile.locations[called.caller? as usize];
    evidence.units.pools.iter().find(|pool| pool.is_call && pool.holds(caller))
}

pub fn find<'e, 'a>(evidence: &Evidence<'e, 'a>) -> Vec<Draft<'e, 'a>> {
    let is_costly = |called: Called| match called.entry().kind {
        Kind::Avoidable | Kind::Costly => true,
        Kind::Power => {
            call_site(evidence, called).is_some_and(|pool| pool.mean(|unit| unit.plain_exponents) > 0.7)
        }
        Kind::Emulation | Kind::LlvmEmulation => false,
    };
    let draft = |(called, cost): (Called, Cost<'e, 'a>)| {
        let calls = call_site(evidence, called).and_then(|pool| {
            let (calls, size) = (evidence.visits_in_run(pool)?, pool.mean(|unit| unit.instructions));
            Some(format!(
                "This line makes about {} calls, of {} instructions each.",
                words::rough(calls),
                words::rough(size)
            ))
        });
        let facts =
            [Some(format!("That took {} of CPU time.", words::seconds(cost.thread_ns(|_| true)))), calls];
        cost.explain(
            Gain::Work,
            format!("spends its time {}", called.entry().what),
            facts,
            called.entry().advice,
        )
    };
    evidence.known_call_costs(is_costly).into_iter().map(draft).collect()
}
