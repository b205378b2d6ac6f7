//! Real `perf stat` output, whose percentages must come back from the counts alone.

use whyslow_testkit::shared_data;

use crate::{figure, read, sources};

const WORDINGS: [(&str, &str); 7] = [
    ("of all branches", "branch_miss_rate"),
    ("frontend cycles idle", "frontend_cycles_idle"),
    ("of all L1-dcache accesses", "l1d_miss_rate"),
    ("bad speculation", "bad_speculation"),
    ("frontend bound", "frontend_bound"),
    ("backend bound", "backend_bound"),
    ("retiring", "retiring"),
];

/// Each block's metrics and percentages, from perf's comments.
fn published(text: &str) -> Vec<Vec<(String, f64)>> {
    let percentage = |line: &str| {
        let (value, what) = line.split_once('#')?.1.split_once('%')?;
        let what = what.split('(').next()?.trim();
        let name = WORDINGS.iter().find(|(words, _)| *words == what).map_or(what, |(_, name)| name);
        Some((name.to_owned(), value.trim().parse().ok()?))
    };
    text.split("Performance counter stats")
        .skip(1)
        .map(|block| block.lines().filter_map(percentage).collect())
        .collect()
}

#[test]
fn perfs_percentages_come_back() {
    let Some((counts, catalogs)) = shared_data("counts").zip(shared_data("catalogs")) else { return };
    let (sources, mut compared, mut worst) = (sources(&catalogs), 0, 0f64);
    for (folder, cpu_id) in
        [("intel-two_sum", "GenuineIntel-6-8C-1"), ("amd-zen4-benchpicalc", "AuthenticAMD-25-61-2")]
    {
        let paths = std::fs::read_dir(counts.join(folder)).unwrap().map(|entry| entry.unwrap().path());
        for path in paths.filter(|path| path.extension().is_some()) {
            let text = std::fs::read_to_string(&path).unwrap();
            let bare: String =
                text.lines().map(|line| format!("{}\n", line.split('#').next().unwrap())).collect();
            for (cpu_id, sources) in [("", &[][..]), (cpu_id, &[]), (cpu_id, &sources)] {
                let (runs, expected) = (read(&bare, cpu_id, sources).unwrap(), published(&text));
                assert_eq!(runs.len(), expected.len(), "{}", path.display());
                for (run, (name, percent)) in
                    runs.iter().zip(&expected).flat_map(|(run, all)| all.iter().map(move |one| (run, one)))
                {
                    let miss = (figure(run, name).unwrap() - percent).abs();
                    assert!(
                        miss <= 0.1,
                        "{} {name} as `{cpu_id}`: {:?}, not {percent}",
                        path.display(),
                        figure(run, name)
                    );
                    (compared, worst) = (compared + 1, worst.max(miss));
                }
            }
        }
    }
    println!("{compared} percentages, the worst {worst:.3} off");
}

/// WindowsPerf names each count's metric, so each metric is given its own group's counts, in perf's form.
#[test]
fn windows_perfs_operation_mix_comes_back() {
    let Some((counts, catalogs)) = shared_data("counts").zip(shared_data("catalogs")) else { return };
    let text = std::fs::read_to_string(counts.join("arm-n1-windowsperf/operation-mix.txt")).unwrap();
    let rows: Vec<Vec<_>> = text.lines().map(|line| line.split_whitespace().collect()).collect();
    let results: Vec<_> = rows.iter().filter(|row| row.get(1) == Some(&"neoverse-n1")).collect();
    assert_eq!(results.len(), 7);
    for result in results {
        let group = rows.iter().filter(|row| row.len() == 6 && row[3].ends_with(&format!(",{}", result[2])));
        let text: String = group.map(|row| format!("  {}  {}\n", row[5], row[1])).collect();
        for sources in [Vec::new(), sources(&catalogs)] {
            let found = figure(&read(&text, "0x414fd0c1", &sources).unwrap()[0], result[2]).unwrap();
            assert!((found - result[3].parse::<f64>().unwrap()).abs() < 0.001, "{result:?}: {found}");
        }
    }
}
