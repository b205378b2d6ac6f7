//! Appends batches to a profile file.

use std::io::{self, Write};

use prost::Message;

use crate::chunk::{self, Chunk};
use crate::event_columns::EventColumns;
use crate::samples::SampleColumns;
use crate::{Batch, Facts};

pub struct Writer<W> {
    out: W,
}

impl<W: Write> Writer<W> {
    /// Writes the file's header. The first batch must describe the run.
    pub fn new(mut out: W) -> io::Result<Self> {
        out.write_all(&[&chunk::MAGIC[..], &chunk::FORMAT_VERSION.to_le_bytes()].concat())?;
        Ok(Self { out })
    }

    /// Once this returns, the batch survives the death of the process.
    pub fn append(&mut self, mut batch: Batch) -> io::Result<()> {
        let mut bytes = Vec::new();
        // The totals go last, so that they never describe samples that a cut has taken.
        let totals = batch.facts.totals.take();
        Chunk::encode(chunk::FACTS, &batch.facts.encode_to_vec(), &mut bytes)?;
        if !batch.samples.is_empty() {
            Chunk::encode(chunk::SAMPLES, &SampleColumns::pack(&batch.samples).encode_to_vec(), &mut bytes)?;
        }
        if !batch.event_samples.is_empty() {
            let columns = EventColumns::pack(&batch.event_samples);
            Chunk::encode(chunk::EVENT_SAMPLES, &columns.encode_to_vec(), &mut bytes)?;
        }
        if totals.is_some() {
            Chunk::encode(chunk::FACTS, &Facts { totals, ..Facts::default() }.encode_to_vec(), &mut bytes)?;
        }
        self.out.write_all(&bytes)?;
        self.out.flush()
    }
}
