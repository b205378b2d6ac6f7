//! Threads are ready to run, and get no CPU.

use crate::findings::evidence::Evidence;
use crate::findings::{Draft, Gain, words};
use crate::system;
use crate::traces::Cost;

/// The program's own threads have to outnumber the CPUs by this much: a few more cost nothing.
const OVERSUBSCRIBED: f64 = 3.0;
/// It has the machine to itself if it uses this much of it.
const WHOLE_MACHINE: f64 = 0.8;
/// Less time in the queue than this, for each unit on a CPU, is what waking up takes.
const LEAST_QUEUED: f64 = 0.3;

pub fn find<'a>(evidence: &Evidence<'_, 'a>) -> Vec<Draft<'a>> {
    let (selection, summary) = (evidence.selection, evidence.summary);
    let (cpu_ns, queued_ns) = (selection.total_ns as f64, selection.queued_ns());
    let Some((draft, _)) =
        evidence.draft_for(evidence.stacks.iter()).filter(|_| queued_ns > LEAST_QUEUED * cpu_ns)
    else {
        return Vec::new();
    };
    let (cpus, used) = (f64::from(summary.run.cpus.max(1)), summary.cores_used());
    let wanted = (cpu_ns + queued_ns) / summary.wall_ns.max(1) as f64;
    let ns =
        evidence.span_ns * (queued_ns / (cpu_ns + queued_ns)).min(queued_ns / summary.wall_ns.max(1) as f64);
    let facts = [format!(
        "Threads waited {} for a CPU and ran for {}: they wanted {wanted:.1} CPUs, and got {used:.1} of {cpus}.",
        words::seconds(queued_ns),
        words::seconds(cpu_ns)
    )];
    if wanted >= OVERSUBSCRIBED * cpus && used >= WHOLE_MACHINE * cpus {
        // Fewer threads save only the switching and the refilling of caches, which is not measured.
        let draft = Draft { cost: Cost { ns, saved_ns: 0.0 }, gain: Gain::Unknown, ..draft };
        let advice = format!("Use about {cpus} busy threads here, fed from a queue, or run it on more CPUs.");
        return vec![draft.saying("runs in far more threads than there are CPUs", facts, advice)];
    }
    let saved_ns = ns.min(evidence.span_ns * (1.0 - used / cpus));
    let advice = "Something else has the CPUs, or a limit keeps it from them. Look at `top`, the cgroup's cpu.max and `taskset -p`.";
    // No line of the program is to blame.
    let draft = Draft { place: None, cost: Cost { ns: saved_ns, saved_ns }, ..draft }.saying(
        "is ready to run, but waits for a CPU",
        facts,
        advice,
    );
    // The CPU time that whyslow takes would be the program's without it.
    let ours = used.max(system::cpus_with_recorder(selection));
    Vec::from_iter((ours < WHOLE_MACHINE * cpus).then_some(draft))
}
