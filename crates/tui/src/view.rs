//! What a page can show, and the sheet for each.

use whyslow_analysis::{self as analysis, Error, Place, TreeKind};
use whyslow_render::LESSONS;
use whyslow_render::terminal::sheets::{self, Sheet};
use whyslow_render::terminal::{self, Paint, Style};

use crate::keys;
use crate::scope::Scope;

#[derive(Clone, PartialEq)]
pub enum View {
    Findings,
    Functions { by_total: bool, inline: bool },
    Tree,
    Data,
    Threads,
    Callers(&'static str),
    Callees(&'static str),
    Code { place: Place<'static>, with_assembly: bool },
    Lesson(&'static str),
    Help,
}

impl View {
    pub fn sheet(&self, scope: &Scope, least_share: f64, style: &Style) -> Sheet<'static> {
        let tree = |kind| {
            let folds = kind == TreeKind::Whole;
            Ok(sheets::tree(&analysis::tree(scope.selection(), kind, least_share, folds)?, style))
        };
        let sheet = match self {
            Self::Findings => Ok(sheets::findings(scope.findings(), style)),
            Self::Functions { by_total, inline } => Ok(sheets::functions(
                if *inline { scope.inlined() } else { scope.figures() },
                *by_total,
                style,
            )),
            Self::Tree => tree(TreeKind::Whole),
            Self::Data => Ok(sheets::data(scope.findings(), style)),
            Self::Threads => Ok(sheets::threads(scope.findings(), style)),
            Self::Callers(name) => tree(TreeKind::Callers((*name).into())),
            Self::Callees(name) => tree(TreeKind::Callees((*name).into())),
            Self::Code { place, with_assembly } => match code(scope, place, *with_assembly, style) {
                Err(Error::NoCode(_)) => tree(TreeKind::Callees(place.function.into())).map(|mut sheet| {
                    sheet.heading.insert(
                        0,
                        style.paint(Paint::Warm, "The profile has no code for it. These are its callees."),
                    );
                    sheet
                }),
                sheet => sheet,
            },
            Self::Lesson(cause) => {
                let text = LESSONS.iter().find(|(known, _)| known == cause).map_or("", |(_, text)| text);
                Ok(Sheet::of_text(&terminal::lesson(cause, text, style)))
            }
            Self::Help => Ok(Sheet::of_text(keys::HELP)),
        };
        match sheet {
            Ok(sheet) if sheet.rows.is_empty() => Sheet::of_message("No samples are selected.", style),
            Ok(sheet) => sheet,
            Err(error) => Sheet::of_message(&format!("Nothing to show: {error}."), style),
        }
    }

    /// The keys that matter most here. They fit 80 columns.
    pub fn hints(&self) -> &'static str {
        match self {
            Self::Findings => "Enter code  Tab next finding  x explain  c callers  / search  ? help  q quit",
            Self::Functions { .. } => {
                "Enter code  c callers  e callees  s sort  i inlined  / search  ? help  q quit"
            }
            Self::Tree | Self::Data => "Enter code  c callers  e callees  / search  ? help  q quit",
            Self::Threads => "Enter keep only this  T time range  u undo filters  ? help  q quit",
            Self::Callers(_) | Self::Callees(_) => {
                "Enter code  c callers  e callees  / search  ? help  q back"
            }
            Self::Code { .. } => {
                "Tab next hottest  s source only  Enter follow call  c callers  ? help  q back"
            }
            Self::Lesson(_) | Self::Help => "q back",
        }
    }
}

fn code(
    scope: &Scope,
    place: &Place<'static>,
    with_assembly: bool,
    style: &Style,
) -> Result<Sheet<'static>, Error> {
    let annotation = analysis::annotate(scope.selection(), place.function)?;
    // An inlined function opens at its own hottest line, rather than at its host's.
    let inlined = || {
        let row = scope.inlined().functions.iter().find(|row| row.name == place.function)?;
        Some(&row.hottest_line.as_ref()?.position)
    };
    let line = place.position.as_ref().or_else(|| (annotation.name != place.function).then(inlined)?);
    Ok(sheets::code(&annotation, line, with_assembly, style))
}
