//! Reports as rows that a cursor can stand on, each with what it leads to.

use std::borrow::Cow;
use std::ops::Range;

use whyslow_analysis::format::{amount, duration, percent};
use whyslow_analysis::{
    AnnotatedInstruction, Annotation, FunctionRow, Listing, Overview, Place, SourcePosition, Tree,
};

use super::grid::Grid;
use super::names::shorten;
use super::overview::{has_shares, header, notes};
use super::text::{Paint, cut_end, cut_start, printable, width, wrap};
use super::{Style, allocations, annotation, findings, objects, system, topdown, traces, views};

/// From this width on, the table of functions has room for IPC and the limit.
const WIDE: usize = 110;

#[derive(Default)]
pub struct Sheet<'a> {
    /// It stays in view above the rows.
    pub heading: Vec<String>,
    pub rows: Vec<Row<'a>>,
    /// The rows worth jumping to, the best first.
    pub marks: Vec<usize>,
}

#[derive(Default)]
pub struct Row<'a> {
    start: String,
    /// A name and its column's width. Shortening thousands of names is slow, so it waits until the row is shown.
    name: Option<(&'a str, usize)>,
    end: String,
    pub link: Link<'a>,
}

#[derive(Clone, Default)]
pub struct Link<'a> {
    pub place: Option<Place<'a>>,
    pub module: Option<&'a str>,
    pub cause: Option<&'static str>,
    pub thread: Option<i32>,
    pub time_ns: Option<Range<u64>>,
}

impl<'a> Link<'a> {
    pub fn to_function(function: &'a str, module: Option<&'a str>) -> Self {
        Self { place: Some(Place { function, position: None }), module, ..Self::default() }
    }

    fn to_place(place: Option<&Place<'a>>) -> Self {
        Self { place: place.cloned(), ..Self::default() }
    }
}

impl Row<'_> {
    /// Painted as its sheet's style says.
    pub fn text(&self) -> Cow<'_, str> {
        match self.name {
            Some((name, columns)) => {
                format!("{}{}{}", self.start, padded(shorten(&printable(name), columns), columns), self.end)
                    .into()
            }
            None => Cow::Borrowed(&self.start),
        }
    }

    /// Its text, and its function's whole name.
    pub fn searchable(&self) -> [&str; 3] {
        [&self.start, &self.end, self.link.place.as_ref().map_or("", |place| place.function)]
    }
}

impl<'a> Sheet<'a> {
    /// `text` is printable already.
    pub fn of_text(text: &str) -> Self {
        let mut sheet = Self::default();
        sheet.add(text.lines().map(String::from), &Link::default());
        sheet
    }

    pub fn of_message(message: &str, style: &Style) -> Self {
        Self::of_text(&wrap(&printable(message), style.columns).join("\n"))
    }

    fn add(&mut self, lines: impl IntoIterator<Item = String>, link: &Link<'a>) {
        self.rows.extend(lines.into_iter().map(|start| Row { start, link: link.clone(), ..Row::default() }));
    }

    /// After a blank line. `links` are those of the last lines.
    fn section(&mut self, lines: Vec<String>, links: impl ExactSizeIterator<Item = Link<'a>>) {
        if lines.is_empty() {
            return;
        }
        self.gap();
        self.add(lines, &Link::default());
        let first = self.rows.len().saturating_sub(links.len());
        self.marks.extend((links.len() > 0).then_some(first));
        self.rows[first..].iter_mut().zip(links).for_each(|(row, link)| row.link = link);
    }

    fn prose(&mut self, lines: Vec<String>) {
        self.section(lines, std::iter::empty());
    }

    fn gap(&mut self) {
        if !self.rows.is_empty() {
            self.rows.push(Row::default());
        }
    }

    fn notes(&mut self, warnings: &[String], style: &Style) {
        let plain = notes(warnings, &Style { colour: false, ..*style });
        self.prose(plain.iter().flat_map(|note| style.paragraph(Paint::Faint, note)).collect());
    }
}

fn padded(text: String, columns: usize) -> String {
    let padding = columns.saturating_sub(width(&text));
    text + &" ".repeat(padding)
}

pub fn findings<'a>(overview: &Overview<'a>, style: &Style) -> Sheet<'a> {
    let mut sheet = Sheet::default();
    sheet.prose(header(overview, style));
    sheet.prose(system::limit(&overview.system, style));
    for (rank, finding) in (1..).zip(overview.findings.list.iter().flatten()) {
        let link = Link { cause: Some(finding.cause.id()), ..Link::to_place(finding.place.as_ref()) };
        sheet.gap();
        sheet.marks.push(sheet.rows.len());
        sheet.add(findings::finding(rank, finding, style), &link);
        let inner = finding.innermost.as_ref().map(|inner| inner.place.clone());
        let inner =
            inner.filter(|inner| link.place.as_ref().is_none_or(|own| own.position != inner.position));
        let is_named = |name: &&str| link.place.iter().chain(&inner).any(|place| place.function == *name);
        let running = finding.code.as_ref().map(|code| code.function).filter(|name| !is_named(name));
        for place in inner
            .into_iter()
            .chain(finding.holder.clone())
            .chain(running.map(|function| Place { function, position: None }))
        {
            let name = shorten(&printable(place.function), style.columns.saturating_sub(20));
            sheet.marks.push(sheet.rows.len());
            sheet.add([format!("   → the code of {name}")], &Link { place: Some(place), ..link.clone() });
        }
    }
    let verdict = overview.findings.verdict.as_deref();
    let none =
        overview.findings.list.is_none().then_some("There are no samples to make findings from, or too few.");
    sheet.prose(style.paragraph(Paint::Plain, &printable(verdict.or(none).unwrap_or_default())));
    sheet.notes(&overview.warnings, style);
    sheet
}

pub fn functions<'a>(overview: &Overview<'a>, by_total: bool, style: &Style) -> Sheet<'a> {
    if !has_shares(overview) && overview.calls.is_none() {
        return Sheet::of_message(
            &format!("{} samples are too few for shares.", overview.summary.samples),
            style,
        );
    }
    let mut rows = Vec::from_iter(&overview.functions);
    if by_total {
        rows.sort_by(|a, b| b.total_share.total_cmp(&a.total_share));
    }
    let is_wide = style.columns >= WIDE;
    let (module_columns, line_columns) = (style.columns / 8, style.columns / 5);
    let end = |core: [&str; 2], module: &str, line: &str| {
        let core =
            if is_wide { format!("  {:>12}  {:14}", core[0], cut_end(core[1], 14)) } else { String::new() };
        let module = padded(cut_end(&printable(module), module_columns), module_columns);
        format!("{core}  {module}  {}", cut_start(&printable(line), line_columns))
    };
    let columns = style.columns.saturating_sub(16 + width(&end(["", ""], "", "")) + line_columns);
    let row = |row: &FunctionRow<'a>| {
        let own = style.paint(Paint::for_share(row.self_share), &format!("{:>6}", percent(row.self_share)));
        let position = row.hottest_line.as_ref().map(|line| line.position.brief()).unwrap_or_default();
        let (ipc, limit) = (traces::ipc(row.throughput), topdown::limit(overview.breakdowns_of(row)));
        Row {
            start: format!("{own}  {:>6}  ", percent(row.total_share)),
            name: Some((row.name, columns)),
            end: end([&ipc, limit], row.module, &position),
            link: Link::to_function(row.name, Some(row.module)),
        }
    };
    let shares = if by_total { "  self  total↓" } else { " self↓   total" };
    let titles =
        format!("{shares}  {:columns$}{}", "function", end(["IPC", "limit"], "module", "hottest line"));
    Sheet {
        heading: vec![style.paint(Paint::Faint, &titles)],
        rows: rows.into_iter().map(row).collect(),
        marks: Vec::new(),
    }
}

pub fn tree<'a>(tree: &Tree<'a>, style: &Style) -> Sheet<'a> {
    let mut lines = views::tree_lines(tree, usize::MAX, style).into_iter();
    let mut sheet = Sheet { heading: Vec::from_iter(lines.next()), ..Sheet::default() };
    let link = |node: &whyslow_analysis::TreeNode<'a>| match node.module {
        "" => Link::default(),
        module => Link::to_function(node.name, Some(module)),
    };
    sheet.section(lines.collect(), tree.nodes.iter().map(link));
    sheet
}

/// The threads, and the phases of the run.
pub fn threads<'a>(overview: &Overview<'a>, style: &Style) -> Sheet<'a> {
    let waited = |ns: u64| overview.waits.is_ok().then(|| duration(ns));
    let threads = Grid::of(&overview.threads)
        .number("CPU", |row| overview.summary.weighs_time.then(|| duration(row.cpu_ns)))
        .number("blocked", |row| waited(row.blocked_ns))
        .number("runnable", |row| waited(row.runnable_ns))
        .number("IPC", |row| traces::ipc(row.throughput))
        .number("pid", |row| row.pid.to_string())
        .number("tid", |row| row.tid.to_string())
        .text("thread", |row| row.name);
    let mut sheet = Sheet::default();
    let phases = overview.system.phases.iter();
    sheet.section(
        system::phases(&overview.system, style),
        phases.map(|phase| Link { time_ns: Some(phase.time_ns.clone()), ..Link::default() }),
    );
    sheet.section(
        threads.lines(style),
        overview.threads.iter().map(|row| Link { thread: Some(row.tid), ..Link::default() }),
    );
    sheet
}

/// The data that misses are on, and what was allocated.
pub fn data<'a>(overview: &Overview<'a>, style: &Style) -> Sheet<'a> {
    let mut sheet = Sheet::default();
    let links = overview.objects.iter().map(|row| Link::to_place(Some(&row.place)));
    sheet.section(objects::table(overview, usize::MAX, style), links);
    overview
        .objects
        .iter()
        .filter_map(|row| objects::layout(row, style))
        .for_each(|lines| sheet.prose(lines));
    sheet.prose(objects::legend(overview, style));
    match &overview.heap {
        Ok(heap) => sheet.section(
            allocations::table(heap, usize::MAX, style),
            heap.rows.iter().map(|row| Link::to_place(row.place.as_ref())),
        ),
        Err(why) => sheet.notes(&[format!("{why}.")], style),
    }
    sheet
}

/// Each run of instructions below its source line, or the source alone. The first mark is `line`, if that is there.
pub fn code<'a>(
    code: &Annotation<'a>,
    line: Option<&SourcePosition>,
    with_assembly: bool,
    style: &Style,
) -> Sheet<'a> {
    let mut heading = annotation::header(code, style);
    let details = heading.split_off(1);
    let mut sheet = Sheet { heading, ..Sheet::default() };
    sheet.prose(details);
    let all = || code.listings.iter().flat_map(|listing| &listing.instructions);
    let mut placed = Vec::new();
    if with_assembly || all().all(|instruction| instruction.position.is_none()) {
        code.listings.iter().for_each(|listing| add_listing(&mut sheet, code, listing, &mut placed, style));
    } else {
        let lines: std::collections::BTreeMap<_, _> =
            all().filter_map(|instruction| Some((instruction.position.as_ref()?, instruction))).collect();
        sheet.gap();
        for instruction in lines.into_values() {
            placed.push((sheet.rows.len(), instruction, instruction.line_share));
            let share = annotation::share_cell(instruction.line_share, style);
            sheet.add([format!("{share} {}", source_line(instruction, style))], &own_link(code));
        }
    }
    let is_asked =
        |instruction: &AnnotatedInstruction| line.is_some() && instruction.position.as_ref() == line;
    placed.sort_by(|a, b| b.2.total_cmp(&a.2));
    let asked = placed.iter().find(|(_, instruction, _)| is_asked(instruction)).map(|(row, ..)| *row);
    let hot = placed.iter().filter(|(row, _, share)| *share > 0.0 && Some(*row) != asked);
    sheet.marks = asked.into_iter().chain(hot.map(|(row, ..)| *row)).collect();
    code.hot_loops.iter().for_each(|found| sheet.prose(topdown::loop_details(found, style)));
    sheet.notes(&code.notes, style);
    sheet
}

fn own_link<'a>(code: &Annotation<'a>) -> Link<'a> {
    Link::to_function(code.name, Some(code.module))
}

fn source_line(instruction: &AnnotatedInstruction, style: &Style) -> String {
    let position = instruction.position.as_ref().map(SourcePosition::brief).unwrap_or_default();
    let text = printable(instruction.source.unwrap_or_default());
    format!(
        "{}  {}",
        style.paint(Paint::Faint, &printable(&position)),
        style.paint(Paint::Strong, text.trim())
    )
}

/// `placed` gets each instruction with its row and its share.
fn add_listing<'a, 'c>(
    sheet: &mut Sheet<'a>,
    code: &Annotation<'a>,
    listing: &'c Listing<'a>,
    placed: &mut Vec<(usize, &'c AnnotatedInstruction<'a>, f64)>,
    style: &Style,
) {
    let (lanes, mut previous) = (annotation::lanes(listing), None);
    sheet.gap();
    for (index, instruction) in listing.instructions.iter().enumerate() {
        // What a loop's bracket shows at its first instruction and at its last.
        let gutter = |first: char, last: char| {
            let mark = |lane: &Vec<&whyslow_analysis::Loop>| match lane
                .iter()
                .find(|found| found.span.contains(&index))
            {
                None => ' ',
                Some(found) if *found.span.end() == index => last,
                Some(found) if *found.span.start() == index => first,
                Some(_) => '│',
            };
            style.paint(Paint::Good, &String::from_iter(lanes.iter().map(mark)))
        };
        if previous.replace(&instruction.position) != Some(&instruction.position)
            && instruction.position.is_some()
        {
            sheet.add(
                [format!("{:14}{} {}", "", gutter(' ', '│'), source_line(instruction, style))],
                &own_link(code),
            );
        }
        let address = format!("{:x}", instruction.address);
        let room = style.columns.saturating_sub(18 + lanes.len() + address.len()).max(20);
        let text = annotation::instruction_text(instruction, |name, used| {
            shorten(&printable(name), room.saturating_sub(used))
        });
        let runs = instruction.executions.map(|count| amount(count.value)).unwrap_or_default();
        let figures = annotation::share_cell(instruction.share, style)
            + &style.paint(Paint::Faint, &format!("{runs:>7}"));
        let link = instruction.target.map_or_else(|| own_link(code), |name| Link::to_function(name, None));
        placed.push((sheet.rows.len(), instruction, instruction.share));
        sheet.add(
            [format!("{figures} {}   {} {text}", gutter('┌', '└'), style.paint(Paint::Faint, &address))],
            &link,
        );
        let remarks = annotation::remarks(instruction)
            .into_iter()
            .flat_map(|remark| wrap(&printable(&remark), room - 2));
        let indent = format!("{:14}{}    {}", "", gutter('│', ' '), " ".repeat(address.len()));
        sheet.add(
            remarks.map(|remark| indent.clone() + &style.paint(Paint::Faint, &format!("; {remark}"))),
            &link,
        );
    }
}
