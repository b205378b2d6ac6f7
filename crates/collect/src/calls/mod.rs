//! Runs a command with probes in its functions, and writes what they counted as a profile.
//!
//! Each program that the command runs preloads the runtime, which calls us. We tell it what to patch, and from then
//! on it counts into shared memory with no help. We collect each thread's figures once it has ended.

mod functions;
mod lanes;
mod libraries;
mod patcher;
mod sums;

use std::ffi::OsString;
use std::io;
use std::os::fd::AsFd;
use std::path::PathBuf;

use lanes::Lanes;
use patcher::Patcher;
use whyslow_probes::{Arena, CALLS_RUNTIME, Greeting, Link, module_hazard};
use whyslow_profile::{Delay, Run, Sampler, Totals};
use whyslow_sys::launch::HeldChild;
use whyslow_sys::signals::{self, Signals};
use whyslow_sys::wait::{self, Change, Exit};
use whyslow_sys::{Pid, clock, own_process};

use crate::command::grace_ns;
use crate::monitor::{self, Monitor};
use crate::naming::NamingThread;
use crate::output::ProfileFile;
use crate::preload::{self, Door, Linking, Preload, Strangers, injection};
use crate::stacks::Interner;
use crate::store::{Store, WriterThread};
use crate::watch::{Discovery, Roots};
use crate::{Error, MILLISECOND_NS, Observer, Recording, RunningCommand};

const LOOK_INTERVAL_NS: u64 = 20 * MILLISECOND_NS;
/// Looking at the threads takes at most one part in this many of a CPU.
const LOOK_COST_RATIO: u64 = 30;

type Chooser = Box<dyn Fn(&str) -> bool>;

pub struct CallOptions {
    pub command: Vec<OsString>,
    pub output: PathBuf,
    /// By the name of its file. With `None`, each process's executable is probed.
    pub is_module_chosen: Option<Chooser>,
    /// By the name that reports give it.
    pub is_function_chosen: Chooser,
    /// Further paths keep only their nearest caller.
    pub most_paths: u32,
    pub debug_folders: Vec<PathBuf>,
}

struct Session<'a> {
    store: Store,
    interner: Interner,
    arena: Arena,
    patcher: Patcher<'a>,
    lanes: Lanes,
    strangers: Strangers,
    monitor: Monitor,
    origin_ns: u64,
    /// For how long the command's own process waited to be patched.
    patching_ns: u64,
}

/// Counts until the command ends, or we are asked to stop.
pub fn count_calls(options: &CallOptions, observer: &mut dyn Observer) -> Result<Recording, Error> {
    let refusal =
        |why: &str| Error::CannotProbe(options.command[0].to_string_lossy().into_owned(), why.into());
    let linking = preload::linking(&options.command[0], &CALLS_RUNTIME, module_hazard).map_err(refusal)?;
    let ticks_hz = clock::ticks_hz().ok_or_else(|| refusal("the time-stamp counter does not run"))?;
    let output_error = |error: io::Error| Error::Output(options.output.clone(), error);
    let mut output = ProfileFile::create(&options.output).map_err(output_error)?;
    let (arena, preload) = (Arena::new(ticks_hz, options.most_paths)?, Preload::install(&CALLS_RUNTIME)?);
    let door = Door::open()?;
    door.listener.set_nonblocking(true)?;
    // First, so that it inherits nothing that we change below.
    let child = HeldChild::fork_with(&options.command, &preload.variables(&door))?;
    if linking == Linking::Static {
        let why = "it is linked statically, so it takes ptrace to load the probes, and that is refused here";
        injection::prepare(child.pid()).map_err(|_| refusal(why))?;
    }
    let signals = Signals::watch()?;
    let monitor = Monitor::new(own_process::raise_file_limit());
    own_process::adopt_orphans();

    let store = Store::default();
    let command = options.command.iter().map(|word| word.to_string_lossy().into_owned()).collect();
    store.pending().facts.run =
        Some(Run { command, sampler: Sampler::Probes.into(), ..crate::start::describe_machine() });
    let writer = WriterThread::start(output.spool(), store.clone()).map_err(output_error)?;
    let mut interner = Interner::new(store.clone(), NamingThread::start(store.clone(), &[])?);
    let (patcher, lanes) =
        (Patcher::new(options, store.clone(), &mut interner), Lanes::new(store.clone(), ticks_hz));
    let origin_ns = clock::now_ns();
    let pid = child.release().map_err(|error| Error::exec(&options.command, error))?;
    output.publish();
    if linking == Linking::Static
        && let Err(error) = injection::finish(pid)
        && !preload::has_hung_up(&error)
    {
        store.warn(format!("{} has no probes: {error}.", options.command[0].display()));
    }
    let strangers = Strangers::default();
    let mut session =
        Session { store, interner, arena, patcher, lanes, strangers, monitor, origin_ns, patching_ns: 0 };
    let exit = session.run(pid, &door, &signals);
    // A program that starts from now on must find nobody to wait for.
    drop(door);
    let command = RunningCommand::new(pid, exit).outliving(signals);
    session.finish(exit, observer);
    let profile = output.finish(writer.finish()).map_err(output_error);
    Ok(Recording { profile, command: Some(command) })
}

impl Session<'_> {
    fn run(&mut self, command: Pid, door: &Door, signals: &Signals) -> Option<Exit> {
        let (mut look_ns, mut deadline_ns) = (0, u64::MAX);
        loop {
            for (pid, change) in std::iter::from_fn(wait::poll_any) {
                if let (true, Change::Exited { exit, .. }) = (pid == command, change) {
                    return Some(exit);
                }
            }
            if let Ok(Some(caller)) = door.admit() {
                self.serve(caller, command);
            }
            let now_ns = clock::now_ns();
            if now_ns >= deadline_ns {
                return None;
            } else if now_ns >= look_ns {
                let cpu_before_ns = clock::own_cpu_ns();
                self.lanes.look(&self.arena, &mut self.patcher.functions, &mut self.interner);
                look_ns =
                    now_ns + LOOK_INTERVAL_NS.max((clock::own_cpu_ns() - cpu_before_ns) * LOOK_COST_RATIO);
                self.read_monitor(Monitor::read_if_due);
            }
            let rest_ns = look_ns.min(deadline_ns).saturating_sub(clock::now_ns());
            if let Some(request) = signals.sleep_unless_readable(Some(door.listener.as_fd()), rest_ns) {
                deadline_ns = deadline_ns.min(clock::now_ns().saturating_add(grace_ns(request)));
                // It is our unreaped child, so the id is still its own.
                let _ = (!request.from_terminal).then(|| signals::send(command, request.signal));
            }
        }
    }

    fn read_monitor(&mut self, read: monitor::Read) {
        let found = std::cell::OnceCell::new();
        let search = || {
            let mut pids: Vec<_> =
                Discovery::new(Roots::Launched).search().into_iter().map(|(pid, _)| pid).collect();
            pids.dedup();
            pids
        };
        let intervals = read(&mut self.monitor, self.origin_ns, &|| found.get_or_init(search).clone());
        self.store.pending().facts.intervals.extend(intervals);
        found.get().inspect(|pids| self.strangers.look(pids));
    }

    fn serve(&mut self, (pid, link, greeting): (Pid, Link, Greeting), command: Pid) {
        let start_ns = clock::now_ns();
        if greeting.is_new_program {
            self.strangers.greeted(pid);
            self.lanes.end_process(pid, &self.arena, &mut self.patcher.functions, &mut self.interner);
        }
        self.patcher.patch(pid, link, &greeting, &self.arena, &mut self.interner);
        self.patching_ns +=
            if pid == command && greeting.is_new_program { clock::now_ns() - start_ns } else { 0 };
    }

    fn finish(mut self, exit: Option<Exit>, observer: &mut dyn Observer) {
        let wall_ns = clock::now_ns() - self.origin_ns;
        self.read_monitor(Monitor::read);
        let sums = self.lanes.finish(&self.arena, &mut self.patcher.functions, &mut self.interner);
        let lost_ns = (self.patching_ns + sums.longest_delay_ns()).min(wall_ns);
        sums.write(self.patcher.finish(), &self.arena, wall_ns, &self.store);
        self.strangers.warn(&self.store, "without probes", &CALLS_RUNTIME);
        self.interner.finish().finish(&self.store, observer);
        let (exit_code, exit_signal) = match exit {
            Some(Exit::Code(code)) => (Some(code), None),
            Some(Exit::Signal(signal)) => (None, Some(signal)),
            None => (None, None),
        };
        let facts = &mut self.store.pending().facts;
        facts.delays.push(Delay { time_ns: 0, lost_ns });
        let without_lookahead = "`whyslow calls` takes no bursts".into();
        facts.totals = Some(Totals {
            wall_ns,
            exit_code,
            exit_signal,
            waits_measured: true,
            finished: true,
            without_lookahead,
            ..Totals::default()
        });
    }
}
