//! Threads block on each other.

use rustc_hash::{FxHashMap, FxHashSet};
use whyslow_profile::ThreadId;

use crate::account::Row;
use crate::diagnose::prelude::*;
use crate::libraries::Role;
use crate::weights::{fraction, heaviest};

/// An unfair lock puts all the waiting on one thread, which then works alone. This is how much sooner the last thread
/// would end with no lock, as far as there are cores for that.
fn saving_of_last(evidence: &Evidence, waited: &FxHashMap<ThreadId, f64>, working_ns: f64) -> f64 {
    let lives = waited.iter().map(|(thread, waited_ns)| {
        let times = evidence.selection.thread_times()[*thread as usize];
        let life_ns = (times.cpu_ns + times.blocked_ns + times.runnable_ns) as f64;
        (life_ns, life_ns - waited_ns)
    });
    let least_ns = working_ns / f64::from(evidence.summary.run.cpus.max(1));
    let (last_ns, unlocked_ns) =
        lives.fold((0.0f64, least_ns), |last, life| (last.0.max(life.0), last.1.max(life.1)));
    last_ns.min(evidence.span_ns) - unlocked_ns
}

pub fn find<'e, 'a>(evidence: &Evidence<'e, 'a>) -> Vec<Draft<'e, 'a>> {
    let is_locking = |row: &Row| evidence.role(row) == Some(Role::Locks);
    let in_user_ns = evidence.thread_ns(|row| is_locking(row) && row.is_user());
    let contended_ns = evidence.thread_ns(|row| {
        is_locking(row)
            && (row.wait().is_some() || row.entry().is_some_and(|entry| entry.is_any_of(&["futex"])))
    });
    let costs = evidence.rows(is_locking);
    // A lock that nobody has to wait for is only an atomic operation.
    if costs.is_empty() || contended_ns <= in_user_ns / 5.0 {
        return Vec::new();
    }
    let selection = evidence.selection;
    let stacks: FxHashSet<_> =
        evidence.all_rows().filter(|row| is_locking(row)).map(|row| row.stack).collect();
    let mut waited = FxHashMap::<_, f64>::default();
    selection
        .waits()
        .filter(|(wait, _)| stacks.contains(&wait.stack))
        .for_each(|(wait, ns)| *waited.entry(wait.thread).or_default() += ns as f64);
    let locking_ns = evidence.thread_ns(|row| is_locking(row) && row.wait().is_none());
    let samples =
        selection.samples.iter().filter(|sample| waited.is_empty() || waited.contains_key(&sample.thread));
    let working = samples
        .filter(|sample| !stacks.contains(&sample.stack))
        .map(|sample| (sample.stack, sample.weight_ns as f64));
    let working = crate::weights::sums(working);
    let working_ns: f64 = working.values().sum();
    let places = working
        .iter()
        .filter_map(|(stack, ns)| Some((selection.blamed_place(selection.locations(*stack))?, *ns)));
    let holder =
        heaviest(places.clone().map(|(place, ns)| (place.function, ns))).and_then(|(function, share)| {
            Some((heaviest(places.filter(|(place, _)| place.function == function))?.0, share))
        });
    let all_wall_ns: f64 = costs.iter().map(Cost::wall_ns).sum();
    let saved_ns = all_wall_ns.max(saving_of_last(evidence, &waited, working_ns));
    let threads = if waited.len() == 1 { "One thread".into() } else { format!("{} threads", waited.len()) };
    let draft = |mut cost: Cost<'e, 'a>| {
        cost.saved_ns = saved_ns * fraction(cost.wall_ns(), all_wall_ns);
        let [waited_ns, running_ns] =
            [true, false].map(|waits| words::seconds(cost.thread_ns(|row| row.wait().is_some() == waits)));
        let facts = [
            Some(format!("{threads} waited {waited_ns} for locks in all, and spent {running_ns} of CPU time taking and passing them.")),
            holder.as_ref().map(|(place, share)| format!("When not waiting, they spend {} of their time in {}: look there for what the lock is held for.", words::percent(*share), words::place(place))),
        ];
        let advice = if locking_ns > working_ns / 2.0 {
            "Take the lock less often: let each thread gather its own results and merge them at the end, or split the data over several locks."
        } else {
            "Hold the lock for less: do the work on local data first, and lock only to publish the result."
        };
        cost.explain(Gain::Work, "waits for a lock that other threads hold", facts, advice)
    };
    costs.into_iter().map(draft).collect()
}
