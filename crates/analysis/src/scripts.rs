//! The frames of Python, JavaScript and Java, and the runtime's work below them.

use std::collections::BTreeMap;

use whyslow_profile::{EMPTY_STACK, Frame, StackId};

use crate::{Place, Selection, share, stacks};

const MOST_LINES: usize = 50;

/// A line of the user's, with all that it calls but for the user's other functions.
#[derive(Clone, Debug, PartialEq)]
pub struct ScriptLine<'a> {
    pub place: Place<'a>,
    /// Of the CPU time. The three parts add up to it.
    pub share: f64,
    /// In the language's own code and its runtime, rather than in a native library or the kernel.
    pub runtime_share: f64,
    pub native_share: f64,
    pub kernel_share: f64,
}

impl<'a> Selection<'a> {
    /// Whether it is written in a language that is compiled or interpreted as it runs.
    pub(crate) fn is_script(&self, frame: &Frame) -> bool {
        self.profile.modules[self.function(frame.function).module as usize].language().is_some()
    }

    /// If a stack ends in a runtime's own code, or in the C library under that: the stack of the script that it works for.
    pub(crate) fn in_runtime(&self, stack: StackId) -> Option<StackId> {
        let describe = |frames: &[Frame]| {
            let frame = &frames[frames.len() - 1];
            (self.is_script(frame), self.is_standard(frame) && !self.is_kernel(frame.function))
        };
        let join = |stack, (is_script, is_runtime), outer| {
            if is_script {
                stack
            } else if is_runtime {
                outer
            } else {
                EMPTY_STACK
            }
        };
        let all = self.shared.scripts.get_or_init(|| {
            if crate::libraries::has_scripts(self.profile) {
                stacks::fold(self.profile, describe, join)
            } else {
                Vec::new()
            }
        });
        all.get(stack as usize).copied().filter(|script| ![EMPTY_STACK, stack].contains(script))
    }
}

/// Largest first.
pub(crate) fn lines<'a>(selection: &Selection<'a>) -> Vec<ScriptLine<'a>> {
    let mut sums = BTreeMap::<_, [u64; 3]>::new();
    let has_scripts = crate::libraries::has_scripts(selection.profile);
    for ((stack, _), ns) in selection.stacks.iter().filter(|_| has_scripts) {
        let Some(line) =
            selection.own_frames(selection.locations(*stack)).find(|frame| selection.is_script(frame))
        else {
            continue;
        };
        let leaf = selection.locations(*stack).flatten().next();
        let part = match leaf {
            Some(leaf) if selection.is_kernel(leaf.function) => 2,
            Some(leaf) if selection.is_script(leaf) || selection.in_runtime(*stack).is_some() => 0,
            _ => 1,
        };
        sums.entry(selection.place(line)).or_default()[part] += ns;
    }
    let line = |(place, parts): (_, [u64; 3])| {
        let [runtime_share, native_share, kernel_share] = parts.map(|ns| share(ns, selection.total_ns));
        ScriptLine {
            place,
            share: runtime_share + native_share + kernel_share,
            runtime_share,
            native_share,
            kernel_share,
        }
    };
    let mut lines = Vec::from_iter(sums.into_iter().map(line));
    lines.sort_by(|a, b| b.share.total_cmp(&a.share));
    lines.truncate(MOST_LINES);
    lines
}
