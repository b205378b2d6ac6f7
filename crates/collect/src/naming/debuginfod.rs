//! Downloads debug files from the servers in `DEBUGINFOD_URLS`, into the cache that gdb and perf use too.

use std::path::Path;
use std::time::Duration;
use std::{env, fs, io};

use whyslow_symbols::{Binary, debuginfod_cache_path, hex};

use crate::download::Downloader;

/// How long a server may take to connect, and then to start answering, unless `DEBUGINFOD_TIMEOUT` says otherwise.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);
/// The whole download may take this many time-outs, unless `DEBUGINFOD_MAXTIME` says otherwise.
const TIMEOUTS_PER_DOWNLOAD: u32 = 12;

pub struct Client {
    servers: Vec<String>,
    downloader: Downloader,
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
        (!servers.is_empty()).then(|| Self { servers, downloader: Downloader::new(timeout, whole) })
    }

    /// Puts the debug file for `build_id` where a `Resolver` will find it. A server that fails is not asked again.
    pub fn fetch(&mut self, build_id: &[u8]) -> Result<(), String> {
        let path =
            debuginfod_cache_path(build_id).ok_or("there is no cache folder; set DEBUGINFOD_CACHE_PATH")?;
        let mut problem = "no server answers".to_owned();
        for server in self.servers.clone() {
            let url = format!("{server}/buildid/{}/debuginfo", hex(build_id));
            problem = match self.downloader.get(&url) {
                Ok(Some(body)) => match store(body.into_reader(), &path, build_id) {
                    Ok(()) => return Ok(()),
                    Err(error) => format!("the download failed: {error}"),
                },
                Ok(None) => "no server has it".into(),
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
