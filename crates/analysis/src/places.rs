//! Finds the user's own code in a stack, under the libraries and headers that it went through.

use whyslow_profile::{Frame, FunctionId, LocationId, StackId};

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
        let is_library = |path: &String| LIBRARY_SOURCE.iter().any(|folder| path.contains(folder));
        let by_file = self.library_files.get_or_init(|| self.profile.files.iter().map(is_library).collect());
        frame.file.filter(|_| frame.line != 0).map(|file| by_file[file as usize])
    }

    /// The line to blame for one location: the innermost of the user's own, or else the function's own.
    pub(crate) fn own_frame<'f>(&self, frames: &'f [Frame]) -> Option<&'f Frame> {
        let own = frames.iter().find(|frame| self.is_in_library_source(frame) == Some(false));
        own.or_else(|| frames.iter().rev().find(|frame| self.position(frame).is_some()))
    }

    pub(crate) fn text_at(&self, position: &SourcePosition) -> Option<&'a str> {
        let file = self.profile.files.iter().position(|file| file == position.file)?;
        self.profile.source.get(&(file as u32, position.line)).map(String::as_str)
    }

    /// Whether it is in the kernel, a system library, or code that has no file.
    pub(crate) fn is_system(&self, function: FunctionId) -> bool {
        let path = &self.profile.modules[self.function(function).module as usize].path;
        !path.starts_with('/') || SYSTEM_LIBRARIES.iter().any(|folder| path.starts_with(folder))
    }

    pub(crate) fn has_own_source(&self, frame: &Frame) -> bool {
        !self.is_system(frame.function) && self.is_in_library_source(frame) == Some(false)
    }

    /// Whether it is known that no part of the instruction comes from the user's source.
    pub(crate) fn is_library_code(&self, location: LocationId) -> bool {
        let is_library =
            |frame: &Frame| self.is_system(frame.function) || self.is_in_library_source(frame) == Some(true);
        self.profile.frames[location as usize].iter().all(is_library)
    }

    /// The user's innermost line, and the user's innermost function as compiled.
    pub(crate) fn blamed_place(
        &self,
        locations: impl Iterator<Item = &'a [Frame]> + Clone,
    ) -> Option<Place<'a>> {
        let compiled =
            || locations.clone().filter_map(<[Frame]>::last).filter(|frame| !self.is_kernel(frame.function));
        let own = || locations.clone().flatten().filter(|frame| self.has_own_source(frame));
        // A thread's closure may be inlined into the library code that starts it.
        let function = compiled().find(|frame| self.has_own_source(frame)).or_else(|| own().last());
        let unknown = || {
            compiled()
                .find(|frame| !self.is_system(frame.function) && self.is_in_library_source(frame).is_none())
        };
        let frame = function.or_else(unknown).or_else(|| compiled().next())?;
        Some(Place {
            function: &self.function(frame.function).name,
            position: self.position(own().next().unwrap_or(frame)),
        })
    }

    /// The innermost frame of a stack that the user is likely to have written.
    pub(crate) fn own_place(&self, stack: StackId) -> Option<Place<'a>> {
        let user = || self.locations(stack).flatten().filter(|frame| !self.is_kernel(frame.function));
        let is_outside_system = |frame: &&Frame| !self.is_system(frame.function);
        let with_source = |wanted: Option<bool>| {
            user().filter(is_outside_system).find(|frame| self.is_in_library_source(frame) == wanted)
        };
        let frame = with_source(Some(false)).or_else(|| with_source(None)).or_else(|| user().next())?;
        Some(Place { function: &self.function(frame.function).name, position: self.position(frame) })
    }
}
