//! One message, and the exit status that goes with it.

use std::fmt::Display;
use std::process::ExitCode;

use crate::console;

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

    pub fn with_status(self, status: u8) -> Self {
        Self { status, ..self }
    }

    pub fn report(self) -> ExitCode {
        console::say(&format!("{}.", self.message));
        ExitCode::from(self.status)
    }
}
