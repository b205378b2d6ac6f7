//! Names, lines and inlined frames against llvm-symbolizer's.

use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use serde_json::Value;
use whyslow_symbols::{Binary, FunctionName, Outline, Resolver, SearchPath, SourceFrame};
use whyslow_sys::foreign_file::Author;
use whyslow_testkit::{Workshop, quoted};

use crate::scoreboard::{Scoreboard, at_least, percent};

const ADDRESSES: u64 = 10_000;

/// The debug files are in `debug_folder`, which is laid out like /usr/lib/debug.
pub fn run(shop: &Workshop, debug_folder: &str, binaries: &[String], board: &mut Scoreboard) {
    let absolute = |path: &str| std::path::absolute(path).expect("a path");
    for path in binaries.iter().map(|path| absolute(path)) {
        let binary = Arc::new(Binary::open(&path).expect("a 64-bit binary"));
        let author = Author::of(&path.metadata().expect("a file"));
        let search = SearchPath {
            binary_path: path.clone(),
            root: None,
            author,
            debug_folders: vec![absolute(debug_folder)],
        };
        let addresses = spread_addresses(&Outline::new(&binary, &search));
        let list: Vec<_> = addresses.iter().map(|address| format!("{address:#x}\n")).collect();
        std::fs::write(shop.path("addresses"), list.concat()).expect("a writable folder");
        // It reads symbols only from the file that it is given.
        let object = search.debug_file(&binary).map_or(path.clone(), |(_, path)| path);
        let answers = shop.shell(&format!(
            "llvm-symbolizer --output-style=JSON --no-demangle --debug-file-directory={} --obj={} < addresses",
            quoted(&search.debug_folders[0]),
            quoted(&object)
        ));
        let (resolver, shown) = (Resolver::new(binary, &search), std::cell::Cell::new(0));
        let nameless = std::cell::Cell::new(0);
        let agrees = |(address, answer): (&u64, &str)| {
            let (ours, answer) =
                (resolver.frames(*address), serde_json::from_str::<Value>(answer).expect("JSON"));
            let theirs = answer["Symbol"].as_array().map_or(&[][..], Vec::as_slice);
            nameless
                .update(|count| count + u32::from(theirs.iter().any(|frame| frame["FunctionName"] == "")));
            let is_same = is_same(&ours, theirs, *address, &resolver);
            if !is_same && shown.replace(shown.get() + 1) < 2 {
                let brief = |frame: &Value| {
                    format!("{} {}:{}", frame["FunctionName"], frame["FileName"], frame["Line"])
                };
                println!(
                    "     {address:#x}: {ours:?}\n     against {:?}",
                    Vec::from_iter(theirs.iter().map(brief))
                );
            }
            is_same
        };
        let share = if resolver.has_debug_info() {
            percent(addresses.iter().zip(answers.lines()), agrees)
        } else {
            f64::NAN
        };
        board.check(
            &format!(
                "{}: % that agree; {} have a nameless frame",
                path.file_name().unwrap_or_default().display(),
                nameless.get()
            ),
            &[share],
            at_least(99.9),
        );
    }
}

/// Evenly over the bytes of all functions.
fn spread_addresses(outline: &Outline) -> Vec<u64> {
    let ranges = || outline.functions.iter().map(|function| function.range.clone());
    let step = ranges().map(|range| range.end - range.start).sum::<u64>() / ADDRESSES;
    ranges().flatten().step_by(step.max(1) as usize).take(ADDRESSES as usize).collect()
}

fn is_same(ours: &[SourceFrame], theirs: &[Value], address: u64, resolver: &Resolver) -> bool {
    let plain = |path: &str| {
        Path::new(path).components().filter(|part| *part != Component::CurDir).collect::<PathBuf>()
    };
    let has_same_place = |(ours, theirs): (&SourceFrame, &Value)| {
        // With DWARF 5 it joins a relative folder of compilation to itself.
        let is_file = |file: &str| plain(file).ends_with(plain(ours.file.as_deref().unwrap_or_default()));
        theirs["Line"] == ours.line && (ours.line == 0 || theirs["FileName"].as_str().is_some_and(is_file))
    };
    let name = |frame: &Value| frame["FunctionName"].as_str().unwrap_or_default().to_owned();
    let ([inlined @ .., outer], [their_inlined @ .., their_outer]) = (ours, theirs) else { return false };
    // It has no name for what dwz has moved to a shared file. Only the lines of such a frame can be compared.
    let has_same_name = |ours: &SourceFrame, theirs: &Value| {
        name(theirs).is_empty() || ours.function.display("") == FunctionName::plain(&name(theirs)).display("")
    };
    // Either may choose any of a function's symbols.
    (has_same_name(outer, their_outer) || resolver.has_symbol(address, &name(their_outer)))
        && ours.len() == theirs.len()
        && ours.iter().zip(theirs).all(has_same_place)
        && inlined.iter().zip(their_inlined).all(|(ours, theirs)| has_same_name(ours, theirs))
}
