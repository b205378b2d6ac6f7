//! Names, shares and whole stacks from each compiler, linker and way of building.

pub mod symbolizer;

use whyslow_testkit::{Access, Recorded, Workshop};

use crate::scoreboard::{Scoreboard, at_most};

/// A name, the compiler's options, and what is then done to `app`.
const OPTIONS: [(&str, &str, &str); 13] = [
    ("plain", "", ""),
    ("static", "-static", ""),
    ("fixed address", "-fno-pie -no-pie", ""),
    ("LTO", "-flto", ""),
    ("discarded code", "unused.c -ffunction-sections -Wl,--gc-sections,-u,kept", ""),
    ("folding", "-ffunction-sections -Wl,--icf=all", ""),
    ("split DWARF", "-gsplit-dwarf", ""),
    ("compressed", "", "objcopy --compress-debug-sections app"),
    ("debug file", "", SEPARATE),
    (".debug_frame apart", "-fno-asynchronous-unwind-tables -fno-unwind-tables", SEPARATE),
    ("dwz", "", "cp app twin; dwz -m shared.debug app twin; test -f shared.debug"),
    ("prefix map", "-ffile-prefix-map=$PWD=.", ""),
    ("moved code", "", ""),
];
const SEPARATE: &str =
    "objcopy --only-keep-debug app app.debug; strip app; objcopy --add-gnu-debuglink=app.debug app";
const UNUSED: &str = "{ echo 'static volatile int sum; static inline void ghost(int k) { sum = sum * k + 1; } void unused(void) {'
    seq -f 'ghost(%g);' 3 600; echo '} void kept(void) { sum++; }'; } > unused.c";
/// A name, and how `nested.go` and `host.c` become `app`.
const GO_BUILDS: [(&str, &str); 6] = [
    ("exe", "$GO build -ldflags=\"$LINK\" -o app nested.go"),
    ("pie", "$GO build -buildmode=pie -ldflags=\"$LINK\" -o app nested.go"),
    ("pie, C linker", "$GO build -buildmode=pie -ldflags=\"$LINK\" -o app nested.go export.go"),
    (
        "c-archive",
        "$GO build -buildmode=c-archive -o app.a nested.go export.go; cc $STRIP host.c app.a -pthread -o app",
    ),
    (
        "c-shared",
        "$GO build -buildmode=c-shared -ldflags=\"$LINK\" -o app.so nested.go export.go; cc host.c ./app.so -o app",
    ),
    (
        "plugin",
        "$GO build -buildmode=plugin -ldflags=\"$LINK\" -o app.so nested.go export.go; $GO build -o app host.go",
    ),
];
const GO_SOURCES: [(&str, &str); 3] = [
    ("export.go", "package main\nimport \"C\"\n//export Run\nfunc Run() { main() }\n"),
    ("host.c", "void Run(void);\nint main(void) { Run(); return 0; }\n"),
    (
        "host.go",
        "package main\nimport \"plugin\"\nfunc main() { p, _ := plugin.Open(\"app.so\"); f, _ := p.Lookup(\"Run\"); f.(func())() }\n",
    ),
];

#[derive(Default)]
struct Tally {
    cells: usize,
    wrong: usize,
    unbuilt: usize,
}

impl Tally {
    /// A combination that the tools themselves refuse is no cell.
    fn cell(
        &mut self,
        shop: &Workshop,
        name: &str,
        script: &str,
        judge: impl FnOnce() -> Result<(), String>,
    ) {
        let built =
            shop.shell(&format!("rm -f app *.dwo *.debug; set +e; (set -e; {script}) > log 2>&1; echo $?"));
        if built.trim() != "0" {
            self.unbuilt += 1;
            return println!("     {name} does not build: {}", shop.shell("head -1 log | cut -c-100").trim());
        }
        self.cells += 1;
        if let Err(fault) = judge() {
            self.wrong += 1;
            println!("     {name} is WRONG: {fault}");
        }
    }

    fn report(&self, what: &str, board: &mut Scoreboard) {
        let wrong = if self.cells == 0 { f64::NAN } else { self.wrong as f64 };
        board.check(
            &format!("{what}: wrong cells of {}, with {} not built", self.cells, self.unbuilt),
            &[wrong],
            at_most(0.0),
        );
    }
}

/// The program's own clock sets its split, so the shares hold under load too.
fn judge_split(run: &Recorded) -> Result<(), String> {
    let whole =
        |name: &str| run.share(|stack| stack.has(&["spin", name, "driver", "main"]) && !stack.truncated);
    let (heavy, light) = (whole("heavy"), whole("light"));
    let line = &run.function("heavy")["hottest_line"];
    if heavy + light < 0.9 || (heavy / (heavy + light) - 0.75).abs() > 0.05 {
        Err(format!("whole stacks have {heavy:.2} and {light:.2}"))
    } else if run.profile.functions.iter().any(|function| function.name == "ghost") {
        Err("a discarded function is seen".into())
    } else if line["inlined"] != "spin" || !run.profile.source.values().any(|text| text.contains("void spin"))
    {
        Err(format!("the hottest line is {line}, or is not quoted"))
    } else {
        Ok(())
    }
}

/// The runtime names a plugin's package by a hash.
fn judge_go(run: &Recorded) -> Result<(), String> {
    let has = |names: &[&str], path: &[&str]| {
        let mut names = names.iter();
        path.iter().all(|end| names.any(|name| name.ends_with(end)))
    };
    let share = |path: &[&str]| run.share(|stack| has(&stack.names, path) && !stack.truncated);
    let (whole, inlined) = (share(&[".leaf", ".outer"]), share(&[".helper", ".leaf", ".outer"]));
    if whole > 0.8 && inlined > 0.3 {
        Ok(())
    } else {
        Err(format!("{whole:.2} is whole, and {inlined:.2} inlined"))
    }
}

pub fn matrix(shop: &Workshop, board: &mut Scoreboard) {
    let record = |args: &str| shop.record(Access::Own, &format!("--lookahead off -F 4000 ./app {args}"));
    shop.shell(UNUSED);
    let mut tally = Tally::default();
    let linkers = |compiler| ["bfd", "gold", "lld", "mold"].map(|linker| (compiler, linker));
    for (compiler, linker) in ["gcc", "clang"].into_iter().flat_map(linkers).chain([("musl-gcc", "bfd")]) {
        for (version, (option, flags, after)) in
            [4, 5].into_iter().flat_map(|version| OPTIONS.map(|option| (version, option)))
        {
            let script = format!(
                "{compiler} -O2 -gdwarf-{version} -fuse-ld={linker} {flags} -pthread known_split.c -o app; {after}"
            );
            let name = format!("{compiler}, {linker}, DWARF {version}, {option}");
            let args = if option == "moved code" { "0.12 moved" } else { "0.12" };
            tally.cell(shop, &name, &script, || judge_split(&record(args)));
        }
    }
    tally.report("C", board);
}

/// `WHYSLOW_GO` lists the `go` commands to try, with colons between them.
pub fn go(shop: &Workshop, board: &mut Scoreboard) {
    GO_SOURCES
        .iter()
        .for_each(|(name, text)| std::fs::write(shop.path(name), text).expect("a writable folder"));
    for go in std::env::var("WHYSLOW_GO").unwrap_or("go".into()).split(':') {
        let mut tally = Tally::default();
        for ((mode, build), (link, strip)) in
            GO_BUILDS.into_iter().flat_map(|build| [(build, ("", "")), (build, ("-s -w", "-s"))])
        {
            let script = format!("export CGO_ENABLED=1 CC=cc; GO={go} LINK='{link}' STRIP={strip}; {build}");
            tally.cell(shop, &format!("{mode} {link}"), &script, || {
                judge_go(&shop.record(Access::Own, "--lookahead off ./app"))
            });
        }
        tally.report(shop.shell(&format!("{go} env GOVERSION")).trim(), board);
    }
}
