//! What the functions of well-known runtimes are for. The program's own names are never looked at.

use std::sync::LazyLock;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Allocates,
    /// A garbage collector does too.
    Frees,
    Copies,
    Locks,
    /// It waits for a condition, with its lock let go.
    Awaits,
    /// It waits for threads to end.
    Joins,
    /// It is where a thread waits while the runtime has no use for it.
    Idles,
}

const ALLOCATOR_MODULES: [&str; 4] = ["libjemalloc", "libtcmalloc", "libmimalloc", "libtbbmalloc"];
/// The patterns of each role, between commas. An allocator's functions that free say so in their names.
const FUNCTIONS: [(Role, &str); 7] = [
    (Role::Allocates, ALLOCATORS),
    (Role::Frees, COLLECTORS),
    (
        Role::Idles,
        "runtime.stopm,runtime.stoplockedm,runtime.sysmon,runtime.templateThread,runtime.findRunnable,runtime.findrunnable,[heap tracking]",
    ),
    (Role::Joins, "pthread_join,pthread_clockjoin*,sync.(*WaitGroup).Wait,std::thread::scoped::scope*"),
    (Role::Awaits, "pthread_cond_wait*,pthread_cond_timedwait*,pthread_cond_clockwait*,sync.(*Cond).Wait"),
    (Role::Copies, "memcpy*,memmove*,mempcpy*,memset*,bzero*,runtime.memmove*,runtime.memclr*,runtime.duff*"),
    (Role::Locks, LOCKS),
];
const ALLOCATORS: &str = "malloc,calloc,realloc,memalign,posix_memalign,aligned_alloc,free,cfree,\
    int_malloc,int_realloc,int_free*,malloc_consolidate,\
    operator new,operator new[],operator delete,operator delete[],\
    rust_alloc*,rust_dealloc*,rust_realloc*,rdl_*,alloc::alloc::*,je_*,rjem_*,mi_*,tc_*,tcmalloc::*,\
    runtime.mallocgc*,runtime.(*mheap).alloc*,PyObject_Malloc,PyObject_Realloc,PyObject_Free,pymalloc_*";
const COLLECTORS: &str = "runtime.gcBgMarkWorker*,runtime.gcDrain*,runtime.gcAssist*,runtime.bgsweep*,\
    runtime.bgscavenge*,runtime.wbBufFlush*,gc_collect_main";
const LOCKS: &str = "pthread_mutex_*,pthread_rwlock_*,lll_lock_*,mtx_*,parking_lot::raw_*,\
    sync.(*Mutex)*,sync.(*RWMutex)*,internal/sync.(*Mutex)*";

/// How the file names of runtimes begin, after any `lib`.
const RUNTIMES: [(&str, &str); 9] = [
    ("python", "Python"),
    ("pypy", "Python"),
    ("ruby", "Ruby"),
    ("perl", "Perl"),
    ("php", "PHP"),
    ("lua", "Lua"),
    ("node", "JavaScript"),
    ("jvm", "Java"),
    ("java", "Java"),
];

/// Whether the frames of Python, JavaScript or Java were read.
pub fn has_scripts(profile: &whyslow_profile::Profile) -> bool {
    profile.modules.iter().any(|module| module.language().is_some())
}

/// The language that a module runs.
pub fn runtime(module: &str) -> Option<&'static str> {
    let name = module.strip_prefix("lib").unwrap_or(module);
    let is_version = |rest: &str| !rest.starts_with(|next: char| next.is_alphabetic() || next == '_');
    RUNTIMES
        .iter()
        .find(|(start, _)| name.strip_prefix(start).is_some_and(is_version))
        .map(|(_, language)| *language)
}

/// A pattern is a whole name, or with a `*` its start.
pub fn is_listed(patterns: &[&str], name: &str) -> bool {
    // The first byte rules nearly all of them out.
    let mut likely = patterns.iter().filter(|pattern| pattern.as_bytes().first() == name.as_bytes().first());
    likely.any(|pattern| pattern.strip_suffix('*').map_or(name == *pattern, |start| name.starts_with(start)))
}

pub fn is_allocator(module_name: &str) -> bool {
    ALLOCATOR_MODULES.iter().any(|start| module_name.starts_with(start))
}

/// The C library has many spellings for each function.
pub fn bare_name(name: &str) -> &str {
    let prefixes = ["<", "__rustc::", "__GI_", "_", "libc_"];
    let name = prefixes.iter().fold(name, |name, prefix| name.trim_start_matches(prefix));
    name.split('@').next().unwrap_or_default()
}

pub fn role(name: &str) -> Option<Role> {
    static PATTERNS: LazyLock<[(Role, Vec<&str>); 7]> =
        LazyLock::new(|| FUNCTIONS.map(|(role, list)| (role, list.split(',').collect())));
    let name = bare_name(name);
    let is_rust_lock =
        name.starts_with("std::") && (name.contains("::mutex::") || name.contains("::rwlock::"));
    let frees = || ["free", "Free", "dealloc", "delete"].iter().any(|word| name.contains(word));
    match PATTERNS.iter().find(|(_, patterns)| is_listed(patterns, name)) {
        Some((Role::Allocates, _)) if frees() => Some(Role::Frees),
        Some((role, _)) => Some(*role),
        None if name.contains("Condvar") && name.contains("::wait") => Some(Role::Awaits),
        None => is_rust_lock.then_some(Role::Locks),
    }
}

#[test]
fn runtimes_are_known_by_all_their_spellings() {
    for name in ["malloc", "__GI___libc_calloc", "operator new", "__rustc::__rust_alloc", "malloc@plt"] {
        assert_eq!(role(name), Some(Role::Allocates), "{name}");
    }
    for name in [
        "__GI___libc_free",
        "__rustc::__rust_dealloc",
        "mi_free",
        "_PyObject_Free",
        "runtime.gcBgMarkWorker.func2",
    ] {
        assert_eq!(role(name), Some(Role::Frees), "{name}");
    }
    assert_eq!(role("__memmove_avx_unaligned_erms"), Some(Role::Copies));
    assert_eq!(role("___pthread_mutex_lock"), Some(Role::Locks));
    assert_eq!(role("freeaddrinfo"), None);
}

#[test]
fn a_runtime_is_known_by_its_file() {
    let names = ["python3.11", "libpython3.12.so.1.0", "libjvm.so", "node_exporter", "perlin"];
    assert_eq!(names.map(runtime), [Some("Python"), Some("Python"), Some("Java"), None, None]);
}
