//! What each key does. Where perf report has a key for the same thing, it is that one.

use std::collections::VecDeque;
use std::ops::Range;

use ratatui::crossterm::event::KeyCode::{
    self, BackTab, Backspace, Char, Down, End, Enter, Esc, Home, Left, PageDown, PageUp, Right, Tab, Up,
};
use ratatui::crossterm::event::{KeyEvent, KeyModifiers};
use signal_hook::consts::{SIGCONT, SIGTSTP};
use whyslow_analysis::Filter;
use whyslow_render::terminal::sheets::Link;

use crate::app::{App, Page, Prompt, TABS, THREADS_TAB};
use crate::flame::Flame;
use crate::list::List;
use crate::view::View;

pub const HELP: &str = "\
1 to 6             findings, functions, flame graph, call tree, data, threads
Up Down k j        move; also PgUp PgDn Space, and Home End g G
Enter Right a      open the code; on a thread or a phase, keep only that
Esc Left q         go back; q on a tab quits, and so does Ctrl-C anywhere
c e                callers, callees
x                  explain a finding's cause
/ n N              search, next match, previous match
Tab Shift-Tab H    next, previous and first finding or hot instruction

t                  choose a thread, or go back to all
T                  choose a time range
d                  keep only this function's module, or go back to all
u                  undo all of these filters

Functions   s      sort by self or total time
            i      rank inlined functions as functions of their own
Code        s      source alone, or with assembly
Flame       Enter  zoom in; Esc zooms out, and Left and Right move
            m      next measure: CPU time, waiting, events, allocations
            f      fold plumbing, or show it";

/// What only the main loop can do.
pub enum Request {
    Quit,
    /// Give the terminal back, act as this signal would, and take the terminal again.
    Signal(i32),
}

/// Keys that were typed before the page that they are for was ready.
#[derive(Default)]
pub struct Keys(VecDeque<KeyCode>);

impl Keys {
    pub fn add(&mut self, key: KeyEvent) -> Option<Request> {
        match (key.modifiers.contains(KeyModifiers::CONTROL), key.code) {
            (true, Char('c')) => return Some(Request::Quit),
            (true, Char('z')) => return Some(Request::Signal(SIGTSTP)),
            (true, Char('l')) => return Some(Request::Signal(SIGCONT)),
            (true, _) => {}
            (false, key) => self.0.push_back(key),
        }
        None
    }

    /// Acts on them in order, up to the first that has to wait.
    pub fn deliver(&mut self, app: &mut App) -> Option<Request> {
        while let Some(key) = self.0.pop_front_if(|key| !needs_page(app, *key) || app.page().is_ready()) {
            if let Some(request) = press(app, key) {
                return Some(request);
            }
        }
        None
    }
}

fn needs_page(app: &App, key: KeyCode) -> bool {
    match app.prompt {
        Some(Prompt::Search) => true,
        Some(Prompt::Time(_)) => false,
        None => !matches!(key, Esc | Char('q' | '1'..='9' | '?' | 'h' | 't' | 'T' | 'u')),
    }
}

fn press(app: &mut App, key: KeyCode) -> Option<Request> {
    app.message = None;
    if let Some(prompt) = app.prompt.take() {
        edit(app, prompt, key);
        return None;
    }
    let rows = app.context.area.height.saturating_sub(2).max(1) as isize;
    let is_handled = match app.page() {
        page if !page.is_ready() => false,
        Page::List(list) => in_list(list, key, rows),
        Page::Flame(flame) => in_flame(flame, key, rows),
    };
    if is_handled { None } else { anywhere(app, key) }
}

/// How many rows down a key moves.
fn movement(key: KeyCode, page_rows: isize) -> Option<isize> {
    Some(match key {
        Up | Char('k') => -1,
        Down | Char('j') => 1,
        PageUp => -page_rows,
        PageDown | Char(' ') => page_rows,
        Home | Char('g') => isize::MIN,
        End | Char('G') => isize::MAX,
        _ => return None,
    })
}

fn in_list(list: &mut List, key: KeyCode, page_rows: isize) -> bool {
    match (key, movement(key, page_rows), list.view.clone()) {
        (PageUp | PageDown | Char(' '), Some(rows), _) => list.scroll(rows),
        (_, Some(rows), _) => list.step(rows),
        (Tab | BackTab, ..) => list.go_to_next_mark(key == Tab),
        (Char('H'), ..) => list.go_to_first_mark(),
        (Char('s'), _, View::Functions { by_total, inline }) => {
            *list = List::new(View::Functions { by_total: !by_total, inline })
        }
        (Char('i'), _, View::Functions { by_total, inline }) => {
            *list = List::new(View::Functions { by_total, inline: !inline })
        }
        (Char('s'), _, View::Code { place, with_assembly }) => {
            *list = List::new(View::Code { place, with_assembly: !with_assembly })
        }
        _ => return false,
    }
    true
}

fn in_flame(flame: &mut Flame, key: KeyCode, page_rows: isize) -> bool {
    match (key, movement(key, page_rows)) {
        (_, Some(rows)) => flame.step(rows),
        (Left, _) => flame.step_sideways(-1),
        (Right, _) => flame.step_sideways(1),
        (Enter, _) => flame.zoom_in(),
        (Esc | Backspace, _) => flame.zoom_out(),
        (Char('m'), _) => flame.next_measure(),
        (Char('f'), _) => flame.toggle_folding(),
        _ => return false,
    }
    true
}

fn anywhere(app: &mut App, key: KeyCode) -> Option<Request> {
    let (link, filter, first) = (app.page().link(), app.filter().clone(), app.first_filter());
    let function = link.place.as_ref().map(|place| place.function);
    match key {
        Char('q') => return (!app.go_back()).then_some(Request::Quit),
        Esc | Left | Backspace => _ = app.go_back(),
        Char(digit @ '1'..='9') => {
            (digit as usize - '1' as usize..TABS.len()).take(1).for_each(|tab| app.show_tab(tab))
        }
        Char('?' | 'h') | KeyCode::F(1) => app.open(View::Help),
        Enter | Right | Char('a') => follow(app, link),
        Char('c') => open(app, function.map(View::Callers), "function"),
        Char('e') => open(app, function.map(View::Callees), "function"),
        Char('x') => open(app, link.cause.map(View::Lesson), "finding"),
        Char('/') => (app.prompt, app.query) = (Some(Prompt::Search), String::new()),
        Char('n') => find(app, 1),
        Char('N') => find(app, -1),
        Char('t') if filter.threads != first.threads => {
            app.set_filter(Filter { threads: first.threads.clone(), ..filter })
        }
        Char('t') => app.show_tab(THREADS_TAB),
        Char('T') => app.prompt = Some(Prompt::Time(String::new())),
        Char('d') if filter.modules != first.modules => {
            app.set_filter(Filter { modules: first.modules.clone(), ..filter })
        }
        Char('d') => match link.module {
            Some(module) => app.set_filter(Filter { modules: vec![module.into()], ..filter }),
            None => app.message = Some("The cursor is on no module.".into()),
        },
        Char('u') => app.set_filter(first.clone()),
        _ => {}
    }
    None
}

/// `needed` is what the cursor must be on for there to be a view.
fn open(app: &mut App, view: Option<View>, needed: &str) {
    match view {
        Some(view) => app.open(view),
        None => app.message = Some(format!("The cursor is on no {needed}.")),
    }
}

fn follow(app: &mut App, link: Link<'static>) {
    let function = link.place.as_ref().map(|place| place.function);
    if let Some(thread) = link.thread {
        app.set_filter(Filter { threads: vec![thread.to_string()], ..app.filter().clone() });
        app.show_tab(0);
    } else if link.time_ns.is_some() {
        set_time(app, link.time_ns);
        app.show_tab(0);
    } else if matches!(app.page(), Page::List(List { view: View::Code { .. }, .. })) && link.module.is_some()
    {
        // In code, only a call's target comes without a module.
        app.message = Some("This is no call to follow.".into());
    } else if function.is_some() || link.cause.is_none() {
        open(app, link.place.map(|place| View::Code { place, with_assembly: true }), "function");
    } else {
        open(app, link.cause.map(View::Lesson), "finding");
    }
}

fn set_time(app: &mut App, time_ns: Option<Range<u64>>) {
    if time_ns.is_some() && app.context.scope.profile.probes.is_some() {
        app.message =
            Some("`whyslow calls` keeps sums for the whole run, so time cannot divide them.".into());
    } else {
        app.set_filter(Filter { time_ns, ..app.filter().clone() });
    }
}

fn find(app: &mut App, step: isize) {
    let query = app.query.clone();
    if !query.is_empty() && !app.page().find(&query, step) {
        app.message = Some("No match.".into());
    }
}

/// The prompt has been taken from `app`, and is put back unless the key ends it.
fn edit(app: &mut App, mut prompt: Prompt, key: KeyCode) {
    let text = match &mut prompt {
        Prompt::Search => &mut app.query,
        Prompt::Time(text) => text,
    };
    match key {
        Char(character) => text.push(character),
        Backspace => _ = text.pop(),
        Esc => return text.clear(),
        _ => {}
    }
    match (&prompt, key) {
        (Prompt::Search, _) => find(app, 0),
        (Prompt::Time(text), Enter) if text.trim().is_empty() => set_time(app, None),
        (Prompt::Time(text), Enter) => match (app.context.options.parse_time_ns)(text.trim()) {
            Ok(time_ns) => set_time(app, Some(time_ns)),
            Err(why) => app.message = Some(format!("Not a range: {why}.")),
        },
        _ => {}
    }
    app.prompt = (key != Enter).then_some(prompt);
}
