//! Finds, and remembers, the unwind rule for each address of one binary.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use object::Object;
use rustc_hash::FxHashMap;
use whyslow_isa::{Arch, Flow, call_before, decode};

use super::rule::{Cfa, Rule, Saved};
use super::{Cfi, CodeAddress, Convention, aarch64, convention, simulation, x86_64};
use crate::go::{GoFunction, GoTable};
use crate::{Binary, SearchPath};

/// Entry code is a few instructions of assembly, often with no unwind tables.
const ENTRY_CODE_BYTES: u64 = 96;

/// A rule, and the address at which its function starts.
type Found = Option<(Rc<Rule>, u64)>;
/// An address in a function that the frame pointers pass over, if there is one, and that function's start.
type Skipped = Option<(u64, u64)>;

pub struct UnwindTables {
    binary: Arc<Binary>,
    cfi: Cfi,
    go: Option<GoTable>,
    plt: Vec<Range<u64>>,
    rules: RefCell<FxHashMap<CodeAddress, Found>>,
    simulated: RefCell<FxHashMap<CodeAddress, Option<Rc<Rule>>>>,
    fixed_frames: RefCell<FxHashMap<u64, Option<u64>>>,
    /// By the start of a Go function and that of the function that was called on the way to it.
    skipped: RefCell<FxHashMap<(u64, u64), Option<Skipped>>>,
}

impl UnwindTables {
    pub fn new(binary: Arc<Binary>, search: &SearchPath) -> Self {
        let (cfi, go, plt) =
            (Cfi::with_debug_files(&binary, search), GoTable::find(&binary), binary.plt_ranges());
        Self {
            binary,
            cfi,
            go,
            plt,
            rules: RefCell::default(),
            simulated: RefCell::default(),
            fixed_frames: RefCell::default(),
            skipped: RefCell::default(),
        }
    }

    pub fn binary(&self) -> &Arc<Binary> {
        &self.binary
    }

    pub fn go_function_name(&self, address: u64) -> Option<String> {
        self.go.as_ref()?.function_at(address)?.name()
    }

    /// It goes through them in order, and the runtime's come early.
    pub fn go_function_named(&self, name: &str) -> Option<Range<u64>> {
        let mut all = self.go.as_ref()?.functions();
        all.find(|function| function.name().is_some_and(|known| known == name)).map(|function| function.range)
    }

    /// The address and flow of each instruction of the function that holds `address`.
    pub fn function_flows(&self, address: u64) -> Option<Vec<(u64, Flow)>> {
        let range = self.cfi.function_range(&self.binary, address)?;
        let code = decode(self.binary.arch, range.start, self.binary.bytes(range)?);
        Some(code.iter().map(|instruction| (instruction.address, instruction.flow())).collect())
    }

    pub(super) fn rule(&self, address: CodeAddress) -> Found {
        let find = || self.find_rule(address).map(|(rule, function)| (Rc::new(rule), function));
        self.rules.borrow_mut().entry(address).or_insert_with(find).clone()
    }

    /// For code that has no `rule`.
    pub(super) fn simulated_rule(&self, address: CodeAddress) -> Option<Rc<Rule>> {
        let simulate = || simulation::rule(&self.binary, address).map(Rc::new);
        (self.binary.arch == Arch::X86_64)
            .then(|| self.simulated.borrow_mut().entry(address).or_insert_with(simulate).clone())?
    }

    pub(super) fn is_plt(&self, address: u64) -> bool {
        self.plt.iter().any(|range| range.contains(&address))
    }

    /// `return_address` and any target are process addresses.
    pub(super) fn call_before(&self, return_address: u64, bias: u64) -> Option<Flow> {
        let end = return_address.wrapping_sub(bias);
        call_before(self.binary.arch, return_address, self.binary.bytes(end.checked_sub(8)?..end)?)
    }

    /// What lies between the Go code at `address` and the return address in the current frame record. `None` if unknown.
    pub(super) fn skipped_go_caller(&self, address: CodeAddress, return_address: u64) -> Option<Skipped> {
        let table = self.go.as_ref().filter(|_| self.binary.arch == Arch::X86_64)?;
        let callee = table.function_at(address.for_lookup())?;
        if matches!(address, CodeAddress::Return(_)) && callee.frame_size(address.for_lookup())? > 0 {
            return Some(None);
        }
        let Flow::Call(target) = self.call_before(return_address, 0)? else { return None };
        let start = callee.range.start;
        if target == start {
            return Some(None);
        }
        let search = || {
            let code = decode(
                self.binary.arch,
                target,
                self.binary.bytes(target..table.function_at(target)?.range.end)?,
            );
            let calls: Vec<_> = code.iter().filter(|call| call.flow() == Flow::Call(start)).collect();
            match calls[..] {
                [] => code.iter().any(|jump| jump.flow() == Flow::Jump(start)).then_some(None),
                [only] => Some(Some((only.address, target))),
                _ => Some(Some((target, target))),
            }
        };
        *self.skipped.borrow_mut().entry((start, target)).or_insert_with(search)
    }

    fn find_rule(&self, address: CodeAddress) -> Option<(Rule, u64)> {
        let (arch, lookup) = (self.binary.arch, address.for_lookup());
        if let Some(rule) = signal_return(&self.binary, address.raw()) {
            return Some((rule, address.raw()));
        }
        if let Some(function) = self.go.as_ref().and_then(|table| table.function_at(lookup)) {
            return Some((go_rule(arch, &function, address), function.range.start));
        }
        if let Some((mut rule, range)) = self.cfi.rule(&self.binary, lookup) {
            let function = range.start;
            if let Rule::Frame(frame) = &mut rule
                && arch == Arch::X86_64
                && matches!(frame.cfa, Cfa::Register { number, .. } if number == convention(arch).fp)
            {
                let measure = || x86_64::fixed_frame_size(self.binary.bytes(range)?);
                frame.fp_above_sp = *self.fixed_frames.borrow_mut().entry(function).or_insert_with(measure);
            }
            return Some((rule, function));
        }
        // lld writes no unwind tables for its stubs.
        if let Some(plt) = self.plt.iter().find(|range| range.contains(&lookup)) {
            let pushed = match arch {
                Arch::X86_64 => {
                    x86_64::pushed_in_plt(self.binary.bytes(plt.clone())?, (lookup - plt.start) as usize)
                }
                Arch::Aarch64 => 0,
            };
            return Some((Rule::after_pushing(arch, pushed), lookup & !15));
        }
        let entry = self.binary.elf.entry();
        (entry != 0 && lookup.wrapping_sub(entry) < ENTRY_CODE_BYTES).then_some((Rule::Root, entry))
    }
}

fn go_rule(arch: Arch, function: &GoFunction, address: CodeAddress) -> Rule {
    let &Convention { sp, fp, pc, link, .. } = convention(arch);
    // These give up the goroutine, which may then run on another thread.
    let starts_scheduler =
        || matches!(function.name().as_deref(), Some("runtime.mcall" | "runtime.morestack"));
    if function.is_top_frame() || function.switches_stacks() && starts_scheduler() {
        return Rule::Root;
    }
    if function.switches_stacks() {
        return if arch == Arch::X86_64 { Rule::GoSwitch } else { Rule::Lost };
    }
    match (function.frame_size(address.for_lookup()), link) {
        (None, _) => Rule::Lost,
        // Go keeps the link register at the bottom of the frame.
        (Some(size @ 1..), Some(link)) => {
            Rule::Frame(Rule::simple(sp, size, vec![(link, Saved::AtOffset(-size))], link))
        }
        (Some(size @ 1..), None) => {
            let saved_fp = match address {
                CodeAddress::Exact(_) => Saved::InOwnRecord(-16),
                CodeAddress::Return(_) => Saved::AtOffset(-16),
            };
            Rule::Frame(Rule::simple(sp, size + 8, vec![(fp, saved_fp), (pc, Saved::AtOffset(-8))], pc))
        }
        (Some(size), _) => Rule::after_pushing(arch, size),
    }
}

fn signal_return(binary: &Binary, address: u64) -> Option<Rule> {
    let code = binary.bytes_from(address)?;
    match binary.arch {
        Arch::X86_64 => x86_64::signal_return(code),
        Arch::Aarch64 => aarch64::signal_return(code),
    }
}

/// Whether the code at `address` is what a signal handler returns to.
pub fn is_signal_return(binary: &Binary, address: u64) -> bool {
    signal_return(binary, address).is_some()
}
