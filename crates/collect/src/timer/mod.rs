//! Sampling with perf_event: its timer, and the events that share the timer's buffers.

mod buffers;
mod decoder;
mod deep_stacks;
mod events;
mod pace;
mod reader;
mod script_stacks;

use std::io;
use std::rc::Rc;

pub(crate) use buffers::Buffers;
use decoder::SharedDecoder;
pub(crate) use deep_stacks::DeepStacks;
pub use events::EventChoice;
pub(crate) use events::EventsRequest;
use events::{LiveEvents, Outlet};
use pace::Pace;
use reader::Reader;
use rustc_hash::FxHashSet;
use script_stacks::ScriptStop;
use whyslow_formats::perf::{self, Body, Decoder, Mode, Record};
use whyslow_isa::Arch;
use whyslow_profile::{Sample, SampleMode};
use whyslow_symbols::unwind::StackFrame;
use whyslow_symbols::unwind::{Ending, Registers, SampledStack, StackCopy};
use whyslow_sys::clock;
use whyslow_sys::counting::Linux;
use whyslow_sys::perf::{Event, Scope, TimerConfig};
use whyslow_sys::{Pid, memory};

use crate::events::mapping_from;
use crate::stacks::{Recorder, Walk};
use crate::store::Store;
use crate::{Error, MILLISECOND_NS, Options};

/// How often the address space is read again, if lost records may have left holes in it.
const MAPS_REPAIR_NS: u64 = 100 * MILLISECOND_NS;

/// Its position in the decoder.
const TIMER: usize = 0;
/// The event that owns a buffer is held by that, by the timer and by the reader's thread.
const OWNERS_DESCRIPTORS: usize = 3;

pub(crate) struct Timer {
    config: TimerConfig,
    /// Each CPU, and the event that owns its buffer.
    owners: Vec<(u32, Event)>,
    attached: Vec<(u32, Event)>,
    /// The threads that have events, their own or inherited. `None` if the events follow CPUs instead.
    covered: Option<FxHashSet<Pid>>,
    reader: Reader,
    decoder: SharedDecoder,
    pace: Pace,
    events: Option<LiveEvents>,
    pub deep: DeepStacks,
    pub scripts: script_stacks::ScriptStacks,
    /// Those that found a buffer full, which may have been of any kind.
    lost_records: u64,
    /// Those that the hardware or our own backlog dropped.
    dropped_samples: u64,
    /// How many events may be open. The binaries and /proc need the other descriptors.
    most_events: usize,
    pub throttled: bool,
    /// Every record up to this time has been handled.
    pub handled_until_ns: u64,
    /// Those since this was last emptied, if the kernel's time is not sampled.
    pub user_samples: Vec<UserSample>,
}

pub(crate) struct UserSample {
    pub pid: Pid,
    pub tid: Pid,
    pub time_ns: u64,
    pub weight_ns: u64,
    /// Its instruction, and the register in which x86-64 leaves the address after a system call.
    pub addresses: [u64; 2],
}

impl Timer {
    /// Starts reading. `scope` is the one that `buffers` were opened on.
    pub fn start(buffers: Buffers, scope: Scope, options: &Options, file_limit: u64) -> io::Result<Self> {
        let Buffers { config, rings, cpus, ring_bytes } = buffers;
        let owners: Vec<_> = cpus
            .into_iter()
            .zip(&rings)
            .map(|(cpu, ring)| Ok((cpu, ring.event().try_clone()?)))
            .collect::<io::Result<_>>()?;
        let decoder = SharedDecoder::default();
        owners.iter().try_fold(None, |position, (_, event)| decoder.add(event, position).map(Some))?;
        let (mut pace, most_events) = (Pace::new(options, config, ring_bytes), (file_limit / 2) as usize);
        pace.cover(scope, &owners, &decoder, most_events.saturating_sub(OWNERS_DESCRIPTORS * owners.len()));
        let reader = Reader::start(rings, decoder.clone())?;
        if !config.enable_on_exec {
            owners.iter().try_for_each(|(_, event)| event.enable())?;
        }
        Ok(Self {
            config,
            owners,
            attached: Vec::new(),
            covered: if let Scope::Thread(tid) = scope { Some(FxHashSet::from_iter([tid])) } else { None },
            reader,
            decoder,
            pace,
            events: None,
            deep: DeepStacks::default(),
            scripts: Default::default(),
            lost_records: 0,
            dropped_samples: 0,
            most_events,
            throttled: false,
            handled_until_ns: 0,
            user_samples: Vec::new(),
        })
    }

    pub fn longest_period_ns(&self) -> u64 {
        self.pace.longest_ns
    }

    pub fn lost(&self) -> u64 {
        self.lost_records + self.dropped_samples
    }

    /// Each with its CPU.
    fn timers(&self) -> impl Iterator<Item = &(u32, Event)> {
        self.owners.iter().chain(&self.attached)
    }

    /// How many more events may be open.
    fn room(&self) -> usize {
        let others = self.events.as_ref().map_or(0, LiveEvents::open_count);
        self.most_events.saturating_sub(OWNERS_DESCRIPTORS * self.owners.len() + self.attached.len() + others)
    }

    /// Whether every process is born under our eyes, so that a record will describe it.
    pub fn announces_processes(&self) -> bool {
        self.config.enable_on_exec
    }

    /// Samples a running thread too, unless it already is. Records up to the thread's birth must have been handled.
    pub fn cover(&mut self, tid: Pid) -> io::Result<()> {
        // Its birth may be among the lost records, and a second set of events would count it twice.
        if self.lost_records > 0
            || self.config.enable_on_exec
            || !self.covered.as_mut().is_some_and(|covered| covered.insert(tid))
        {
            return Ok(());
        }
        let room = self.room();
        self.events.iter_mut().for_each(|events| events.give_way(room));
        let room = self.room();
        self.pace.cover(Scope::Thread(tid), &self.owners, &self.decoder, room / 2);
        if room == 0 {
            return Err(io::Error::from_raw_os_error(libc::EMFILE));
        }
        for (cpu, owner) in &self.owners {
            let event = Event::open_timer(&self.config, Scope::Thread(tid), *cpu)?;
            self.decoder.add(&event, Some(TIMER))?;
            event.share_ring(owner)?;
            event.enable()?;
            self.attached.push((*cpu, event));
        }
        self.events.as_mut().map_or(Ok(()), |events| events.cover(Scope::Thread(tid)))
    }

    /// Samples these events too. `scope` is the timer's own.
    pub fn add_events(&mut self, request: &EventsRequest, scope: Scope, store: &Store) -> Result<(), Error> {
        let outlet = Outlet {
            kernel: Rc::new(Linux),
            rings: self.owners.iter().map(|(cpu, owner)| (*cpu, owner.number())).collect(),
            config: self.config,
            decoder: self.decoder.clone(),
            store: store.clone(),
        };
        self.events = LiveEvents::open(request, outlet, scope, self.room())?;
        Ok(())
    }

    pub fn samples_data_addresses(&self) -> bool {
        self.events.as_ref().is_some_and(LiveEvents::samples_data_addresses)
    }

    /// Whether a thread's samples lack something that a stop would show.
    pub fn wants_stack(&self, tid: Pid, now_ns: u64) -> bool {
        self.deep.wants_whole_stack(tid, now_ns) || self.scripts.wants_stop(tid, now_ns)
    }

    /// Of a stopped thread. `native` is its stack before its language's frames were added.
    pub fn add_stack(
        &mut self,
        (pid, tid): (Pid, Pid),
        native: &[StackFrame],
        walk: &Walk,
        recorder: &mut Recorder,
    ) {
        let (time_ns, serial) = (clock::now_ns(), recorder.serial(pid));
        if recorder.runtimes.needs_stops(pid, serial) {
            let below =
                walk.frames.iter().take_while(|frame| crate::runtimes::location_of(frame).is_none()).count();
            let (mut native, above) =
                (recorder.locate(pid, native, time_ns), recorder.locate(pid, &walk.frames[below..], time_ns));
            native.reverse();
            let script = recorder.interner.push(whyslow_profile::EMPTY_STACK, &above);
            self.scripts.add_stop(tid, ScriptStop { time_ns, native, script, below, is_cut: walk.is_cut() });
        } else if !walk.is_cut() {
            self.deep.add_whole_stack(pid, tid, &walk.frames, time_ns, recorder);
        }
    }

    /// Fetches what the kernel has recorded, for `handle_some`.
    pub fn fetch(&self) {
        self.reader.fetch();
    }

    /// Handles the next group of records, if there is one.
    pub fn handle_some(&mut self, recorder: &mut Recorder, until_ns: u64) -> bool {
        let Some(delivery) = self.reader.try_receive() else { return false };
        self.handled_until_ns = delivery.complete_until_ns;
        self.dropped_samples += delivery.dropped_samples;
        let decoder = self.decoder.clone();
        // A loss is announced only after it is over.
        let matters =
            |record: &Record| record.time_ns <= until_ns || matches!(record.body, Body::Lost { .. });
        for record in delivery.records.into_iter().filter(matters) {
            self.handle(record, &decoder.read(), recorder);
        }
        if let Some(events) = &mut self.events {
            events.recorder.report_hits(recorder);
        }
        true
    }

    /// Handles what remains up to `end_ns`.
    pub fn finish(&mut self, recorder: &mut Recorder, end_ns: u64) {
        // The kernel announces a loss before the next record on that CPU, and there may never be one.
        let others = self.events.iter().flat_map(LiveEvents::readings);
        let readings = self.timers().filter_map(|(_, event)| event.reading().ok()).chain(others);
        let counted_losses: u64 = readings.map(|reading| reading.lost_records).sum();
        self.reader.stop();
        while self.handle_some(recorder, end_ns) {}
        self.lost_records = self.lost_records.max(counted_losses);
        self.deep.resolve(recorder, u64::MAX);
        self.scripts.resolve(recorder, u64::MAX);
        self.handled_until_ns = u64::MAX;
        if let Some(events) = self.events.take() {
            let times =
                self.timers().filter_map(|(cpu, event)| Some((*cpu, event.reading().ok()?.running_ns)));
            events.finish(&Vec::from_iter(times));
        }
    }

    fn handle(&mut self, record: Record, decoder: &Decoder, recorder: &mut Recorder) {
        let Record { time_ns, pid, tid, .. } = record;
        let Recorder { tasks, interner, .. } = recorder;
        match record.body {
            // Thread 0 is the idle task, or one that is outside our pid namespace.
            Body::Sample(_) if tid <= 0 || time_ns < recorder.origin_ns => {}
            Body::Sample(sample) if sample.event == TIMER || self.pace.is_boost(sample.event) => {
                let Some(weight_ns) = self.pace.weigh(sample.event, time_ns) else { return };
                let mask = decoder.events[TIMER].attr.user_register_mask;
                let registers =
                    sample.user_registers().and_then(|values| Registers::sampled(Arch::HOST, mask, values));
                self.add_sample((pid, tid), time_ns, weight_ns, &sample, registers, recorder)
            }
            Body::Sample(_) => {
                self.events.iter_mut().for_each(|events| events.recorder.add(decoder, &record, recorder))
            }
            Body::Mapped(mapping) => tasks.mapped(pid, tid, &mapping_from(&mapping), Some(time_ns), interner),
            Body::Named { name, by_exec: true } => {
                tasks.executed(pid, name);
                self.deep.forget(tid, recorder);
                self.scripts.forget(tid, recorder);
            }
            Body::Named { name, .. } => tasks.renamed(pid, tid, name, interner),
            Body::Forked { parent_pid, parent_tid } => {
                tasks.forked(pid, tid, parent_pid, parent_tid, interner);
                self.pace.count_birth();
                self.events.iter_mut().for_each(LiveEvents::count_birth);
                if let Some(covered) = &mut self.covered {
                    covered.insert(tid);
                }
            }
            Body::Exited => {
                tasks.exited(tid, time_ns);
                self.deep.forget(tid, recorder);
                self.scripts.forget(tid, recorder);
            }
            Body::Lost { records } => {
                self.lost_records += records;
                self.pace.relieve();
            }
            Body::LostSamples { samples } => self.dropped_samples += samples,
            Body::KernelCode { .. } => {}
            // An event that is calibrated starts far too fast on some processors, which costs the timer nothing.
            Body::Throttled { id } => {
                self.throttled |= !self.events.as_ref().is_some_and(|events| events.is_automatic(decoder, id))
            }
        }
    }

    fn add_sample(
        &mut self,
        (pid, tid): (Pid, Pid),
        time_ns: u64,
        weight_ns: u64,
        raw: &perf::Sample,
        registers: Option<Registers>,
        recorder: &mut Recorder,
    ) {
        let place = |entry: perf::ChainEntry| {
            recorder.interner.in_kernel(entry.address.wrapping_sub(entry.is_return.into()))
        };
        let mut kernel: Vec<_> =
            raw.call_chain().filter(|entry| entry.mode != Mode::User).map(place).collect();
        if kernel.is_empty() && raw.mode == Mode::Kernel {
            kernel.push(recorder.interner.in_kernel(raw.ip));
        }
        let mode = if kernel.is_empty() { SampleMode::User } else { SampleMode::Kernel };
        if mode == SampleMode::User && !self.config.sample_kernel {
            let rcx = raw.user_registers().and_then(|mut values| values.nth(2)).unwrap_or(0);
            self.user_samples.push(UserSample { pid, tid, time_ns, weight_ns, addresses: [raw.ip, rcx] });
        }
        let registers =
            registers.or_else(|| kernel.is_empty().then(|| Registers::sp_and_pc(Arch::HOST, 0, raw.ip)));
        let walk = self.walk(pid, tid, raw, registers, recorder);
        let thread = recorder.tasks.thread_id(pid, tid, &mut recorder.interner);
        let sample = Sample {
            time_ns,
            weight_ns,
            thread,
            stack: recorder.stack(pid, &walk, &kernel, time_ns),
            cpu: raw.cpu.unwrap_or_default(),
            mode,
            truncated: walk.is_cut(),
            inferred: false,
        };
        let is_out_of_copy = walk.ending == Ending::OutOfStack && !raw.user_stack.is_empty();
        let end = registers.map_or(0, |registers| registers.sp().wrapping_add(raw.user_stack.len() as u64));
        let missing_bytes = (self.config.stack_bytes as usize).saturating_sub(raw.user_stack.len());
        if is_out_of_copy && missing_bytes > 0 && end.is_multiple_of(memory::page_size() as u64) {
            self.deep.fill_gap(tid, end, missing_bytes);
        }
        let serial = recorder.serial(pid);
        if recorder.runtimes.needs_stops(pid, serial) {
            self.scripts.hold(tid, sample, kernel.len(), recorder);
        } else if is_out_of_copy && mode == SampleMode::User {
            self.deep.hold(tid, sample, &walk.frames);
        } else {
            recorder.add(sample);
        }
    }

    fn walk(
        &self,
        pid: Pid,
        tid: Pid,
        raw: &perf::Sample,
        registers: Option<Registers>,
        recorder: &mut Recorder,
    ) -> Walk {
        let Some(registers) = registers else { return Walk { frames: Vec::new(), ending: Ending::Complete } };
        let callers = raw.call_chain().filter(|entry| entry.mode == Mode::User && entry.is_return);
        let return_addresses: &Vec<_> = &callers.map(|entry| entry.address).collect();
        let copy = StackCopy { start: registers.sp(), bytes: &raw.user_stack };
        let mut stack = SampledStack { copy, registers, return_addresses };
        let mut walk = recorder.walk(pid, registers, &mut stack);
        if walk.ending == Ending::UnknownCode {
            if self.lost_records > 0
                && recorder.tasks.refresh_maps(pid, tid, MAPS_REPAIR_NS, &mut recorder.interner)
            {
                walk = recorder.walk(pid, registers, &mut stack);
            } else if walk.frames.len() == 1 && raw.user_stack.is_empty() && raw.mode == Mode::Kernel {
                // During exec the registers still point into the program that is gone.
                walk = Walk { frames: Vec::new(), ending: Ending::Complete };
            }
        }
        recorder.add_script_frames((pid, tid), false, &mut walk, &mut stack);
        walk
    }
}
