//! A thread that only empties the kernel's buffers, so that they need not wait for anything slow.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::JoinHandle;

use whyslow_formats::perf::{Body, Record};
use whyslow_sys::perf::{self, Ring};
use whyslow_sys::{clock, own_process};

use super::SharedDecoder;
use crate::MILLISECOND_NS;

const READ_INTERVAL_NS: u64 = 8 * MILLISECOND_NS;
/// Beyond this backlog of stack copies, samples are dropped and counted.
const MAX_QUEUED_BYTES: usize = 64 << 20;

/// Records in order of time.
pub(super) struct Delivery {
    pub records: Vec<Record<'static>>,
    pub complete_until_ns: u64,
    /// Samples that were left out because of the backlog.
    pub dropped_samples: u64,
    bytes: usize,
}

#[derive(Default)]
struct Shared {
    stop: AtomicBool,
    queued_bytes: AtomicUsize,
}

pub(super) struct ReaderThread {
    deliveries: Receiver<Delivery>,
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

impl ReaderThread {
    pub fn start(rings: Vec<Ring>, decoder: SharedDecoder) -> io::Result<Self> {
        let (sender, deliveries) = mpsc::channel();
        let shared = Arc::<Shared>::default();
        let its_own = shared.clone();
        let thread = std::thread::Builder::new()
            .name("whyslow-read".into())
            .spawn(move || run(rings, &decoder, &sender, &its_own))?;
        Ok(Self { deliveries, shared, thread: Some(thread) })
    }

    pub fn try_receive(&self) -> Option<Delivery> {
        let delivery = self.deliveries.try_recv().ok()?;
        self.shared.queued_bytes.fetch_sub(delivery.bytes, Ordering::Relaxed);
        Some(delivery)
    }

    /// Returns once everything in the buffers can be received.
    pub fn stop(&mut self) {
        self.shared.stop.store(true, Ordering::Release);
        if let Some(Err(panic)) = self.thread.take().map(JoinHandle::join) {
            std::panic::resume_unwind(panic);
        }
    }
}

fn run(mut rings: Vec<Ring>, decoder: &SharedDecoder, sender: &Sender<Delivery>, shared: &Shared) {
    own_process::wake_promptly();
    let mut records = Vec::new();
    loop {
        let is_last = shared.stop.load(Ordering::Acquire);
        let complete_until_ns = if is_last { u64::MAX } else { clock::now_ns() };
        for ring in &mut rings {
            let decoder = decoder.read();
            ring.drain(|bytes| records.extend(decoder.decode(bytes).map(Record::into_owned)));
        }
        records.sort_by_key(|record| record.time_ns);
        // A later record may depend on one that reached another CPU's buffer just after we emptied that.
        let later = records.split_off(records.partition_point(|record| record.time_ns <= complete_until_ns));
        let is_behind = shared.queued_bytes.load(Ordering::Relaxed) > MAX_QUEUED_BYTES;
        let (mut bytes, count) = (0, records.len());
        records.retain(|record| match &record.body {
            Body::Sample(_) if is_behind => false,
            Body::Sample(sample) => {
                bytes += size_of::<Record>() + sample.user_stack.len();
                true
            }
            _ => true,
        });
        let dropped_samples = (count - records.len()) as u64;
        shared.queued_bytes.fetch_add(bytes, Ordering::Relaxed);
        let delivery = Delivery {
            records: std::mem::replace(&mut records, later),
            complete_until_ns,
            dropped_samples,
            bytes,
        };
        if sender.send(delivery).is_err() || is_last {
            return;
        }
        perf::wait_for_data(&mut rings, READ_INTERVAL_NS);
    }
}
