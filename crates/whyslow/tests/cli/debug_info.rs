//! Debug information that is damaged, kept apart or misleading, and source that is not where it says.

use whyslow_testkit::{Access, Workshop};

use crate::stacks::check_path;
use crate::symbols::check_nested;
use crate::workshop;

#[test]
fn a_damaged_unit_costs_only_its_own_lines() {
    let shop = workshop();
    shop.shell(
        "echo 'void outer(double); int main(void) { outer(0.3); return 0; }' > first.c
         cc -O2 -g -Dmain=unused -c nested.c; cc -O2 -gdwarf-5 first.c nested.o -o whole
         objcopy --dump-section .debug_info=info whole copy",
    );
    // The first unit's length, version, table of abbreviations and first entry.
    for offset in [1, 4, 10, 12] {
        let mut bytes = std::fs::read(shop.path("info")).unwrap();
        bytes[offset] = 0x7e;
        std::fs::write(shop.path("damaged"), bytes).unwrap();
        shop.shell("objcopy --update-section .debug_info=damaged whole nested");
        let run = shop.record(Access::Own, "./nested");
        check_nested(&run, &format!("byte {offset}"));
        assert_eq!(run.warnings("debug information of nested is damaged").len(), 1, "byte {offset}");
    }
}

#[test]
fn unwind_tables_in_the_debug_file() {
    let shop = workshop();
    // No instruction says how large the frame of `middle` is once it has called a function that does not return.
    shop.shell("sed -i 's/leaf(duration + scratch.0.);/& _exit(0);/' nested.c");
    shop.build("nested", "-fno-asynchronous-unwind-tables -fno-unwind-tables -Wl,--build-id").shell(
        "objcopy --only-keep-debug nested nested.debug; strip nested; objcopy --add-gnu-debuglink=nested.debug nested",
    );
    check_nested(&shop.record(Access::Own, "./nested"), ".debug_frame");
}

#[test]
#[cfg(target_arch = "x86_64")]
fn code_with_no_unwind_tables_is_followed_to_its_return() {
    let shop = workshop();
    shop.shell("cc -O2 -fno-asynchronous-unwind-tables -fomit-frame-pointer nested.c -o nested");
    check_path(&shop.record(Access::Own, "./nested"), &["leaf", "middle", "outer", "main"], "no tables");
}

#[test]
#[cfg(target_arch = "x86_64")]
fn an_exported_label_does_not_name_the_hidden_code_after_it() {
    let shop = workshop();
    let routines = ".globl counts, enters; enters: jmp hidden
        counts: test %rdi, %rdi; jnz 1f; ret; 1: dec %rdi; jnz 1b; ret
        hidden: dec %rdi; jnz hidden; ret\n";
    std::fs::write(shop.path("routines.s"), routines).unwrap();
    shop.shell(
        "echo 'void counts(long), enters(long); int main(void) { counts(1L << 28); enters(1L << 28); }' > main.c
         cc -shared -s -z noexecstack routines.s -o routines.so; cc -O2 -g main.c ./routines.so -o main",
    );
    let run = shop.record(Access::Own, "./main");
    let shares = ["counts", "[unknown]"].map(|name| run.share(|stack| stack.has(&[name, "main"])));
    assert!(shares.iter().all(|share| *share > 0.1), "{shares:?}");
}

#[test]
#[cfg(target_arch = "x86_64")]
fn lines_survive_a_discarded_function_that_sets_its_address_twice() {
    let shop = workshop();
    let source = r#".file 1 "twice.s"
        .section .text.dropped, "ax"; .loc 1 2; nop; .loc 1 3; .loc 1 4 view -0; ret
        .section .text.kept, "ax"; .globl main; .type main, @function
        main: .loc 1 4; mov $1 << 28, %eax; 1: dec %eax; jnz 1b; ret; .size main, . - main
        "#;
    std::fs::write(shop.path("twice.s"), source).unwrap();
    shop.shell("cc -g -Wl,--gc-sections,-z,noexecstack twice.s -o twice");
    assert_eq!(shop.record(Access::Own, "./twice").function("main")["hottest_line"]["line"], 4);
}

#[test]
fn functions_of_one_name_stay_apart_and_the_pieces_of_one_stay_together() {
    let shop = workshop();
    // A constant argument leaves only a copy of each `helper`, and the unlikely branch goes to `split.cold`.
    let source = |caller: &str, steps: u32| {
        format!(
            "#include \"common.h\"
            static NOINLINE void helper(long steps) {{ WORK(steps + {steps}); }}
            void {caller}(void) {{ helper({steps}); STAY_ON_STACK(); }}\n"
        )
    };
    let rest = "void two(void); __attribute__((cold, noinline)) void rare(void) { STAY_ON_STACK(); }
        __attribute__((visibility(\"hidden\"))) NOINLINE void split(int is_rare) {
            WORK(50000000); if (is_rare) { rare(); WORK(50000000); } }
        int main(int count, char **words) { one(); two(); split(count); split(count - 1); return 0; }\n";
    std::fs::write(shop.path("one.c"), source("one", 30_000_000) + rest).unwrap();
    std::fs::write(shop.path("two.c"), source("two", 20_000_000)).unwrap();
    for build in ["-g -o app", "-g -flto -o app", "-o app", "-shared -fPIC -o app.so; cc ./app.so -o app"] {
        shop.shell(&format!("cc -O2 one.c two.c {build}"));
        let run = shop.record(Access::Own, "./app");
        let rows = |name: &str| run.list("functions").iter().filter(|row| row["name"] == name).count();
        assert_eq!(["helper", "split"].map(rows), [2, 1], "{build}");
    }
}

#[test]
#[ignore = "needs gold, lld and mold: run `cargo xtask toolchains`"]
fn discarded_functions_are_not_seen_and_folded_ones_all_are() {
    let shop = workshop();
    shop.shell(
        "{ echo 'static volatile int sum; static inline void ghost(int k) { sum = sum * k + 1; } void unused(void) {'
           seq -f 'ghost(%g);' 3 900; echo '} void kept(void) { sum++; }'; } > unused.c
         { echo '#include \"common.h\"'
           printf 'LINKAGE __attribute__((noipa)) void %s(long steps) { WORK(steps); }\\n' one two
           echo 'int main(int count, char **words) { count > 1 ? one(1) : two(100000000); return 0; }'; } > twins.c",
    );
    for linker in ["gold", "lld", "mold"] {
        let flags = format!("-ffunction-sections -fno-ipa-icf -fuse-ld={linker} -Wl,--gc-sections,-u,kept");
        let run = shop.build("nested", &format!("unused.c {flags}")).record(Access::Own, "./nested");
        check_nested(&run, linker);
        assert!(run.profile.functions.iter().all(|function| function.name != "ghost"), "{linker}");

        // gold keeps only one symbol of static functions, and mold of any.
        for linkage in ["extern", "static"] {
            let run = shop.build("twins", &format!("-DLINKAGE={linkage} {flags},--icf=all"));
            let run = run.record(Access::Own, "./twins");
            check_path(&run, &["one or two (same code)", "main"], &format!("{linker}, {linkage}"));
            assert!(shop.text("annotate two").contains("twins.c"));
        }
    }
}

#[test]
#[ignore = "needs dwz: run `cargo xtask toolchains`"]
fn what_dwz_shares_between_binaries() {
    let shop = workshop();
    for form in ["", "--dwarf-5"] {
        shop.build("nested", "").shell(&format!("cp nested twin; dwz {form} -m shared.debug nested twin"));
        check_nested(&shop.record(Access::Own, "./nested"), form);
        shop.shell("rm shared.debug");
        assert_eq!(shop.record(Access::Own, "./nested").warnings("dwz file that was not found").len(), 1);
    }
}

#[test]
#[ignore = "needs gfortran: run `cargo xtask toolchains`"]
fn fortran_names_read_as_in_the_source() {
    let shop = workshop();
    let source = "module Grid; contains; subroutine Relax(x); real(8) :: x
        do i = 1, 30000000; x = x * x * 0.1d0 + 1; end do; end subroutine; end module
        subroutine Sweep(x); use Grid; real(8) :: x; call Relax(x); x = x + 1; end subroutine
        program Heat; real(8) :: x = 0; call Sweep(x); print *, x; end program\n";
    std::fs::write(shop.path("heat.f90"), source).unwrap();
    shop.shell("gfortran -O1 -fno-inline -g heat.f90 -o heat");
    check_path(&shop.record(Access::Own, "./heat"), &["grid::relax", "sweep", "heat", "main"], "Fortran");
}

#[test]
#[ignore = "needs clang and libomp: run `cargo xtask toolchains`"]
fn openmp_regions_are_told_apart_by_their_lines() {
    let shop = workshop();
    let [first, second] =
        [0.1, 0.05].map(|time| format!("#pragma omp parallel num_threads(2)\n{{ BURN({time}); }}\n"));
    let source = format!("#include \"common.h\"\nint main(void) {{\n{first}{second}}}\n");
    std::fs::write(shop.path("regions.c"), source).unwrap();
    for compiler in ["gcc", "clang"] {
        shop.shell(&format!("{compiler} -O2 -g -fopenmp regions.c -o regions"));
        let run = shop.record_with(shop.whyslow("", "record ./regions").env("OMP_WAIT_POLICY", "passive"));
        let mut names: Vec<_> =
            run.stacks().flat_map(|stack| stack.names).filter(|name| name.contains("regions.c")).collect();
        names.sort_unstable();
        names.dedup();
        let places: Vec<_> = names.iter().map(|name| name.trim_start_matches("main ")).collect();
        assert_eq!(places, ["(OpenMP regions.c:3)", "(OpenMP regions.c:5)"], "{compiler}");
    }
}

/// Whether `annotate` quotes the source of `program`. If not, it and the report must say why.
#[track_caller]
fn is_quoted(shop: &Workshop, args: &str) -> bool {
    let run = shop.record(Access::Own, args);
    let (annotation, note) = (shop.text("annotate leaf"), "--source-dir");
    let is_quoted = annotation.contains("NOINLINE void leaf");
    assert_eq!(
        [run.warnings(note).is_empty(), !annotation.contains(note)],
        [is_quoted; 2],
        "{args}: {annotation}"
    );
    is_quoted
}

#[test]
fn source_is_found_after_its_path_was_remapped() {
    let shop = workshop();
    shop.shell("mkdir -p out other; cc -O2 -g -ffile-prefix-map=$PWD=. nested.c -o out/nested");
    assert!(is_quoted(&shop, "out/nested"));

    shop.shell("cc -O2 -g -ffile-prefix-map=$PWD=/no/such/folder nested.c -o nested; touch nested.c");
    assert!(!is_quoted(&shop, "./nested"));
    assert!(is_quoted(&shop, "--source-dir other --source-dir . ./nested"));
    // Another file of the same name.
    shop.shell("(seq 50; cat nested.c) > other/nested.c");
    assert!(!is_quoted(&shop, "--source-dir other ./nested"));
    assert!(!shop.run("", "record --source-dir absent ./nested").status.success());

    shop.shell(r"name=$(printf 'caf\351'); mkdir $name; cp nested.c common.h $name; cc -O2 -g $name/nested.c -o nested");
    assert!(is_quoted(&shop, "./nested"));
}

#[test]
fn a_long_line_is_shown_whole_and_a_part_without_lines_is_told_from_the_rest() {
    let shop = workshop();
    let line = "void with_lines(long steps) { WORK(steps); without_lines(steps); /* its end */ }";
    shop.shell(&format!(
        "printf '%s\\n' '#include \"common.h\"' 'void without_lines(long steps) {{ WORK(steps); }}' > bare.c
         printf '%s\\n' '#include \"common.h\"' 'void without_lines(long);' '__attribute__((noinline))' '{line}' \\
             'int main(void) {{ with_lines(100000000); return 0; }}' > long.c
         cc -O2 -c bare.c; cc -O2 -g long.c bare.o -o long"
    ));
    let run = shop.record(Access::Own, "./long");
    assert_eq!(run.warnings("A part of long has no line numbers").len(), 1);
    let code = shop.text("annotate with_lines");
    assert!(code.contains(line), "{code}");
}
