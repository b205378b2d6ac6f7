//! Many small system calls.

use rustc_hash::FxHashSet;
use whyslow_profile::NEAR_KERNEL_NAME;

use crate::KernelEntry;
use crate::account::Row;
use crate::diagnose::prelude::*;
use crate::libraries::is_listed;
use crate::weights::heaviest;

/// Time in these belongs to other causes.
const NOT_OURS: [&str; 6] = ["futex", "sched_yield", "exit", "exit_group", "execve", "clone"];
/// A call that takes longer is doing real work.
const SMALL_CALL_NS: f64 = 20_000.0;
/// Getting into the kernel and out again takes at least this much of a small call.
const LEAST_CROSSING: f64 = 0.01;
/// The user time around even the barest call, and of each further instruction.
const LEAST_USER_NS: f64 = 50.0;
const NS_PER_INSTRUCTION: f64 = 0.3;
/// So many of the heaviest stacks tell the kind of descriptor.
const TRIED_STACKS: usize = 64;

fn is_call(row: &Row) -> bool {
    row.entry().is_some_and(|entry| {
        matches!(entry, KernelEntry::SystemCall(_) | KernelEntry::Crossing)
            && !(entry.is_any_of(&NOT_OURS) || entry.is_mapping() || entry.is_sync())
    })
}

/// Whether the kernel is copying to or from the program, which fewer calls would not save.
fn moves_bytes(evidence: &Evidence, row: &Row) -> bool {
    let selection = evidence.selection;
    let frames = selection.locations(row.stack).flatten().filter(|frame| selection.is_kernel(frame.function));
    let mut names = frames.map(|frame| &selection.function(frame.function).name);
    names.any(|name| name.contains("copy_") && (name.contains("_iter") || name.contains("_user")))
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Descriptor {
    Socket,
    /// Or a pipe or a terminal: anything that a standard library's buffered streams are for.
    File,
}

/// From the kernel's or a library's functions under the calls, or from what the same line was seen to wait for.
fn descriptor(evidence: &Evidence, cost: &Cost) -> Option<Descriptor> {
    const SOCKETS: [&str; 7] =
        ["sock_*", "tcp_*", "udp_*", "unix_stream_*", "net.(*conn)*", "<std::net::*", "<&std::net::*"];
    const FILES: [&str; 8] = [
        "pipe_*",
        "anon_pipe_*",
        "tty_*",
        "generic_perform_write",
        "filemap_*",
        "_IO_*",
        "os.(*File)*",
        "<std::fs::*",
    ];
    let selection = evidence.selection;
    let of_stack = |row: &Row| {
        let frames = selection.locations(row.stack).flatten().take_while(|frame| !selection.is_own(frame));
        frames.map(|frame| &selection.function(frame.function).name).find_map(|name| {
            let kinds = [(Descriptor::Socket, &SOCKETS[..]), (Descriptor::File, &FILES)];
            kinds.into_iter().find_map(|(kind, names)| is_listed(names, name).then_some(kind))
        })
    };
    let seen = cost
        .pieces()
        .iter()
        .take(TRIED_STACKS)
        .filter_map(|piece| Some((of_stack(piece.row)?, piece.wall_ns)));
    let line = cost.pieces().first().and_then(|piece| selection.own_line(piece.row.stack));
    let waits = evidence.all_rows().filter_map(|row| {
        let reason = &row.wait().filter(|_| selection.own_line(row.stack) == line)?.reason;
        let kind = if reason.ends_with("a socket") { Descriptor::Socket } else { Descriptor::File };
        (reason.starts_with("input") || reason.starts_with("output")).then_some((kind, row.time.wall_ns))
    });
    heaviest(seen).or_else(|| heaviest(waits)).map(|(kind, _)| kind)
}

fn advice(call: &str, descriptor: Option<Descriptor>, language: Language) -> String {
    let (reader, writer) = match language {
        Language::Rust => (" (BufReader)", " (BufWriter)"),
        Language::Go => (" (bufio.Reader)", " (bufio.Writer)"),
        Language::Managed("Python") => {
            (" (open it with buffering)", " (open it with buffering, and leave out -u)")
        }
        Language::Managed("Java") => (" (BufferedInputStream)", " (BufferedOutputStream)"),
        Language::Cpp if descriptor == Some(Descriptor::File) => {
            (" (std::ifstream)", " (std::ofstream, with '\\n' for std::endl)")
        }
        Language::C if descriptor == Some(Descriptor::File) => (" (fread)", " (fwrite)"),
        _ => ("", ""),
    };
    let has = |parts: [&str; 2]| parts.iter().any(|part| call.contains(part));
    if has(["poll", "select"]) {
        "It wakes up for each small piece of work. Handle more with each turn: batch or pipeline the requests.".into()
    } else if has(["send", "recv"]) || has(["read", "write"]) && descriptor == Some(Descriptor::Socket) {
        "Move more through the socket with each call: gather small messages, and where each request waits for its answer, batch or pipeline them.".into()
    } else if call.contains("write") {
        format!(
            "Gather the output in a buffer{writer} and write it in large pieces, and do not flush after each line."
        )
    } else if call.contains("read") {
        format!("Read large pieces into a buffer{reader}.")
    } else {
        "Make fewer calls: keep their results, keep files open, or do more with each.".into()
    }
}

pub fn find<'e, 'a>(evidence: &Evidence<'e, 'a>) -> Vec<Draft<'e, 'a>> {
    let selection = evidence.selection;
    let callers = evidence.all_rows().filter(|row| is_call(row)).filter_map(|row| row.function);
    let wrappers: FxHashSet<_> = callers.filter(|function| selection.is_system(*function)).collect();
    let is_wrapper = |row: &Row| {
        row.is_user()
            && row.function.is_some_and(|function| {
                wrappers.contains(&function) || selection.function(function).name == NEAR_KERNEL_NAME
            })
    };
    let (instructions, count) = evidence.selection.bursts().fold((0.0, 0.0), |sums, burst| {
        (sums.0 + burst.instructions as f64, sums.1 + f64::from(burst.system_calls))
    });
    let between = (count > 0.0).then(|| instructions / count);
    // A trace that never meets a call would hide those of other phases.
    let user_ns = LEAST_USER_NS + NS_PER_INSTRUCTION * between.unwrap_or(0.0).min(10_000.0);
    if user_ns * evidence.thread_ns(is_call) / (evidence.summary.user_ns as f64).max(1.0) > SMALL_CALL_NS {
        return Vec::new();
    }
    let draft = |cost: Cost<'e, 'a>| {
        let ns = cost.thread_ns(|_| true);
        let crossing_ns =
            cost.thread_ns(|row| row.entry().is_none_or(|entry| entry == KernelEntry::Crossing));
        let is_bulk = cost.thread_ns(|row| moves_bytes(evidence, row)) > ns / 2.0;
        if is_bulk || crossing_ns < LEAST_CROSSING * ns && !wrappers.is_empty() {
            return None;
        }
        let entries = cost.pieces().iter().filter_map(|piece| Some((piece.row.entry()?, piece.thread_ns)));
        let name = heaviest(entries.filter(|(entry, _)| *entry != KernelEntry::Crossing))
            .map(|(entry, _)| entry.name());
        let (kernel_ns, named_ns) =
            (cost.thread_ns(is_call), cost.thread_ns(|row| row.entry().map(KernelEntry::name) == name));
        let facts = [
            Some(format!(
                "The kernel spent {} in system calls{}.",
                words::seconds(kernel_ns),
                name.map(|name| format!(", {} of it in {name}", words::seconds(named_ns)))
                    .unwrap_or_default()
            )),
            between
                .filter(|between| *between < 1e5)
                .map(|between| format!("The traces met a call every {between:.0} instructions.")),
        ];
        let what = format!(
            "makes many small system calls{}",
            name.map(|name| format!(" ({name})")).unwrap_or_default()
        );
        let advice =
            advice(name.unwrap_or_default(), descriptor(evidence, &cost), evidence.build(&cost).language);
        Some(cost.explain(Gain::Work, what, facts, advice))
    };
    evidence.rows(|row| is_call(row) || is_wrapper(row)).into_iter().filter_map(draft).collect()
}
