//! A running memcached under load from loopback, with and without `whyslow -p`.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use whyslow_testkit::{Guard, Workshop, wait_until};

use crate::counts::number;
use crate::scoreboard::{Scoreboard, at_least, at_most, median, spread};
use crate::stopwatch;

const WINDOW_SECONDS: u64 = 6;
const WINDOWS_IN_A_RUN: usize = 3;
const CONNECTIONS: usize = 16;
const KEYS: usize = 50_000;
const VALUE: &str = "0123456789abcdef0123456789abcdef";

struct Window {
    per_second: f64,
    worst_ms: f64,
}

/// Keeps one request under way on each connection, for as long as `work` takes.
fn load_during(connections: &mut [TcpStream], work: impl FnOnce()) -> Window {
    let is_over = AtomicBool::new(false);
    let load = || {
        let (start, mut served, mut worst) = (Instant::now(), 0, Duration::ZERO);
        let mut sent = vec![None::<Instant>; connections.len()];
        while sent.iter().any(Option::is_some) || !is_over.load(Ordering::Relaxed) {
            for (connection, sent) in connections.iter_mut().zip(&mut sent) {
                if let Some(sent) = sent.take() {
                    let (mut reply, mut length) = ([0; 256], 0);
                    while !reply[..length].ends_with(b"END\r\n") {
                        let more = connection.read(&mut reply[length..]).ok().filter(|more| *more > 0);
                        length += more.expect("a reply");
                    }
                    (served, worst) = (served + 1, worst.max(sent.elapsed()));
                }
                if !is_over.load(Ordering::Relaxed) {
                    let (stored, wanted) = (served % KEYS, served * 7919 % KEYS);
                    let request = format!("set {stored} 0 0 32 noreply\r\n{VALUE}\r\nget {wanted}\r\n");
                    *sent = Some(Instant::now());
                    connection.write_all(request.as_bytes()).expect("the server listens");
                }
            }
        }
        Window {
            per_second: served as f64 / start.elapsed().as_secs_f64(),
            worst_ms: worst.as_secs_f64() * 1e3,
        }
    };
    std::thread::scope(|scope| {
        let client = scope.spawn(load);
        // The load must end even if the work panics.
        let worked = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        is_over.store(true, Ordering::Relaxed);
        worked.and(client.join()).expect("a whole window")
    })
}

pub fn run(workshop: &Workshop, runs: usize, board: &mut Scoreboard) {
    let free = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).and_then(|socket| socket.local_addr());
    let address = free.expect("a free port");
    let line = format!("memcached -l {} -p {} -U 0 -t 1 -u nobody", address.ip(), address.port());
    let server = Guard(crate::installed(workshop, &line).spawn().expect("memcached starts"));
    wait_until("memcached listens", || TcpStream::connect(address).is_ok());
    let connect = |_| TcpStream::connect(address).expect("the server listens");
    let mut connections = Vec::from_iter((0..CONNECTIONS).map(connect));
    let rest = || std::thread::sleep(Duration::from_secs(WINDOW_SECONDS));
    let attach = format!("-p {} --duration {WINDOW_SECONDS}", server.0.id());

    load_during(&mut connections, || std::thread::sleep(Duration::from_secs(1)));
    let (mut alone, mut recorded, mut reports) = (vec![load_during(&mut connections, rest)], vec![], vec![]);
    for _ in 0..runs * WINDOWS_IN_A_RUN {
        recorded
            .push(load_during(&mut connections, || _ = stopwatch::time(&mut workshop.whyslow("", &attach))));
        reports.push(workshop.recorded().json);
        alone.push(load_during(&mut connections, rest));
    }
    // Each recording is compared with the mean of the rests before and after it.
    let drop = |(during, around): (&Window, &[Window])| {
        100.0 * (1.0 - during.per_second / around[0].per_second.midpoint(around[1].per_second))
    };
    let drops = Vec::from_iter(recorded.iter().zip(alone.windows(2)).map(drop));
    let worst_alone = Vec::from_iter(alone.iter().map(|window| window.worst_ms));
    let added = Vec::from_iter(recorded.iter().map(|window| window.worst_ms - median(&worst_alone)));
    let each =
        |pointer: &str, scale: f64| Vec::from_iter(reports.iter().map(|json| scale * number(json, pointer)));
    println!(
        "     server alone: {} thousand requests a second, worst latency {} ms",
        spread(&Vec::from_iter(alone.iter().map(|window| window.per_second / 1e3))),
        spread(&worst_alone)
    );
    board.check("server: drop in throughput, %", &drops, at_most(3.0));
    board.check("server: added to the worst latency, ms", &added, at_most(2.0));
    board.check("server: longest pause, ms", &each("/lookahead/longest_pause_s", 1e3), at_most(2.0));
    board.check(
        "server: user samples in traced code, %",
        &each("/lookahead/covered_share", 100.0),
        at_least(80.0),
    );
}
