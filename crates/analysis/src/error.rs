//! What a report can fail on.

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("no sampled function is called `{0}`. `whyslow report --by function` lists them")]
    NoSuchFunction(String),
    #[error(
        "the profile has no code for `{0}`: only user code that has samples of its own is kept. Try `whyslow report --callees`"
    )]
    NoCode(String),
    #[error("a profile of `{0}` does not say where time goes. Record without -e, or add cpu-clock")]
    NoTime(String),
    #[error("there are no traces to show: {0}")]
    NoTraces(String),
    #[error("there is no top-down analysis: {0}")]
    NoTopDown(String),
    #[error("no traced instruction is of the kind `{0}`; there are {1}")]
    NoSuchKind(String, String),
    #[error("the profile has no event `{0}`; it has {1}")]
    NoSuchEvent(String, String),
    #[error("no region is called `{0}`. `whyslow report --regions` lists them")]
    NoSuchRegion(String),
}
