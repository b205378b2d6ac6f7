//! Finds the user's own code in a stack, under the libraries and headers that it went through.

use whyslow_profile::{EMPTY_STACK, Frame, FunctionId, LocationId, ModuleKind, StackId};

use crate::Selection;
use crate::libraries::Role;
use crate::ownership::Owner;
use crate::selection::Landmarks;
use crate::stacks::{self, Path};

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

/// A line, and the function as compiled that stands for it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Call {
    pub function: FunctionId,
    pub line: Frame,
}

/// The calls of a stack, innermost first: `first`, and then whichever locations of `path` are calls.
pub(crate) struct Calls<'a> {
    pub first: Option<Call>,
    pub path: Path<'a>,
    /// Which locations count depends on this.
    pub has_lines: bool,
}

impl Call {
    /// The line counts as written in `function`.
    pub fn in_function(function: &Frame, line: &Frame) -> Self {
        Self { function: function.function, line: Frame { function: function.function, ..*line } }
    }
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
        frame
            .file
            .map(|file| self.shared.ownership.is_library_file(file))
            .filter(|is_library| *is_library || frame.line != 0)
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
        matches!(self.shared.ownership.of(function), Owner::Standard | Owner::Package)
    }

    pub(crate) fn is_generated(&self, function: FunctionId) -> bool {
        matches!(self.shared.ownership.of(function), Owner::Script | Owner::Generated)
    }

    /// Whether it is known that the user wrote it.
    pub(crate) fn is_own(&self, frame: &Frame) -> bool {
        match (self.shared.ownership.of(frame.function), self.is_in_library_source(frame)) {
            (Owner::Standard | Owner::Package, _) => false,
            (_, Some(is_library)) => !is_library,
            (owner, None) => owner == Owner::Script,
        }
    }

    /// Whether it is known to be in the language's own library or runtime.
    pub(crate) fn is_standard(&self, frame: &Frame) -> bool {
        self.shared.ownership.of(frame.function) == Owner::Standard
            || frame.file.is_some_and(|file| self.shared.ownership.of_file(file) == Owner::Standard)
    }

    /// The same for all of an instruction, so that nobody's code was inlined around it.
    pub(crate) fn is_standard_code(&self, location: LocationId) -> bool {
        self.profile.frames[location as usize].iter().all(|frame| self.is_standard(frame))
    }

    /// Whether it only passes control on.
    pub fn is_plumbing(&self, frame: &Frame) -> bool {
        let file = self.position(frame).map(|position| position.file);
        !self.is_kernel(frame.function)
            && crate::plumbing::is_plumbing(&self.function(frame.function).name, file)
    }

    /// Whether it is only an address, in a module of which nothing else is known.
    pub(crate) fn is_bare_address(&self, function: FunctionId) -> bool {
        let function = self.function(function);
        function.unnamed && self.profile.modules[function.module as usize].kind() != ModuleKind::File
    }

    pub(crate) fn role(&self, function: FunctionId) -> Option<Role> {
        self.shared.ownership.role(self.profile, function)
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

    /// For each stack, what `find` gives for the outermost such frame before the user's code.
    pub(crate) fn outermost_in_libraries<T: Copy>(
        &self,
        find: impl Fn(&Frame) -> Option<T>,
    ) -> Vec<Option<T>> {
        let describe = |frames: &[Frame]| {
            let own = frames.iter().position(|frame| self.is_own(frame));
            (frames[..own.unwrap_or(frames.len())].iter().rev().find_map(&find), own.is_some())
        };
        stacks::fold(self.profile, describe, |_, (found, has_own), outer: Option<T>| {
            outer.filter(|_| !has_own).or(found)
        })
    }

    pub(crate) fn has_own(&self, frames: &[Frame]) -> bool {
        frames.iter().any(|frame| self.is_own(frame))
    }

    fn is_lineless(&self, frame: &Frame, owner: Owner) -> bool {
        self.shared.ownership.of(frame.function) == owner && self.position(frame).is_none()
    }

    fn is_service(&self, frames: &[Frame]) -> bool {
        frames.last().is_some_and(|frame| self.role(frame.function).is_some())
    }

    fn landmarks(&self, stack: StackId) -> Landmarks {
        let describe = |frames: &[Frame]| {
            let has = |owner| frames.iter().any(|frame| self.is_lineless(frame, owner));
            [self.has_own(frames), has(Owner::Generated), has(Owner::Program), self.is_service(frames)]
        };
        let join = |stack, [is_own, is_generated, is_program, is_service]: [bool; 4], outer: Landmarks| {
            let here_or = |is_here: bool, outer: StackId| if is_here { stack } else { outer };
            let service = here_or(is_service && outer.service == EMPTY_STACK, outer.service);
            Landmarks {
                own: here_or(is_own, outer.own),
                generated: here_or(is_generated, outer.generated),
                program: here_or(is_program, outer.program),
                service: if is_own { EMPTY_STACK } else { service },
            }
        };
        self.shared.landmarks.get_or_init(|| stacks::fold(self.profile, describe, join))[stack as usize]
    }

    /// A path without the locations of its stack that are not such a landmark.
    fn by_landmarks(
        &self,
        mut path: Path<'a>,
        landmark: impl Fn(Landmarks) -> StackId + Clone,
    ) -> impl Iterator<Item = &'a [Frame]> + Clone {
        std::iter::from_fn(move || {
            if path.leaf.is_none() {
                path.stack = landmark(self.landmarks(path.stack));
            }
            path.next()
        })
    }

    pub(crate) fn own_frames(&self, path: Path<'a>) -> impl Iterator<Item = &'a Frame> {
        self.by_landmarks(path, |landmarks| landmarks.own).flatten().filter(|frame| self.is_own(frame))
    }

    /// For a stack with nothing that is known to be the user's. The runtime that generated some code is further from
    /// the user than that code is. `candidates` are those of a location's frames that may be chosen.
    fn likeliest_own(&self, path: Path<'a>, candidates: fn(&[Frame]) -> &[Frame]) -> Option<&'a Frame> {
        let of = |owner: Owner, landmark: fn(Landmarks) -> StackId| {
            self.by_landmarks(path.clone(), landmark)
                .flat_map(candidates)
                .find(|frame| self.is_lineless(frame, owner))
        };
        of(Owner::Generated, |landmarks| landmarks.generated)
            .or_else(|| of(Owner::Program, |landmarks| landmarks.program))
            .or_else(|| path.clone().flat_map(candidates).find(|frame| !self.is_kernel(frame.function)))
    }

    /// What a place calls a function.
    pub(crate) fn place_name(&self, function: FunctionId) -> &'a str {
        match self.shared.ownership.of(function) {
            Owner::Generated => GENERATED_CODE,
            _ if self.is_bare_address(function) => self.module_name(function),
            _ => &self.function(function).name,
        }
    }

    pub(crate) fn place(&self, line: &Frame) -> Place<'a> {
        Place { function: self.place_name(line.function), position: self.position(line) }
    }

    fn blamed_call(&self, path: Path<'a>) -> Option<Call> {
        let Some(line) = self.own_frames(path.clone()).next() else {
            let frame = self.likeliest_own(path, |frames| &frames[frames.len().saturating_sub(1)..])?;
            return Some(Call::in_function(frame, frame));
        };
        let mut compiled =
            self.by_landmarks(path.clone(), |landmarks| landmarks.own).filter_map(<[Frame]>::last);
        // A thread's closure may be inlined into the library code that starts it.
        let function = compiled.find(|frame| self.is_own(frame)).or_else(|| self.own_frames(path).last())?;
        Some(Call::in_function(function, line))
    }

    /// The user's innermost line, and the user's innermost function as compiled.
    pub(crate) fn blamed_place(&self, path: Path<'a>) -> Option<Place<'a>> {
        Some(self.place(&self.blamed_call(path)?.line))
    }

    /// `blamed_place`, and then each `user_call` that led to it.
    pub(crate) fn user_calls(&self, path: Path<'a>) -> Calls<'a> {
        let first = self.blamed_call(path.clone());
        Calls { first, path, has_lines: first.is_some_and(|call| self.position(&call.line).is_some()) }
    }

    pub(crate) fn user_call(&self, frames: &[Frame], has_lines: bool) -> Option<Call> {
        let function = frames.last()?;
        // Without lines, any function of the program may be the user's.
        let may_be_own = !has_lines && self.shared.ownership.of(function.function) == Owner::Program;
        let line = frames.iter().find(|frame| self.is_own(frame)).or(may_be_own.then_some(function))?;
        Some(Call::in_function(frames.iter().rfind(|frame| self.is_own(frame)).unwrap_or(function), line))
    }

    /// Each `innermost_call`. A library's allocator, copy or lock counts as the language's own, with all that it calls.
    pub(crate) fn innermost_calls(&self, mut path: Path<'a>) -> Calls<'a> {
        let Landmarks { own, service, .. } = self.landmarks(path.stack);
        let is_leaf_own = path.leaf.is_some_and(|frames| self.has_own(frames));
        if !is_leaf_own && service != EMPTY_STACK {
            path = self.locations(self.profile.stacks[service as usize - 1].caller);
        } else if !is_leaf_own {
            path.leaf.take_if(|frames| self.is_service(frames));
        }
        Calls { first: None, path, has_lines: is_leaf_own || own != EMPTY_STACK }
    }

    /// If the location has code from outside the language's own library: the outermost such function there, and the
    /// innermost such line.
    pub(crate) fn innermost_call(&self, frames: &[Frame], has_lines: bool) -> Option<Call> {
        let counts = |frame: &&Frame| {
            // In a program with lines, code that has none was linked in from the toolchain.
            let is_linked_in = has_lines
                && frame.file.is_none()
                && self.shared.ownership.of(frame.function) == Owner::Program;
            !self.is_standard(frame) && !is_linked_in
        };
        Some(Call { function: frames.iter().rfind(counts)?.function, line: *frames.iter().find(counts)? })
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
    pub(crate) fn own_line(&self, stack: StackId) -> Option<&'a Frame> {
        let path = self.locations(stack);
        self.own_frames(path.clone()).next().or_else(|| self.likeliest_own(path, |frames| frames))
    }

    pub(crate) fn own_place(&self, stack: StackId) -> Option<Place<'a>> {
        Some(self.place(self.own_line(stack)?))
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
