//! The recording's source of stops, whichever it is.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::fd::BorrowedFd;

use rustc_hash::FxHashMap;
use whyslow_stops::{Arrival, Follower, Inbox, Method, Refusal, Requests};
use whyslow_sys::Pid;

use super::vetting;
use crate::stacks::Recorder;

/// How a recording stops threads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StopMethod {
    Never,
    OnRequest(Method),
    /// Of this child, which has yet to call exec, and its descendants.
    AtTicks(Pid),
}

enum Source {
    None,
    Requests(Requests),
    Follower(Follower),
}

pub(crate) struct Stops {
    inbox: Inbox,
    source: Source,
    /// Whether each process, by its serial, may be attached to.
    vetted: FxHashMap<u64, bool>,
    /// The names of the threads that were left alone for each reason.
    pub refusals: BTreeMap<Refusal, BTreeSet<String>>,
}

impl Stops {
    pub fn new(method: StopMethod, period_ns: u64) -> io::Result<Self> {
        let inbox = Inbox::new()?;
        let may_follow = |pid| !vetting::uses_ptrace(pid);
        let source = match method {
            StopMethod::Never => Source::None,
            StopMethod::OnRequest(method) => Source::Requests(Requests::new(method, &inbox)),
            StopMethod::AtTicks(child) => {
                Source::Follower(Follower::start(child, period_ns, may_follow, &inbox)?)
            }
        };
        Ok(Self { inbox, source, vetted: FxHashMap::default(), refusals: BTreeMap::new() })
    }

    /// Whether stops come unasked.
    pub fn is_following(&self) -> bool {
        matches!(self.source, Source::Follower(_))
    }

    pub fn bell(&self) -> BorrowedFd<'_> {
        self.inbox.bell()
    }

    /// Whether the thread may be in our stop now, rather than blocked on its own account.
    pub fn may_hold(&self, tid: Pid) -> bool {
        match &self.source {
            Source::None => false,
            Source::Requests(requests) => requests.is_pending(tid),
            Source::Follower(_) => true,
        }
    }

    /// Returns false if the thread is to be left alone.
    pub fn request(&mut self, pid: Pid, tid: Pid, recorder: &mut Recorder) -> bool {
        let Source::Requests(requests) = &mut self.source else { return true };
        // With a timer, a process is unknown only until its records arrive.
        if !recorder.tasks.knows(pid) {
            return true;
        }
        let process = recorder.tasks.process(pid, &mut recorder.interner);
        let may_attach = *self.vetted.entry(process.serial).or_insert_with(|| {
            let uses_ptrace = vetting::uses_ptrace(pid);
            if uses_ptrace {
                self.refusals.entry(Refusal::UsesPtrace).or_default().insert(process.name.clone());
            }
            !uses_ptrace
        });
        if may_attach {
            requests.request(pid, tid);
        }
        may_attach
    }

    pub fn try_receive(&mut self) -> Option<Arrival> {
        let arrival = self.inbox.try_receive()?;
        if let Arrival::Refused { name, why, .. } = &arrival {
            self.refusals.entry(*why).or_default().insert(name.clone());
        }
        Some(arrival)
    }

    pub fn is_any_pending(&self) -> bool {
        matches!(&self.source, Source::Requests(requests) if requests.is_any_pending())
    }

    pub fn follower(&mut self) -> Option<&mut Follower> {
        if let Source::Follower(follower) = &mut self.source { Some(follower) } else { None }
    }
}
