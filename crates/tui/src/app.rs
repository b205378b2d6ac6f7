//! The pages, the filters and the prompt, and the frame around them.

use std::sync::Arc;
use std::sync::mpsc::Sender;

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use whyslow_analysis::Filter;
use whyslow_profile::Profile;
use whyslow_render::terminal::sheets::Link;
use whyslow_render::terminal::{printable, width};

use crate::flame::{self, Flame};
use crate::list::List;
use crate::scope::Scope;
use crate::view::View;
use crate::{Event, Options};

pub const TABS: [&str; 6] = ["Findings", "Functions", "Flame", "Tree", "Data", "Threads"];
pub const THREADS_TAB: usize = 5;
/// These are made ready while the user reads the first.
const LIKELY_TABS: [usize; 2] = [1, 2];

/// What a page needs to make its contents.
pub struct Context {
    pub scope: Arc<Scope>,
    pub options: Options,
    pub events: Sender<Event>,
    /// Between the tabs and the last line.
    pub area: Rect,
}

pub enum Page {
    List(List),
    Flame(Flame),
}

impl Page {
    fn prepare(&mut self, context: &Context) {
        match self {
            Self::List(list) => list.prepare(context),
            Self::Flame(flame) => flame.prepare(context),
        }
    }

    pub fn is_ready(&self) -> bool {
        match self {
            Self::List(list) => list.is_ready(),
            Self::Flame(flame) => flame.is_ready(),
        }
    }

    pub fn link(&self) -> Link<'static> {
        match self {
            Self::List(list) => list.link(),
            Self::Flame(flame) => flame.link(),
        }
    }

    pub fn find(&mut self, query: &str, step: isize) -> bool {
        match self {
            Self::List(list) => list.find(query, step),
            Self::Flame(flame) => flame.find(query, step),
        }
    }
}

pub enum Prompt {
    Search,
    Time(String),
}

pub struct App {
    pub context: Context,
    /// The command line's, whose contents are kept while another is in use.
    first_scope: Arc<Scope>,
    tabs: [Page; TABS.len()],
    tab: usize,
    /// What was opened from the tab, the latest last.
    opened: Vec<Page>,
    pub prompt: Option<Prompt>,
    pub query: String,
    /// It takes the place of the hints until the next key.
    pub message: Option<String>,
}

impl App {
    pub fn new(profile: &'static Profile, filter: Filter, options: Options, events: Sender<Event>) -> Self {
        let (scope, list) = (Arc::new(Scope::new(profile, filter)), |view| Page::List(List::new(view)));
        Self {
            first_scope: scope.clone(),
            context: Context { scope, options, events, area: Rect::default() },
            tabs: [
                list(View::Findings),
                list(View::Functions { by_total: false, inline: options.inline }),
                Page::Flame(Flame::new(0, true)),
                list(View::Tree),
                list(View::Data),
                list(View::Threads),
            ],
            tab: 0,
            opened: Vec::new(),
            prompt: None,
            query: String::new(),
            message: None,
        }
    }

    /// The one in view, which is at work on its contents or has them.
    pub fn page(&mut self) -> &mut Page {
        let page = self.opened.last_mut().unwrap_or(&mut self.tabs[self.tab]);
        page.prepare(&self.context);
        page
    }

    pub fn show_tab(&mut self, tab: usize) {
        self.tab = tab;
        self.opened.clear();
    }

    pub fn open(&mut self, view: View) {
        if !matches!(self.page(), Page::List(list) if list.view == view) {
            self.opened.push(Page::List(List::new(view)));
        }
    }

    /// Returns whether there was a page to go back to.
    pub fn go_back(&mut self) -> bool {
        self.opened.pop().is_some()
    }

    pub fn filter(&self) -> &'static Filter {
        self.context.scope.filter
    }

    pub fn first_filter(&self) -> &'static Filter {
        self.first_scope.filter
    }

    pub fn set_filter(&mut self, filter: Filter) {
        if filter == *self.first_filter() {
            self.context.scope = self.first_scope.clone();
        } else if filter != *self.filter() {
            self.context.scope = Arc::new(Scope::new(self.first_scope.profile, filter));
        }
    }

    pub fn draw(&mut self, frame: &mut Frame) {
        let all = frame.area();
        let filters = describe(&self.context.scope);
        let above = 1 + u16::from(filters.is_some());
        if all.height < above + 2 || all.width < 2 {
            return;
        }
        let area = Rect { y: above, height: all.height - above - 1, ..all };
        self.context.area = area;
        let (query, colour, buffer) = (self.query.clone(), self.context.options.colour, frame.buffer_mut());
        let tab = |(index, name): (usize, &&str)| match index + 1 {
            key if index == self.tab => Span::styled(format!("[{key} {name}]"), Style::new().bold()),
            key => Span::raw(format!(" {key} {name} ")),
        };
        buffer.set_line(0, 0, &Line::from_iter(TABS.iter().enumerate().map(tab)), all.width);
        buffer.set_stringn(0, 1, filters.unwrap_or_default(), all.width.into(), Style::new().bold());
        let (hints, position) = match self.page() {
            page if !page.is_ready() => {
                buffer.set_string(1, area.y, "Working…", Style::new());
                ("", String::new())
            }
            Page::List(list) => {
                list.draw(area, buffer, &query);
                (list.view.hints(), list.position())
            }
            Page::Flame(flame) => {
                flame.draw(area, buffer, &query, colour);
                (flame::HINTS, String::new())
            }
        };
        buffer.set_string(all.width.saturating_sub(position.len() as u16), 0, &position, Style::new());
        let typed = self.prompt.as_ref().map(|prompt| match prompt {
            Prompt::Search => format!("/{query}"),
            Prompt::Time(text) => format!("START,END in seconds, or nothing for all: {text}"),
        });
        let said = Vec::from_iter(typed.iter().chain(&self.message).map(|text| printable(text))).join("   ");
        let (text, style) =
            if said.is_empty() { (hints, Style::new().dim()) } else { (&*said, Style::new().bold()) };
        buffer.set_stringn(0, all.height - 1, text, all.width.into(), style);
        if let Some(typed) = typed {
            frame.set_cursor_position((width(&typed).min(usize::from(all.width) - 1) as u16, all.height - 1));
        }
        if self.page().is_ready() {
            LIKELY_TABS.into_iter().for_each(|tab| self.tabs[tab].prepare(&self.context));
        }
    }
}

fn describe(scope: &Scope) -> Option<String> {
    let options = whyslow_render::filter_options(scope.profile, scope.filter);
    let options = Vec::from_iter(options.iter().map(|(name, value)| format!("--{name} {value}")));
    (!options.is_empty()).then(|| printable(&format!("Only {}", options.join(" "))))
}
