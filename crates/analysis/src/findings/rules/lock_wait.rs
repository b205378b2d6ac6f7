//! Threads block on each other.

use rustc_hash::{FxHashMap, FxHashSet};
use whyslow_profile::Wait;

use crate::Selection;
use crate::findings::evidence::{Evidence, Stack, heaviest_place};
use crate::findings::{Draft, Gain, words};
use crate::libraries::Role;
use crate::traces::Cost;

/// The longest life of the threads that have these waits, and the longest without the waits.
fn longest_lives(selection: &Selection, waits: &[(&Wait, u64)]) -> (f64, f64) {
    let mut threads = FxHashMap::<_, (f64, f64)>::default();
    waits.iter().for_each(|(wait, ns)| threads.entry(wait.thread).or_default().1 += *ns as f64);
    let running = selection.samples.iter().map(|sample| (sample.thread, sample.weight_ns));
    for (thread, ns) in running.chain(selection.waits().map(|(wait, ns)| (wait.thread, ns))) {
        threads.entry(thread).and_modify(|(life_ns, _)| *life_ns += ns as f64);
    }
    threads.into_values().fold((0.0, 0.0), |(longest, unlocked), (life_ns, waited_ns)| {
        (longest.max(life_ns), unlocked.max(life_ns - waited_ns))
    })
}

pub fn find<'a>(evidence: &Evidence<'_, 'a>) -> Vec<Draft<'a>> {
    let (selection, summary, mut roles) = (evidence.selection, evidence.summary, FxHashMap::default());
    let waits: Vec<_> = selection
        .waits()
        .filter(|(wait, _)| evidence.role_of(wait.stack, &mut roles) == Some(Role::Locks))
        .collect();
    let threads: FxHashSet<_> = waits.iter().map(|(wait, _)| wait.thread).collect();
    let waited_ns: f64 = waits.iter().map(|(_, ns)| *ns as f64).sum();
    let in_locks = evidence.stacks.iter().filter(|stack| stack.role == Some(Role::Locks));
    let sum = |stacks: &mut dyn Iterator<Item = &Stack>| stacks.map(|stack| stack.ns).sum::<f64>();
    let (locking_ns, futex_ns) =
        (sum(&mut in_locks.clone()), sum(&mut in_locks.clone().filter(|stack| stack.entry.is_some())));
    // A lock that nobody has to wait for is only an atomic operation.
    if waited_ns + futex_ns <= locking_ns / 5.0 {
        return Vec::new();
    }
    let blocked = evidence.wait_places(waits.iter());
    let busy = in_locks.clone().filter_map(|stack| Some((stack.place.as_ref()?, stack.ns)));
    let place =
        heaviest_place(blocked.iter().map(|(place, ns)| (place, *ns)).chain(busy)).map(|(place, _)| place);

    // With no lock the threads would do only the rest, as far as there are cores for that.
    let own_samples =
        || selection.samples.iter().filter(|sample| threads.is_empty() || threads.contains(&sample.thread));
    let cpu_ns: f64 = own_samples().map(|sample| sample.weight_ns as f64).sum();
    let off_cpu_ns: f64 =
        selection.waits().filter(|(wait, _)| threads.contains(&wait.thread)).map(|(_, ns)| ns as f64).sum();
    let lifetime_ns = (cpu_ns + off_cpu_ns).max(1.0);
    let wall_ns = (lifetime_ns / threads.len().max(1) as f64).min(evidence.span_ns);
    let least_ns = (cpu_ns - locking_ns) / f64::from(summary.run.cpus.max(1));
    let rest_ns = (wall_ns * (1.0 - (waited_ns + locking_ns) / lifetime_ns)).max(least_ns);
    // An unfair lock puts all the waiting on one thread, which then ends well after the average one.
    let (last_ns, last_unlocked_ns) = longest_lives(selection, &waits);
    let saved_ns =
        (wall_ns - rest_ns).max(last_ns.min(evidence.span_ns) - last_unlocked_ns.max(least_ns)).max(0.0);
    let cost = Cost {
        ns: if saved_ns > 0.0 { wall_ns * (waited_ns + locking_ns) / lifetime_ns } else { 0.0 },
        saved_ns,
    };

    let ids: FxHashSet<_> = own_samples().map(|sample| sample.stack).collect();
    let working =
        evidence.stacks.iter().filter(|stack| stack.role != Some(Role::Locks) && ids.contains(&stack.id));
    let holder = heaviest_place(working.filter_map(|stack| Some((stack.place.as_ref()?, stack.ns))));
    let facts = [
        Some(format!("{} threads waited {} for locks in all, and spent {} of CPU time taking and passing them.", threads.len(), words::seconds(waited_ns), words::seconds(locking_ns))),
        holder.map(|(place, share)| format!("When not waiting, they spend {} of their time in {}: look there for what the lock is held for.", words::percent(share), words::place(&place))),
    ];
    let advice = match locking_ns > cpu_ns / 3.0 {
        true => {
            "Take the lock less often: let each thread gather its own results and merge them at the end, or split the data over several locks."
        }
        false => {
            "Hold the lock for less: do the work on local data first, and lock only to publish the result."
        }
    };
    let draft = Draft { cost, source: "timer", ..evidence.draft(place, Cost::default(), Gain::AtMost) };
    vec![draft.claiming(in_locks).saying(
        "waits for a lock that other threads hold",
        facts.into_iter().flatten(),
        advice,
    )]
}
