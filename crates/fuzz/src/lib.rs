//! Each of whyslow's parsers as a function of bytes, with inputs to start from. `CONTRIBUTING.md` says how to run them.
//!
//! A target takes whatever its parser accepts on through the code that relies on it. It fails by panicking.
#![forbid(unsafe_code)]

mod binary;
mod command_line;
pub mod debug_files;
mod dice;
mod image;
mod kernel;
mod made_up;
mod perf_data;
mod profile;
mod runtimes;
mod shared;
mod texts;
pub mod views;

pub struct Target {
    pub name: &'static str,
    pub run: fn(&[u8]),
    pub seeds: fn() -> Vec<Vec<u8>>,
}

pub const TARGETS: [Target; 18] = [
    Target { name: "profile", run: profile::chunks, seeds: profile::chunk_seeds },
    Target { name: "report", run: profile::report, seeds: profile::report_seeds },
    Target { name: "perf-data", run: perf_data::import, seeds: perf_data::seeds },
    Target { name: "stat", run: texts::stat, seeds: texts::stat_seeds },
    Target { name: "catalog", run: texts::catalog, seeds: texts::catalog_seeds },
    Target { name: "formula", run: texts::formula, seeds: texts::formula_seeds },
    Target { name: "event", run: texts::event, seeds: texts::event_seeds },
    Target { name: "perf-map", run: texts::perf_map, seeds: texts::perf_map_seeds },
    Target { name: "jitdump", run: perf_data::jitdump, seeds: perf_data::jitdump_seeds },
    Target { name: "history", run: texts::history, seeds: texts::history_seeds },
    Target { name: "kallsyms", run: texts::kallsyms, seeds: texts::kallsyms_seeds },
    Target { name: "option", run: command_line::option, seeds: command_line::seeds },
    Target { name: "core", run: texts::core, seeds: texts::core_seeds },
    Target { name: "kernel", run: kernel::files, seeds: kernel::seeds },
    Target { name: "binary", run: binary::read, seeds: binary::seeds },
    Target { name: "debug-files", run: debug_files::read, seeds: debug_files::seeds },
    Target { name: "runtime", run: runtimes::read, seeds: runtimes::seeds },
    Target { name: "shared", run: shared::read, seeds: shared::seeds },
];

impl Target {
    pub fn named(name: &str) -> Option<&'static Self> {
        TARGETS.iter().find(|target| target.name == name)
    }
}
