//! The seam between this crate and the world: sysfs, /proc and catalogs are all read through it.

use std::collections::{BTreeMap, BTreeSet};

pub trait Files {
    fn read(&self, path: &str) -> Option<String>;
    /// The names in a folder, sorted. Empty if it is not one.
    fn list(&self, path: &str) -> Vec<String>;
}

/// Files held in memory, by path.
impl Files for BTreeMap<String, String> {
    fn read(&self, path: &str) -> Option<String> {
        self.get(path).cloned()
    }

    fn list(&self, path: &str) -> Vec<String> {
        let prefix = format!("{path}/");
        let names = self.keys().filter_map(|key| key.strip_prefix(&prefix)?.split('/').next());
        names.collect::<BTreeSet<_>>().into_iter().map(str::to_owned).collect()
    }
}

/// Decimal, or hexadecimal after `0x`.
pub(crate) fn integer(text: &str) -> Option<u64> {
    let text = text.trim();
    match text.strip_prefix("0x").or(text.strip_prefix("0X")) {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => text.parse().ok(),
    }
}

/// The numbers of a list such as `0-3,8`.
pub fn number_list(text: &str) -> Option<Vec<u32>> {
    let mut numbers = Vec::new();
    for range in text.trim().split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (first, last) = (first.trim().parse::<u16>().ok()?, last.trim().parse::<u16>().ok()?);
        numbers.extend((first <= last).then_some(u32::from(first)..=last.into())?);
        if numbers.len() > 1 << u16::BITS {
            return None;
        }
    }
    Some(numbers)
}

#[test]
fn a_list_is_no_longer_than_all_cpus() {
    assert_eq!(number_list("0-2, 8\n"), Some(vec![0, 1, 2, 8]));
    assert_eq!(["0-65535", "0-65535,0-65535"].map(|list| number_list(list).is_some()), [true, false]);
}
