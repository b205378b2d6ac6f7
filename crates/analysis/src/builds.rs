//! How some code was built, so that advice names what its reader can change and no flag that is already there.

use whyslow_isa::Instruction;
use whyslow_profile::FunctionId;

use crate::libraries::runtime;
use crate::{Place, Selection};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Language {
    C,
    Cpp,
    Rust,
    Go,
    Fortran,
    /// The code is that of this language's interpreter or virtual machine, or was made by it.
    Managed(&'static str),
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Compiler {
    Gcc,
    Clang,
    Other,
}

pub(crate) struct Build<'a> {
    pub language: Language,
    pub compiler: Compiler,
    /// Its code has AVX instructions, or its options allow them.
    pub has_avx: bool,
    producer: &'a str,
}

fn language(file: &str, producer: &str) -> Language {
    match file.rsplit_once('.').map_or("", |(_, extension)| extension).to_lowercase().as_str() {
        "rs" => Language::Rust,
        "go" => Language::Go,
        "f" | "for" | "f77" | "f90" | "f95" | "f03" | "f08" => Language::Fortran,
        "cc" | "cpp" | "cxx" | "hh" | "hpp" | "hxx" => Language::Cpp,
        _ if producer.contains("C++") => Language::Cpp,
        "c" | "h" => Language::C,
        _ => Language::Unknown,
    }
}

impl<'a> Build<'a> {
    /// Of a function as compiled, and a place in it.
    pub fn of(selection: &Selection<'a>, function: Option<FunctionId>, place: Option<&Place>) -> Self {
        let code = function.and_then(|function| selection.shared.code.of(function));
        let producer = code.map_or("", |code| code.producer());
        let file = place.and_then(|place| place.position.as_ref()).map_or("", |position| position.file);
        let modules = &selection.profile.modules;
        let runtime =
            function.and_then(|function| match &modules[selection.function(function).module as usize] {
                module if module.is_compiled_at_run_time() => {
                    modules.iter().find_map(|other| runtime(&other.name))
                }
                module => runtime(&module.name),
            });
        let mut build = Self::new(runtime.map_or(language(file, producer), Language::Managed), producer);
        build.has_avx |= code.is_some_and(|code| code.count(Instruction::needs_avx) > 0);
        build
    }

    fn new(language: Language, producer: &'a str) -> Self {
        let compiler = match producer {
            _ if producer.starts_with("GNU ") => Compiler::Gcc,
            _ if producer.contains("clang version") => Compiler::Clang,
            _ => Compiler::Other,
        };
        let mut build = Self { language, compiler, has_avx: false, producer };
        let is_old = |target: &str| {
            ["x86-64", "x86-64-v2", "nocona", "core2", "nehalem", "westmere"].contains(&target)
        };
        build.has_avx =
            build.last("-march=").is_some_and(|target| !is_old(target)) || build.last("-mavx").is_some();
        build
    }

    /// The rest of the last option that starts so.
    fn last(&self, start: &str) -> Option<&'a str> {
        self.producer.rsplit(' ').find_map(|option| option.strip_prefix(start))
    }

    pub fn has(&self, option: &str) -> bool {
        self.producer.split(' ').any(|word| word == option)
    }

    pub fn has_fast_math(&self) -> bool {
        self.has("-ffast-math") || self.has("-Ofast")
    }

    /// What to change if the options keep the vectorizer off, or let it take only the easiest loops.
    pub fn vectorizer_switch(&self) -> Option<String> {
        let off = ["-fno-tree-vectorize", "-fno-tree-loop-vectorize", "-fno-vectorize"];
        let off = off.into_iter().find(|option| self.has(option));
        let level = self.last("-O");
        let is_on = matches!(level, Some("3" | "fast"))
            || level == Some("2") && (self.has("-ftree-vectorize") || self.has("-ftree-loop-vectorize"));
        let is_low = self.compiler == Compiler::Gcc && !is_on || matches!(level, Some("1" | "z"));
        match (is_low, off) {
            (true, Some(off)) => Some(format!("with -O3 and without {off}")),
            (true, None) => Some("with -O3".into()),
            (false, off) => off.map(|off| format!("without {off}")),
        }
    }

    /// Goes on from "build", for a processor of about 2015.
    pub fn newer_target(&self) -> &'static str {
        match self.language {
            Language::Rust => "with RUSTFLAGS=-Ctarget-cpu=x86-64-v3",
            Language::Go => "with GOAMD64=v3",
            _ => "with -march=x86-64-v3",
        }
    }
}

#[test]
fn no_option_is_advised_that_a_build_has() {
    let switch = |producer| Build::new(Language::C, producer).vectorizer_switch();
    assert_eq!(switch("GNU C17 12.2.0 -march=x86-64 -O3 -O2").as_deref(), Some("with -O3"));
    assert_eq!(
        switch("GNU C17 12.2.0 -O3 -fno-tree-vectorize").as_deref(),
        Some("without -fno-tree-vectorize")
    );
    assert_eq!([switch("GNU C17 12.2.0 -O3"), switch("Debian clang version 14.0.6")], [None, None]);
    let has_avx = |producer| Build::new(Language::C, producer).has_avx;
    assert_eq!(
        ["GNU C17 -march=x86-64", "GNU C17 -march=znver3", "GNU C17 -mavx2"].map(has_avx),
        [false, true, true]
    );
}
