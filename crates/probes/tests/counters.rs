use std::process::Command;

#[test]
fn regions_read_a_simulated_processors_counters() {
    let program = concat!(env!("CARGO_TARGET_TMPDIR"), "/simulated_counters");
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/simulated_counters.c");
    assert!(Command::new("cc").args(["-O2", source, "-o", program]).status().unwrap().success());
    assert!(Command::new(program).status().unwrap().success());
}
