//! The part of `whyslow doctor` about timers.

use serde_json::{Value as Json, json};
use whyslow_render::terminal::{Paint, Style, printable};
use whyslow_sys::timers::{self, Timer};

const YEAR_S: f64 = 365.25 * 86_400.0;

pub struct Timers {
    pub source: Option<String>,
    all: Vec<Timer>,
}

fn time(ns: f64) -> String {
    match ns {
        ..1.0 => format!("{ns:.2} ns"),
        ..1e3 => format!("{ns:.0} ns"),
        ..1e6 => format!("{:.1} µs", ns / 1e3),
        _ => format!("{:.1} ms", ns / 1e6),
    }
}

impl Timers {
    pub fn measure() -> Self {
        Self { source: timers::clock_source(), all: timers::measure() }
    }

    pub fn json(&self) -> Json {
        let timer = |timer: &Timer| {
            let across = timer.across_cpus;
            json!({
                "name": timer.name, "measures": timer.measures, "resolution_s": timer.resolution_ns / 1e9,
                "step_s": timer.step_ns.map(|ns| ns / 1e9), "cost_s": timer.cost_ns / 1e9, "range_s": timer.range_s,
                "cpus_agree": across.map(|skew| skew.backwards_ns == 0.0),
                "backwards_s": across.map(|skew| skew.backwards_ns / 1e9), "within_s": across.map(|skew| skew.within_ns / 1e9),
            })
        };
        self.all.iter().map(timer).collect()
    }

    pub fn text(&self, style: &Style) -> String {
        let row = |[name, resolution, step, cost, range, across]: [String; 6]| {
            format!("{name:24}{resolution:>11}{step:>8}{cost:>8}{range:>8}  {across}").trim_end().to_owned()
        };
        let timer = |timer: &Timer| {
            let across = match timer.across_cpus {
                None => String::new(),
                Some(skew) if skew.backwards_ns > 0.0 => {
                    style.paint(Paint::Warm, &format!("no, by {}", time(skew.backwards_ns)))
                }
                Some(skew) => format!("yes, to {}", time(skew.within_ns)),
            };
            let (step, range) =
                (timer.step_ns.map(time).unwrap_or_default(), format!("{:.0} y", timer.range_s / YEAR_S));
            row([timer.name.into(), time(timer.resolution_ns), step, time(timer.cost_ns), range, across])
                + "\n"
        };
        let title = self
            .source
            .as_ref()
            .map_or("timer".into(), |source| printable(&format!("timer (from {source})")));
        let heading = row([&title, "resolution", "step", "cost", "range", "CPUs agree"].map(str::to_owned));
        style.paint(Paint::Faint, &heading) + "\n" + &self.all.iter().map(timer).collect::<String>()
    }
}
