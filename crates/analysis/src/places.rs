//! Finds the user's own code in a stack, under the libraries and headers that it went through.

use whyslow_profile::{Frame, StackId};

use crate::Selection;

/// Where toolchains and package managers keep source.
const LIBRARY_SOURCE: [&str; 11] = [
    "/usr/include/",
    "/usr/lib/",
    "/rustc/",
    "/rust/deps/",
    "/rustlib/",
    "/.cargo/registry/",
    "/include/c++/",
    "/usr/local/go/",
    "/go/src/runtime/",
    "/pkg/mod/",
    "/sysdeps/",
];
const SYSTEM_LIBRARIES: [&str; 4] = ["/usr/lib/", "/usr/lib64/", "/lib/", "/lib64/"];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SourcePosition<'a> {
    pub file: &'a str,
    pub line: u32,
}

/// A function, and a line in it if that is known.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place<'a> {
    pub function: &'a str,
    pub position: Option<SourcePosition<'a>>,
}

impl<'a> Selection<'a> {
    pub(crate) fn position(&self, frame: &Frame) -> Option<SourcePosition<'a>> {
        frame
            .file
            .filter(|_| frame.line != 0)
            .map(|file| SourcePosition { file: &self.profile.files[file as usize], line: frame.line })
    }

    pub(crate) fn source_text(&self, frame: &Frame) -> Option<&'a str> {
        self.profile.source.get(&(frame.file?, frame.line)).map(String::as_str)
    }

    fn is_in_library_source(&self, frame: &Frame) -> Option<bool> {
        self.position(frame)
            .map(|position| LIBRARY_SOURCE.iter().any(|folder| position.file.contains(folder)))
    }

    /// The line to blame for one location: the innermost of the user's own, or else the function's own.
    pub(crate) fn own_frame<'f>(&self, frames: &'f [Frame]) -> Option<&'f Frame> {
        let own = frames.iter().find(|frame| self.is_in_library_source(frame) == Some(false));
        own.or_else(|| frames.iter().rev().find(|frame| self.position(frame).is_some()))
    }

    /// The innermost frame of a stack that the user is likely to have written.
    pub(crate) fn own_place(&self, stack: StackId) -> Option<Place<'a>> {
        let user = || self.locations(stack).flatten().filter(|frame| !self.is_kernel(frame.function));
        let is_outside_system = |frame: &&Frame| {
            let path = &self.profile.modules[self.function(frame.function).module as usize].path;
            path.starts_with('/') && !SYSTEM_LIBRARIES.iter().any(|folder| path.starts_with(folder))
        };
        let with_source = |wanted: Option<bool>| {
            user().filter(is_outside_system).find(|frame| self.is_in_library_source(frame) == wanted)
        };
        let frame = with_source(Some(false)).or_else(|| with_source(None)).or_else(|| user().next())?;
        Some(Place { function: &self.function(frame.function).name, position: self.position(frame) })
    }
}
