//! A whole ELF file, through all that names, unwinds or patches its code.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::sync::Arc;

use whyslow_probes::{self as probes, Link, Probe, StaticImage, Survey};
use whyslow_symbols::unwind::{self, Code, CodeMap, Registers, SampledStack, StackCopy, UnwindTables};
use whyslow_symbols::{Binary, FrameTables, Locks, Outline, Resolver, SearchPath, Variables};

use crate::image::{Image, words};

const PROGRAMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../testkit/programs");
/// Options for a binary of a few pages.
pub const SMALL: &str = "-O2 -shared -fPIC -nostdlib -Wl,-z,noseparate-code,-z,norelro,-z,max-page-size=4096";
const MOST_BYTES: usize = 1 << 20;
const MOST_ADDRESSES: usize = 48;
const STACK: u64 = 0x7000_0000;
const BIAS: u64 = 0x5555_0000_0000;

/// A binary's bytes are never freed, so each input takes the place of the last in one mapped file.
pub fn parse(input: &[u8]) -> Option<Arc<Binary>> {
    thread_local!(static MAPPED: (File, &'static [u8]) = {
        let file = whyslow_sys::shared_memory::memory_file(c"binary", MOST_BYTES as u64).expect("memory");
        let bytes = whyslow_sys::mapped_file::map(&file).expect("memory");
        (file, bytes)
    });
    MAPPED.with(|(file, bytes)| {
        let bytes = bytes.get(..input.len())?;
        file.write_all_at(input, 0).expect("writing to memory");
        Binary::parse(bytes).map(Arc::new)
    })
}

struct Whole<'a>(&'a UnwindTables);

impl CodeMap for Whole<'_> {
    fn code_at(&self, _: u64) -> Option<Code<'_>> {
        Some(Code::Binary { tables: self.0, bias: 0 })
    }
}

pub fn read(input: &[u8]) {
    // This keeps its copy for good, so it gets few of the inputs.
    if crc32fast::hash(input).is_multiple_of(256) {
        Binary::from_loaded_image(input.into(), BIAS);
    }
    let Some(binary) = parse(input) else { return };
    let search = SearchPath::default();
    let outline = Outline::new(&binary, &search);
    let addresses = addresses(&binary, &outline);
    _ = (binary.build_id(), binary.exports(), binary.bound_symbols().count(), binary.symbol("main"));
    name(&binary, &search, &addresses);
    walk(&binary, &search, &addresses);
    _ = (probes::module_hazard(&binary), probes::process_hazard(&binary), probes::heap_functions(&binary));
    _ = (StaticImage::most_bytes(&binary), StaticImage::new(&binary, 0, 1 << 30));
    if !binary.is_go() {
        _ = patch(&binary, &outline);
    }
}

pub fn addresses(binary: &Binary, outline: &Outline) -> Vec<u64> {
    let ranges = outline.pieces.iter().cloned().chain(binary.code_sections());
    let spread = |range: std::ops::Range<u64>| {
        let step = range.end.saturating_sub(range.start) as usize / 6 + 1;
        range.step_by(step)
    };
    ranges.flat_map(spread).take(MOST_ADDRESSES).collect()
}

pub fn name(binary: &Arc<Binary>, search: &SearchPath, addresses: &[u64]) {
    let (resolver, variables) = (Resolver::new(binary.clone(), search), Variables::new(binary));
    let mut locks = Locks::new(&resolver);
    let data = Vec::from_iter(binary.exported_symbols().map(|(_, range)| range.start));
    for (index, &address) in addresses.iter().enumerate() {
        let frames = resolver.frames(address);
        assert!(!frames.is_empty(), "there is always the function as compiled");
        frames.iter().for_each(|frame| _ = frame.function.display("module"));
        for path in frames.iter().flat_map(|frame| &frame.file).map(|file| resolver.source_path(file)) {
            _ = (resolver.declarations(&path), resolver.verify_source(&path, b""));
        }
        _ = (resolver.producer(address), resolver.has_symbol(address, "main"), locks.sections_at(address));
        _ = resolver.accessed(address, data.get(index).copied());
        _ = resolver.symbol(address).map(|symbol| resolver.returned(symbol.range, |_| true));
        let page = address..address.saturating_add(4096);
        _ = (binary.occupies(address), binary.address_of_mapped_code(page.clone()), variables.name(page));
    }
}

pub fn walk(binary: &Arc<Binary>, search: &SearchPath, addresses: &[u64]) {
    let tables = UnwindTables::new(binary.clone(), search);
    _ = (tables.go_function_named("runtime.gopark"), FrameTables::new(binary).steps(6));
    // Records of a frame pointer and a return address.
    let records = (1..).zip(addresses).map(|(index, address)| [STACK + 16 * index, *address]);
    let stack = words(Vec::from_iter(records).as_flattened());
    for &address in addresses {
        let mut values = [STACK + 32; 33];
        (values[16], values[30], values[32]) = (address, addresses[0], address);
        let (registers, copy) =
            (Registers::all(binary.arch, &values), StackCopy { start: STACK, bytes: &stack });
        let mut stack = SampledStack { copy, registers, return_addresses: addresses };
        unwind::unwind(registers, &Whole(&tables), &mut stack, &mut Vec::new());
        _ = (tables.function_flows(address), tables.go_function_name(address));
    }
}

/// For a process that agrees to everything.
fn patch(binary: &Binary, outline: &Outline) -> io::Result<()> {
    let survey = Survey::new(binary, outline);
    let displace = |function: &whyslow_symbols::OutlinedFunction| {
        _ = (function.function_name(), survey.starts_like_a_function(function.range.start));
        probes::reads_return_address(binary, &survey.frames, function.range.clone());
        survey.displace(binary, function.range.clone()).ok()
    };
    let displaced = Vec::from_iter(outline.functions.iter().filter_map(displace));
    _ = probes::references(binary).count();

    let (ours, mut theirs) = UnixStream::pair()?;
    theirs.write_all(&words(&[&[1, 1, 1, 1, BIAS, BIAS][..], &[BIAS - (1 << 20); 32]].concat()))?;
    theirs.shutdown(std::net::Shutdown::Write)?;
    // Nobody reads the orders, so too many of them fail.
    ours.set_nonblocking(true)?;
    let (mut link, greeting) = Link::open(ours)?;
    link.describe(binary, greeting.modules[0])?;
    link.patch(binary, greeting.modules[0], |stubs| {
        survey.imports.keys().for_each(|slot| stubs.add_import(*slot, Probe::Untimed(0)));
        survey.sites.iter().for_each(|site| stubs.redirect(site));
        displaced.iter().for_each(|function| stubs.add_function(function, Probe::Timed(1)));
    })
    .map(drop)
}

pub fn seeds() -> Vec<Vec<u8>> {
    let folder = tempfile::tempdir().expect("a folder");
    let output = folder.path().join("seed");
    let build = |(compiler, options): (&str, &str)| {
        let words = SMALL.split(' ').chain(options.split(' '));
        let built = Command::new(compiler).current_dir(PROGRAMS).args(words).arg("-o").arg(&output).output();
        built.ok().filter(|built| built.status.success()).and_then(|_| fs::read(&output).ok())
    };
    // Those that this machine cannot build are left out.
    let builds = [
        ("cc", "-gdwarf-5 layouts.c"),
        ("cc", "-gdwarf-4 nested.c"),
        ("cc", "-g held_lock.c"),
        ("cc", "-s odd_frames.c"),
        ("cc", "-g1 -fno-asynchronous-unwind-tables odd_starts.c"),
        ("cc", "-fno-asynchronous-unwind-tables nested.c"),
        ("clang", "-gdwarf-5 layouts.c"),
        ("clang", "-g -fuse-ld=lld --target=aarch64-linux-gnu nested.c"),
    ];
    builds.into_iter().filter_map(build).chain([go(Image::new()).0.finish()]).collect()
}

/// Adds Go's tables of two functions, of which the first calls the second and has it inlined too. Returns where that starts.
pub fn go(mut image: Image) -> (Image, u64) {
    let halves = |halves: &[u32]| Vec::from_iter(halves.iter().flat_map(|half| half.to_le_bytes()));
    let mut code = [0x90; 64];
    code[6..11].copy_from_slice(&[0xe8, 21, 0, 0, 0]);
    let text = image.section(".text", &code);
    // The size of the frame, the file, the line and the inlined call, each as steps in the value and in the code.
    let programs = [&[0, 2, 4, 32, 28, 0][..], &[2, 32, 0], &[22, 16, 2, 16, 0], &[0, 16, 2, 16, 0]].concat();
    let record = |start: u32, name: u32, flags: u32| {
        halves(&[start, name, 0, 0, 1, 6, 9, 3, 0, 1, flags << 8 | 4 << 24, 0, 0, 14, !0, !0, !0, 0])
    };
    let functions = [halves(&[0, 20, 32, 92, 64]), record(0, 1, 0), record(32, 11, 2)].concat();
    let parts: [&[u8]; 5] = [b"\0main.main\0runtime.gopark\0", &[0; 4], b"a.go\0", &programs, &functions];
    let starts = parts.iter().scan(72, |end, part| Some(std::mem::replace(end, *end + part.len() as u64)));
    let header = words(&Vec::from_iter([0x0801_0000_ffff_fff1, 2, 1, text].into_iter().chain(starts)));
    let table = image.section(".gopclntab", &[header, parts.concat()].concat());
    let calls = image.add(&halves(&[0, 11, 4, 1]));
    image.record(&[(0, table), (8, table + 72), (8 * 22, text), (8 * 38, calls)]);
    (image, text + 32)
}

#[test]
fn the_seeds_have_lines() {
    let frames = |seed: &[u8], offset: u64| {
        let binary = parse(seed).unwrap();
        let start = binary.export("main").or(binary.code_sections().next()).unwrap().start;
        Vec::from_iter(
            Resolver::new(binary, &SearchPath::default())
                .frames(start + offset)
                .iter()
                .map(|frame| frame.line),
        )
    };
    let seeds = seeds();
    assert!(frames(&seeds[0], 0)[0] > 0);
    assert_eq!(frames(seeds.last().unwrap(), 20), [11, 10]);
}
