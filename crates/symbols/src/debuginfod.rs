//! Downloads debug files from the servers in `DEBUGINFOD_URLS`, into the cache that gdb and perf use too.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, io};

use crate::{Binary, hex};

/// How long a server may take to connect, and then to start answering, unless `DEBUGINFOD_TIMEOUT` says otherwise.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);
/// The whole download may take this many time-outs, unless `DEBUGINFOD_MAXTIME` says otherwise.
const TIMEOUTS_PER_DOWNLOAD: u32 = 12;

pub(crate) fn cache_folder() -> Option<PathBuf> {
    let folder = |name: &str| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let user_cache = || {
        Some(
            folder("XDG_CACHE_HOME")
                .or(folder("HOME").map(|home| home.join(".cache")))?
                .join("debuginfod_client"),
        )
    };
    folder("DEBUGINFOD_CACHE_PATH").or_else(user_cache)
}

pub(crate) fn cache_path(build_id: &[u8]) -> Option<PathBuf> {
    Some(cache_folder()?.join(hex(build_id)).join("debuginfo"))
}

/// An HTTP client that waits `timeout` for each step of a request, and `whole` for all of it.
pub fn agent(timeout: Duration, whole: Duration) -> ureq::Agent {
    // This fails only if it was done before.
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds far faster than aws-lc")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let config = ureq::Agent::config_builder()
        .timeout_resolve(Some(timeout))
        .timeout_connect(Some(timeout))
        .timeout_recv_response(Some(timeout))
        .timeout_global(Some(whole))
        .user_agent(concat!("whyslow/", env!("CARGO_PKG_VERSION")));
    config.build().into()
}

pub struct Client {
    servers: Vec<String>,
    agent: ureq::Agent,
}

impl Client {
    /// `None` unless the user has named a server.
    pub fn from_environment() -> Option<Self> {
        let urls = env::var("DEBUGINFOD_URLS").ok()?;
        let servers: Vec<_> = urls
            .split_whitespace()
            .filter(|url| url.starts_with("http://") || url.starts_with("https://"))
            .map(|url| url.trim_end_matches('/').to_owned())
            .collect();
        let seconds = |name: &str| {
            env::var(name).ok()?.parse::<u16>().ok().filter(|n| *n > 0).map(|n| Duration::from_secs(n.into()))
        };
        let timeout = seconds("DEBUGINFOD_TIMEOUT").unwrap_or(DEFAULT_TIMEOUT);
        let whole = seconds("DEBUGINFOD_MAXTIME").unwrap_or(timeout * TIMEOUTS_PER_DOWNLOAD);
        (!servers.is_empty()).then(|| Self { servers, agent: agent(timeout, whole) })
    }

    /// Puts the debug file for `build_id` where a `Resolver` will find it. A server that fails is not asked again.
    pub fn fetch(&mut self, build_id: &[u8]) -> Result<(), String> {
        let path = cache_path(build_id).ok_or("there is no cache folder; set DEBUGINFOD_CACHE_PATH")?;
        let mut problem = "no server answers".to_owned();
        for server in self.servers.clone() {
            let url = format!("{server}/buildid/{}/debuginfo", hex(build_id));
            problem = match self.agent.get(&url).call() {
                Ok(response) => match store(response.into_body().into_reader(), &path, build_id) {
                    Ok(()) => return Ok(()),
                    Err(error) => format!("the download failed: {error}"),
                },
                Err(ureq::Error::StatusCode(404)) => "no server has it".into(),
                Err(error) => {
                    self.servers.retain(|other| *other != server);
                    format!("the server did not answer: {error}")
                }
            };
        }
        Err(problem)
    }
}

/// Only a whole and matching file enters the cache.
fn store(mut body: impl io::Read, path: &Path, build_id: &[u8]) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    // It gets a new name of its own, so no link that was left in the cache is written through.
    let mut partial = tempfile::NamedTempFile::new_in(folder)?;
    io::copy(&mut body, &mut partial)?;
    match Binary::from_file(partial.as_file()) {
        Some(file) if file.build_id() == build_id => partial.persist(path).map(drop).map_err(io::Error::from),
        _ => Err(io::Error::other("the server sent some other file")),
    }
}
