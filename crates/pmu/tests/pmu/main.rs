//! The crate through its public interface. Tests of the vendors' catalogs need the shared test data.

mod catalogs;
mod events;
mod published;
mod saved;

use std::path::Path;

use proptest::test_runner::{Config, RngSeed};
use whyslow_pmu::catalog::Source;
use whyslow_pmu::saved::{Context, analyse};
use whyslow_pmu::{Catalog, CpuId, Error, Files, Machine, Request, Run};

struct Disk;

impl Files for Disk {
    fn read(&self, path: &str) -> Option<String> {
        std::fs::read_to_string(path).ok()
    }

    fn list(&self, path: &str) -> Vec<String> {
        let names = std::fs::read_dir(path)
            .into_iter()
            .flatten()
            .flatten()
            .flat_map(|entry| entry.file_name().into_string());
        names.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
    }
}

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), ..Config::default() }
}

fn sources(folder: &Path) -> Vec<Source> {
    Source::find(&Disk, folder.to_str().unwrap())
}

fn typical(cpu_id: &str) -> (Machine, Catalog) {
    let machine = Machine::typical(&cpu_id.parse().unwrap());
    let catalog = Catalog::builtin(&machine);
    (machine, catalog)
}

/// Saved output, with every metric that it allows. An empty `cpu_id` names no CPU.
fn read(text: &str, cpu_id: &str, sources: &[Source]) -> Result<Vec<Run>, Error> {
    let cpu_id: Option<CpuId> = cpu_id.parse().ok();
    let extend = |machine: &Machine, catalog: &mut Catalog| {
        catalog.add_sources(machine, &Disk, sources);
        Ok(())
    };
    let request = Request { level: u8::MAX, ..Request::default() };
    analyse(text, &Context { place: "the text", cpu_id: cpu_id.as_ref(), request: &request, extend: &extend })
}

fn figure(run: &Run, name: &str) -> Result<f64, String> {
    let mut figures = run.figures.iter();
    figures
        .find(|figure| figure.name == name)
        .map_or(Err(format!("no {name}")), |figure| figure.value.clone())
}
