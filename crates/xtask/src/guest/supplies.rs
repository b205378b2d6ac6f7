//! What the guest is made of: Debian's arm64 kernel and busybox, and a static AArch64 whyslow.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const TARGET: &str = "aarch64-unknown-linux-gnu";
pub const CROSS_CC: &str = "aarch64-linux-gnu-gcc";

/// Runs a command that must succeed, and returns what it printed.
pub fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}

/// The kernel and busybox. apt gets folders of its own, so the system's packages stay as they are.
pub fn kernel_and_busybox(folder: &Path) -> (PathBuf, PathBuf) {
    let (kernel, busybox) = (folder.join("vmlinuz"), folder.join("busybox"));
    if kernel.exists() && busybox.exists() {
        return (kernel, busybox);
    }
    let script = r#"
        rm -rf apt && mkdir -p apt/lists/partial apt/cache/archives/partial && cd apt && : > status
        arm64() {
            tool=$1; shift
            "$tool" -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o APT::Sandbox::User=root \
                -o Dir::State="$PWD" -o Dir::State::status="$PWD/status" -o Dir::Cache="$PWD/cache" "$@"
        }
        # A source that has no arm64 packages is no reason to stop.
        arm64 apt-get -qq update || true
        image=$(arm64 apt-cache depends linux-image-cloud-arm64 | awk '/Depends: linux-image/ { print $2; exit }')
        arm64 apt-get -qq download busybox-static "$image"
        dpkg-deb --fsys-tarfile linux-image*.deb | tar -x --wildcards './boot/vmlinuz-*'
        dpkg-deb -x busybox-static*.deb shell
        cp "$(find shell -name busybox -type f -size +100k)" ../busybox && cp boot/vmlinuz-* ../vmlinuz
        cd .. && rm -rf apt"#;
    output_of(Command::new("sh").args(["-ec", script]).current_dir(folder));
    (kernel, busybox)
}

/// Builds whyslow with the usual Rust, or with the one installed under `WHYSLOW_AARCH64_RUST`.
pub fn cross_build(folder: &Path) -> PathBuf {
    let mut cargo = crate::cargo();
    if let Some(prefix) = env::var_os("WHYSLOW_AARCH64_RUST") {
        cargo.env("RUSTC", Path::new(&prefix).join("bin/rustc"));
    }
    let status = cargo
        .args(["build", "--locked", "--package", "whyslow", "--target", TARGET, "--target-dir"])
        .arg(folder)
        .env("CARGO_PROFILE_DEV_DEBUG", "false")
        .env("CARGO_PROFILE_DEV_OPT_LEVEL", "0")
        .env("CARGO_INCREMENTAL", "0")
        .env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", CROSS_CC)
        .env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUSTFLAGS", "-C target-feature=+crt-static")
        .status();
    assert!(
        status.is_ok_and(|status| status.success()),
        "the AArch64 build failed. It needs {CROSS_CC}, and `rustup target add {TARGET}` or WHYSLOW_AARCH64_RUST"
    );
    folder.join(TARGET).join("debug/whyslow")
}

/// An initramfs, in cpio's "newc" format.
#[derive(Default)]
pub struct Archive(Vec<u8>);

impl Archive {
    pub fn folder(&mut self, name: &str) {
        self.entry(name, 0o040_777, &[]);
    }

    pub fn file(&mut self, name: &str, content: &[u8]) {
        self.entry(name, 0o100_755, content);
    }

    pub fn copy(&mut self, name: &str, from: &Path) {
        self.file(name, &fs::read(from).unwrap_or_else(|error| panic!("{}: {error}", from.display())));
    }

    pub fn finish(mut self) -> Vec<u8> {
        self.entry("TRAILER!!!", 0, &[]);
        self.0
    }

    fn entry(&mut self, name: &str, mode: usize, content: &[u8]) {
        let (inode, links) = (self.0.len(), 1);
        let fields = [inode, mode, 0, 0, links, 0, content.len(), 0, 0, 0, 0, name.len() + 1, 0];
        let header = format!("070701{}{name}\0", fields.map(|field| format!("{field:08x}")).concat());
        for part in [header.as_bytes(), content] {
            self.0.extend(part);
            self.0.resize(self.0.len().next_multiple_of(4), 0);
        }
    }
}
