// Evaluates feature flags for incoming requests and keeps the rollout rules current.
use std::collections::HashMap;
use std::sync::RwLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread;
use std::time::Duration;

struct Flags {
    rollout: RwLock<HashMap<String, u64>>,
}

fn download_rules(version: u64) -> HashMap<String, u64> {
    thread::sleep(Duration::from_millis(45)); // configuration server
    (0..40).map(|i| (format!("flag-{i}"), (i * 13 + version) % 100)).collect()
}

impl Flags {
    fn refresh(&self, version: u64) {
        let mut rollout = self.rollout.write().unwrap();
        rollout.extend(download_rules(version));
    }

    fn is_enabled(&self, name: &str, user: u64) -> bool {
        let rollout = self.rollout.read().unwrap();
        rollout.get(name).is_some_and(|&percent| user % 100 < percent)
    }
}

fn render_page(user: u64, new_layout: bool) -> u64 {
    let widgets = if new_layout { 120_000 } else { 100_000 };
    (0..widgets).fold(user, |etag, widget| (etag ^ (etag >> 29) ^ widget).wrapping_mul(0x9e37_79b9))
}

fn handle_requests(flags: &Flags, served: &AtomicU64) -> u64 {
    let mut digest = 0;
    for user in 0..1400 {
        let enabled = flags.is_enabled(&format!("flag-{}", user % 40), user);
        digest ^= render_page(user, enabled);
        served.fetch_add(1, Ordering::Relaxed);
    }
    digest
}

fn main() {
    let flags = Flags { rollout: RwLock::new(download_rules(0)) };
    let served = AtomicU64::new(0);
    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            let mut version = 0;
            while !done.load(Ordering::Relaxed) {
                version += 1;
                flags.refresh(version);
                thread::sleep(Duration::from_millis(10));
            }
        });
        scope.spawn(|| {
            while !done.load(Ordering::Relaxed) {
                thread::sleep(Duration::from_millis(200));
                println!("served {}", served.load(Ordering::Relaxed));
            }
        });
        let handlers: Vec<_> = (0..3).map(|_| scope.spawn(|| handle_requests(&flags, &served))).collect();
        for handler in handlers {
            println!("digest {:x}", handler.join().unwrap());
        }
        done.store(true, Ordering::Relaxed);
    });
}
