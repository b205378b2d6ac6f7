//! Kernel time by what entered the kernel, and from where.

use rustc_hash::FxHashMap;
use whyslow_profile::{Frame, FunctionId, StackId};

use crate::{Place, Selection, heaviest_first, share, stacks};

/// What the kernel, or our stand-in frame, calls the code of system call NAME.
const SYSCALL_PREFIXES: [&str; 6] = ["sys_", "__x64_sys_", "__arm64_sys_", "__do_sys_", "__se_sys_", "ksys_"];
/// These call a system call's code, which may have jumped on and left no frame of its own.
const SYSCALL_DISPATCHERS: [&str; 3] = ["do_syscall_64", "x64_sys_call", "invoke_syscall"];
const FAULT_HANDLERS: [&str; 5] =
    ["page_fault", "asm_exc_page_fault", "exc_page_fault", "do_page_fault", "do_mem_abort"];

/// What entered the kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum KernelEntry<'a> {
    SystemCall(&'a str),
    /// The way into a system call and out again.
    Crossing,
    PageFault,
    Interrupt,
    /// No stack shows it.
    Unknown,
}

#[derive(Clone, Debug, PartialEq)]
pub struct KernelRow<'a> {
    pub entry: KernelEntry<'a>,
    pub caller: Option<Place<'a>>,
    pub share: f64,
}

impl<'a> KernelEntry<'a> {
    pub fn name(self) -> &'a str {
        match self {
            Self::SystemCall(name) => name,
            Self::Crossing => "system call entry and exit",
            Self::PageFault => "page fault",
            Self::Interrupt => "interrupts and other work",
            Self::Unknown => "unknown work",
        }
    }

    pub(crate) fn is_any_of(self, calls: &[&str]) -> bool {
        matches!(self, Self::SystemCall(name) if calls.contains(&name))
    }

    pub(crate) fn is_sync(self) -> bool {
        self.is_any_of(&["fsync", "fdatasync"])
    }

    pub(crate) fn is_mapping(self) -> bool {
        self.is_any_of(&["mmap", "mmap_pgoff", "munmap", "mremap", "brk", "madvise"])
    }
}

/// What entered the kernel, if a function's name tells.
fn named<'a>(function: &&'a str) -> Option<KernelEntry<'a>> {
    let call = || {
        SYSCALL_PREFIXES.iter().find_map(|prefix| function.strip_prefix(prefix)).map(KernelEntry::SystemCall)
    };
    FAULT_HANDLERS.contains(function).then_some(KernelEntry::PageFault).or_else(call)
}

/// `frames` are kernel functions, outermost first.
fn entry<'a>(frames: &[&'a str]) -> KernelEntry<'a> {
    let dispatched = || {
        frames.iter().rposition(|frame| SYSCALL_DISPATCHERS.contains(frame)).map(|last| frames.get(last + 1))
    };
    let is_syscall =
        || frames.iter().any(|frame| frame.starts_with("entry_SYS") || frame.starts_with("el0_svc"));
    match frames.iter().find_map(named).ok_or_else(dispatched) {
        Ok(entry) => entry,
        Err(Some(Some(handler))) => KernelEntry::SystemCall(handler),
        Err(_) if is_syscall() => KernelEntry::Crossing,
        // A recording without callers, or without names, does not show the way in.
        Err(_) if frames.len() == 1 || frames[0].contains("+0x") => KernelEntry::Unknown,
        Err(_) => KernelEntry::Interrupt,
    }
}

/// What entered the kernel, if the stack is in it.
pub(crate) fn entry_of<'a>(selection: &Selection<'a>, stack: StackId) -> Option<KernelEntry<'a>> {
    let name = |function: FunctionId| selection.function(function).name.as_str();
    let describe = |frames: &[Frame]| {
        let in_kernel = frames.last().map(|frame| frame.function).filter(|id| selection.is_kernel(*id));
        in_kernel.map(|id| named(&name(id)).map(|_| id))
    };
    let join =
        |_, here: Option<Option<FunctionId>>, outer: Option<FunctionId>| here.and_then(|here| outer.or(here));
    let entries =
        selection.shared.kernel_entries.get_or_init(|| stacks::fold(selection.profile, describe, join));
    if let Some(function) = entries[stack as usize] {
        return named(&name(function));
    }
    let functions = selection.compiled(stack).take_while(|function| selection.is_kernel(*function));
    let mut names: Vec<_> = functions.map(name).collect();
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
    let check = |frames: &str, expected: &str| {
        assert_eq!(entry(&frames.split(' ').collect::<Vec<_>>()).name(), expected)
    };
    check("sys_read [kernel]", "read");
    check("entry_SYSCALL_64 do_syscall_64 ksys_read vfs_read asm_exc_page_fault", "read");
    check("el0t_64_sync el0_svc invoke_syscall __arm64_sys_futex", "futex");
    check("entry_SYSCALL_64 do_syscall_64 do_mkdirat vfs_mkdir", "do_mkdirat");
    check("entry_SYSCALL_64 do_syscall_64", "system call entry and exit");
    check("asm_exc_page_fault handle_mm_fault", "page fault");
    check("[kernel]", "unknown work");
}
