//! A release's sources, through its registry's own client.

use std::fs;
use std::path::PathBuf;

use whyslow_testkit::{Workshop, quoted};

use super::pair::{Client, Pair};

/// A folder that outlasts the run.
pub fn cache(name: &str) -> PathBuf {
    let folder = crate::root().join("target/real").join(name);
    fs::create_dir_all(&folder).and_then(|()| folder.canonicalize()).expect("a writable target folder")
}

pub fn sources(workshop: &Workshop, pair: &Pair, version: &str) -> PathBuf {
    let (package, release) = (&pair.package, pair.release(version));
    let folder = cache("sources").join(&release);
    if folder.exists() {
        return folder;
    }
    let download = match pair.client {
        // Unlike `cargo fetch`, this leaves out the dependencies.
        Client::Cargo => format!(
            r#"cargo info --quiet {package}@{version}
            cp "${{CARGO_HOME:-$HOME/.cargo}}"/registry/cache/*/{release}.crate archive"#
        ),
        Client::Pip => format!(
            "python3 -m pip download --quiet --no-deps --no-binary {package} --dest archive {package}=={version}"
        ),
        Client::Npm => format!("npm pack --silent --pack-destination archive {package}@{version}"),
    };
    // It is renamed last, so that an interrupted download is not taken for a whole one.
    let (partial, whole) = (quoted(&cache("sources").join("partial")), quoted(&folder));
    workshop.shell(&format!(
        "rm -rf archive {partial}
        mkdir archive {partial}
        {download}
        tar -xzf archive/* --strip-components 1 -C {partial}
        mv {partial} {whole}"
    ));
    folder
}
