//! Decides what to patch in the modules that a process has loaded.

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use whyslow_probes::{
    Arena, Displaced, Greeting, Link, LoadedModule, Probe, Survey, module_hazard, process_hazard,
    reads_return_address,
};
use whyslow_profile::{LeftAlone, ModuleId};
use whyslow_symbols::unwind::is_signal_return;
use whyslow_symbols::{Binary, FunctionName, Outline, OutlinedFunction, SearchPath};
use whyslow_sys::foreign_file::Author;
use whyslow_sys::{Pid, procfs};

use super::CallOptions;
use super::functions::{Function, Functions};
use super::libraries::Library;
use crate::preload;
use crate::stacks::{Backing, Binaries, Interner};
use crate::store::Store;

const NOT_A_START: &str = "its unwind table says that it is not entered by a call";

/// A module of one process.
struct Module {
    id: ModuleId,
    name: String,
    path: PathBuf,
    binary: Arc<Binary>,
    loaded: LoadedModule,
}

impl Module {
    fn holds(&self, process_address: u64) -> bool {
        self.binary.occupies(process_address.wrapping_sub(self.loaded.bias))
    }
}

/// What is the same wherever a binary is loaded.
struct Plan {
    survey: Survey,
    /// In order of address.
    functions: Vec<(Displaced, Probe)>,
}

/// Each binary is searched once, however many processes load it.
struct Hazards {
    find: fn(&Binary) -> Option<&'static str>,
    found: FxHashMap<ModuleId, Option<&'static str>>,
}

impl Hazards {
    fn check(&mut self, module: &Module) -> io::Result<()> {
        let hazard = *self.found.entry(module.id).or_insert_with(|| (self.find)(&module.binary));
        hazard.map_or(Ok(()), |why| Err(io::Error::other(why)))
    }
}

pub(super) struct Patcher<'a> {
    options: &'a CallOptions,
    store: Store,
    binaries: Binaries,
    plans: FxHashMap<ModuleId, Plan>,
    libraries: FxHashMap<ModuleId, Library>,
    module_hazards: Hazards,
    process_hazards: Hazards,
    loader_hooks: FxHashMap<ModuleId, Result<Displaced, &'static str>>,
    pub functions: Functions,
    left_alone: Vec<LeftAlone>,
    warnings: BTreeSet<String>,
    has_been_called: bool,
}

fn probe(number: u32, is_timed: bool) -> Probe {
    if is_timed { Probe::Timed(number) } else { Probe::Untimed(number) }
}

impl<'a> Patcher<'a> {
    pub fn new(options: &'a CallOptions, store: Store, interner: &mut Interner) -> Self {
        Self {
            options,
            store,
            binaries: Binaries::new(options.debug_folders.clone(), interner),
            plans: FxHashMap::default(),
            libraries: FxHashMap::default(),
            module_hazards: Hazards { find: module_hazard, found: FxHashMap::default() },
            process_hazards: Hazards { find: process_hazard, found: FxHashMap::default() },
            loader_hooks: FxHashMap::default(),
            functions: Functions::default(),
            left_alone: Vec::new(),
            warnings: BTreeSet::new(),
            has_been_called: false,
        }
    }

    pub fn patch(
        &mut self,
        pid: Pid,
        mut link: Link,
        greeting: &Greeting,
        arena: &Arena,
        interner: &mut Interner,
    ) {
        self.has_been_called = true;
        let modules = self.find_modules(pid, greeting, interner);
        let is_executable = |module: &&Module| {
            greeting.is_new_program && greeting.modules[0].dynamic == module.loaded.dynamic
        };
        let executable = modules.first().filter(is_executable);
        let started =
            if greeting.is_new_program { self.start(&mut link, executable, &modules, arena) } else { Ok(()) };
        let described = started.and_then(|()| {
            modules.iter().try_for_each(|module| link.describe(&module.binary, module.loaded))
        });
        if let Err(error) = described {
            return self.warn(&preload::process_name(pid), &error);
        }
        let (options, enter_hook) = (self.options, link.enter_hook);
        let is_chosen = |module: &Module| match &options.is_module_chosen {
            None => is_executable(&module),
            Some(is_chosen) => {
                is_chosen(&module.name) && !module.holds(enter_hook) && !module.holds(greeting.loader_hook)
            }
        };
        for module in modules.iter().filter(|module| is_chosen(module)) {
            let libraries = if is_executable(&module) { &modules[1..] } else { &[] };
            if let Err(error) = self.patch_module(&mut link, module, libraries, &is_chosen) {
                self.warn(&module.name, &error);
            }
        }
        let loader = modules.iter().find(|module| module.holds(greeting.loader_hook));
        // Whatever is chosen, the runtime must tell code that is loaded later from generated code.
        if let Some(loader) = loader.filter(|_| greeting.is_new_program)
            && let Err(error) = self.hook_loader(&mut link, loader, greeting.loader_hook)
        {
            self.warn(&format!("What dlopen loads, through {},", loader.name), &error);
        }
    }

    fn start(
        &mut self,
        link: &mut Link,
        executable: Option<&Module>,
        modules: &[Module],
        arena: &Arena,
    ) -> io::Result<()> {
        let executable = executable.ok_or_else(|| io::Error::other("its memory map cannot be read"))?;
        self.module_hazards.check(executable)?;
        modules.iter().try_for_each(|module| self.process_hazards.check(module))?;
        link.start(&arena.memory, self.options.is_module_chosen.is_some())
    }

    fn warn(&mut self, subject: &str, error: &io::Error) {
        if !preload::has_hung_up(error) {
            self.warnings.insert(format!("{subject} has no probes: {error}."));
        }
    }

    fn find_modules(&mut self, pid: Pid, greeting: &Greeting, interner: &mut Interner) -> Vec<Module> {
        let mappings = procfs::mappings(pid).unwrap_or_default();
        let find = |loaded: &LoadedModule| {
            let data = preload::file_mapping(&mappings, loaded)?;
            let mut code = mappings.iter().filter(|mapping| {
                mapping.executable && mapping.inode == data.inode && mapping.path == data.path
            });
            code.find_map(|mapping| match self.binaries.backing(pid, mapping, interner) {
                Backing::Binary { module, tables, bias } if bias == loaded.bias => Some(Module {
                    id: module,
                    name: mapping.path.file_name()?.to_string_lossy().into_owned(),
                    path: mapping.path.clone(),
                    binary: tables.binary().clone(),
                    loaded: *loaded,
                }),
                _ => None,
            })
        };
        greeting.modules.iter().filter_map(find).collect()
    }

    fn outline(&self, module: &Module) -> Outline {
        let debug_folders = self.options.debug_folders.clone();
        let author = std::fs::metadata(&module.path).map_or(Author::Anyone, |file| Author::of(&file));
        Outline::new(
            &module.binary,
            &SearchPath { binary_path: module.path.clone(), root: None, author, debug_folders },
        )
    }

    /// Its calls into those of `libraries` that have no probes of their own get some too.
    fn patch_module(
        &mut self,
        link: &mut Link,
        module: &Module,
        libraries: &[Module],
        is_chosen: &dyn Fn(&Module) -> bool,
    ) -> io::Result<()> {
        self.module_hazards.check(module)?;
        for library in libraries {
            self.libraries.entry(library.id).or_insert_with(|| Library::new(&library.binary));
        }
        let plan = self.plans.remove(&module.id).unwrap_or_else(|| self.plan(module));
        let slots: BTreeSet<_> = plan.survey.sites.iter().map(|site| site.ip_rel_memory_address()).collect();
        let import = |slot: u64| Some((slot, self.import(&plan.survey, slot, libraries, is_chosen)?));
        let imports: Vec<_> = slots.into_iter().filter_map(import).collect();
        let is_displaced = |address: u64| {
            let before = &plan.functions
                [..plan.functions.partition_point(|(displaced, _)| displaced.range().start <= address)];
            before.last().is_some_and(|(displaced, _)| displaced.range().contains(&address))
        };
        let result = link.patch(&module.binary, module.loaded, |stubs| {
            imports.iter().for_each(|(slot, probe)| stubs.add_import(*slot, *probe));
            plan.survey
                .sites
                .iter()
                .filter(|site| !is_displaced(site.ip()))
                .for_each(|site| stubs.redirect(site));
            plan.functions.iter().for_each(|(displaced, probe)| stubs.add_function(displaced, *probe));
        });
        self.plans.insert(module.id, plan);
        result.map(drop)
    }

    fn plan(&mut self, module: &Module) -> Plan {
        let (outline, binary) = (self.outline(module), &*module.binary);
        let survey = Survey::new(binary, &outline);
        let mut functions = Vec::new();
        for function in &outline.functions {
            let OutlinedFunction { range, .. } = function;
            let (name, is_start) =
                (function.function_name().display(&module.name), survey.starts_like_a_function(range.start));
            // Code with no name and a frame already is a part of some function.
            let is_function = range.start != binary.entry_point() && (is_start || function.name.is_some());
            // Unwinders know the return from a signal handler by its bytes.
            if !is_function
                || is_signal_return(binary, range.start)
                || !(self.options.is_function_chosen)(&name)
            {
                continue;
            }
            match if is_start { survey.displace(binary, range.clone()) } else { Err(NOT_A_START) } {
                Ok(displaced) => {
                    let is_timed = !reads_return_address(binary, &survey.frames, range.clone());
                    let name = function.is_one_of_clones.then(|| function.function_name());
                    let number = self.functions.add(Function {
                        module: module.id,
                        address: range.start,
                        name,
                        is_timed,
                        is_import: false,
                        may_miss_calls: false,
                    });
                    functions.push((displaced, probe(number, is_timed)));
                }
                Err(reason) => {
                    self.left_alone.push(LeftAlone { module: module.id, name, reason: reason.into() })
                }
            }
        }
        Plan { survey, functions }
    }

    fn import(
        &mut self,
        survey: &Survey,
        slot: u64,
        libraries: &[Module],
        is_chosen: &dyn Fn(&Module) -> bool,
    ) -> Option<Probe> {
        let symbol = *survey.imports.get(&slot)?;
        let all = || libraries.iter().map(|module| &self.libraries[&module.id]);
        let (module, library, range) = libraries
            .iter()
            .zip(all())
            .find_map(|(module, library)| Some((module, library, library.exports.get(symbol)?.clone())))?;
        let name = FunctionName::plain(symbol);
        if is_chosen(module) || !(self.options.is_function_chosen)(&name.display(&module.name)) {
            return None;
        }
        let is_timed = !reads_return_address(&module.binary, &library.frames, range.clone());
        let may_miss_calls =
            survey.loaded_slots.contains(&slot) || library.is_called_among(range.start, all());
        let function = Function {
            module: module.id,
            address: range.start,
            name: Some(name),
            is_timed,
            is_import: true,
            may_miss_calls,
        };
        Some(probe(self.functions.add(function), is_timed))
    }

    fn hook_loader(&mut self, link: &mut Link, loader: &Module, hook: u64) -> io::Result<()> {
        if !self.loader_hooks.contains_key(&loader.id) {
            let outline = self.outline(loader);
            let (survey, hook) =
                (Survey::new(&loader.binary, &outline), hook.wrapping_sub(loader.loaded.bias));
            self.loader_hooks
                .insert(loader.id, preload::displace_loader_hook(&loader.binary, &outline, &survey, hook));
        }
        let displaced = self.loader_hooks[&loader.id].as_ref().map_err(|why| io::Error::other(*why))?;
        link.patch(&loader.binary, loader.loaded, |stubs| stubs.add_function(displaced, Probe::Loader))
            .map(drop)
    }

    /// Returns the functions that were probed, and those that were not.
    pub fn finish(self) -> (Functions, Vec<LeftAlone>) {
        if !self.has_been_called {
            self.store.warn("The command ran without probes: it did not load whyslow's runtime.".into());
        } else if self.functions.count() == 0 && self.left_alone.is_empty() && self.warnings.is_empty() {
            self.store.warn("No function matched --module, --function and --skip. A pattern must match a whole name; `*` matches anything.".into());
        }
        self.warnings.into_iter().for_each(|warning| self.store.warn(warning));
        (self.functions, self.left_alone)
    }
}
