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

impl Selection<'_> {
    pub(crate) fn task_of(&self, stack: StackId) -> Option<FunctionId> {
        let step = |outer: Polling, frame: &Frame| {
            let name = bare_name(&self.function(frame.function).name);
            let is_tasks = || {
                let is_library =
                    self.is_system(frame.function) || frame.file.is_some() && !self.is_own(frame);
                !is_library && !CRATES.iter().any(|start| name.starts_with(start))
            };
            match outer {
                _ if name.starts_with("tokio::") && ESCAPES.iter().any(|part| name.contains(part)) => {
                    Polling::Nothing
                }
                Polling::Nothing if LOOPS.iter().any(|start| name.starts_with(start)) => Polling::Executor,
                Polling::Executor if is_tasks() => Polling::Task(frame.function),
                _ => outer,
            }
        };
        let find = || {
            let has_executor = self
                .profile
                .functions
                .iter()
                .any(|function| LOOPS.iter().any(|start| bare_name(&function.name).starts_with(start)));
            let join = |_, location: u32, outer| {
                self.profile.frames[location as usize].iter().rev().fold(outer, step)
            };
            if has_executor {
                stacks::fold_locations(self.profile, |location| location, join)
            } else {
                Vec::new()
            }
        };
        if let Polling::Task(function) = self.shared.polling.get_or_init(find).get(stack as usize)? {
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
