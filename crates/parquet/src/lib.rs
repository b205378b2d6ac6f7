//! Writes profiles as Parquet tables, partitioned by day. `docs/format.md` describes them.
#![forbid(unsafe_code)]

mod part;
mod tables;

use std::collections::VecDeque;
use std::fs::{DirBuilder, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use part::Part;
pub use tables::started_unix_s;
use whyslow_analysis::fleet::Digest;

/// Each holds a row group in memory.
const MOST_OPEN_DAYS: usize = 4;

macro_rules! queries {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../sql/", $name)))),*] };
}

/// They go into every export, so that they always fit its tables.
const QUERIES: [(&str, &str); 7] = queries![
    "duckdb.sql",
    "spark.sql",
    "totals.sql",
    "functions.sql",
    "by_label.sql",
    "overheads.sql",
    "topdown.sql"
];

pub struct Dataset {
    folder: PathBuf,
    /// A part of each table for each day, in order of last use.
    open: VecDeque<(String, Vec<Part>)>,
}

impl Dataset {
    pub fn create(folder: &Path) -> io::Result<Self> {
        create_private_folders(&folder.join("sql"))?;
        for (name, text) in QUERIES {
            create_private_file(&folder.join("sql").join(name))?.write_all(text.as_bytes())?;
        }
        Ok(Self { folder: folder.into(), open: VecDeque::new() })
    }

    /// `file` is where the profile came from, and `date` its day as `YYYY-MM-DD`.
    pub fn add(&mut self, digest: &Digest, file: &Path, date: &str) -> io::Result<()> {
        let id = profile_id(digest, file);
        let known =
            self.open.iter().position(|(day, _)| day == date).and_then(|index| self.open.remove(index));
        let mut parts = known.map_or_else(|| self.open_day(date, id), |(_, parts)| Ok(parts))?;
        for (table, part) in tables::TABLES.iter().zip(&mut parts) {
            (table.fill)(&tables::Source { id, digest, file }, part)?;
        }
        self.open.push_back((date.into(), parts));
        Ok(())
    }

    /// A part is named after its first profile, so that exports of other profiles can be copied into the same folders.
    fn open_day(&mut self, date: &str, first_id: i64) -> io::Result<Vec<Part>> {
        if self.open.len() == MOST_OPEN_DAYS {
            self.open.pop_front().into_iter().flat_map(|(_, parts)| parts).try_for_each(Part::close)?;
        }
        let create = |table: &tables::Table| {
            let folder = self.folder.join(table.name).join(format!("date={date}"));
            create_private_folders(&folder)?;
            Part::create(&folder.join(format!("part-{first_id:016x}.parquet")), table.schema)
        };
        tables::TABLES.iter().map(create).collect()
    }

    pub fn finish(self) -> io::Result<()> {
        self.open.into_iter().flat_map(|(_, parts)| parts).try_for_each(Part::close)
    }
}

fn create_private_folders(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// The tables hold command lines, and are copied out of their folder.
fn create_private_file(path: &Path) -> io::Result<File> {
    File::options().write(true).create_new(true).mode(0o600).open(path)
}

fn profile_id(digest: &Digest, file: &Path) -> i64 {
    let mut hasher = DefaultHasher::new();
    (file, &digest.run.labels, digest.run.started_unix_s, digest.wall_ns, digest.cpu_ns()).hash(&mut hasher);
    (hasher.finish() >> 1) as i64
}
