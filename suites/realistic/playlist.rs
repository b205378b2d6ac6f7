// Builds playlists by following "played next" links between songs and scores their variety.
// Build: rustc -O -g --edition 2021 playlist.rs -o playlist

const ROUNDS: usize = 4600;
const SONGS: usize = 6_000_000;
const LISTENERS: usize = 16;
const LENGTH: usize = 60;

struct Rng(u64);

impl Rng {
    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        self.0 >> 32
    }
}

struct Song {
    played_next: [u32; 3],
    tempo: u32,
}

#[inline(never)]
fn fill_playlists(songs: &[Song], current: &mut [usize], playlists: &mut [[u32; LENGTH]], mood: usize) {
    for (at, playlist) in current.iter_mut().zip(playlists.iter_mut()) {
        for (slot, tempo) in playlist.iter_mut().enumerate() {
            let song = &songs[*at];
            *tempo = song.tempo;
            *at = song.played_next[(mood >> (slot % 30)) % 3] as usize;
        }
    }
}

#[inline(never)]
fn variety(playlist: &[u32]) -> u64 {
    let mut score = 0;
    for span in 2..6 {
        let runs: Vec<Vec<u32>> =
            playlist.windows(span).map(|run| run.iter().map(|t| t / 8).collect()).collect();
        for pair in runs.windows(2) {
            score += pair[0][0].abs_diff(pair[1][span - 1]) as u64;
        }
    }
    score
}

fn main() {
    let mut rng = Rng(7);
    let songs: Vec<Song> = (0..SONGS)
        .map(|_| Song {
            played_next: std::array::from_fn(|_| ((rng.next() * SONGS as u64) >> 32) as u32),
            tempo: 60 + (rng.next() % 128) as u32,
        })
        .collect();
    let mut current: Vec<usize> = (0..LISTENERS).collect();
    let mut playlists = vec![[0; LENGTH]; LISTENERS];
    let mut checksum = 0u64;
    for _ in 0..ROUNDS {
        fill_playlists(&songs, &mut current, &mut playlists, rng.next() as usize);
        for playlist in &playlists {
            checksum = checksum.wrapping_mul(31).wrapping_add(variety(playlist));
        }
    }
    println!("{checksum}");
}
