//! `whyslow doctor --verify`.

use std::process::ExitCode;

use serde_json::json;
use whyslow_collect::counting::host::Disk;
use whyslow_collect::counting::verify::{self, Check};
use whyslow_collect::counting::{Access, Target};
use whyslow_pmu::{Catalog, Encoder, Machine};
use whyslow_render::terminal::Paint;

use crate::console::Stream;
use crate::failure::Failure;

/// Fails only if an event counts, and counts wrongly.
pub fn run(as_json: bool) -> Result<ExitCode, Failure> {
    let machine = Machine::read_cores(&Disk);
    let catalog = Catalog::builtin(&machine);
    // In user mode alone, interrupts add nothing to the counts.
    let rights = Access::rights(&Target::Command).map(|_| true);
    let checks = verify::checks(&Access::new(Encoder::new(&machine, &catalog), &rights))
        .map_err(|error| Failure::new(format!("cannot run the test loops: {error}")))?;
    let verdict = |check: &Check| match check.found {
        Err(_) => (Paint::Faint, "not measured"),
        _ if check.passes() => (Paint::Good, "trusted"),
        _ => (Paint::Hot, "wrong"),
    };
    if as_json {
        let entry = |check: &Check| {
            json!({"event": check.event, "verdict": verdict(check).1.replace(' ', "-"), "test": check.test, "found": check.found.as_ref().ok(),
                "low": check.expected.start(), "high": check.expected.end(), "why": check.found.as_ref().err()})
        };
        let events: Vec<_> = checks.iter().map(entry).collect();
        Stream::Out
            .write_json(&json!({"schema": 1, "cpuid": machine.cpu_id.to_string(), "events": events}))?;
    } else {
        let style = Stream::Out.style();
        let line = |check: &Check| {
            let (paint, word) = verdict(check);
            let (low, high) = check.expected.clone().into_inner();
            let detail = check.found.clone().map_or_else(
                |why| why,
                |found| format!("{found:.3} {} (expected {low} to {high})", check.test),
            );
            format!("{}  {:<22} {detail}\n", style.paint(paint, &format!("{word:<12}")), check.event)
        };
        Stream::Out.write(&checks.iter().map(line).collect::<String>())?;
    }
    Ok(ExitCode::from(u8::from(checks.iter().any(|check| check.found.is_ok() && !check.passes()))))
}
