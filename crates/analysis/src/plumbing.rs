//! Knows the runtime functions that only pass control on, and that a reader of stacks would rather not see.

const NAMES: [&str; 14] = [
    "_start",
    "start_thread",
    "clone",
    "clone3",
    "__clone",
    "__clone3",
    "__GI___clone",
    "__GI___clone3",
    "thread_start",
    "execute_native_thread_routine",
    "gomp_thread_start",
    "runtime.main",
    "runtime.goexit",
    "runtime.systemstack",
];
const NAME_PREFIXES: [&str; 40] = [
    "__libc_start_",
    "__rust_try",
    "core::iter::",
    "core::slice::iter::",
    "core::ops::function::",
    "core::future::",
    "core::panic::unwind_safe::",
    "core::pin::",
    "std::rt::",
    "std::panic::",
    "std::panicking::try",
    "std::panicking::catch_unwind",
    "std::sys::backtrace::",
    "std::sys_common::backtrace::",
    "std::thread::Builder::",
    "std::thread::lifecycle::",
    "std::thread::local::",
    "std::thread::scoped::",
    "rayon::iter::",
    "rayon_core::",
    "crossbeam_utils::thread::",
    "tokio::runtime::",
    "tokio::task::",
    "tokio::loom::",
    "futures_util::",
    "futures_executor::",
    "async_executor::",
    "async_task::",
    "std::__invoke",
    "std::invoke<",
    "std::_Function_handler<",
    "std::function<",
    "std::thread::_Invoker<",
    "std::thread::_State_impl<",
    "std::__future_base::",
    "std::for_each<",
    "boost::asio::detail::",
    "tbb::detail::",
    "GOMP_parallel",
    "__kmp_invoke",
];
/// An inlined function's name may lack its path, and then its file tells.
const FILES: [&str; 9] = [
    "/library/core/src/iter/",
    "/library/core/src/slice/iter",
    "/library/core/src/ops/function.rs",
    "/library/core/src/panic/unwind_safe.rs",
    "/library/std/src/panicking.rs",
    "/library/std/src/rt.rs",
    "/bits/invoke.h",
    "/bits/std_function.h",
    "/bits/std_thread.h",
];

pub(crate) fn is_plumbing(name: &str, file: Option<&str>) -> bool {
    // In `<Type as Trait>::method` it is the type that says whose code it is.
    let path = name.trim_start_matches(['<', '&']).trim_start_matches("mut ");
    let is_boxed_call = path.starts_with("alloc::boxed::Box<") && name.contains(" as core::ops::function::");
    NAMES.contains(&name)
        || NAME_PREFIXES.iter().any(|prefix| path.starts_with(prefix))
        || is_boxed_call
        || path.starts_with("std::sys::") && name.ends_with("::thread_start")
        || file.is_some_and(|file| FILES.iter().any(|part| file.contains(part)))
}

#[test]
fn a_users_iterator_is_no_plumbing() {
    let adapter = "<core::iter::adapters::map::Map<I,F> as core::iter::traits::iterator::Iterator>::fold";
    for name in [adapter, "tokio::runtime::task::raw::poll", "__libc_start_call_main", "start_thread"] {
        assert!(is_plumbing(name, None), "{name}");
    }
    for name in ["<app::Rows as core::iter::traits::iterator::Iterator>::next", "clone_tree", "main"] {
        assert!(!is_plumbing(name, Some("/src/app.rs")), "{name}");
    }
    assert!(is_plumbing("fold<u8>", Some("/rustc/1/library/core/src/iter/traits/iterator.rs")));
}
