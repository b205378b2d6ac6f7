// Convolves a stream of noise with a short room response and meters the peak level.
// Build: rustc -O -g --edition 2021 -C target-cpu=x86-64-v3 room_echo.rs -o room_echo
const TAPS: usize = 48;
const LANES: usize = 80;
const FRAMES: usize = 64;
const BLOCKS: u32 = 350_000;

#[derive(Clone, Copy)]
#[repr(align(64))]
struct Channels([f32; LANES]);

fn noise(n: u32) -> f32 {
    let n = n.wrapping_mul(0x9e37_79b1);
    (n ^ (n >> 15)).wrapping_mul(0x85eb_ca6b) as i32 as f32 / 2_147_483_648.0
}

fn convolve(window: &[Channels], response: &[f32]) -> Channels {
    let mut out = [0.0f32; LANES];
    for (frame, &tap) in window.iter().zip(response) {
        for (sum, &sample) in out.iter_mut().zip(&frame.0) {
            *sum = sample.mul_add(tap, *sum);
        }
    }
    Channels(out)
}

fn record(frames: &mut [Channels], sources: &mut [u32; LANES]) {
    for frame in frames {
        for (sample, state) in frame.0.iter_mut().zip(sources.iter_mut()) {
            *state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            *sample = *state as i32 as f32 / 2_147_483_648.0;
        }
    }
}

fn main() {
    let response: Vec<f32> = (0..TAPS).map(|k| noise(!(k as u32)) / (TAPS - k) as f32).collect();
    let mut history = vec![Channels([0.0; LANES]); TAPS - 1 + FRAMES];
    let mut peak = [0.0f32; LANES];
    let mut sources = std::array::from_fn(|lane| noise(lane as u32).to_bits());
    for _ in 0..BLOCKS {
        history.copy_within(FRAMES.., 0);
        record(&mut history[TAPS - 1..], &mut sources);
        for window in history.windows(TAPS) {
            let wet = convolve(window, &response);
            for (peak, level) in peak.iter_mut().zip(wet.0) {
                *peak = if level > *peak { level } else { *peak };
            }
        }
    }
    println!("{:.3}", peak.iter().sum::<f32>());
}
