//! Downloads over HTTP and HTTPS.

use std::time::Duration;

pub(crate) struct Downloader(ureq::Agent);

impl Downloader {
    /// It waits `timeout` for each step of a request, and `whole` for all of it.
    pub fn new(timeout: Duration, whole: Duration) -> Self {
        // This fails only if it was done before.
        #[allow(
            deprecated,
            reason = "ring lacks post-quantum key exchange, but builds far faster than aws-lc"
        )]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let config = ureq::Agent::config_builder()
            .timeout_resolve(Some(timeout))
            .timeout_connect(Some(timeout))
            .timeout_recv_response(Some(timeout))
            .timeout_global(Some(whole))
            .user_agent(concat!("whyslow/", env!("CARGO_PKG_VERSION")));
        Self(config.build().into())
    }

    /// `None` if the server has no such file.
    pub fn get(&self, url: &str) -> Result<Option<ureq::Body>, ureq::Error> {
        match self.0.get(url).call() {
            Err(ureq::Error::StatusCode(404)) => Ok(None),
            response => Ok(Some(response?.into_body())),
        }
    }
}
