//! Finds perf's blocks of counts in whatever was pasted around them.

use std::collections::HashMap;
use std::sync::LazyLock;

use regex_lite::Regex;

use super::line::{self, Line};
use super::number;
use crate::{Label, Times};

const HEADER: &str = "Performance counter stats for";

/// The counts of one run, interval, thread or CPU.
#[derive(Debug, Default)]
pub(super) struct Block {
    /// The same for the intervals and scopes of one `perf stat`.
    pub session: usize,
    pub label: Label,
    pub times: Times,
    pub lines: Vec<Line>,
}

impl Block {
    /// Whether it is of whatever ran on some CPUs, rather than of a program.
    pub fn is_on_cpus(&self) -> bool {
        let is_cpu = |scope: &str| {
            ["CPU", "S", "N"]
                .iter()
                .filter_map(|kind| scope.strip_prefix(kind))
                .any(|rest| rest.starts_with(|first: char| first.is_ascii_digit()))
        };
        self.label.title == "system wide"
            || self.label.title.starts_with("CPU(s)")
            || self.label.scope.as_deref().is_some_and(is_cpu)
    }
}

#[derive(Default)]
struct Reader {
    blocks: Vec<Block>,
    /// Where the blocks of the current session begin.
    first: usize,
    /// Their positions, by scope, at the latest time.
    by_scope: HashMap<Option<String>, usize>,
    title: String,
    /// What came before the header, such as a comment sign. `None` outside a block with a header.
    margin: Option<String>,
    /// The ends of the latest interval, and of the one before.
    clock_s: (Option<f64>, f64),
    /// Those that the session has stated.
    times: Times,
    /// The next count belongs to another session.
    has_ended: bool,
    /// Only comments have come since the latest count.
    follows_count: bool,
    warnings: Vec<String>,
}

/// With warnings about the lines that look like counts and could not be read.
pub(super) fn read(text: &str) -> (Vec<Block>, Vec<String>) {
    let text = cleaned(text);
    let (mut reader, mut object) = (Reader::default(), None::<String>);
    let has_headers = text.contains(HEADER);
    for (line, number) in text.lines().zip(1..) {
        let content = reader.without_margin(line);
        let opens_object = content.trim_start_matches(['[', ' ']).starts_with('{');
        if opens_object || object.is_some() && content.starts_with(['"', '}']) {
            let whole = object.take().filter(|_| !opens_object).unwrap_or_default() + content;
            if content.contains('}') {
                whole.split_inclusive('}').for_each(|object| reader.object(object, number))
            } else {
                object = Some(whole)
            }
        } else {
            reader.line(line, content, number, has_headers);
        }
    }
    (reader.blocks, reader.warnings)
}

/// Without colours, a log's time stamps, the spaces that browsers and locales use, and full-width forms.
fn cleaned(text: &str) -> String {
    static NOISE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?m)\x1b\[[0-9;]*[A-Za-z]|^\[?\d{4}-\d\d-\d\d[T ][\d:.,]+Z?\]?|[\x{feff}\x{200b}]")
            .expect("a pattern")
    });
    let text = text
        .replace("\r\n", "\n")
        .replace('\r', "\n")
        .replace(['\u{a0}', '\u{202f}', '\u{2009}', '\u{2007}', '\u{3000}'], " ");
    // East Asian input methods type these for the ASCII characters, in the same order.
    let narrow = |letter: char| match letter {
        '\u{ff01}'..='\u{ff5e}' => char::from((u32::from(letter) - 0xfee0) as u8),
        _ => letter,
    };
    let text: String = text.chars().map(narrow).collect();
    NOISE.replace_all(&text, "").replace("&lt;", "<").replace("&gt;", ">")
}

impl Reader {
    fn without_margin<'a>(&self, line: &'a str) -> &'a str {
        let margin = self.margin.as_deref().unwrap_or_default();
        // A margin that is a comment sign must come first: perf's own comments are indented.
        let line = line.strip_prefix(margin).unwrap_or(line);
        line.trim_start_matches(['>', ' ', '\t']).trim_end()
    }

    fn line(&mut self, whole: &str, content: &str, number: usize, has_headers: bool) {
        if let Some((margin, title)) = whole.split_once(HEADER) {
            let title = title.trim().trim_end_matches(':');
            self.begin_session();
            self.title =
                title.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\'')).unwrap_or(title).into();
            self.margin = Some(margin.trim_end().into());
            return;
        }
        if self.take_time(content) {
            self.has_ended = true;
            return;
        }
        let is_inside = self.margin.is_some() && !self.has_ended;
        // A sentence can begin with a number too, but perf's lines are in columns and name events.
        let is_in_columns = whole.contains("  ") || whole.contains(['\t', '#']);
        let is_count = |line: &Line| {
            if line::is_event_name(&line.name) {
                is_in_columns || is_inside || !has_headers
            } else {
                is_in_columns && (is_inside || line.time_s.is_some())
            }
        };
        let is_row = |line: &Line| line.coverage.is_some() || line::is_event_name(&line.name);
        let starts_as_count = (content.starts_with(|first: char| first.is_numeric() || first == '-')
            || [",msec,", ";msec;", ",,", ";;"].iter().any(|mark| content.contains(mark)))
            && !line::is_metric_row(whole);
        match line::text(content).filter(is_count).or_else(|| line::csv(content).filter(is_row)) {
            Some(line) => self.add(line),
            None if starts_as_count
                && (is_inside || !has_headers)
                && content.split([' ', ',', ';', '\t']).take(12).any(line::is_event_name) =>
            {
                self.skip(content, number);
            }
            // A count with several metrics has its coverage after the last of them.
            None if content.starts_with('#')
                && !self.has_ended
                && self.follows_count
                && line::final_coverage(content).is_some() =>
            {
                let last = self.blocks[self.first..].last_mut().and_then(|block| block.lines.last_mut());
                last.into_iter()
                    .for_each(|last| last.coverage = last.coverage.or(line::final_coverage(content)));
            }
            None => {
                self.follows_count &= content.is_empty() || content.starts_with('#');
                let is_prose =
                    content.starts_with(|first: char| first.is_alphabetic() || first == '$' || first == '`');
                let is_interrupted = is_prose && !is_inside && self.clock_s.0.is_none();
                self.has_ended |= content.starts_with("# started on") || is_interrupted;
            }
        }
    }

    fn object(&mut self, object: &str, number: usize) {
        match line::json(object) {
            Some(line) => self.add(line),
            // One with no event holds only a metric.
            None if object.contains("\"event\"") => self.skip(object, number),
            None => {}
        }
    }

    fn skip(&mut self, content: &str, number: usize) {
        self.warnings
            .push(format!("Line {number} was skipped, since its count cannot be read: {content:.60}"));
    }

    fn take_time(&mut self, line: &str) -> bool {
        let Some((before, what)) = line.split_once("seconds ") else { return false };
        let Some(seconds) = before.split_whitespace().next().and_then(number::plain) else { return false };
        let field: fn(&mut Times) -> &mut Option<f64> = match what.split_whitespace().next() {
            Some("time") => |times| &mut times.elapsed_s,
            Some("user") => |times| &mut times.user_s,
            Some("sys") => |times| &mut times.system_s,
            _ => return false,
        };
        if field(&mut self.times).replace(seconds).is_none() {
            let totals = self.blocks[self.first..].iter_mut().filter(|block| block.label.time_s.is_none());
            totals.for_each(|block| *field(&mut block.times) = field(&mut block.times).or(Some(seconds)));
        }
        true
    }

    fn begin_session(&mut self) {
        let (blocks, warnings) = (std::mem::take(&mut self.blocks), std::mem::take(&mut self.warnings));
        *self = Self { first: blocks.len(), blocks, warnings, ..Self::default() };
    }

    fn add(&mut self, line: Line) {
        let current = self
            .by_scope
            .get(&line.scope)
            .map(|index| &self.blocks[*index])
            .filter(|_| line.time_s == self.clock_s.0);
        // Files without headers are often appended to. Only a formula's events are ever listed twice.
        let starts_again = self.margin.is_none()
            && current.is_some_and(|block| {
                block.lines.len() > 1
                    && block.lines[0].name == line.name
                    && crate::event::generic::find(&line.name).is_some()
            });
        if self.has_ended || starts_again || line.time_s.is_some() && line.time_s < self.clock_s.0 {
            self.begin_session();
        }
        if line.time_s != self.clock_s.0 {
            self.clock_s = (line.time_s, self.clock_s.0.unwrap_or(0.0));
            self.by_scope.clear();
        }
        let index = *self.by_scope.entry(line.scope.clone()).or_insert(self.blocks.len());
        if index == self.blocks.len() {
            let label = Label { title: self.title.clone(), time_s: line.time_s, scope: line.scope.clone() };
            let times =
                Times { elapsed_s: line.time_s.map(|time_s| time_s - self.clock_s.1), ..Times::default() };
            self.blocks.push(Block { session: self.first, label, times, lines: Vec::new() });
        }
        self.follows_count = true;
        let block = &mut self.blocks[index];
        let seconds = line.value.as_ref().ok().map(|ns| ns / 1e9);
        match line.name.split(':').next() {
            Some("duration_time") => block.times.elapsed_s = seconds.or(block.times.elapsed_s),
            Some("user_time") => block.times.user_s = seconds,
            Some("system_time") => block.times.system_s = seconds,
            _ => block.lines.push(line),
        }
    }
}
