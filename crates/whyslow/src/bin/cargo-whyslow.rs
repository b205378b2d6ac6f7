//! `cargo whyslow`: has Cargo build a target optimized and with line tables, and run it under whyslow.
//!
//! whyslow is given to Cargo as the runner, so the program gets the folder, environment and arguments that it would
//! get from `cargo run`, `cargo test` or `cargo bench`.
#![forbid(unsafe_code)]

#[path = "../cargo_help.rs"]
mod cargo_help;

use std::env;
use std::ffi::OsString;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};

#[derive(Debug, Default, PartialEq)]
struct Request {
    for_cargo: Vec<String>,
    for_whyslow: Vec<String>,
    for_program: Vec<OsString>,
}

impl Request {
    fn parse(mut args: impl Iterator<Item = OsString>) -> Result<Self, String> {
        let text = |arg: OsString| arg.into_string().map_err(|arg| format!("{arg:?} is not UTF-8"));
        let mut request = Request::default();
        while let Some(arg) = args.next().filter(|arg| arg != "--") {
            let arg = text(arg)?;
            let options = match arg.strip_prefix("--with=") {
                Some(options) => options.to_owned(),
                None if arg == "--with" => text(args.next().ok_or("--with needs whyslow's options")?)?,
                None => {
                    request.for_cargo.extend(Some(arg).filter(|arg| arg != "--release" && arg != "-r"));
                    continue;
                }
            };
            request
                .for_whyslow
                .extend(shlex::split(&options).ok_or("--with has a quote that is not closed")?);
        }
        request.for_program = args.collect();
        Ok(request)
    }

    fn has(&self, flags: &[&str]) -> bool {
        self.for_cargo.iter().any(|arg| flags.contains(&arg.split('=').next().unwrap_or_default()))
    }

    /// Cargo's command, our profile, and the one that it inherits from.
    fn mode(&self) -> [&'static str; 3] {
        if self.has(&["--bench", "--benches"]) {
            ["bench", "whyslow-bench", "bench"]
        } else if self.has(&["--test", "--tests", "--lib"]) {
            ["test", "whyslow", "release"]
        } else {
            ["run", "whyslow", "release"]
        }
    }

    /// As a TOML array.
    fn runner(&self) -> Result<String, String> {
        let text = |path: &Path| {
            path.to_str().map(String::from).ok_or(format!("Cargo needs {} to be UTF-8", path.display()))
        };
        let executable = env::current_exe().map_err(|error| format!("cannot find whyslow: {error}"))?;
        let mut words = vec![text(&executable.with_file_name("whyslow"))?];
        // Tests and benchmarks run in their package's folder.
        let names_output =
            self.for_whyslow.iter().any(|arg| arg.starts_with("-o") || arg.starts_with("--output"));
        if self.mode()[0] != "run" && !names_output {
            let here = env::current_dir().map_err(|error| format!("cannot find this folder: {error}"))?;
            words.extend(["--output".into(), text(&here.join("whyslow.data"))?]);
        }
        words.extend(self.for_whyslow.iter().cloned().chain(["--".into()]));
        Ok(serde_json::Value::from(words).to_string())
    }
}

fn cargo() -> Command {
    Command::new(env::var_os("CARGO").unwrap_or("cargo".into()))
}

fn host_triple() -> Option<String> {
    let version = String::from_utf8(cargo().arg("-vV").output().ok()?.stdout).ok()?;
    version.lines().find_map(|line| line.strip_prefix("host: ")).map(String::from)
}

/// Returns only if Cargo was not started.
fn run(request: Request) -> Result<(), String> {
    if request.has(&["--help", "-h"]) {
        let _ = cargo_help::definition().print_help();
        return Ok(());
    } else if request.has(&["--version", "-V"]) {
        let _ = std::io::stdout().write_all(cargo_help::definition().render_version().as_bytes());
        return Ok(());
    }
    let ([verb, profile, parent], runner, mut cargo) = (request.mode(), request.runner()?, cargo());
    cargo.arg(verb);
    // A runner that the user has for the host would win over one for every target.
    for target in host_triple().into_iter().chain(["'cfg(all())'".into()]) {
        cargo.args(["--config", &format!("target.{target}.runner={runner}")]);
    }
    if !request.has(&["--profile"]) {
        for setting in [&format!("inherits='{parent}'"), "debug='line-tables-only'", "strip='none'"] {
            cargo.args(["--config", &format!("profile.{profile}.{setting}")]);
        }
        cargo.args(["--profile", profile]);
    }
    let error = cargo.args(request.for_cargo).arg("--").args(request.for_program).exec();
    Err(format!("cannot run Cargo: {error}"))
}

fn main() -> ExitCode {
    let mut args = env::args_os().skip(1).peekable();
    args.next_if(|first| first == "whyslow");
    match Request::parse(args).and_then(run) {
        Ok(()) => ExitCode::SUCCESS,
        Err(message) => {
            let _ = writeln!(std::io::stderr(), "cargo whyslow: {message}.");
            ExitCode::from(2)
        }
    }
}
