// Recomputes all shortest travel times in a transit network as its delays change.
// Build: rustc -O -g --edition 2021 -C target-cpu=x86-64-v3 route_table.rs -o route_table

const UPDATES: usize = 38000;
const STOPS: usize = 112;
const UNREACHABLE: u16 = 30_000;

struct Rng(u64);

impl Rng {
    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        self.0 >> 32
    }
}

#[derive(Clone, Copy)]
#[repr(align(32))]
struct Row([u16; STOPS]);

#[inline(never)]
fn shortest_times(times: &mut [Row; STOPS]) {
    for via in 0..STOPS {
        let onward = times[via];
        for row in times.iter_mut() {
            let first_leg = row.0[via];
            for (time, second_leg) in row.0.iter_mut().zip(&onward.0) {
                *time = (*time).min(first_leg + second_leg);
            }
        }
    }
}

fn main() {
    let mut rng = Rng(8);
    let mut network = [Row([UNREACHABLE; STOPS]); STOPS];
    for (stop, row) in network.iter_mut().enumerate() {
        for _ in 0..4 {
            row.0[rng.next() as usize % STOPS] = 5 + (rng.next() % 40) as u16;
        }
        row.0[(stop + 1) % STOPS] = 3;
        row.0[stop] = 0;
    }
    let mut checksum = 0u64;
    for _ in 0..UPDATES {
        let stop = rng.next() as usize % STOPS;
        network[stop].0[(stop + 1) % STOPS] = 2 + (rng.next() % 20) as u16;
        let mut times = network;
        shortest_times(&mut times);
        checksum = checksum.wrapping_mul(31).wrapping_add(times[stop].0[rng.next() as usize % STOPS] as u64);
    }
    println!("{checksum}");
}
