//! `cargo whyslow` as its help and its manual page describe it. Cargo is what parses these options.

use clap::{Command, arg};

pub fn definition() -> Command {
    Command::new("cargo-whyslow")
        .version(env!("CARGO_PKG_VERSION"))
        .about("Build a Rust program optimized and with line tables, and say why it is slow")
        .override_usage("cargo whyslow [OPTIONS] [-- ARGUMENTS...]")
        .args([
            arg!(--bin <NAME> "A program [default: that of `cargo run`]"),
            arg!(--example <NAME> "An example"),
            arg!(--test <NAME> "An integration test"),
            arg!(--lib "The library's unit tests"),
            arg!(--bench <NAME> "A benchmark"),
            arg!(--with <OPTIONS> "Options for whyslow, such as '--html report.html'"),
            arg!([ARGUMENTS]... "The program's arguments").last(true),
        ])
        .after_help(
            "Cargo's other options, such as -p and --features, are passed on. The build goes to target/whyslow, with \
            the settings of your release profile. With --profile, that profile is used as it is.",
        )
}
