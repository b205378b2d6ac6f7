// Estimates by simulation how much demand a shop misses under two restocking policies.
// Build: rustc -O -g --edition 2021 -C target-cpu=x86-64-v3 stock_out.rs -o stock_out

use std::thread;

const DAYS: usize = 5000000;
const SHOPS: usize = 1000;

#[derive(Clone, Copy)]
struct Policy {
    reorder_below: i32,
    order_size: i32,
}

#[repr(align(64))]
struct Shops {
    seed: [u32; SHOPS],
    stock: [i32; SHOPS],
}

#[inline(never)]
fn trade_one_day(shops: &mut Shops, policy: Policy) -> i32 {
    let mut missed = 0;
    for (seed, stock) in shops.seed.iter_mut().zip(&mut shops.stock) {
        let mut s = *seed;
        s ^= s << 13;
        s ^= s >> 17;
        s ^= s << 5;
        *seed = s;
        let demand = ((s & 15) + (s >> 28)) as i32;
        let left = (*stock - demand).max(0);
        missed += left + demand - *stock;
        *stock = left + if left < policy.reorder_below { policy.order_size } else { 0 };
    }
    missed
}

fn simulate(policy: Policy) -> u64 {
    let seed = std::array::from_fn(|shop| (shop as u32 + 1).wrapping_mul(0x9e37_79b9));
    let mut shops = Shops { seed, stock: [policy.order_size; SHOPS] };
    (0..DAYS).map(|_| trade_one_day(&mut shops, policy) as u64).sum()
}

fn main() {
    let policies =
        [Policy { reorder_below: 12, order_size: 80 }, Policy { reorder_below: 22, order_size: 45 }];
    let runs = policies.map(|policy| thread::spawn(move || simulate(policy)));
    let mut checksum = 0u64;
    for run in runs {
        checksum = checksum.wrapping_mul(31).wrapping_add(run.join().expect("the simulation finished"));
    }
    println!("{checksum}");
}
