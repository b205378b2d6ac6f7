//! What the command line reads for itself: the values of options, and the start of a file that an output would replace.

// The program has no library to take these from.
#[path = "../../whyslow/src/output/kinds.rs"]
mod kinds;
#[path = "../../whyslow/src/units.rs"]
mod units;

use kinds::{FIREFOX, FOLDED, MANUAL, PAGE, PPROF, STAT, VERIFICATION};
use whyslow_pmu::{CpuId, Machine};

use crate::texts::{self, CPUS};

pub fn option(input: &[u8]) {
    let text = &*String::from_utf8_lossy(input);
    let (pattern, name) = text.split_once(' ').unwrap_or((text, ""));
    whyslow_analysis::matches(pattern, name);
    _ = (text.parse::<whyslow_analysis::Key>(), text.parse::<whyslow_analysis::fleet::Dimension>());
    if let Ok(cpu_id) = text.parse::<CpuId>() {
        Machine::typical(&cpu_id);
    }
    _ = (
        units::duration_ns(text),
        units::delay_ns(text),
        units::time_range_ns(text),
        units::address_range(text),
    );
    _ = (units::share(text), units::lookahead_percent(text), units::bytes(text), units::label(text));
    _ = [PAGE, FOLDED, PPROF, FIREFOX, STAT, VERIFICATION, MANUAL].map(|kind| (kind.recognises)(input));
}

pub fn seeds() -> Vec<Vec<u8>> {
    let values = ["*a*a*a*a*a*a*a*a*b aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa", "function", "label:host"];
    let quantities = ["1.5ms,2m", "0x10..0x20", "2 GiB", "20%", "a=b"];
    let heads = ["app;f 12\n", "0.1,12,,cycles,100,100.00,,\n0.1,,,,,,1.500,ipc\n", "a\n\ncount event\n"];
    texts::seeds(&[&CPUS[..], &values, &quantities, &heads].concat())
}
