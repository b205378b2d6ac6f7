// Snaps lidar ranges to a grid at many resolutions and tracks the worst error of each beam.
// Build: rustc -O -g --edition 2021 lidar_snap.rs -o lidar_snap
const BEAMS: usize = 2048;
const TRIALS: u32 = 480_000;

struct Grid {
    origin: f32,
    pitch: f32,
    cells_per_metre: f32,
}

impl Grid {
    fn new(origin: f32, pitch: f32) -> Self {
        Grid { origin, pitch, cells_per_metre: pitch.recip() }
    }

    fn snap(&self, range: f32) -> f32 {
        let cell = ((range - self.origin) * self.cells_per_metre).floor();
        self.origin + (cell + 0.5) * self.pitch
    }
}

fn scan() -> Vec<f32> {
    let mut state = 9u32;
    (0..BEAMS)
        .map(|_| {
            state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            8.0 + (state >> 16) as f32 / 8192.0
        })
        .collect()
}

fn track_error(grid: &Grid, ranges: &[f32], worst: &mut [f32]) {
    for (&range, worst) in ranges.iter().zip(worst) {
        let error = (grid.snap(range) - range).abs();
        *worst = if error > *worst { error } else { *worst };
    }
}

fn main() {
    let ranges = scan();
    let mut worst = vec![0.0; BEAMS];
    for trial in 0..TRIALS {
        let grid = Grid::new(trial as f32 * -1e-6, 0.05 + (trial % 997) as f32 * 1e-4);
        track_error(&grid, &ranges, &mut worst);
    }
    let sum: f64 = worst.iter().map(|&e| f64::from(e)).sum();
    println!("{sum:.4}");
}
