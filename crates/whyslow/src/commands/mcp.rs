//! `whyslow mcp`.

use std::process::ExitCode;

use crate::failure::Failure;

pub fn run() -> Result<ExitCode, Failure> {
    whyslow_mcp::serve(crate::OWN_PROGRAM).map_err(|error| Failure::new(format!("cannot serve: {error}")))?;
    Ok(ExitCode::SUCCESS)
}
