//! The critical sections of x86-64 code: the instructions that run only between taking a lock and letting it go.
//!
//! Few locks record who has them, but the code shows where one is held. Taking and releasing are calls of a runtime's
//! functions, or of wrappers that do one without the other. Where the fast path is inlined, only the slow path is a call, and
//! the lock changes hands at the atomic instruction before that.

use std::ops::Range;
use std::rc::Rc;

use iced_x86::{FlowControl, Instruction, Mnemonic, OpKind, Register};
use rustc_hash::FxHashMap;
use whyslow_isa::x86;

use crate::Resolver;
use crate::types::Callee;

const MOST_INSTRUCTIONS: usize = 30_000;
/// A wrapper is no larger, and no more deeply nested.
const WRAPPER_BYTES: u64 = 2048;
const WRAPPER_DEPTH: u32 = 2;
/// How many instructions an argument, or the atomic before a slow path, is searched for in.
const NEAR: usize = 24;

/// What tells one lock from another, as far as the code shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockKey {
    Global(u64),
    /// At this offset from some pointer.
    Field(u64),
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CriticalSection {
    /// Of the instruction that takes the lock.
    pub acquired_at: u64,
    pub key: LockKey,
    /// It is a condition, a semaphore or a channel that the same code gives back, and so is used as a lock.
    pub is_signalled: bool,
    /// The address that was asked about is in the call that takes it.
    pub is_acquiring: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Action {
    Lock,
    Unlock,
    Wait,
    Notify,
    Send,
    Receive,
}

#[derive(Clone, Copy, PartialEq)]
enum Effect {
    Does(Action),
    /// It is the slow path of an inlined action.
    Finishes(Action),
    NeverReturns,
    /// It runs deferred calls, which may release anything.
    Defers,
}

/// The ends of the functions' names.
const EFFECTS: [(Effect, &str); 10] = [
    (
        Effect::Does(Action::Lock),
        "pthread_mutex_lock pthread_mutex_timedlock pthread_mutex_clocklock pthread_rwlock_wrlock pthread_rwlock_rdlock mtx_lock \
        sync.(*Mutex).Lock sync.(*RWMutex).Lock sync.(*RWMutex).RLock",
    ),
    (
        Effect::Does(Action::Unlock),
        "pthread_mutex_unlock pthread_rwlock_unlock mtx_unlock sync.(*Mutex).Unlock sync.(*RWMutex).Unlock sync.(*RWMutex).RUnlock",
    ),
    (
        Effect::Finishes(Action::Lock),
        "Mutex::lock_contended RwLock::read_contended RwLock::write_contended RawMutex::lock_slow RawRwLock::lock_shared_slow \
        RawRwLock::lock_exclusive_slow sync.(*Mutex).lockSlow sync.runtime_SemacquireRWMutexR sync.runtime_SemacquireMutex",
    ),
    (
        Effect::Finishes(Action::Unlock),
        "Mutex::wake RwLock::wake_writer_or_readers RawMutex::unlock_slow RawRwLock::unlock_shared_slow \
        RawRwLock::unlock_exclusive_slow sync.(*Mutex).unlockSlow sync.(*RWMutex).rUnlockSlow",
    ),
    (
        Effect::Does(Action::Wait),
        "pthread_cond_wait pthread_cond_timedwait pthread_cond_clockwait cnd_wait sem_wait condition_variable::wait Condvar::wait \
        Condvar::wait_timeout Condvar::wait_until_internal sync.(*Cond).Wait",
    ),
    (
        Effect::Does(Action::Notify),
        "pthread_cond_signal pthread_cond_broadcast cnd_signal cnd_broadcast sem_post condition_variable::notify_one \
        condition_variable::notify_all Condvar::notify_one Condvar::notify_all Condvar::notify_one_slow Condvar::notify_all_slow sync.(*Cond).Signal \
        sync.(*Cond).Broadcast sync.runtime_notifyListNotifyOne sync.runtime_notifyListNotifyAll",
    ),
    (Effect::Does(Action::Send), "runtime.chansend1"),
    (Effect::Does(Action::Receive), "runtime.chanrecv1 runtime.chanrecv2"),
    (
        Effect::NeverReturns,
        "abort _Unwind_Resume __cxa_throw __cxa_rethrow __stack_chk_fail __assert_fail ::unwrap_failed ::expect_failed ::handle_alloc_error \
        ::handle_error ::slice_index_fail runtime.gopanic runtime.throw",
    ),
    (Effect::Defers, "runtime.deferreturn"),
];

fn effect_of(name: &str) -> Option<Effect> {
    let name = name.trim_end_matches("@plt").replace(">::", "::");
    let panics = ["core::panicking::", "runtime.panic", "runtime.goPanic", "std::__throw_"]
        .iter()
        .any(|start| name.starts_with(start));
    let is_named = |end: &str| {
        name.strip_suffix(end)
            .is_some_and(|rest| end.starts_with(':') || rest.is_empty() || rest.ends_with([':', '/']))
    };
    let listed = EFFECTS.iter().find(|(_, names)| names.split_whitespace().any(is_named));
    listed.map(|(effect, _)| *effect).or(panics.then_some(Effect::NeverReturns))
}

#[derive(Clone, Copy, PartialEq)]
struct Event {
    /// The instructions at which it happens, and at which a thread may wait for it.
    at: usize,
    call: usize,
    action: Action,
    key: LockKey,
}

impl Event {
    fn ends(&self, acquire: &Event) -> bool {
        use Action::*;
        match (acquire.action, self.action) {
            (Lock, Unlock) => self.may_share_lock(acquire),
            (Wait, Notify) | (Send, Receive) | (Receive, Send) => {
                self.key == acquire.key && self.key != LockKey::Unknown
            }
            _ => false,
        }
    }

    fn may_share_lock(&self, other: &Event) -> bool {
        !matches!((self.key, other.key), (LockKey::Global(a), LockKey::Global(b)) if a != b)
    }
}

#[derive(Default)]
struct Function {
    code: Vec<Instruction>,
    successors: Vec<Vec<usize>>,
    predecessors: Vec<Vec<usize>>,
    events: Vec<Event>,
    defers: bool,
}

/// The instructions that `edges` lead to from `starts`, as far as and with the first on each way that `stops`.
fn reach(
    edges: &[Vec<usize>],
    starts: impl Iterator<Item = usize>,
    stops: impl Fn(usize) -> bool,
) -> Vec<bool> {
    let (mut is_reached, mut ahead) = (vec![false; edges.len()], Vec::from_iter(starts));
    while let Some(index) = ahead.pop() {
        if !std::mem::replace(&mut is_reached[index], true) && !stops(index) {
            ahead.extend(&edges[index]);
        }
    }
    is_reached
}

fn key_of(instruction: &Instruction) -> LockKey {
    match instruction.memory_base() {
        Register::RIP | Register::None => LockKey::Global(instruction.memory_displacement64()),
        Register::RSP => LockKey::Unknown,
        _ => LockKey::Field(instruction.memory_displacement64()),
    }
}

impl Function {
    /// The last instruction before `index`, in order of address, to write `register`.
    fn source(&self, index: usize, register: Register, within: usize) -> Option<usize> {
        let writes = |instruction: &Instruction| {
            instruction.op0_register().full_register() == register
                && !matches!(
                    instruction.mnemonic(),
                    Mnemonic::Cmp | Mnemonic::Test | Mnemonic::Push | Mnemonic::Call
                )
        };
        (index.saturating_sub(within)..index).rfind(|index| writes(&self.code[*index]))
    }

    /// Where what `register` holds at `index` comes from.
    fn key_in(&self, index: usize, register: Register) -> LockKey {
        let Some(index) = self.source(index, register, 16 * NEAR) else { return LockKey::Unknown };
        let source = &self.code[index];
        match (source.mnemonic(), source.op1_kind()) {
            (Mnemonic::Lea | Mnemonic::Mov, OpKind::Memory) => key_of(source),
            (Mnemonic::Mov, OpKind::Register) => self.key_in(index, source.op1_register().full_register()),
            (Mnemonic::Mov, _) => source.try_immediate(1).map_or(LockKey::Unknown, LockKey::Global),
            (Mnemonic::Add, _) => source.try_immediate(1).map_or(LockKey::Unknown, LockKey::Field),
            _ => LockKey::Unknown,
        }
    }

    fn callee(&self, index: usize) -> Option<Callee> {
        let call = &self.code[index];
        let through = if call.op0_kind() == OpKind::Register {
            &self.code[self.source(index, call.op0_register(), usize::MAX)?]
        } else {
            call
        };
        let slot =
            through.is_ip_rel_memory_operand().then(|| Callee::InSlot(through.ip_rel_memory_address()));
        slot.or(x86::branch_target(call).map(Callee::At))
    }

    /// The atomic instructions that last come before a slow path, each with its lock.
    fn fast_paths(&self, call: usize) -> Vec<(usize, LockKey)> {
        let is_atomic = |code: &Instruction| {
            code.has_lock_prefix() || code.mnemonic() == Mnemonic::Xchg && x86::has_memory_operand(code)
        };
        let (mut found, mut front) = (Vec::new(), vec![call]);
        for _ in 0..NEAR {
            front =
                Vec::from_iter(front.iter().flat_map(|index| &self.predecessors[*index]).copied().take(NEAR));
            found.extend(front.extract_if(.., |index| is_atomic(&self.code[*index])));
        }
        let key = |index: usize| match key_of(&self.code[index]) {
            LockKey::Field(0) => self.key_in(index, self.code[index].memory_base()),
            key => key,
        };
        found.into_iter().map(|index| (index, key(index))).collect()
    }

    /// What it leaves to its caller to undo.
    fn unmatched(&self) -> impl Iterator<Item = &Event> {
        let is_matched =
            |event: &Event| self.events.iter().any(|other| other.ends(event) || event.ends(other));
        self.events.iter().filter(move |event| !self.defers && !is_matched(event))
    }

    fn is_held(&self, acquire: &Event, index: usize) -> bool {
        let after = |event: &Event| self.successors[event.at].clone();
        let releases = || self.events.iter().filter(|event| event.ends(acquire));
        let is_release = |index: usize| releases().any(|event| event.at == index);
        let is_after = reach(&self.successors, after(acquire).into_iter(), is_release)[index];
        match acquire.action {
            Action::Lock => {
                let takes = |index: usize| {
                    self.events.iter().any(|event| {
                        event.at == index && event.action == Action::Lock && event.may_share_lock(acquire)
                    })
                };
                let own = releases().filter(|event| event.key == acquire.key);
                is_after && !reach(&self.successors, own.flat_map(after).chain([0]), takes)[index]
            }
            // A thread need not wait, so this cannot be asked of every way there.
            _ => {
                is_after
                    && !is_release(index)
                    && reach(&self.predecessors, releases().map(|event| event.at), |index| {
                        index == acquire.at
                    })[index]
            }
        }
    }
}

pub struct Locks<'r> {
    resolver: &'r Resolver,
    /// By start, and by how deeply wrappers were looked for.
    functions: FxHashMap<(u64, u32), Rc<Function>>,
    effects: FxHashMap<Callee, Option<Effect>>,
}

impl<'r> Locks<'r> {
    pub fn new(resolver: &'r Resolver) -> Self {
        Self { resolver, functions: FxHashMap::default(), effects: FxHashMap::default() }
    }

    /// Those that `address` lies in, or that the call there enters.
    pub fn sections_at(&mut self, address: u64) -> Vec<CriticalSection> {
        let symbol = self
            .resolver
            .symbol(address)
            .filter(|_| self.resolver.binary().arch == whyslow_isa::Arch::X86_64);
        let Some(function) = symbol.map(|symbol| self.function(symbol.range, WRAPPER_DEPTH)) else {
            return Vec::new();
        };
        let Some(index) = function.code.partition_point(|code| code.ip() <= address).checked_sub(1) else {
            return Vec::new();
        };
        let section = |event: &Event| {
            let is_signalled = event.action != Action::Lock;
            (!is_signalled || function.events.iter().any(|other| other.ends(event))).then_some(())?;
            let is_acquiring = index == event.call || index == event.at;
            let acquired_at = function.code[event.at].ip();
            (is_acquiring || function.is_held(event, index)).then_some(CriticalSection {
                acquired_at,
                key: event.key,
                is_signalled,
                is_acquiring,
            })
        };
        let mut sections = Vec::from_iter(function.events.iter().filter_map(section));
        sections.dedup();
        sections
    }

    fn function(&mut self, range: Range<u64>, depth: u32) -> Rc<Function> {
        if let Some(known) = self.functions.get(&(range.start, depth)) {
            return known.clone();
        }
        let function = Rc::new(self.read(range.clone(), depth));
        self.functions.insert((range.start, depth), function.clone());
        function
    }

    fn read(&mut self, range: Range<u64>, depth: u32) -> Function {
        let (resolver, bytes) =
            (self.resolver, self.resolver.binary().bytes(range.clone()).unwrap_or_default());
        let mut function = Function {
            code: x86::decode(range.start, bytes).take(MOST_INSTRUCTIONS).collect(),
            ..Function::default()
        };
        let (count, mut calls) = (function.code.len(), Vec::new());
        function.predecessors = vec![Vec::new(); count];
        for (index, instruction) in function.code.iter().enumerate() {
            let target = x86::branch_target(instruction)
                .and_then(|target| function.code.binary_search_by_key(&target, Instruction::ip).ok());
            let is_call = matches!(instruction.flow_control(), FlowControl::Call | FlowControl::IndirectCall);
            let leaves = is_call || instruction.flow_control() != FlowControl::Next && target.is_none();
            let callee = leaves.then(|| function.callee(index)).flatten();
            let effect = callee.and_then(|callee| {
                *self
                    .effects
                    .entry(callee)
                    .or_insert_with(|| effect_of(&resolver.callee(callee)?.name.display("")))
            });
            calls.extend(callee.map(|callee| (index, callee, effect)));
            let goes_on = x86::flow(instruction).falls_through()
                && effect != Some(Effect::NeverReturns)
                && index + 1 < count;
            let successors =
                Vec::from_iter(goes_on.then_some(index + 1).into_iter().chain(target.filter(|_| !is_call)));
            successors.iter().for_each(|next| function.predecessors[*next].push(index));
            function.successors.push(successors);
        }
        let argument = if resolver.binary().is_go() { Register::RAX } else { Register::RDI };
        for (call, callee, effect) in calls {
            let event = |action, (at, key)| Event { at, call, action, key };
            let events = match effect {
                Some(Effect::Does(action)) => vec![event(action, (call, function.key_in(call, argument)))],
                Some(Effect::Finishes(action)) => {
                    function.fast_paths(call).into_iter().map(|found| event(action, found)).collect()
                }
                Some(effect) => {
                    function.defers |= effect == Effect::Defers;
                    continue;
                }
                None => {
                    let is_small = |range: &Range<u64>| {
                        depth > 0 && (1..WRAPPER_BYTES).contains(&(range.end - range.start))
                    };
                    let Some(range) = resolver.callee(callee).map(|symbol| symbol.range).filter(is_small)
                    else {
                        continue;
                    };
                    let key = |inner: &Event| {
                        if inner.key == LockKey::Unknown {
                            function.key_in(call, argument)
                        } else {
                            inner.key
                        }
                    };
                    self.function(range, depth - 1)
                        .unmatched()
                        .map(|inner| event(inner.action, (call, key(inner))))
                        .collect()
                }
            };
            function.events.extend(events);
        }
        function
    }
}

#[test]
fn a_runtimes_functions_are_known_by_all_their_spellings() {
    let names = [
        "<std::sys::sync::mutex::futex::Mutex>::lock_contended",
        "std::sys::locks::futex_mutex::Mutex::lock_contended",
        "internal/sync.(*Mutex).lockSlow",
    ];
    assert!(names.iter().all(|name| effect_of(name) == Some(Effect::Finishes(Action::Lock))));
    assert!(effect_of("pthread_mutex_unlock@plt") == Some(Effect::Does(Action::Unlock)));
    assert!(["job_abort", "main.(*Mutex).Lock", "my_sem_wait"].iter().all(|name| effect_of(name).is_none()));
}
