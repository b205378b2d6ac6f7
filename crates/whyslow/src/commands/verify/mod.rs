//! `whyslow doctor --verify`.

mod recordings;

use std::path::Path;
use std::process::ExitCode;

pub use recordings::{Loop, run_loop};
use serde_json::{Value, json};
use whyslow_collect::capabilities;
use whyslow_collect::counting::host::Disk;
use whyslow_collect::counting::verify::{self, Check};
use whyslow_collect::counting::{Access, Target};
use whyslow_pmu::{Catalog, Encoder, Machine};
use whyslow_render::terminal::{Paint, printable};
use whyslow_sys::procfs;

use crate::console::{self, Stream};
use crate::failure::Failure;
use crate::output::{self, kinds};

const USUAL_FILE: &str = "whyslow-verify.json";

fn verdict(check: &Check) -> (Paint, &'static str) {
    match check.found {
        Err(_) => (Paint::Faint, "not measured"),
        _ if check.passes() => (Paint::Good, "trusted"),
        _ => (Paint::Hot, "wrong"),
    }
}

/// Fails only if something is measured, and measured wrongly.
pub fn run(as_json: bool, path: Option<&Path>) -> Result<ExitCode, Failure> {
    path.map_or(Ok(()), |path| output::check(path, kinds::VERIFICATION))?;
    let machine = Machine::read_cores(&Disk).with_pmu(&Disk, "ibs_op");
    let catalog = Catalog::builtin(&machine);
    // In user mode alone, interrupts add nothing to the counts.
    let rights = Access::rights(&Target::Command).map(|_| true);
    let cannot_run = |error| Failure::new(format!("cannot run the test loops: {error}"));
    let mut checks =
        verify::checks(&Access::new(Encoder::new(&machine, &catalog), &rights)).map_err(cannot_run)?;
    let (recorded, notes) = recordings::checks().map_err(cannot_run)?;
    checks.extend(recorded);
    let report = report(&machine, &catalog, &checks, &notes);
    if as_json {
        Stream::Out.write_json(&report)?;
    } else {
        let style = Stream::Out.style();
        let line = |check: &Check| {
            let (paint, word) = verdict(check);
            let (low, high) = check.expected.clone().into_inner();
            let detail = check.found.as_ref().map_or_else(
                |why| printable(why).to_string(),
                |found| format!("{found:.3} {} (expected {low} to {high})", check.test),
            );
            format!("{}  {:<24} {detail}\n", style.paint(paint, &format!("{word:<12}")), check.event)
        };
        Stream::Out.write(&checks.iter().map(line).collect::<String>())?;
    }
    let file = path.unwrap_or(USUAL_FILE.as_ref());
    match output::write(file, kinds::VERIFICATION, format!("{report:#}\n").as_bytes()) {
        Ok(()) => {
            console::say(&format!("wrote {}, which has no private data, for a bug report.", file.display()))
        }
        Err(failure) if path.is_some() => return Err(failure),
        // The verdicts stand without it.
        Err(failure) => _ = failure.report(),
    }
    Ok(ExitCode::from(u8::from(checks.iter().any(|check| check.found.is_ok() && !check.passes()))))
}

/// A message can name the program or a temporary file.
fn without_paths(text: &str) -> String {
    let is_path = |word: &str| word.trim_start_matches(['`', '\'', '"', '(']).starts_with('/');
    Vec::from_iter(text.split(' ').map(|word| if is_path(word) { "PATH" } else { word })).join(" ")
}

/// It says what kind of machine this is, and nothing about whose.
fn report(machine: &Machine, catalog: &Catalog, checks: &[Check], notes: &[String]) -> Value {
    let entry = |check: &Check| {
        json!({"event": check.event, "verdict": verdict(check).1.replace(' ', "-"), "test": check.test, "found": check.found.as_ref().ok(),
            "low": check.expected.start(), "high": check.expected.end(), "why": check.found.as_ref().err().map(|why| without_paths(why))})
    };
    let pmu = |pmu: &whyslow_pmu::Pmu| {
        json!({"name": pmu.name, "table": catalog.core(&pmu.name).map(|core| &core.name), "perf_metrics": pmu.lists("topdown-retiring"),
            "mem_loads": pmu.lists("mem-loads")})
    };
    // The rest of a release is whatever its builder chose to add.
    let release = capabilities::kernel_release();
    let version = release.split(|letter: char| !letter.is_ascii_digit() && letter != '.').next();
    let flags = procfs::field("/proc/cpuinfo", "flags").ok();
    json!({
        "schema": 1,
        "verified_by": concat!("whyslow ", env!("CARGO_PKG_VERSION")),
        "cpuid": machine.cpu_id.to_string(),
        "kernel": version,
        "hypervisor": flags.map(|flags| flags.split(' ').any(|flag| flag == "hypervisor")),
        "smt": machine.smt,
        "nmi_watchdog": machine.nmi_watchdog,
        "perf_event_paranoid": procfs::kernel_setting::<i32>("perf_event_paranoid"),
        "samples_kernel": capabilities::kernel_timer().is_ok(),
        "pmus": Vec::from_iter(machine.pmus.iter().filter(|_| machine.has_core_pmu).map(pmu)),
        "events": Vec::from_iter(checks.iter().map(entry)),
        "notes": Vec::from_iter(notes.iter().map(|note| without_paths(note))),
    })
}
