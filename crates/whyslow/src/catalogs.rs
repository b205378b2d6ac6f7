//! The options that say where events and metrics are defined.

use std::path::{Path, PathBuf};

use whyslow_collect::counting::host::{self, Disk};
use whyslow_pmu::{Catalog, CpuId, Error, Machine};
use whyslow_sys::bounded;

/// Nothing that these commands read is anywhere near this.
const LARGEST_TEXT_BYTES: u64 = 1 << 30;

#[derive(clap::Args)]
#[command(next_help_heading = "Catalogs")]
pub struct CatalogArgs {
    /// Take the vendors' catalogs from here, rather than those that `whyslow events` installed
    #[arg(long, value_name = "DIR")]
    catalog: Option<PathBuf>,
    /// Another machine's CPU, as in AuthenticAMD-25-61-2, GenuineIntel-6-8F-8 or 0x410fd4f0
    #[arg(long, value_name = "ID")]
    pub cpuid: Option<CpuId>,
    /// Your own metrics, as `name = formula` lines [default: ~/.config/whyslow/metrics]
    #[arg(long, value_name = "FILE")]
    metrics_file: Vec<PathBuf>,
}

impl CatalogArgs {
    /// This one, unless another CPU was named.
    pub fn machine(&self) -> Machine {
        self.cpuid.as_ref().map_or_else(|| Machine::read(&Disk), Machine::typical)
    }

    pub fn load(&self, machine: &Machine) -> Result<Catalog, Error> {
        let mut catalog = Catalog::builtin(machine);
        self.extend(machine, &mut catalog).map(|()| catalog)
    }

    pub fn extend(&self, machine: &Machine, catalog: &mut Catalog) -> Result<(), Error> {
        let folder = self.catalog.clone().or_else(host::installed_catalogs);
        let sources = folder.map(|folder| host::sources_in(&folder)).unwrap_or_default();
        catalog.add_sources(machine, &Disk, &sources);
        if let Some(folder) = &self.catalog {
            if sources.is_empty() {
                return Err(no_catalog(folder));
            }
            catalog.warnings.extend(catalog.cores.iter().all(|core| !core.is_complete).then(|| {
                match machine.cpu_id {
                    CpuId::Unknown => {
                        "Only the built-in metrics were used, since --catalog needs --cpuid to pick the CPU."
                            .into()
                    }
                    _ => format!(
                        "Only the built-in metrics were used, since {} has nothing for {}.",
                        folder.display(),
                        machine.cpu_id
                    ),
                }
            }));
        }
        let usual = host::user_folder("XDG_CONFIG_HOME", ".config").map(|folder| folder.join("metrics"));
        for path in usual.iter().filter(|path| path.is_file()).chain(&self.metrics_file) {
            catalog.add_metrics(&path.to_string_lossy(), &read_text(path)?)?;
        }
        Ok(())
    }
}

pub fn no_catalog(folder: &Path) -> Error {
    let why = match folder.metadata() {
        Err(error) => error.to_string(),
        Ok(_) => "it holds no catalog. Give a copy of Intel's perfmon, Linux's tools/perf/pmu-events or Arm's telemetry files".into(),
    };
    Error::BadFile { place: folder.display().to_string(), why }
}

/// A file, or stdin for `-`, in UTF-8, in UTF-16 as Windows saves it, or else in Latin-1.
pub fn read_text(path: &Path) -> Result<String, Error> {
    let read = match path.to_str() {
        Some("-") => bounded::read(std::io::stdin(), LARGEST_TEXT_BYTES),
        _ => bounded::read_file(path, LARGEST_TEXT_BYTES),
    };
    let bad = |why: String| Error::BadFile { place: path.display().to_string(), why };
    let bytes = read.map_err(|error| bad(error.to_string()))?;
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
    };
    Ok(match bytes[..] {
        _ if bytes.starts_with(b"PERFILE2") => {
            return Err(bad("it is a perf.data file, which `whyslow report` reads".into()));
        }
        [0xff, 0xfe, ..] | [1..=255, 0, 1..=255, 0, ..] => utf16(u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=255, 0, 1..=255, ..] => utf16(u16::from_be_bytes),
        _ => {
            let chunks = bytes.utf8_chunks();
            chunks
                .flat_map(|chunk| {
                    chunk.valid().chars().chain(chunk.invalid().iter().copied().map(char::from))
                })
                .collect()
        }
    })
}
