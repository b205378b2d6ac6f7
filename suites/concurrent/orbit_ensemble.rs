// Integrates an ensemble of orbits and logs their mean radius after each epoch.
use std::sync::{Barrier, Mutex};
use std::thread;

const WORKERS: usize = 2;
const ORBITS: usize = 64;
const EPOCHS: usize = 8;
const STEPS: usize = 400_000;

struct Orbit {
    position: [f64; 2],
    velocity: [f64; 2],
}

impl Orbit {
    fn new(index: usize) -> Self {
        let speed = 0.9 + index as f64 * 0.002;
        Self { position: [1.0, 0.0], velocity: [0.0, speed] }
    }

    fn radius(&self) -> f64 {
        let [x, y] = self.position;
        (x * x + y * y).sqrt()
    }

    fn advance(&mut self, dt: f64) {
        for _ in 0..STEPS {
            let pull = dt / self.radius().powi(3);
            for (position, velocity) in self.position.iter_mut().zip(&mut self.velocity) {
                *velocity -= *position * pull;
                *position += *velocity * dt;
            }
        }
    }
}

fn simulate(orbits: &mut [Orbit], totals: &Mutex<[f64; EPOCHS]>, barrier: &Barrier) {
    for epoch in 0..EPOCHS {
        let mut sum = 0.0;
        for orbit in orbits.iter_mut() {
            orbit.advance(1e-4);
            sum += orbit.radius();
        }
        totals.lock().unwrap()[epoch] += sum;
        if barrier.wait().is_leader() {
            let mean = totals.lock().unwrap()[epoch] / ORBITS as f64;
            println!("epoch {epoch}: mean radius {mean:.4}");
        }
    }
}

fn main() {
    let mut orbits: Vec<_> = (0..ORBITS).map(Orbit::new).collect();
    let totals = Mutex::new([0.0; EPOCHS]);
    let barrier = Barrier::new(WORKERS);
    thread::scope(|scope| {
        for share in orbits.chunks_mut(ORBITS / WORKERS) {
            scope.spawn(|| simulate(share, &totals, &barrier));
        }
    });
}
