//! Installs whyslow outside the checkout in both of Cargo's ways, and runs every command of each installation.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use whyslow_testkit::mirror::{CATALOG, serve};
use whyslow_testkit::{Workshop, quoted};

use crate::{cargo, root};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const UNPUBLISHED: [&str; 3] = ["xtask", "whyslow-testkit", "whyslow-fuzz"];

/// Shell commands, and what each must print. They run in turn, in a folder that starts empty. `$KIT` has the programs.
const TOUR: &[(&str, &str)] = &[
    ("whyslow --version", VERSION),
    ("whyslow help report", "--tree"),
    ("whyslow doctor", "whyslow samples"),
    ("whyslow record -- $KIT/split 1", "wrote"),
    ("whyslow $KIT/split", "compute"),
    ("whyslow report --tree", "main"),
    #[cfg(target_arch = "x86_64")]
    ("whyslow report --topdown", "back end"),
    ("whyslow report --html page.html && cat page.html", "flame-graph.js"),
    ("whyslow annotate compute", "state = state *"),
    ("whyslow diff", "wall time"),
    ("whyslow diff --markdown", "wall time"),
    ("whyslow report --json --brief", "compute"),
    ("(sleep 2; printf q) | script -qec 'stty cols 80 rows 24; whyslow report --tui' /dev/null", "Findings"),
    (
        r#"echo '{"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {"protocolVersion": "2025-06-18",
            "capabilities": {}, "clientInfo": {"name": "tour", "version": "1"}}}' | tr -d '\n' | (cat; echo) | whyslow mcp"#,
        "serverInfo",
    ),
    ("whyslow explain false-sharing", "cache line"),
    ("whyslow export --format folded", ";compute"),
    ("whyslow export --format pprof -o cpu.pb.gz && zcat cpu.pb.gz", "compute"),
    ("whyslow export --format firefox", "compute"),
    ("whyslow export --format parquet -o tables && cat tables/sql/duckdb.sql", "read_parquet"),
    ("whyslow --regions $KIT/marked", "The slowest 1% of query"),
    #[cfg(target_arch = "x86_64")]
    ("whyslow calls $KIT/marked", "look_up"),
    #[cfg(not(target_arch = "x86_64"))]
    ("whyslow calls $KIT/marked || true", "x86-64"),
    #[cfg(target_arch = "x86_64")]
    ("whyslow --heap ls && whyslow report --allocations", "allocations"),
    ("whyslow bench --runs 3 --why true 'sleep 0.1'", "slower"),
    ("whyslow stat $KIT/split 1", "task-clock"),
    ("whyslow events list --metrics --cpuid AuthenticAMD-25-61-2", "frontend_bound"),
    ("whyslow events fetch --cpuid AuthenticAMD-99-1-0 --url $MIRROR", "Installed 2 files"),
    ("mv $HOME/.local/share/whyslow/catalogs fetched && whyslow events import fetched", "Installed 2 files"),
    ("whyslow --man-pages man && ls man", "cargo-whyslow.1"),
    ("whyslow --completions zsh", "#compdef whyslow"),
    ("cargo-whyslow --help", "--example"),
    ("cd $KIT/app && HOME=$OWN_HOME cargo whyslow --offline", "churn"),
];

const CRATE: &str = r#"
mkdir -p app/src
printf '[package]\nname = "app"\nedition = "2021"\n[workspace]\n' > app/Cargo.toml
cat > app/src/main.rs << END
#[inline(never)]
fn churn() { (0..500_000_000u64).for_each(|step| { std::hint::black_box(step); }) }
fn main() { churn() }
END
"#;

/// `profile` is Cargo's.
pub fn run(profile: &str) {
    let workshop = Workshop::new("");
    workshop.build("split", "").build("marked", "-ldl").shell(CRATE);
    for (name, choose_source) in
        [("package", from_packages as fn(&Workshop, &mut Command)), ("git", from_git)]
    {
        let (mut install, prefix) = (cargo(), workshop.path(name));
        // Away from the checkout's configuration.
        install.current_dir(workshop.path("")).args(["install", "--locked", "--profile", profile]);
        install.arg("--root").arg(&prefix);
        choose_source(&workshop, &mut install);
        succeed(&mut install);
        // A binary that read its sources as it ran would now fail.
        workshop.shell("rm -rf unpacked");
        tour(&workshop, &prefix);
        println!("ok   installed from {name}: {} commands work", TOUR.len());
    }
}

fn target_folder() -> PathBuf {
    let named = std::env::var_os("CARGO_TARGET_DIR").and_then(|folder| std::path::absolute(folder).ok());
    named.unwrap_or_else(|| root().join("target"))
}

fn succeed(command: &mut Command) {
    assert!(command.status().is_ok_and(|status| status.success()), "{command:?} failed");
}

/// Each crate comes from its package alone, as it would from a registry.
fn from_packages(workshop: &Workshop, install: &mut Command) {
    let mut package = cargo();
    package.args(["package", "--workspace", "--locked", "--allow-dirty", "--no-verify", "--quiet"]);
    package.args(UNPUBLISHED.iter().flat_map(|name| ["--exclude", name]));
    succeed(package.arg("--target-dir").arg(workshop.path("packed")));
    workshop.shell("mkdir unpacked; for file in packed/package/*.crate; do tar -xzf $file -C unpacked; done");

    let mut settings = String::from("[patch.crates-io]\n");
    for folder in workshop.shell("ls unpacked").lines() {
        workshop.shell(&format!(
            "cd unpacked/{folder}; grep -q Permission LICENSE-MIT; grep -q Apache LICENSE-APACHE"
        ));
        let (name, path) =
            (folder.trim_end_matches(&format!("-{VERSION}")), workshop.path("unpacked").join(folder));
        match name {
            "whyslow" => drop(install.arg("--path").arg(path)),
            // Programs use this one, and whyslow does not.
            "whyslow-regions" => {
                assert!(path.join("include/whyslow.h").is_file(), "{folder} lacks its header");
                succeed(cargo().current_dir(path).args([
                    "check",
                    "--quiet",
                    "--all-targets",
                    "--target-dir",
                    "target",
                ]));
            }
            _ => settings += &format!("{name}.path = {path:?}\n"),
        }
    }
    fs::write(workshop.path("settings.toml"), settings).expect("a writable folder");
    install.arg("--config").arg(workshop.path("settings.toml")).arg("--target-dir").arg(target_folder());
}

/// Only what is committed is installed.
fn from_git(workshop: &Workshop, install: &mut Command) {
    workshop.shell(&format!("git clone --quiet --depth 1 file://{} unpacked", quoted(&root())));
    // In the checkout's target folder, Cargo would take what was last built there for this.
    install.arg("--target-dir").arg(workshop.path("built"));
    install.args(["--git", &format!("file://{}", workshop.path("unpacked").display()), "whyslow"]);
}

/// Each command that `--help` lists, down to those such as `whyslow events list`.
fn commands(shell: &dyn Fn(&str) -> String, parent: &str) -> Vec<String> {
    let help = shell(&format!("{parent} --help"));
    let listed =
        help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let names = listed.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    let subcommands =
        names.filter(|name| !["", "help"].contains(name)).map(|name| format!("{parent} {name}"));
    subcommands.flat_map(|command| [commands(shell, &command), vec![command]].concat()).collect()
}

fn tour(workshop: &Workshop, prefix: &Path) {
    workshop.shell("rm -rf home empty app/target; mkdir home empty");
    let setup = format!(
        "export KIT=\"$PWD\" OWN_HOME=\"$HOME\" HOME=\"$PWD/home\" PATH={}/bin:\"$PATH\" MIRROR={}
        unset XDG_DATA_HOME XDG_CONFIG_HOME XDG_CACHE_HOME DEBUGINFOD_URLS CARGO_TARGET_DIR; cd empty",
        quoted(prefix),
        serve(&CATALOG, "404 Not Found")
    );
    let shell = |script: &str| {
        workshop.shell(&format!(
            "{setup}\n({script}) > ../said 2>&1 || {{ cat ../said >&2; false; }}; cat ../said"
        ))
    };
    let listed = commands(&shell, "whyslow");
    assert!(listed.iter().any(|command| command == "whyslow events list"), "--help lists only {listed:?}");
    for command in listed {
        assert!(TOUR.iter().any(|(script, _)| script.contains(&command)), "TOUR does not run `{command}`");
    }
    for (script, expected) in TOUR {
        let said = shell(script);
        assert!(said.contains(expected), "`{script}` did not print `{expected}`:\n{said}");
    }
}
