//! The parameters of this machine's core: its table, then what was measured here, then the user's amendments.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use whyslow_lookahead::measure_host;
use whyslow_model::core::{Core, Table, table_for_cpuinfo};
use whyslow_sys::{clock, procfs};

use crate::Error;

/// A virtual machine's neighbours change, and it may move to another host.
const MEASUREMENTS_LAST: Duration = Duration::from_secs(24 * 3600);
/// Measurements that had less of a CPU than this are used once, and not kept.
const LEAST_CPU_SHARE: f64 = 0.9;
/// Twenty times the largest table.
const LARGEST_TABLE_BYTES: u64 = 64 << 10;

pub(crate) fn core() -> Result<Core, Error> {
    let field = |key: &str| procfs::field("/proc/cpuinfo", key).unwrap_or_default();
    let host_core = table_for_cpuinfo(field);
    let boot: String = procfs::kernel_setting("random/boot_id").unwrap_or_default();
    let heading = format!(
        "# Measured by whyslow {} on {}, boot {boot}\n",
        env!("CARGO_PKG_VERSION"),
        field("model name")
    );
    let with = |texts: &[&str]| {
        let mut table = Table::built_in(host_core)?;
        texts.iter().try_for_each(|text| table.amend(text))?;
        Core::new(&table)
    };
    let cache = cache_file();
    let kept = cache
        .as_deref()
        .and_then(read_fresh)
        .filter(|text| text.starts_with(&heading) && with(&[text]).is_ok());
    let measured =
        Some(kept.unwrap_or_else(|| measure(heading, cache.as_deref()))).filter(|text| with(&[text]).is_ok());

    let path = env::var_os("WHYSLOW_CORE").filter(|path| !path.is_empty()).map(PathBuf::from);
    let failed = |why: String| Error::CoreParameters(path.clone().unwrap_or_default(), why);
    let amendments =
        path.as_ref().map(|path| read_table(path)).transpose().map_err(|error| failed(error.to_string()))?;
    with(&[&measured.unwrap_or_default(), &amendments.unwrap_or_default()])
        .map_err(|error| failed(error.to_string()))
}

/// Keys and numbers are ASCII, so a comment or a name in an older encoding does no harm.
fn read_table(path: &Path) -> io::Result<String> {
    let bytes = whyslow_sys::bounded::read_file(path, LARGEST_TABLE_BYTES)?;
    if bytes.contains(&0) {
        return Err(io::Error::other("it is not UTF-8 text"));
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// `None` if the folder is another user's, as it can be under sudo.
fn cache_file() -> Option<PathBuf> {
    let folder = |name: &str| env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let base = folder("XDG_CACHE_HOME").or(folder("HOME").map(|home| home.join(".cache")))?;
    let owner = base.ancestors().find_map(|folder| fs::metadata(folder).ok())?.uid();
    (owner == fs::metadata("/proc/self").ok()?.uid()).then(|| base.join("whyslow/host.txt"))
}

fn read_fresh(path: &Path) -> Option<String> {
    let age = fs::metadata(path).ok()?.modified().ok()?.elapsed().ok()?;
    read_table(path).ok().filter(|_| age < MEASUREMENTS_LAST)
}

fn measure(heading: String, cache: Option<&Path>) -> String {
    let (start_ns, start_cpu_ns) = (clock::now_ns(), clock::own_cpu_ns());
    let lines = measure_host().into_iter().map(|(key, value)| format!("{key} {value:.2}\n"));
    let text = heading + &lines.collect::<String>();
    let was_alone =
        (clock::own_cpu_ns() - start_cpu_ns) as f64 >= LEAST_CPU_SHARE * (clock::now_ns() - start_ns) as f64;
    if let Some((path, folder)) = cache.filter(|_| was_alone).and_then(|path| Some((path, path.parent()?))) {
        // Another whyslow may be reading it. If it cannot be written, the next run measures again.
        let draft = path.with_extension(std::process::id().to_string());
        let _ = fs::create_dir_all(folder)
            .and_then(|()| fs::write(&draft, &text))
            .and_then(|()| fs::rename(&draft, path));
    }
    text
}

#[test]
fn a_table_is_short_text() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let read = |bytes: &[u8]| fs::write(&file, bytes).and_then(|()| read_table(file.path()));
    assert_eq!(read(b"width 6 # d\xe9codage").unwrap(), "width 6 # d\u{fffd}codage");
    assert!(read(b"\xff\xfew\0i\0").unwrap_err().to_string().contains("UTF-8"));
    assert!(read_table(Path::new("/dev/zero")).unwrap_err().to_string().contains("64 KiB"));
}
