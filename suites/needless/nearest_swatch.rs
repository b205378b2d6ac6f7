// Maps the pixels of image tiles to the nearest colour of each tile's own palette.
// Build: rustc -O -g --edition 2021 -C target-cpu=x86-64-v3 nearest_swatch.rs -o nearest_swatch
const PIXELS: usize = 1024;
const SWATCHES: u32 = 64;
const TILES: u32 = 280_000;

#[repr(align(64))]
struct Tile {
    red: [i32; PIXELS],
    green: [i32; PIXELS],
    blue: [i32; PIXELS],
    choice: [i32; PIXELS],
}

fn colour(n: u32) -> [i32; 3] {
    let n = n.wrapping_mul(0x9e37_79b1);
    let n = (n ^ (n >> 16)).wrapping_mul(0x85eb_ca6b);
    [(n >> 24) as i32, ((n >> 16) & 255) as i32, ((n >> 8) & 255) as i32]
}

impl Tile {
    fn decode(&mut self, index: u32) {
        for i in 0..PIXELS {
            let pixel = colour(index.wrapping_mul(PIXELS as u32) + i as u32);
            [self.red[i], self.green[i], self.blue[i]] = pixel;
            self.choice[i] = i32::MAX;
        }
    }

    #[inline(never)]
    fn offer(&mut self, slot: i32, [r, g, b]: [i32; 3]) {
        for i in 0..PIXELS {
            let distance = (self.red[i] - r).abs() + (self.green[i] - g).abs() + (self.blue[i] - b).abs();
            self.choice[i] = self.choice[i].min((distance << 8) | slot);
        }
    }
}

fn main() {
    let blank = [0; PIXELS];
    let mut tile = Tile { red: blank, green: blank, blue: blank, choice: blank };
    let mut sum = 0u64;
    for index in 0..TILES {
        tile.decode(index);
        for slot in 0..SWATCHES {
            tile.offer(slot as i32, colour(!(index * SWATCHES + slot)));
        }
        sum += tile.choice.iter().sum::<i32>() as u64;
    }
    println!("{sum:x}");
}
