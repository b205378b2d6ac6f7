//! The exact call graph as JSON.

use serde_json::{Value as Json, json};
use whyslow_analysis as analysis;

use super::places::Position;
use crate::views::{list, seconds};

views! {
    struct CallRow<'a>(row: &'a analysis::CallRow) {
        name: &'a str = row.name,
        module: &'a str = row.module,
        count: u64 = row.count,
        self_s: Option<f64> = row.times.map(|times| seconds(times.self_ns)),
        total_s: Option<f64> = row.times.map(|times| seconds(times.total_ns)),
        wait_s: Option<f64> = row.times.map(|times| seconds(times.wait_ns)),
        total_wait_s: Option<f64> = row.times.map(|times| seconds(times.total_wait_ns)),
        median_s: Option<f64> = row.times.and_then(|times| times.median_ns).map(seconds),
        slowest_s: Option<f64> = row.times.and_then(|times| times.slowest_ns).map(seconds),
        too_short: Option<bool> = row.times.map(|times| times.is_too_short),
        may_miss_calls: bool = row.may_miss_calls,
        ..position: Position<'a> = Position::new(row.position.as_ref()),
    }

    struct CallGraph<'a>(calls: &'a analysis::Calls) {
        count: u64 = calls.count,
        probe_s: f64 = calls.probes.cost_ns / 1e9,
        probed_functions: u64 = calls.probes.functions,
        pairs: Vec<CallPair<'a>> = list(&calls.pairs, CallPair::new),
        critical_path: Vec<CallStep<'a>> = list(&calls.critical_path, CallStep::new),
        left_alone: Vec<Json> = list(&calls.left_alone, |[name, module, reason]| {
            json!({"name": name, "module": module, "reason": reason})
        }),
    }

    struct CallPair<'a>(pair: &'a analysis::CallPair) {
        caller: Option<&'a str> = pair.caller.map(|(_, name)| name),
        callee: &'a str = pair.callee.1,
        count: u64 = pair.count,
        total_s: f64 = seconds(pair.total_ns),
    }

    struct CallStep<'a>(step: &'a analysis::CallStep) {
        name: &'a str = step.name,
        count: u64 = step.count,
        self_s: f64 = seconds(step.self_ns),
        total_s: f64 = seconds(step.total_ns),
    }
}
