//! The fields that compiled functions are found to touch are exactly those that their source names.

#![cfg(target_arch = "x86_64")]

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use object::{Object, ObjectSymbol};
use whyslow_symbols::{Binary, Resolver, SearchPath};

const PROGRAMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../testkit/programs");

/// `build` is a command that takes `-o` and then the source.
fn check(file: &str, build: &str) {
    let (folder, source) = (tempfile::tempdir().unwrap(), Path::new(PROGRAMS).join(file));
    let (program, words) = (folder.path().join("program"), Vec::from_iter(build.split(' ')));
    assert!(
        Command::new(words[0])
            .args(&words[1..])
            .arg("-o")
            .args([&program, &source])
            .status()
            .unwrap()
            .success()
    );
    let binary = Arc::new(Binary::open(&program).unwrap());
    let (elf, resolver) =
        (object::File::parse(binary.data()).unwrap(), Resolver::new(binary.clone(), &SearchPath::default()));
    let text = std::fs::read_to_string(source).unwrap();
    let expected = Vec::from_iter(text.lines().filter_map(|line| line.strip_prefix("// ")?.split_once(": ")));
    assert!(!expected.is_empty());
    for (function, fields) in expected {
        let symbol = elf.symbol_by_name(function).unwrap();
        let accessed = (symbol.address()..symbol.address() + symbol.size())
            .filter_map(|address| resolver.accessed(address, None));
        let found = BTreeSet::from_iter(
            accessed.filter_map(|data| Some(format!("{}::{}", data.type_name, data.field?.name))),
        );
        assert_eq!(found, fields.split(' ').map(String::from).collect(), "{function} by {build}");
    }
    if let Some((code, data)) = elf.symbol_by_name("use_global").zip(elf.symbol_by_name("totals")) {
        let seen = resolver.accessed(code.address(), Some(data.address() + 24)).unwrap();
        assert_eq!(
            (&*seen.variable, &*seen.field.unwrap().name),
            ("totals", "misses"),
            "a seen address decides"
        );
    }
}

#[test]
fn in_c() {
    ["cc -g -O0", "cc -g -O2", "cc -gdwarf-4 -O3", "cc -g -O2 -fno-pie -no-pie"]
        .iter()
        .for_each(|build| check("layouts.c", build));
}

#[test]
fn in_cpp() {
    ["g++ -g -O2", "g++ -g -O3 -gz"].iter().for_each(|build| check("layouts.cpp", build));
}

#[test]
fn in_rust() {
    check("layouts.rs", "rustc -g -O --edition 2024");
}

#[test]
#[ignore = "needs clang and Go"]
fn by_other_compilers() {
    check("layouts.c", "clang -g -O2");
    check("layouts.cpp", "clang++ -g -O2");
    check("layouts.go", "go build");
}
