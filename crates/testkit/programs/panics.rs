//! Panics through probed functions, and takes a backtrace through them.

use std::collections::BTreeMap;
use std::hint::black_box;
use std::panic;
use std::sync::atomic::{AtomicU32, Ordering};

static DROPPED: AtomicU32 = AtomicU32::new(0);

struct Guard;

impl Drop for Guard {
    fn drop(&mut self) {
        DROPPED.fetch_add(1, Ordering::Relaxed);
    }
}

#[inline(never)]
fn checked(value: u32) -> u32 {
    let _guard = Guard;
    assert!(!value.is_multiple_of(3), "{value}");
    value
}

#[inline(never)]
fn outer(value: u32) -> u32 {
    black_box(checked(value)) * 7919 % 101
}

#[inline(never)]
fn sees_main() -> bool {
    std::backtrace::Backtrace::force_capture().to_string().contains("panics::main")
}

fn main() {
    panic::set_hook(Box::new(|_| {}));
    let mut seen = BTreeMap::<String, u32>::new();
    for value in 0..300 {
        let result = panic::catch_unwind(|| outer(black_box(value)));
        *seen.entry(format!("{:?}", result.ok())).or_default() += 1;
    }
    println!("{} caught, {DROPPED:?} dropped", seen["None"]);
    if std::env::args().len() > 1 {
        assert!(sees_main());
    }
}
