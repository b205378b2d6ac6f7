//! The async Rust task that a stack is polling.

use whyslow_profile::{Frame, FunctionId, StackId};

use crate::libraries::bare_name;
use crate::selection::Polling;
use crate::{Selection, stacks};

/// How the names of the functions begin that run an executor's loop, and that leave it to block on purpose.
const LOOPS: [&str; 4] = [
    "tokio::runtime::scheduler::",
    "async_executor::",
    "futures_executor::local_pool::",
    "futures_executor::thread_pool::",
];
const ESCAPES: [&str; 2] = ["block_in_place", "tokio::runtime::blocking::task::"];
/// What an executor itself is made of.
const CRATES: [&str; 15] = [
    "tokio::",
    "mio::",
    "std::",
    "core::",
    "alloc::",
    "__rust",
    "futures_",
    "async_executor::",
    "async_task::",
    "async_io::",
    "async_std::",
    "polling::",
    "parking",
    "rustix::",
    "libc::",
];

/// What a function's name says of it.
#[derive(Clone, Copy, PartialEq)]
enum Part {
    Escape,
    Loop,
    OfExecutor,
    Other,
}

fn part_of(name: &str) -> Part {
    let name = bare_name(name);
    if name.starts_with("tokio::") && ESCAPES.iter().any(|part| name.contains(part)) {
        Part::Escape
    } else if LOOPS.iter().any(|start| name.starts_with(start)) {
        Part::Loop
    } else if CRATES.iter().any(|start| name.starts_with(start)) {
        Part::OfExecutor
    } else {
        Part::Other
    }
}

impl Selection<'_> {
    /// By stack. Empty if the program has no executor.
    fn find_polling(&self) -> Vec<Polling> {
        let parts = Vec::from_iter(self.profile.functions.iter().map(|function| part_of(&function.name)));
        if !parts.contains(&Part::Loop) {
            return Vec::new();
        }
        let is_library =
            |frame: &Frame| self.is_system(frame.function) || frame.file.is_some() && !self.is_own(frame);
        let step = |outer: Polling, frame: &Frame| match (outer, parts[frame.function as usize]) {
            (_, Part::Escape) => Polling::Nothing,
            (Polling::Nothing, Part::Loop) => Polling::Executor,
            (Polling::Executor, Part::Other) if !is_library(frame) => Polling::Task(frame.function),
            _ => outer,
        };
        let join =
            |_, location: u32, outer| self.profile.frames[location as usize].iter().rev().fold(outer, step);
        stacks::fold_locations(self.profile, |location| location, join)
    }

    pub(crate) fn task_of(&self, stack: StackId) -> Option<FunctionId> {
        if let Polling::Task(function) =
            self.shared.polling.get_or_init(|| self.find_polling()).get(stack as usize)?
        {
            Some(*function)
        } else {
            None
        }
    }
}

/// Largest first.
pub(crate) fn tasks<'a>(selection: &Selection<'a>) -> Vec<(&'a str, f64)> {
    let mut weights = rustc_hash::FxHashMap::<_, u64>::default();
    for ((stack, _), ns) in &selection.stacks {
        selection
            .task_of(*stack)
            .into_iter()
            .for_each(|task| *weights.entry(selection.function(task).name.as_str()).or_default() += ns);
    }
    crate::heaviest_first(weights)
        .into_iter()
        .map(|(name, ns)| (name, crate::share(ns, selection.total_ns)))
        .collect()
}

#[test]
fn only_a_tasks_own_code_is_in_a_task() {
    let worker = "tokio::runtime::blocking::task::poll tokio::runtime::scheduler::run";
    let stacks = [
        format!("{worker} tokio::runtime::task::raw::poll app::serve app::load libc.so.6:read"),
        format!("{worker} mio::poll libc.so.6:epoll_wait"),
        format!("{worker} app::serve tokio::task::block_in_place app::load"),
        "tokio::runtime::blocking::task::poll app::load".into(),
    ];
    let (profile, filter) = (
        crate::test_profile::profile(&stacks.each_ref().map(|stack| (&**stack, 1))),
        crate::Filter::default(),
    );
    let selection = Selection::new(&profile, &filter);
    let tasks = profile
        .samples
        .iter()
        .map(|sample| selection.task_of(sample.stack).map(|task| &*selection.function(task).name));
    assert_eq!(Vec::from_iter(tasks), [Some("app::serve"), None, None, None]);
}
