//! The program that libFuzzer drives. `run` builds and starts it.
//!
//! A panic does not end the run: its first input is saved under the name of its place in the code, and the search goes on.
#![no_main]

use std::path::PathBuf;
use std::sync::{LazyLock, Mutex};
use std::{env, fs, panic};

use libfuzzer_sys::{Corpus, fuzz_target};
use whyslow_fuzz::Target;

/// Named after the target, with `corpus` and `finds` in it.
static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| env::var_os("FUZZ_FOLDER").expect("FUZZ_FOLDER").into());
static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    FOLDER.file_name().and_then(|name| Target::named(name.to_str()?)).expect("a target's name")
});
static INPUT: Mutex<Vec<u8>> = Mutex::new(Vec::new());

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

fuzz_target!(init: start(), |input: &[u8]| -> Corpus {
    input.clone_into(&mut INPUT.lock().expect("the input"));
    panic::catch_unwind(|| (TARGET.run)(input)).map_or(Corpus::Reject, |()| Corpus::Keep)
});
