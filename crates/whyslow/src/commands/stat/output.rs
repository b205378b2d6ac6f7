//! Where `stat` writes, and in what form.

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;

use whyslow_analysis::{Overview, Series};
use whyslow_pmu::Run;
use whyslow_render::stat;
use whyslow_render::terminal::{self, StatView, Style, printable};

use crate::console::Stream;
use crate::failure::Failure;
use crate::output::{self, OutputFile, kinds};

/// For a file, in which nothing need be cut.
const FILE_STYLE: Style = Style { columns: 160, colour: false };

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Output")]
pub struct Args {
    /// Print JSON
    #[arg(short, long, group = "form")]
    json: bool,
    /// Print CSV, in the columns of `perf stat -x,`
    #[arg(long, group = "form")]
    csv: bool,
    /// Print CSV with this separator
    #[arg(short = 'x', long, value_name = "SEP", group = "form", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    field_separator: Option<String>,
    /// Write to this file
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Show the nodes under their thresholds too, and every event that was counted
    #[arg(short, long)]
    verbose: bool,
    /// Leave out the descriptions
    #[arg(long)]
    no_desc: bool,
    /// Suggest the `whyslow record` command that finds the bottleneck's code
    #[arg(long)]
    show_sample: bool,
}

enum Form {
    Text(StatView),
    /// With the warnings, which come after the rows.
    Csv(String, BTreeSet<String>),
    /// One document, so its runs wait for the end.
    Json(Vec<Run>),
}

pub struct Output {
    form: Form,
    stream: Stream,
    file: Option<(OutputFile, PathBuf)>,
    has_written: bool,
    /// For JSON: the monitor's figures in each interval.
    system: Vec<serde_json::Value>,
    error: Option<io::Error>,
}

impl Output {
    /// `target` is how `whyslow record` would be told to run the same thing.
    pub fn open(all: &super::Args, target: String) -> Result<Self, Failure> {
        let args = &all.output;
        let real = |path: &Option<PathBuf>| path.as_ref().and_then(|path| path.canonicalize().ok());
        if real(&args.output).is_some_and(|path| Some(path) == real(&all.from)) {
            return Err(Failure::usage("-o would overwrite the file that --from reads; choose another"));
        }
        let create = |path: &PathBuf| OutputFile::open(path, kinds::STAT).map(|file| (file, path.clone()));
        let form = match args.field_separator.as_deref().or(args.csv.then_some(",")) {
            Some(separator) => Form::Csv(separator.replace("\\t", "\t"), BTreeSet::new()),
            None if args.json => Form::Json(Vec::new()),
            None => Form::Text(StatView {
                verbose: args.verbose || !all.metrics.is_empty(),
                descriptions: !args.no_desc,
                sample_target: args.show_sample.then_some(target),
                said: Vec::new(),
            }),
        };
        let stream = if all.command.is_empty() { Stream::Out } else { Stream::Err };
        Ok(Self {
            form,
            stream,
            file: args.output.as_ref().map(create).transpose()?,
            has_written: false,
            system: Vec::new(),
            error: None,
        })
    }

    pub fn is_text(&self) -> bool {
        matches!(self.form, Form::Text(_))
    }

    pub fn add(&mut self, runs: Vec<Run>, estimate: Option<&Overview>) {
        let style = if self.file.is_some() { FILE_STYLE } else { self.stream.style() };
        let text: String = match &mut self.form {
            Form::Json(waiting) => return waiting.extend(runs),
            Form::Csv(separator, warnings) => {
                warnings.extend(runs.iter().flat_map(stat::warnings));
                runs.iter().map(|run| stat::csv(run, estimate, separator)).collect()
            }
            Form::Text(view) => {
                let gap =
                    |has_written: &mut bool| if std::mem::replace(has_written, true) { "\n" } else { "" };
                runs.iter()
                    .map(|run| gap(&mut self.has_written).to_owned() + &view.run(run, estimate, &style))
                    .collect()
            }
        };
        self.write(&text);
    }

    /// What the monitor saw in the interval that ended at `time_s`. CSV has only perf's rows.
    pub fn add_system(&mut self, time_s: Option<f64>, series: Vec<Series>) {
        let style = if self.file.is_some() { FILE_STYLE } else { self.stream.style() };
        match self.form {
            Form::Text(_) => self.write(&terminal::interval(&series, &style)),
            Form::Json(_) if !series.is_empty() => self.system.push(stat::system(time_s, &series)),
            _ => {}
        }
    }

    pub fn finish(mut self, estimate: Option<&Overview>) -> Result<(), Failure> {
        if let Form::Json(runs) = &self.form {
            let mut document = stat::json(runs, estimate);
            if !self.system.is_empty() {
                document["system"] = std::mem::take(&mut self.system).into();
            }
            self.write(&whyslow_render::json::text(&document));
        }
        if let Form::Csv(_, warnings) = &self.form {
            // As comments, since the rows may be on stderr too.
            Stream::Err.write(
                &warnings.iter().map(|warning| format!("# {}\n", printable(warning))).collect::<String>(),
            )?;
        }
        let place = self.file.map_or("the results".into(), |(_, path)| path);
        let error = self.error.filter(|error| error.kind() != io::ErrorKind::BrokenPipe);
        error.map_or(Ok(()), |error| Err(output::cannot_write(&place, &error)))
    }

    /// Whether there is any point in counting on.
    pub fn is_open(&self) -> bool {
        self.error.is_none()
    }

    /// An error waits for the end, so that the command is not left half-way.
    fn write(&mut self, text: &str) {
        let Some((file, _)) = &mut self.file else {
            self.error = self.error.take().or(self.stream.try_write(text).err());
            return;
        };
        self.error = self.error.take().or_else(|| file.write(text.as_bytes()).err());
        if self.error.as_ref().is_some_and(|error| error.kind() != io::ErrorKind::BrokenPipe) {
            // The counts are printed rather than lost. The file's error is the one to report.
            let _ = self.stream.try_write(text);
        }
    }
}
