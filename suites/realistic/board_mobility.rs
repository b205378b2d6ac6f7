// Plays Reversi games between two simple players and totals the final scores.
// Build: rustc -O -g --edition 2021 -C target-cpu=x86-64-v3 board_mobility.rs -o board_mobility

const ROUNDS: usize = 8500;
const GAMES: usize = 256;
const INNER: u64 = 0x7e7e_7e7e_7e7e_7e7e;
const DIRECTIONS: [(u32, u64); 4] = [(1, INNER), (7, INNER), (8, u64::MAX), (9, INNER)];

struct Rng(u64);

impl Rng {
    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        self.0 >> 32
    }
}

#[inline(always)]
fn runs(from: u64, through: u64, step: impl Fn(u64) -> u64) -> u64 {
    (0..5).fold(step(from) & through, |run, _| run | (step(run) & through))
}

#[inline(always)]
fn legal_moves(own: u64, other: u64) -> u64 {
    let mut moves = 0;
    for (shift, mask) in DIRECTIONS {
        moves |= runs(own, other & mask, |b| b << shift) << shift;
        moves |= runs(own, other & mask, |b| b >> shift) >> shift;
    }
    moves & !(own | other)
}

#[inline(always)]
fn flips(square: u64, own: u64, other: u64) -> u64 {
    let mut flipped = 0;
    for (shift, mask) in DIRECTIONS {
        let up = runs(square, other & mask, |b| b << shift);
        let down = runs(square, other & mask, |b| b >> shift);
        flipped |= up & ((((up << shift) & own) == 0) as u64).wrapping_sub(1);
        flipped |= down & ((((down >> shift) & own) == 0) as u64).wrapping_sub(1);
    }
    flipped
}

#[inline(never)]
fn play_turn(own: &mut [u64; GAMES], other: &mut [u64; GAMES], taste: &[u64; GAMES]) {
    for ((own, other), taste) in own.iter_mut().zip(other).zip(taste) {
        let moves = legal_moves(*own, *other);
        let choices = if moves & taste != 0 { moves & taste } else { moves };
        let square = choices & choices.wrapping_neg();
        let flipped = flips(square, *own, *other);
        *own |= square | flipped;
        *other &= !flipped;
    }
}

fn main() {
    let mut rng = Rng(10);
    let mut discs = 0u64;
    for _ in 0..ROUNDS {
        let mut black = [0x0000_0008_1000_0000; GAMES];
        let mut white = [0x0000_0010_0800_0000; GAMES];
        let taste = std::array::from_fn(|_| (rng.next() << 32) | rng.next());
        for _ in 0..32 {
            play_turn(&mut black, &mut white, &taste);
            play_turn(&mut white, &mut black, &taste);
        }
        discs += black.iter().map(|b| b.count_ones() as u64).sum::<u64>();
    }
    println!("{discs}");
}
