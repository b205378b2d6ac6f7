//! Empties the kernel's buffers.
//!
//! The session does that whenever it is awake anyway. A thread that does nothing else steps in when a buffer fills, so
//! that they need not wait for anything slow.

use std::io::{self, PipeWriter, Write};
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, PoisonError};

use whyslow_formats::perf::{Body, Record};
use whyslow_sys::perf::{self, Ring};
use whyslow_sys::{clock, own_process};

use super::SharedDecoder;
use crate::MILLISECOND_NS;

/// A buffer whose first thread has exited no longer says when it fills, and is emptied this often.
const BLIND_INTERVAL_NS: u64 = 8 * MILLISECOND_NS;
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

struct Shared {
    /// With the records that are too recent to be delivered.
    rings: Mutex<(Vec<Ring>, Vec<Record<'static>>)>,
    decoder: SharedDecoder,
    sender: Sender<Delivery>,
    is_stopped: AtomicBool,
    queued_bytes: AtomicUsize,
}

pub(super) struct Reader {
    deliveries: Receiver<Delivery>,
    shared: Arc<Shared>,
    /// It wakes the thread.
    bell: PipeWriter,
}

impl Reader {
    pub fn start(rings: Vec<Ring>, decoder: SharedDecoder) -> io::Result<Self> {
        let ((sender, deliveries), (ringing, bell)) = (mpsc::channel(), io::pipe()?);
        let mut owners = rings.iter().map(|ring| ring.event().try_clone()).collect::<io::Result<Vec<_>>>()?;
        let (rings, (is_stopped, queued_bytes)) = (Mutex::new((rings, Vec::new())), Default::default());
        let shared = Arc::new(Shared { rings, decoder, sender, is_stopped, queued_bytes });
        let (its_own, ring_count) = (shared.clone(), owners.len());
        std::thread::Builder::new().name("whyslow-read".into()).spawn(move || {
            own_process::wake_promptly();
            while !its_own.is_stopped.load(Ordering::Acquire) {
                let timeout_ns =
                    if owners.len() < ring_count { BLIND_INTERVAL_NS } else { 1000 * MILLISECOND_NS };
                perf::wait_for_events(&mut owners, ringing.as_fd(), timeout_ns);
                its_own.deliver(false);
            }
        })?;
        Ok(Self { deliveries, shared, bell })
    }

    pub fn fetch(&self) {
        self.shared.deliver(false);
    }

    pub fn try_receive(&self) -> Option<Delivery> {
        let delivery = self.deliveries.try_recv().ok()?;
        self.shared.queued_bytes.fetch_sub(delivery.bytes, Ordering::Relaxed);
        Some(delivery)
    }

    /// Returns once everything in the buffers can be received.
    pub fn stop(&mut self) {
        self.shared.deliver(true);
        // It fails only if the thread has ended already.
        let _ = self.bell.write_all(&[0]);
    }
}

impl Drop for Reader {
    /// The closing of the bell then wakes the thread.
    fn drop(&mut self) {
        self.shared.is_stopped.store(true, Ordering::Release);
    }
}

impl Shared {
    fn deliver(&self, is_last: bool) {
        let (rings, records) = &mut *self.rings.lock().unwrap_or_else(PoisonError::into_inner);
        if self.is_stopped.fetch_or(is_last, Ordering::AcqRel) {
            return;
        }
        let complete_until_ns = if is_last { u64::MAX } else { clock::now_ns() };
        for ring in rings {
            let decoder = self.decoder.read();
            ring.drain(|bytes| records.extend(decoder.decode(bytes).map(Record::into_owned)));
        }
        records.sort_by_key(|record| record.time_ns);
        // A later record may depend on one that reached another CPU's buffer just after we emptied that.
        let later = records.split_off(records.partition_point(|record| record.time_ns <= complete_until_ns));
        let is_behind = self.queued_bytes.load(Ordering::Relaxed) > MAX_QUEUED_BYTES;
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
        self.queued_bytes.fetch_add(bytes, Ordering::Relaxed);
        let records = std::mem::replace(records, later);
        // It fails only if the recording has been given up.
        let _ = self.sender.send(Delivery { records, complete_until_ns, dropped_samples, bytes });
    }
}
