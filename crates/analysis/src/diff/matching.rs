//! Matches the functions and stacks of two profiles by name, since a rebuild moves every address.

use std::borrow::Cow;

use rustc_hash::FxHashMap;
use whyslow_profile::{Function, FunctionId, Module};

use super::basis::Scaling;
use crate::{Selection, stable_names, stacks};

/// A function as both profiles know it. Its module is no part of that: programs are renamed between builds.
pub(super) struct Matched<'a> {
    pub name: Cow<'a, str>,
    /// In the second profile, if it is there.
    pub module: &'a str,
}

pub(super) struct Matching<'a> {
    pub functions: Vec<Matched<'a>>,
    /// For each side, each function's position in `functions`.
    positions: [Vec<usize>; 2],
}

/// The own CPU time of one stack on each side: a node of the tree that a differential flame graph is drawn from.
#[derive(Clone, Debug, PartialEq)]
pub struct StackChange<'a> {
    /// The position of its caller, which comes before it.
    pub caller: Option<usize>,
    /// Its innermost function as compiled, named as in `Diff::functions`.
    pub name: Cow<'a, str>,
    pub before_ns: f64,
    pub after_ns: f64,
}

impl<'a> Matching<'a> {
    pub fn new(sides: [&Selection<'a>; 2]) -> Self {
        let (mut functions, mut known) = (Vec::<Matched>::new(), FxHashMap::default());
        let positions = [0, 1].map(|side| {
            let (profile, other) = (sides[side].profile, sides[1 - side].profile);
            let position = |function: &'a Function| {
                let module = &profile.modules[function.module as usize];
                let name = shared_name(function, module, &other.modules);
                let position = *known.entry((name.clone(), module.is_kernel())).or_insert_with(|| {
                    functions.push(Matched { name, module: "" });
                    functions.len() - 1
                });
                functions[position].module = &module.name;
                position
            };
            profile.functions.iter().map(position).collect()
        });
        Self { functions, positions }
    }

    pub fn position(&self, side: usize, function: FunctionId) -> usize {
        self.positions[side][function as usize]
    }
}

/// A name made from an address means something only within one build, so such code is otherwise taken as a whole.
fn shared_name<'a>(function: &'a Function, module: &Module, others: &[Module]) -> Cow<'a, str> {
    let is_same_build = |other: &Module| {
        !module.build_id.is_empty() && other.build_id == module.build_id && other.name == module.name
    };
    let name = stable_names::module(&module.name);
    if !function.unnamed || others.iter().any(is_same_build) {
        stable_names::function(&function.name).into()
    } else if others.iter().any(|other| stable_names::module(&other.name) == name) {
        format!("[unnamed code in {name}]").into()
    } else {
        "[unnamed code]".into()
    }
}

/// Every stack of either side with its callers, scaled as in `diff`.
pub fn stack_changes<'a>(before: &Selection<'a>, after: &Selection<'a>) -> Vec<StackChange<'a>> {
    let sides = [before, after];
    let (matching, scaling) = (Matching::new(sides), Scaling::new(sides));
    let (mut changes, mut positions) = (Vec::<StackChange>::new(), FxHashMap::default());
    for (side, selection) in sides.into_iter().enumerate() {
        let profile = selection.profile;
        let mut of_stack = vec![None; profile.stacks.len() + 1];
        for (stack, node) in
            stacks::with_callers(profile, selection.stacks.iter().map(|((stack, _), _)| *stack))
        {
            let (caller, function) = (
                of_stack[node.caller as usize],
                matching.position(side, selection.function_at(node.location)),
            );
            of_stack[stack as usize] = Some(*positions.entry((caller, function)).or_insert_with(|| {
                let name = matching.functions[function].name.clone();
                changes.push(StackChange { caller, name, before_ns: 0.0, after_ns: 0.0 });
                changes.len() - 1
            }));
        }
        for &((stack, _), weight_ns) in &selection.stacks {
            let Some(position) = of_stack[stack as usize] else { continue };
            let StackChange { before_ns, after_ns, .. } = &mut changes[position];
            *[before_ns, after_ns][side] += weight_ns as f64 * scaling.of_stack(side, stack);
        }
    }
    changes
}
