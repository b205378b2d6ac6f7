//! One message, and the exit status that goes with it.

use std::fmt::Display;
use std::process::ExitCode;

use whyslow_collect::{Error, Exit};

use crate::console;

/// As `env` has them.
pub const OWN_FAILURE: u8 = 125;
const NOT_EXECUTABLE: u8 = 126;
const NOT_FOUND: u8 = 127;

/// As a shell would give it.
pub fn exit_code(exit: Exit) -> ExitCode {
    ExitCode::from(match exit {
        Exit::Code(code) => code as u8,
        Exit::Signal(signal) => (128 + signal) as u8,
    })
}

pub struct Failure {
    message: String,
    status: u8,
}

impl Failure {
    pub fn new(message: impl Display) -> Self {
        Self { message: message.to_string(), status: 1 }
    }

    pub fn usage(message: impl Display) -> Self {
        Self::new(message).with_status(2)
    }

    pub fn of_run(error: Error, launches: bool) -> Self {
        let status = match error {
            Error::CommandNotFound(_) => NOT_FOUND,
            Error::NotExecutable(..) => NOT_EXECUTABLE,
            _ if launches => OWN_FAILURE,
            _ => 1,
        };
        Self::new(error).with_status(status)
    }

    pub fn with_status(self, status: u8) -> Self {
        Self { status, ..self }
    }

    pub fn status(&self) -> u8 {
        self.status
    }

    pub fn message(&self) -> &str {
        &self.message
    }

    pub fn report(self) -> ExitCode {
        console::say(&format!("{}.", self.message));
        ExitCode::from(self.status)
    }
}
