//! Gives each distinct module, location and stack one id, and asks for each location's name.

use rustc_hash::FxHashMap;
use whyslow_profile::{
    KERNEL_NAME, Location, LocationId, Module, ModuleId, ModuleKind, StackId, StackNode, UNSAMPLED_NAME,
};
use whyslow_symbols::{FunctionName, SourceFrame, kallsyms};
use whyslow_sys::Pid;

use crate::naming::{NameSource, NamingThread, Request};
use crate::store::Store;

pub(crate) struct Interner {
    pub store: Store,
    naming: NamingThread,
    requests: Vec<Request>,
    module_count: u32,
    locations: Vec<Location>,
    by_address: FxHashMap<(ModuleId, u64), LocationId>,
    by_label: FxHashMap<String, LocationId>,
    stacks: FxHashMap<StackNode, StackId>,
    /// The innermost node of each stack, and the time that was spent with it.
    nodes: Vec<(StackNode, u64)>,
    /// Whether any thread has waited for another.
    pub has_waited: bool,
    /// The modules that are no file, by name and kind.
    special_modules: FxHashMap<(&'static str, i32), ModuleId>,
    kernel_text_start: Option<u64>,
    started: std::time::Instant,
}

impl Interner {
    pub fn new(store: Store, naming: NamingThread) -> Self {
        Self {
            store,
            naming,
            requests: Vec::new(),
            module_count: 0,
            locations: Vec::new(),
            by_address: FxHashMap::default(),
            by_label: FxHashMap::default(),
            stacks: FxHashMap::default(),
            nodes: Vec::new(),
            has_waited: false,
            special_modules: FxHashMap::default(),
            kernel_text_start: None,
            started: std::time::Instant::now(),
        }
    }

    pub fn add_module(&mut self, module: Module, source: NameSource) -> ModuleId {
        self.requests.push(Request::Module { name: module.name.clone(), source });
        self.store.pending().facts.modules.push(module);
        self.module_count += 1;
        self.module_count - 1
    }

    pub fn special_module(&mut self, name: &'static str, kind: ModuleKind, source: NameSource) -> ModuleId {
        if let Some(id) = self.special_modules.get(&(name, kind.into())) {
            return *id;
        }
        let id =
            self.add_module(Module { name: name.into(), kind: kind.into(), ..Module::default() }, source);
        self.special_modules.insert((name, kind.into()), id);
        id
    }

    /// A location that is never shared, for the caller to `name`.
    pub fn add_location(&mut self, module: ModuleId, address: u64) -> LocationId {
        self.store.pending().facts.locations.push(Location { module, address });
        self.locations.push(Location { module, address });
        self.locations.len() as LocationId - 1
    }

    pub fn has_location(&self, id: LocationId) -> bool {
        (id as usize) < self.locations.len()
    }

    pub fn location(&self, id: LocationId) -> Location {
        self.locations[id as usize]
    }

    pub fn name(&mut self, location: LocationId, module: ModuleId, frame: SourceFrame) {
        self.requests.push(Request::Named { location, module, frame });
    }

    /// `frames` are innermost first, and of a script that `pid` runs.
    pub fn in_script(&mut self, pid: Pid, module: ModuleId, frames: Vec<SourceFrame>) -> LocationId {
        let location = self.add_location(module, 0);
        self.requests.push(Request::Script { location, module, frames, pid });
        location
    }

    pub fn in_binary(&mut self, module: ModuleId, address: u64) -> LocationId {
        if let Some(location) = self.by_address.get(&(module, address)) {
            return *location;
        }
        let location = self.add_location(module, address);
        self.by_address.insert((module, address), location);
        self.requests.push(Request::Address { location, module, address });
        location
    }

    pub fn in_unknown_code(&mut self, process_address: u64) -> LocationId {
        let module = self.special_module("[unknown]", ModuleKind::Generated, NameSource::None);
        self.in_binary(module, process_address)
    }

    /// Only offsets are stored: where the kernel lies in memory is its secret.
    pub fn in_kernel(&mut self, kernel_address: u64) -> LocationId {
        let text_start =
            *self.kernel_text_start.get_or_insert_with(|| kallsyms::text_start().unwrap_or(kernel_address));
        let module = self.special_module(KERNEL_NAME, ModuleKind::Kernel, NameSource::Kernel { text_start });
        self.in_binary(module, kernel_address.wrapping_sub(text_start))
    }

    /// A frame that stands for kernel work.
    pub fn kernel_entry(&mut self, label: &str) -> LocationId {
        self.labelled(label, KERNEL_NAME, ModuleKind::KernelEntry)
    }

    /// A frame that stands for user code that was not seen.
    pub fn unsampled(&mut self, label: &str) -> LocationId {
        self.labelled(label, UNSAMPLED_NAME, ModuleKind::Generated)
    }

    pub fn labelled(&mut self, label: &str, module_name: &'static str, kind: ModuleKind) -> LocationId {
        if let Some(location) = self.by_label.get(label) {
            return *location;
        }
        let module = self.special_module(module_name, kind, NameSource::None);
        let location = self.add_location(module, 0);
        self.name(location, module, SourceFrame::without_line(FunctionName::plain(label)));
        self.by_label.insert(label.to_owned(), location);
        location
    }

    /// `caller` with `locations`, which are innermost first, called from it.
    pub fn push(&mut self, caller: StackId, locations: &[LocationId]) -> StackId {
        locations.iter().rev().fold(caller, |caller, &location| {
            let node = StackNode { caller, location };
            *self.stacks.entry(node).or_insert_with(|| {
                self.store.pending().facts.stacks.push(node);
                self.nodes.push((node, 0));
                self.nodes.len() as StackId
            })
        })
    }

    /// Outermost first.
    pub fn locations_of(&self, stack: StackId) -> Vec<LocationId> {
        let node = |stack: StackId| Some(self.nodes[stack.checked_sub(1)? as usize].0);
        let mut locations = Vec::from_iter(
            std::iter::successors(node(stack), |callee| node(callee.caller)).map(|node| node.location),
        );
        locations.reverse();
        locations
    }

    pub fn add_time(&mut self, stack: StackId, time_ns: u64) {
        stack.checked_sub(1).into_iter().for_each(|index| self.nodes[index as usize].1 += time_ns);
    }

    /// Those that stacks with a notable part of the run go through, the weightiest first.
    fn weighty_locations(&mut self) -> Vec<LocationId> {
        const LEAST_PART: u64 = 2000;
        let mut times = vec![0; self.locations.len()];
        for index in (0..self.nodes.len()).rev() {
            let (node, time_ns) = self.nodes[index];
            times[node.location as usize] += time_ns;
            self.add_time(node.caller, time_ns);
        }
        let least_ns = self.started.elapsed().as_nanos() as u64 / LEAST_PART;
        let mut locations = Vec::from_iter(
            (0..times.len() as LocationId).filter(|location| times[*location as usize] > least_ns),
        );
        locations.sort_by_key(|location| std::cmp::Reverse(times[*location as usize]));
        locations
    }

    /// Notes a sample, so that the code that it fell in is kept. Returns where that is.
    pub fn count_hit(&mut self, stack: StackId) -> Option<Location> {
        let leaf = self.nodes[stack.checked_sub(1)? as usize].0.location;
        self.requests.push(Request::Hit(leaf, 1));
        Some(self.location(leaf))
    }

    /// As `count_hit`, for many samples at once.
    pub fn count_hits(&mut self, location: LocationId, hits: u64) {
        self.requests.push(Request::Hit(location, hits));
    }

    pub fn name_data(&mut self, location: LocationId, data: Option<u64>) {
        self.requests.push(Request::Data(location, data));
    }

    pub fn send_requests(&mut self) {
        if !self.requests.is_empty() {
            self.naming.send(std::mem::take(&mut self.requests));
        }
    }

    pub fn finish(mut self) -> NamingThread {
        let may_lock = if self.has_waited { self.weighty_locations() } else { Vec::new() };
        self.requests.push(Request::Last { location_count: self.locations.len() as LocationId, may_lock });
        self.send_requests();
        self.naming
    }
}
