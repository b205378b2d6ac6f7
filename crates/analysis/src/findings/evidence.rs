//! Everything that a rule may look at, and the ways of adding it up that rules share.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};
use whyslow_isa::Instruction;
use whyslow_profile::{
    AccessCount, AccessKind, BranchCount, FunctionId, Limit, LocationId, Machine, StackId, Target, ThreadId,
    Wait,
};

use super::code::HotCode;
use super::{Draft, Gain, words};
use crate::awaited::Awaited;
use crate::libraries::{self, Role};
use crate::sampled::{Seen, Timebase};
use crate::traces::{Cost, LoopEvidence, Modelling, Spot};
use crate::{Breakdown, Node, Place, Selection, Summary, kernel};

/// With this much of a cost under the user's code, that is where to look. The rest is a runtime's background work.
const LEAST_OWN_SHARE: f64 = 0.25;
/// A function with less of a cost than this is not named for it, and one with more than `NEARLY_ALL` needs no caveat.
const LEAST_NAMED_SHARE: f64 = 0.25;
const NEARLY_ALL: f64 = 0.8;

/// The CPU time of one stack.
pub struct Stack<'a> {
    pub id: StackId,
    pub ns: f64,
    /// The innermost place in user mode, and its function.
    pub location: Option<LocationId>,
    pub function: Option<FunctionId>,
    /// A system call's name, `page fault` or the like, if it is in the kernel.
    pub entry: Option<&'a str>,
    /// Of the outermost function with one that it went through since the user's code.
    pub role: Option<Role>,
    pub place: Option<Place<'a>>,
    /// Whether that place is known to be the user's.
    pub has_own_code: bool,
}

pub struct Evidence<'e, 'a> {
    pub selection: &'e Selection<'a>,
    pub summary: &'e Summary<'a>,
    /// The wall time that shares are of. A service's idle time is left out.
    pub span_ns: f64,
    /// The wall time that a nanosecond of CPU time stands for. On a busy machine that includes queueing for it.
    pub wall_per_cpu: f64,
    pub stacks: Vec<Stack<'a>>,
    pub code: HotCode<'a>,
    /// Where `spots`, `loops` and `functions` come from.
    pub source: &'static str,
    pub machine: Option<&'a Machine>,
    pub spots: Vec<&'e Spot>,
    pub loops: Vec<&'e LoopEvidence<'a>>,
    pub functions: FxHashMap<FunctionId, Breakdown>,
    /// Of all the user time.
    pub whole: Breakdown,
    pub threads_with_denormals: FxHashSet<ThreadId>,
    /// Each sighting of a load or store of denormal numbers.
    pub denormals: Vec<LocationId>,
    /// Sampled loads and their costs, while the spots are theirs.
    pub loads: &'e [(Seen<'a>, f64)],
    /// The functions whose time a finding has accounted for.
    pub claimed: FxHashSet<FunctionId>,
    /// For each instruction, the sighting with the most accesses.
    accesses: FxHashMap<LocationId, &'a AccessCount>,
    /// For each function, the user's place from which it most often runs.
    callers: FxHashMap<FunctionId, Place<'a>>,
}

/// The part of a cost that belongs to one of the user's functions.
pub struct Culprit<'e, 'a> {
    /// Its costliest line.
    pub place: Place<'a>,
    /// In CPU time.
    pub cost: Cost,
    /// The costliest of that line first.
    pub spots: Vec<&'e Spot>,
}

/// The key with the most weight, and its part of all the weight.
pub fn heaviest<K: Ord>(weights: impl IntoIterator<Item = (K, f64)>) -> Option<(K, f64)> {
    let mut sums = BTreeMap::<K, f64>::new();
    weights.into_iter().for_each(|(key, weight)| *sums.entry(key).or_default() += weight);
    let all: f64 = sums.values().sum();
    sums.into_iter().max_by(|a, b| a.1.total_cmp(&b.1)).map(|(key, weight)| (key, weight / all))
}

/// The heaviest line of the heaviest function, and that function's part of all the weight.
pub fn heaviest_place<'p, 'a: 'p>(
    places: impl Iterator<Item = (&'p Place<'a>, f64)> + Clone,
) -> Option<(Place<'a>, f64)> {
    let (function, share) = heaviest(places.clone().map(|(place, weight)| (place.function, weight)))?;
    Some((heaviest(places.filter(|(place, _)| place.function == function))?.0.clone(), share))
}

impl<'e, 'a> Evidence<'e, 'a> {
    pub fn new(
        selection: &'e Selection<'a>,
        summary: &'e Summary<'a>,
        modelling: Option<&'e Modelling<'_, '_, 'a>>,
        timebase: Timebase,
    ) -> Self {
        let profile = selection.profile;
        let Timebase { cpu_ns, ns_per_weight: scale, .. } = timebase;
        let running_ns = summary
            .idle_ns
            .map_or(cpu_ns.min(summary.wall_ns as f64), |idle_ns| (summary.wall_ns - idle_ns) as f64);
        let is_launched = summary.run.target() == Target::Command && selection.has_all_code();
        let disk_ns: u64 =
            selection.waits().filter(|(wait, _)| Awaited::of(wait).is_disk()).map(|(_, ns)| ns).sum();
        let starved_ns = summary.starved_ns as f64;
        let mut evidence = Evidence {
            selection,
            summary,
            span_ns: if is_launched {
                summary.wall_ns as f64
            } else {
                running_ns + starved_ns + disk_ns.min(summary.blocked_ns()) as f64
            }
            .max(1.0),
            wall_per_cpu: (running_ns.min(cpu_ns) + starved_ns) / cpu_ns.max(1.0),
            stacks: Vec::new(),
            code: HotCode::new(profile),
            source: "model",
            machine: modelling.map(|known| known.machine),
            spots: modelling.iter().flat_map(|known| &known.spots).collect(),
            loops: modelling.iter().flat_map(|known| &known.loops).collect(),
            functions: modelling
                .iter()
                .flat_map(|known| &known.divisions)
                .filter_map(|(group, own)| Some(((*group)?, own.breakdown)))
                .collect(),
            whole: modelling.map(Modelling::whole).unwrap_or_default(),
            threads_with_denormals: modelling.map(Modelling::threads_with_denormals).unwrap_or_default(),
            denormals: modelling.map(Modelling::denormals).unwrap_or_default(),
            loads: &[],
            claimed: FxHashSet::default(),
            accesses: FxHashMap::default(),
            callers: FxHashMap::default(),
        };
        for access in selection.bursts().flat_map(|burst| &burst.accesses) {
            let known = evidence.accesses.entry(access.location).or_insert(access);
            *known = if access.count > known.count { access } else { known };
        }
        let mut roles = FxHashMap::default();
        evidence.stacks = selection
            .stacks
            .iter()
            .filter(|_| scale > 0.0)
            .map(|((id, _), ns)| evidence.stack(*id, *ns as f64 * scale, &mut roles))
            .collect();
        let mut by_function = FxHashMap::<_, Vec<_>>::default();
        for stack in &evidence.stacks {
            by_function
                .entry(stack.function)
                .or_default()
                .extend(stack.place.as_ref().map(|place| (place, stack.ns)));
        }
        let caller = |(function, places): (Option<FunctionId>, Vec<_>)| {
            Some((function?, heaviest_place(places.into_iter())?.0))
        };
        evidence.callers = by_function.into_iter().filter_map(caller).collect();
        evidence
    }

    fn stack(&self, id: StackId, ns: f64, roles: &mut FxHashMap<FunctionId, Option<Role>>) -> Stack<'a> {
        let selection = self.selection;
        let location =
            selection.profile.stack(id).find(|location| !selection.profile.module_of(*location).is_kernel());
        let entry = kernel::entry_of(selection, id);
        let slow_neighbour = location.filter(|_| entry.is_none()).and_then(|location| {
            self.code
                .of(selection.function_at(location))?
                .frames_of_slow_neighbour(selection.profile.locations[location as usize])
        });
        let callers = selection.locations(id).skip(usize::from(slow_neighbour.is_some()));
        Stack {
            id,
            ns,
            location,
            function: location.map(|location| selection.function_at(location)),
            entry,
            role: self.role_of(id, roles),
            place: selection.blamed_place(slow_neighbour.into_iter().chain(callers)),
            has_own_code: selection.locations(id).flatten().any(|frame| selection.is_own(frame)),
        }
    }

    /// `known` remembers the roles of functions.
    pub fn role_of(&self, stack: StackId, known: &mut FxHashMap<FunctionId, Option<Role>>) -> Option<Role> {
        let selection = self.selection;
        let frames =
            selection.locations(stack).flatten().filter(|frame| !selection.is_kernel(frame.function));
        let role = |frame: &whyslow_profile::Frame| {
            let function = selection.function(frame.function);
            *known.entry(frame.function).or_insert_with(|| {
                // A C library with no symbols of its own has no name for the copy that it chose for this processor.
                let copies = || {
                    function.unnamed
                        && self.code.of(frame.function).is_some_and(|code| code.only_moves_data())
                };
                libraries::role(&function.name).or_else(|| copies().then_some(Role::Copies))
            })
        };
        frames.take_while(|frame| !selection.is_own(frame)).filter_map(role).last()
    }

    /// Takes out functions whose time a finding has accounted for.
    pub fn claim(&mut self, functions: &FxHashSet<FunctionId>) {
        self.claimed.extend(functions);
        self.spots.retain(|spot| !functions.contains(&spot.function));
        let frames = &self.selection.profile.frames;
        self.loops.retain(|found| {
            frames[found.header as usize].last().is_none_or(|frame| !functions.contains(&frame.function))
        });
        self.stacks.retain(|stack| {
            stack.entry.is_some() || stack.function.is_none_or(|function| !functions.contains(&function))
        });
    }

    /// Where to send the user for an instruction: for one in a library, to the call that leads there.
    pub fn place(&self, location: LocationId) -> Place<'a> {
        let (selection, frames) = (self.selection, &self.selection.profile.frames[location as usize][..]);
        let own = selection.blamed_place([frames].into_iter());
        let function = selection.function_at(location);
        if selection.is_bare_address(function) && self.source == super::measured::SOURCE {
            return Place { function: selection.module_name(function), position: None };
        }
        let caller = self.callers.get(&function).cloned();
        match (own, caller) {
            (Some(own), Some(caller)) if frames.iter().any(|frame| selection.is_own(frame)) => {
                Place { function: caller.function, ..own }
            }
            // A caller with no line is no help, where the function that stalls has a name.
            (own, caller) => caller
                .filter(|caller| caller.position.is_some() || selection.function(function).unnamed)
                .or(own)
                .unwrap_or(Place { function: &selection.function(function).name, position: None }),
        }
    }

    pub fn access(&self, location: LocationId) -> Option<&'a AccessCount> {
        self.accesses.get(&location).copied()
    }

    pub fn opcode(&self, location: LocationId) -> Option<&'a str> {
        let profile = self.selection.profile;
        let wanted = profile.locations[location as usize];
        let operation = profile.blocks.iter().find_map(|block| {
            let start = profile.locations[block.location as usize];
            let mut offset =
                wanted.address.checked_sub(start.address).filter(|_| start.module == wanted.module)?;
            let index = block.lengths.iter().position(|length| {
                let is_there = offset == 0;
                offset = offset.wrapping_sub((*length).into());
                is_there
            })?;
            block.operations.get(index)
        })?;
        Some(&profile.operations[*operation as usize].opcode)
    }

    /// Whether the stack's sample is on or just after such an instruction.
    pub fn is_near(&self, stack: &Stack, wanted: fn(&Instruction) -> bool) -> bool {
        let code =
            stack.function.and_then(|function| self.code.of(function)).filter(|_| stack.entry.is_none());
        code.zip(stack.location).is_some_and(|(code, location)| {
            code.is_near(self.selection.profile.locations[location as usize], wanted)
        })
    }

    pub fn spots_in(&self, found: &LoopEvidence) -> impl Iterator<Item = &'e Spot> + Clone {
        self.spots
            .iter()
            .copied()
            .filter(|spot| found.contains(self.selection.profile.locations[spot.location as usize]))
    }

    /// The user-mode stacks whose samples are in the loop.
    pub fn stacks_in(&self, found: &LoopEvidence) -> impl Iterator<Item = &Stack<'a>> + Clone {
        let is_inside =
            |location: LocationId| found.contains(self.selection.profile.locations[location as usize]);
        self.stacks.iter().filter(move |stack| stack.entry.is_none() && stack.location.is_some_and(is_inside))
    }

    /// Whether each iteration loads the address that the next one starts from, as a walk along a list does.
    pub fn follows_pointers(&self, found: &LoopEvidence) -> bool {
        let accesses = || found.chain.iter().filter_map(|link| Some((link, self.access(link.location)?)));
        accesses().all(|(_, access)| access.kind() == AccessKind::Load)
            && accesses().any(|(link, access)| link.loads && access.stride != Some(0))
    }

    pub fn is_in_pointer_walk(&self, spot: &Spot) -> bool {
        let location = self.selection.profile.locations[spot.location as usize];
        self.loops.iter().any(|found| found.contains(location) && self.follows_pointers(found))
    }

    /// Where threads wait. A short wait is often over before its callers are read, so the whole stacks speak for it.
    pub fn wait_places<'w>(
        &self,
        waits: impl Iterator<Item = &'w (&'a Wait, u64)> + Clone,
    ) -> Vec<(Place<'a>, f64)>
    where
        'a: 'w,
    {
        let selection = self.selection;
        let tells = |wait: &Wait| {
            !wait.truncated || selection.locations(wait.stack).flatten().any(|frame| selection.is_own(frame))
        };
        let has_any = waits.clone().any(|(wait, _)| tells(wait));
        let place = |(wait, ns): &(&Wait, u64)| {
            Some((selection.blamed_place(selection.locations(wait.stack))?, *ns as f64))
        };
        waits.filter(|(wait, _)| tells(wait) || !has_any).filter_map(place).collect()
    }

    /// What the traces saw of one branch.
    pub fn branch_counts(&self, spot: &Spot) -> impl Iterator<Item = &'a BranchCount> {
        let all = self.selection.bursts().flat_map(|burst| &burst.branches);
        all.filter(|branch| branch.location == spot.location)
    }

    /// What the limits cost each of the user's functions at the spots that are `wanted`.
    pub fn culprits(&self, limits: &[Limit], wanted: impl Fn(&Spot) -> bool) -> Vec<Culprit<'e, 'a>> {
        let mut by_function = BTreeMap::<_, Vec<_>>::new();
        for spot in self.spots.iter().copied().filter(|spot| spot.cost(limits).ns > 0.0 && wanted(spot)) {
            let place = self.place(spot.location);
            by_function.entry(place.function).or_default().push((place, spot));
        }
        // An instruction can hold up other functions, whose cycles stand for other amounts of time than its own do.
        let most_ns = Some(self.whole.total_ns()).filter(|ns| *ns > 0.0).unwrap_or(f64::INFINITY);
        let most_saved_ns = match limits {
            _ if most_ns.is_infinite() => most_ns,
            [Limit::Mispredict | Limit::IndirectMispredict] => self.whole.ns(Node::BadSpeculation),
            _ => most_ns - self.whole.ns(Node::Retiring) / 2.0,
        };
        let culprit = |mut spots: Vec<(Place<'a>, &'e Spot)>| {
            let (place, _) = heaviest_place(spots.iter().map(|(place, spot)| (place, spot.cost(limits).ns)))?;
            spots.sort_by(|a, b| {
                (b.0 == place).cmp(&(a.0 == place)).then(b.1.cost(limits).ns.total_cmp(&a.1.cost(limits).ns))
            });
            let spots: Vec<_> = spots.into_iter().map(|(_, spot)| spot).collect();
            let cost: Cost = spots.iter().map(|spot| spot.cost(limits)).sum();
            let cost = Cost { ns: cost.ns.min(most_ns), saved_ns: cost.saved_ns.min(most_saved_ns) };
            Some(Culprit { place, cost, spots })
        };
        by_function.into_values().filter_map(culprit).collect()
    }

    /// A finding with no words yet, for a cost in CPU time.
    pub fn draft(&self, place: Option<Place<'a>>, cost: Cost, gain: Gain) -> Draft<'a> {
        Draft {
            place,
            cost: Cost { ns: cost.ns * self.wall_per_cpu, saved_ns: cost.saved_ns * self.wall_per_cpu },
            gain,
            source: self.source,
            what: String::new(),
            evidence: Vec::new(),
            advice: String::new(),
            claims: FxHashSet::default(),
        }
    }

    /// The same for all the time of some stacks, which at best would all be saved. Also returns the part of that
    /// time which is from the finding's function.
    pub fn draft_for<'s>(
        &self,
        stacks: impl Iterator<Item = &'s Stack<'a>> + Clone,
    ) -> Option<(Draft<'a>, f64)>
    where
        'a: 's,
    {
        let ns = stacks.clone().map(|stack| stack.ns).sum();
        let own_ns: f64 = stacks.clone().filter(|stack| stack.has_own_code).map(|stack| stack.ns).sum();
        let placed = stacks.filter(|stack| stack.has_own_code || own_ns < LEAST_OWN_SHARE * ns);
        let (place, share) =
            heaviest_place(placed.filter_map(|stack| Some((stack.place.as_ref()?, stack.ns))))?;
        Some((
            Draft { source: "timer", ..self.draft(Some(place), Cost { ns, saved_ns: ns }, Gain::AtMost) },
            share,
        ))
    }
}

impl<'a> Draft<'a> {
    pub fn saying(
        self,
        what: impl Into<String>,
        evidence: impl IntoIterator<Item = String>,
        advice: impl Into<String>,
    ) -> Self {
        Draft { what: what.into(), evidence: evidence.into_iter().collect(), advice: advice.into(), ..self }
    }

    /// For a cost that was added up over the whole program, of which `share` is from the finding's function.
    pub fn pooled(mut self, share: f64) -> Self {
        let percent = words::percent(share);
        if let Some(place) = self.place.take_if(|_| share < LEAST_NAMED_SHARE) {
            let place = words::place(&place);
            self.evidence
                .push(format!("The cost is spread out: the largest part, {percent}, is from {place}."));
        } else if share < NEARLY_ALL {
            self.evidence.push(format!("{percent} of the cost is from this function."));
        }
        self
    }

    /// It accounts for all the user time of the stacks' functions.
    pub fn claiming<'s>(self, stacks: impl Iterator<Item = &'s Stack<'a>>) -> Self
    where
        'a: 's,
    {
        Draft { claims: stacks.filter_map(|stack| stack.function).collect(), ..self }
    }
}
