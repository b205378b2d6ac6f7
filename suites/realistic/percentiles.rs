// Reports the median and upper percentiles of each minute's response times.
// Build: rustc -O -g --edition 2021 percentiles.rs -o percentiles

const MINUTES: usize = 1350;
const SAMPLES: usize = 60_000;

struct Rng(u64);

impl Rng {
    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        self.0 >> 32
    }
}

#[inline(never)]
fn partition(values: &mut [u32]) -> usize {
    let last = values.len() - 1;
    values.swap(last / 2, last);
    let pivot = values[last];
    let mut boundary = 0;
    for i in 0..last {
        if values[i] < pivot {
            values.swap(i, boundary);
            boundary += 1;
        }
    }
    values.swap(boundary, last);
    boundary
}

fn nth_smallest(mut values: &mut [u32], mut rank: usize) -> u32 {
    loop {
        let at = partition(values);
        if rank == at {
            return values[at];
        } else if rank < at {
            values = &mut values[..at];
        } else {
            values = &mut values[at + 1..];
            rank -= at + 1;
        }
    }
}

fn main() {
    let mut rng = Rng(1);
    let mut times = vec![0u32; SAMPLES];
    let mut checksum = 0u64;
    for _ in 0..MINUTES {
        times.fill_with(|| 200 + (rng.next() >> 10) as u32);
        let mut done = 0;
        for percent in [25, 50, 75, 95] {
            let rank = SAMPLES * percent / 100;
            let value = nth_smallest(&mut times[done..], rank - done);
            checksum = checksum.wrapping_mul(31).wrapping_add(value as u64);
            done = rank;
        }
    }
    println!("{checksum}");
}
