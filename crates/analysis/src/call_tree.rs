//! Stacks as a tree of named frames, with inlined functions as frames of their own.
//!
//! Functions are known by their module's name and their own, so the stacks of several profiles can share one tree.

use std::borrow::Cow;

use rustc_hash::FxHashMap;
use whyslow_profile::{EMPTY_STACK, Frame};

use crate::plumbing::is_plumbing;
use crate::stacks::ByStack;
use crate::{Selection, Weight};

const CUT_NAME: &str = "[stack cut]";
const NO_STACK_NAME: &str = "[no stack]";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// The program, as far as can be told.
    Own,
    Library,
    Kernel,
    /// No code: a wait's reason, or the place of missing callers.
    Label,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TreeFunction<'a> {
    pub name: Cow<'a, str>,
    pub module: &'a str,
    pub file: Option<&'a str>,
    pub origin: Origin,
    /// It only passes control on: an iterator adapter, a thread pool, an executor.
    pub is_plumbing: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CallNode {
    /// It comes before its children.
    pub parent: Option<u32>,
    pub function: u32,
    /// 0 for a function as it was compiled.
    pub inline_depth: u16,
    /// 0 if unknown, or if lines are not kept apart.
    pub line: u32,
}

#[derive(Default)]
pub struct CallTree<'a> {
    pub functions: Vec<TreeFunction<'a>>,
    pub nodes: Vec<CallNode>,
    keeps_lines: bool,
    function_ids: FxHashMap<(&'a str, Cow<'a, str>), u32>,
    node_ids: FxHashMap<CallNode, u32>,
}

impl<'a> CallTree<'a> {
    /// A tree with a node for each line of a function, rather than one for all of them.
    pub fn by_line() -> Self {
        Self { keeps_lines: true, ..Self::default() }
    }

    /// The innermost node of each weight's stack.
    pub fn add(&mut self, selection: &Selection<'a>, weights: &[Weight<'a>]) -> Vec<u32> {
        let profile = selection.profile;
        let mut functions = vec![None; profile.functions.len()];
        let mut known = ByStack::<Option<u32>, 1>::new(profile);
        self.node_ids.reserve(profile.stacks.len().min(weights.len()));
        let mut unknown = Vec::new();
        let mut node_of = |weight: &Weight<'a>| {
            let mut stack = weight.stack;
            let mut node = loop {
                match *known.entry(stack, [weight.truncated]) {
                    Some(node) => break Some(node),
                    None if stack == EMPTY_STACK => {
                        break weight.truncated.then(|| self.label(None, CUT_NAME.into()));
                    }
                    None => unknown.push(stack),
                }
                stack = profile.stacks[stack as usize - 1].caller;
            };
            for stack in unknown.drain(..).rev() {
                let frames = &profile.frames[profile.stacks[stack as usize - 1].location as usize];
                for (inline_depth, frame) in (0..u16::MAX).zip(frames.iter().rev()) {
                    let function = *functions[frame.function as usize]
                        .get_or_insert_with(|| self.function(selection, frame));
                    let line = if self.keeps_lines { frame.line } else { 0 };
                    node = Some(self.node(CallNode { parent: node, function, inline_depth, line }));
                }
                *known.entry(stack, [weight.truncated]) = node;
            }
            match weight.wait_label() {
                Some(label) => self.label(node, label.into()),
                None => node.unwrap_or_else(|| self.label(None, NO_STACK_NAME.into())),
            }
        };
        weights.iter().map(&mut node_of).collect()
    }

    /// The node of a call of which only the module and the name are known.
    pub fn add_named(&mut self, parent: Option<u32>, module: &'a str, name: &'a str) -> u32 {
        let function = self.named(module, name);
        self.node(CallNode { parent, function, inline_depth: 0, line: 0 })
    }

    /// The function of that name, which is added if no stack has had it.
    pub fn named(&mut self, module: &'a str, name: &'a str) -> u32 {
        self.find(module, name).unwrap_or_else(|| {
            let is_plumbing = is_plumbing(name, None);
            self.intern(TreeFunction {
                name: name.into(),
                module,
                file: None,
                origin: Origin::Own,
                is_plumbing,
            })
        })
    }

    pub fn find(&self, module: &'a str, name: &'a str) -> Option<u32> {
        self.function_ids.get(&(module, name.into())).copied()
    }

    /// From a node up to the outermost.
    pub fn path(&self, node: u32) -> impl Iterator<Item = &CallNode> {
        let first = &self.nodes[node as usize];
        std::iter::successors(Some(first), |node| Some(&self.nodes[node.parent? as usize]))
    }

    fn node(&mut self, node: CallNode) -> u32 {
        *self.node_ids.entry(node).or_insert_with(|| {
            self.nodes.push(node);
            self.nodes.len() as u32 - 1
        })
    }

    fn intern(&mut self, function: TreeFunction<'a>) -> u32 {
        *self.function_ids.entry((function.module, function.name.clone())).or_insert_with(|| {
            self.functions.push(function);
            self.functions.len() as u32 - 1
        })
    }

    fn label(&mut self, parent: Option<u32>, name: Cow<'a, str>) -> u32 {
        let label = TreeFunction { name, module: "", file: None, origin: Origin::Label, is_plumbing: false };
        let function = self.intern(label);
        self.node(CallNode { parent, function, inline_depth: 0, line: 0 })
    }

    fn function(&mut self, selection: &Selection<'a>, frame: &Frame) -> u32 {
        let name = selection.function(frame.function).name.as_str();
        let file = selection.position(frame).map(|position| position.file);
        let origin = if selection.is_kernel(frame.function) {
            Origin::Kernel
        } else if selection.is_system(frame.function) || file.is_some() && !selection.is_own(frame) {
            Origin::Library
        } else {
            Origin::Own
        };
        self.intern(TreeFunction {
            name: name.into(),
            module: selection.module_name(frame.function),
            file,
            origin,
            is_plumbing: selection.is_plumbing(frame),
        })
    }
}

#[test]
fn two_profiles_share_a_tree() {
    use crate::test_profile::profile;
    let mut cut = profile(&[("main libc.so.6:read", 1), ("main parse", 2)]);
    cut.samples[2].truncated = true;
    let (profiles, filter) = ([profile(&[("main parse", 1)]), cut], crate::Filter::default());
    let mut tree = CallTree::default();
    let [first, second] = profiles.each_ref().map(|profile| {
        let selection = Selection::new(profile, &filter);
        tree.add(&selection, &crate::measures(&selection)[0].weights)
    });
    let names = |node: u32| {
        Vec::from_iter(tree.path(node).map(|node| &*tree.functions[node.function as usize].name)).join(" ")
    };
    assert_eq!(first[0], second[1]);
    assert_eq!([names(second[0]), names(second[2])], ["read main", "parse main [stack cut]"]);
}
