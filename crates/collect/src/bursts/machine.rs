//! The parameters of this machine's core: its table, then what was measured here, then the user's amendments.
//!
//! Measuring takes a CPU and sweeps the caches for up to half a second. That would delay a short command and disturb a
//! running one, so it is done after a recording, for the next. The first recording on a machine has only the table, and
//! what the core says of itself.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;
use std::{env, io};

use whyslow_lookahead::{describe_host, measure_host, measure_kernels};
use whyslow_model::core::{Core, Table, calibrate, table_for_cpuinfo};
use whyslow_sys::cache::Cache;
use whyslow_sys::{clock, procfs};

use crate::Error;

/// A virtual machine's neighbours change, and it may move to another host.
const MEASUREMENTS_LAST: Duration = Duration::from_secs(24 * 3600);
/// Measurements that had less of a CPU than this are not kept, and the next try waits.
const LEAST_CPU_SHARE: f64 = 0.9;
const BETWEEN_TRIES: Duration = Duration::from_secs(600);
/// A recording that is followed by the first measurements lasts at least this long, and one that renews them this long.
const RUN_BEFORE_FIRST: Duration = Duration::from_millis(250);
const RUN_BEFORE_RENEWAL: Duration = Duration::from_secs(10);
/// Twenty times the largest table.
const LARGEST_TABLE_BYTES: u64 = 64 << 10;

fn cpuinfo(key: &str) -> String {
    procfs::field("/proc/cpuinfo", key).unwrap_or_default()
}

fn lines(parameters: Vec<(&str, f64)>) -> String {
    parameters.into_iter().map(|(key, value)| format!("{key} {value:.2}\n")).collect()
}

/// The built-in table to start from.
static TABLE_NAME: LazyLock<String> = LazyLock::new(|| {
    env::var("WHYSLOW_TABLE")
        .ok()
        .filter(|name| !name.is_empty())
        .unwrap_or_else(|| table_for_cpuinfo(cpuinfo).into())
});

/// Measurements amend one table, so each has its own.
fn cache_entry() -> String {
    format!("host-{}.txt", *TABLE_NAME)
}

/// Caches, memory and penalties, and for a table that nobody has checked, the core itself.
fn measure() -> String {
    let unchecked = Table::built_in(&TABLE_NAME)
        .ok()
        .filter(|table| Core::new(table).is_ok_and(|core| !core.traits.checked));
    let calibration = unchecked.and_then(|table| calibrate(&table, &measure_kernels()?).ok());
    calibration.unwrap_or_default() + &lines(measure_host())
}

/// What was measured on this kind of processor, and how long ago. It is empty if every try was disturbed.
fn kept() -> Option<(&'static str, Duration)> {
    let entry = Cache::of_user().get(&cache_entry(), &cpuinfo("model name"))?;
    Some((str::from_utf8(entry.bytes).ok()?, entry.age))
}

pub(crate) fn core() -> Result<Core, Error> {
    let built_in = Table::built_in(&TABLE_NAME).map_err(Error::CoreTable)?;
    let with = |texts: &[&str]| {
        let mut table = built_in.clone();
        texts.iter().try_for_each(|text| table.amend(text))?;
        Core::new(&table)
    };
    let kept = kept().map(|(text, _)| text.to_owned()).filter(|text| !text.is_empty());
    let is_valid = |text: &String| with(&[text]).is_ok();
    let measured = kept.filter(is_valid).or_else(|| Some(lines(describe_host())).filter(is_valid));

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

fn is_due(kept: Option<(&str, Duration)>, run: Duration) -> bool {
    match kept {
        None => run >= RUN_BEFORE_FIRST,
        Some(("", age)) => run >= RUN_BEFORE_FIRST && age >= BETWEEN_TRIES,
        Some((_, age)) => run >= RUN_BEFORE_RENEWAL && age >= MEASUREMENTS_LAST,
    }
}

/// For the end of a recording that has lasted `run_ns`.
pub(crate) fn measure_machine_if_due(run_ns: u64) {
    let kept = kept();
    let keep = |text: &str| Cache::of_user().put(&cache_entry(), &cpuinfo("model name"), text.as_bytes());
    // Writing first dates the try, and shows whether its results could be kept.
    if is_due(kept, Duration::from_nanos(run_ns)) && keep(kept.map_or("", |(text, _)| text)) {
        let (start_ns, start_cpu_ns) = (clock::now_ns(), clock::own_cpu_ns());
        let text = measure();
        if (clock::own_cpu_ns() - start_cpu_ns) as f64
            >= LEAST_CPU_SHARE * (clock::now_ns() - start_ns) as f64
        {
            keep(&text);
        }
    }
}

#[test]
fn only_a_run_that_is_long_beside_it_is_followed_by_a_measurement() {
    let due = |kept: Option<(&str, u64)>| {
        let kept = kept.map(|(text, minutes)| (text, Duration::from_secs(60 * minutes)));
        [40, 2000, 20_000].map(|run_ms| is_due(kept, Duration::from_millis(run_ms)))
    };
    assert_eq!([due(None), due(Some(("", 60)))], [[false, true, true]; 2]);
    assert_eq!([due(Some(("", 1))), due(Some(("l3-kib 1", 60)))], [[false; 3]; 2]);
    assert_eq!(due(Some(("l3-kib 1", 2000))), [false, false, true]);
}

#[test]
fn a_table_is_short_text() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let read = |bytes: &[u8]| std::fs::write(&file, bytes).and_then(|()| read_table(file.path()));
    assert_eq!(read(b"width 6 # d\xe9codage").unwrap(), "width 6 # d\u{fffd}codage");
    assert!(read(b"\xff\xfew\0i\0").unwrap_err().to_string().contains("UTF-8"));
    assert!(read_table(Path::new("/dev/zero")).unwrap_err().to_string().contains("64 KiB"));
}
