// Searches for the 16-colour palette that reproduces an icon with the least error.
// Build: rustc -O -g --edition 2021 -C target-cpu=x86-64-v3 palette_fit.rs -o palette_fit

const TRIALS: usize = 380000;
const PIXELS: usize = 48 * 40;
const COLOURS: usize = 16;

struct Rng(u64);

impl Rng {
    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        self.0 >> 32
    }
}

#[repr(align(32))]
struct Icon {
    red: [i16; PIXELS],
    green: [i16; PIXELS],
    blue: [i16; PIXELS],
}

type Palette = [[i16; 3]; COLOURS];

#[inline(never)]
fn total_error(icon: &Icon, palette: &Palette) -> u32 {
    let mut nearest = [i16::MAX; PIXELS];
    for &[r, g, b] in palette {
        for (i, best) in nearest.iter_mut().enumerate() {
            let error =
                3 * (icon.red[i] - r).abs() + 4 * (icon.green[i] - g).abs() + 2 * (icon.blue[i] - b).abs();
            *best = error.min(*best);
        }
    }
    nearest.iter().map(|&error| error as u32).sum()
}

fn main() {
    let mut rng = Rng(9);
    let mut channel =
        |slope: usize| std::array::from_fn(|i| ((i * slope / 9 + rng.next() as usize % 24) % 256) as i16);
    let icon = Icon { red: channel(1), green: channel(2), blue: channel(5) };

    let mut palette: Palette = std::array::from_fn(|c| [c as i16 * 16; 3]);
    let mut best = total_error(&icon, &palette);
    for _ in 0..TRIALS {
        let mut candidate = palette;
        let value = &mut candidate[rng.next() as usize % COLOURS][rng.next() as usize % 3];
        *value = (*value + (rng.next() % 41) as i16 - 20).clamp(0, 255);
        let error = total_error(&icon, &candidate);
        if error < best {
            best = error;
            palette = candidate;
        }
    }
    println!("{best}");
}
