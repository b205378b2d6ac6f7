//! The two output streams: their width, their colour, and writing without a panic.

use std::env;
use std::io::{self, IsTerminal, Write};

use whyslow_render::terminal::{Style, printable};
use whyslow_sys::own_process::terminal_columns;

use crate::failure::Failure;

/// For output that goes to a file or a pipe.
const DEFAULT_COLUMNS: usize = 100;

#[derive(Clone, Copy)]
pub enum Stream {
    Out,
    Err,
}

impl Stream {
    pub fn is_terminal(self) -> bool {
        let is_terminal = match self {
            Self::Out => io::stdout().is_terminal(),
            Self::Err => io::stderr().is_terminal(),
        };
        is_terminal && env::var_os("TERM").is_none_or(|term| term != "dumb")
    }

    pub fn style(self) -> Style {
        let measured = match self {
            Self::Out => terminal_columns(&io::stdout()),
            Self::Err => terminal_columns(&io::stderr()),
        };
        let stated = env::var("COLUMNS").ok().and_then(|columns| columns.parse().ok());
        let is_set = |name: &str| env::var_os(name).is_some_and(|value| !value.is_empty());
        let is_forced =
            is_set("CLICOLOR_FORCE") && env::var_os("CLICOLOR_FORCE").is_some_and(|value| value != "0");
        Style {
            columns: stated.or(measured).unwrap_or(DEFAULT_COLUMNS).clamp(40, 1000),
            colour: !is_set("NO_COLOR") && (self.is_terminal() || is_forced),
        }
    }

    pub fn try_write(self, text: &str) -> io::Result<()> {
        match self {
            Self::Out => io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush()),
            Self::Err => io::stderr().write_all(text.as_bytes()),
        }
    }

    /// A reader that has gone, as `head` does, is no failure.
    pub fn write(self, text: &str) -> Result<(), Failure> {
        match self.try_write(text) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                Err(Failure::new(format!("cannot write the report: {error}")))
            }
            _ => Ok(()),
        }
    }

    pub fn write_json(self, json: &serde_json::Value) -> Result<(), Failure> {
        self.write(&whyslow_render::json::text(json))
    }
}

/// One line on stderr. If that fails, there is nowhere left to say so.
pub fn say(message: &str) {
    let _ = Stream::Err.write(&format!("whyslow: {}\n", printable(message)));
}
