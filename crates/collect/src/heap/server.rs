//! Has each program that calls patch its allocators, and gives it the rules for unwinding its modules.
//!
//! It has a thread of its own, since a program may be stopped for a sample while it is being told.

use std::collections::BTreeSet;
use std::io;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustc_hash::FxHashMap;
use whyslow_probes::{
    Displaced, Greeting, Ledger, Link, LoadedModule, Probe, Survey, heap_functions, process_hazard,
};
use whyslow_symbols::{Binary, Outline, SearchPath};
use whyslow_sys::Pid;
use whyslow_sys::foreign_file::Located;
use whyslow_sys::procfs::{self, Mapping};

use crate::preload::{self, Strangers};
use crate::stacks::find_file;

/// What the recorder needs to make sense of the ledger.
#[derive(Default)]
pub(super) struct Told {
    /// With a process that has each, and its path there.
    pub modules: Vec<(Located, Pid, PathBuf)>,
    /// The module and the address of each patched function.
    pub functions: Vec<(usize, u64)>,
    /// In any process.
    pub stubs: BTreeSet<(u64, u64)>,
    pub strangers: Strangers,
    pub warnings: BTreeSet<String>,
    pub has_patched: bool,
}

#[derive(Clone, Default)]
pub(super) struct SharedTold(Arc<Mutex<Told>>);

impl SharedTold {
    pub fn get(&self) -> MutexGuard<'_, Told> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// What is the same wherever a binary is loaded.
struct Plan {
    binary: Binary,
    hazard: Option<&'static str>,
    note: u64,
    patches: Vec<(Displaced, Probe)>,
}

pub(super) struct Server {
    ledger: Arc<Ledger>,
    told: SharedTold,
    /// By device, inode and time of change.
    plans: FxHashMap<(u64, u64, i64, i64), Option<Arc<Plan>>>,
}

impl Server {
    pub fn new(ledger: Arc<Ledger>, told: SharedTold) -> Self {
        Self { ledger, told, plans: FxHashMap::default() }
    }

    pub fn serve(&mut self, pid: Pid, mut link: Link, greeting: &Greeting) {
        if greeting.is_new_program {
            self.told.get().strangers.greeted(pid);
        }
        let mappings = procfs::mappings(pid).unwrap_or_default();
        let with_plan = |loaded: &LoadedModule| {
            Some((
                self.plan(
                    pid,
                    preload::file_mapping(&mappings, loaded)?,
                    greeting.loader_hook.wrapping_sub(loaded.bias),
                )?,
                *loaded,
            ))
        };
        let modules = Vec::from_iter(greeting.modules.iter().filter_map(with_plan));
        if let Err(error) = self.patch(&mut link, greeting.is_new_program, &modules)
            && !preload::has_hung_up(&error)
        {
            self.warn(format!("The heap of {} is not tracked: {error}.", preload::process_name(pid)));
        }
    }

    fn warn(&self, warning: String) {
        self.told.get().warnings.insert(warning);
    }

    fn patch(&self, link: &mut Link, is_new: bool, modules: &[(Arc<Plan>, LoadedModule)]) -> io::Result<()> {
        if is_new {
            modules
                .iter()
                .find_map(|(plan, _)| plan.hazard)
                .map_or(Ok(()), |why| Err(io::Error::other(why)))?;
            link.start(&self.ledger.memory, true)?;
        }
        for (plan, loaded) in modules {
            link.describe(&plan.binary, *loaded)?;
            link.note(*loaded, plan.note)?;
        }
        for (plan, loaded) in modules {
            let Range { start, end } = link.patch(&plan.binary, *loaded, |stubs| {
                plan.patches.iter().for_each(|(displaced, probe)| stubs.add_function(displaced, *probe));
            })?;
            self.told.get().stubs.insert((start, end));
        }
        self.told.get().has_patched = true;
        Ok(())
    }

    /// `loader_hook` is where that would be, if this were the loader.
    fn plan(&mut self, pid: Pid, mapping: &Mapping, loader_hook: u64) -> Option<Arc<Plan>> {
        let file = find_file(pid, mapping)?;
        let key =
            (file.metadata.dev(), file.metadata.ino(), file.metadata.mtime(), file.metadata.mtime_nsec());
        if !self.plans.contains_key(&key) {
            let plan = self.new_plan(file, pid, mapping.path.clone(), loader_hook);
            self.plans.insert(key, plan.map(Arc::new));
        }
        self.plans[&key].clone()
    }

    fn new_plan(&self, file: Located, pid: Pid, path: PathBuf, loader_hook: u64) -> Option<Plan> {
        let binary = Binary::from_file(&file.open().ok()?)?;
        let name = path.file_name()?.to_string_lossy().into_owned();
        let module = self.told.get().modules.len();
        self.told.get().modules.push((file, pid, path));
        if binary.is_go() {
            self.warn(format!(
                "{name} is written in Go, whose own heap --heap does not see; use runtime/pprof for it."
            ));
        }
        // The loader's own allocator is for its start only, and no other code can call it.
        let is_loader = binary.code_sections().any(|code| code.contains(&loader_hook));
        let functions =
            if is_loader || binary.has_text_relocations() { Vec::new() } else { heap_functions(&binary) };
        let mut patches = Vec::new();
        if is_loader || !functions.is_empty() {
            let outline = Outline::new(&binary, &SearchPath::default());
            let survey = Survey::new(&binary, &outline);
            match is_loader.then(|| preload::displace_loader_hook(&binary, &outline, &survey, loader_hook)) {
                Some(Ok(displaced)) => patches.push((displaced, Probe::Loader)),
                Some(Err(why)) => {
                    self.warn(format!("The stacks of allocations end in whatever dlopen loads: {why}."))
                }
                None => {}
            }
            for function in functions {
                match survey.displace(&binary, function.range.clone()) {
                    Ok(displaced) => {
                        let mut told = self.told.get();
                        patches.push((displaced, function.probe(told.functions.len())));
                        told.functions.push((module, function.range.start));
                    }
                    // It only jumps to another, which is seen.
                    Err(_) if function.range.end - function.range.start <= 2 => {}
                    Err(why) => {
                        self.warn(format!("--heap misses the calls of {} in {name}: {why}.", function.name))
                    }
                }
            }
        }
        Some(Plan {
            hazard: process_hazard(&binary),
            note: self.ledger.add_rules(module, &binary),
            patches,
            binary,
        })
    }
}
