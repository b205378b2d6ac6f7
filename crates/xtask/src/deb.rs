//! A Debian package for this machine's architecture.

use std::fs;
use std::path::Path;

use whyslow_testkit::Workshop;

const LAYOUT: &str = r#"
umask 022
install -Ds "$BUILT/whyslow" "$BUILT/cargo-whyslow" -t package/usr/bin
cd package/usr
bin/whyslow --man-pages share/man/man1
gzip -9n share/man/man1/*
mkdir -p share/bash-completion/completions share/zsh/vendor-completions share/fish/vendor_completions.d
bin/whyslow --completions bash > share/bash-completion/completions/whyslow
bin/whyslow --completions zsh > share/zsh/vendor-completions/_whyslow
bin/whyslow --completions fish > share/fish/vendor_completions.d/whyslow.fish
install -Dm644 "$SOURCE/README.md" "$SOURCE/ARCHITECTURE.md" -t share/doc/whyslow
install -Dm644 "$SOURCE/deploy/whyslow.service" -t lib/systemd/system
cp -r "$SOURCE/docs" share/doc/whyslow
cat "$SOURCE/LICENSE-MIT" "$SOURCE/LICENSE-APACHE" > share/doc/whyslow/copyright
mkdir ../DEBIAN ../../debian
touch ../../debian/control
"#;

/// Writes the package beside `binary`, and checks that what it holds runs.
pub fn build(binary: &Path) {
    let (workshop, built) = (Workshop::new(binary), binary.parent().expect("a folder"));
    let quoted = |path: &Path| format!("'{}'", path.display().to_string().replace('\'', r"'\''"));
    workshop.shell(&format!("BUILT={} SOURCE={}{LAYOUT}", quoted(built), quoted(&crate::root())));
    let [architecture, libraries, size] = [
        "dpkg --print-architecture",
        "dpkg-shlibdeps -O package/usr/bin/* | cut -d= -f2-",
        "du -sk package | cut -f1",
    ]
    .map(|script| workshop.shell(script).trim().to_owned());
    let version = env!("CARGO_PKG_VERSION");
    let control = format!(
        "Package: whyslow
Version: {version}
Architecture: {architecture}
Maintainer: The whyslow project
Installed-Size: {size}
Depends: {libraries}
Section: devel
Priority: optional
Description: CPU performance analyzer
 Says where a program's time goes, why, and what to change, down to the line.
 It works without root, and on machines that have no hardware counters.
"
    );
    fs::write(workshop.path("package/DEBIAN/control"), control).expect("a writable folder");
    let package = built.join(format!("whyslow_{version}_{architecture}.deb"));
    workshop.shell(&format!(
        "dpkg-deb --root-owner-group -Zxz --build package {0}; dpkg-deb --extract {0} unpacked; unpacked/usr/bin/whyslow -- true",
        quoted(&package)
    ));
    println!("{}", package.display());
}
