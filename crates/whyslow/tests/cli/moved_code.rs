//! Code keeps its own name when it moves, and when other code takes its place.

use whyslow_testkit::{Access, skip};

use crate::stacks::check_path;
use crate::{doctor_allows, workshop};

#[test]
fn a_library_is_not_taken_for_the_one_that_had_its_address() {
    let shop = workshop();
    shop.build("reloads", "-ldl").shell(
        "for name in first other; do cc -O2 -g -shared -fPIC -DNAME=$name reloads.c -o $name.so; done",
    );
    for command in ["ln -sf $1 current.so", "cp $1 new.so; mv new.so current.so", "cp $1 current.so"] {
        for access in [Access::Own, Access::NoPerf] {
            shop.shell("rm -f current.so");
            let run = shop.record_with(shop.whyslow(access.limits(), "record ./reloads").arg(command));
            let share = |name: &str, caller: &str| run.share(|stack| stack.has(&[name, caller]));
            // On a busy machine a file can be gone before whyslow looks. Its code then has no name.
            let right = share("first", "with_first") + share("other", "with_other");
            let wrong = share("first", "with_other") + share("other", "with_first");
            assert!(right > 0.0 && wrong == 0.0, "{access:?} {command}: {right} and {wrong}");
        }
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn code_that_is_moved_to_anonymous_memory_keeps_its_names() {
    let shop = workshop();
    shop.build("known_split", "");
    for access in [Access::Own, Access::NoPerf] {
        let path = ["heavy", "driver", "main"];
        check_path(&shop.record(access, "./known_split 0.5 moved"), &path, &format!("{access:?}"));
        if !doctor_allows(&shop, access.limits(), "ptrace_attach") {
            return skip("Yama forbids reading another process");
        }
        let target = shop.start(&mut shop.confined(access.limits(), "./known_split", "60 moved"));
        let run = shop.record(access, &format!("-p {} --duration 1 --interrupt", target.0.id()));
        check_path(&run, &path, &format!("{access:?}, attached"));
    }
}
