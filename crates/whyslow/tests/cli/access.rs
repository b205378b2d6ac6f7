//! The same answers with any rights, and no harm done in getting them.

use whyslow_testkit::{Access, skip};

use crate::{doctor_allows, doctor_check, workshop};

#[test]
fn a_refusal_is_named_and_worked_around() {
    let shop = workshop();
    shop.build("nested", "");
    for limits in ["nobody refuse=perf", "nobody kill=perf"] {
        let run = shop.record_with(&mut shop.whyslow(limits, "record ./nested"));
        assert!(run.sampler() == "ptrace" && run.self_share("leaf") > 0.0);
        assert!(
            matches!(run.warnings("ptrace")[..], [line] if line.contains("seccomp") && line.contains("--cap-add PERFMON"))
        );
        assert_eq!(doctor_check(&shop, limits, "perf_event")["cause"], "seccomp");
    }
    assert_eq!(doctor_check(&shop, "kill=ptrace", "ptrace")["cause"], "seccomp");
    assert_eq!(shop.run("refuse=perf refuse=ptrace", "doctor").status.code(), Some(1));
}

#[test]
fn an_ordinary_user_gets_perf_event_at_the_default_setting() {
    let shop = workshop();
    let paranoid: Option<i32> = whyslow_sys::procfs::kernel_setting("perf_event_paranoid");
    if paranoid != Some(2) || doctor_check(&shop, "nobody", "perf_event")["cause"] == "seccomp" {
        return skip("this needs perf_event_paranoid=2, and no seccomp filter");
    }
    assert!(doctor_allows(&shop, "nobody", "perf_event"));
    assert_eq!(doctor_check(&shop, "nobody", "kernel_sampling")["cause"], "sysctl");
    shop.build("nested", "");
    assert_eq!(shop.record(Access::Unprivileged, "./nested").sampler(), "perf-user");

    let run = shop.record_with(&mut shop.whyslow("nobody refuse=ptrace", "record ./nested"));
    assert!(run.self_share("leaf") > 0.5 && run.warnings("lack their callers").len() == 1);
    // Other tests may hold all of this user's allowance, and then it must fall back and say why.
    let run = shop.record_with(&mut shop.whyslow("nobody memlock=0", "record ./nested"));
    assert!(
        run.self_share("leaf") > 0.0
            && (run.sampler() == "perf-user" || run.warnings("ulimit -l").len() == 1)
    );
}

#[test]
fn kernel_time_stands_under_its_caller() {
    let shop = workshop();
    shop.build("kernel_half", "");
    for access in Access::ALL {
        let run = shop.record(access, "./kernel_half read 1.5");
        assert!(run.kernel_share("read", "read_input") > 0.1, "{access:?}: {}", run.json["kernel"]);
        assert!(run.sampler() == "perf" || run.self_share("[kernel]") > 0.1);
        let run = shop.record(access, "./kernel_half fault 1.5");
        assert!(
            run.sampler() != "perf" && !cfg!(target_arch = "x86_64")
                || run.kernel_share("page fault", "touch_pages") > 0.0,
            "{access:?}: {}",
            run.json["kernel"]
        );
    }
}

#[test]
fn waits_have_their_stacks_and_reasons() {
    let shop = workshop();
    for flags in ["", "-O0"] {
        shop.build("thirds", flags);
        for access in Access::ALL {
            let run = shop.record(access, "./thirds 0.5");
            assert!(
                run.waited("sleep", &["sys_clock_nanosleep", "take_nap"]) > 0.1,
                "{access:?} {flags}: {}",
                run.json["waits"]
            );
            // Its frame cannot be left without a register that only a stop would show.
            let naps = run.list("waits").iter().filter(|wait| wait["caller"]["function"] == "take_nap");
            for nap in naps {
                assert!(
                    nap["truncated"] != nap["stack"].as_array().unwrap().contains(&"main".into()),
                    "{nap}"
                );
            }
            assert!(
                run.waited("lock", &["sys_futex", "take_lock", "main"]) > 0.1,
                "{access:?} {flags}: {}",
                run.json["waits"]
            );
        }
    }
}

#[test]
fn more_threads_than_cpus_wait_for_one() {
    let shop = workshop();
    if shop.shell("cut -d' ' -f3 /proc/$$/schedstat || echo 0").trim() == "0" {
        return skip("this kernel keeps no scheduler statistics");
    }
    let cpu = shop.shell("awk '/Cpus_allowed_list/ { print $2 + 0 }' /proc/self/status");
    let run = shop.build("threads", "").record(Access::Own, &format!("taskset -c {cpu} ./threads 4 0.3"));
    assert!(run.waited("a free CPU", &[]) > 0.5, "{}", run.json["waits"]);
}
