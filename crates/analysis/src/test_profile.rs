//! Builds small profiles for tests.

use whyslow_profile::*;

/// Each stack is its functions from the outermost, as `name` or `module:name`, with its milliseconds. They run one
/// after the other on thread 7, a sample every millisecond. `[kernel]` and `[jit]` are modules too, and a name with a
/// `+` stands for a function that has none.
pub fn profile(stacks: &[(&str, u64)]) -> Profile {
    fn id<T: PartialEq>(table: &mut Vec<T>, entry: T) -> u32 {
        table.iter().position(|known| *known == entry).unwrap_or_else(|| {
            table.push(entry);
            table.len() - 1
        }) as u32
    }
    let mut profile = Profile::default();
    profile.threads.push(Thread {
        id: 0,
        pid: 7,
        tid: 7,
        name: "app".into(),
        process_name: "app".into(),
        ..Thread::default()
    });
    for (functions, milliseconds) in stacks {
        let (mut stack, mut mode) = (EMPTY_STACK, SampleMode::User);
        for function in functions.split(' ') {
            let (module, name) =
                function.split_once(':').filter(|_| !function.contains("::")).unwrap_or(("app", function));
            let kind = match module {
                "[jit]" => ModuleKind::Generated,
                "[kernel]" => ModuleKind::Kernel,
                _ => ModuleKind::File,
            };
            mode = if kind == ModuleKind::Kernel { SampleMode::Kernel } else { SampleMode::User };
            let path = format!("{}/{module}", if module.starts_with("lib") { "/usr/lib" } else { "/home" });
            let path = if kind == ModuleKind::File { path } else { String::new() };
            let module = id(
                &mut profile.modules,
                Module { name: module.into(), path, kind: kind.into(), build_id: Vec::new() },
            );
            let function = id(
                &mut profile.functions,
                Function { module, name: name.into(), unnamed: name.contains('+') },
            );
            let location = id(&mut profile.locations, Location { module, address: function.into() });
            id(&mut profile.frames, vec![Frame { function, file: None, line: 0 }]);
            stack = 1 + id(&mut profile.stacks, StackNode { caller: stack, location });
        }
        for _ in 0..*milliseconds {
            let time_ns = profile.totals.wall_ns;
            profile.samples.push(Sample {
                time_ns,
                weight_ns: 1_000_000,
                thread: 0,
                stack,
                cpu: 0,
                mode,
                truncated: false,
                inferred: false,
            });
            profile.totals.wall_ns += 1_000_000;
        }
    }
    profile
}

/// A wait that fills a range of milliseconds, with no stack.
pub fn wait(thread: ThreadId, reason: &str, time_ms: std::ops::Range<u64>) -> Wait {
    let awaited = match reason.split(" (").next().unwrap() {
        "a free CPU" => Awaited::Cpu,
        "a lock or another thread" => Awaited::Thread,
        "a child process" => Awaited::Child,
        "a page from disk or swap" => Awaited::Page,
        "the disk" => Awaited::Sync,
        "a timer" => Awaited::Timer,
        "events on file descriptors" => Awaited::Events,
        _ => Awaited::Other,
    };
    let kind = if awaited == Awaited::Cpu { WaitKind::Runnable } else { WaitKind::Blocked }.into();
    let [start_ns, end_ns] = [time_ms.start, time_ms.end].map(|ms| ms * 1_000_000);
    Wait {
        thread,
        kind,
        start_ns,
        end_ns,
        waited_ns: end_ns - start_ns,
        reason: reason.into(),
        awaited: awaited.into(),
        ..Wait::default()
    }
}
