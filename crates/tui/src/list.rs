//! A sheet with a cursor.

use std::sync::Arc;

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::Line;
use whyslow_render::terminal::sheets::{Link, Row, Sheet};

use crate::app::Context;
use crate::paint;
use crate::scope::Scope;
use crate::task::Task;
use crate::view::View;

/// For the cursor's mark, which shows where it is without any attribute.
const GUTTER: u16 = 1;

pub struct List {
    pub view: View,
    /// With the scope and the width that it was made for.
    sheet: Option<(Task<Sheet<'static>>, Arc<Scope>, u16)>,
    /// `None` until it is moved: it then stands at the first mark.
    cursor: Option<usize>,
    top: usize,
}

impl List {
    pub fn new(view: View) -> Self {
        Self { view, sheet: None, cursor: None, top: 0 }
    }

    /// Starts on the sheet, unless that is up to date.
    pub fn prepare(&mut self, context: &Context) {
        match &self.sheet {
            Some((_, scope, _)) if !Arc::ptr_eq(scope, &context.scope) => (self.cursor, self.top) = (None, 0),
            Some((.., width)) if *width == context.area.width => return,
            _ => {}
        }
        let (view, scope, options) = (self.view.clone(), context.scope.clone(), context.options);
        let columns = usize::from(context.area.width.saturating_sub(GUTTER)).max(40);
        let style = whyslow_render::terminal::Style { columns, colour: options.colour };
        let task = Task::start(&context.events, move || view.sheet(&scope, options.least_share, &style));
        self.sheet = Some((task, context.scope.clone(), context.area.width));
    }

    fn sheet(&self) -> Option<&Sheet<'static>> {
        self.sheet.as_ref()?.0.get()
    }

    pub fn is_ready(&self) -> bool {
        self.sheet().is_some()
    }

    fn rows(&self) -> &[Row<'static>] {
        self.sheet().map_or(&[], |sheet| &sheet.rows)
    }

    fn marks(&self) -> &[usize] {
        self.sheet().map_or(&[], |sheet| &sheet.marks)
    }

    fn cursor(&self) -> usize {
        self.cursor.or(self.marks().first().copied()).unwrap_or(0).min(self.rows().len().saturating_sub(1))
    }

    pub fn link(&self) -> Link<'static> {
        self.rows().get(self.cursor()).map(|row| row.link.clone()).unwrap_or_default()
    }

    pub fn step(&mut self, rows: isize) {
        self.cursor =
            Some(self.cursor().saturating_add_signed(rows).min(self.rows().len().saturating_sub(1)));
    }

    /// The rows move with the cursor.
    pub fn scroll(&mut self, rows: isize) {
        self.step(rows);
        self.top = self.top.saturating_add_signed(rows);
    }

    pub fn go_to_first_mark(&mut self) {
        self.cursor = None;
    }

    pub fn go_to_next_mark(&mut self, is_forward: bool) {
        let (marks, cursor) = (self.marks(), self.cursor());
        let nearest =
            (0..marks.len()).filter(|index| marks[*index] <= cursor).max_by_key(|index| marks[*index]);
        let next =
            nearest.map_or(0, |index| (index + if is_forward { 1 } else { marks.len() - 1 }) % marks.len());
        self.cursor = marks.get(next).copied().or(self.cursor);
    }

    /// `step` is 1 for the next match, -1 for the previous, and 0 for the next unless the cursor is on one.
    pub fn find(&mut self, query: &str, step: isize) -> bool {
        let (count, cursor) = (self.rows().len() as isize, self.cursor() as isize);
        let direction = if step < 0 { -1 } else { 1 };
        let mut order =
            (0..count).map(|distance| (cursor + step + direction * distance).rem_euclid(count) as usize);
        let found = order.find(|index| self.is_match(*index, query));
        self.cursor = found.or(self.cursor);
        found.is_some()
    }

    fn is_match(&self, index: usize, query: &str) -> bool {
        self.rows()[index].searchable().iter().any(|text| paint::painted_contains(text, query))
    }

    pub fn position(&self) -> String {
        format!("{}/{}", self.cursor() + 1, self.rows().len())
    }

    pub fn draw(&mut self, area: Rect, buffer: &mut Buffer, query: &str) {
        let Some(sheet) = self.sheet() else { return };
        let (height, cursor) =
            (usize::from(area.height).saturating_sub(sheet.heading.len()).max(1), self.cursor());
        let top = match self.top {
            top if (top..top + height).contains(&cursor) => top,
            top if cursor + 1 == top => cursor,
            top if cursor == top + height => top + 1,
            // After a jump, what is around the cursor matters too.
            _ => cursor.saturating_sub(height / 3),
        };
        let top = top.min(sheet.rows.len().saturating_sub(height));
        let mut lines = area.rows();
        let put = |buffer: &mut Buffer, line: Rect, text: &Line| {
            buffer.set_line(line.x + GUTTER, line.y, text, line.width.saturating_sub(GUTTER));
        };
        sheet.heading.iter().zip(&mut lines).for_each(|(text, line)| put(buffer, line, &paint::line(text)));
        for ((index, row), line) in sheet.rows.iter().enumerate().skip(top).zip(lines) {
            let text = row.text();
            if index == cursor {
                put(buffer, line, &Line::raw(paint::plain(&text)));
                buffer.set_string(line.x, line.y, ">", Style::new());
                buffer.set_style(line, Style::new().reversed());
            } else {
                put(buffer, line, &paint::line(&text));
                buffer.set_string(
                    line.x,
                    line.y,
                    if self.is_match(index, query) { "*" } else { "" },
                    Style::new().bold(),
                );
            }
        }
        self.top = top;
    }
}
