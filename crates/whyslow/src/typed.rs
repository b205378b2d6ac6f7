//! The options that were typed, as against those that have a default.

use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Command};

/// Their long names.
pub struct Typed(Vec<String>);

impl Typed {
    /// Those of the subcommand.
    pub fn new(definition: &Command, matches: &ArgMatches) -> Self {
        let Some((name, matches)) = matches.subcommand() else { return Self(Vec::new()) };
        let options = definition.find_subcommand(name).into_iter().flat_map(Command::get_arguments);
        let is_typed =
            |option: &&Arg| matches.value_source(option.get_id().as_str()) == Some(ValueSource::CommandLine);
        Self(options.filter(is_typed).filter_map(Arg::get_long).map(String::from).collect())
    }

    /// The first that is not among `allowed`.
    pub fn other_than(&self, allowed: &[&str]) -> Option<&str> {
        self.0.iter().map(String::as_str).find(|name| !allowed.contains(name))
    }
}
