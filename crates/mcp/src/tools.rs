//! Turns a request into whyslow's commands, and their output into an answer that says what to ask next.

use std::ffi::OsString;
use std::num::NonZeroU16;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use tokio::sync::Mutex;

use crate::child::{self, Finished};
use crate::requests::{Bench, Diff, Findings, Function, Record, Request, View};

/// Many clients give up on a call after a minute.
const TIMEOUT_S: u64 = 45;
const READING_LIMIT: Duration = Duration::from_secs(600);
const COLUMNS: &str = "120";
const OUTPUT_BYTES: usize = 400;
const TREE_ROWS: &str = "--limit=30";
const AFTER_FINDINGS: &str = "Next: `function` with a name from above shows its costliest lines, and `explain` teaches a cause. \
Copy the program before you rebuild it, so that `bench` can compare the two.";

/// The text of a result, or of a failure.
type Answer = Result<String, String>;

pub struct Tools {
    program: &'static str,
    folder: PathBuf,
    /// A call holds this while it runs, since any other would disturb its measurement.
    recordings: Mutex<Recordings>,
}

#[derive(Default)]
struct Recordings {
    started: usize,
    finished: Vec<PathBuf>,
}

impl Recordings {
    /// `age` is 0 for the latest.
    fn or_recent(&self, named: Option<PathBuf>, age: usize) -> Result<PathBuf, String> {
        named.or_else(|| self.finished.iter().rev().nth(age).cloned()).ok_or_else(|| {
            let need =
                if age == 0 { "Call `record` first" } else { "Call `record` before and after the change" };
            format!("There is no such recording yet. {need}, or name a file.")
        })
    }
}

impl Tools {
    /// Recordings go into `folder`.
    pub fn new(program: &'static str, folder: PathBuf) -> Self {
        Self { program, folder, recordings: Mutex::default() }
    }

    pub async fn call(&self, request: Request) -> Answer {
        let mut recordings = self.recordings.lock().await;
        match request {
            Request::Record(request) => self.record(request, &mut recordings).await,
            Request::Findings(request) => self.findings(request, &recordings).await,
            Request::Function(request) => self.function(request, &recordings).await,
            Request::Explain(request) => {
                let lesson = read(self.whyslow(&["explain", "--", &request.cause])).await?;
                Ok(lesson + "\nNext: make the fix, and call `bench` on the old and the new program.")
            }
            Request::Diff(request) => self.diff(request, &recordings).await,
            Request::Bench(request) => self.bench(request).await,
        }
    }

    fn whyslow(&self, args: &[&str]) -> Command {
        let mut command = Command::new(self.program);
        command.args(args);
        command
    }

    fn reading(&self, subcommand: &str, profile: &Path) -> Command {
        let (mut command, mut option) = (self.whyslow(&[subcommand]), OsString::from("--input="));
        option.push(profile);
        command.arg(option);
        command
    }

    async fn record(&self, request: Record, recordings: &mut Recordings) -> Answer {
        if request.command.is_empty() {
            return Err("`command` needs a program, as in [\"./app\", \"input\"].".into());
        }
        recordings.started += 1;
        let profile = self.folder.join(format!("{}.data", recordings.started));
        let mut command = self.whyslow(&["record", "--output"]);
        command.arg(&profile).args(request.heap.then_some("--heap"));
        command.args(request.repeat.map(|runs| format!("--repeat={runs}"))).arg("--").args(&request.command);
        let run = measure(command, request.cwd, request.timeout_s).await?;
        let mut brief = self.reading("report", &profile);
        brief.arg("--brief");
        let report = match read(brief).await {
            Ok(report) => report,
            Err(why) if run.status.success() => return Err(why),
            Err(_) => return Err(failure(&run)),
        };
        let ending = if run.timed_out {
            "The program was ended at `timeout_s`, so this covers only its start.\n".into()
        } else if run.status.success() {
            String::new()
        } else {
            let [stdout, stderr] = [&run.stdout, &run.stderr].map(|printed| printed.end(OUTPUT_BYTES));
            format!(
                "The program failed ({}).\nIts stdout ends: {stdout:?}\nIts stderr ends: {stderr:?}\n",
                run.status
            )
        };
        let heap = if request.heap {
            let mut allocations = self.reading("report", &profile);
            allocations.args(["--allocations", "--limit=6"]);
            // Its first paragraph is the summary again.
            let text = read(allocations).await.unwrap_or_else(|why| why);
            format!("\n{}\n", text.split("\n\n").nth(1).unwrap_or(&text))
        } else {
            String::new()
        };
        let next = if recordings.finished.is_empty() {
            AFTER_FINDINGS
        } else {
            "Next: `diff` compares this with the recording before it, and `function` shows a function's lines."
        };
        let answer = format!(
            "{ending}{report}{heap}\nThe profile is {}, until this server ends.\n{next}",
            profile.display()
        );
        recordings.finished.push(profile);
        Ok(answer)
    }

    async fn findings(&self, request: Findings, recordings: &Recordings) -> Answer {
        let mut command = self.reading("report", &recordings.or_recent(request.profile, 0)?);
        command.arg("--brief").args(request.thread.map(|thread| format!("--thread={thread}")));
        command.args(request.time.map(|time| format!("--time={time}")));
        Ok(format!("{}\n{AFTER_FINDINGS}", read(command).await?))
    }

    async fn function(&self, Function { name, view, profile }: Function, recordings: &Recordings) -> Answer {
        let profile = recordings.or_recent(profile, 0)?;
        let mut command =
            self.reading(if matches!(view, View::Code) { "annotate" } else { "report" }, &profile);
        let next = match view {
            View::Code => {
                command.args(["--brief", "--", &name]);
                "Next: view \"callers\" or \"callees\" shows the calls around it. After a fix, call `bench`, or `record` and `diff`."
            }
            View::Callers | View::Callees => {
                let option = if matches!(view, View::Callers) { "callers" } else { "callees" };
                command.args([&format!("--{option}={name}"), TREE_ROWS]);
                "Next: `function` with one of these names shows its costliest lines."
            }
        };
        match read(command).await {
            Ok(text) => Ok(format!("{text}\n{next}")),
            Err(why) => Err(format!(
                "{why}\nNext: `findings` lists functions. For one with no time of its own, ask for the view \"callees\"."
            )),
        }
    }

    async fn diff(&self, request: Diff, recordings: &Recordings) -> Answer {
        // Where only the later one is named, the latest recording is the earlier one.
        let before = recordings.or_recent(request.before, usize::from(request.after.is_none()))?;
        let mut command = self.whyslow(&["diff", "--"]);
        command.arg(before).arg(recordings.or_recent(request.after, 0)?);
        let next = "Next: this rests on one run of each, so `bench` gives the verdict. `findings` says what is left to fix.";
        Ok(format!("{}\n{next}", read(command).await?))
    }

    async fn bench(&self, request: Bench) -> Answer {
        let mut command = self.whyslow(&["bench", &format!("--time-limit={}s", seconds(request.timeout_s))]);
        command.args(request.same_output.then_some("--same-output")).args([
            "--",
            &request.before,
            &request.after,
        ]);
        let run = measure(command, request.cwd, request.timeout_s).await?;
        match run.stdout.start() {
            verdict if verdict.is_empty() => Err(failure(&run)),
            verdict if run.status.success() || run.timed_out => Ok(verdict
                + "\nNext: `record` both and call `diff` for the reason, or `record` the new one for what is left."),
            // The outputs differ.
            verdict => {
                Err(verdict
                    + "\nNext: make the new program print what the old one does, and call `bench` again.")
            }
        }
    }
}

fn seconds(timeout_s: Option<NonZeroU16>) -> u64 {
    timeout_s.map_or(TIMEOUT_S, |seconds| seconds.get().into())
}

/// For a command that runs the user's programs, whose environment stays as it is.
async fn measure(
    mut command: Command,
    cwd: Option<PathBuf>,
    timeout_s: Option<NonZeroU16>,
) -> Result<Finished, String> {
    if let Some(folder) = cwd {
        if !folder.is_dir() {
            return Err(format!("`cwd` takes a folder, and {folder:?} is none."));
        }
        command.current_dir(folder);
    }
    start(command, Duration::from_secs(seconds(timeout_s))).await
}

/// What a command that only reads prints.
async fn read(mut command: Command) -> Answer {
    command.env("COLUMNS", COLUMNS).env("NO_COLOR", "1");
    let run = start(command, READING_LIMIT).await?;
    if run.status.success() { Ok(run.stdout.start()) } else { Err(failure(&run)) }
}

async fn start(command: Command, limit: Duration) -> Result<Finished, String> {
    child::run(command, limit).await.map_err(|error| format!("Cannot run whyslow: {error}."))
}

fn failure(run: &Finished) -> String {
    match run.stderr.end(2 * OUTPUT_BYTES) {
        _ if run.timed_out => {
            "There was no result before the time ran out. Raise `timeout_s`, or use a smaller input.".into()
        }
        message if message.is_empty() => format!("whyslow failed ({}).", run.status),
        message => message,
    }
}
