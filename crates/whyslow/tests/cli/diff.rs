//! `whyslow diff`. That it names no other function is statistical, and in `cargo xtask diff`.

use serde_json::Value;

use crate::{stderr, workshop};

#[test]
fn the_last_two_profiles_are_compared_by_name() {
    let shop = workshop();
    let alone = shop.run("", "diff");
    assert!(alone.status.code() == Some(1) && stderr(&alone).contains("not two profiles"));

    shop.build("thirds", "").shell("cc -O1 -g -no-pie -pthread thirds.c -o rebuilt");
    shop.text("record --lookahead off ./thirds 0.1");
    shop.text("record --lookahead off ./rebuilt 0.6");
    let json: Value = serde_json::from_str(&shop.text("diff --json")).unwrap();
    let number = |value: &Value| value.as_f64().unwrap();
    let spin = &json["changed"][0];
    assert!(spin["name"] == "spin" && number(&spin["before_s"]) > 0.0, "{json:#}");
    assert!(number(&spin["after_s"]) > 2.0 * number(&spin["before_s"]));
    let parts: f64 = json["split"].as_object().unwrap().values().map(|part| number(&part["change_s"])).sum();
    assert!((parts - (number(&json["after_s"]) - number(&json["before_s"]))).abs() < 1e-6);
    assert!(json["topdown"].is_null() && json["warnings"].to_string().contains("lookahead was turned off"));

    let same = shop.text("diff whyslow.data whyslow.data");
    assert!(same.contains("No clear change") && same.contains("No function's own time changed"), "{same}");
}
