//! Measures this core's latencies and throughputs by instruction class, and holds its table against them, before and
//! after calibration.

use whyslow_isa::kernels::{TimedCode, TimedCore};
use whyslow_model::Model;
use whyslow_model::core::{Core, Table, calibrate, table_for_cpuinfo};
use whyslow_sys::procfs;

use crate::scoreboard::{Scoreboard, at_least, percent};

const TOLERANCE: f64 = 0.25;

fn compare(name: &str, table: &Table, timed: &TimedCore, board: &mut Scoreboard) {
    let core = Core::new(table).expect("a whole table");
    let mut agreements = Vec::new();
    println!("{name}: cycles, measured / modelled\n{:22}{:>16}{:>16}", "class", "one chain", "many chains");
    for kernel in &timed.kernels {
        let cell = |timed: Option<&TimedCode>| {
            let Some(timed) = timed else { return " ".repeat(16) };
            let cycles = [timed.cycles, Model::new(core.clone()).loop_cycles(timed.code)];
            let [measured, modelled] = cycles.map(|cycles| cycles / kernel.count as f64);
            let agrees = (modelled / measured - 1.0).abs() <= TOLERANCE;
            agreements.push(agrees);
            format!("{measured:7.2} /{modelled:6.2}{}", if agrees { ' ' } else { '!' })
        };
        println!(
            "{:22}{}",
            kernel.key,
            [kernel.chained.as_ref(), Some(&kernel.independent)].map(cell).concat()
        );
    }
    board.check(
        &format!("{name}: figures within a quarter, %"),
        &[percent(&agreements, |agrees| *agrees)],
        at_least(90.0),
    );
}

pub fn run(board: &mut Scoreboard) {
    let timed = whyslow_lookahead::measure_kernels().expect("a processor with AVX2");
    println!("width {:.2}, {:.2?}", timed.width, timed.branches);
    let own = table_for_cpuinfo(|key| procfs::field("/proc/cpuinfo", key).unwrap_or_default());
    compare(own, &Table::built_in(own).expect("a built-in table"), &timed, board);
    let mut generic = Table::built_in("generic").expect("a built-in table");
    generic.amend(&calibrate(&generic, &timed).expect("a calibration")).expect("valid lines");
    compare("generic, calibrated", &generic, &timed, board);
}
