//! `whyslow events`.

use std::cell::RefCell;
use std::path::PathBuf;
use std::process::ExitCode;

use serde_json::json;
use whyslow_collect::counting::host::{self, Disk};
use whyslow_collect::counting::install::Delivery;
use whyslow_pmu::catalog::Metric;
use whyslow_pmu::{CpuId, Encoder, Listed, Machine};
use whyslow_render::terminal::{Paint, Style, printable};

use crate::catalogs::{self, CatalogArgs};
use crate::console::{self, Stream};
use crate::failure::Failure;
use crate::progress::Progress;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List or search the events that `-e` takes, or the metrics that `-M` takes
    List(List),
    /// Download the vendors' full catalogs for this CPU
    Fetch {
        /// For another CPU, as in AuthenticAMD-25-61-2
        #[arg(long, value_name = "ID")]
        cpuid: Option<CpuId>,
        /// A mirror with the folders intel-perfmon, linux-pmu-events and arm-telemetry
        #[arg(long, env = "WHYSLOW_CATALOG_URL")]
        url: Option<String>,
    },
    /// Install the catalogs in a folder: Intel's perfmon, Linux's pmu-events, Arm's telemetry files
    Import { dir: PathBuf },
}

#[derive(clap::Args)]
pub struct List {
    /// Only those whose name, group or description has all of these
    #[arg(value_name = "WORD")]
    words: Vec<String>,
    /// List metrics rather than events
    #[arg(short, long)]
    metrics: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    catalogs: CatalogArgs,
}

pub fn run(command: &Command) -> Result<ExitCode, Failure> {
    match command {
        Command::List(args) => list(args),
        Command::Fetch { cpuid, url } => {
            let machine = cpuid.as_ref().map_or_else(|| Machine::read_cores(&Disk), Machine::typical);
            let progress = RefCell::new(Progress::new(false));
            let delivery = Delivery::from_servers(&machine, url.as_deref(), &|path| {
                progress.borrow_mut().draw(&format!("downloading {path}…"))
            });
            drop(progress);
            let offline = "Without a network, copy a catalog here and use `whyslow events import DIR`";
            install(&delivery, format!("no catalog was found for {}", machine.cpu_id), offline)
        }
        Command::Import { dir } => {
            install(&Delivery::from_folder(dir), catalogs::no_catalog(dir).to_string(), "")
        }
    }
    .map(|()| ExitCode::SUCCESS)
}

fn install(delivery: &Delivery, when_empty: String, advice: &str) -> Result<(), Failure> {
    if delivery.files.is_empty() {
        let cause = if delivery.problems.is_empty() { when_empty } else { delivery.problems.join("; ") };
        return Err(Failure::new(if advice.is_empty() { cause } else { format!("{cause}. {advice}") }));
    }
    delivery.problems.iter().for_each(|problem| console::say(&format!("{problem}.")));
    let home = host::installed_catalogs()
        .ok_or_else(|| Failure::new("there is no folder for catalogs; set HOME or XDG_DATA_HOME"))?;
    delivery.install(&home).map_err(|error| {
        Failure::new(format!(
            "cannot write to {}: {error}. XDG_DATA_HOME chooses another place",
            home.display()
        ))
    })?;
    Stream::Out.write(&format!(
        "Installed {} files in {}.\n",
        delivery.files.len(),
        printable(&home.to_string_lossy())
    ))
}

/// One entry of either list.
struct Entry {
    name: String,
    /// What kind of thing it is.
    about: String,
    description: String,
    json: serde_json::Value,
}

fn event_entry(event: Listed, encoder: Option<Encoder>) -> Entry {
    let attr = encoder.and_then(|encoder| event.encode(&encoder));
    let json = json!({"name": event.name, "pmu": event.pmu, "counts": event.counts.name(), "encoding": event.encoding,
        "type": attr.map(|attr| attr.kind), "config": attr.map(|attr| attr.config.map(|word| format!("{word:#x}"))),
        "description": event.description});
    let about = [event.counts.name(), &event.pmu, &event.encoding].join("  ");
    Entry { name: event.name, about, description: event.description, json }
}

fn metric_entry(metric: Metric, pmu: &str) -> Entry {
    let mut groups = metric.groups;
    groups.extend(
        Some(format!("TopdownL{}", metric.level)).filter(|group| metric.level > 0 && !groups.contains(group)),
    );
    let json = json!({"name": metric.name, "pmu": pmu, "unit": metric.unit, "level": (metric.level > 0).then_some(metric.level), "groups": groups, "description": metric.description});
    Entry {
        name: metric.name,
        about: format!("{pmu}  {}", groups.join(",")),
        description: metric.description,
        json,
    }
}

fn list(args: &List) -> Result<(), Failure> {
    let machine = args.catalogs.machine();
    let catalog = args.catalogs.load(&machine).map_err(Failure::new)?;
    let encoder = Encoder::new(&machine, &catalog);
    let mut entries: Vec<_> = if args.metrics {
        catalog
            .cores
            .iter()
            .flat_map(|core| core.metrics().into_iter().map(|metric| metric_entry(metric, &core.pmu)))
            .collect()
    } else {
        encoder.listing().into_iter().map(|event| event_entry(event, args.json.then_some(encoder))).collect()
    };
    let words: Vec<_> =
        args.words.iter().flat_map(|word| word.split([' ', '*'])).map(str::to_lowercase).collect();
    let has_all = |text: &str| words.iter().all(|word| text.to_lowercase().contains(word));
    entries.retain(|entry| has_all(&format!("{} {} {}", entry.name, entry.about, entry.description)));
    entries.sort_by_key(|entry| !has_all(&entry.name));
    let kind = if args.metrics { "metrics" } else { "events" };
    let mut notes = catalog.warnings.clone();
    notes.extend(entries.is_empty().then(|| format!("No {kind} match.")));
    notes.extend(
        (args.catalogs.cpuid.is_none() && !machine.has_core_pmu)
            .then(|| "This machine has no hardware counters: only the software events count here.".into()),
    );
    notes.extend(catalog.cores.iter().any(|core| !core.is_complete).then(|| {
        format!("These are the built-in {kind}; `whyslow events fetch` brings all of the vendor's.")
    }));
    if args.json {
        let entries: Vec<_> = entries.into_iter().map(|entry| entry.json).collect();
        return Stream::Out.write_json(
            &json!({"schema": 1, "cpuid": machine.cpu_id.to_string(), kind: entries, "warnings": notes}),
        );
    }
    let style = Stream::Out.style();
    Stream::Out.write(&entries.iter().map(|entry| text(entry, &style)).collect::<String>())?;
    notes.iter().for_each(|note| console::say(note));
    Ok(())
}

fn text(entry: &Entry, style: &Style) -> String {
    let name = style.paint(Paint::Strong, &format!("{:<44}", printable(&entry.name)));
    let description = if entry.description.is_empty() {
        String::new()
    } else {
        format!("    {}\n", printable(&entry.description))
    };
    format!("{name} {}\n{description}", style.paint(Paint::Faint, printable(&entry.about).trim_end()))
}
