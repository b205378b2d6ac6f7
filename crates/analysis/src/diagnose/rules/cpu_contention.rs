//! Threads are ready to run, and get no CPU.

use whyslow_profile::WaitKind;

use crate::diagnose::prelude::*;
use crate::monitor;

/// The program's own threads have to outnumber the CPUs by this much: a few more cost nothing.
const OVERSUBSCRIBED: f64 = 3.0;
/// It has the machine to itself if it uses this much of it.
const WHOLE_MACHINE: f64 = 0.8;
/// Less time in the queue than this, for each unit on a CPU, is what waking up takes.
const LEAST_QUEUED: f64 = 0.3;

pub fn find<'e, 'a>(evidence: &Evidence<'e, 'a>) -> Vec<Draft<'e, 'a>> {
    let (selection, summary) = (evidence.selection, evidence.summary);
    let (cpu_ns, queued_ns) = (selection.total_ns as f64, selection.queued_ns());
    if queued_ns <= LEAST_QUEUED * cpu_ns {
        return Vec::new();
    }
    let (cpus, used) = (f64::from(summary.run.cpus.max(1)), summary.cores_used());
    let wanted = (cpu_ns + queued_ns) / summary.wall_ns.max(1) as f64;
    let facts = [format!(
        "Threads waited {} for a CPU and ran for {}: they wanted {wanted:.1} CPUs, and got {used:.1} of {cpus}.",
        words::seconds(queued_ns),
        words::seconds(cpu_ns)
    )];
    if wanted >= OVERSUBSCRIBED * cpus && used >= WHOLE_MACHINE * cpus {
        // Fewer threads save only the switching and the refilling of caches, which is not measured.
        let advice = format!("Use about {cpus} busy threads here, fed from a queue, or run it on more CPUs.");
        let draft = |cost: Cost<'e, 'a>| {
            cost.explain(
                Gain::Unknown,
                "runs in far more threads than there are CPUs",
                facts.clone(),
                &advice,
            )
        };
        return evidence
            .parts_of_rows(Scope::Program, |row| f64::from(row.wait().is_none()))
            .into_iter()
            .map(draft)
            .collect();
    }
    // Threads also queue behind whyslow and each other, and while a CPU wakes up.
    let is_kept_off =
        monitor::cpus_withheld(selection).is_none_or(|withheld| withheld >= (wanted.min(cpus) - used) / 2.0);
    let has_room = used < WHOLE_MACHINE * cpus && is_kept_off;
    let advice = "Something else has the CPUs, or a limit keeps it from them. Look at `top`, the cgroup's cpu.max and `taskset -p`.";
    let costs =
        evidence.rows(|row| has_room && row.wait().is_some_and(|wait| wait.kind() == WaitKind::Runnable));
    costs
        .into_iter()
        .map(|cost| cost.explain(Gain::Stall, "is ready to run, but waits for a CPU", facts.clone(), advice))
        .collect()
}
