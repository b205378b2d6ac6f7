// Makes a signature for every photo of an album and finds each photo's nearest duplicate.
// Build: rustc -O -g --edition 2021 -C target-cpu=x86-64-v3 photo_dedup.rs -o photo_dedup

use std::thread;

const ALBUMS: u32 = 100;
const PHOTOS: usize = 1600;
const WORKERS: usize = 2;
const PIXELS_PER_CELL: u32 = 256;

type Signature = [i16; 96];

#[inline(never)]
fn signature(photo: u32) -> Signature {
    std::array::from_fn(|cell| {
        let origin = photo.wrapping_mul(0x9e37_79b9).wrapping_add(cell as u32 * PIXELS_PER_CELL);
        let shade = |pixel: u32| {
            let h = origin.wrapping_add(pixel).wrapping_mul(0x7feb_352d);
            (h ^ (h >> 15)).wrapping_mul(0x846c_a68b) >> 24
        };
        ((0..PIXELS_PER_CELL).map(shade).sum::<u32>() / 32) as i16
    })
}

fn distance(a: &Signature, b: &Signature) -> i32 {
    a.iter().zip(b).map(|(x, y)| (x - y) as i32).map(|d| d * d).sum()
}

#[inline(never)]
fn match_photos(photos: &[Signature], album: &[Signature]) -> u64 {
    let mut total = 0;
    for photo in photos {
        // Taking one off sends the photo's distance from itself to u32::MAX.
        let others = album.iter().map(|other| (distance(photo, other) - 1) as u32);
        total += others.min().unwrap_or(0) as u64;
    }
    total
}

fn main() {
    let mut album = vec![[0; 96]; PHOTOS];
    let mut checksum = 0u64;
    for number in 0..ALBUMS {
        thread::scope(|scope| {
            for (worker, share) in album.chunks_mut(PHOTOS / WORKERS).enumerate() {
                let first = number * PHOTOS as u32 + (worker * share.len()) as u32;
                scope.spawn(move || {
                    for (photo, slot) in (first..).zip(share) {
                        *slot = signature(photo);
                    }
                });
            }
        });
        let score = match_photos(&album, &album);
        checksum = checksum.wrapping_mul(31).wrapping_add(score);
    }
    println!("{checksum}");
}
