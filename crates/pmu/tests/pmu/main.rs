//! The crate through its public interface. Tests of the vendors' catalogs need the shared test data.

mod events;

use whyslow_pmu::{Catalog, Machine};

fn typical(cpu_id: &str) -> (Machine, Catalog) {
    let machine = Machine::typical(&cpu_id.parse().unwrap());
    let catalog = Catalog::builtin(&machine);
    (machine, catalog)
}
