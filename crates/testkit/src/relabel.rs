//! Makes one recording stand for those of many machines.

use whyslow_profile::{Batch, Facts, Run, Writer};

const HEADER_BYTES: usize = 12;

/// `profile` with `run` as its description. A later one replaces the first, so it is only appended.
pub fn relabelled(profile: &[u8], run: Run) -> Vec<u8> {
    let mut bytes = Vec::new();
    let batch = Batch { facts: Facts { run: Some(run), ..Facts::default() }, ..Batch::default() };
    Writer::new(&mut bytes).and_then(|mut writer| writer.append(batch)).expect("writing to memory");
    [profile, &bytes[HEADER_BYTES..]].concat()
}
