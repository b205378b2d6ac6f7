//! Lays cells out in columns that fit the terminal.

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

pub(super) struct Grid {
    kinds: Vec<Kind>,
    rows: Vec<Vec<(String, Paint)>>,
}

impl Grid {
    pub fn new<'a>(columns: impl IntoIterator<Item = (&'a str, Kind)>) -> Self {
        let (titles, kinds): (Vec<_>, _) =
            columns.into_iter().map(|(title, kind)| ((printable(title), Paint::Faint), kind)).unzip();
        Self { kinds, rows: vec![titles] }
    }

    /// `paint` is for the first cell.
    pub fn row(&mut self, paint: Paint, cells: impl IntoIterator<Item = String>) {
        let paints = std::iter::once(paint).chain(std::iter::repeat(Paint::Plain));
        self.rows.push(cells.into_iter().map(|cell| printable(&cell)).zip(paints).collect());
    }

    /// A column with nothing in it is left out.
    pub fn lines(&self, style: &Style) -> Vec<String> {
        let cells = |column: usize| self.rows.iter().map(move |row| &row[column].0);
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
                let text = match self.kinds[*column] {
                    Kind::Function => shorten(text, *columns),
                    Kind::Path => cut_start(text, *columns),
                    Kind::Number | Kind::Text => cut_end(text, *columns),
                };
                let (padding, text) =
                    (" ".repeat(columns.saturating_sub(width(&text))), style.paint(*paint, &text));
                if self.kinds[*column] == Kind::Number { padding + &text } else { text + &padding }
            };
            shown.iter().zip(&widths).map(cell).collect::<Vec<_>>().join(GAP).trim_end().to_owned()
        };
        self.rows.iter().filter(|_| self.rows.len() > 1).map(line).collect()
    }
}
