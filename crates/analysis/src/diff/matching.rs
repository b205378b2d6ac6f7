//! Matches the functions and stacks of two profiles by name, since a rebuild moves every address.

use std::borrow::Cow;

use rustc_hash::FxHashMap;
use whyslow_profile::{Function, FunctionId, Module};

use crate::{Selection, stable_names};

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

/// The CPU time of one stack on each side: what a differential flame graph is drawn from.
#[derive(Clone, Debug, PartialEq)]
pub struct StackChange<'a> {
    /// Functions as compiled, outermost first, named as in `Diff::functions`.
    pub frames: Vec<Cow<'a, str>>,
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

/// Every stack of either side, in order of its frames, scaled as in `diff`.
pub fn stack_changes<'a>(before: &Selection<'a>, after: &Selection<'a>) -> Vec<StackChange<'a>> {
    let sides = [before, after];
    let (matching, (_, scales)) = (Matching::new(sides), super::basis::scales(sides));
    let mut weights = FxHashMap::<Vec<usize>, [f64; 2]>::default();
    for (side, selection) in sides.into_iter().enumerate() {
        for &((stack, _), weight_ns) in &selection.stacks {
            let frames = selection.compiled(stack).map(|function| matching.position(side, function));
            weights.entry(frames.collect()).or_default()[side] += weight_ns as f64 * scales[side];
        }
    }
    let change = |(frames, [before_ns, after_ns]): (Vec<usize>, [f64; 2])| StackChange {
        frames: frames.iter().rev().map(|position| matching.functions[*position].name.clone()).collect(),
        before_ns,
        after_ns,
    };
    let mut changes: Vec<_> = weights.into_iter().map(change).collect();
    changes.sort_by(|a, b| a.frames.cmp(&b.frames));
    changes
}
