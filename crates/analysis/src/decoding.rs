//! The instructions of the code that a profile keeps.

use whyslow_isa::Instruction;
use whyslow_profile::{Arch, Code, Profile};

pub(crate) fn decode(profile: &Profile, code: &Code) -> Vec<Instruction> {
    let arch = match profile.run.arch() {
        Arch::X86_64 => whyslow_isa::Arch::X86_64,
        Arch::Aarch64 => whyslow_isa::Arch::Aarch64,
    };
    whyslow_isa::decode(arch, code.address, &code.bytes)
}
