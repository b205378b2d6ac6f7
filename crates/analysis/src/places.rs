//! Finds the user's own code in a stack, under the libraries and headers that it went through.

use whyslow_profile::{Frame, FunctionId, LocationId, ModuleKind, StackId};

use crate::Selection;
use crate::libraries::Role;
use crate::ownership::Owner;

/// What a place calls generated code that has no name.
const GENERATED_CODE: &str = "generated code";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SourcePosition<'a> {
    pub file: &'a str,
    pub line: u32,
}

impl SourcePosition<'_> {
    /// The file's name without its folders, and the line.
    pub fn brief(&self) -> String {
        format!("{}:{}", self.file.rsplit('/').next().unwrap_or_default(), self.line)
    }
}

/// A function, and a line in it if that is known.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place<'a> {
    pub function: &'a str,
    pub position: Option<SourcePosition<'a>>,
}

/// An instruction, and where in the source it comes from.
#[derive(Clone, Debug, PartialEq)]
pub struct Site<'a> {
    pub module: &'a str,
    pub address: u64,
    pub place: Place<'a>,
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
        matches!(self.ownership.of(function), Owner::Standard | Owner::Package)
    }

    /// Whether it is known that the user wrote it.
    pub(crate) fn is_own(&self, frame: &Frame) -> bool {
        match (self.ownership.of(frame.function), self.is_in_library_source(frame)) {
            (Owner::Standard | Owner::Package, _) => false,
            (_, Some(is_library)) => !is_library,
            (owner, None) => owner == Owner::Script,
        }
    }

    /// Whether it is known to be in the language's own library or runtime.
    pub(crate) fn is_standard(&self, frame: &Frame) -> bool {
        self.ownership.of(frame.function) == Owner::Standard
            || frame.file.is_some_and(|file| self.ownership.of_file(file) == Owner::Standard)
    }

    /// The same for all of an instruction, so that nobody's code was inlined around it.
    pub(crate) fn is_standard_code(&self, location: LocationId) -> bool {
        self.profile.frames[location as usize].iter().all(|frame| self.is_standard(frame))
    }

    /// Whether it is only an address, in a module of which nothing else is known.
    pub(crate) fn is_bare_address(&self, function: FunctionId) -> bool {
        let function = self.function(function);
        function.unnamed && self.profile.modules[function.module as usize].kind() != ModuleKind::File
    }

    pub(crate) fn role(&self, function: FunctionId) -> Option<Role> {
        self.ownership.role(self.profile, function)
    }

    /// Whether the stack is how a runtime's spare threads pass the time.
    pub(crate) fn is_idling(&self, stack: StackId) -> bool {
        self.compiled(stack).any(|function| self.role(function) == Some(Role::Idles))
    }

    /// The frames of a stack between the kernel and the user's code.
    pub(crate) fn library_frames(&self, stack: StackId) -> impl Iterator<Item = &'a Frame> {
        let frames = self.locations(stack).flatten().filter(|frame| !self.is_kernel(frame.function));
        frames.take_while(|frame| !self.is_own(frame))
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

    pub(crate) fn place(&self, function: &Frame, line: &Frame) -> Place<'a> {
        let name = match self.ownership.of(function.function) {
            Owner::Generated => GENERATED_CODE,
            _ if self.is_bare_address(function.function) => self.module_name(function.function),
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

    /// `blamed_place`, and then each call in the user's code that led to it.
    pub(crate) fn user_calls(
        &self,
        locations: impl Iterator<Item = &'a [Frame]> + Clone,
    ) -> impl Iterator<Item = Place<'a>> {
        let first = self.blamed_place(locations.clone());
        // Without lines, any function of the program may be the user's.
        let has_lines = first.as_ref().is_some_and(|place| place.position.is_some());
        let call = move |frames: &'a [Frame]| {
            let function = frames.last()?;
            let may_be_own = !has_lines && self.ownership.of(function.function) == Owner::Program;
            let line = frames.iter().find(|frame| self.is_own(frame));
            line.or(may_be_own.then_some(function)).map(|line| {
                self.place(frames.iter().rfind(|frame| self.is_own(frame)).unwrap_or(function), line)
            })
        };
        first.into_iter().chain(locations.filter_map(call))
    }

    /// For each location that has code from outside the language's own library: the outermost such function there,
    /// and the innermost such line. A library's allocator, copy or lock counts as the language's.
    pub(crate) fn innermost_calls(
        &self,
        locations: impl Iterator<Item = &'a [Frame]> + Clone,
    ) -> impl Iterator<Item = (&'a str, Place<'a>)> {
        // In a program with lines, code that has none was linked in from the toolchain.
        let has_lines = locations.clone().flatten().any(|frame| self.is_own(frame));
        let counts = move |frame: &&Frame| {
            let is_linked_in =
                has_lines && frame.file.is_none() && self.ownership.of(frame.function) == Owner::Program;
            !self.is_standard(frame) && !is_linked_in
        };
        let is_service = |frame: &Frame| self.role(frame.function).is_some();
        let below_user =
            locations.clone().take_while(|frames| !frames.iter().any(|frame| self.is_own(frame)));
        let service =
            below_user.enumerate().filter(|(_, frames)| frames.last().is_some_and(is_service)).last();
        locations.skip(service.map_or(0, |(depth, _)| depth + 1)).filter_map(move |frames| {
            let (host, line) = (frames.iter().rfind(counts)?, frames.iter().find(counts)?);
            Some((self.place(host, host).function, self.place(line, line)))
        })
    }

    pub(crate) fn site(&self, location: LocationId) -> Site<'a> {
        let function = self.function_at(location);
        let position =
            self.own_frame(&self.profile.frames[location as usize]).and_then(|frame| self.position(frame));
        Site {
            module: self.module_name(function),
            address: self.profile.locations[location as usize].address,
            place: Place { function: &self.function(function).name, position },
        }
    }

    /// The line of `blamed_place`, with the function that it is written in, even if that was inlined.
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
