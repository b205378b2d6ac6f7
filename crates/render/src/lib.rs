//! Reports as terminal text and as JSON. Nothing here knows how a number was found.
#![forbid(unsafe_code)]

pub mod json;
pub mod stat;
pub mod terminal;

use whyslow_profile::AccessKind;

fn access_kind(kind: AccessKind) -> &'static str {
    match kind {
        AccessKind::Load => "load",
        AccessKind::Store => "store",
        AccessKind::Modify => "modify",
    }
}
