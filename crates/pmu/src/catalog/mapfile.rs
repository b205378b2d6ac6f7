//! The `mapfile.csv` of Intel's and Linux's catalogs: a pattern of CPUs, a version, a path, a kind, and perhaps more.

use crate::{CpuId, Files};

/// The rows for this CPU. None leads out of the folder.
pub(super) fn rows(files: &dyn Files, folder: &str, cpu_id: &CpuId) -> Vec<Vec<String>> {
    let text = files.read(&format!("{folder}/mapfile.csv")).unwrap_or_default();
    let fields =
        |line: &str| line.split(',').map(|field| field.trim().trim_matches('"').to_owned()).collect();
    let rows = text.trim_start_matches('\u{feff}').split(['\n', '\r']).map(fields);
    rows.filter(|row: &Vec<String>| row.len() >= 4 && !row[2].contains("..") && cpu_id.matches(&row[0]))
        .collect()
}
