//! `--heap`: brings what the heap's runtime counts into the profile, and finds the sites of the data that misses.

mod server;

use std::ffi::{OsStr, OsString};
use std::io;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use server::{Server, SharedTold};
use whyslow_probes::{HEAP_RUNTIME, HeapFrame, HeapSite, Ledger, Shadow};
use whyslow_profile::{Allocations, EMPTY_STACK, HeapUse, LocationId, ModuleId, StackId, ThreadId};
use whyslow_sys::Pid;

use crate::preload::{self, Door, Preload};
use crate::stacks::{Backing, Interner, Tasks};
use crate::store::Store;

pub(crate) struct Heap {
    ledger: Arc<Ledger>,
    told: SharedTold,
    preload: Preload,
    door: Arc<Door>,
    /// By the ledger's numbers, less one.
    processes: Vec<(Shadow, ThreadId)>,
    modules: FxHashMap<usize, Option<ModuleId>>,
    /// By node, with whether it is cut.
    stacks: FxHashMap<u32, (StackId, bool)>,
}

impl Heap {
    /// Or why this command's heap cannot be tracked.
    pub fn new(command: &OsStr) -> io::Result<Self> {
        preload::check(command, &HEAP_RUNTIME, |_| None).map_err(io::Error::other)?;
        Ok(Self {
            ledger: Arc::new(Ledger::new()?),
            told: SharedTold::default(),
            preload: Preload::install(&HEAP_RUNTIME)?,
            door: Arc::new(Door::open()?),
            processes: Vec::new(),
            modules: FxHashMap::default(),
            stacks: FxHashMap::default(),
        })
    }

    pub fn variables(&self) -> [(&'static str, OsString); 2] {
        self.preload.variables(&self.door)
    }

    /// Comes before the command runs.
    pub fn serve(&self) -> io::Result<()> {
        let (door, mut server) = (self.door.clone(), Server::new(self.ledger.clone(), self.told.clone()));
        let serve = move || {
            while let Ok(caller) = door.admit() {
                caller.into_iter().for_each(|(pid, link, greeting)| server.serve(pid, link, &greeting));
            }
        };
        std::thread::Builder::new().name("whyslow-heap".into()).spawn(serve).map(drop)
    }

    /// Whether the code at a process address, which has that backing, is the runtime's or a stub.
    pub fn is_own_code(&self, address: u64, backing: Option<&Backing>) -> bool {
        match backing {
            Some(Backing::Binary { tables, .. }) => tables.binary().data() == HEAP_RUNTIME.code,
            _ => self
                .told
                .get()
                .stubs
                .range(..(address, u64::MAX))
                .next_back()
                .is_some_and(|(_, end)| address < *end),
        }
    }

    /// Gives each new process its thread, while its name is still known.
    pub fn look(&mut self, tasks: &mut Tasks, interner: &mut Interner) {
        let new =
            self.ledger.processes().skip(self.processes.len()).map_while(|number| self.ledger.shadow(number));
        self.processes.extend(new.map(|shadow| (shadow, tasks.thread_id(shadow.pid, shadow.pid, interner))));
    }

    pub fn look_for_strangers(&self, pids: &[Pid]) {
        self.told.get().strangers.look(pids);
    }

    fn locate(
        &mut self,
        module: usize,
        address: u64,
        tasks: &mut Tasks,
        interner: &mut Interner,
    ) -> Option<LocationId> {
        let adopt = || {
            let told = self.told.get();
            let (file, pid, path) = told.modules.get(module)?;
            tasks.module_of(file, *pid, path, interner)
        };
        let module = (*self.modules.entry(module).or_insert_with(adopt))?;
        Some(interner.in_binary(module, address))
    }

    /// With the allocating function innermost.
    fn stack(&mut self, site: &HeapSite, tasks: &mut Tasks, interner: &mut Interner) -> (StackId, bool) {
        let (mut node, mut calls) = (site.node, Vec::new());
        let (mut stack, is_cut) = loop {
            match (self.stacks.get(&node), self.ledger.frame(node)) {
                (Some(known), _) => break *known,
                (None, HeapFrame::Root { is_cut }) => break (EMPTY_STACK, is_cut),
                (None, HeapFrame::Call { caller, module, address }) => {
                    calls.push((Some(node), module, address));
                    node = caller;
                }
            }
        };
        let function =
            self.told.get().functions.get(site.function).map(|(module, address)| (None, *module, *address));
        for (node, module, address) in calls.into_iter().rev().chain(function) {
            let location = self.locate(module, address, tasks, interner);
            stack = interner.push(stack, location.as_slice());
            self.stacks.extend(node.map(|node| (node, (stack, is_cut))));
        }
        (stack, is_cut)
    }

    /// The stack that allocated the live block with `address` in it, the block's size, and the offset in it.
    pub fn block_at(
        &mut self,
        pid: Pid,
        address: u64,
        tasks: &mut Tasks,
        interner: &mut Interner,
    ) -> Option<(StackId, u64, u64)> {
        self.look(tasks, interner);
        let block = self.processes.iter().rfind(|(shadow, _)| shadow.pid == pid)?.0.block_at(address)?;
        Some((
            self.stack(&self.ledger.site(block.site), tasks, interner).0,
            block.bytes,
            address - block.start,
        ))
    }

    pub fn finish(mut self, store: &Store, tasks: &mut Tasks, interner: &mut Interner) {
        self.door.close();
        self.look(tasks, interner);
        let (ledger, mut sums) = (self.ledger.clone(), FxHashMap::<_, Allocations>::default());
        for site in ledger.sites() {
            let Some(&(_, thread)) = self.processes.get(site.process.wrapping_sub(1)) else { continue };
            let (stack, truncated) = self.stack(&site, tasks, interner);
            let sum = sums.entry((thread, stack, truncated)).or_insert(Allocations {
                thread,
                stack,
                truncated,
                ..Allocations::default()
            });
            for (sum, part) in
                sum.amounts().into_iter().zip([site.count, site.bytes, site.peak_bytes, site.live_bytes])
            {
                *sum = sum.saturating_add(part);
            }
        }
        let mut allocations = Vec::from_iter(sums.into_values());
        allocations.sort_unstable_by_key(|sum| (sum.thread, sum.stack));
        let mut told = self.told.get();
        told.strangers.warn(store, "without heap tracking", &HEAP_RUNTIME);
        std::mem::take(&mut told.warnings).into_iter().for_each(|warning| store.warn(warning));
        if ledger.has_missed_some() {
            store.warn(
                "There were too many stacks or processes for --heap, so some allocations are not counted."
                    .into(),
            );
        }
        store.pending().facts.heap = told.has_patched.then_some(HeapUse { allocations });
    }
}
