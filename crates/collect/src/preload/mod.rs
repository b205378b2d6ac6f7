//! Whether a program can take one of our runtimes, and how that gets into it.

mod door;
pub(crate) mod injection;
mod strangers;

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::hash::{BuildHasher, Hasher};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

pub(crate) use door::Door;
pub(crate) use strangers::Strangers;
use whyslow_isa::Arch;
use whyslow_probes::{Displaced, LoadedModule, Runtime, Survey, process_hazard};
use whyslow_symbols::{Binary, Outline};
use whyslow_sys::foreign_file::has_trusted_owner;
use whyslow_sys::procfs::Mapping;
use whyslow_sys::{Pid, mapped_file, own_process, procfs, shared_memory};

type Hazard = fn(&Binary) -> Option<&'static str>;

/// As the kernel has them.
const SCRIPT_LINE_BYTES: u64 = 256;
const MOST_INTERPRETERS: usize = 5;
const SET_USER: u32 = 0o4000;
const SET_GROUP: u32 = 0o2000;
const STICKY: u32 = 0o1000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Linking {
    Glibc,
    Musl,
    Static,
}

/// As `linking`, for a runtime that needs glibc's loader.
pub(crate) fn check(command: &OsStr, runtime: &Runtime, hazard: Hazard) -> Result<(), &'static str> {
    match linking(command, runtime, hazard)? {
        Linking::Glibc => Ok(()),
        Linking::Musl => Err("it uses musl, and probes need glibc's loader"),
        Linking::Static => {
            Err("it is linked statically, so nothing can be loaded into it; link it dynamically")
        }
    }
}

/// Or why a command cannot be probed at all. One that cannot be run passes, for exec to say what is wrong.
pub(crate) fn linking(command: &OsStr, runtime: &Runtime, hazard: Hazard) -> Result<Linking, &'static str> {
    if runtime.code.is_empty() {
        return Err("probes work only on x86-64");
    }
    let is_program =
        |path: &PathBuf| fs::metadata(path).is_ok_and(|file| file.is_file() && file.mode() & 0o111 != 0);
    let mut next = if command.as_bytes().contains(&b'/') {
        Some(PathBuf::from(command)).filter(is_program)
    } else {
        let folders = std::env::var_os("PATH").unwrap_or("/bin:/usr/bin".into());
        std::env::split_paths(&folders).map(|folder| folder.join(command)).find(is_program)
    };
    for _ in 0..MOST_INTERPRETERS {
        let Some(file) = next.and_then(|path| File::open(path).ok()) else { break };
        let mut start = Vec::new();
        let _ = (&file).take(SCRIPT_LINE_BYTES).read_to_end(&mut start);
        let Some(line) = start.strip_prefix(b"#!") else {
            return if start.starts_with(b"\x7fELF") {
                check_executable(&file, hazard)
            } else {
                Ok(Linking::Glibc)
            };
        };
        let interpreter = line.split(u8::is_ascii_whitespace).find(|word| !word.is_empty());
        next = interpreter.map(|path| PathBuf::from(OsStr::from_bytes(path))).filter(is_program);
    }
    Ok(Linking::Glibc)
}

fn check_executable(file: &File, hazard: Hazard) -> Result<Linking, &'static str> {
    let binary = Binary::from_file(file)
        .filter(|binary| binary.arch == Arch::X86_64)
        .ok_or("it is not a 64-bit x86 program")?;
    hazard(&binary).map_or(Ok(()), Err)?;
    let linking = match binary.interpreter() {
        Some(loader) if String::from_utf8_lossy(loader).contains("ld-musl") => Linking::Musl,
        Some(_) => Linking::Glibc,
        None => Linking::Static,
    };
    let changes_ids = |stat: fs::Metadata| {
        stat.mode() & SET_USER != 0 && stat.uid() != own_process::effective_uid()
            || stat.mode() & SET_GROUP != 0 && stat.gid() != own_process::effective_gid()
    };
    if file.metadata().is_ok_and(changes_ids) {
        Err("it is set-user-ID or set-group-ID, so the loader preloads nothing; run a plain copy")
    } else {
        process_hazard(&binary).map_or(Ok(linking), Err)
    }
}

/// A mapping of a module's file.
pub(crate) fn file_mapping<'m>(mappings: &'m [Mapping], module: &LoadedModule) -> Option<&'m Mapping> {
    mappings
        .iter()
        .find(|mapping| (mapping.start..mapping.end).contains(&module.dynamic) && mapping.inode != 0)
}

/// For the function at `hook`, which the loader calls when it has changed the list of modules.
pub(crate) fn displace_loader_hook(
    loader: &Binary,
    outline: &Outline,
    survey: &Survey,
    hook: u64,
) -> Result<Displaced, &'static str> {
    let function = outline.functions.iter().find(|function| function.range.start == hook);
    survey.displace(loader, function.ok_or("the loader has no hook for debuggers")?.range.clone())
}

/// A process that was killed meanwhile is no trouble.
pub(crate) fn has_hung_up(error: &io::Error) -> bool {
    use io::ErrorKind::*;
    matches!(error.kind(), UnexpectedEof | BrokenPipe | ConnectionReset)
}

pub(crate) fn process_name(pid: Pid) -> String {
    procfs::stat(pid).map_or("a process".into(), |stat| stat.name)
}

/// A file that holds a runtime.
pub(crate) struct Preload {
    variable: &'static str,
    path: PathBuf,
    _held: Option<File>,
}

impl Preload {
    /// A lasting file is best: a descendant may start programs long after we have exited, and still preload it.
    pub fn install(&Runtime { code, variable }: &Runtime) -> io::Result<Self> {
        if let Some(path) = Self::install_in(&std::env::temp_dir(), code) {
            return Ok(Self { variable, path, _held: None });
        }
        let file = shared_memory::memory_file(c"whyslow-runtime", code.len() as u64)?;
        file.write_all_at(code, 0)?;
        Ok(Self { variable, path: shared_memory::path_of(&file).into(), _held: Some(file) })
    }

    fn install_in(temporary: &Path, code: &[u8]) -> Option<PathBuf> {
        // Whoever can rename a folder on the way can have their own code preloaded.
        let is_safe = |folder: &Path| {
            fs::symlink_metadata(folder).is_ok_and(|stat| {
                has_trusted_owner(&stat) && (stat.mode() & 0o022 == 0 || stat.mode() & STICKY != 0)
            })
        };
        let temporary = temporary.canonicalize().ok().filter(|real| real.ancestors().all(is_safe))?;
        let folder = &temporary.join(format!("whyslow-{}", own_process::effective_uid()));
        let _ = fs::DirBuilder::new().mode(0o755).create(folder);
        let is_ours_alone = |stat: &fs::Metadata| {
            stat.is_dir() && stat.uid() == own_process::effective_uid() && stat.mode() & 0o022 == 0
        };
        fs::symlink_metadata(folder).ok().filter(is_ours_alone)?;
        let mut hasher = rustc_hash::FxBuildHasher.build_hasher();
        hasher.write(code);
        let path = folder.join(format!("whyslow-runtime-{:016x}.so", hasher.finish()));
        if !fs::read(&path).is_ok_and(|bytes| bytes == code) {
            let temporary = path.with_extension(own_process::pid().to_string());
            let written = fs::write(&temporary, code)
                .and_then(|()| fs::set_permissions(&temporary, PermissionsExt::from_mode(0o644)));
            written
                .and_then(|()| fs::rename(&temporary, &path))
                .inspect_err(|_| _ = fs::remove_file(&temporary))
                .ok()?;
        }
        // The variable has no way to quote.
        let can_be_named = !path.as_os_str().as_bytes().iter().any(|byte| b" :$".contains(byte));
        (can_be_named && mapped_file::can_execute(&File::open(&path).ok()?)).then_some(path)
    }

    /// What has a program load the runtime, and call at `door`.
    pub fn variables(&self, door: &Door) -> [(&'static str, OsString); 2] {
        let mut list = std::env::var_os("LD_PRELOAD").unwrap_or_default();
        list.push(if list.is_empty() { "" } else { ":" });
        list.push(&self.path);
        let filters = procfs::status_field(own_process::pid(), "Seccomp_filters").unwrap_or_default();
        [("LD_PRELOAD", list), (self.variable, format!("{filters}:{}", door.address).into())]
    }
}

#[test]
fn the_runtime_is_not_kept_where_others_could_replace_it() {
    let temporary = tempfile::tempdir().unwrap();
    let private = temporary.path().join(format!("whyslow-{}", own_process::effective_uid()));
    let is_used = |mode: u32| {
        fs::set_permissions(&temporary, PermissionsExt::from_mode(mode)).unwrap();
        Preload::install_in(temporary.path(), b"code");
        fs::read_dir(&private).is_ok_and(|mut entries| entries.next().is_some())
    };
    assert!(!is_used(0o777));
    fs::create_dir(temporary.path().join("elsewhere")).unwrap();
    std::os::unix::fs::symlink("elsewhere", &private).unwrap();
    assert!(!is_used(0o1777));
    fs::remove_file(&private).unwrap();
    assert!(is_used(0o1777));
}
