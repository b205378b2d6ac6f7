//! `--html` and `--open`. `cargo xtask page` has a browser use the pages themselves.

use std::fs;

use crate::exports::with_stored_profile;
use crate::{stderr, workshop};

fn is_page(text: &str) -> bool {
    text.starts_with("<!doctype html>") && text.ends_with("</html>\n")
}

#[test]
fn a_page_stands_in_for_the_report_and_the_diff() {
    let shop = with_stored_profile();
    for command in ["report", "diff whyslow.data whyslow.data"] {
        assert_eq!(shop.text(&format!("{command} --html out.html")), "");
        let page = fs::read_to_string(shop.path("out.html")).unwrap();
        assert!(is_page(&page) && page.contains("default-src 'none'"));
        assert_eq!(shop.text(&format!("{command} --html - --json")), page);
        assert!(shop.text(&format!("{command} --html out.html --json")).starts_with('{'));
    }
}

#[test]
fn a_page_that_cannot_be_written_stops_the_run_before_it_starts() {
    let shop = workshop();
    for command in ["", "calls"] {
        let output = shop.run("", &format!("{command} --html no/out.html -- touch ran"));
        assert!(output.status.code() == Some(125) && stderr(&output).contains("does not exist"));
        assert!(!shop.path("ran").exists());
    }
    assert_eq!(shop.run("", "report --no-source").status.code(), Some(2));
}

#[test]
fn open_hands_the_page_to_the_browser_and_survives_having_none() {
    let shop = with_stored_profile();
    let open = |browser: &str| {
        let mut command = shop.whyslow("", "report --open");
        command.env("BROWSER", browser).env("PATH", shop.path("none")).output().unwrap()
    };
    let failed = open("/bin/false");
    assert!(failed.status.success() && stderr(&failed).contains("Open the file yourself"), "{failed:?}");

    shop.shell("mkdir opened");
    assert!(open("/bin/cp -t opened %s").status.success());
    // whyslow does not wait for a browser to end.
    shop.shell(
        "for try in $(seq 600); do cmp -s whyslow.html opened/whyslow.html && exit; sleep 0.1; done; false",
    );
}
