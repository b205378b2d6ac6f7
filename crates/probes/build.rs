//! Builds the libraries that run inside other programs, for the crate to carry as bytes.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

const COMMON: &str = "-std=gnu11 -O2 -g0 -Wall -Wextra -Werror=implicit-function-declaration -shared -fPIC \
    -fvisibility=hidden -fno-lto -fno-sanitize=all -fno-stack-protector -U_FORTIFY_SOURCE -Wl,-z,now -Wl,-z,noexecstack";
/// A probe may run inside any function, the C library's too. So it calls none, and leaves the vector registers alone.
/// With no mark for control-flow protection, the loader turns off the shadow stack, which thunks would trip.
const PROBES: &str = "-ffreestanding -nostdlib -mgeneral-regs-only -fcf-protection=none -ftls-model=initial-exec \
    -fomit-frame-pointer -fasynchronous-unwind-tables -Wl,--eh-frame-hdr -Wl,-z,initfirst -Wl,-z,defs";

fn link(library: &str, flags: &str, sources: &[&str]) {
    let output = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it")).join(library);
    if sources.is_empty() {
        return fs::write(output, []).expect("a writable folder");
    }
    let tool = cc::Build::new().get_compiler().to_command();
    let mut compiler = Command::new(tool.get_program());
    // These are shared libraries even if whyslow itself is static.
    compiler.args(tool.get_args().filter(|arg| *arg != "-static"));
    compiler.args(COMMON.split_whitespace()).args(flags.split_whitespace()).arg("-o").arg(output);
    let status = compiler.args(sources.iter().map(|source| format!("runtime/{source}"))).status();
    assert!(
        status.is_ok_and(|status| status.success()),
        "a C compiler must be installed: {compiler:?} failed"
    );
}

fn main() {
    println!("cargo::rerun-if-changed=runtime");
    let is_x86 = env::var("CARGO_CFG_TARGET_ARCH").is_ok_and(|arch| arch == "x86_64");
    let preloaded = |own: &[&'static str]| {
        if is_x86 { [own, &["common/loader.c", "common/strings.c"]].concat() } else { Vec::new() }
    };
    let calls = ["calls/hooks.S", "calls/probe.c", "calls/costs.c", "calls/lanes.c", "calls/thunks.c"];
    link("calls.so", PROBES, &preloaded(&calls));
    let flags = format!("{PROBES} -DSTATIC_PROGRAM -Wl,-e,start_static -Wl,-Bsymbolic");
    link("static-calls.so", &flags, &preloaded(&[&calls[..], &["calls/static.c"]].concat()));
    let heap = ["heap/hooks.S", "heap/allocators.c", "heap/stacks.c", "heap/shadow.c"];
    link("heap.so", &format!("{PROBES} -DVARIABLE=\"WHYSLOW_HEAP\""), &preloaded(&heap));
    link("markers.so", "-pthread", &["markers/markers.c"]);
}
