//! Puts the vendors' catalogs where whyslow finds them, from a folder or from their servers.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;
use std::{fs, io};

use whyslow_pmu::catalog::Source;
use whyslow_pmu::{Catalog, Files, Machine, Vendor};

use super::host::{self, Disk};
use crate::download::Downloader;

/// The folders that catalogs are installed in, which a mirror has too, and where each comes from.
const PERFMON: (&str, &str) = ("intel-perfmon", "https://raw.githubusercontent.com/intel/perfmon/main");
const LINUX: (&str, &str) = (
    "linux-pmu-events",
    "https://git.kernel.org/pub/scm/linux/kernel/git/torvalds/linux.git/plain/tools/perf/pmu-events/arch",
);
const TELEMETRY: (&str, &str) = (
    "arm-telemetry",
    "https://gitlab.arm.com/telemetry-solution/telemetry-solution/-/raw/main/data/pmu/cpu/neoverse",
);
const DEEPEST: usize = 4;

/// Files by their paths in the folder of installed catalogs.
#[derive(Default)]
pub struct Delivery {
    pub files: BTreeMap<String, String>,
    /// A source that has one of these brings no files.
    pub problems: Vec<String>,
}

impl Delivery {
    /// Every catalog in or below `folder`, for all CPUs.
    pub fn from_folder(folder: &Path) -> Self {
        let mut delivery = Self::default();
        let last_part =
            |path: &str| path.trim_end_matches('/').rsplit('/').next().unwrap_or_default().to_owned();
        for source in host::sources_in(&folder.canonicalize().unwrap_or(folder.into())) {
            match &source {
                Source::IntelPerfmon(folder) => delivery.copy(folder, PERFMON.0, 0),
                Source::Linux(folder) => delivery.copy(folder, &format!("{}/{}", LINUX.0, last_part(folder)), 0),
                Source::ArmTelemetry(paths) | Source::ArmEvents(paths) => {
                    let home = if matches!(source, Source::ArmEvents(_)) { "arm-data" } else { TELEMETRY.0 };
                    paths.iter().for_each(|path| delivery.copy(path, &format!("{home}/{}", last_part(path)), 0));
                }
                Source::LinuxModel(folder) => delivery.problems.push(format!(
                    "{folder} does not say which CPU it is for; import the folder above it, which has mapfile.csv"
                )),
            }
        }
        delivery
    }

    fn copy(&mut self, from: &str, to: &str, depth: usize) {
        if from.ends_with(".json") || from.ends_with("/mapfile.csv") {
            self.files.extend(Disk.read(from).map(|content| (to.to_owned(), content)));
        }
        for name in Disk.list(from).iter().filter(|name| depth < DEEPEST && !name.starts_with('.')) {
            self.copy(&format!("{from}/{name}"), &format!("{to}/{name}"), depth + 1);
        }
    }

    /// Reads this machine's catalogs straight from the servers, and keeps the files that were needed.
    pub fn from_servers(machine: &Machine, mirror: Option<&str>, on_request: &dyn Fn(&str)) -> Self {
        let linux = |arch: &str| Source::Linux(format!("{}/{arch}", LINUX.0));
        // Arm's server lists no folders, but names the files after the cores.
        let telemetry = Catalog::builtin(machine)
            .cores
            .into_iter()
            .filter(|core| core.name.starts_with("Neoverse"))
            .flat_map(|core| {
                ["", "-r0p3"].map(|revision| {
                    format!("{}/{}{revision}.json", TELEMETRY.0, core.name.to_lowercase().replace(' ', "-"))
                })
            });
        let sources = match machine.cpu_id.vendor() {
            Vendor::Intel => vec![Source::IntelPerfmon(PERFMON.0.into()), linux("x86")],
            Vendor::Arm => vec![Source::ArmTelemetry(telemetry.collect()), linux("arm64")],
            Vendor::Amd | Vendor::Other => vec![linux("x86")],
        };
        let mut delivery = Self::default();
        for source in sources {
            let downloader = Downloader::new(Duration::from_secs(20), Duration::from_secs(300));
            let server = Server { downloader, mirror, on_request, received: RefCell::default() };
            let found: Vec<_> = machine.cores().map(|pmu| source.read(&server, pmu)).collect();
            let Self { files, mut problems } = server.received.into_inner();
            problems.extend(
                files
                    .iter()
                    .filter(|(_, content)| content.trim_start().starts_with('<'))
                    .map(|(path, _)| format!("the server sent a web page in place of {path}")),
            );
            if problems.is_empty() && found.iter().any(|found| !found.events.is_empty()) {
                delivery.files.extend(files);
            }
            delivery.problems.extend(problems.into_iter().take(1));
        }
        delivery
    }

    /// Each file appears whole or not at all.
    pub fn install(&self, home: &Path) -> io::Result<()> {
        for (path, content) in &self.files {
            let path = home.join(path);
            let partial = path.with_added_extension(std::process::id().to_string());
            fs::create_dir_all(path.parent().unwrap_or(home))?;
            fs::write(&partial, content)
                .and_then(|()| fs::rename(&partial, &path))
                .inspect_err(|_| drop(fs::remove_file(&partial)))?;
        }
        Ok(())
    }
}

struct Server<'a> {
    downloader: Downloader,
    mirror: Option<&'a str>,
    on_request: &'a dyn Fn(&str),
    received: RefCell<Delivery>,
}

impl Server<'_> {
    fn get(&self, path: &str) -> Option<String> {
        // A mapfile is someone else's text, and its paths become paths here.
        let is_tame = path.chars().all(|letter| letter.is_ascii_alphanumeric() || "/._-".contains(letter))
            && !path.contains("..");
        let (folder, rest) =
            path.split_once('/').filter(|_| is_tame && self.received.borrow().problems.is_empty())?;
        let (_, origin) = [PERFMON, LINUX, TELEMETRY].into_iter().find(|(name, _)| *name == folder)?;
        let url = self
            .mirror
            .map_or(format!("{origin}/{rest}"), |mirror| format!("{}/{path}", mirror.trim_end_matches('/')));
        (self.on_request)(path);
        let read =
            |body: ureq::Body| body.into_with_config().limit(host::LARGEST_FILE_BYTES).read_to_string();
        self.downloader.get(&url).and_then(|body| body.map(read).transpose()).unwrap_or_else(|error| {
            self.received.borrow_mut().problems.push(format!("cannot download {url}: {error}"));
            None
        })
    }
}

impl Files for Server<'_> {
    fn read(&self, path: &str) -> Option<String> {
        let known = self.received.borrow().files.get(path).cloned();
        let content = known.or_else(|| self.get(path))?;
        self.received.borrow_mut().files.insert(path.into(), content.clone());
        Some(content)
    }

    /// From the links of an index page.
    fn list(&self, path: &str) -> Vec<String> {
        let page = self.get(&format!("{path}/")).unwrap_or_default();
        let targets =
            page.split("href=").skip(1).filter_map(|link| link.get(1..)?.split(['"', '\'', '?']).next());
        let mut names: Vec<_> =
            targets.filter_map(|target| target.rsplit('/').next()).map(str::to_owned).collect();
        names.sort();
        names.dedup();
        names
    }
}
