//! Finds the programs that use ptrace themselves. A thread can have only one tracer, so we would be in their way.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::sync::{LazyLock, Mutex, PoisonError};

use memchr::memmem;
use rustc_hash::FxHashMap;
use whyslow_symbols::Binary;
use whyslow_sys::Pid;

/// A file's device, inode and time of change.
type Identity = (u64, u64, i64, i64);

static EXAMINED: LazyLock<Mutex<FxHashMap<Identity, bool>>> = LazyLock::new(Mutex::default);

/// This works from the moment of an exec on, when no library is loaded yet.
pub(super) fn uses_ptrace(pid: Pid) -> bool {
    let environment = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
    let mut preloads =
        environment.split(|byte| *byte == 0).filter_map(|entry| entry.strip_prefix(b"LD_PRELOAD="));
    if preloads.any(|list| [b"asan", b"lsan"].iter().any(|runtime| memmem::find(list, *runtime).is_some())) {
        return true;
    }
    let Ok(file) = File::open(format!("/proc/{pid}/exe")) else { return false };
    let Ok(identity) = file.metadata().map(|stat| (stat.dev(), stat.ino(), stat.ctime(), stat.ctime_nsec()))
    else {
        return false;
    };
    let mut examined = EXAMINED.lock().unwrap_or_else(PoisonError::into_inner);
    *examined
        .entry(identity)
        .or_insert_with(|| Binary::from_file(&file).is_some_and(|binary| is_tracer(&binary)))
}

/// LeakSanitizer traces the program's threads when it exits, and AddressSanitizer includes it.
fn is_tracer(executable: &Binary) -> bool {
    const SIGNS: [&str; 4] = ["ptrace", "__asan_init", "__hwasan_init", "__lsan_init"];
    // A runtime that is linked in starts from this section, which hardly any other program has.
    executable.imports().iter().any(|import| SIGNS.contains(&import.name))
        || executable.has_section(".preinit_array")
            && memmem::find(executable.data(), b"LeakSanitizer").is_some()
}
