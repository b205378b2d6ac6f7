use std::io;

/// Why lookahead could not start, or could not take a burst.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("lookahead is unavailable: {0}")]
    Unavailable(&'static str),
    #[error("cannot start lookahead's sandboxed worker: {0}")]
    Worker(#[source] io::Error),
}
