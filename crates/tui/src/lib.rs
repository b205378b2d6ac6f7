//! `whyslow report --tui`. It moves over what `whyslow-render` lays out, and draws the flame graph itself.
//!
//! The main thread only handles keys and draws. Whatever reads the profile is a `Task` on a thread of its own, so a key
//! is answered at once however large the profile is.
#![forbid(unsafe_code)]

mod app;
mod flame;
mod flame_tree;
mod keys;
mod list;
mod paint;
mod scope;
mod screen;
mod task;
mod view;

use std::io;
use std::ops::Range;
use std::sync::mpsc;

use ratatui::crossterm::event;
use signal_hook::consts::{SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP};
use whyslow_analysis::Filter;
use whyslow_profile::Profile;

use crate::app::App;
use crate::keys::{Keys, Request};
use crate::screen::Screen;

#[derive(Clone, Copy)]
pub struct Options {
    /// Inlined functions start out as functions of their own.
    pub inline: bool,
    /// Trees leave out smaller branches.
    pub least_share: f64,
    pub colour: bool,
    /// Reads a range of time as `--time` does.
    pub parse_time_ns: fn(&str) -> Result<Range<u64>, String>,
}

enum Event {
    Terminal(io::Result<event::Event>),
    Signal(i32),
    TaskDone,
}

/// Returns when the user quits. Tasks may still run then, which is why the profile must outlive the call.
pub fn run(profile: &'static Profile, filter: Filter, options: Options) -> io::Result<()> {
    let (sender, events) = mpsc::channel();
    let mut signals =
        signal_hook::iterator::Signals::new([SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGCONT])?;
    let mut screen = Screen::enter()?;
    let mut app = App::new(profile, filter, options, sender.clone());
    let (mut keys, input) = (Keys::default(), sender.clone());
    std::thread::spawn(move || while input.send(Event::Terminal(event::read())).is_ok() {});
    std::thread::spawn(move || signals.forever().try_for_each(|signal| sender.send(Event::Signal(signal))));
    loop {
        screen.draw(|frame| app.draw(frame))?;
        // Keys that are held down must not queue up behind slow drawing.
        for event in events.recv().into_iter().chain(events.try_iter()) {
            let request = match event {
                Event::Terminal(event) => event?.as_key_press_event().and_then(|key| keys.add(key)),
                Event::Signal(signal) => Some(Request::Signal(signal)),
                Event::TaskDone => None,
            };
            match request.or_else(|| keys.deliver(&mut app)) {
                Some(Request::Quit) => return Ok(()),
                Some(Request::Signal(signal)) => {
                    drop(screen);
                    if signal != SIGCONT {
                        signal_hook::low_level::emulate_default_handler(signal)?;
                    }
                    screen = Screen::enter()?;
                }
                None => {}
            }
        }
    }
}
