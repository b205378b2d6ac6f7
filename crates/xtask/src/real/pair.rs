//! A pair's folder in suites/real: its labels and its workload.

use std::fs;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use super::Part;

/// A third of the first 33 names hash below this. Moving it would open pairs that were held out.
const HELD_OUT_BELOW: u32 = 0x688a_0000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Client {
    Cargo,
    Pip,
    Npm,
}

/// Lines of the slow release.
pub struct Place {
    pub function: String,
    /// From the package's root.
    pub file: String,
    pub lines: RangeInclusive<u64>,
}

pub struct Pair {
    pub name: String,
    pub workload: PathBuf,
    pub client: Client,
    pub package: String,
    pub slow: String,
    pub fast: String,
    pub causes: Vec<String>,
    /// What the fix changed, and then what it spared from running.
    pub places: Vec<Place>,
    /// For Rust: more keys of the dependency.
    pub options: String,
    /// For C and C++: shell patterns from the package's root.
    pub compile: String,
    pub include: String,
    pub flags: String,
}

pub fn all() -> Vec<Pair> {
    let entries = fs::read_dir(crate::root().join("suites/real")).expect("the suite").flatten();
    let mut folders: Vec<_> = entries.map(|entry| entry.path()).collect();
    folders.retain(|path| path.is_dir() && !path.ends_with("common"));
    folders.sort();
    let read =
        |folder: &PathBuf| Pair::read(folder).unwrap_or_else(|why| panic!("{}: {why}", folder.display()));
    folders.iter().map(read).collect()
}

impl Place {
    /// From `FUNCTION FILE FIRST-LAST`.
    fn parse(text: &str) -> Option<Self> {
        let [function, file, lines] = Vec::from_iter(text.split_whitespace()).try_into().ok()?;
        let (first, last) = lines.split_once('-')?;
        let lines = first.parse().ok()?..=last.parse().ok()?;
        (!lines.is_empty()).then(|| Self { function: function.into(), file: file.into(), lines })
    }
}

impl Pair {
    fn read(folder: &Path) -> Result<Self, String> {
        let folder = folder.canonicalize().map_err(|error| error.to_string())?;
        let text = fs::read_to_string(folder.join("labels.txt")).map_err(|error| error.to_string())?;
        let values = |key: &'static str| {
            text.lines().filter_map(move |line| line.strip_prefix(key)?.strip_prefix(": "))
        };
        let optional = |key| values(key).next().unwrap_or_default().to_owned();
        let required = |key| values(key).next().ok_or(format!("no `{key}`"));
        for key in ["source", "fix", "changed"] {
            required(key)?;
        }
        let (client, package) = match required("package")?.split_once(' ') {
            Some(("cargo", package)) => (Client::Cargo, package),
            Some(("pip", package)) => (Client::Pip, package),
            Some(("npm", package)) => (Client::Npm, package),
            _ => return Err("`package` is cargo, pip or npm, and a name".into()),
        };
        let place = |text| Place::parse(text).ok_or(format!("`{text}` is not FUNCTION FILE FIRST-LAST"));
        let mut workloads = ["main.rs", "main.c", "main.cpp"].into_iter().map(|name| folder.join(name));
        Ok(Self {
            name: folder.file_name().unwrap_or_default().to_string_lossy().into_owned(),
            workload: workloads.find(|path| path.is_file()).ok_or("no workload")?,
            client,
            package: package.into(),
            slow: required("slow")?.into(),
            fast: required("fast")?.into(),
            causes: required("causes")?.split_whitespace().map(String::from).collect(),
            places: values("changed").chain(values("spared")).map(place).collect::<Result<_, _>>()?,
            options: optional("options"),
            compile: optional("compile"),
            include: optional("include"),
            flags: optional("flags"),
        })
    }

    /// By FNV-1a of the name, so that nobody chooses, and a new pair moves no other.
    pub fn part(&self) -> Part {
        let step = |hash: u32, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
        if self.name.bytes().fold(0x811c_9dc5, step) < HELD_OUT_BELOW { Part::HeldOut } else { Part::Open }
    }

    /// The name of a release's folder, both in Cargo's cache and in ours.
    pub fn release(&self, version: &str) -> String {
        format!("{}-{version}", self.package)
    }

    /// The release's folder is part of the match, since many packages have a src/lib.rs.
    pub fn has_line(&self, file: &str, line: u64) -> bool {
        let release = PathBuf::from(self.release(&self.slow));
        let has = |place: &Place| {
            Path::new(file).ends_with(release.join(&place.file)) && place.lines.contains(&line)
        };
        self.places.iter().any(has)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_parse_and_a_third_is_held_out() {
        let pairs = all();
        for pair in &pairs {
            assert!(pair.workload.is_file() && pair.slow != pair.fast, "{}", pair.name);
            assert_eq!(pair.workload.ends_with("main.rs"), pair.include.is_empty(), "{}", pair.name);
        }
        let held_out = pairs.iter().filter(|pair| pair.part() == Part::HeldOut).count();
        assert!(pairs.len() >= 30);
        assert!((0.25..0.42).contains(&(held_out as f64 / pairs.len() as f64)), "{held_out} are held out");
    }

    #[test]
    fn a_line_must_be_in_the_slow_release() {
        let pair = all().into_iter().find(|pair| pair.name == "base64-decode").unwrap();
        assert!(pair.has_line("/cache/base64-0.2.1/src/lib.rs", 220));
        assert!(!pair.has_line("/cache/base64-0.2.1/src/lib.rs", 250));
        assert!(!pair.has_line("/cache/other-0.2.1/src/lib.rs", 220));
    }
}
