//! Shows that long work is going on.

use std::time::{Duration, Instant};

use whyslow_collect::Observer;
use whyslow_render::terminal::printable;

use crate::console::{self, Stream};

/// Without a terminal, a step gets a line of its own once it has lasted this long.
const LONG_STEP: Duration = Duration::from_secs(2);

/// A line on stderr that rewrites itself, and is gone when this is dropped.
pub struct Progress {
    /// A launched command has the terminal to itself.
    shows_recording: bool,
    is_drawn: bool,
    step: Option<(String, Option<Instant>)>,
}

impl Progress {
    pub fn new(shows_recording: bool) -> Self {
        Self { shows_recording, is_drawn: false, step: None }
    }

    pub fn draw(&mut self, text: &str) {
        if Stream::Err.is_terminal() {
            let line: String = printable(text).chars().take(Stream::Err.style().columns - 10).collect();
            self.is_drawn = Stream::Err.write(&format!("\r\x1b[Kwhyslow: {line}")).is_ok();
        }
    }
}

impl Observer for Progress {
    fn will_pause(&mut self, percent: f64) {
        let longest_ms = whyslow_collect::longest_attached_pause(percent).as_micros().div_ceil(1000);
        console::say(&format!(
            "lookahead will pause threads for under {longest_ms} ms at a time, {percent}% of the time at most; `--lookahead off` avoids it."
        ));
    }

    fn recording(&mut self, elapsed_ns: u64, samples: u64) {
        if self.shows_recording {
            self.draw(&format!(
                "recording, {:.0} s, {samples} samples. Ctrl-C ends it.",
                elapsed_ns as f64 / 1e9
            ));
        }
    }

    fn finishing(&mut self, step: &str) {
        self.draw(&format!("{step}…"));
        self.step.take_if(|(current, _)| current != step);
        let (_, since) = self.step.get_or_insert_with(|| (step.to_owned(), Some(Instant::now())));
        if !self.is_drawn && since.take_if(|since| since.elapsed() > LONG_STEP).is_some() {
            console::say(&format!("{step}…"));
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.is_drawn {
            let _ = Stream::Err.write("\r\x1b[K");
        }
    }
}
