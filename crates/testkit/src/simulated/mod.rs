//! Linux's perf subsystem and the PMUs behind it, simulated from their documented rules.
//!
//! A test hands a [`Simulation`] to the code under test in the kernel's place, and then has it `run` a program in
//! simulated time, so that results do not depend on load. It knows nothing of whyslow's own tables: `design` has each
//! driver's rules, `opening` those of perf_event_open(2), `running` the turns and the periods, and `work` what the
//! events count. Only tests link this crate.

mod computer;
mod design;
mod opening;
mod running;
mod work;

use std::cell::RefCell;
use std::io;
use std::rc::Rc;

pub use computer::{Computer, Ibs, Unit};
pub use design::Design;
use running::Period;
pub use running::Stretch;
use whyslow_sys::counting::{CounterTarget, Descriptor, GROUP_READ_FORMAT, Kernel, RawAttr};
pub use work::{Function, Work};

#[derive(Clone)]
pub struct Simulation(Rc<RefCell<State>>);

struct State {
    computer: Computer,
    /// By id. `None` once closed.
    events: Vec<Option<Event>>,
    now_ns: u64,
    turns: u64,
    random: u64,
}

/// An open event.
#[derive(Clone)]
pub struct Event {
    pub attr: RawAttr,
    pub place: CounterTarget,
    /// What the driver made of it.
    pub code: u64,
    pub design: Design,
    unit: usize,
    counters: u64,
    leader: usize,
    /// The flexible group with the lowest goes first.
    turn: u64,
    is_enabled: bool,
    /// It is pinned, and found no counter.
    has_failed: bool,
    count: f64,
    enabled_ns: u64,
    running_ns: u64,
    period: Option<Period>,
}

struct Handle(Simulation, usize);

impl Simulation {
    pub fn new(computer: &Computer) -> Self {
        let state = State { computer: computer.clone(), events: Vec::new(), now_ns: 0, turns: 0, random: 1 };
        Self(Rc::new(state.into()))
    }

    /// Runs a thread from its exec on, and returns the records that its samples leave in the rings.
    pub fn run(&self, thread: i32, program: &[Stretch]) -> Vec<Vec<u8>> {
        self.0.borrow_mut().run(thread, program)
    }

    pub fn open_events(&self) -> Vec<Event> {
        self.0.borrow().events.iter().flatten().cloned().collect()
    }
}

impl State {
    fn event(&self, id: usize) -> &Event {
        self.events[id].as_ref().expect("an open event")
    }

    fn event_mut(&mut self, id: usize) -> &mut Event {
        self.events[id].as_mut().expect("an open event")
    }

    fn group(&self, leader: usize) -> Vec<usize> {
        (leader..self.events.len())
            .filter(|id| self.events[*id].as_ref().is_some_and(|event| event.leader == leader))
            .collect()
    }

    /// From 0 to 1, and the same in every run.
    fn chance(&mut self) -> f64 {
        self.random =
            self.random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.random >> 11) as f64 / (1u64 << 53) as f64
    }
}

impl Kernel for Simulation {
    fn open(
        &self,
        attr: RawAttr,
        place: CounterTarget,
        leader: Option<&dyn Descriptor>,
    ) -> io::Result<Box<dyn Descriptor>> {
        let id = self.0.borrow_mut().open(attr, place, leader.map(|leader| leader.number() as usize));
        Ok(Box::new(Handle(self.clone(), id.map_err(io::Error::from_raw_os_error)?)))
    }
}

impl Descriptor for Handle {
    fn number(&self) -> i32 {
        self.1 as i32
    }

    fn enable(&self) -> io::Result<()> {
        self.0.0.borrow_mut().event_mut(self.1).is_enabled = true;
        Ok(())
    }

    fn id(&self) -> io::Result<u64> {
        Ok(running::record_id(self.1))
    }

    fn share_ring(&self, _owner: i32) -> io::Result<()> {
        Ok(())
    }

    fn read(&self, words: &mut [u64]) -> io::Result<usize> {
        let state = &mut *self.0.0.borrow_mut();
        if state.event(self.1).place == CounterTarget::Thread(0) {
            state.run_caller();
        }
        let event = state.event(self.1);
        let values = if event.has_failed {
            Vec::new()
        } else if event.attr.read_format == GROUP_READ_FORMAT {
            let group = state.group(self.1);
            let counts = group.iter().map(|id| state.event(*id).count.round() as u64);
            [group.len() as u64, event.enabled_ns, event.running_ns].into_iter().chain(counts).collect()
        } else {
            vec![event.count as u64, event.running_ns, 0]
        };
        Ok(words.iter_mut().zip(values).map(|(word, value)| *word = value).count())
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.0.0.borrow_mut().events[self.1] = None;
    }
}
