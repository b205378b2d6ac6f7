//! Other languages, compilers and linkers. Only the Rust test runs without further packages.

use whyslow_testkit::Access;

use crate::stacks::check_path;
use crate::symbols::check_nested;
use crate::workshop;

#[test]
fn rust_with_threads_and_inlining() {
    let shop = workshop();
    shop.shell("rustc -O -g --edition 2024 workers.rs");
    let run = shop.record(Access::Own, "./workers");
    check_path(&run, &["workers::scramble", "workers::generate", "workers::work"], "Rust");
    assert!(
        run.function("workers::generate")["hottest_line"]["file"].as_str().unwrap().ends_with("workers.rs")
    );
}

#[test]
#[ignore = "needs g++ and clang++: run `cargo xtask toolchains`"]
fn cpp_names_are_demangled_and_shortened() {
    let shop = workshop();
    for compiler in ["g++", "clang++"] {
        shop.shell(&format!("{compiler} -O2 -g templates.cpp -o templates"));
        let run = shop.record(Access::Own, "./templates");
        let name = run.list("functions")[0]["name"].as_str().unwrap();
        assert!(name.starts_with("store::Table<std::map<") && name.len() > 200, "{name}");
        check_path(&run, &["store::mix", name, "main"], compiler);
        assert!(
            shop.text("report").contains("…> >::probe") || shop.text("report").contains("Table<…>::probe")
        );
    }
}

#[test]
#[ignore = "needs clang, lld and llvm-dwp: run `cargo xtask toolchains`"]
fn clang_lld_and_dwarf_packages() {
    let shop = workshop();
    for build in [
        "clang",
        "clang -fuse-ld=lld",
        "clang -fuse-ld=lld -static",
        "clang -fuse-ld=lld -flto -no-pie",
        "cc -fuse-ld=lld -static-pie",
    ] {
        shop.shell(&format!("{build} -O2 -g nested.c -o nested"));
        check_nested(&shop.record(Access::Own, "./nested"), build);
    }
    shop.shell("clang -O2 -g -gsplit-dwarf -c nested.c; clang nested.o -o nested; llvm-dwp -e nested -o nested.dwp; rm nested.dwo");
    check_nested(&shop.record(Access::Own, "./nested"), "package");
}

#[test]
#[ignore = "needs lld: run `cargo xtask toolchains`"]
fn plt_stubs_are_named_and_unwound() {
    let shop = workshop();
    for flags in ["", "-fuse-ld=lld", "-fcf-protection -Wl,-z,ibtplt,-z,now"]
        .into_iter()
        .filter(|flags| cfg!(target_arch = "x86_64") || !flags.contains("ibt"))
    {
        check_path(
            &shop.build("odd_frames", flags).record(Access::Own, "-F 10000 ./odd_frames"),
            &["sched_getcpu@plt", "call_library", "main"],
            flags,
        );
    }
}

#[test]
#[ignore = "needs Go: run `cargo xtask toolchains`"]
fn go_with_and_without_debug_information() {
    let shop = workshop();
    for flags in ["", "-buildmode=pie", "-ldflags='-s -w'"] {
        shop.shell(&format!("GOCACHE=$PWD/cache GOPATH=$PWD/go go build {flags} -o nested nested.go"));
        for access in [Access::Own, Access::NoPerf] {
            let run = shop.record(access, "./nested");
            assert!(
                run.share(|stack| stack.has(&["main.leaf", "main.outer", "main.main"]) && !stack.truncated)
                    > 0.8,
                "{flags}"
            );
            assert!(
                run.function("main.leaf")["hottest_line"]["file"].as_str().unwrap().ends_with("nested.go"),
                "{flags}"
            );
            assert!(run.share(|stack| stack.has(&["main.helper", "main.leaf"])) > 0.3, "{flags}");
        }
    }
    // With no table of sections: e_shoff, then e_shnum and e_shstrndx.
    let mut bytes = std::fs::read(shop.path("nested")).unwrap();
    bytes[0x28..0x30].fill(0);
    bytes[0x3c..0x40].fill(0);
    std::fs::write(shop.path("nested"), bytes).unwrap();
    assert!(
        shop.record(Access::Own, "./nested").share(|stack| stack.has(&["main.leaf", "main.outer"])) > 0.8
    );
}

#[test]
#[ignore = "needs xz: run `cargo xtask toolchains`"]
fn a_compressed_symbol_table_inside_the_binary() {
    let shop = workshop();
    shop.build("nested", "").shell("objcopy --only-keep-debug nested mini; strip -g mini; xz mini; strip nested; objcopy --add-section .gnu_debugdata=mini.xz nested");
    let run = shop.record(Access::Own, "./nested");
    check_path(&run, &["leaf", "middle", "main"], ".gnu_debugdata");
    assert_eq!(run.warnings("nested has no line numbers").len(), 1);
}

#[test]
#[cfg(target_arch = "x86_64")]
#[ignore = "needs musl-gcc: run `cargo xtask toolchains`"]
fn stacks_are_whole_through_musl() {
    let shop = workshop();
    for flags in ["", "-static"] {
        shop.shell(&format!("musl-gcc -O2 -g {flags} known_split.c -o musl"));
        let run = shop.record(Access::Own, "./musl 0.4 library");
        let whole = run.share(|stack| stack.has(&["in_library", "main"]) && !stack.truncated);
        assert!(whole > 0.8, "{flags}: {whole}");
        check_path(&shop.record(Access::Own, "./musl 0.3 thread"), &["heavy", "driver", "worker"], flags);
    }
}
