//! Finds names and lines while the program runs, so that the report is ready when it ends.

mod data;
mod debuginfod;
mod hot_code;
mod locks;
mod recorded_kernel;
mod source_search;
mod source_text;
mod tables;

use std::cmp::Reverse;
use std::fs::Metadata;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use hot_code::HotCode;
pub(crate) use recorded_kernel::RecordedKernel;
use rustc_hash::FxHashMap;
pub(crate) use source_search::is_source;
use source_text::Origin;
use tables::NameTables;
use whyslow_profile::{KERNEL_NAME, LocationId, ModuleId, Symbol};
use whyslow_symbols::kallsyms::RunningKernel;
use whyslow_symbols::{Binary, FunctionName, Resolver, SearchPath, SourceFrame};

use crate::Observer;
use crate::store::Store;

/// A module's debug file is worth a download if it has this share of the samples.
const DOWNLOAD_SHARE: f64 = 0.05;
/// A search of the code takes at most this part of the run, or this long.
const SEARCH_SHARE: f64 = 0.01;
const SHORT_SEARCH: Duration = Duration::from_millis(50);
/// After this much work, a thread of the program that waits for our CPU gets it.
const LONGEST_TURN: Duration = Duration::from_micros(500);

pub(crate) struct BinaryFile {
    pub binary: Arc<Binary>,
    pub search: SearchPath,
    /// `None` if it was copied out of memory.
    pub metadata: Option<Metadata>,
}

pub(crate) enum NameSource {
    Binary(Box<BinaryFile>),
    Kernel {
        text_start: u64,
    },
    /// A part of the kernel of a perf.data file, and the address that it had.
    RecordedKernel {
        kernel: Arc<RecordedKernel>,
        start: u64,
        is_core: bool,
    },
    /// Each address stands for itself.
    Addresses,
    None,
}

pub(crate) enum Request {
    /// Describes the next module id.
    Module {
        name: String,
        source: NameSource,
    },
    Address {
        location: LocationId,
        module: ModuleId,
        address: u64,
    },
    Named {
        location: LocationId,
        module: ModuleId,
        frame: SourceFrame,
    },
    /// This many samples fell here.
    Hit(LocationId, u64),
    /// The type and field that this instruction accesses are wanted. With an address in its own binary that it touched.
    Data(LocationId, Option<u64>),
    /// The frames of a script that `pid` runs.
    Script {
        location: LocationId,
        module: ModuleId,
        frames: Vec<SourceFrame>,
        pid: whyslow_sys::Pid,
    },
    /// The calls of allocators are wanted, and the locks that are held at these locations.
    Last {
        location_count: LocationId,
        may_lock: Vec<LocationId>,
    },
}

pub(crate) struct NamingThread {
    requests: Sender<Vec<Request>>,
    /// What it is busy with, and then `None`.
    steps: Receiver<Option<String>>,
    is_awaited: Arc<AtomicBool>,
}

impl NamingThread {
    pub fn start(store: Store, source_folders: &[PathBuf]) -> io::Result<Self> {
        let source_folders = source_folders.iter().map(std::path::absolute).collect::<io::Result<_>>()?;
        let ((requests, inbox), (step, steps)) = (mpsc::channel::<Vec<Request>>(), mpsc::channel());
        let is_awaited = Arc::<AtomicBool>::default();
        let must_hurry = is_awaited.clone();
        std::thread::Builder::new().name("whyslow-names".into()).spawn(move || {
            let mut namer = Namer::new(store, step, source_folders);
            for requests in inbox {
                let mut turn = Instant::now();
                for request in requests {
                    namer.handle(request);
                    if turn.elapsed() > LONGEST_TURN && !must_hurry.load(Ordering::Relaxed) {
                        std::thread::yield_now();
                        turn = Instant::now();
                    }
                }
            }
            namer.finish();
            // Nobody needs to wait while its tables are freed.
            let _ = namer.step.send(None);
        })?;
        Ok(Self { requests, steps, is_awaited })
    }

    pub fn send(&self, requests: Vec<Request>) {
        // If the thread has crashed, `finish` says so.
        let _ = self.requests.send(requests);
    }

    /// Waits for the outstanding names.
    pub fn finish(self, store: &Store, observer: &mut dyn Observer) {
        self.is_awaited.store(true, Ordering::Relaxed);
        drop(self.requests);
        let mut step = String::new();
        loop {
            match self.steps.recv_timeout(Duration::from_millis(200)) {
                Ok(Some(next)) => step = next,
                Ok(None) => return,
                Err(RecvTimeoutError::Timeout) => observer.finishing(&step),
                Err(RecvTimeoutError::Disconnected) => break,
            }
        }
        store
            .warn("Reading debug information crashed, so some names are missing. Please report this.".into());
    }
}

pub(crate) fn overwritten_warning(module: &str) -> String {
    format!(
        "{module} was overwritten before whyslow had read it, so some of its code has no names. Replace it with mv, not cp."
    )
}

struct NamedModule {
    name: String,
    source: NameSource,
    resolver: Option<Resolver>,
    hits: u64,
    was_overwritten: bool,
}

impl NamedModule {
    fn origin(&self, module: ModuleId) -> Option<Origin<'_>> {
        let NameSource::Binary(file) = &self.source else { return None };
        Some(Origin {
            module,
            file,
            resolver: self.resolver.as_ref().filter(|_| !file.binary.is_overwritten())?,
        })
    }
}

struct Namer {
    tables: NameTables,
    step: Sender<Option<String>>,
    modules: Vec<NamedModule>,
    addresses: FxHashMap<LocationId, (ModuleId, u64)>,
    kernel: Option<RunningKernel>,
    hot_code: HotCode,
    hits: u64,
    /// The types of the accesses that were asked about.
    accessed_types: rustc_hash::FxHashSet<String>,
    started: Instant,
    /// Once the recorder adds no more.
    location_count: LocationId,
    debuginfod: Option<debuginfod::Client>,
}

impl Namer {
    fn new(store: Store, step: Sender<Option<String>>, source_folders: Vec<PathBuf>) -> Self {
        Self {
            tables: NameTables::new(store),
            step,
            modules: Vec::new(),
            addresses: FxHashMap::default(),
            kernel: None,
            hot_code: HotCode::new(source_folders),
            hits: 0,
            accessed_types: Default::default(),
            started: Instant::now(),
            location_count: 0,
            debuginfod: debuginfod::Client::from_environment(),
        }
    }

    fn handle(&mut self, request: Request) {
        match request {
            Request::Module { name, source } => self.modules.push(NamedModule {
                name,
                source,
                resolver: None,
                hits: 0,
                was_overwritten: false,
            }),
            Request::Address { location, module, address } => {
                self.addresses.insert(location, (module, address));
                self.resolve(location, module, address);
            }
            Request::Named { location, module, frame } => self.add_symbol(location, module, &[frame]),
            Request::Hit(location, hits) => self.hit(location, hits),
            Request::Data(location, data) => _ = self.name_data(location, data),
            Request::Script { location, module, frames, pid } => {
                let named = self.tables.frames(module, "", &frames);
                self.hot_code.keep_script(pid, module, &named, &frames, &self.tables.store);
                self.tables.store.pending().facts.symbols.push(Symbol { location, frames: named });
            }
            Request::Last { location_count, may_lock } => {
                self.location_count = location_count;
                self.find_allocator_calls();
                self.find_critical_sections(&may_lock);
            }
        }
    }

    /// For a search of the code that begins now, and that the report waits for.
    fn deadline(&self) -> Instant {
        Instant::now() + self.started.elapsed().mul_f64(SEARCH_SHARE).max(SHORT_SEARCH)
    }

    fn add_location(&mut self, module: ModuleId, address: u64) -> LocationId {
        self.tables.store.pending().facts.locations.push(whyslow_profile::Location { module, address });
        self.resolve(self.location_count, module, address);
        self.location_count += 1;
        self.location_count - 1
    }

    fn resolve(&mut self, location: LocationId, id: ModuleId, address: u64) {
        let module = &mut self.modules[id as usize];
        let frames = match &module.source {
            NameSource::Binary(file) if file.binary.is_overwritten() => {
                if !std::mem::replace(&mut module.was_overwritten, true) {
                    self.tables.store.warn(overwritten_warning(&module.name));
                }
                module.resolver = None;
                vec![SourceFrame::without_line(FunctionName::Range(address))]
            }
            NameSource::Binary(file) => {
                let load = || {
                    let _ = self.step.send(Some(format!("reading the symbols of {}", module.name)));
                    Resolver::new(file.binary.clone(), &file.search)
                };
                module.resolver.get_or_insert_with(load).frames(address)
            }
            NameSource::Kernel { text_start } => {
                let name = self
                    .kernel
                    .get_or_insert_with(RunningKernel::open)
                    .name(text_start.wrapping_add(address));
                vec![SourceFrame::without_line(FunctionName::plain(name.unwrap_or(KERNEL_NAME)))]
            }
            NameSource::RecordedKernel { kernel, start, is_core } => {
                let name = kernel.name(start.wrapping_add(address), *is_core);
                vec![SourceFrame::without_line(
                    name.map_or(FunctionName::Range(address), FunctionName::plain),
                )]
            }
            NameSource::Addresses => vec![SourceFrame::without_line(FunctionName::Range(address))],
            NameSource::None => vec![SourceFrame::without_line(FunctionName::Unknown)],
        };
        self.add_symbol(location, id, &frames);
    }

    fn add_symbol(&mut self, location: LocationId, module: ModuleId, sources: &[SourceFrame]) {
        let frames = self.tables.frames(module, &self.modules[module as usize].name, sources);
        if let Some(origin) = self.modules[module as usize].origin(module) {
            self.hot_code.keep_passing(&frames, sources, origin, &self.tables.store);
        }
        self.tables.store.pending().facts.symbols.push(Symbol { location, frames });
    }

    fn hit(&mut self, location: LocationId, hits: u64) {
        self.hits += hits;
        let Some(&(id, address)) = self.addresses.get(&location) else { return };
        let module = &mut self.modules[id as usize];
        module.hits += hits;
        if let Some(resolver) = &module.resolver {
            // Code that may yet get lines from a download waits for them.
            let can_wait = self.debuginfod.is_some() && !resolver.has_debug_info();
            if let Some(symbol) = self.hot_code.hit(id, resolver, address, hits).filter(|_| !can_wait) {
                self.hot_code.keep(id, module, &symbol, &mut self.tables);
            }
        }
    }

    fn finish(&mut self) {
        if let Some(mut client) = self.debuginfod.take() {
            let mut hot: Vec<_> =
                (0..).zip(&self.modules).map(|(id, module)| (Reverse(module.hits), id)).collect();
            hot.retain(|(Reverse(hits), _)| *hits as f64 > self.hits as f64 * DOWNLOAD_SHARE);
            hot.sort();
            hot.into_iter().for_each(|(_, id)| self.download(id, &mut client));
        }
        let _ = self.step.send(Some("saving the hot code".into()));
        for (id, address) in self.hot_code.not_yet_kept() {
            let module = &self.modules[id as usize];
            if let Some(symbol) = module.resolver.as_ref().and_then(|resolver| resolver.symbol(address)) {
                self.hot_code.keep(id, module, &symbol, &mut self.tables);
            }
        }
        let has_gaps = |module: &&NamedModule| {
            module.hits > 0 && module.resolver.as_ref().is_some_and(Resolver::has_gaps)
        };
        for NamedModule { name, .. } in self.modules.iter().filter(has_gaps) {
            self.tables.store.warn(format!(
                "Part of the debug information of {name} is damaged, or is in a .dwo or dwz file that was not found, so some of its code lacks lines or inlined functions."
            ));
        }
    }

    fn download(&mut self, id: ModuleId, client: &mut debuginfod::Client) {
        let module = &mut self.modules[id as usize];
        let lacking = module.resolver.as_ref().filter(|resolver| !resolver.has_debug_info());
        let Some(build_id) = lacking.map(|resolver| resolver.binary().build_id()).filter(|id| !id.is_empty())
        else {
            return;
        };
        let _ = self.step.send(Some(format!("downloading the symbols of {}", module.name)));
        if let Err(problem) = client.fetch(build_id) {
            return self
                .tables
                .store
                .warn(format!("debuginfod gave no symbols for {}: {problem}.", module.name));
        }
        module.resolver = None;
        let in_module: Vec<_> = self
            .addresses
            .iter()
            .filter(|(_, (module, _))| *module == id)
            .map(|(l, (_, a))| (*l, *a))
            .collect();
        in_module.into_iter().for_each(|(location, address)| self.resolve(location, id, address));
    }
}
