//! What `stat` prints: counts, metrics and top-down trees.

use whyslow_analysis::Overview;
use whyslow_analysis::format::{grouped, percent};
use whyslow_pmu::{Count, Counter, Figure, Mode, Run};

use super::grid::Grid;
use super::overview::{join, notes};
use super::text::{Paint, cut_end, printable, width};
use super::{Style, topdown, traces};

const NOT_MEASURED: &str = "not measured";
const NAMES_IN_A_NOTE: usize = 4;

#[derive(Clone, Debug, Default)]
pub struct StatView {
    /// Every node, and the counts that only formulas need.
    pub verbose: bool,
    pub descriptions: bool,
    /// What follows `whyslow record -e EVENT`, if such commands are to be suggested.
    pub sample_target: Option<String>,
    /// Notes are not repeated for every interval or CPU.
    pub said: Vec<String>,
}

impl StatView {
    /// `estimate` is lookahead's, for what the counters could not give.
    pub fn run(&mut self, run: &Run, estimate: Option<&Overview>, style: &Style) -> String {
        let is_whole = run.label.time_s.is_none() && run.label.scope.is_none();
        let describes = self.descriptions && is_whole;
        let mut sections =
            vec![vec![title(run, style)], self.counts(run, style), metrics(run, describes, style)];
        sections.extend(run.trees().into_iter().map(|pmu| self.tree(run, pmu, describes, style)));
        sections.extend(estimate.into_iter().flat_map(|overview| estimated(run, overview, style)));
        let mut remarks = self.remarks(run);
        remarks.retain(|remark| is_whole || !self.said.contains(remark));
        sections.push(notes(&remarks, style));
        self.said.extend(remarks);
        join(sections)
    }

    fn shown<'a>(&self, run: &'a Run) -> impl Iterator<Item = &'a Count> {
        run.counts.iter().filter(|count| count.is_asked || self.verbose)
    }

    fn counts(&self, run: &Run, style: &Style) -> Vec<String> {
        let decimals = |count: &Count| if count.event.unit.is_empty() { 0 } else { 2 };
        Grid::of(self.shown(run))
            .number("count", |count| measured(&count.value, |value| grouped(value, decimals(count))))
            .text("", |count| count.value.is_ok().then_some(&*count.event.unit))
            .text("event", |count| &*count.event.name)
            .number("counted", |count| coverage(count.coverage))
            .paint(|count| if count.value.is_ok() { Paint::Plain } else { Paint::Faint })
            .lines(style)
    }

    /// Below level 1, the nodes that are over their thresholds, and their siblings for comparison.
    fn tree(&self, run: &Run, pmu: Option<&str>, describes: bool, style: &Style) -> Vec<String> {
        let nodes: Vec<_> =
            run.figures.iter().filter(|figure| figure.level > 0 && figure.pmu.as_deref() == pmu).collect();
        if !self.verbose && nodes.iter().all(|node| node.value.is_err()) {
            return Vec::new();
        }
        let parent =
            |node: &Figure| nodes.iter().copied().find(|other| Some(&other.name) == node.parent.as_ref());
        let is_shown = |node: &Figure| {
            let mut ancestors = std::iter::successors(parent(node), |other| parent(other));
            self.verbose
                || parent(node).is_none()
                || (node.is_notable || node.level == 2) && ancestors.all(|other| other.is_notable)
        };
        let shown: Vec<_> = nodes.iter().copied().filter(|node| is_shown(node)).collect();
        let heading = format!("top-down{}", pmu.map(|pmu| format!(" on {pmu}")).unwrap_or_default());
        let mut lines = Grid::of(shown.iter().copied())
            .number("share", |node| measured(&node.value, |value| format!("{value:.1}%")))
            .text(&heading, |node| {
                let depth = std::iter::successors(parent(node), |other| parent(other)).count();
                let of_parent = if node.unit.ends_with("parent") { " (of the above)" } else { "" };
                format!("{}{}{of_parent}", "  ".repeat(depth), node.name)
            })
            .number("counted", |node| coverage(node.coverage))
            .text("", |node| node.is_bottleneck.then_some("<== bottleneck"))
            .paint(|node| Paint::for_node(node.is_bottleneck, node.is_notable))
            .lines(style);
        let hidden = nodes.len() - shown.len();
        lines.extend((hidden > 0 && describes).then(|| {
            style.paint(Paint::Faint, &format!("{hidden} more are small or not measured; -v shows them."))
        }));
        for node in shown.iter().filter(|node| node.is_notable) {
            if describes && !node.description.is_empty() {
                lines.extend(wrapped(
                    &format!("{}: {}", node.name, first_sentences(&node.description)),
                    style,
                ));
            }
        }
        lines.extend(self.sample_command(&shown, pmu));
        lines
    }

    /// For the bottleneck, or else the nearest node above it that has events to sample.
    fn sample_command(&self, nodes: &[&Figure], pmu: Option<&str>) -> Option<String> {
        let target = self.sample_target.as_ref()?;
        let bottleneck = nodes.iter().find(|node| node.is_bottleneck)?;
        let mut path = std::iter::successors(Some(bottleneck), |node| {
            nodes.iter().find(|other| Some(&other.name) == node.parent.as_ref())
        });
        let events = path.find_map(|node| node.sample_events.first().cloned());
        let events = events.unwrap_or_else(|| pmu.map_or("cycles".into(), |pmu| format!("{pmu}/cycles/")));
        Some(printable(&format!(
            "To find the code behind {}: whyslow record -e {events} {target}",
            bottleneck.name
        )))
    }

    fn remarks(&self, run: &Run) -> Vec<String> {
        let counts =
            self.shown(run).filter_map(|count| Some((count.event.name.clone(), count.value.as_ref().err()?)));
        let figures = run
            .figures
            .iter()
            .filter_map(|figure| Some((crate::stat::key(figure), figure.value.as_ref().err()?)));
        let mut by_reason: Vec<(&str, Vec<String>)> = Vec::new();
        for (name, why) in counts.chain(figures) {
            // A metric that lacks an event has that event's reason.
            let why = why
                .strip_prefix("it needs ")
                .and_then(|rest| rest.split_once(": "))
                .map(|(_, cause)| cause)
                .filter(|cause| {
                    !cause.starts_with("it ") || by_reason.iter().any(|(known, _)| known == cause)
                })
                .unwrap_or(why);
            match by_reason.iter_mut().find(|(known, _)| *known == why) {
                Some((_, names)) if names.contains(&name) => {}
                Some((_, names)) => names.push(name),
                None => by_reason.push((why, vec![name])),
            }
        }
        let note = |(why, names): (&str, Vec<String>)| {
            let more = if names.len() > NAMES_IN_A_NOTE {
                format!(" and {} more", names.len() - NAMES_IN_A_NOTE)
            } else {
                String::new()
            };
            format!("{}{more} {NOT_MEASURED}: {why}.", names[..names.len().min(NAMES_IN_A_NOTE)].join(", "))
        };
        by_reason.into_iter().map(note).chain(run.warnings.iter().cloned()).collect()
    }
}

fn title(run: &Run, style: &Style) -> String {
    let label = &run.label;
    let parts = [label.time_s.map(|time_s| format!("at {time_s:.3} s")), label.scope.clone()];
    let subject =
        Some(parts.into_iter().flatten().collect::<Vec<_>>().join("  ")).filter(|text| !text.is_empty());
    let times =
        [(run.times.elapsed_s, "wall time"), (run.times.user_s, "user"), (run.times.system_s, "kernel")];
    let mut about: Vec<_> = times
        .iter()
        .filter(|_| subject.is_none())
        .filter_map(|(seconds, what)| Some(format!("{:.3} s {what}", (*seconds)?)))
        .collect();
    let mut on_cores = run
        .counts
        .iter()
        .filter(|count| count.event.counter == Counter::Core && count.value.is_ok())
        .peekable();
    about.extend(
        (on_cores.peek().is_some() && on_cores.all(|count| count.event.attr.mode() == Mode::User))
            .then(|| "user code only".into()),
    );
    let about = about.join(", ");
    let subject = printable(&subject.unwrap_or(label.title.clone()));
    let subject = cut_end(&subject, style.columns.saturating_sub(width(&about) + 2).max(12));
    format!("{}  {about}", style.paint(Paint::Strong, &subject)).trim().to_owned()
}

fn metrics(run: &Run, describes: bool, style: &Style) -> Vec<String> {
    let digits = |value: f64| grouped(value, if value.abs() >= 1e4 { 0 } else { 2 });
    Grid::of(run.figures.iter().filter(|figure| figure.level == 0))
        .number("value", |figure| measured(&figure.value, digits))
        .text("", |figure| {
            figure.value.is_ok().then(|| figure.unit.replace("per 1000 instructions", "/k instr"))
        })
        .function("metric", crate::stat::key)
        .number("counted", |figure| coverage(figure.coverage))
        .text("", |figure| describes.then(|| first_sentences(&figure.description)))
        .paint(|figure| if figure.is_notable { Paint::Warm } else { Paint::Plain })
        .lines(style)
}

fn measured(value: &Result<f64, String>, show: impl Fn(f64) -> String) -> String {
    value.as_ref().map_or(NOT_MEASURED.into(), |value| show(*value))
}

/// Only what the counters did not give.
fn estimated(run: &Run, overview: &Overview, style: &Style) -> [Vec<String>; 2] {
    let count = match &overview.throughput {
        _ if run.generic("instructions").any(|count| count.value.is_ok()) => None,
        Ok(known) => Some(format!("{}: estimated by lookahead, not counted", traces::throughput(*known))),
        Err(why) => Some(printable(&format!("no instruction count: {why}"))),
    };
    let tree = match &overview.topdown {
        _ if run.share(None, "retiring").is_some() => Vec::new(),
        Ok(known) => topdown::tree(&known.run, style),
        Err(why) if overview.throughput.as_ref().err() == Some(why) && count.is_some() => Vec::new(),
        Err(why) => vec![printable(&format!("no modelled top-down: {why}"))],
    };
    [Vec::from_iter(count), tree]
}

/// Nothing where it was counted all of the time.
fn coverage(share: Option<f64>) -> String {
    share.filter(|share| *share < 0.9995).map(percent).unwrap_or_default()
}

/// The vendors' descriptions run to paragraphs.
fn first_sentences(text: &str) -> &str {
    let end = text
        .match_indices(". ")
        .find(|(at, _)| *at > 80 && !text[..*at].ends_with("e.g") && !text[..*at].ends_with("i.e"));
    end.map_or(text, |(at, _)| &text[..=at])
}

fn wrapped(text: &str, style: &Style) -> Vec<String> {
    let mut lines = vec![String::new()];
    for word in printable(text).split_whitespace() {
        match lines.last_mut() {
            Some(line) if line.is_empty() => *line = word.into(),
            Some(line) if width(line) + width(word) < style.columns => *line += &format!(" {word}"),
            _ => lines.push(format!("  {word}")),
        }
    }
    lines.iter().map(|line| style.paint(Paint::Faint, line)).collect()
}
