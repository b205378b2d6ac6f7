//! The README's commands work, and the documents' links lead somewhere.

use std::fs;
use std::path::{Path, PathBuf};

use crate::{doctor_allows, workshop};

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

#[test]
fn its_commands_run() {
    let readme = fs::read_to_string(root().join("README.md")).unwrap();
    let shop = workshop();
    shop.build("nested", "");
    let server = shop.start(&mut shop.confined("", "./nested", "600"));
    let whyslow = shop.binary().display();
    // Stand-ins for a reader's programs, and for Cargo's build.
    shop.shell(&format!(
        "mkdir -p bin examples target/release; cp split.c examples; ln -s '{whyslow}' bin; ln -s '{whyslow}' target/release
        sed s/leaf/parse_line/g nested.c > app.c; cc -O2 -g app.c -o app; cp app old; cp app new"
    ));
    let blocks = readme.split("```sh\n").skip(1).filter_map(|rest| rest.split("```").next());
    let commands: Vec<_> = blocks
        .flat_map(str::lines)
        .filter_map(|line| Some(line.split(" #").next()?.trim_start_matches("cargo build --release && ")))
        .filter(|command| command.contains("whyslow"))
        .collect();
    assert!(commands.len() > 5, "{commands:?}");
    for command in commands {
        let command = match command {
            _ if command.contains("-p 1234") && !doctor_allows(&shop, "", "ptrace_attach") => continue,
            _ if command.contains("calls") && !cfg!(target_arch = "x86_64") => continue,
            _ => command
                .replace("1234", &server.0.id().to_string())
                .replace("10s", "300ms")
                .replace("--its --arguments", "0.2")
                .replace("--open", "--html page.html")
                .replace("bench", "bench --runs 3"),
        };
        shop.shell(&format!("export PATH=\"$PWD/bin:$PATH\" WHYSLOW_COUNTERS=off; {command}"));
    }
}

#[test]
fn links_lead_to_files_and_headings() {
    let pages = fs::read_dir(root().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages =
        pages.chain(["README.md", "ARCHITECTURE.md", "CONTRIBUTING.md"].map(|name| root().join(name)));
    let slug = |heading: &str| {
        let kept =
            heading.trim().chars().filter(|letter| letter.is_alphanumeric() || " -_".contains(*letter));
        kept.collect::<String>().to_lowercase().replace(' ', "-")
    };
    let mut broken = Vec::new();
    for page in pages.filter(|path| path.extension().is_some_and(|ending| ending == "md")) {
        let text = fs::read_to_string(&page).unwrap();
        let links = text.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_heading = |text: String| {
                text.lines()
                    .filter(|line| line.starts_with('#'))
                    .any(|line| slug(line.trim_start_matches('#')) == anchor)
            };
            if !target.exists() || !anchor.is_empty() && !fs::read_to_string(&target).is_ok_and(has_heading) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}
