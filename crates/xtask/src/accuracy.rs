//! Programs whose split of time is known by construction, under each kind of access.

use whyslow_testkit::{Access, Recorded, Stack, Workshop};

use crate::scoreboard::{Scoreboard, at_least, at_most};

type Figure<'a> = &'a dyn Fn(&Recorded) -> f64;

pub fn run(workshop: &Workshop, runs: usize, board: &mut Scoreboard) {
    for program in ["split", "rhythm", "threads", "kernel_half", "thirds", "deep", "echo_server", "locks"] {
        workshop.build(program, "");
    }
    for access in Access::ALL {
        let record = |command: &str| (0..runs).map(|_| workshop.record(access, command)).collect::<Vec<_>>();
        let each = |all: &[Recorded], figure: Figure| all.iter().map(figure).collect::<Vec<_>>();

        let all = record("./split 3");
        println!("\n{access:?} (sampler: {})", all[0].sampler());
        board.check("75/25: compute, %", &each(&all, &|run| 100.0 * run.self_share("compute")), 72.0..=78.0);
        board.check("75/25: load, %", &each(&all, &|run| 100.0 * run.self_share("load")), 22.0..=28.0);

        let first_quarter = |run: &Recorded| 100.0 * run.share(|stack| stack.has(&["first_quarter"]));
        board.check(
            "a quarter of each millisecond, %",
            &each(&record("./rhythm"), &first_quarter),
            22.0..=28.0,
        );

        let all = record("./threads 200 0.02");
        board.check(
            "busy threads seen, of 200",
            &each(&all, &|run| run.busy_threads("worker-") as f64),
            200.0..=200.0,
        );

        let in_read = |run: &Recorded| 100.0 * run.kernel_share("read", "read_input");
        board.check(
            "half in read: read under its caller, %",
            &each(&record("./kernel_half read 3"), &in_read),
            46.0..=54.0,
        );
        let all = record("./kernel_half fault 3");
        let in_kernel = |run: &Recorded| 100.0 * run.share(|stack| stack.has(&["touch_pages"]));
        board.check(
            "half in page faults and munmap: under their caller, %",
            &each(&all, &in_kernel),
            46.0..=54.0,
        );
        board.check(
            "  of which page faults, %",
            &each(&all, &|run| 100.0 * run.kernel_share("page fault", "touch_pages")),
            20.0..=50.0,
        );

        let all = record("./thirds 1");
        let cpu_s = |run: &Recorded| {
            run.list("threads")[0]["cpu_s"].as_f64().unwrap_or(0.0)
                * run.share(|stack| stack.has(&["spin", "main"]))
        };
        board.check("thirds: spinning, s", &each(&all, &cpu_s), 0.95..=1.05);
        board.check(
            "thirds: sleeping, s",
            &each(&all, &|run| run.waited("sleep", &["take_nap"])),
            0.95..=1.05,
        );
        board.check(
            "thirds: on the mutex, s",
            &each(&all, &|run| run.waited("lock", &["take_lock", "main"])),
            0.95..=1.05,
        );

        let all = record("./deep 1");
        let is_wrong =
            |stack: &Stack| stack.has(&["leaf_a", "caller_b"]) || stack.has(&["leaf_b", "caller_a"]);
        board.check(
            "deep stacks that reach main, %",
            &each(&all, &|run| 100.0 * run.share(|stack| stack.has(&["main"]))),
            at_least(97.0),
        );
        let wrong: f64 = each(&all, &|run| run.stacks().filter(is_wrong).count() as f64).iter().sum();
        board.check("deep stacks with a wrong caller, in all runs", &[wrong], at_most(0.0));

        let (with, without) = (record("./locks"), record("--lookahead off ./locks"));
        let running_s =
            |run: &Recorded| ["wall_s", "paused_s"].map(|key| run.json["run"][key].as_f64().unwrap_or(0.0));
        let waiting = |run: &Recorded| {
            let [wall_s, paused_s] = running_s(run);
            run.waited("lock", &["take_lock"]) / (2.0 * (wall_s - paused_s))
        };
        let figures: [(&str, Figure); 2] = [
            ("a function's share", &|run| run.self_share("holding_lock")),
            ("time waiting for the lock", &waiting),
        ];
        for (what, figure) in figures {
            let gaps: Vec<_> = with
                .iter()
                .zip(&without)
                .map(|(with, without)| 100.0 * (figure(with) - figure(without)))
                .collect();
            board.check(&format!("locks, lookahead on less off: {what}, points"), &gaps, -3.0..=3.0);
        }

        // The program fails, and with it the recording, on any error or lost request.
        let served = |run: &Recorded| run.stdout.trim().parse().unwrap_or(0.0) / 1000.0;
        board.check(
            "epoll server: thousands of requests, none failed",
            &each(&record("./echo_server 3"), &served),
            at_least(10.0),
        );
    }
}
