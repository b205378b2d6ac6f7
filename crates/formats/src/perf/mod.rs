//! perf_event's records, as the kernel's buffers and perf.data files hold them.
//!
//! The layouts are those of `linux/perf_event.h` and of perf's `perf.data-file-format.txt`.

mod attr;
mod data_source;
mod decoder;
mod deferred;
mod features;
mod file;
mod input;
mod names;
mod order;
mod record;
mod sample;
mod stream;
#[cfg(test)]
mod tests;

pub use attr::Attr;
pub use decoder::{Decoder, EventInfo};
pub use features::Machine;
pub use file::{Error, File, Source, Trouble, is_perf_data};
pub use record::{Body, Mapping, Record};
pub use sample::{BranchEntry, ChainEntry, Mode, Sample};
