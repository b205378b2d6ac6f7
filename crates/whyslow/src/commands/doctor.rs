//! `whyslow doctor`.

use std::path::PathBuf;
use std::process::ExitCode;

use serde_json::json;
use whyslow_collect::capabilities::{self, Allowed};
use whyslow_collect::counting::host::Disk;
use whyslow_collect::counting::{Access, Target};
use whyslow_pmu::{Catalog, Encoder, Machine};
use whyslow_render::terminal::{Paint, printable};

use super::timers::Timers;
use super::verify;
use crate::console::Stream;
use crate::failure::Failure;

/// With a smaller copy, more stacks need a stop to be whole.
const AMPLE_STACK_BYTES: u32 = 32 << 10;

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Count and record loops whose answers are known, and say what can be trusted
    #[arg(long)]
    verify: bool,
    /// Where --verify writes its results, for a bug report [default: whyslow-verify.json]
    #[arg(short, long, value_name = "FILE", requires = "verify")]
    output: Option<PathBuf>,
    /// Be the program that --verify records
    #[arg(long, hide = true, exclusive = true)]
    run_loop: Option<verify::Loop>,
}

struct Check {
    id: &'static str,
    title: String,
    problem: Option<Problem>,
}

struct Problem {
    cause: &'static str,
    why: String,
    fix: String,
}

impl Check {
    fn tried(id: &'static str, title: &str, allowed: &Allowed) -> Self {
        let problem = allowed.as_ref().err().map(|obstacle| Problem {
            cause: obstacle.kind(),
            why: obstacle.to_string(),
            fix: obstacle.remedy(),
        });
        Self { id, title: title.into(), problem }
    }

    fn found(id: &'static str, title: &str, works: bool, [cause, why, fix]: [&'static str; 3]) -> Self {
        Self {
            id,
            title: title.into(),
            problem: (!works).then(|| Problem { cause, why: why.into(), fix: fix.into() }),
        }
    }
}

fn hardware_counters() -> Check {
    let machine = Machine::read_cores(&Disk);
    let (id, title) = ("hardware_counters", "Hardware performance counters");
    let rights = Access::rights(&Target::Command);
    if let (Err(obstacle), true) = (&rights, machine.has_core_pmu) {
        return Check::tried(id, title, &Err(obstacle.clone()));
    }
    let why = if machine.has_core_pmu {
        Access::new(Encoder::new(&machine, &Catalog::builtin(&machine)), &rights).counts_instructions().err()
    } else {
        Some("this machine exposes none".into())
    };
    let fix = "nothing to do: whyslow does not need them";
    Check {
        id,
        title: title.into(),
        problem: why.map(|why| Problem { cause: "machine", why, fix: fix.into() }),
    }
}

pub fn run(args: &Args) -> Result<ExitCode, Failure> {
    if let Some(which) = args.run_loop {
        return verify::run_loop(which);
    } else if args.verify {
        return verify::run(args.json, args.output.as_deref());
    }
    let (user, kernel, stops, buffers) = (
        capabilities::user_timer(),
        capabilities::kernel_timer(),
        capabilities::stop_children(),
        capabilities::buffer_bytes(),
    );
    let (sampler, verdict) = match (buffers.is_ok(), kernel.is_ok(), stops.is_ok()) {
        (true, true, _) => (Some("perf"), "whyslow samples user and kernel code with perf_event."),
        (true, false, _) => (
            Some("perf-user"),
            "whyslow samples user code with perf_event, and shows kernel time as [kernel].",
        ),
        (false, _, true) => {
            (Some("ptrace"), "whyslow samples launched commands through ptrace, once in each scheduler tick.")
        }
        (false, _, false) => (None, "whyslow cannot record here until perf_event or ptrace is allowed."),
    };
    let mut checks = vec![
        Check::tried("perf_event", "Sample user code with perf_event", &user),
        Check::tried("kernel_sampling", "Sample kernel code", &kernel),
        Check::tried("system_wide", "Record the whole system (-a)", &capabilities::system_timer()),
        Check::tried("ptrace", "Stop a launched command with ptrace (deep stacks, fallback sampler)", &stops),
        Check::tried(
            "ptrace_attach",
            "Read the stacks of your other processes (waits with -p)",
            &capabilities::stop_own_processes(),
        ),
    ];
    checks.extend(user.is_ok().then(|| match buffers {
        Ok((ring_bytes, stack_bytes)) => {
            let title = format!(
                "Full-size sample buffers ({} KiB a CPU, {} KiB of stack a sample)",
                ring_bytes >> 10,
                stack_bytes.div_ceil(1024)
            );
            Check::found(
                "buffers",
                &title,
                stack_bytes >= AMPLE_STACK_BYTES,
                ["limit", "the locked-memory limit makes them small", "raise it with `ulimit -l 65536`"],
            )
        }
        Err(obstacle) => Check::tried("buffers", "Sample buffers", &Err(obstacle)),
    }));
    let hidden = [
        "sysctl",
        "the kernel hides its addresses",
        "use sudo, or run `sudo sysctl kernel.kptr_restrict=0 kernel.perf_event_paranoid=1`",
    ];
    let no_server = [
        "unset",
        "DEBUGINFOD_URLS is not set",
        "set it to your distribution's server, or install debug packages",
    ];
    let has_server = std::env::var("DEBUGINFOD_URLS").is_ok_and(|urls| !urls.trim().is_empty());
    checks.extend([
        Check::found("kernel_symbols", "Name kernel functions", capabilities::kernel_symbols(), hidden),
        Check::found("debuginfod", "Download symbols for system libraries", has_server, no_server),
        hardware_counters(),
    ]);

    let (cpu, release) = (capabilities::cpu_model(), capabilities::kernel_release());
    let timers = Timers::measure();
    if args.json {
        let check = |check: &Check| {
            let problem = check.problem.as_ref();
            json!({"id": check.id, "title": check.title, "ok": problem.is_none(), "cause": problem.map(|p| p.cause),
                "why": problem.map(|p| &p.why), "fix": problem.map(|p| &p.fix)})
        };
        let checks: Vec<_> = checks.iter().map(check).collect();
        Stream::Out.write_json(
            &json!({"schema": 1, "cpu": cpu, "kernel": release, "sampler": sampler, "checks": checks,
 "clock_source": timers.source, "timers": timers.json()}),
        )?;
    } else {
        let style = Stream::Out.style();
        let line = |check: &Check| match &check.problem {
            None => format!("{}  {}\n", style.paint(Paint::Good, "yes"), check.title),
            Some(Problem { why, fix, .. }) => format!(
                "{}   {}\n       why: {why}\n       fix: {fix}\n",
                style.paint(Paint::Warm, "no"),
                check.title
            ),
        };
        let lines: String = checks.iter().map(line).collect();
        Stream::Out.write(&format!(
            "{}\n\n{lines}\n{}\n{}\n",
            printable(&format!("{cpu}, Linux {release}")),
            timers.text(&style),
            style.paint(Paint::Strong, verdict)
        ))?;
    }
    Ok(if sampler.is_some() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
