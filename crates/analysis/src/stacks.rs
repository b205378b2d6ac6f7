//! Work on all stacks at once. They share their callers, so one pass over the nodes does what a walk up each would.

use whyslow_profile::{EMPTY_STACK, Frame, LocationId, Profile, StackId, StackNode};

/// The frames of each location of a stack. Both run from the innermost.
#[derive(Clone)]
pub(crate) struct Path<'a> {
    pub profile: &'a Profile,
    /// Comes before `stack`, as if that had called it.
    pub leaf: Option<&'a [Frame]>,
    pub stack: StackId,
}

impl<'a> Iterator for Path<'a> {
    type Item = &'a [Frame];

    fn next(&mut self) -> Option<&'a [Frame]> {
        self.leaf.take().or_else(|| {
            let node = self.profile.stacks[self.stack.checked_sub(1)? as usize];
            self.stack = node.caller;
            Some(&self.profile.frames[node.location as usize])
        })
    }
}

/// A value for each stack, by its id. `join` gets the stack, what `describe` says of its innermost location, and the
/// value of its callers.
pub(crate) fn fold<L: Copy, T: Copy + Default>(
    profile: &Profile,
    describe: impl Fn(&[Frame]) -> L,
    join: impl Fn(StackId, L, T) -> T,
) -> Vec<T> {
    fold_locations(profile, |location| describe(&profile.frames[location as usize]), join)
}

/// The same, for a `describe` that needs more than a location's frames.
pub(crate) fn fold_locations<L: Copy, T: Copy + Default>(
    profile: &Profile,
    describe: impl Fn(LocationId) -> L,
    join: impl Fn(StackId, L, T) -> T,
) -> Vec<T> {
    let mut described = vec![None; profile.locations.len()];
    let mut values = Vec::with_capacity(profile.stacks.len() + 1);
    values.push(T::default());
    for (stack, node) in (1..).zip(&profile.stacks) {
        let description = *described[node.location as usize].get_or_insert_with(|| describe(node.location));
        values.push(join(stack, description, values[node.caller as usize]));
    }
    values
}

/// The stacks and all their callers, each once and after its own callers, with its innermost node.
pub(crate) fn with_callers(
    profile: &Profile,
    stacks: impl Iterator<Item = StackId>,
) -> impl Iterator<Item = (StackId, StackNode)> {
    let mut is_wanted = vec![false; profile.stacks.len() + 1];
    stacks.for_each(|stack| is_wanted[stack as usize] = true);
    for (index, node) in profile.stacks.iter().enumerate().rev() {
        is_wanted[node.caller as usize] |= is_wanted[index + 1];
    }
    (1..).zip(profile.stacks.iter().copied()).filter(move |(stack, _)| is_wanted[*stack as usize])
}

#[derive(Clone, Copy, Default)]
struct Subtree {
    weight: u64,
    first_callee: StackId,
    next_sibling: StackId,
}

/// The stacks as a tree from the outermost call. It has only those with some weight in or under them.
pub(crate) struct Subtrees(Vec<Subtree>);

impl Subtrees {
    pub fn new(profile: &Profile, weights: impl Iterator<Item = (StackId, u64)>) -> Self {
        let mut subtrees = vec![Subtree::default(); profile.stacks.len() + 1];
        weights.for_each(|(stack, weight)| subtrees[stack as usize].weight += weight);
        for (index, node) in profile.stacks.iter().enumerate().rev() {
            if let weight @ 1.. = subtrees[index + 1].weight {
                let caller = &mut subtrees[node.caller as usize];
                caller.weight += weight;
                subtrees[index + 1].next_sibling =
                    std::mem::replace(&mut caller.first_callee, index as StackId + 1);
            }
        }
        Self(subtrees)
    }

    pub fn weight(&self, stack: StackId) -> u64 {
        self.0[stack as usize].weight
    }

    pub fn callees(&self, stack: StackId) -> impl Iterator<Item = StackId> + Clone {
        let next = |callee: &StackId| Some(self.0[*callee as usize].next_sibling);
        std::iter::successors(Some(self.0[stack as usize].first_callee), next)
            .take_while(|callee| *callee != EMPTY_STACK)
    }
}

/// For each key below `key_count`, the weight of the stacks that have a location with that key. Recursion adds once.
pub(crate) fn totals<K: Iterator<Item = u32>>(
    profile: &Profile,
    weights: impl Iterator<Item = (StackId, u64)>,
    key_count: usize,
    keys: impl Fn(LocationId) -> K,
) -> Vec<u64> {
    let subtrees = Subtrees::new(profile, weights).0;
    // Depth first. A subtree counts for a key unless a node above it has that key open.
    let (mut totals, mut open) = (vec![0; key_count], vec![0u32; key_count]);
    let (mut current, mut next) = (EMPTY_STACK, subtrees[0].first_callee);
    while next != EMPTY_STACK || current != EMPTY_STACK {
        if next == EMPTY_STACK {
            let StackNode { caller, location } = profile.stacks[current as usize - 1];
            keys(location).for_each(|key| open[key as usize] -= 1);
            (current, next) = (caller, subtrees[current as usize].next_sibling);
        } else {
            let subtree = subtrees[next as usize];
            for key in keys(profile.stacks[next as usize - 1].location).map(|key| key as usize) {
                totals[key] += if open[key] == 0 { subtree.weight } else { 0 };
                open[key] += 1;
            }
            (current, next) = (next, subtree.first_callee);
        }
    }
    totals
}

/// A map from a stack and some flags, which needs neither hashing nor sorting.
pub(crate) struct ByStack<T, const FLAGS: usize> {
    /// One more than the position of each key's value.
    slots: Vec<u32>,
    values: Vec<T>,
}

impl<T: Copy + Default, const FLAGS: usize> ByStack<T, FLAGS> {
    pub fn new(profile: &Profile) -> Self {
        Self { slots: vec![0; (profile.stacks.len() + 1) << FLAGS], values: Vec::new() }
    }

    pub fn entry(&mut self, stack: StackId, flags: [bool; FLAGS]) -> &mut T {
        let slot =
            &mut self.slots[flags.iter().fold(stack as usize, |key, flag| 2 * key + usize::from(*flag))];
        if *slot == 0 {
            self.values.push(T::default());
            *slot = self.values.len() as u32;
        }
        &mut self.values[*slot as usize - 1]
    }

    /// In order of stack, and then of flags.
    pub fn iter(&self) -> impl Iterator<Item = (StackId, [bool; FLAGS], T)> {
        self.slots.iter().enumerate().filter(|(_, slot)| **slot > 0).map(|(key, slot)| {
            let flags = std::array::from_fn(|flag| key >> (FLAGS - 1 - flag) & 1 == 1);
            ((key >> FLAGS) as StackId, flags, self.values[*slot as usize - 1])
        })
    }
}

#[test]
fn totals_agree_with_a_walk_up_each_stack() {
    let stacks = [("a b a c", 1), ("a b", 2), ("d", 4), ("a c c", 8), ("a b a", 16), ("d b e", 32)];
    let profile = crate::test_profile::profile(&stacks);
    // The last stack has no weight.
    let weights = || profile.samples[..31].iter().map(|sample| (sample.stack, 1));
    let function = |location: LocationId| profile.frames[location as usize][0].function;
    let walked = (0..profile.functions.len() as u32).map(|wanted| {
        weights().filter(|(stack, _)| profile.stack(*stack).any(|at| function(at) == wanted)).count() as u64
    });
    let totals = totals(&profile, weights(), profile.functions.len(), |at| [function(at)].into_iter());
    assert_eq!(totals, Vec::from_iter(walked));
    assert_eq!(totals, [27, 19, 9, 4, 0]);
}

#[test]
fn entries_come_in_order() {
    let mut sums = ByStack::<u32, 2>::new(&crate::test_profile::profile(&[("a b", 1)]));
    for (stack, flags) in [(2, [false, true]), (0, [true, false]), (2, [false, false]), (0, [true, false])] {
        *sums.entry(stack, flags) += 1;
    }
    assert_eq!(
        Vec::from_iter(sums.iter()),
        [(0, [true, false], 2), (2, [false; 2], 1), (2, [false, true], 1)]
    );
}
