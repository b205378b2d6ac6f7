//! The keys that many profiles are grouped by.

use std::str::FromStr;
use std::sync::Arc;

use whyslow_profile::Run;

use super::{Digest, StackTime};
use crate::Key;
use crate::filter::matches;

pub const WELL_KNOWN_LABELS: [&str; 3] = ["host", "service", "version"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Dimension {
    /// One of a single profile's.
    Own(Key),
    Label(String),
    CpuModel,
    Day,
    Hour,
    Overhead,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Group {
    Text(Arc<str>),
    /// In seconds since 1970.
    Day(u64),
    Hour(u64),
    Unknown,
}

impl Dimension {
    pub fn name(&self) -> &str {
        match self {
            Self::Own(key) => key.name(),
            Self::Label(name) => name,
            Self::CpuModel => "cpu_model",
            Self::Day => "day",
            Self::Hour => "hour",
            Self::Overhead => "overhead",
        }
    }

    pub fn own(&self) -> Option<Key> {
        if let Self::Own(key) = self { Some(*key) } else { None }
    }

    /// Lines and addresses move with each build, and a CPU's number means nothing on another host.
    pub fn can_merge(&self) -> bool {
        !matches!(self, Self::Own(Key::Cpu | Key::Line | Key::Address))
    }

    /// `None` if it differs within a profile.
    pub(super) fn of_run(&self, run: &Run) -> Option<Group> {
        let text = |text: Option<&String>| {
            text.filter(|text| !text.is_empty()).map_or(Group::Unknown, |text| Group::Text(text[..].into()))
        };
        match self {
            Self::Label(name) => Some(text(run.labels.get(name))),
            Self::CpuModel => Some(text(Some(&run.cpu_model))),
            Self::Day | Self::Hour if run.started_unix_s == 0 => Some(Group::Unknown),
            Self::Day => Some(Group::Day(run.started_unix_s / 86_400 * 86_400)),
            Self::Hour => Some(Group::Hour(run.started_unix_s / 3600 * 3600)),
            Self::Own(_) | Self::Overhead => None,
        }
    }

    pub(super) fn of_stack(&self, digest: &Digest, stack: &StackTime) -> Group {
        Group::Text(match self {
            Self::Own(Key::Process) => stack.process.clone(),
            Self::Own(Key::Thread) => stack.thread.clone(),
            Self::Own(Key::Module) => digest.leaf(stack).module.clone(),
            Self::Own(Key::Function) => digest.leaf(stack).function.clone(),
            Self::Overhead => stack.overhead.map_or("none", |overhead| overhead.name()).into(),
            _ => return Group::Unknown,
        })
    }
}

impl FromStr for Dimension {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Some(name) = text.trim().strip_prefix("label:").filter(|name| !name.is_empty()) {
            return Ok(Self::Label(name.into()));
        }
        let wanted = text.trim().to_lowercase().replace('-', "_");
        let labels = WELL_KNOWN_LABELS.map(|name| Self::Label(name.into()));
        let others = [&labels[..], &[Self::CpuModel, Self::Day, Self::Hour, Self::Overhead]].concat();
        match others.iter().find(|other| other.name() == wanted) {
            Some(found) => Ok(found.clone()),
            None => text.parse().map(Self::Own).map_err(|error| {
                let names = Vec::from_iter(others.iter().map(Self::name));
                format!("{error}, {} and label:NAME", names.join(", "))
            }),
        }
    }
}

/// Whether each label that `wanted` names fits one of its patterns there.
pub fn has_labels(run: &Run, wanted: &[(String, String)]) -> bool {
    let fits = |(name, pattern): &(String, String)| {
        run.labels.get(name).is_some_and(|value| matches(pattern, value))
    };
    wanted.iter().all(|(name, _)| wanted.iter().any(|other| other.0 == *name && fits(other)))
}
