//! One function holds a mutex across a sleep, and the others hold it briefly.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{scope, sleep};
use std::time::Duration;

#[inline(never)]
fn reload(prices: &Mutex<u64>) {
    let mut prices = prices.lock().unwrap();
    sleep(Duration::from_millis(30));
    *prices += 1;
}

#[inline(never)]
fn quote(prices: &Mutex<u64>) -> u64 {
    *prices.lock().unwrap()
}

fn main() {
    let (prices, is_done) = (Mutex::new(0), AtomicBool::new(false));
    std::hint::black_box((0..100_000_000u64).map(std::hint::black_box).sum::<u64>());
    scope(|threads| {
        for _ in 0..3 {
            threads.spawn(|| {
                while !is_done.load(Ordering::Relaxed) {
                    sleep(Duration::from_micros(200 + quote(&prices) % 2));
                }
            });
        }
        for _ in 0..50 {
            reload(&prices);
            sleep(Duration::from_millis(1));
        }
        is_done.store(true, Ordering::Relaxed);
    });
}
