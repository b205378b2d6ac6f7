//! Recordings on simulated machines, from the choice of events to the report. All but the timer is the real code.

mod faults;
mod kernel_rules;
mod machines;

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::rc::Rc;

use whyslow_analysis::{Filter, Overview, Selection};
use whyslow_pmu::{Catalog, Encoder, Machine};
use whyslow_profile::{EMPTY_STACK, Profile, Run, Sample, SampleMode, Skid, Totals};
use whyslow_sys::perf::{Scope, TimerConfig};
use whyslow_sys::procfs::Mapping;
use whyslow_testkit::simulated::{Computer, Event, Function, Simulation, Stretch, Work};
use whyslow_testkit::{Workshop, places};

use super::{EventChoice, EventsRequest, LiveEvents, Outlet};
use crate::counting::{Access, Companion};
use crate::naming::NamingThread;
use crate::stacks::Recorder;
use crate::store::Store;
use crate::{Error, MILLISECOND_NS, Observer};

/// No real process has it.
const PID: i32 = i32::MAX;
/// The functions of `places` that play the parts, in the order of `Planted::works`.
const BRANCHY: &str = "scan";
const MISSING: &str = "add_left";
const SOUND: &str = "add_right";

/// A program that spends 35% of its time on a random branch, 40% on a chain of misses, and 25% on arithmetic.
struct Planted {
    shop: Workshop,
    addresses: HashMap<String, u64>,
    works: [Work; 3],
}

/// How a test departs from a plain run of four seconds.
#[derive(Clone)]
struct Setup {
    choice: EventChoice,
    ms: u64,
    seed: u64,
    room: usize,
}

struct Recorded {
    profile: Profile,
    /// The sampled events, as the kernel had them.
    opened: Vec<Event>,
    /// Of the time, each function's.
    parts: [f64; 3],
}

struct Unobserved;

impl Observer for Unobserved {
    fn will_pause(&mut self, _percent: f64) {}
    fn recording(&mut self, _elapsed_ns: u64, _samples: u64) {}
    fn finishing(&mut self, _step: &str) {}
}

impl Default for Setup {
    fn default() -> Self {
        let choice = EventChoice { is_automatic: true, least_latency: 30, ..EventChoice::default() };
        Self { choice, ms: 4000, seed: 1, room: 100_000 }
    }
}

impl Setup {
    fn events(list: &str) -> Self {
        let mut setup = Self { ms: 1000, ..Self::default() };
        setup.choice.lists.extend((!list.is_empty()).then(|| list.into()));
        setup
    }

    fn with_memory(mut self) -> Self {
        self.choice.with_memory = true;
        self
    }
}

impl Planted {
    fn new() -> Self {
        let shop = Workshop::new("whyslow");
        let addresses = places(&shop);
        let function = |cause: u64, later: u64| Function {
            cause,
            later,
            data: addresses["table"],
            ..Function::default()
        };
        let whole = |name: &str| function(addresses[name], addresses[name] + 4);
        let works = [
            Function {
                mispredicts: 0.7,
                core: 0.05,
                ..function(addresses["scan_skip"], addresses["scan_next"])
            },
            Function { memory: 0.9, core: 0.03, ..whole(MISSING) },
            Function { core: 0.75, near_misses: 0.0025, ..whole(SOUND) },
        ];
        Self { shop, addresses, works: works.map(Work::Function) }
    }

    fn function(&self, index: usize) -> &Function {
        let Work::Function(function) = &self.works[index] else { unreachable!("all are functions") };
        function
    }

    /// The three in turn, for 2 to 30 ms at a time. It moves to another CPU now and then.
    fn program(&self, computer: &Computer, setup: &Setup) -> Vec<Stretch<'_>> {
        let (mut random, mut cpu) = (fastrand::Rng::with_seed(setup.seed), 0);
        let (mut program, mut left_ns) = (Vec::new(), setup.ms * MILLISECOND_NS);
        while left_ns > 0 {
            let round_ns = random.u64(8 * MILLISECOND_NS..75 * MILLISECOND_NS).min(left_ns);
            let stretch = |(work, percent)| Stretch { cpu, ns: round_ns * percent / 100, work };
            program.extend(self.works.iter().zip([35u64, 40, 25]).map(stretch));
            left_ns -= round_ns;
            cpu = if random.u8(..5) == 0 { random.u32(computer.cpus()) } else { cpu };
        }
        program
    }

    fn recorder(&self, store: &Store) -> Recorder {
        let mut recorder = Recorder::with_debug_folders(
            store.clone(),
            NamingThread::start(store.clone(), &[]).unwrap(),
            Vec::new(),
        );
        let (path, [start, end, file_offset]) =
            (self.shop.path("places"), ["start", "end", "offset"].map(|name| self.addresses[name]));
        let mapping = Mapping {
            start,
            end,
            file_offset,
            inode: path.metadata().unwrap().ino(),
            executable: true,
            path,
        };
        recorder.tasks.mapped(PID, PID, &mapping, None, &mut recorder.interner);
        recorder.origin_ns = 0;
        recorder
    }

    fn record(&self, computer: &Computer, setup: &Setup) -> Recorded {
        self.try_to_record(computer, setup).unwrap_or_else(|error| panic!("{}: {error}", computer.name))
    }

    /// In the order of `crate::record`.
    fn try_to_record(&self, computer: &Computer, setup: &Setup) -> Result<Recorded, Error> {
        let (files, kernel, store) = (computer.files(), Simulation::new(computer), Store::default());
        let request = EventsRequest::on(&files, Catalog::builtin, &setup.choice, 1000)?;
        let sample_kernel = computer.is_root;
        let outlet = Outlet {
            kernel: Rc::new(kernel.clone()),
            rings: computer.cpus().map(|cpu| (cpu, -1)).collect(),
            config: TimerConfig {
                period_ns: 0,
                sample_kernel,
                stack_bytes: 8,
                wakeup_bytes: 1,
                enable_on_exec: true,
            },
            decoder: Default::default(),
            store: store.clone(),
        };
        let decoder = outlet.decoder.clone();
        let mut events = LiveEvents::open(&request, outlet, Scope::Thread(PID), setup.room)?;
        let opened = kernel.open_events();
        let machine = Machine::read_cores(&files);
        let catalog = Catalog::builtin(&machine);
        let access = Access::in_user_mode(&kernel, Encoder::new(&machine, &catalog));
        let has_timer = !setup.choice.is_explicit();
        let companion = (has_timer && setup.choice.is_automatic)
            .then(|| Companion::with(&access, &[PID], true))
            .flatten();

        let (program, mut recorder) = (self.program(computer, setup), self.recorder(&store));
        let records = kernel.run(PID, &program);
        if let Some(events) = &mut events {
            let decoder = decoder.read();
            records.iter().for_each(|bytes| {
                events.recorder.add(&decoder, &decoder.decode(bytes).unwrap(), &mut recorder)
            });
            events.recorder.report_hits(&mut recorder);
        }
        let wall_ns = program.iter().map(|stretch| stretch.ns).sum();
        if has_timer {
            add_timer_samples(&program, &mut recorder);
        }
        events
            .into_iter()
            .for_each(|events| events.finish(&Vec::from_iter(program.iter().map(|s| (s.cpu, s.ns)))));
        recorder.finish().finish(&store, &mut Unobserved);

        let mut batch = store.take();
        let totals = Totals {
            wall_ns,
            user_ns: Some(wall_ns),
            system_ns: Some(0),
            finished: true,
            ..Totals::default()
        };
        let run = Run {
            cpu_model: computer.model().into(),
            period_ns: MILLISECOND_NS,
            ..crate::start::describe_machine()
        };
        (batch.facts.run, batch.facts.totals) = (Some(run), Some(totals));
        batch.facts.counted = companion.map(Companion::finish);
        let part = |index: usize| {
            program.iter().skip(index).step_by(3).map(|s| s.ns).sum::<u64>() as f64 / wall_ns as f64
        };
        Ok(Recorded { profile: Profile::from_batch(batch).unwrap(), opened, parts: [0, 1, 2].map(part) })
    }
}

fn add_timer_samples(program: &[Stretch], recorder: &mut Recorder) {
    let thread = recorder.tasks.thread_id(PID, PID, &mut recorder.interner);
    let (mut end_ns, mut time_ns) = (0, MILLISECOND_NS);
    for &Stretch { cpu, ns, work } in program {
        let Work::Function(function) = work else { continue };
        let location = recorder.locate_address(PID, function.later, 0);
        let stack = recorder.interner.push(EMPTY_STACK, &[location]);
        end_ns += ns;
        while time_ns < end_ns {
            let (weight_ns, mode) = (MILLISECOND_NS, SampleMode::User);
            recorder.add(Sample {
                time_ns,
                weight_ns,
                thread,
                stack,
                cpu,
                mode,
                truncated: false,
                inferred: false,
            });
            time_ns += MILLISECOND_NS;
        }
    }
}

impl Recorded {
    fn report<T>(&self, read: impl FnOnce(&Overview) -> T) -> T {
        let filter = Filter::default();
        read(&whyslow_analysis::overview(&Selection::new(&self.profile, &filter), false))
    }

    /// Each one's cause, function and share in percent.
    fn findings(&self) -> Vec<(&'static str, String, f64)> {
        self.report(|overview| {
            let gist = |finding: &whyslow_analysis::Finding| {
                let function = finding.place.as_ref().map_or("", |place| place.function);
                (finding.cause.id(), function.to_owned(), 100.0 * finding.time_share)
            };
            overview.findings.list.iter().flatten().map(gist).collect()
        })
    }

    fn share_of(&self, cause: &str, function: &str) -> Option<f64> {
        self.findings()
            .into_iter()
            .find(|found| (found.0, found.1.as_str()) == (cause, function))
            .map(|found| found.2)
    }

    fn warnings(&self) -> Vec<String> {
        self.report(|overview| overview.warnings.clone())
    }

    fn event(&self, name: &str) -> &whyslow_profile::Event {
        &self.profile.events[whyslow_analysis::find_event(&self.profile, name).unwrap() as usize]
    }

    /// That of each of the event's samples.
    fn skids(&self, name: &str) -> Vec<Skid> {
        let id = self.event(name).id;
        self.profile
            .event_samples
            .iter()
            .filter(|sample| sample.event == id)
            .map(|sample| sample.skid)
            .collect()
    }

    /// The code and the precision of each event on the first CPU.
    fn forms(&self) -> Vec<(u64, u64)> {
        let on_first = |event: &&Event| event.place == whyslow_sys::counting::CounterTarget::ThreadOn(PID, 0);
        self.opened.iter().filter(on_first).map(|event| (event.code, event.attr.precise_ip())).collect()
    }
}
