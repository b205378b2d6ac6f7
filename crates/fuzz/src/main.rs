//! The program that libFuzzer drives. `run` builds and starts it.
//!
//! A panic does not end the run: its first input is saved under the name of its place in the code, and the search goes on.
#![no_main]

use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{LazyLock, Mutex};
use std::{env, fs, panic};

use libfuzzer_sys::{Corpus, fuzz_target};
use whyslow_fuzz::{Target, debug_files};
use whyslow_sys::{own_process, procfs};

/// Named after the target, with `corpus` and `finds` in it.
static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| env::var_os("FUZZ_FOLDER").expect("FUZZ_FOLDER").into());
static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    FOLDER.file_name().and_then(|name| Target::named(name.to_str()?)).expect("a target's name")
});
static INPUT: Mutex<Vec<u8>> = Mutex::new(Vec::new());
static RUNS: AtomicUsize = AtomicUsize::new(0);

fn start() {
    for (number, seed) in (TARGET.seeds)().into_iter().enumerate() {
        fs::write(FOLDER.join(format!("corpus/seed-{number}")), seed).expect("a writable corpus");
    }
    panic::set_hook(Box::new(|panic| {
        let place = panic.location().map(|place| format!("{}-{}", place.file(), place.line()));
        let path = FOLDER.join("finds").join(place.unwrap_or_default().replace('/', "-"));
        if !path.exists() {
            eprintln!("FOUND {panic}\n{}", std::backtrace::Backtrace::capture());
            fs::write(path, &*INPUT.lock().expect("the input")).expect("a writable folder");
        }
    }));
}

/// whyslow never unmaps a binary, and a process may have only 65,530 mappings.
fn unmap_debug_files() {
    for mapping in procfs::mappings(own_process::pid()).expect("our own mappings") {
        if mapping.path.to_string_lossy().contains(debug_files::FOLDER_PREFIX) {
            // SAFETY: only the binaries of earlier inputs pointed into it, and each was dropped with its input.
            unsafe { libc::munmap(mapping.start as *mut _, (mapping.end - mapping.start) as usize) };
        }
    }
}

fuzz_target!(init: start(), |input: &[u8]| -> Corpus {
    if RUNS.fetch_add(1, Ordering::Relaxed).is_multiple_of(4096) {
        unmap_debug_files();
    }
    input.clone_into(&mut INPUT.lock().expect("the input"));
    panic::catch_unwind(|| (TARGET.run)(input)).map_or(Corpus::Reject, |()| Corpus::Keep)
});
