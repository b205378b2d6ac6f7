//! Writes perf.data streams about the `places` program, for samples that need hardware which may not be here.

use std::collections::HashMap;

use crate::Workshop;

const PID: u64 = 100;
/// Identifier, ip, thread, time, data address, period, branches, weight and data source.
const SAMPLE_TYPE: u64 = 1 << 16 | 0xf | 1 << 8 | 1 << 11 | 1 << 14 | 1 << 15;
const ANY_BRANCH: u64 = 1 << 3;
/// Where the made-up machine kept the program.
const RECORDED_PATH: &str = "/srv/elsewhere/places";

pub struct PerfData {
    bytes: Vec<u8>,
    addresses: HashMap<String, u64>,
    time_ns: u64,
}

#[derive(Clone, Default)]
pub struct MadeSample<'a> {
    /// Its position among the events.
    pub event: u64,
    pub at: &'a str,
    pub is_late: bool,
    /// Counted from the process's first.
    pub thread: u64,
    pub period: u64,
    pub data_address: u64,
    pub latency: u64,
    pub data_source: u64,
    /// From, to, whether mispredicted, and cycles. Oldest first.
    pub branches: Vec<(&'a str, &'a str, bool, u64)>,
}

fn words(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn padded(text: &str) -> Vec<u8> {
    let mut bytes = text.as_bytes().to_vec();
    bytes.resize((text.len() + 1).next_multiple_of(8), 0);
    bytes
}

/// Builds `places`, and returns the addresses that it prints.
pub fn places(shop: &Workshop) -> HashMap<String, u64> {
    let printed = shop.build("places", "-Wl,--build-id=0x0102030405060708").shell("./places");
    let address = |line: &str| {
        line.split_once(' ')
            .and_then(|(name, hex)| Some((name.to_owned(), u64::from_str_radix(hex, 16).ok()?)))
    };
    printed.lines().filter_map(address).collect()
}

impl PerfData {
    /// Builds `places`. Each event is a type and a config, and is precise. An empty `build_id` is none.
    pub fn new(shop: &Workshop, events: &[(u64, u64)], build_id: &[u8]) -> Self {
        let mut file =
            Self { bytes: [b"PERFILE2", &words(&[16])[..]].concat(), addresses: places(shop), time_ns: 0 };
        for (id, (kind, config)) in (1..).zip(events) {
            file.record(
                64,
                0,
                &words(&[kind | 80 << 32, *config, 1, SAMPLE_TYPE, 0, 1 << 15, 0, 0, 0, ANY_BRANCH, id]),
            );
        }
        // The features for the architecture and the processor.
        for (feature, text) in [(6, std::env::consts::ARCH), (8, "Intel")] {
            file.record(
                80,
                0,
                &[&words(&[feature])[..], &(padded(text).len() as u32).to_le_bytes(), &padded(text)].concat(),
            );
        }
        let mut identity = [&[build_id.len() as u8, 0, 0, 0], build_id].concat();
        identity.resize(32, 0);
        let [start, end, offset] = ["start", "end", "offset"].map(|name| file.address(name));
        file.record(3, 1 << 13, &[words(&[PID | PID << 32]), padded("places")].concat());
        file.record(
            10,
            2 | 1 << 14,
            &[words(&[PID | PID << 32, start, end - start, offset]), identity, padded(RECORDED_PATH)]
                .concat(),
        );
        file
    }

    fn record(&mut self, kind: u32, misc: u16, body: &[u8]) {
        self.bytes.extend(
            [&kind.to_le_bytes()[..], &misc.to_le_bytes(), &(8 + body.len() as u16).to_le_bytes(), body]
                .concat(),
        );
    }

    /// Of something that `places` prints.
    pub fn address(&self, name: &str) -> u64 {
        self.addresses[name]
    }

    pub fn add(&mut self, times: usize, sample: MadeSample) -> &mut Self {
        for _ in 0..times {
            self.time_ns += 100_000;
            let task = PID | (PID + sample.thread) << 32;
            let mut fields =
                vec![sample.event + 1, self.address(sample.at), task, self.time_ns, sample.data_address];
            fields.extend([sample.period.max(1), sample.branches.len() as u64]);
            for (from, to, is_missed, cycles) in sample.branches.iter().rev() {
                fields.extend([
                    self.address(from),
                    self.address(to),
                    if *is_missed { 1 } else { 2 } | cycles << 4,
                ]);
            }
            fields.extend([sample.latency, sample.data_source]);
            self.record(9, 2 | u16::from(!sample.is_late) << 14, &words(&fields));
        }
        self
    }

    /// As perf.data.
    pub fn write(&self, shop: &Workshop) {
        std::fs::write(shop.path("perf.data"), &self.bytes).expect("a writable folder");
    }
}
