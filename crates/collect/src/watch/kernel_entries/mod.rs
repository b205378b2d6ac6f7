//! Finds out through which system call or page fault a thread is in the kernel, where only user code may be sampled.
//!
//! A *probe* arms, at a random moment, events that each fire once: at the start and the end of a page fault, and on
//! breakpoints before and after one system call instruction. If an end comes first, the thread was in there at that
//! moment. The first timer tick in user code disarms them all. None of this stops or signals the thread.

mod sites;

use std::ops::RangeInclusive;

use rustc_hash::FxHashMap;
use sites::{Sites, Watch};
use whyslow_formats::perf::{self, Attr, Body, Decoder, Record};
use whyslow_isa::Arch;
use whyslow_symbols::unwind::{Registers, StackCopy};
use whyslow_sys::perf::{Event, Ring, Trigger};
use whyslow_sys::regs::SYSCALL_INSTRUCTION;
use whyslow_sys::{Pid, clock, memory, procfs};

use super::syscalls;
use crate::MILLISECOND_NS;
use crate::stacks::{Recorder, Walk};

/// How long a probe stays armed: armed breakpoints slow some processors' loops, but a longer wait finds more sites.
const MEASURING_NS: u64 = 400_000;
const SEARCHING_NS: u64 = 2 * MILLISECOND_NS;
/// A probe outlasts a poll only for a site whose calls have been seen to take this long.
const LONG_CALL_NS: u64 = MILLISECOND_NS;
const LONGEST_PROBE_NS: u64 = 50 * MILLISECOND_NS;
/// Each step of arming and disarming interrupts the thread. Probes take one part in this many of its time, and twice
/// that while they search. Each probe adds two to the number, since the more there have been, the less the next tells.
const COST_RATIOS: RangeInclusive<u64> = 50..=200;
/// The allowance of this much time can be saved up, so that a short run or phase gets its probes at once.
const SAVED_NS: u64 = 1000 * MILLISECOND_NS;
/// It has room for the first three samples.
const RING_BYTES: usize = 64 << 10;
const STACK_BYTES: u32 = 20 << 10;
/// The position of a call's number among a sample's registers.
const NUMBER_REGISTER: usize = if cfg!(target_arch = "x86_64") { 0 } else { 8 };
/// Positions in the decoder.
const TIMER: usize = 0;
const FAULT_SERVED: usize = 1;
const FAULT: usize = 2;

/// Where a thread was in the kernel.
pub(super) struct KernelEntry {
    pub walk: Walk,
    /// The name of the way in.
    pub label: String,
    /// For how many probes this one stands, since sites take turns. 0 if the thread went in only after it was armed.
    pub share: f64,
}

struct Probe {
    pid: Pid,
    tid: Pid,
    start_ns: u64,
    /// It began at a random moment of the thread's CPU time.
    is_fair: bool,
    /// Closed first, or they would outlive the timer that disarms them.
    _members: Vec<Event>,
    ring: Ring,
    decoder: Decoder,
    watch: Watch,
}

/// It probes one thread at a time.
#[derive(Default)]
pub(super) struct EntryProber {
    probe: Option<Probe>,
    /// When the next may start. It lags behind the clock while probes have time in hand.
    rest_until_ns: u64,
    started: u64,
    /// With the serial of the process.
    sites: FxHashMap<Pid, (u64, Sites)>,
}

impl EntryProber {
    pub fn forget(&mut self, tid: Pid) {
        self.probe.take_if(|probe| probe.tid == tid);
        self.sites.remove(&tid);
    }

    /// Takes addresses from a user sample. One that follows a system call instruction shows that the call is in use.
    pub fn look_for_sites(&mut self, pid: Pid, addresses: [u64; 2]) {
        if let Some((_, sites)) = self.sites.get_mut(&pid) {
            addresses.into_iter().for_each(|address| sites.add_if_site(address));
        }
    }

    /// Takes the number of a system call that the process is known to make.
    pub fn expect_call(&mut self, pid: Pid, number: u64) {
        self.sites.get_mut(&pid).into_iter().for_each(|(_, sites)| sites.add_call(number));
    }

    pub fn is_ready(&self) -> bool {
        self.probe.is_none() && clock::now_ns() >= self.rest_until_ns
    }

    /// `is_searching` says that the known sites leave much of the thread's kernel time unexplained.
    pub fn start(&mut self, pid: Pid, tid: Pid, is_searching: bool, recorder: &mut Recorder) {
        if !recorder.tasks.knows(pid) {
            return;
        }
        let serial = recorder.tasks.process(pid, &mut recorder.interner).serial;
        if self.sites.get(&pid).is_none_or(|(known, _)| *known != serial) {
            self.sites.insert(pid, (serial, Sites::scan(tid)));
        }
        let (start_ns, cpu_before_ns) = (clock::now_ns(), clock::own_cpu_ns());
        self.probe = self
            .sites
            .get_mut(&pid)
            .and_then(|(_, sites)| Probe::start(pid, tid, sites.choose(is_searching)));
        let ratio = (COST_RATIOS.start() + 2 * self.started).min(*COST_RATIOS.end());
        self.started += 1;
        // Disarming costs about as much again.
        let rest_ns = 2 * (clock::own_cpu_ns() - cpu_before_ns) * ratio / if is_searching { 2 } else { 1 };
        self.rest_until_ns = self.rest_until_ns.max(start_ns.saturating_sub(SAVED_NS)) + rest_ns;
    }

    /// Ends the probe, unless its thread is still in a long call. Returns the thread, and where it was in the kernel.
    pub fn collect(&mut self, recorder: &mut Recorder) -> Option<(Pid, Option<KernelEntry>)> {
        let mut probe = self.probe.take()?;
        let (mut samples, mut first_ns) = (Vec::new(), None);
        probe.ring.drain(|bytes| {
            if let Some(Record { time_ns, body: Body::Sample(sample), .. }) =
                probe.decoder.decode(bytes).map(Record::into_owned)
            {
                first_ns.get_or_insert(time_ns);
                samples.push(sample);
            }
        });
        let sites = &mut self.sites.get_mut(&probe.pid)?.1;
        let Some(first_ns) = first_ns else {
            let may_be_in_call = probe.is_fair
                && probe.watch.has_long_calls
                && clock::now_ns() < probe.start_ns + LONGEST_PROBE_NS
                && procfs::stat(probe.tid).is_ok_and(|stat| stat.state == b'R');
            let outcome = (probe.is_fair && !may_be_in_call).then_some((probe.tid, None));
            self.probe = may_be_in_call.then_some(probe);
            return outcome;
        };
        if samples[0].event > FAULT && first_ns > probe.start_ns + LONG_CALL_NS {
            sites.note_long_call(samples[0].ip);
        }
        // From the last, which may tell the number of the call that the first has ended.
        let entries = samples
            .iter()
            .enumerate()
            .rev()
            .map(|(index, sample)| probe.read(sample, index == 0 && probe.is_fair, sites, recorder));
        let entry = entries.flatten().fold(None, |_, earlier| Some(earlier));
        (probe.is_fair || entry.is_some()).then_some((probe.tid, entry))
    }
}

impl Probe {
    fn start(pid: Pid, tid: Pid, watch: Watch) -> Option<Self> {
        let open =
            |trigger, leader: Option<&Event>| Event::open_one_shot(trigger, tid, STACK_BYTES, leader).ok();
        let period_ns = if watch.measured.is_some() { MEASURING_NS } else { SEARCHING_NS };
        let ring =
            Ring::map(open(Trigger::Timer { period_ns }, None)?, RING_BYTES.max(memory::page_size())).ok()?;
        let member = |trigger| open(trigger, Some(ring.event()));
        let mut members = vec![member(Trigger::PageFaultServed)?, member(Trigger::PageFault)?];
        // A debugger may hold the debug registers. The start comes first, since an end alone would mislead.
        let measured =
            watch.measured.into_iter().flat_map(|site| [site - SYSCALL_INSTRUCTION.len() as u64, site]);
        members.extend(
            measured.chain(watch.tried.clone()).map_while(|address| member(Trigger::Breakpoint { address })),
        );
        let mut decoder = Decoder::default();
        for event in [ring.event()].into_iter().chain(&members) {
            decoder.add_event(Attr::parse(event.attr_bytes()), [event.id().ok()?]);
        }
        members
            .iter()
            .try_for_each(|member| member.share_ring(ring.event()).and_then(|()| member.arm()))
            .ok()?;
        ring.event().arm().ok()?;
        // A thread that has blocked since the poll is in a call too, but uses no CPU time there.
        let is_on_cpu = ring.event().reading().is_ok_and(|reading| reading.running_ns > 0);
        let is_preempted = || procfs::is_crowded() && procfs::stat(tid).is_ok_and(|stat| stat.state == b'R');
        let is_fair = is_on_cpu || is_preempted();
        Some(Self { pid, tid, start_ns: clock::now_ns(), is_fair, _members: members, ring, decoder, watch })
    }

    /// Learns what it can from a sample. Returns a page fault, or a call that the thread was in when it was armed.
    fn read(
        &self,
        sample: &perf::Sample,
        is_first: bool,
        sites: &mut Sites,
        recorder: &mut Recorder,
    ) -> Option<KernelEntry> {
        let values: Vec<u64> = sample.user_registers()?.collect();
        let mask = self.decoder.events[TIMER].attr.user_register_mask;
        let registers = Registers::sampled(Arch::HOST, mask, values.iter().copied())?;
        let mut walk = || {
            recorder.walk(
                self.pid,
                registers,
                &mut StackCopy { start: registers.sp(), bytes: &sample.user_stack },
            )
        };
        let (pc, number) = (registers.pc(), *values.get(NUMBER_REGISTER)?);
        let length = SYSCALL_INSTRUCTION.len() as u64;
        if let FAULT | FAULT_SERVED = sample.event {
            let share = f64::from(u8::from(is_first && sample.event == FAULT_SERVED));
            return Some(KernelEntry { walk: walk(), label: syscalls::PAGE_FAULT_LABEL.into(), share });
        } else if self.watch.measured == Some(pc + length) {
            sites.learn_number(&walk(), number);
        } else if self.watch.measured == Some(pc) && is_first {
            sites.count_hit(pc);
            let walk = walk();
            let number = syscalls::number_in_code(self.tid, pc).or_else(|| sites.number(&walk))?;
            return Some(KernelEntry { walk, label: syscalls::label(number), share: self.watch.share });
        }
        sites.add_if_site(pc);
        None
    }
}
