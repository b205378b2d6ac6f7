//! The tools and their arguments. The comments on fields are what an agent reads.

use std::num::NonZeroU16;
use std::path::PathBuf;

use rmcp::model::{JsonObject, Tool, ToolAnnotations};
use rmcp::schemars::{self, JsonSchema};
use serde::Deserialize;

/// Declares `Request`, its parser and the list of tools from one table.
macro_rules! tools {
    ($($name:literal => $arguments:ident, runs_programs: $runs:literal, $description:literal;)*) => {
        pub enum Request {
            $($arguments($arguments),)*
        }

        impl Request {
            /// `None` if there is no such tool.
            pub fn parse(name: &str, arguments: JsonObject) -> Option<serde_json::Result<Self>> {
                match name {
                    $($name => Some(serde_json::from_value(arguments.into()).map(Self::$arguments)),)*
                    _ => None,
                }
            }
        }

        pub fn tools() -> Vec<Tool> {
            vec![$(
                Tool::new($name, $description, JsonObject::new())
                    .with_input_schema::<$arguments>()
                    .annotate(ToolAnnotations::new().read_only(!$runs).open_world($runs)),
            )*]
        }
    };
}

tools! {
    "record" => Record, runs_programs: true,
        "Run a program under the profiler. Returns why it is slow: each cause with its line, fix and likely gain, and the hottest functions.";
    "findings" => Findings, runs_programs: false,
        "The findings and hottest functions of a profile or perf.data file, or of one thread or time in it.";
    "function" => Function, runs_programs: false,
        "One function's costliest source lines and instructions, or its callers or callees.";
    "explain" => Explain, runs_programs: false,
        "A lesson on a finding's cause, with code before and after the fix.";
    "diff" => Diff, runs_programs: false,
        "What changed between two profiles, and why: time, functions and findings.";
    "bench" => Bench, runs_programs: true,
        "Time two shell commands in interleaved runs, and give a statistical verdict on which is faster.";
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Record {
    /// The program and its arguments. No shell reads them, and its standard input is empty.
    pub command: Vec<String>,
    /// The folder to run it in.
    pub cwd: Option<PathBuf>,
    /// Also count allocations by site.
    #[serde(default)]
    pub heap: bool,
    /// Add up this many runs, for a program that ends within 0.2 s.
    pub repeat: Option<NonZeroU16>,
    /// End the program after this many seconds, and report on that part. Default: 45.
    pub timeout_s: Option<NonZeroU16>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Findings {
    /// A file. Default: the latest recording.
    pub profile: Option<PathBuf>,
    /// Only this thread, by id or name.
    pub thread: Option<String>,
    /// Only this part of the run, as "START,END" in seconds.
    pub time: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Function {
    /// Its name, or a part of it.
    pub name: String,
    #[serde(default)]
    pub view: View,
    /// A file. Default: the latest recording.
    pub profile: Option<PathBuf>,
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(inline)]
pub enum View {
    #[default]
    Code,
    Callers,
    Callees,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Explain {
    /// Such as "memory-latency".
    pub cause: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Diff {
    /// A file. Default: the recording before the latest.
    pub before: Option<PathBuf>,
    /// A file. Default: the latest recording.
    pub after: Option<PathBuf>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Bench {
    /// A shell command that runs the old program.
    pub before: String,
    /// A shell command that runs the new one.
    pub after: String,
    /// The folder to run them in.
    pub cwd: Option<PathBuf>,
    /// Check that both print the same.
    #[serde(default)]
    pub same_output: bool,
    /// Give the verdict so far after this many seconds. Default: 45.
    pub timeout_s: Option<NonZeroU16>,
}
