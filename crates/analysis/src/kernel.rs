//! Kernel time by what entered the kernel, and from where.

use rustc_hash::FxHashMap;
use whyslow_profile::StackId;

use crate::{Place, Selection, heaviest_first, share};

/// What the kernel, or our stand-in frame, calls the code of system call NAME.
const SYSCALL_PREFIXES: [&str; 6] = ["sys_", "__x64_sys_", "__arm64_sys_", "__do_sys_", "__se_sys_", "ksys_"];
/// These call a system call's code, which may have jumped on and left no frame of its own.
const SYSCALL_DISPATCHERS: [&str; 3] = ["do_syscall_64", "x64_sys_call", "invoke_syscall"];
const FAULT_HANDLERS: [&str; 5] =
    ["page_fault", "asm_exc_page_fault", "exc_page_fault", "do_page_fault", "do_mem_abort"];

#[derive(Clone, Debug, PartialEq)]
pub struct KernelRow<'a> {
    /// A system call's name, `page fault`, or the like.
    pub entry: &'a str,
    pub caller: Option<Place<'a>>,
    pub share: f64,
}

impl KernelRow<'_> {
    /// The entry where no stack shows one.
    pub const UNKNOWN: &'static str = "unknown work";
}

/// `frames` are kernel functions, outermost first.
fn entry<'a>(frames: &[&'a str]) -> &'a str {
    let named = |frame: &&'a str| match FAULT_HANDLERS.contains(frame) {
        true => Some("page fault"),
        false => SYSCALL_PREFIXES.iter().find_map(|prefix| frame.strip_prefix(prefix)),
    };
    let dispatched = || {
        frames.iter().rposition(|frame| SYSCALL_DISPATCHERS.contains(frame)).map(|last| frames.get(last + 1))
    };
    let is_syscall =
        || frames.iter().any(|frame| frame.starts_with("entry_SYS") || frame.starts_with("el0_svc"));
    match frames.iter().find_map(named).ok_or_else(dispatched) {
        Ok(name) => name,
        Err(Some(Some(handler))) => handler,
        Err(_) if is_syscall() => "system call entry and exit",
        // A recording without callers, or without names, does not show the way in.
        Err(_) if frames.len() == 1 || frames[0].contains("+0x") => KernelRow::UNKNOWN,
        Err(_) => "interrupts and other work",
    }
}

/// What entered the kernel, if the stack is in it.
pub(crate) fn entry_of<'a>(selection: &Selection<'a>, stack: StackId) -> Option<&'a str> {
    let functions = selection.compiled(stack).take_while(|function| selection.is_kernel(*function));
    let mut names: Vec<_> = functions.map(|function| selection.function(function).name.as_str()).collect();
    names.reverse();
    (!names.is_empty()).then(|| entry(&names))
}

pub(crate) fn kernel_time<'a>(selection: &Selection<'a>) -> Vec<KernelRow<'a>> {
    let mut weights = FxHashMap::default();
    for &((stack, _), weight_ns) in &selection.stacks {
        if let Some(entry) = entry_of(selection, stack) {
            *weights.entry((entry, selection.own_place(stack))).or_default() += weight_ns;
        }
    }
    heaviest_first(weights)
        .into_iter()
        .map(|((entry, caller), weight_ns)| KernelRow {
            entry,
            caller,
            share: share(weight_ns, selection.total_ns),
        })
        .collect()
}

#[test]
fn the_way_into_the_kernel_is_named() {
    let check =
        |frames: &str, expected: &str| assert_eq!(entry(&frames.split(' ').collect::<Vec<_>>()), expected);
    check("sys_read [kernel]", "read");
    check("entry_SYSCALL_64 do_syscall_64 ksys_read vfs_read asm_exc_page_fault", "read");
    check("el0t_64_sync el0_svc invoke_syscall __arm64_sys_futex", "futex");
    check("entry_SYSCALL_64 do_syscall_64 do_mkdirat vfs_mkdir", "do_mkdirat");
    check("entry_SYSCALL_64 do_syscall_64", "system call entry and exit");
    check("asm_exc_page_fault handle_mm_fault", "page fault");
    check("[kernel]", "unknown work");
}
