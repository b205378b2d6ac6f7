//! Builds a pair's workload against one release, with optimization and debug information.

use std::fs;
use std::path::{Path, PathBuf};

use whyslow_testkit::{Workshop, quoted};

use super::download::{cache, sources};
use super::pair::Pair;

/// Returns the program. Only what is out of date is built again.
pub fn program(workshop: &Workshop, pair: &Pair, version: &str) -> PathBuf {
    let package = sources(workshop, pair, version);
    if version == pair.slow {
        check_places(pair, &package);
    }
    let folder = cache(&format!("builds/{}-{version}", pair.name));
    if pair.workload.ends_with("main.rs") {
        with_cargo(workshop, pair, version, &folder)
    } else {
        with_cc(workshop, pair, &package, &folder)
    }
}

/// The labels name files that are not in the repository, so no test can do this.
fn check_places(pair: &Pair, package: &Path) {
    for place in &pair.places {
        let text = fs::read_to_string(package.join(&place.file)).unwrap_or_default();
        let exists = text.contains(&place.function) && *place.lines.end() <= text.lines().count() as u64;
        assert!(exists, "{}: {} has no {} at {:?}", pair.name, place.file, place.function, place.lines);
    }
}

fn with_cargo(workshop: &Workshop, pair: &Pair, version: &str, folder: &Path) -> PathBuf {
    let Pair { name, package, workload, options, .. } = pair;
    let name = format!("{name}-{}", version.replace('.', "-"));
    let options = if options.is_empty() { String::new() } else { format!(", {options}") };
    // Its own `[workspace]` keeps it out of ours, which is in a folder above.
    let manifest = format!(
        r#"package = {{ name = "{name}", edition = "2024" }}
bin = [{{ name = "{name}", path = {workload:?} }}]
dependencies.{package} = {{ version = "={version}"{options} }}
profile.release.debug = true
[workspace]
"#
    );
    fs::write(folder.join("Cargo.toml"), manifest).expect("a writable target folder");
    let target = cache("cargo");
    workshop.shell(&format!(
        "cd {}; cargo build --quiet --release --target-dir {}",
        quoted(folder),
        quoted(&target)
    ));
    target.join("release").join(name)
}

fn with_cc(workshop: &Workshop, pair: &Pair, package: &Path, folder: &Path) -> PathBuf {
    let Pair { compile, include, flags, .. } = pair;
    let compiler = if pair.workload.ends_with("main.c") { "cc" } else { "g++" };
    let [library, recipe, program] = ["library.o", "recipe", "program"].map(|name| folder.join(name));
    // As system headers, the package's are spared the warnings that the workload must pass.
    let command = format!(
        r#"cd {}
        {compiler} -O2 -g -DNDEBUG {flags} $(printf -- '-isystem %s ' {include})"#,
        quoted(package)
    );
    let object = if compile.is_empty() { String::new() } else { quoted(&library) };
    let script = format!("{command} -w -r -nostdlib {compile} -o {object}");
    if !compile.is_empty() && fs::read_to_string(&recipe).ok().as_ref() != Some(&script) {
        workshop.shell(&script);
        fs::write(recipe, script).expect("a writable target folder");
    }
    let (workload, output) = (quoted(&pair.workload), quoted(&program));
    workshop.shell(&format!("{command} -Wall -Wextra -Werror {workload} {object} -pthread -lm -o {output}"));
    program
}
