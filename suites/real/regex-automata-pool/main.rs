use std::thread;

use regex_automata::util::pool::Pool;

fn main() {
    let pool = Pool::new(|| vec![0_u64; 64]);
    // The first thread to use a pool owns it and takes no lock, so that must not be a worker.
    drop(pool.get());
    let work = || (0..10_000_000).map(|_| pool.get().len()).sum::<usize>();
    let total: usize = thread::scope(|scope| {
        [scope.spawn(work), scope.spawn(work)].into_iter().map(|worker| worker.join().unwrap()).sum()
    });
    println!("{total}");
}
