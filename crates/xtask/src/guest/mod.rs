//! An AArch64 Linux guest under QEMU, whose emulated PMU is driven by the kernel's real driver.
//!
//! With `-icount` and one CPU, instructions are counted exactly and cycles equal them. Cache, branch and stall events
//! open and read 0.

pub mod counting;
pub mod harm;
pub mod sampling;
mod supplies;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use supplies::{Archive, output_of};

const PROGRAMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../testkit/programs");
const MARK: &str = "@@whyslow-guest@@";
/// Only so that a hung guest ends.
const TIME_LIMIT_S: &str = "600";

pub struct Guest {
    folder: PathBuf,
    kernel: PathBuf,
    /// By their names in /bin.
    programs: Vec<(String, PathBuf)>,
}

/// What one shell command did in the guest.
#[derive(Debug)]
pub struct Outcome {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Guest {
    /// Downloads and builds what is missing, under `target/guest`.
    pub fn prepare() -> Self {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/guest");
        fs::create_dir_all(&folder).expect("a folder for the guest");
        let (kernel, busybox) = supplies::kernel_and_busybox(&folder);
        let whyslow = supplies::cross_build(&folder);
        Self { folder, kernel, programs: vec![("busybox".into(), busybox), ("whyslow".into(), whyslow)] }
    }

    /// Compiles the testkit's `NAME.c` to the guest's /bin/NAME.
    pub fn with_program(mut self, name: &str) -> Self {
        let binary = self.folder.join(name);
        let source = Path::new(PROGRAMS).join(name).with_extension("c");
        let flags = ["-O2", "-g", "-static", "-pthread", "-o"];
        output_of(Command::new(supplies::CROSS_CC).args(flags).arg(&binary).arg(source));
        self.programs.push((name.into(), binary));
        self
    }

    /// Boots once, and runs each command as root in /tmp. `su nobody -c '…'` drops the privileges.
    pub fn run(&self, commands: &[impl AsRef<str>]) -> Vec<Outcome> {
        let initramfs = self.folder.join("initramfs");
        fs::write(&initramfs, self.pack(commands)).expect("room for the initramfs");
        let console = output_of(
            Command::new("timeout")
                .args([TIME_LIMIT_S, "qemu-system-aarch64"])
                // With `sleep=off` the guest's clock never follows the host's, so load here changes no result.
                .args(
                    "-M virt -cpu neoverse-n1 -icount shift=0,sleep=off -m 1024 -nographic -nic none"
                        .split(' '),
                )
                .args(["-no-reboot", "-append", "quiet loglevel=0 panic=-1", "-kernel"])
                .arg(&self.kernel)
                .arg("-initrd")
                .arg(&initramfs)
                .stdin(Stdio::null()),
        )
        .replace('\r', "");
        let parts: Vec<_> = console.split(MARK).skip(1).collect();
        assert_eq!(parts.len(), 3 * commands.len() + 1, "the guest stopped early:\n{console}");
        let outcome = |parts: &[&str]| Outcome {
            status: parts[0].parse().expect("an exit status"),
            stdout: parts[1].into(),
            stderr: parts[2].into(),
        };
        parts.chunks_exact(3).map(outcome).collect()
    }

    fn pack(&self, commands: &[impl AsRef<str>]) -> Vec<u8> {
        let mut archive = Archive::default();
        ["bin", "dev", "etc", "proc", "sys", "tmp"].into_iter().for_each(|name| archive.folder(name));
        self.programs.iter().for_each(|(name, path)| archive.copy(&format!("bin/{name}"), path));
        archive.file("etc/passwd", b"root:x:0:0::/tmp:/bin/sh\nnobody:x:65534:65534::/tmp:/bin/sh\n");
        archive.file("etc/group", b"root:x:0:\nnogroup:x:65534:\n");
        let mut init = "#!/bin/busybox sh\n/bin/busybox --install -s /bin\nexport PATH=/bin HOME=/tmp\n\
            mount -t proc proc /proc; mount -t sysfs sys /sys; mount -t devtmpfs dev /dev; cd /tmp\n"
            .to_owned();
        for (index, command) in commands.iter().enumerate() {
            archive.file(&format!("etc/{index}.sh"), command.as_ref().as_bytes());
            init += &format!(
                "sh /etc/{index}.sh < /dev/null > /out 2> /err\n\
                 printf '{MARK}%s{MARK}' $?; cat /out; printf {MARK}; cat /err\n"
            );
        }
        archive.file("init", format!("{init}echo {MARK}; poweroff -f\n").as_bytes());
        archive.finish()
    }
}

/// `cargo xtask guest-sh COMMAND [PROGRAM...]`, for trying things out.
pub fn shell(command: &str, programs: &[String]) {
    let guest = programs.iter().fold(Guest::prepare(), |guest, name| guest.with_program(name));
    for Outcome { status, stdout, stderr } in guest.run(&[command]) {
        println!("{stdout}{stderr}exit status {status}");
    }
}
