//! What the functions of well-known runtimes are for. The program's own names are never looked at.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Allocates,
    /// A garbage collector does too.
    Frees,
    Copies,
    Locks,
    /// It is where a thread waits while the runtime has no use for it.
    Idles,
}

const ALLOCATORS: [&str; 9] = [
    "malloc",
    "calloc",
    "realloc",
    "memalign",
    "posix_memalign",
    "aligned_alloc",
    "operator new",
    "operator new[]",
    "runtime.mallocgc",
];
const ALLOCATOR_PREFIXES: [&str; 8] =
    ["rust_alloc", "rust_dealloc", "rust_realloc", "rdl_", "je_", "mi_", "tc_", "runtime.(*mheap).alloc"];
const FREEING: [&str; 4] = ["free", "cfree", "operator delete", "operator delete[]"];
const COLLECTOR_PREFIXES: [&str; 5] = [
    "runtime.gcBgMarkWorker",
    "runtime.gcAssistAlloc",
    "runtime.bgsweep",
    "runtime.bgscavenge",
    "runtime.wbBufFlush",
];
const IDLING: [&str; 4] =
    ["runtime.stopm", "runtime.stoplockedm", "runtime.sysmon", "runtime.templateThread"];
const COPY_PREFIXES: [&str; 8] =
    ["memcpy", "memmove", "mempcpy", "memset", "bzero", "runtime.memmove", "runtime.memclr", "runtime.duff"];
const LOCK_PREFIXES: [&str; 8] = [
    "pthread_mutex_",
    "pthread_rwlock_",
    "lll_lock_",
    "mtx_",
    "sync.(*Mutex)",
    "sync.(*RWMutex)",
    "internal/sync.(*Mutex)",
    "parking_lot::raw_",
];

pub fn role(name: &str) -> Option<Role> {
    // The C library has many spellings for each function.
    let name = ["__rustc::", "__GI_", "_", "libc_"]
        .iter()
        .fold(name, |name, prefix| name.trim_start_matches(prefix));
    let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
    let is_rust_lock =
        name.starts_with("std::") && (name.contains("::mutex::") || name.contains("::rwlock::"));
    match name.split('@').next().unwrap_or_default() {
        bare if FREEING.contains(&bare) || starts(&COLLECTOR_PREFIXES) => Some(Role::Frees),
        _ if starts(&ALLOCATOR_PREFIXES) && (name.contains("free") || name.contains("dealloc")) => {
            Some(Role::Frees)
        }
        bare if ALLOCATORS.contains(&bare) || starts(&ALLOCATOR_PREFIXES) => Some(Role::Allocates),
        bare if IDLING.contains(&bare) => Some(Role::Idles),
        _ if starts(&COPY_PREFIXES) => Some(Role::Copies),
        _ if starts(&LOCK_PREFIXES) || is_rust_lock => Some(Role::Locks),
        _ => None,
    }
}

#[test]
fn runtimes_are_known_by_all_their_spellings() {
    for name in ["malloc", "__GI___libc_calloc", "operator new", "__rustc::__rust_alloc", "malloc@plt"] {
        assert_eq!(role(name), Some(Role::Allocates), "{name}");
    }
    for name in ["__GI___libc_free", "__rustc::__rust_dealloc", "mi_free", "runtime.gcBgMarkWorker.func2"] {
        assert_eq!(role(name), Some(Role::Frees), "{name}");
    }
    assert_eq!(role("__memmove_avx_unaligned_erms"), Some(Role::Copies));
    assert_eq!(role("___pthread_mutex_lock"), Some(Role::Locks));
    assert_eq!(role("freeaddrinfo"), None);
}
