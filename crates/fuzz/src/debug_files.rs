//! A binary with the files that hold its debug information. The input is their contents, with `DIVIDER` between them.

use std::fs;
use std::process::Command;
use std::sync::Arc;

use memchr::memmem;
use tempfile::TempDir;
use whyslow_symbols::{Binary, Outline, SearchPath};

use crate::binary;

const FILES: [&str; 5] = ["app", "app.debug", "shared.debug", "app.dwo", "app.dwp"];
const DIVIDER: &[u8] = b"\n-next-\n";
pub const FOLDER_PREFIX: &str = "whyslow-debug-files";

fn unpack(input: &[u8]) -> Option<(Arc<Binary>, SearchPath)> {
    thread_local!(static FOLDER: TempDir = TempDir::with_prefix(FOLDER_PREFIX).expect("a folder"));
    let paths = FOLDER.with(|folder| FILES.map(|name| folder.path().join(name)));
    let mut rest = input;
    for path in &paths {
        let (content, next) = rest.split_at(memmem::find(rest, DIVIDER).unwrap_or(rest.len()));
        fs::write(path, content).expect("a writable folder");
        rest = next.strip_prefix(DIVIDER).unwrap_or_default();
    }
    let [binary_path, ..] = paths;
    Some((Arc::new(Binary::open(&binary_path)?), SearchPath { binary_path, ..SearchPath::default() }))
}

pub fn read(input: &[u8]) {
    let Some((binary, search)) = unpack(input) else { return };
    let addresses = binary::addresses(&binary, &Outline::new(&binary, &search));
    binary::name(&binary, &search, &addresses);
    binary::walk(&binary, &search, &addresses);
}

const SOURCES: [(&str, &str); 3] = [
    (
        "a.c",
        "struct node { struct node *next; long value; union { char tag; float weight; }; } first;
        static inline long value(struct node *node) { return node->next->value + node->tag; }
        __attribute__((noipa)) static long one(struct node *node) { return value(node) * 3; }
        __attribute__((noipa)) static long twin(struct node *node) { return value(node) * 3; }
        int main(void) { return one(&first) + twin(first.next); }",
    ),
    ("omp.c", "int sum;\nint main(void) {\n#pragma omp parallel\nsum++;\n}"),
    (
        "a.f90",
        "module grid\ncontains\nsubroutine relax(x)\nx = x / 3\nend\nend\nsubroutine step(x)\nx = 2\nend",
    ),
];

/// What makes each seed, and the name of a function that it gives.
const RECIPES: [(&str, &str); 13] = [
    (
        "cc $SMALL -gdwarf-5 -gsplit-dwarf -fdebug-types-section -c a.c -o app.o; cc $SMALL app.o -o app",
        "value",
    ),
    ("cc $SMALL -gdwarf-4 -gsplit-dwarf -c a.c; cc $SMALL a.o -o app; dwp a.dwo -o app.dwp", "value"),
    ("cc $SMALL -g a.c -o app; apart", "value"),
    ("cc $SMALL -g a.c -o app -Wl,--build-id=none; apart", "value"),
    ("cc $SMALL -g a.c -o app; cp app other; dwz -m shared.debug app other; apart", "value"),
    ("cc $SMALL -g a.c -o app; cp app other; dwz -5 -m shared.debug app other", "value"),
    ("cc $SMALL -g a.c -o app; objcopy --compress-debug-sections=zlib app", "value"),
    ("cc $SMALL -g a.c -o app; objcopy --compress-debug-sections=zlib-gnu app", "value"),
    ("cc $SMALL -g a.c -o app; objcopy --compress-debug-sections=zstd app", "value"),
    ("cc $SMALL a.c -o app; xz -k0 app; objcopy -S --add-section .gnu_debugdata=app.xz app", "twin"),
    (
        "cc -O2 -g -shared -fPIC -nostdlib a.c -o app -ffunction-sections -fuse-ld=gold -Wl,--icf=all",
        "same code",
    ),
    ("cc $SMALL -g -fopenmp omp.c -o app", "OpenMP omp.c:3"),
    ("gfortran $SMALL -g a.f90 -o app", "grid::relax"),
];

/// `None` if this machine lacks the tools.
fn build(recipe: &str) -> Option<Vec<u8>> {
    const APART: &str =
        "apart() { objcopy --only-keep-debug app app.debug; objcopy -S --add-gnu-debuglink=app.debug app; }";
    let folder = TempDir::new().expect("a folder");
    SOURCES.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).expect("a source file"));
    let mut shell = Command::new("sh");
    shell.args(["-ec", &format!("{APART}; {recipe}")]).current_dir(&folder).env("SMALL", binary::SMALL);
    shell.output().ok().filter(|built| built.status.success())?;
    Some(FILES.map(|name| fs::read(folder.path().join(name)).unwrap_or_default()).join(DIVIDER))
}

pub fn seeds() -> Vec<Vec<u8>> {
    RECIPES.iter().filter_map(|(recipe, _)| build(recipe)).collect()
}

#[test]
fn each_seed_reaches_its_kind_of_debug_information() {
    for (recipe, expected) in RECIPES {
        let Some(seed) = build(recipe) else {
            whyslow_testkit::skip(&format!("`{recipe}` fails"));
            continue;
        };
        let (binary, search) = unpack(&seed).unwrap();
        let resolver = whyslow_symbols::Resolver::new(binary.clone(), &search);
        let frames = binary.code_sections().flatten().flat_map(|address| resolver.frames(address));
        let names = std::collections::BTreeSet::from_iter(frames.map(|frame| frame.function.display("app")));
        assert!(names.iter().any(|name| name.contains(expected)), "{recipe}: {names:?}");
    }
}
