//! What a perf.data file says of its machine, its binaries and its events' names.

use std::path::PathBuf;

use rustc_hash::FxHashMap;

use super::Decoder;
use super::input::{Input, words};
use super::record::path_from;

const BUILD_IDS: u64 = 2;
const HOST_NAME: u64 = 3;
const KERNEL_RELEASE: u64 = 4;
const ARCH: u64 = 6;
const CPU_COUNT: u64 = 7;
const CPU_MODEL: u64 = 8;
const CPU_ID: u64 = 9;
const COMMAND_LINE: u64 = 11;
const EVENT_NAMES: u64 = 12;
const CLOCK: u64 = 29;
pub(super) const ONLY_COUNTS: u64 = 19;
pub(super) const IN_SEVERAL_FILES: u64 = 24;
pub(super) const USED: [u64; 10] = [
    BUILD_IDS,
    HOST_NAME,
    KERNEL_RELEASE,
    ARCH,
    CPU_COUNT,
    CPU_MODEL,
    CPU_ID,
    COMMAND_LINE,
    EVENT_NAMES,
    CLOCK,
];

const MISC_BUILD_ID_HAS_SIZE: u16 = 1 << 15;
const BUILD_ID_BYTES: usize = 20;

/// What the file does not say is empty.
#[derive(Clone, Debug, Default)]
pub struct Machine {
    pub host_name: String,
    pub kernel_release: String,
    /// As `uname -m` has it.
    pub arch: String,
    pub cpus: u32,
    pub cpu_model: String,
    pub cpu_id: String,
    /// perf's own.
    pub command_line: Vec<String>,
    pub started_unix_s: u64,
    /// Older files pad a short one with zeros.
    pub build_ids: FxHashMap<PathBuf, Vec<u8>>,
}

impl Machine {
    /// Takes what it can from one section. A damaged one costs only itself.
    pub(super) fn add_feature(&mut self, feature: u64, bytes: &[u8], decoder: &mut Decoder) -> Option<()> {
        let mut input = Input(bytes);
        match feature {
            BUILD_IDS => loop {
                let (.., size) = { input }.header()?;
                self.add_build_id(input.take(size)?)?;
            },
            HOST_NAME => self.host_name = input.counted_text()?,
            KERNEL_RELEASE => self.kernel_release = input.counted_text()?,
            ARCH => self.arch = input.counted_text()?,
            CPU_COUNT => self.cpus = input.u32()?.min(input.u32()?),
            CPU_MODEL => self.cpu_model = input.counted_text()?,
            CPU_ID => self.cpu_id = input.counted_text()?,
            COMMAND_LINE => {
                self.command_line = (0..input.u32()?).map_while(|_| input.counted_text()).collect()
            }
            EVENT_NAMES => {
                let (count, attr_bytes) = (input.u32()?, input.u32()?);
                for position in 0..count as usize {
                    input.take(attr_bytes as usize)?;
                    let (id_count, name) = (input.u32()?, input.counted_text()?);
                    let by_id = words(input.words(id_count.into())?).find_map(|id| decoder.event_with_id(id));
                    decoder.events.get_mut(by_id.unwrap_or(position))?.name = Some(name);
                }
            }
            CLOCK => self.started_unix_s = input.u64().and(input.u64())? / 1_000_000_000,
            _ => {}
        }
        Some(())
    }

    pub(super) fn add_build_id(&mut self, record: &[u8]) -> Option<()> {
        let mut input = Input(record);
        let ((_, misc, _), _machine, id) = (input.header()?, input.i32()?, input.take(24)?);
        let length =
            if misc & MISC_BUILD_ID_HAS_SIZE != 0 { id[BUILD_ID_BYTES].into() } else { BUILD_ID_BYTES };
        self.build_ids.insert(path_from(input.c_string()), id.get(..length)?.to_vec());
        Some(())
    }
}
