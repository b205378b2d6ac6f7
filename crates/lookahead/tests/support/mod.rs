//! Builds and starts the C programs that the tests trace.

use std::path::{Path, PathBuf};
use std::process::Command;

/// Compiles `tests/programs/NAME.c` into `folder`.
pub fn compile(name: &str, folder: &Path) -> PathBuf {
    let source = format!("{}/tests/programs/{name}.c", env!("CARGO_MANIFEST_DIR"));
    let program = folder.join(name);
    let mut command = Command::new("cc");
    command.args(["-O2", "-pthread", &source, "-lm", "-Wl,-z,lazy", "-o"]).arg(&program);
    assert!(command.status().expect("the tests need a C compiler named cc").success());
    program
}
