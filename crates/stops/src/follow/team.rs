//! The tracers of all levels: what they share, and how they are ended and started again.

use std::io;
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, TryLockError};
use std::thread::JoinHandle;
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};
use whyslow_sys::{Pid, own_process, procfs};

use super::births::Births;
use super::exits::{self, Exits};
use super::tracer::{Order, Tracer};
use crate::Arrival;
use crate::inbox::{Mailbox, Post};
use crate::stopped::Step;

/// A process that would be deeper shares its parent's level.
pub(super) const LEVELS: usize = 6;
const ATTACH_CHECK: Duration = Duration::from_micros(300);

pub(super) struct Thread {
    pub pid: Pid,
    pub level: usize,
    /// Of the stop that it is held in, or 0.
    pub serial: u64,
    /// Who is to get its next stop, in place of the inbox.
    pub step: Option<Step>,
    /// By job control.
    pub is_suspended: bool,
    /// It has started a process, and so may start more.
    pub forks: bool,
    /// The thread that started its process, while that is left untraced because this one is suspended.
    pub spares: Option<Pid>,
}

pub(super) struct Books {
    pub threads: FxHashMap<Pid, Thread>,
    /// The processes on their way to the next level.
    pub passed_on: FxHashSet<Pid>,
    pub left_alone: FxHashSet<Pid>,
    pub births: Births,
    pub exits: Exits,
    pub serial: u64,
    /// When a tick last stopped a thread in user code.
    pub tick_ns: u64,
}

impl Books {
    pub fn add(&mut self, pid: Pid, tid: Pid, level: usize) {
        self.threads.insert(
            tid,
            Thread { pid, level, serial: 0, step: None, is_suspended: false, forks: false, spares: None },
        );
    }

    pub fn spared(&self) -> FxHashSet<Pid> {
        self.threads.values().filter_map(|thread| thread.spares).collect()
    }

    /// The children that a thread got while it was untraced, and that could be traced.
    pub fn strays_of(&self, pid: Pid, tid: Pid) -> Vec<Pid> {
        let mut children = procfs::children_of_thread(pid, tid);
        children.retain(|child| {
            !self.threads.contains_key(child)
                && !self.passed_on.contains(child)
                && !self.left_alone.contains(child)
                && procfs::is_alive(*child)
        });
        children
    }
}

enum Seat {
    Empty(Mailbox<Order>),
    /// The tracer gives back its mailbox, and says which thread it was.
    Taken(JoinHandle<(Mailbox<Order>, Pid)>),
    Lost,
}

pub(super) struct Team {
    books: Mutex<Books>,
    pub inbox: Post<Arrival>,
    pub orders: Vec<Post<Order>>,
    /// Whoever holds this may be waiting for a tracer to end, so a tracer never waits for it.
    seats: Mutex<Vec<Seat>>,
}

impl Team {
    pub fn start(child: Pid, births: Births, inbox: Post<Arrival>) -> io::Result<Arc<Self>> {
        let mailboxes = (0..LEVELS).map(|_| Mailbox::new()).collect::<io::Result<Vec<_>>>()?;
        let mut books = Books {
            threads: FxHashMap::default(),
            passed_on: FxHashSet::default(),
            left_alone: FxHashSet::default(),
            births,
            exits: Exits::default(),
            serial: 0,
            tick_ns: 0,
        };
        books.add(child, child, 0);
        let team = Arc::new(Self {
            books: books.into(),
            inbox,
            orders: mailboxes.iter().map(|mailbox| mailbox.post.clone()).collect(),
            seats: Mutex::new(mailboxes.into_iter().map(Seat::Empty).collect()),
        });
        team.take_up();
        if team.books().threads.contains_key(&child) {
            return Ok(team);
        }
        team.let_go();
        Err(io::Error::other("ptrace cannot attach to the command"))
    }

    pub fn books(&self) -> MutexGuard<'_, Books> {
        self.books.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn let_go(&self) {
        self.end(&mut self.seats.lock().unwrap_or_else(PoisonError::into_inner));
    }

    pub fn take_up(self: &Arc<Self>) {
        self.fill(&mut self.seats.lock().unwrap_or_else(PoisonError::into_inner), Vec::new(), || ());
    }

    /// For the tracer of `level`: gives the levels above it new tracers, and takes note of these children's exits in
    /// between. Returns false if that cannot be done just now.
    pub fn renew_above(self: &Arc<Self>, level: usize, children: &[Pid], adopt_strays: impl Fn()) -> bool {
        let mut seats = match self.seats.try_lock() {
            Err(TryLockError::WouldBlock) => return false,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Ok(seats) => seats,
        };
        self.end(&mut seats[..level]);
        adopt_strays();
        self.fill(&mut seats[..level], children.to_vec(), &adopt_strays);
        adopt_strays();
        true
    }

    /// From the top, since a tracer's end tells the parents of the exits that it was keeping back.
    fn end(&self, seats: &mut [Seat]) {
        for (seat, orders) in seats.iter_mut().zip(&self.orders) {
            *seat = match std::mem::replace(seat, Seat::Lost) {
                Seat::Taken(tracer) => {
                    orders.send(Order::End);
                    tracer.join().map_or(Seat::Lost, |(mailbox, tid)| {
                        // The kernel lets its tracees go a little later.
                        while Path::new(&format!("/proc/{}/task/{tid}", own_process::pid())).exists() {
                            std::thread::yield_now();
                        }
                        Seat::Empty(mailbox)
                    })
                }
                other => other,
            };
        }
    }

    /// From the bottom, so that no traced thread has untraced children. The first tracer takes note of the exits of
    /// `children`, which leaves their parents untraced for the shortest time.
    fn fill(self: &Arc<Self>, seats: &mut [Seat], mut children: Vec<Pid>, adopt_strays: impl Fn()) {
        let threads = Vec::from_iter(self.books().threads.iter().map(|(tid, thread)| (thread.pid, *tid)));
        for (level, seat) in seats.iter_mut().enumerate().rev() {
            let (attaching, attached) = mpsc::channel::<()>();
            *seat = match std::mem::replace(seat, Seat::Lost) {
                Seat::Empty(mailbox) => {
                    let (tracer, children) =
                        (Tracer::new(self.clone(), level, mailbox), std::mem::take(&mut children));
                    let trace = move || {
                        own_process::wake_promptly();
                        tracer.attach(&children);
                        drop(attaching);
                        (tracer.run(), own_process::tid())
                    };
                    std::thread::Builder::new()
                        .name("whyslow-follow".into())
                        .spawn(trace)
                        .map_or(Seat::Lost, Seat::Taken)
                }
                other => {
                    drop(attaching);
                    other
                }
            };
            let mut checks = 0u32;
            while attached.recv_timeout(ATTACH_CHECK) == Err(RecvTimeoutError::Timeout) {
                adopt_strays();
                checks += 1;
                // An exec kills the other threads and waits until they are reaped, holding a lock that attaching needs.
                if checks.is_multiple_of(64) {
                    let is_dead = |tid: Pid| procfs::stat(tid).is_ok_and(|stat| stat.is_dead());
                    threads
                        .iter()
                        .filter(|(pid, tid)| pid != tid && is_dead(*tid))
                        .for_each(|(_, tid)| exits::release(*tid));
                }
            }
        }
    }
}
