//! Many small system calls.

use rustc_hash::FxHashSet;
use whyslow_profile::NEAR_KERNEL_NAME;

use crate::findings::evidence::{Evidence, Stack, heaviest};
use crate::findings::{Draft, words};

/// Time in these belongs to other causes, or is not a call at all.
const NOT_OURS: [&str; 17] = [
    "page fault",
    "unknown work",
    "interrupts and other work",
    "futex",
    "sched_yield",
    "mmap",
    "mmap_pgoff",
    "munmap",
    "mremap",
    "brk",
    "madvise",
    "fsync",
    "fdatasync",
    "exit",
    "exit_group",
    "execve",
    "clone",
];
const ENTRY_AND_EXIT: &str = "system call entry and exit";
/// A call that takes longer is doing real work.
const SMALL_CALL_NS: f64 = 20_000.0;
/// Getting into the kernel and out again takes at least this much of a small call.
const LEAST_CROSSING: f64 = 0.01;
/// The user time around even the barest call, and of each further instruction.
const LEAST_USER_NS: f64 = 50.0;
const NS_PER_INSTRUCTION: f64 = 0.3;

/// Whether the kernel is copying to or from the program, which fewer calls would not save.
fn moves_bytes(evidence: &Evidence, stack: &Stack) -> bool {
    let selection = evidence.selection;
    let frames = selection.locations(stack.id).flatten().filter(|frame| selection.is_kernel(frame.function));
    let mut names = frames.map(|frame| &selection.function(frame.function).name);
    names.any(|name| name.contains("copy_") && (name.contains("_iter") || name.contains("_user")))
}

pub fn find<'a>(evidence: &Evidence<'_, 'a>) -> Vec<Draft<'a>> {
    let calls =
        evidence.stacks.iter().filter(|stack| stack.entry.is_some_and(|entry| !NOT_OURS.contains(&entry)));
    let wrappers: FxHashSet<_> = calls
        .clone()
        .filter_map(|stack| stack.function.filter(|function| evidence.selection.is_system(*function)))
        .collect();
    let is_wrapper = |stack: &&Stack| {
        stack.entry.is_none()
            && stack.function.is_some_and(|function| {
                wrappers.contains(&function) || evidence.selection.function(function).name == NEAR_KERNEL_NAME
            })
    };
    let all = calls.clone().chain(evidence.stacks.iter().filter(is_wrapper));
    let Some((draft, share)) = evidence.draft_for(all.clone()) else { return Vec::new() };
    let own = all.filter(|stack| stack.place == draft.place);
    let ns_of = |wanted: &dyn Fn(&Stack) -> bool| -> f64 {
        own.clone().filter(|stack| wanted(stack)).map(|stack| stack.ns).sum()
    };
    let own_ns = ns_of(&|_| true);
    let crossing_ns = ns_of(&|stack| stack.entry.is_none_or(|entry| entry == ENTRY_AND_EXIT));
    let is_bulk = ns_of(&|stack| moves_bytes(evidence, stack)) > own_ns / 2.0;
    if is_bulk || crossing_ns < LEAST_CROSSING * own_ns && !wrappers.is_empty() {
        return Vec::new();
    }
    let function = draft.place.as_ref().map(|place| place.function);
    let named = calls.clone().filter(|stack| stack.entry != Some(ENTRY_AND_EXIT));
    let from_function =
        named.clone().filter(|stack| stack.place.as_ref().map(|place| place.function) == function);
    let weigh = |stack: &Stack<'a>| Some((stack.entry?, stack.ns));
    let name = heaviest(from_function.filter_map(weigh)).map(|(name, _)| name);
    let named_ns: f64 = named.filter(|stack| stack.entry == name).map(|stack| stack.ns).sum();

    let (instructions, count) = evidence.selection.bursts().fold((0.0, 0.0), |sums, burst| {
        (sums.0 + burst.instructions as f64, sums.1 + f64::from(burst.system_calls))
    });
    let between = (count > 0.0).then(|| instructions / count);
    let kernel_ns: f64 = calls.map(|stack| stack.ns).sum();
    // A trace that never meets a call would hide those of other phases.
    let user_ns = LEAST_USER_NS + NS_PER_INSTRUCTION * between.unwrap_or(0.0).min(10_000.0);
    if user_ns * kernel_ns / (evidence.summary.user_ns as f64).max(1.0) > SMALL_CALL_NS {
        return Vec::new();
    }
    let facts = [
        Some(format!(
            "The kernel spent {} in system calls{}.",
            words::seconds(kernel_ns),
            name.map(|name| format!(", {} of it in {name}", words::seconds(named_ns))).unwrap_or_default()
        )),
        between
            .filter(|between| *between < 1e5)
            .map(|between| format!("The traces met a call every {between:.0} instructions.")),
    ];
    let what =
        format!("makes many small system calls{}", name.map(|name| format!(" ({name})")).unwrap_or_default());
    let name = name.unwrap_or_default();
    let advice = match name {
        _ if name.contains("poll") || name.contains("select") => {
            "It wakes up for each small piece of work. Handle more with each turn: batch or pipeline the requests."
        }
        _ if name.contains("send") || name.contains("recv") => {
            "Move more with each call: buffer small messages, and where each request waits for its answer, batch or pipeline them."
        }
        _ if name.contains("write") => {
            "Gather the output and write it in large pieces (fwrite, BufWriter, bufio.Writer, writev), and do not flush after each line."
        }
        _ if name.contains("read") => {
            "Read large pieces into a buffer (fread, BufReader, bufio.Reader), or map the file."
        }
        _ => "Make fewer calls: keep their results, keep files open, or do more with each.",
    };
    vec![draft.saying(what, facts.into_iter().flatten(), advice).pooled(share)]
}
