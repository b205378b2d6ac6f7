//! `stat` on this machine.

use std::process::ExitCode;

use whyslow_collect::counting::host::Disk;
use whyslow_collect::counting::{self, Access, Job, Outcome, Split, Target};
use whyslow_collect::{Error, RunningCommand};
use whyslow_pmu::{Encoder, Machine, Plan, Request, number_list};
use whyslow_sys::procfs;

use super::output::Output;
use super::{Args, estimate, failure};
use crate::console;
use crate::failure::{Failure, OWN_FAILURE};

pub fn run(args: &Args) -> Result<ExitCode, Failure> {
    if args.catalogs.cpuid.is_some() {
        return Err(Failure::usage(
            "--cpuid is for --from: another CPU's events cannot be counted on this one",
        ));
    }
    let mut machine = args.catalogs.machine();
    machine.tsc_hz = machine.has_core_pmu.then(whyslow_sys::clock::tsc_hz).flatten();
    let job = job(args, &machine)?;
    // With a command, every other status is the command's.
    let as_ours =
        |failure: Failure| if job.command.is_empty() { failure } else { failure.with_status(OWN_FAILURE) };
    let catalog = args.catalogs.load(&machine).map_err(failure).map_err(as_ours)?;
    if let Target::Processes(pids) = &job.target
        && let Some(pid) = pids.iter().find(|pid| procfs::stat(**pid).is_err())
    {
        return Err(as_ours(Failure::new(Error::NoSuchProcess(*pid))));
    }
    let rights = Access::rights(&job.target);
    if let (Err(obstacle), false) = (&rights, job.target == Target::Command) {
        return Err(as_ours(Failure::new(format!(
            "cannot count with perf_event: {obstacle}; {}",
            obstacle.remedy()
        ))));
    }
    let access = Access::new(Encoder { machine: &machine, catalog: &catalog, files: Some(&Disk) }, &rights);
    let mut request = args.request();
    let plan = planned(args, &access, &request, &job).map_err(as_ours)?;
    let mut output = Output::open(args, record_target(&job)).map_err(as_ours)?;
    let run_failure = |error| Failure::of_run(error, !job.command.is_empty());

    if let Some(percent) = estimate::budget(args, &access, &plan, &job) {
        let (command, shown) = estimate::run(&access, &plan, &job, percent, output).map_err(run_failure)?;
        return end(command, shown.map_err(as_ours));
    }
    let mut outcome = counting::count_and_monitor(&access, &plan, &job, &mut |runs, monitored| {
        let time_s = runs.first().and_then(|run| run.label.time_s);
        output.add(runs, None);
        output.add_system(time_s, whyslow_analysis::series(&monitored, &(0..u64::MAX)));
        output.is_open()
    })
    .map_err(run_failure)?;
    while args.drilldown
        && !outcome.was_cut_short
        && let nodes @ [_, ..] = &request.deepen(&outcome.runs)[..]
    {
        if output.is_text() {
            console::say(&format!("running the command again, to look into {}.", nodes.join(" and ")));
        }
        let plan = planned(args, &access, &request, &job).map_err(as_ours)?;
        outcome = counting::count(&access, &plan, &job, &mut |_| true).map_err(run_failure)?;
    }
    let Outcome { runs, command, .. } = outcome;
    output.add(runs, None);
    end(command, output.finish(None).map_err(as_ours))
}

fn job(args: &Args, machine: &Machine) -> Result<Job, Failure> {
    let target = match &args.cpu {
        Some(list) => {
            let cpus = number_list(list).filter(|cpus| cpus.iter().all(|cpu| machine.cpus.contains_key(cpu)));
            let mut cpus = cpus.ok_or_else(|| {
                Failure::usage(format!(
                    "`{list}` is not a list of online CPUs, such as 0-3,8; `lscpu` shows them"
                ))
            })?;
            cpus.sort_unstable();
            cpus.dedup();
            Target::Cpus(cpus)
        }
        None if args.all_cpus => Target::Cpus(machine.cpus.keys().copied().collect()),
        None if !args.pid.is_empty() => Target::Processes(args.pid.clone()),
        None if !args.command.is_empty() => Target::Command,
        None => {
            return Err(Failure::usage(
                "nothing to count. Give a command, as in `whyslow stat ./app`, or -p PID, -a or --from FILE",
            ));
        }
    };
    let splits = [
        (args.per_thread, Split::Thread),
        (args.per_cpu, Split::Cpu),
        (args.per_core, Split::Core),
        (args.per_socket, Split::Socket),
    ];
    let split =
        splits.into_iter().find(|(is_chosen, _)| *is_chosen).map_or(Split::Nothing, |(_, split)| split);
    if !matches!(split, Split::Nothing | Split::Thread) && !matches!(target, Target::Cpus(_)) {
        return Err(Failure::usage(
            "counts for each CPU, core or socket are of everything that runs there; add -a",
        ));
    }
    Ok(Job {
        split,
        interval_ns: args.interval,
        duration_ns: args.duration,
        reruns: args.no_multiplex,
        ..Job::new(target, args.command.clone())
    })
}

/// With warnings about what was asked for and will be missing.
fn planned(args: &Args, access: &Access, request: &Request, job: &Job) -> Result<Plan, Failure> {
    let mut plan = access.plan(request, job).map_err(failure)?;
    let catalog = access.encoder.catalog;
    plan.warnings.extend(catalog.warnings.iter().cloned());
    let has_all = catalog.cores.iter().all(|core| core.is_complete);
    if args.asks_for_tree() && !plan.has_tree() {
        let why = access
            .counts_instructions()
            .err()
            .unwrap_or("this processor has no events for it, or the kernel does not offer them".into());
        plan.warnings.push(format!("The counters give no top-down tree: {why}."));
    } else if args.is_plain() && !plan.has_tree() && access.counts_instructions().is_ok() {
        plan.warnings.push(
            "This processor's counters give no top-down tree; on x86-64, `--topdown` models one.".into(),
        );
    } else if (request.level > 2 || args.drilldown) && !has_all {
        plan.warnings.push(
            "The built-in tree ends at level 2; `whyslow events fetch` brings what more the vendor has."
                .into(),
        );
    }
    if args.detailed > 0 {
        let measured = |name: &str| plan.has_metric(name);
        let lacking: Vec<_> = [
            ("gflops", "GFLOP/s"),
            ("memory_read_bandwidth", "memory bandwidth"),
            ("l1d_mpki", "cache misses"),
            ("dtlb_mpki", "TLB misses"),
        ]
        .into_iter()
        .filter_map(|(metric, what)| (!measured(metric)).then_some(what))
        .collect();
        plan.warnings.extend((!lacking.is_empty()).then(|| {
            format!("No counters here give {}; `-M Flops,Memory,Cache,TLB` says why.", lacking.join(", "))
        }));
    }
    if access.user_only {
        plan.warnings.push(
            "Events in the kernel are left out; `sudo sysctl kernel.perf_event_paranoid=1` allows them."
                .into(),
        );
    }
    if job.split == Split::Thread {
        plan.warnings.push(
            "Each new thread is counted from when whyslow sees it, a few milliseconds after it starts."
                .into(),
        );
    }
    Ok(plan)
}

fn record_target(job: &Job) -> String {
    let quoted = |word: &std::ffi::OsString| match word.to_string_lossy() {
        word if !word.is_empty()
            && word.chars().all(|letter| letter.is_alphanumeric() || "/._-=,:".contains(letter)) =>
        {
            word.into_owned()
        }
        word => format!("'{}'", word.replace('\'', r"'\''")),
    };
    match &job.target {
        Target::Command => format!("-- {}", job.command.iter().map(quoted).collect::<Vec<_>>().join(" ")),
        Target::Processes(pids) => {
            format!("-p {}", pids.iter().map(i32::to_string).collect::<Vec<_>>().join(","))
        }
        Target::Cpus(_) => "-a".into(),
    }
}

fn end(command: Option<RunningCommand>, shown: Result<(), Failure>) -> Result<ExitCode, Failure> {
    let status = command
        .map(RunningCommand::wait)
        .transpose()
        .map_err(|error| Failure::new(error).with_status(OWN_FAILURE))?;
    shown.map(|()| status.map_or(ExitCode::SUCCESS, crate::failure::exit_code))
}
