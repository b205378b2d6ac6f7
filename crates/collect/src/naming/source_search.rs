//! Finds the file that a path in debug information means, if the build mapped its prefix or the tree has moved.
//!
//! Many projects have a `src/lib.rs` or a `util.c`. So a file that is not at its recorded path must show that it is the right
//! one, by its checksum or by declaring the functions where the debug information says.

use std::fs::Metadata;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use whyslow_symbols::FunctionName;
use whyslow_sys::Pid;
use whyslow_sys::foreign_file::{Author, Located};

use super::source_text::Origin;

const MAX_FILE_BYTES: u64 = 32 << 20;
/// The endings of source files, in lower case.
const SOURCE_ENDINGS: &str = "c cc cp cpp cxx c++ ccm cppm cxxm ixx h hh hpp hxx h++ i ii inc inl ipp tcc tpp txx def \
    cu cuh hip cl ispc m mm s sx asm nasm rs go zig d di swift nim v odin c3 hare ha cr vala mojo jl kt hs lhs ml mli \
    mll mly f for ftn fpp f77 f90 f95 f03 f08 adb ads pas pp lpr mod cob cbl pyx pxd pxi xs y yy ypp l ll lpp rl re \
    gperf py js mjs cjs ts java";

pub(super) enum Source {
    Text(Vec<u8>),
    /// It may have changed since the build.
    Edited,
    Missing,
}

/// `function` has code in the file at `path`. The user vouches for the age of what is in `folders`.
pub(super) fn find(path: &Path, function: &FunctionName, origin: Origin, folders: &[PathBuf]) -> Source {
    let (search, resolver) = (&origin.file.search, origin.resolver);
    // A binary with no file has been replaced, most likely by a newer build.
    let is_older = |source: &Metadata| {
        let modified = |file: &Metadata| (file.mtime(), file.mtime_nsec());
        origin.file.metadata.as_ref().is_some_and(|binary| modified(source) <= modified(binary))
    };
    let recorded = path.is_absolute().then(|| search.locate(path)).flatten().map(|file| (file, true));
    // A relative path starts at the top of the tree, which mostly holds the binary too.
    let above_binary = (search.binary_path.ancestors().skip(1).filter(|_| path.is_relative()))
        .filter_map(|folder| search.locate(&folder.join(path)))
        .filter(|file| search.author.owns(&file.metadata))
        .map(|file| (file, false));
    let mut is_edited = false;
    for (file, is_at_path) in recorded.into_iter().chain(above_binary) {
        let Some(text) = read(&file) else { continue };
        let checksum = resolver.verify_source(path, &text);
        let is_it = is_at_path || checksum.unwrap_or_else(|| declares(&text, path, function, origin));
        if is_it && checksum.unwrap_or_else(|| is_older(&file.metadata)) {
            return Source::Text(text);
        }
        is_edited |= is_it;
    }
    let given = folders.iter().flat_map(|folder| tails(path).map(move |tail| folder.join(tail)));
    let mut texts = given.filter_map(|path| read(&Located::within("/".as_ref(), &path, search.author).ok()?));
    let fits = |text: &Vec<u8>| {
        resolver.verify_source(path, text).unwrap_or_else(|| declares(text, path, function, origin))
    };
    texts.find(fits).map_or(if is_edited { Source::Edited } else { Source::Missing }, Source::Text)
}

/// The path without more and more of its start. None leads out of the folder that it is joined to.
fn tails(path: &Path) -> impl Iterator<Item = PathBuf> {
    let mut names = Vec::new();
    for part in path.components() {
        match part {
            Component::Normal(name) => names.push(name),
            Component::ParentDir => drop(names.pop()),
            _ => {}
        }
    }
    (0..names.len()).map(move |start| names[start..].iter().collect())
}

/// Whether most functions are on their lines. Macros make up the others' names. With no lines, `function` must be there.
fn declares(text: &[u8], path: &Path, function: &FunctionName, origin: Origin) -> bool {
    // Fortran's names are recorded in lower case.
    let text = String::from_utf8_lossy(text).to_lowercase();
    let lines: Vec<_> = text.lines().collect();
    let is_on_line = |(line, name): (u32, &[u8])| {
        let word = last_word(&String::from_utf8_lossy(name))?;
        Some(lines.get(line as usize - 1).is_some_and(|line| line.contains(&word)))
    };
    let checks: Vec<_> = origin.resolver.declarations(path).into_iter().filter_map(is_on_line).collect();
    match checks.len() {
        0 => last_word(&function.display("")).is_some_and(|word| text.contains(&word)),
        count => 3 * checks.iter().filter(|is_there| **is_there).count() >= 2 * count,
    }
}

/// A function's own name in lower case, with no scopes or type arguments. For a Go closure, that of the function around it.
fn last_word(name: &str) -> Option<String> {
    let mut depth = 0;
    let is_outside = |letter: &char| {
        depth += i32::from("<[".contains(*letter));
        let is_outside = depth == 0;
        depth -= i32::from(">]".contains(*letter));
        is_outside
    };
    let plain = String::from_iter(name.chars().filter(is_outside)).to_lowercase();
    let is_closure = |part: &&str| part.trim_start_matches("func").parse::<u32>().is_ok();
    let word = plain.rsplit([':', '.']).find(|part| !is_closure(part))?;
    (!word.is_empty() && word.chars().all(|letter| letter.is_alphanumeric() || letter == '_'))
        .then(|| word.into())
}

/// Whether the file is source code. The headers of C++'s library have no ending.
pub(crate) fn is_source(path: &Path) -> bool {
    match path.extension() {
        Some(ending) => SOURCE_ENDINGS.split(' ').any(|known| ending.eq_ignore_ascii_case(known)),
        None => path.iter().rev().take(5).any(|part| part == "c++"),
    }
}

/// The binary chooses the path, so this reads only source code.
fn read(source: &Located) -> Option<Vec<u8>> {
    let size = source.metadata.len();
    if !is_source(&source.real_path().ok()?) || size > MAX_FILE_BYTES {
        return None;
    }
    let mut text = Vec::new();
    source.open().ok()?.take(size).read_to_end(&mut text).ok()?;
    Some(text)
}

/// As the process that runs it could. A relative path could be anyone's file.
pub(super) fn read_script(pid: Pid, path: &Path) -> Option<Vec<u8>> {
    let author = Author::of(&std::fs::metadata(format!("/proc/{pid}")).ok().filter(|_| path.is_absolute())?);
    read(&Located::within(format!("/proc/{pid}/root").as_ref(), path, author).ok()?)
}

#[test]
fn a_functions_own_name_follows_its_scopes() {
    for name in [
        "Spin",
        "a::Box<b::C>::spin<int>",
        "<a::Box<T> as a::Job>::spin",
        "main.(*Box[...]).Spin",
        "main.spin.func1.2",
    ] {
        assert_eq!(last_word(name).as_deref(), Some("spin"), "{name}");
    }
    assert_eq!(["operator()", "a::{{closure}}", ""].map(last_word), [None, None, None]);
}
