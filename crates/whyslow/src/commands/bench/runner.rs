//! Runs the rounds of a benchmark, and looks at what each command printed.
//!
//! Output goes to unnamed files, so that nothing of ours runs, or grows, while a command is timed.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::process::{Command, Stdio};

use whyslow_bench::{Metric, Problem, Run, Symptom};
use whyslow_sys::signals::Signals;
use whyslow_sys::timed::{self, Timed};
use whyslow_sys::wait::Exit;

use super::Args;
use crate::failure::Failure;

pub const SHELL: &str = "/bin/sh";
/// How much of the end of a failed command's errors is searched for its last line.
const TAIL_BYTES: u64 = 400;

pub enum Halt {
    Signal(i32),
    Failed(Failure),
}

impl From<io::Error> for Halt {
    fn from(error: io::Error) -> Self {
        Self::Failed(Failure::new(format!(
            "cannot run the benchmark: {error}. It needs {SHELL}, and room in $TMPDIR"
        )))
    }
}

impl From<Halt> for Failure {
    fn from(halt: Halt) -> Self {
        match halt {
            Halt::Signal(signal) => Failure::new("interrupted").with_status(128 + signal as u8),
            Halt::Failed(failure) => failure,
        }
    }
}

pub struct Runner<'a> {
    args: &'a Args,
    signals: Signals,
    first_output: Option<File>,
    pub metric: Option<Metric>,
    pub other_outputs: Vec<Problem>,
}

pub fn shell(script: &str) -> Command {
    let mut command = Command::new(SHELL);
    command.args(["-c", "--", script]);
    command
}

impl<'a> Runner<'a> {
    pub fn new(args: &'a Args) -> Result<Self, Halt> {
        let (signals, metric) = (Signals::watch()?, args.metric.clone());
        Ok(Self { args, signals, first_output: None, metric, other_outputs: Vec::new() })
    }

    /// A run of each command, taken in random order.
    pub fn round(&mut self) -> Result<Vec<Run>, Halt> {
        let mut order: Vec<_> = (0..self.args.commands.len()).collect();
        fastrand::shuffle(&mut order);
        let (mut runs, mut outputs) = (vec![Run::default(); order.len()], Vec::new());
        for index in order {
            let output;
            (runs[index], output) = self.run(index)?;
            outputs.extend(output.filter(|_| self.args.same_output).map(|output| (index, output)));
        }
        outputs.sort_by_key(|(index, _)| *index);
        outputs.into_iter().try_for_each(|(index, output)| self.compare_output(index, output))?;
        Ok(runs)
    }

    fn run(&mut self, index: usize) -> Result<(Run, Option<File>), Halt> {
        let (args, script) = (self.args, &self.args.commands[index]);
        if let Some(script) = args.prepare_for(index) {
            prepare(script, &self.signals)?;
        }
        let output = (args.same_output || self.metric.is_some()).then(tempfile::tempfile).transpose()?;
        let (timed, errors) = execute(&mut shell(script), output.as_ref(), &self.signals)?;
        let failed = timed.exit != Exit::Code(0);
        if failed && !args.ignore_failure {
            let is_unquoted = timed.exit == Exit::Code(127) && index > 0 && !script.contains(' ');
            let fix = if is_unquoted {
                "Put each command in quotes, with its arguments"
            } else {
                "Fix it, or pass --ignore-failure"
            };
            return Err(failure(&format!("`{script}`"), timed.exit, &errors, fix));
        }
        let metric = match self.metric.as_mut().zip(output.as_ref()) {
            Some((metric, output)) => {
                Some(metric.read(lines(&errors)?.chain(lines(output)?)).map_err(|error| {
                    Halt::Failed(Failure::new(format!("cannot take the metric from `{script}`: {error}")))
                })?)
            }
            None => None,
        };
        let [wall_s, user_s, system_s] =
            [timed.wall_ns, timed.usage.user_ns, timed.usage.system_ns].map(|ns| ns as f64 / 1e9);
        let peak_memory_bytes = timed.tallies.peak_memory_bytes;
        Ok((Run { wall_s, user_s, system_s, peak_memory_bytes, metric, failed }, output))
    }

    fn compare_output(&mut self, index: usize, output: File) -> io::Result<()> {
        let Some(first) = &self.first_output else {
            self.first_output = Some(output);
            return Ok(());
        };
        if self.other_outputs.iter().all(|problem| problem.command != Some(index))
            && let Some(line) = first_difference(first, &output, self.metric.as_ref())?
        {
            self.other_outputs
                .push(Problem { command: Some(index), symptom: Symptom::DifferentOutput { line } });
        }
        Ok(())
    }
}

pub fn prepare(script: &str, signals: &Signals) -> Result<(), Halt> {
    match execute(&mut shell(script), None, signals)? {
        (Timed { exit: Exit::Code(0), .. }, _) => Ok(()),
        (timed, errors) => Err(failure(
            &format!("--prepare `{script}`"),
            timed.exit,
            &errors,
            "It must succeed before every run",
        )),
    }
}

/// Also gives what it wrote to stderr.
pub fn execute(
    command: &mut Command,
    output: Option<&File>,
    signals: &Signals,
) -> Result<(Timed, File), Halt> {
    let errors = tempfile::tempfile()?;
    let output = output.map(File::try_clone).transpose()?.map_or_else(Stdio::null, Stdio::from);
    let timed = timed::run(command.stdin(Stdio::null()).stdout(output).stderr(errors.try_clone()?), signals)?;
    timed.end_request.map_or(Ok((timed, errors)), |signal| Err(Halt::Signal(signal)))
}

pub fn failure(subject: &str, exit: Exit, mut errors: &File, fix: &str) -> Halt {
    let ending = match exit {
        Exit::Code(code) => format!("exited with status {code}"),
        Exit::Signal(signal) => format!("was killed by signal {signal}"),
    };
    let mut tail = Vec::new();
    // The status says enough if this cannot be read.
    let _ = errors.metadata().and_then(|file| {
        errors.seek(SeekFrom::Start(file.len().saturating_sub(TAIL_BYTES)))?;
        errors.take(TAIL_BYTES).read_to_end(&mut tail)
    });
    let said = String::from_utf8_lossy(&tail)
        .trim()
        .lines()
        .last()
        .map(|line| format!(" ({line})"))
        .unwrap_or_default();
    Halt::Failed(Failure::new(format!("{subject} {ending}{said}. {fix}")))
}

fn from_start(mut file: &File) -> io::Result<BufReader<&File>> {
    file.rewind()?;
    Ok(BufReader::new(file))
}

fn lines(file: &File) -> io::Result<impl Iterator<Item = String>> {
    Ok(from_start(file)?
        .split(b'\n')
        .map_while(Result::ok)
        .map(|line| String::from_utf8_lossy(&line).into_owned()))
}

/// The number of the first line that differs, other than in the metric.
fn first_difference(one: &File, other: &File, metric: Option<&Metric>) -> io::Result<Option<u64>> {
    /// Longer lines are compared piece by piece.
    const PIECE_BYTES: u64 = 1 << 16;
    let (mut readers, mut pieces, mut line) =
        ([from_start(one)?, from_start(other)?], [Vec::new(), Vec::new()], 1);
    loop {
        for (reader, piece) in readers.iter_mut().zip(&mut pieces) {
            piece.clear();
            reader.take(PIECE_BYTES).read_until(b'\n', piece)?;
        }
        let has_metric =
            |piece: &Vec<u8>| metric.is_some_and(|metric| metric.is_in(&String::from_utf8_lossy(piece)));
        if pieces[0] != pieces[1] && !pieces.iter().all(has_metric) {
            return Ok(Some(line));
        }
        match pieces[0].last() {
            Some(last) => line += u64::from(*last == b'\n'),
            None => return Ok(None),
        }
    }
}
