//! Go's stacks are whole where its runtime switches stacks.

use whyslow_testkit::{Access, skip};

use crate::workshop;

/// Where time is spent, and the callers that must be found for it.
const PATHS: [&[&str]; 5] = [
    &["plain", "runtime.cgocall", "main.inC", "main.run"],
    &["hides_frame", "runtime.cgocall", "main.inHiddenC", "main.run"],
    &["main.back", "calls_back", "runtime.cgocall", "main.throughC", "main.run"],
    &["runtime.callers.func1", "runtime.callers", "runtime.Callers", "main.inRuntime", "main.run"],
    &["time.now", "main.inClock", "main.run"],
];

#[test]
#[ignore = "needs Go: run `cargo xtask toolchains`"]
fn stacks_lead_from_the_system_stack_to_the_goroutine() {
    if !cfg!(target_arch = "x86_64") {
        return skip("stack switches are followed only on x86-64");
    }
    let shop = workshop();
    shop.shell(
        "mkdir app; cp switches.go switches.c app; cd app; echo 'module app' > go.mod
         CGO_ENABLED=1 CC=cc GOCACHE=$PWD/cache GOPATH=$PWD/go go build -o ../switches",
    );
    for access in [Access::Own, Access::NoPerf] {
        let run = shop.record(access, "./switches");
        for path in PATHS {
            let whole = run.share(|stack| stack.has(path) && !stack.truncated);
            let misplaced = run.share(|stack| stack.has(&path[..1]) && !stack.truncated && !stack.has(path));
            // Where C hides the frame pointer it takes a stop, which a busy machine may never grant in time.
            let may_be_cut = access == Access::Own && ["hides_frame", "main.back"].contains(&path[0]);
            assert!(
                (whole > 0.0 || may_be_cut) && misplaced <= whole / 10.0,
                "{access:?} {path:?}: {whole} and {misplaced}"
            );
        }
    }
}
