//! Threads block on a lock that another holds. The waiters and the holder are one finding.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;
use whyslow_profile::{Awaited, CriticalSection, StackId, ThreadId, Wait};

use crate::account::Row;
use crate::diagnose::holders::{Holder, Sections};
use crate::diagnose::prelude::*;
use crate::libraries::Role;
use crate::weights::{fraction, heaviest};

/// The threads that wait at some stacks, which are taken to be for one lock.
#[derive(Default)]
struct Queue<'a> {
    stacks: BTreeSet<StackId>,
    entered: Option<&'a CriticalSection>,
    holder: Option<Holder<'a>>,
}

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

fn waits_at<'a>(evidence: &Evidence<'_, 'a>, stacks: &BTreeSet<StackId>) -> Vec<(&'a Wait, u64)> {
    evidence.selection.waits().filter(|(wait, _)| stacks.contains(&wait.stack)).collect()
}

fn queues<'a>(evidence: &Evidence<'_, 'a>) -> Vec<Queue<'a>> {
    let selection = evidence.selection;
    let (sections, mut by_lock) = (Sections::new(selection), BTreeMap::<_, Queue>::new());
    let is_locking = |row: &Row| evidence.role(row) == Some(Role::Locks);
    let in_user_ns = evidence.thread_ns(|row| is_locking(row) && row.is_user());
    let is_contended =
        |row: &Row| row.wait().is_some() || row.entry().is_some_and(|entry| entry.is_any_of(&["futex"]));
    // A lock that nobody has to wait for is only an atomic operation.
    let has_contention = evidence.thread_ns(|row| is_locking(row) && is_contended(row)) > in_user_ns / 5.0;
    for row in evidence.all_rows() {
        let is_signalled =
            !is_locking(row) && row.wait().is_some_and(|wait| wait.awaited() == Awaited::Thread);
        let entered =
            (is_signalled || is_locking(row)).then(|| sections.entered_by(row.stack, is_signalled)).flatten();
        if is_locking(row) && has_contention || is_signalled && entered.is_some() {
            let queue = by_lock
                .entry(entered.map(|section| (is_signalled, section.global, section.offset)))
                .or_default();
            queue.stacks.insert(row.stack);
            queue.entered = queue.entered.or(entered);
        }
    }
    let mut by_holder = BTreeMap::<_, Queue>::new();
    for Queue { mut stacks, entered, .. } in by_lock.into_values() {
        let waits = waits_at(evidence, &stacks);
        let holder = sections.holder(&waits, entered);
        // Stages of a pipeline wait and signal too, but they do other work than the busy one.
        let job = |stack: &StackId| {
            selection.own_frames(selection.locations(*stack)).last().map(|frame| frame.function)
        };
        let takes_turns = |holder: &Holder| {
            let jobs = BTreeSet::from_iter(holder.stacks.iter().filter_map(job));
            stacks.iter().any(|stack| {
                let entered = sections.entered_by(*stack, true);
                entered.is_some_and(|other| other.acquired_at == holder.section.acquired_at)
                    || job(stack).is_some_and(|job| jobs.contains(&job))
            })
        };
        if entered.is_some_and(|section| section.is_signalled) && !holder.as_ref().is_some_and(takes_turns) {
            continue;
        }
        let queue = by_holder.entry(holder.as_ref().map(|holder| holder.section.acquired_at)).or_default();
        queue.stacks.append(&mut stacks);
        (queue.entered, queue.holder) = (queue.entered.or(entered), queue.holder.take().or(holder));
    }
    // Those that only wake a waiter, or spin, show no lock of their own.
    if let Some(rest) = by_holder
        .get(&None)
        .filter(|rest| by_holder.len() == 2 && waits_at(evidence, &rest.stacks).is_empty())
    {
        let stacks = rest.stacks.clone();
        by_holder.remove(&None);
        by_holder.values_mut().for_each(|queue| queue.stacks.extend(&stacks));
    }
    by_holder.into_values().collect()
}

/// What a holder mostly does, and whether that needs a CPU.
fn activity(evidence: &Evidence, holder: &Holder) -> (String, bool) {
    let rows = || evidence.all_rows().filter(|row| holder.stacks.contains(&row.stack));
    let awaited = heaviest(
        rows().map(|row| (row.wait().map(|wait| (wait.awaited(), wait.reason.as_str())), row.time.thread_ns)),
    );
    let inner = heaviest(
        rows()
            .filter_map(|row| Some((evidence.selection.own_place(row.stack)?.function, row.time.thread_ns))),
    );
    let inner = inner
        .filter(|(function, _)| *function != holder.place.function)
        .map(|(function, _)| format!(" in {function}"))
        .unwrap_or_default();
    match awaited.and_then(|(awaited, _)| awaited) {
        Some((Awaited::Timer, _)) => (format!("sleeps{inner}"), false),
        Some((_, reason)) => (format!("waits for {reason}{inner}"), false),
        None if rows().filter(|row| !row.is_user()).map(|row| row.time.thread_ns).sum::<f64>()
            > holder.held_ns / 2.0 =>
        {
            (format!("makes system calls{inner}"), true)
        }
        None => (format!("computes{inner}"), true),
    }
}

fn draft<'e, 'a>(
    evidence: &Evidence<'e, 'a>,
    Queue { stacks, entered, holder }: Queue<'a>,
) -> Option<Draft<'e, 'a>> {
    let (selection, waits) = (evidence.selection, waits_at(evidence, &stacks));
    let mut waited = FxHashMap::<_, f64>::default();
    waits.iter().for_each(|(wait, ns)| *waited.entry(wait.thread).or_default() += *ns as f64);
    let goroutines = waits.iter().map(|(wait, _)| wait.waiters).max().filter(|count| *count > 0);
    let is_queued = |row: &Row| stacks.contains(&row.stack);
    let [waited_ns, locking_ns] =
        [true, false].map(|waits| evidence.thread_ns(|row| is_queued(row) && row.wait().is_some() == waits));
    let working = selection.samples.iter().filter(|sample| {
        (waited.is_empty() || goroutines.is_some() || waited.contains_key(&sample.thread))
            && !stacks.contains(&sample.stack)
    });
    let working_ns: f64 = working.map(|sample| sample.weight_ns as f64).sum();
    let holding = |row: &Row| {
        holder
            .as_ref()
            .filter(|holder| holder.stacks.contains(&row.stack))
            .map_or(0.0, |holder| holder.waited_share)
    };
    let mut cost = evidence.joined_rows(|row| f64::from(is_queued(row)), holding)?;
    let waiters = goroutines.map_or(waited.len(), |count| count as usize);
    let who = match (waiters, goroutines) {
        (1, None) => "One thread".into(),
        (count, None) => format!("{count} threads"),
        (count, Some(_)) => format!("Up to {count} goroutines"),
    };
    let name = entered
        .into_iter()
        .chain(holder.as_ref().map(|holder| holder.section))
        .map(|section| &section.name)
        .find(|name| !name.is_empty());
    let lock = name.map_or("a lock".into(), |name| format!("the lock {name}"));
    let mut facts = vec![format!(
        "{who} waited {} in all, and spent {} of CPU time taking and passing it.",
        words::seconds(waited_ns),
        words::seconds(locking_ns)
    )];
    let unlocked_ns = if goroutines.is_some() { 0.0 } else { saving_of_last(evidence, &waited, working_ns) };
    let Some(holder) = holder else {
        cost.saved_ns = cost.wall_ns().max(unlocked_ns);
        let advice = if locking_ns > working_ns / 2.0 {
            "Take the lock less often: let each thread gather its own results and merge them at the end, or split the data over several locks."
        } else {
            facts.push("Its holder is not known.".into());
            "Hold the lock for less: do the work on local data first, and lock only to publish the result."
        };
        return Some(cost.explain(
            Gain::Work,
            format!("waits for {lock}, which other threads hold"),
            facts,
            advice,
        ));
    };
    let (doing, needs_cpu) = activity(evidence, &holder);
    let side_by_side = (waiters as f64 + 1.0).min(if needs_cpu {
        evidence.summary.run.cpus.max(1).into()
    } else {
        f64::MAX
    });
    let free_ns = if needs_cpu { evidence.span_ns - working_ns / side_by_side } else { f64::MAX };
    cost.saved_ns = (cost.wall_ns() * (1.0 - 1.0 / side_by_side)).min(free_ns).max(unlocked_ns);
    facts.push(format!(
        "{} takes it at {}, and holds it for {}, which is {} of the run.",
        holder.place.function,
        words::line(&holder.acquired_at),
        words::seconds(holder.held_ns),
        words::percent(fraction(holder.held_ns, evidence.summary.wall_ns as f64))
    ));
    let advice = if needs_cpu {
        "Hold the lock for less: do the work on local data first, and lock only to publish the result."
    } else {
        "Do not wait with the lock held: let go first, or fetch the new data without it and lock only to put it in place."
    };
    let what = format!("waits for {lock}, which {} holds while it {doing}", words::place(&holder.place));
    Some(Draft { holder: Some(holder.place), ..cost.explain(Gain::Work, what, facts, advice) })
}

pub fn find<'e, 'a>(evidence: &Evidence<'e, 'a>) -> Vec<Draft<'e, 'a>> {
    queues(evidence).into_iter().filter_map(|queue| draft(evidence, queue)).collect()
}
