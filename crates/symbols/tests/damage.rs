//! Real binaries with random damage are read without a panic, a hang or a large allocation.
//!
//! The seed is fixed. `PROPTEST_CASES` asks for a longer run.

use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::process::Command;
use std::sync::Arc;

use object::{Object, ObjectSection, ObjectSymbol};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use whyslow_symbols::unwind::{self, Code, CodeMap, Registers, StackCopy, UnwindTables};
use whyslow_symbols::{Binary, FrameTables, Outline, Resolver, SearchPath, Variables};

const PROGRAMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../testkit/programs");
const MOST_ADDRESSES: usize = 40;
const STACK: u64 = 0x7000_0000;

#[derive(Clone, Debug)]
struct Damage {
    part: Index,
    place: Index,
    /// Headers decide the most.
    is_near_start: bool,
    bytes: Vec<u8>,
}

fn damage() -> impl Strategy<Value = Damage> {
    let extremes = prop::sample::select(vec![
        0,
        1,
        0x7f,
        0x80,
        0x7fff_ffff,
        1 << 31,
        1 << 40,
        1 << 63,
        u64::MAX - 7,
        u64::MAX,
    ]);
    let number = (prop_oneof![extremes, any::<u64>()], 0..4usize);
    let bytes = number.prop_map(|(number, width)| number.to_le_bytes()[..1 << width].to_vec());
    (any::<Index>(), any::<Index>(), any::<bool>(), bytes)
        .prop_map(|(part, place, is_near_start, bytes)| Damage { part, place, is_near_start, bytes })
}

struct Whole<'a>(&'a UnwindTables);

impl CodeMap for Whole<'_> {
    fn code_at(&self, _: u64) -> Option<Code<'_>> {
        Some(Code::Binary { tables: self.0, bias: 0 })
    }
}

/// Asks everything that a recording asks. Returns how many of `addresses` have a line.
fn read(binary: Binary, addresses: &[u64]) -> usize {
    let (binary, search) = (Arc::new(binary), SearchPath::default());
    let (resolver, tables) =
        (Resolver::new(binary.clone(), &search), UnwindTables::new(binary.clone(), &search));
    let (variables, frame_tables) = (Variables::new(&binary), FrameTables::new(&binary));
    let outline = Outline::new(&binary, &search);
    if !binary.is_go() {
        let survey = whyslow_probes::Survey::new(&binary, &outline);
        for function in &outline.functions {
            _ = survey.displace(&binary, function.range.clone());
            whyslow_probes::reads_return_address(&binary, &survey.frames, function.range.clone());
        }
    }
    _ = (
        binary.build_id(),
        binary.imports(),
        binary.exports(),
        binary.interpreter(),
        binary.has_text_relocations(),
    );
    _ = (whyslow_probes::StaticImage::new(&binary, 0, 1 << 30).is_some(), binary.is_executable());
    let stack: Vec<u8> =
        addresses.iter().cycle().take(64).flat_map(|address| address.to_le_bytes()).collect();
    let mut with_lines = 0;
    for &address in addresses {
        let mut values = [STACK + 64; 33];
        (values[16], values[32]) = (address, address);
        let (registers, mut stack) =
            (Registers::all(binary.arch, &values), StackCopy { start: STACK, bytes: &stack });
        unwind::unwind(registers, &Whole(&tables), &mut stack, &mut Vec::new());
        _ = (
            tables.function_flows(address),
            frame_tables.return_slots(address),
            variables.name(address..address + 1),
        );
        _ = binary.address_of_mapped_code(address..address + 4096);
        _ = resolver.accessed(address, Some(address + 0x3000));
        let frames = resolver.frames(address);
        assert!(!frames.is_empty(), "there is always the function as compiled");
        frames.iter().for_each(|frame| _ = frame.function.display("module"));
        frames.iter().flat_map(|frame| &frame.file).for_each(|file| _ = resolver.declarations(file.as_ref()));
        with_lines += usize::from(frames[0].line > 0);
    }
    with_lines
}

/// The headers, the section table, and the sections whose names have one of `names` in them.
fn parts(bytes: &[u8], names: &[&str]) -> Vec<Range<usize>> {
    let file = object::File::parse(bytes).unwrap();
    let table = u64::from_le_bytes(bytes[0x28..0x30].try_into().unwrap()) as usize;
    let chosen =
        file.sections().filter(|section| names.iter().any(|name| section.name().unwrap().contains(name)));
    let ranges = chosen.filter_map(|section| section.file_range()).filter(|(_, size)| *size > 0);
    let headers = [0..0x400, table..table + 64 * file.sections().count()];
    ranges.map(|(start, size)| start as usize..(start + size) as usize).chain(headers).collect()
}

/// `script` makes `program`, and with it `whole` if that has lost its symbols.
fn check(tool: &str, script: &str, sections: &[&str], cases: u32) {
    let folder = tempfile::tempdir().unwrap();
    let run = |script: &str| {
        Command::new("sh")
            .args(["-ec", script])
            .current_dir(&folder)
            .env("PROGRAMS", PROGRAMS)
            .output()
            .unwrap()
    };
    if !run(tool).status.success() {
        return whyslow_testkit::skip(&format!("`{tool}` fails"));
    }
    let built = run(script);
    assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
    let path = folder.path().join("program");
    let original = fs::read(&path).unwrap();
    let whole = fs::read(folder.path().join("whole")).unwrap_or_else(|_| original.clone());
    let symbols = object::File::parse(&whole[..]).unwrap();
    let functions = symbols.symbols().filter(|symbol| symbol.kind() == object::SymbolKind::Text);
    let all: Vec<_> =
        functions.flat_map(|symbol| [0, symbol.size() / 2].map(|offset| symbol.address() + offset)).collect();
    let addresses: Vec<_> = all.iter().copied().step_by(all.len() / MOST_ADDRESSES + 1).collect();
    assert!(read(Binary::open(&path).unwrap(), &addresses) > 0, "the undamaged binary has lines");

    let (file, parts) = (File::options().write(true).open(&path).unwrap(), parts(&original, sections));
    let cases = if std::env::var_os("PROPTEST_CASES").is_some() { Config::default().cases } else { cases };
    let config =
        Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let result = TestRunner::new(config).run(&prop::collection::vec(damage(), 1..8), |damages| {
        let mut bytes = original.clone();
        for Damage { part, place, is_near_start, bytes: new } in damages {
            let part = part.get(&parts);
            let offset = place.index(part.len().min(if is_near_start { 80 } else { usize::MAX }));
            let start = (part.start + offset / new.len() * new.len()).min(bytes.len() - new.len());
            bytes[start..][..new.len()].copy_from_slice(&new);
        }
        // A binary's bytes are never freed, so they had better be a file's.
        file.write_all_at(&bytes, 0).unwrap();
        whyslow_testkit::capped(|| Binary::open(&path).map(|binary| read(binary, &addresses)));
        Ok(())
    });
    result.unwrap();
}

#[test]
fn elf_and_dwarf() {
    for version in [4, 5] {
        check(
            "cc --version",
            &format!("cc -O2 -gdwarf-{version} $PROGRAMS/nested.c -o program"),
            &[""],
            1000,
        );
    }
}

#[test]
fn unwind_tables() {
    check("cc --version", "cc -O2 -g -pthread $PROGRAMS/odd_frames.c -o program", &["eh_frame", "plt"], 1000);
    let script = "cc -O2 -g -fno-asynchronous-unwind-tables $PROGRAMS/nested.c -o program";
    check("cc --version", script, &["debug_frame"], 300);
}

#[test]
fn code_with_no_unwind_tables() {
    let script = "cc -O2 -g -fno-asynchronous-unwind-tables $PROGRAMS/nested.c -o whole; objcopy -R .debug_frame whole program";
    check("cc --version", script, &[".text"], 300);
}

#[test]
fn compressed_sections() {
    for format in ["zlib", "zlib-gnu", "zstd"] {
        let compress = format!("objcopy --compress-debug-sections={format}");
        let script = format!("cc -O2 -g $PROGRAMS/nested.c -o whole; {compress} whole program");
        check(&format!("{compress} /bin/sh copy"), &script, &["debug_"], 300);
    }
}

#[test]
fn symbols_in_xz() {
    let script = "cc -O2 -g $PROGRAMS/nested.c -o whole; objcopy --only-keep-debug whole mini; xz -0 mini
        objcopy --add-section .gnu_debugdata=mini.xz whole program";
    check("xz --version", script, &["debugdata"], 300);
}

#[test]
fn go_tables() {
    check(
        "go version",
        "go build -o whole $PROGRAMS/nested.go; strip whole -o program",
        &["pclntab", "noptrdata", "go.module"],
        300,
    );
}
