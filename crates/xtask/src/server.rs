//! Lookahead on a running Redis, under load from loopback.

use std::net::TcpListener;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use whyslow_testkit::{Access, Guard, Workshop, wait_until};

use crate::scoreboard::{Scoreboard, at_least, at_most};

const SECONDS: u64 = 20;

pub fn run(workshop: &Workshop, runs: usize, board: &mut Scoreboard) {
    let port =
        TcpListener::bind("127.0.0.1:0").and_then(|socket| socket.local_addr()).expect("a free port").port();
    let start = |line: String| {
        let mut words = line.split(' ');
        let mut command = Command::new(words.next().unwrap_or_default());
        Guard(
            command
                .args(words)
                .current_dir(workshop.path(""))
                .stdout(Stdio::null())
                .spawn()
                .expect("Redis is installed"),
        )
    };
    let server = start(format!("redis-server --bind 127.0.0.1 --port {port} --appendonly no"));
    wait_until("Redis listens", || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());
    let _load =
        start(format!("redis-benchmark -h 127.0.0.1 -p {port} -q -l -c 50 -r 100000 -t set,get,lpush,lpop"));
    let served = || {
        let count = workshop.shell(&format!("redis-cli -h 127.0.0.1 -p {port} info stats | tr -d '\\r' | awk -F: '/total_commands/ {{ print $2 }}'"));
        count.trim().parse::<f64>().expect("a count")
    };
    let rate_during = |work: &mut dyn FnMut()| {
        let (start, before) = (Instant::now(), served());
        work();
        (served() - before) / start.elapsed().as_secs_f64()
    };
    // Each recording is compared with the mean of the rests before and after it.
    let rest = || rate_during(&mut || std::thread::sleep(Duration::from_secs(SECONDS / 2)));
    let (mut before, mut drops, mut reports) = (rest(), Vec::new(), Vec::new());
    for _ in 0..runs {
        let mut command = workshop
            .whyslow(Access::Own.limits(), &format!("record -p {} --duration {SECONDS}", server.0.id()));
        let during =
            rate_during(&mut || assert!(command.output().is_ok_and(|output| output.status.success())));
        let after = rest();
        drops.push(100.0 * (1.0 - during / std::mem::replace(&mut before, after).midpoint(after)));
        reports.push(workshop.recorded().json);
    }
    let each = |key: &str, scale: f64| {
        reports
            .iter()
            .map(|json| scale * json["lookahead"][key].as_f64().unwrap_or(f64::NAN))
            .collect::<Vec<_>>()
    };
    board.check("user samples in traced code, %", &each("covered_share", 100.0), at_least(80.0));
    board.check("drop in throughput, %", &drops, at_most(7.0));
    board.check("longest pause, ms", &each("longest_pause_s", 1000.0), at_most(10.0));
}
