//! Lays cells out in columns that fit the terminal.

use whyslow_analysis::{Place, SourcePosition};

use super::Style;
use super::names::shorten;
use super::text::{Paint, cut_end, cut_start, printable, width};

const GAP: &str = "  ";
const NARROWEST: usize = 8;

/// What a column holds, which decides how it is aligned and cut.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Number,
    Function,
    /// Its end matters most.
    Path,
    Text,
}

impl Kind {
    fn fit(self, text: &str, columns: usize) -> String {
        match self {
            Self::Function => shorten(text, columns),
            Self::Path => cut_start(text, columns),
            Self::Number | Self::Text => cut_end(text, columns),
        }
    }
}

/// What a cell can show. `None` leaves it empty.
pub(super) trait Cell {
    fn text(self) -> String;
}

impl Cell for &str {
    fn text(self) -> String {
        printable(self)
    }
}

impl Cell for String {
    fn text(self) -> String {
        printable(&self)
    }
}

impl<C: Cell> Cell for Option<C> {
    fn text(self) -> String {
        self.map(C::text).unwrap_or_default()
    }
}

/// A table that is built a column at a time, each from its title and a function of the row.
pub(super) struct Grid<R> {
    rows: Vec<R>,
    cells: Cells,
}

/// A table's contents, not yet laid out.
pub(crate) struct Cells {
    kinds: Vec<Kind>,
    /// The titles, and then each row's.
    cells: Vec<Vec<(String, Paint)>>,
}

impl<R: Copy> Grid<R> {
    pub fn of(rows: impl IntoIterator<Item = R>) -> Self {
        let rows = Vec::from_iter(rows);
        Self { cells: Cells { kinds: Vec::new(), cells: vec![Vec::new(); rows.len() + 1] }, rows }
    }

    pub fn column<C: Cell>(mut self, title: &str, kind: Kind, cell: impl Fn(R) -> C) -> Self {
        self.cells.kinds.push(kind);
        self.cells.cells[0].push((printable(title), Paint::Faint));
        for (row, cells) in self.rows.iter().zip(&mut self.cells.cells[1..]) {
            cells.push((cell(*row).text(), Paint::Plain));
        }
        self
    }

    pub fn number<C: Cell>(self, title: &str, cell: impl Fn(R) -> C) -> Self {
        self.column(title, Kind::Number, cell)
    }

    pub fn function<C: Cell>(self, title: &str, cell: impl Fn(R) -> C) -> Self {
        self.column(title, Kind::Function, cell)
    }

    pub fn text<C: Cell>(self, title: &str, cell: impl Fn(R) -> C) -> Self {
        self.column(title, Kind::Text, cell)
    }

    /// A function under `title`, and its line.
    pub fn place<'p>(self, title: &str, place: impl Fn(R) -> Option<&'p Place<'p>>) -> Self {
        self.function(title, |row| place(row).map(|place| place.function))
            .column("line", Kind::Path, |row| place(row)?.position.as_ref().map(SourcePosition::brief))
    }

    /// Paints the first column.
    pub fn paint(mut self, paint: impl Fn(R) -> Paint) -> Self {
        self.rows.iter().zip(&mut self.cells.cells[1..]).for_each(|(row, cells)| cells[0].1 = paint(*row));
        self
    }

    pub fn cells(self) -> Cells {
        self.cells
    }

    pub fn lines(&self, style: &Style) -> Vec<String> {
        self.cells.lines(style)
    }
}

impl Cells {
    pub fn is_number(&self, column: usize) -> bool {
        self.kinds[column] == Kind::Number
    }

    /// The titles, and then each row, with no text wider than `columns`.
    pub fn texts(&self, columns: usize) -> Vec<Vec<String>> {
        let cell = |((text, _), kind): (&(String, Paint), &Kind)| kind.fit(text, columns);
        self.cells.iter().map(|row| row.iter().zip(&self.kinds).map(cell).collect()).collect()
    }

    /// A column with nothing in it is left out.
    pub fn lines(&self, style: &Style) -> Vec<String> {
        let cells = |column: usize| self.cells.iter().map(move |row| &row[column].0);
        let shown: Vec<_> = (0..self.kinds.len())
            .filter(|column| cells(*column).skip(1).any(|cell| !cell.is_empty()))
            .collect();
        let mut widths: Vec<_> = shown
            .iter()
            .map(|column| cells(*column).map(|cell| width(cell)).max().unwrap_or(0).min(style.columns))
            .collect();
        // Take from the widest, sparing the first function column, which is what a row is about.
        let subject = shown.iter().position(|column| self.kinds[*column] == Kind::Function);
        while widths.iter().map(|width| width + GAP.len()).sum::<usize>() > style.columns + GAP.len() {
            let flexible = (0..shown.len())
                .filter(|index| self.kinds[shown[*index]] != Kind::Number && widths[*index] > NARROWEST);
            let Some(widest) =
                flexible.max_by_key(|index| widths[*index] * if Some(*index) == subject { 3 } else { 5 })
            else {
                break;
            };
            widths[widest] -= 1;
        }
        let line = |row: &Vec<(String, Paint)>| {
            let cell = |(column, columns): (&usize, &usize)| {
                let (text, paint) = &row[*column];
                let text = self.kinds[*column].fit(text, *columns);
                let (padding, text) =
                    (" ".repeat(columns.saturating_sub(width(&text))), style.paint(*paint, &text));
                if self.kinds[*column] == Kind::Number { padding + &text } else { text + &padding }
            };
            shown.iter().zip(&widths).map(cell).collect::<Vec<_>>().join(GAP).trim_end().to_owned()
        };
        self.cells.iter().filter(|_| self.cells.len() > 1).map(line).collect()
    }
}
