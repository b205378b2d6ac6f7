//! Every file that whyslow writes for its user goes through here.
//!
//! A file is replaced only if it is empty, or starts as the same [`Kind`] of output does. The new one is written under
//! a hidden name and then renamed, so a failure loses nothing, and a hard link keeps what it had. Only its owner can
//! read it, since command lines hold secrets.

mod claim;
mod destination;
mod draft;
mod kind;
mod profile_file;
mod spool;

pub use destination::{Destination, Stream, open_in_place};
pub use draft::{Draft, Readers, create_private_folders};
pub use kind::Kind;
pub(crate) use profile_file::ProfileFile;
pub use profile_file::{Placement, SavedProfile};
pub(crate) use spool::Spool;

/// Whether making room would help.
pub fn is_full(error: &std::io::Error) -> bool {
    use std::io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
    matches!(error.kind(), StorageFull | QuotaExceeded | FileTooLarge)
}
