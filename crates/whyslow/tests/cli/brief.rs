//! `--brief`, for `report` and `annotate`.

use std::fs;

use serde_json::Value;
use whyslow_testkit::{reworded, written};

use crate::{stored, workshop};

const MOST_BYTES: usize = 8000;
const CAUSES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/causes");

#[test]
fn it_has_the_full_reports_figures() {
    let shop = workshop();
    fs::copy(format!("{CAUSES}/memory-latency.data"), shop.path("whyslow.data")).unwrap();
    let [full, brief] = ["report --json", "report --json --brief --limit 2"]
        .map(|args| serde_json::from_str::<Value>(&shop.text(args)).unwrap());
    for key in [
        "/findings/0/cause",
        "/findings/0/file",
        "/findings/1/line",
        "/findings/0/advice",
        "/functions/1/name",
    ] {
        assert_eq!(brief.pointer(key).unwrap(), full.pointer(key).unwrap());
    }
    for key in ["/run/wall_s", "/findings/0/time_share", "/functions/0/self_share", "/topdown/backend_bound"]
    {
        let [short, exact] = [&brief, &full].map(|json| json.pointer(key).unwrap().as_f64().unwrap());
        assert!((short / exact - 1.0).abs() < 1e-3, "{key}");
    }
    assert_eq!(brief["omitted"]["functions"], full["functions"].as_array().unwrap().len() - 2);
    let (file, line) = (full["findings"][0]["file"].as_str().unwrap(), "total += order->amount");
    for args in ["report --brief", "report --brief --json", "annotate --brief total_with_fee"] {
        let text = shop.text(args);
        assert!(text.contains(file) && text.contains(line), "{text}");
    }
}

#[test]
fn no_profile_makes_it_longer() {
    let shop = workshop();
    let paths = [format!("{CAUSES}/allocator.data"), format!("{}/format-1-calls.data", stored::FOLDER)];
    // The last are accents, which take no room on a screen.
    let paddings = [(0, 'a'), (1500, 'a'), (1500, '\u{300}')];
    for (path, (length, first)) in paths.iter().flat_map(|path| paddings.map(|padding| (path, padding))) {
        let letter = |_| char::from_u32(u32::from(first) + fastrand::u32(..26)).unwrap();
        let mut profile = reworded(path, |text| text.chars().chain((0..length).map(letter)).collect());
        profile.warnings.extend(vec!["A warning. ".repeat(100); 50]);
        profile.run.command.extend(vec!["argument".into(); 2000]);
        fs::write(shop.path("whyslow.data"), written(profile)).unwrap();
        let print = |args| shop.whyslow("", args).env("COLUMNS", "1000").output().unwrap();
        let [text, json, code] =
            ["report --brief --limit 9999", "report --brief --json --limit 9999", "annotate --brief *"]
                .map(print);
        for output in [&text, &json].into_iter().chain(path.contains("allocator").then_some(&code)) {
            assert!(
                output.status.success() && (50..=MOST_BYTES).contains(&output.stdout.len()),
                "{path} {first}: {output:?}"
            );
        }
        let json: Value = serde_json::from_slice(&json.stdout).unwrap();
        assert!(json["functions"][0]["name"].is_string() && json["omitted"]["warnings"].as_u64() > Some(40));
    }
}
