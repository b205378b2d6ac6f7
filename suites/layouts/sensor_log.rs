// Answers short time-window queries over an ordered log of sensor readings.
use std::collections::BTreeMap;

const READINGS: u64 = 2_200_000;
const QUERIES: u64 = 1_500_000;
const PERIOD: u64 = 10;

struct Rng(u64);

impl Rng {
    fn below(&mut self, limit: u64) -> u64 {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) % limit
    }
}

struct Reading {
    celsius: f64,
    humidity: f64,
    vibration: [f32; 4],
    valid: bool,
}

#[derive(Default)]
struct Summary {
    samples: u64,
    hottest: f64,
    humidity: f64,
    shaking: u64,
}

fn record(log: &mut BTreeMap<u64, Reading>, time: u64, rng: &mut Rng) {
    let reading = Reading {
        celsius: rng.below(400) as f64 / 10.0,
        humidity: rng.below(100) as f64,
        vibration: [rng.below(10) as f32; 4],
        valid: rng.below(20) != 0,
    };
    log.insert(time, reading);
}

fn summarise(log: &BTreeMap<u64, Reading>, from: u64, to: u64, summary: &mut Summary) {
    for reading in log.range(from..to).map(|(_, r)| r).filter(|r| r.valid) {
        summary.samples += 1;
        summary.hottest = summary.hottest.max(reading.celsius);
        summary.humidity += reading.humidity;
        summary.shaking += u64::from(reading.vibration.iter().sum::<f32>() > 30.0);
    }
}

fn main() {
    let mut rng = Rng(21);
    let mut log = BTreeMap::new();
    for i in 0..READINGS {
        record(&mut log, i * PERIOD, &mut rng);
    }
    eprintln!("{} readings", log.len());

    let mut summary = Summary::default();
    for _ in 0..QUERIES {
        let from = rng.below(READINGS * PERIOD);
        summarise(&log, from, from + 4 * PERIOD, &mut summary);
    }
    let humidity = summary.humidity / summary.samples as f64;
    println!("hottest {}, mean humidity {humidity:.2}, {} shaking", summary.hottest, summary.shaking);
}
