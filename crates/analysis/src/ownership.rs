//! Tells the user's code from that of toolchains, packages and runtimes. Every frame of every stack asks.

use std::path::Path;
use std::sync::OnceLock;

use whyslow_profile::{FileId, Function, FunctionId, Module, Profile};

use crate::libraries::{self, Role, runtime};

/// Where toolchains keep the source of a language's own library.
const STANDARD_SOURCE: [&str; 14] = [
    "/usr/lib/gcc/",
    "/lib/clang/",
    "/rustc/",
    "/rust/deps/",
    "/rustlib/",
    "/include/c++/",
    "/usr/include/bits/",
    "-linux-gnu/bits/",
    "-linux-gnu/c++/",
    "/usr/local/go/",
    "/sysdeps/",
    "node:",
    "/lib/python3",
    "<frozen ",
];
/// Where package managers keep that of everything else.
const PACKAGE_SOURCE: [&str; 8] = [
    "/usr/include/",
    "/usr/lib/",
    "/.cargo/registry/",
    "/.cargo/git/",
    "/pkg/mod/",
    "/node_modules/",
    "/.conan2/",
    "/vcpkg_installed/",
];
/// How the file names of the languages' own libraries begin.
const STANDARD_LIBRARIES: &str = "libc. libc- libm. libm- libmvec libpthread libdl. librt. ld- libstdc++ libc++ libgcc_s libatomic libgfortran libgomp libomp libstd-";
/// Every Go stack starts in one of these files, which shows where its toolchain's source lies.
const IN_GO_ROOT: [&str; 2] = ["runtime/proc.go", "runtime/asm_"];
const MOST_GO_ROOTS: usize = 64;
/// The standard packages, for a build with `-trimpath`, whose paths have no root.
const GO_PACKAGES: &str = "archive bufio bytes cmp compress container context crypto database debug encoding errors \
    fmt go hash html image index internal io iter log maps math mime net os path reflect regexp runtime slices sort \
    strconv strings sync syscall testing text time unicode unique vendor";
const SYSTEM_LIBRARIES: [&str; 4] = ["/usr/lib/", "/usr/lib64/", "/lib/", "/lib64/"];
/// How the names in perf maps begin, for the code that V8 and the JVM make for themselves.
const RUNTIME_STUBS: [&str; 10] = [
    "Builtin:",
    "BytecodeHandler:",
    "Stub:",
    "Handler:",
    "RegExp",
    "Interpreter",
    "StubRoutines",
    "I2C/C2I",
    "vtable ",
    "MethodHandles ",
];
const RUST_LIBRARY: [&str; 5] =
    ["std::sys::", "std::thread::functions::", "std::thread::sleep", "std::fs::", "std::io::"];
const JVM_PACKAGES: [&str; 7] = ["java.", "javax.", "jdk.", "sun.", "com.sun.", "kotlin.", "scala."];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Owner {
    /// The kernel, a language's library or runtime, or no known module.
    Standard,
    /// Another library that came with the system.
    Package,
    /// An executable, or a library that did not come with the system. Only its source files tell more.
    Program,
    /// The user's function in a language that is compiled as it runs.
    Script,
    /// Generated code with no name, which may be anyone's.
    Generated,
}

pub(crate) struct Ownership {
    functions: Vec<Owner>,
    is_kernel: Vec<bool>,
    /// By function, once it is asked for.
    roles: Vec<OnceLock<Option<Role>>>,
    /// `Standard`, `Package` or `Program`.
    files: Vec<Owner>,
}

fn owner_of_path(path: &str) -> Owner {
    let is_in = |folders: &[&str]| folders.iter().any(|folder| path.contains(folder));
    if is_in(&STANDARD_SOURCE) || Path::new(path).parent() == Some(Path::new("/usr/include")) {
        Owner::Standard
    } else if is_in(&PACKAGE_SOURCE) {
        Owner::Package
    } else {
        Owner::Program
    }
}

/// A JVM writes `int java.util.List.size()`, and others put the source file in the name.
fn belongs_to_runtime(name: &str) -> bool {
    let method = name.split('(').next().and_then(|start| start.rsplit(' ').next()).unwrap_or_default();
    RUNTIME_STUBS.iter().any(|start| name.starts_with(start))
        || JVM_PACKAGES.iter().any(|package| method.starts_with(package))
        || owner_of_path(name) != Owner::Program
}

/// Of the code in a module that was not compiled as it ran.
fn owner_of_module(module: &Module, has_scripts: bool) -> Owner {
    // Servers and compilers are installed under /usr/lib too.
    let is_system_library = || {
        SYSTEM_LIBRARIES.iter().any(|folder| module.path.starts_with(folder)) && module.name.contains(".so")
    };
    let is_standard_library = || STANDARD_LIBRARIES.split(' ').any(|start| module.name.starts_with(start));
    if module.is_kernel()
        || !module.path.starts_with('/')
        || is_system_library() && is_standard_library()
        || has_scripts && runtime(&module.name).is_some()
    {
        Owner::Standard
    } else if is_system_library() {
        Owner::Package
    } else {
        Owner::Program
    }
}

fn owner_of_generated(function: &Function) -> Owner {
    if function.unnamed {
        Owner::Generated
    } else if belongs_to_runtime(&function.name) {
        Owner::Standard
    } else {
        Owner::Script
    }
}

fn is_go_standard(path: &str, roots: &[&str]) -> bool {
    roots.iter().any(|root| match *root {
        "" => path
            .split_once('/')
            .is_some_and(|(first, _)| GO_PACKAGES.split(' ').any(|package| package == first)),
        root => path.starts_with(root),
    })
}

impl Ownership {
    pub fn new(profile: &Profile) -> Self {
        let go_root = |path| IN_GO_ROOT.iter().find_map(|file| Some(str::split_once(path, file)?.0));
        let mut go_roots: Vec<_> = profile.files.iter().map(String::as_str).filter_map(go_root).collect();
        go_roots.retain(|root| root.is_empty() || root.ends_with("/src/"));
        go_roots.sort_unstable();
        go_roots.dedup();
        go_roots.truncate(MOST_GO_ROOTS);
        let file = |path: &String| {
            if is_go_standard(path, &go_roots) { Owner::Standard } else { owner_of_path(path) }
        };
        // Where no script is seen, its runtime is all the program that there is.
        let has_scripts = crate::libraries::has_scripts(profile);
        let modules =
            Vec::from_iter(profile.modules.iter().map(|module| {
                (!module.is_compiled_at_run_time()).then(|| owner_of_module(module, has_scripts))
            }));
        let has_rust_lines = profile.files.iter().any(|file| file.ends_with(".rs"));
        let function = |function: &Function| {
            // With no lines, only its name tells Rust's library from the program that it is linked into.
            let is_rusts = || {
                RUST_LIBRARY.iter().any(|start| function.name.trim_start_matches('<').starts_with(start))
                    && !has_rust_lines
            };
            match modules[function.module as usize] {
                Some(Owner::Program) if is_rusts() => Owner::Standard,
                owner => owner.unwrap_or_else(|| owner_of_generated(function)),
            }
        };
        Self {
            functions: profile.functions.iter().map(function).collect(),
            is_kernel: profile
                .functions
                .iter()
                .map(|function| profile.modules[function.module as usize].is_kernel())
                .collect(),
            roles: vec![OnceLock::new(); profile.functions.len()],
            files: profile.files.iter().map(file).collect(),
        }
    }

    pub fn of(&self, function: FunctionId) -> Owner {
        self.functions[function as usize]
    }

    pub fn is_kernel(&self, function: FunctionId) -> bool {
        self.is_kernel[function as usize]
    }

    pub fn role(&self, profile: &Profile, function: FunctionId) -> Option<Role> {
        *self.roles[function as usize]
            .get_or_init(|| libraries::role(&profile.functions[function as usize].name))
    }

    pub fn of_file(&self, file: FileId) -> Owner {
        self.files[file as usize]
    }

    pub fn is_library_file(&self, file: FileId) -> bool {
        self.of_file(file) != Owner::Program
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gos_library_is_found_wherever_it_was_installed() {
        let check = |files: [&str; 3]| {
            let profile = Profile { files: files.map(String::from).into(), ..Profile::default() };
            assert_eq!(
                Ownership::new(&profile).files,
                [Owner::Standard, Owner::Standard, Owner::Program],
                "{files:?}"
            );
        };
        check([
            "/opt/1.22/x64/src/runtime/proc.go",
            "/opt/1.22/x64/src/net/http/server.go",
            "/src/net/main.go",
        ]);
        check(["runtime/asm_amd64.s", "net/http/server.go", "example.com/shop/net/main.go"]);
    }

    #[test]
    fn a_runtimes_generated_code_is_not_the_users() {
        let theirs = ["Interpreter", "int java.util.HashMap.hash(java.lang.Object)", "JS:~open node:fs:5:1"];
        let ours = ["java.lang.String Orders.label(java.util.List)", "JS:*count /srv/app.js:2:19"];
        assert!(theirs.into_iter().all(belongs_to_runtime) && !ours.into_iter().any(belongs_to_runtime));
    }
}
