//! Finds the user's own code in a stack, under the libraries and headers that it went through.

use whyslow_profile::{Frame, FunctionId, LocationId, StackId};

use crate::Selection;
use crate::ownership::Owner;

/// What a place calls generated code that has no name.
const GENERATED_CODE: &str = "generated code";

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
        frame.file.filter(|_| frame.line != 0).map(|file| self.ownership.is_library_file(file))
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

    /// Whether it is in the kernel, a system library or a runtime's own generated code, or has no known module.
    pub(crate) fn is_system(&self, function: FunctionId) -> bool {
        self.ownership.of(function) == Owner::System
    }

    /// Whether it is known that the user wrote it.
    pub(crate) fn is_own(&self, frame: &Frame) -> bool {
        match (self.ownership.of(frame.function), self.is_in_library_source(frame)) {
            (Owner::System, _) => false,
            (_, Some(is_library)) => !is_library,
            (owner, None) => owner == Owner::Script,
        }
    }

    /// Whether it is known that no part of the instruction comes from the user's source.
    pub(crate) fn is_library_code(&self, location: LocationId) -> bool {
        let is_library =
            |frame: &Frame| self.is_system(frame.function) || self.is_in_library_source(frame) == Some(true);
        self.profile.frames[location as usize].iter().all(is_library)
    }

    /// For a stack with nothing that is known to be the user's. The runtime that generated some code is further from
    /// the user than that code is.
    fn likeliest_own<'f>(&self, frames: impl Iterator<Item = &'f Frame> + Clone) -> Option<&'f Frame> {
        let mut user = frames.filter(|frame| !self.is_kernel(frame.function));
        let of = |owner: Owner| {
            user.clone()
                .find(|frame| self.ownership.of(frame.function) == owner && self.position(frame).is_none())
        };
        of(Owner::Generated).or_else(|| of(Owner::Program)).or_else(|| user.next())
    }

    fn place(&self, function: &Frame, line: &Frame) -> Place<'a> {
        let name = match self.ownership.of(function.function) {
            Owner::Generated => GENERATED_CODE,
            _ => &self.function(function.function).name,
        };
        Place { function: name, position: self.position(line) }
    }

    /// The user's innermost line, and the user's innermost function as compiled.
    pub(crate) fn blamed_place(
        &self,
        locations: impl Iterator<Item = &'a [Frame]> + Clone,
    ) -> Option<Place<'a>> {
        let compiled = locations.clone().filter_map(<[Frame]>::last);
        let mut own = locations.flatten().filter(|frame| self.is_own(frame));
        // A thread's closure may be inlined into the library code that starts it.
        let function = compiled.clone().find(|frame| self.is_own(frame)).or_else(|| own.clone().last());
        let function = function.or_else(|| self.likeliest_own(compiled))?;
        Some(self.place(function, own.next().unwrap_or(function)))
    }

    /// The same line, with the function that it is written in, even if that was inlined.
    pub(crate) fn own_place(&self, stack: StackId) -> Option<Place<'a>> {
        let frames = self.locations(stack).flatten();
        let frame = frames.clone().find(|frame| self.is_own(frame)).or_else(|| self.likeliest_own(frames))?;
        Some(self.place(frame, frame))
    }
}

#[test]
fn the_blame_passes_over_libraries_and_runtimes() {
    let check = |stack: &str, expected: &str| {
        let (profile, filter) = (crate::test_profile::profile(&[(stack, 1)]), crate::Filter::default());
        let selection = Selection::new(&profile, &filter);
        let place = selection.blamed_place(selection.locations(profile.samples[0].stack));
        assert_eq!(place.unwrap().function, expected);
    };
    check("main sync_log libc.so.6:fdatasync [kernel]:sys_fdatasync", "sync_log");
    check("libexec:main libexec:sync_log libc.so.6:fdatasync", "sync_log");
    check("main enter [jit]:Orders.lookup() [jit]:java.util.List.get() flatten", "Orders.lookup()");
    check("main enter [jit]:code+0 flatten", GENERATED_CODE);
    check("libc.so.6:start libc.so.6:futex", "futex");
}
