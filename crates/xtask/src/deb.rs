//! A Debian package for this machine's architecture.

use std::path::Path;

use whyslow_testkit::{Workshop, quoted};

/// It is given `BUILT`, the folder of the binaries; `SOURCE`, the checkout; and `VERSION`. It prints the
/// package's path. The maintainer is whoever made the last commit.
const SCRIPT: &str = r#"
umask 022
maintainer=$(git -C "$SOURCE" log -1 --format='%cn <%ce>')
date=$(git -C "$SOURCE" log -1 --format=%cD)
architecture=$(dpkg --print-architecture)
install -D "$BUILT/whyslow" "$BUILT/cargo-whyslow" -t package/usr/bin
strip --remove-section=.comment package/usr/bin/*
install -Dm644 "$SOURCE/deploy/whyslow.service" -t package/lib/systemd/system
cd package/usr

bin/whyslow --man-pages share/man/man1
gzip -9n share/man/man1/*
mkdir -p share/bash-completion/completions share/zsh/vendor-completions share/fish/vendor_completions.d
bin/whyslow --completions bash > share/bash-completion/completions/whyslow
bin/whyslow --completions zsh > share/zsh/vendor-completions/_whyslow
bin/whyslow --completions fish > share/fish/vendor_completions.d/whyslow.fish
install -Dm644 "$SOURCE/crates/regions/include/whyslow.h" -t include

mkdir -p share/doc/whyslow
git -C "$SOURCE" archive HEAD README.md CHANGELOG.md ARCHITECTURE.md CONTRIBUTING.md docs examples | tar -x --no-same-permissions -C share/doc/whyslow
cat "$SOURCE/LICENSE-MIT" - > share/doc/whyslow/copyright << END

At your option, the Apache License 2.0 applies instead: /usr/share/common-licenses/Apache-2.0
END
gzip -9n > share/doc/whyslow/changelog.gz << END
whyslow ($VERSION) unstable; urgency=medium

  * Release $VERSION.

 -- $maintainer  $date
END

cd ../..
mkdir package/DEBIAN debian
touch debian/control
libraries=$(dpkg-shlibdeps -O package/usr/bin/*)
(cd package && find lib usr -type f -exec md5sum {} + > DEBIAN/md5sums)
cat > package/DEBIAN/control << END
Package: whyslow
Version: $VERSION
Architecture: $architecture
Maintainer: $maintainer
Installed-Size: $(du -sk package | cut -f1)
Depends: ${libraries#*=}
Section: devel
Priority: optional
Description: CPU performance analyzer
 Says where a program's time goes, why, and what to change, down to the line.
 It works without root, and on machines that have no hardware counters.
END
file="$BUILT/whyslow_${VERSION}_$architecture.deb"
dpkg-deb --root-owner-group -Zxz --build package "$file" >&2
echo "$file"
"#;

/// Writes the package beside `binary`, and checks that what it holds runs.
pub fn build(binary: &Path) {
    let (workshop, built) = (Workshop::new(binary), binary.parent().expect("a folder"));
    let (built, source, version) = (quoted(built), quoted(&crate::root()), env!("CARGO_PKG_VERSION"));
    let package = workshop.shell(&format!("BUILT={built} SOURCE={source} VERSION={version}\n{SCRIPT}"));
    let package = package.trim();
    workshop.shell(&format!(
        "dpkg-deb --extract {} unpacked; unpacked/usr/bin/whyslow -- true; unpacked/usr/bin/cargo-whyslow -V",
        quoted(Path::new(package))
    ));
    println!("{package}");
}
