//! Sets a recording up: checks the target, picks the best sampler that works, and starts the command.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::time::SystemTime;

use whyslow_profile::{Arch, Run, Sampler, Target};
use whyslow_stops::{Follower, Method};
use whyslow_sys::access::Obstacle;
use whyslow_sys::launch::HeldChild;
use whyslow_sys::signals::{JobControl, Signals};
use whyslow_sys::{Pid, cgroup, clock, own_process, perf, procfs};

use crate::bursts::{self, Bursts};
use crate::capabilities::{self, Allowed};
use crate::counting::Companion;
use crate::heap::Heap;
use crate::monitor::Monitor;
use crate::naming::NamingThread;
use crate::output::ProfileFile;
use crate::regions::Regions;
use crate::repeat::Repeat;
use crate::session::{Recording, Session};
use crate::stacks::Recorder;
use crate::store::{Store, WriterThread};
use crate::timer::{Buffers, EventsRequest, Timer};
use crate::watch::{Discovery, Roots, StopMethod, Stops, Watcher};
use crate::{Error, Observer, Options, SamplerChoice, Scope};

/// Records until the command or the processes end, the duration is up, or we are asked to stop.
pub fn record(options: &Options, observer: &mut dyn Observer) -> Result<Recording, Error> {
    let roots = find_roots(&options.scope)?;
    let events = EventsRequest::new(options)?;
    let output_error = |error: io::Error| Error::Output(options.output.clone(), error);
    let mut output = ProfileFile::create(&options.output).map_err(output_error)?;
    let mut regions = (options.scope == Scope::Command).then(Regions::new).flatten();
    let heap = options.command.first().filter(|_| options.tracks_heap).map(|command| Heap::new(command));
    let mut variables = Vec::from_iter(regions.as_ref().map(Regions::variable));
    variables.extend(heap.iter().flatten().flat_map(Heap::variables));
    // First, so that it inherits nothing that we change below.
    let child = (!options.command.is_empty())
        .then(|| HeldChild::fork_with(&options.command, &variables))
        .transpose()?;
    let (signals, job_control) = (Signals::watch()?, JobControl::defer());
    let file_limit = own_process::raise_file_limit();
    if options.sampler != SamplerChoice::Ptrace && options.scope != Scope::System {
        capabilities::prepare_for_timers();
    }

    let cgroup_folder =
        if let Some(Roots::Cgroup(folder)) = &roots { Some(File::open(folder)?) } else { None };
    let discovery = roots.map(Discovery::new);
    let threads = discovery.as_ref().map(Discovery::search).unwrap_or_default();
    let may_stop = match (&options.scope, threads.first()) {
        (Scope::Command, _) | (_, None) => capabilities::stop_children(),
        (_, Some((pid, _))) => capabilities::stop_process(*pid),
    };
    let first_thread = match (&options.scope, &child) {
        (Scope::Command, Some(child)) => Some(child.pid()),
        _ => threads
            .iter()
            .map(|(_, tid)| *tid)
            .find(|tid| procfs::stat(*tid).is_ok_and(|stat| !stat.is_dead())),
    };
    // A cgroup that perf_event may not follow as a whole is followed thread by thread.
    let perf_scopes: Vec<_> = match &options.scope {
        Scope::System => vec![perf::Scope::Everything],
        _ => cgroup_folder
            .iter()
            .map(|folder| perf::Scope::Cgroup(folder.as_fd()))
            .chain(first_thread.map(perf::Scope::Thread))
            .collect(),
    };
    let core = match &may_stop {
        _ if options.scope == Scope::System => Err("lookahead is off for the whole system".into()),
        _ if !options.has_timer() => Err("lookahead is off when events are chosen with -e".into()),
        _ if options.lookahead_percent == 0.0 => Err("lookahead was turned off".into()),
        _ if !cfg!(target_arch = "x86_64") => Err("lookahead is unavailable on this processor".into()),
        Err(obstacle) => Err(format!("lookahead needs ptrace, and {obstacle}")),
        Ok(()) => Ok(bursts::core()?),
    };
    let store = Store::default();
    let mut recorder =
        Recorder::new(store.clone(), NamingThread::start(store.clone(), &options.source_folders)?, options);
    recorder.heap = heap
        .and_then(|heap| heap.inspect_err(|why| store.warn(format!("The heap is not tracked: {why}."))).ok());
    recorder.heap.iter().try_for_each(Heap::serve)?;
    let (sampler, mut timer) = choose_sampler(options, &events, &perf_scopes, &may_stop, file_limit, &store)?;
    let stop_method = match (sampler, &may_stop) {
        (_, Err(_)) => StopMethod::Never,
        (Sampler::Ptrace, _) => choose_stops(options, child.as_ref().map(HeldChild::pid), &perf_scopes)?,
        _ => StopMethod::OnRequest(Method::UserTimer),
    };
    let period_ns = match stop_method {
        StopMethod::AtTicks(_) => Follower::period_ns(options.period_ns()),
        _ => options.period_ns(),
    };

    let run = Run { period_ns, ..describe(options, sampler) };
    store.pending().facts.run = Some(run.clone());
    let writer = WriterThread::start(output.spool(), store.clone()).map_err(output_error)?;
    recorder.tasks.keeps_data = timer.as_ref().is_some_and(Timer::samples_data_addresses);
    if options.scope == Scope::Command {
        own_process::adopt_orphans();
    } else {
        attach(&threads, timer.as_mut(), &mut recorder);
    }
    let bursts = core.map(|core| {
        Bursts::new(options.lookahead_percent, options.scope == Scope::Command, timer.is_some(), core)
    });
    if bursts.is_ok() && options.scope != Scope::Command {
        observer.will_pause(options.lookahead_percent);
    }
    let counted: Vec<_> = match &child {
        Some(child) if options.scope == Scope::Command => vec![child.pid()],
        // A process that joins a cgroup later would be missed.
        _ if cgroup_folder.is_some() => Vec::new(),
        _ => threads.iter().map(|(_, tid)| *tid).collect(),
    };
    // Events that the user names get the counters to themselves.
    let counts = options.events.is_automatic && options.has_timer();
    let companion = counts
        .then(|| Companion::open(&counted, options.scope == Scope::Command && options.delay_ns == 0))
        .flatten();
    let monitor = Monitor::new(file_limit);
    child.iter().for_each(|child| observer.launching(child.pid()));
    own_process::wake_promptly();
    let stops = Stops::new(stop_method, period_ns)?;
    signals.hear_of_children(!stops.is_following());
    let start_ns = clock::now_ns();
    regions.iter_mut().for_each(|regions| regions.start(start_ns + options.delay_ns, companion.is_some()));
    let release = |child: HeldChild| {
        if options.runs > 1 && options.scope == Scope::Command {
            let has_events = timer.is_some() || companion.is_some();
            Repeat::start(child, options.runs, has_events, &store)
                .map(|(repeat, pid)| (Some(repeat), Some(pid)))
        } else {
            child.release().map(|pid| (None, Some(pid)))
        }
    };
    let (repeat, command) =
        child.map_or(Ok((None, None)), release).map_err(|error| Error::exec(&options.command, error))?;
    output.publish();

    recorder.origin_ns = start_ns + options.delay_ns;
    // Kernel time is what the timer's samples leave over, so without them the watcher must not look for it.
    let sampler = if options.has_timer() { sampler } else { Sampler::Perf };
    let watcher = discovery.map(|discovery| Watcher::new(discovery, sampler, period_ns, stops, file_limit));
    let has_lookahead = bursts.is_ok();
    let session = Session::new(options, recorder, timer, watcher, bursts, monitor, command)
        .with_regions(regions)
        .with_repeat(repeat)
        .with_run(run);
    let command = session.run((signals, job_control), companion, || writer.has_failed(), observer);
    let profile = output.finish(writer.finish()).map_err(output_error);
    if has_lookahead {
        bursts::measure_machine_if_due(clock::now_ns() - start_ns);
    }
    Ok(Recording { profile, command })
}

/// `None` if there is no particular set of threads to watch.
fn find_roots(scope: &Scope) -> Result<Option<Roots>, Error> {
    let process_of = |pid: &Pid| {
        let process = procfs::status_field(*pid, "Tgid").ok().and_then(|id| id.parse().ok());
        process.filter(|_| procfs::is_alive(*pid)).ok_or(Error::NoSuchProcess(*pid))
    };
    Ok(match scope {
        Scope::System => None,
        Scope::Command => Some(Roots::Launched),
        Scope::Processes(pids) => {
            Some(Roots::Processes(pids.iter().map(process_of).collect::<Result<_, _>>()?))
        }
        Scope::Cgroup(name) => match &cgroup::find(name)[..] {
            [] => return Err(Error::NoSuchCgroup(name.clone())),
            [folder] => Some(Roots::Cgroup(folder.clone())),
            [first, second, ..] => {
                return Err(Error::AmbiguousCgroup(name.clone(), first.clone(), second.clone()));
            }
        },
    })
}

/// A timer on the first of `scopes` that allows one, and what keeps it out of the kernel, if anything.
fn open_timer<'a>(
    options: &Options,
    scopes: &[perf::Scope<'a>],
) -> Result<(Buffers, perf::Scope<'a>, Allowed), Obstacle> {
    let period_ns = if options.has_timer() { options.slowest_period_ns() } else { 0 };
    let open = |scope: &perf::Scope<'a>| {
        let in_kernel = capabilities::timer(*scope, true);
        in_kernel.clone().or_else(|_| capabilities::timer(*scope, false))?;
        Ok((
            Buffers::open(period_ns, in_kernel.is_ok(), options.scope == Scope::Command, *scope)?,
            *scope,
            in_kernel,
        ))
    };
    let nothing = Err(Obstacle::Other("no such process".into()));
    scopes.iter().fold(nothing, |result, scope| result.or_else(|_| open(scope)))
}

/// Also says, in the profile, what is lacking and how to get it.
fn choose_sampler(
    options: &Options,
    events: &EventsRequest,
    scopes: &[perf::Scope],
    may_stop: &Allowed,
    file_limit: u64,
    store: &Store,
) -> Result<(Sampler, Option<Timer>), Error> {
    let can_use_stops =
        options.sampler != SamplerChoice::Perf && options.scope != Scope::System && options.has_timer();
    if options.sampler == SamplerChoice::Ptrace && can_use_stops {
        return may_stop.clone().map(|()| (Sampler::Ptrace, None)).map_err(Error::PtraceRefused);
    }
    match (open_timer(options, scopes), may_stop) {
        (Ok((buffers, scope, in_kernel)), _) => {
            if let (Err(obstacle), true) = (may_stop, options.scope != Scope::System) {
                let what =
                    if in_kernel.is_ok() { "Very deep stacks" } else { "Kernel time, very deep stacks" };
                store.warn(format!(
                    "{what} and some waits lack their callers, and there is no lookahead: {obstacle}; {}.",
                    obstacle.remedy()
                ));
            }
            if in_kernel.is_ok() && !capabilities::kernel_symbols() {
                store
                    .warn("Kernel functions have no names; run `sudo sysctl kernel.kptr_restrict=0`.".into());
            }
            let mut timer = Timer::start(buffers, scope, options, file_limit)?;
            timer.add_events(events, scope, store)?;
            Ok((if in_kernel.is_ok() { Sampler::Perf } else { Sampler::PerfUser }, Some(timer)))
        }
        (Err(perf), _) if !can_use_stops => Err(Error::PerfRefused(perf)),
        (Err(perf), Err(ptrace)) if perf == *ptrace => Err(Error::PerfRefused(perf)),
        (Err(perf), Err(ptrace)) => Err(Error::BothRefused { perf, ptrace: ptrace.clone() }),
        (Err(perf), Ok(())) => {
            store.warn(format!(
                "Sampled through ptrace, because {perf}; {}. Such samples fall on the scheduler's tick, so the shares \
                 of a program that works to a clock's rhythm can be wrong.",
                perf.remedy()
            ));
            Ok((Sampler::Ptrace, None))
        }
    }
}

/// For the ptrace sampler. `child` has yet to call exec.
fn choose_stops(options: &Options, child: Option<Pid>, scopes: &[perf::Scope]) -> Result<StopMethod, Error> {
    let launched = child.filter(|_| options.scope == Scope::Command);
    let without_timers = match (launched, whyslow_stops::can_follow()) {
        (Some(child), Ok(())) => return Ok(StopMethod::AtTicks(child)),
        (Some(_), Err(why)) => why,
        (None, _) => "a running process cannot be given a timer",
    };
    if options.may_interrupt {
        return Ok(StopMethod::OnRequest(Method::Interrupt));
    }
    let refusal = scopes.last().and_then(|scope| capabilities::timer(*scope, false).err());
    let without_perf = refusal.map_or("--sampler ptrace rules out perf_event".into(), |obstacle| {
        format!("{obstacle} ({})", obstacle.remedy())
    });
    Err(Error::OnlyInterrupts { without_perf, without_timers })
}

fn attach(threads: &[(Pid, Pid)], mut timer: Option<&mut Timer>, recorder: &mut Recorder) {
    let mut refusals = Vec::new();
    for (pid, tid) in threads {
        let refusal = timer.as_mut().and_then(|timer| timer.cover(*tid).err());
        refusals.extend(refusal.filter(|error| error.raw_os_error() != Some(libc::ESRCH)));
        recorder.tasks.process(*pid, &mut recorder.interner);
    }
    if let Some(error) = refusals.first() {
        let fix = if error.raw_os_error() == Some(libc::EMFILE) {
            Obstacle::TooManyFiles
        } else {
            Obstacle::OtherUser
        }
        .remedy();
        recorder.store.warn(format!(
            "{} of {} threads could not be sampled: {error}; {fix}.",
            refusals.len(),
            threads.len()
        ));
    }
}

fn describe(options: &Options, sampler: Sampler) -> Run {
    let (target, command) = match &options.scope {
        Scope::Command => {
            (Target::Command, options.command.iter().map(|arg| arg.to_string_lossy().into_owned()).collect())
        }
        Scope::Processes(pids) => (
            Target::Processes,
            pids.first().and_then(|pid| procfs::command_line(*pid).ok()).unwrap_or_default(),
        ),
        Scope::Cgroup(name) => (Target::Cgroup, vec![name.clone()]),
        Scope::System => (Target::System, Vec::new()),
    };
    Run {
        command,
        target: target.into(),
        sampler: sampler.into(),
        labels: options.labels.clone(),
        duty_share: options.duty_share,
        ..describe_machine()
    }
}

/// A run that starts here and now.
pub(crate) fn describe_machine() -> Run {
    Run {
        started_unix_s: SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs()),
        arch: if cfg!(target_arch = "aarch64") { Arch::Aarch64 } else { Arch::X86_64 }.into(),
        cpus: procfs::online_cpus().len() as u32,
        cpu_model: capabilities::cpu_model(),
        kernel: capabilities::kernel_release(),
        whyslow_version: env!("CARGO_PKG_VERSION").into(),
        ..Run::default()
    }
}
