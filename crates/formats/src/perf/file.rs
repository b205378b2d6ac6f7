//! A perf.data file, in either of its forms: sections that a header points to, or one stream of records for a pipe.

use std::io::{self, Read, Seek, SeekFrom};

use super::deferred::{Deferred, USER_FRAMES};
use super::features::{self, Machine};
use super::input::{Input, words};
use super::order::Sorter;
use super::record::SAMPLE;
use super::stream::{Buffer, Damaged, Decompressor, HEADER_BYTES};
use super::{Attr, Body, Decoder, Record};

const MAGIC: &[u8; 8] = b"PERFILE2";
const SWAPPED_MAGIC: &[u8; 8] = b"2ELIFREP";
const FIRST_MAGIC: &[u8; 8] = b"PERFFILE";
const PIPE_HEADER_BYTES: u64 = 16;
const FILE_HEADER_BYTES: u64 = 104;
/// An attribute of the first kind, and the place of its ids.
const SMALLEST_ATTR_ENTRY: u64 = 64 + 16;
const MAX_SECTION_BYTES: u64 = 64 << 20;
const MAX_EVENTS: usize = 1 << 14;
/// What compressed records may unpack to: this much, and `MAX_RATIO` times their size.
const FREE_BYTES: usize = 64 << 20;
const MAX_RATIO: usize = 1000;
/// What even the shortest record takes in memory.
const BYTES_PER_RECORD: usize = 64;
/// Copies of stacks are mostly alike or empty, and none is kept, so they count for this much less.
const STACK_DISCOUNT: usize = 16;

/// The records that perf writes itself.
const ATTR: u32 = 64;
const TRACING_DATA: u32 = 66;
const BUILD_ID: u32 = 67;
const FINISHED_ROUND: u32 = 68;
const TRACE_INFO: u32 = 70;
const TRACE_DATA: u32 = 71;
const COUNTS: u32 = 76;
const EVENT_UPDATE: u32 = 78;
const FEATURE: u32 = 80;
const COMPRESSED: u32 = 81;
const COMPRESSED_ALIGNED: u32 = 83;
const UPDATE_OF_NAME: u64 = 2;
/// No kind of record comes near this.
const IMPLAUSIBLE_KIND: u32 = 1 << 12;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it is a perf.data file from a big-endian machine, which whyslow cannot read; use `perf report`")]
    BigEndian,
    #[error("it is a perf.data file from before Linux 3.4, which whyslow cannot read; use `perf report`")]
    TooOld,
    #[error("it is a perf.data file that is cut off or damaged before any data; record or copy it again")]
    Damaged,
    #[error(
        "this perf.data has sections, so it cannot come through a pipe; name the file, or use `perf record -o -`"
    )]
    NotSeekable,
    #[error("it is only one part of a `perf record --threads` folder; name the folder")]
    SeveralFiles,
    #[error("it holds counts, not samples; use `perf stat report -i FILE 2>&1 | whyslow stat --from -`")]
    OnlyCounts,
    #[error("it unpacks to over 1,000 times its size, which no recording does; record it again without -z")]
    Inflated,
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// What could not be read.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Trouble {
    pub is_cut: bool,
    pub is_damaged: bool,
    pub unreadable_samples: u64,
    /// The kind of hardware trace that was passed over.
    pub skipped_trace: Option<&'static str>,
}

/// What is known of a recording. In a pipe it is learnt on the way, ahead of the samples that need it.
#[derive(Default)]
pub struct Source {
    pub decoder: Decoder,
    pub machine: Machine,
    pub trouble: Trouble,
}

pub struct File<R> {
    input: R,
    source: Source,
    /// `None` if the records run to the end of the input.
    data_bytes: Option<u64>,
    needs_parts: bool,
    parts: Vec<R>,
}

pub fn is_perf_data(magic: &[u8]) -> bool {
    [MAGIC, SWAPPED_MAGIC, FIRST_MAGIC].iter().any(|known| magic == *known)
}

fn read_up_to(input: &mut impl Read, length: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    input.take(length.min(MAX_SECTION_BYTES)).read_to_end(&mut bytes).map(|_| bytes)
}

impl<R: Read + Seek> File<R> {
    /// `magic` is the first eight bytes, which have been taken from `input`. A stream needs no seeking.
    pub fn open(magic: &[u8], mut input: R) -> Result<Self, Error> {
        if magic != MAGIC {
            return Err(if magic == SWAPPED_MAGIC { Error::BigEndian } else { Error::TooOld });
        }
        let header_bytes = Input(&read_up_to(&mut input, 8)?).u64().ok_or(Error::Damaged)?;
        let mut file = Self {
            input,
            source: Source::default(),
            data_bytes: None,
            needs_parts: false,
            parts: Vec::new(),
        };
        if header_bytes != PIPE_HEADER_BYTES {
            file.read_sections(header_bytes)?;
        }
        Ok(file)
    }

    /// Adds the `data.N` files of a `perf record --threads` folder, which hold only records.
    pub fn with_parts(self, parts: Vec<R>) -> Self {
        Self { parts, ..self }
    }

    /// `place` is an offset and a size. `None` if the file does not have all of it.
    fn section(&mut self, place: &[u8]) -> io::Result<Option<Vec<u8>>> {
        let mut place = Input(place);
        match place.u64().zip(place.u64()) {
            Some((offset, size)) => self.bytes_at(offset, size),
            None => Ok(None),
        }
    }

    fn bytes_at(&mut self, offset: u64, size: u64) -> io::Result<Option<Vec<u8>>> {
        if self.input.seek(SeekFrom::Start(offset)).is_err() {
            return Ok(None);
        }
        Ok(Some(read_up_to(&mut self.input, size)?).filter(|bytes| bytes.len() as u64 == size))
    }

    fn read_sections(&mut self, header_bytes: u64) -> Result<(), Error> {
        let header = read_up_to(&mut self.input, header_bytes.min(FILE_HEADER_BYTES).saturating_sub(16))?;
        let [entry_bytes, _, _, data_offset, data_bytes, _, _, ref feature_bits @ ..] =
            words(&header).collect::<Vec<_>>()[..]
        else {
            return Err(Error::Damaged);
        };
        self.input.stream_position().map_err(|_| Error::NotSeekable)?;
        let attrs = self
            .section(&header[8..])?
            .filter(|_| entry_bytes >= SMALLEST_ATTR_ENTRY)
            .ok_or(Error::Damaged)?;
        // Together the lists of ids are no longer than one section, wherever they claim to be.
        let mut id_bytes = 0;
        for entry in attrs.chunks_exact(entry_bytes as usize).take(MAX_EVENTS) {
            let (attr, place) = entry.split_at(entry.len() - 16);
            let ids = self.section(place)?.filter(|_| id_bytes < MAX_SECTION_BYTES).ok_or(Error::Damaged)?;
            id_bytes += ids.len() as u64;
            self.source.decoder.add_event(Attr::parse(attr), words(&ids));
        }
        let features = (0..64).filter(|bit| feature_bits.first().is_some_and(|bits| bits >> bit & 1 == 1));
        if features.clone().any(|feature| feature == features::ONLY_COUNTS) {
            return Err(Error::OnlyCounts);
        }
        self.needs_parts = features.clone().any(|feature| feature == features::IN_SEVERAL_FILES);
        // perf writes the size, and the sections after the data, only when it ends properly.
        self.data_bytes = Some(data_bytes).filter(|bytes| *bytes > 0);
        self.source.trouble.is_cut = data_bytes == 0;
        for (index, feature) in
            (0..).zip(features).filter(|(_, feature)| data_bytes > 0 && features::USED.contains(feature))
        {
            let place =
                self.bytes_at(data_offset.saturating_add(data_bytes).saturating_add(16 * index), 16)?;
            match self.section(&place.unwrap_or_default())? {
                Some(bytes) => {
                    self.source.machine.add_feature(feature, &bytes, &mut self.source.decoder);
                }
                None => self.source.trouble.is_cut = true,
            }
        }
        self.input.seek(SeekFrom::Start(data_offset)).map_err(|_| Error::Damaged)?;
        Ok(())
    }

    /// Gives `each` the kernel's records in order of time, as far as the file is whole.
    pub fn read(self, each: impl FnMut(&Source, Record)) -> Result<Source, Error> {
        if self.needs_parts && self.parts.is_empty() {
            return Err(Error::SeveralFiles);
        }
        let has_rounds = self.parts.is_empty();
        let others = self.parts.into_iter().map(|input| Part::new(input, None));
        let mut parts = [Part::new(self.input, self.data_bytes)]
            .into_iter()
            .chain(others)
            .collect::<Result<Vec<_>, _>>()?;
        let mut walk = Walk {
            outlet: Outlet { source: self.source, deferred: Deferred::default(), each },
            sorter: Sorter::default(),
            has_rounds,
            latest_ns: 0,
            allowance: Some(FREE_BYTES),
            has_counts: false,
        };
        // Reading on in the part that is furthest behind keeps them all within what the sorter holds.
        while let Some(behind) = (0..parts.len()).min_by_key(|index| parts[*index].latest_ns) {
            if !parts[behind].advance(&mut walk)? {
                parts.remove(behind);
            }
            walk.allowance.ok_or(Error::Inflated)?;
            if walk.has_counts {
                return Err(Error::OnlyCounts);
            }
        }
        walk.sorter.finish(|record| walk.outlet.deliver(record));
        let Outlet { source, mut deferred, mut each } = walk.outlet;
        deferred.finish(&mut |record| each(&source, record));
        if source.decoder.events.is_empty() { Err(Error::Damaged) } else { Ok(source) }
    }
}

/// One run of records.
struct Part<R> {
    input: io::Take<R>,
    has_known_length: bool,
    buffer: Buffer,
    decompressor: Decompressor,
    latest_ns: u64,
}

impl<R: Read> Part<R> {
    fn new(input: R, bytes: Option<u64>) -> io::Result<Self> {
        Ok(Self {
            input: input.take(bytes.unwrap_or(u64::MAX)),
            has_known_length: bytes.is_some(),
            buffer: Buffer::new(),
            decompressor: Decompressor::new()?,
            latest_ns: 0,
        })
    }

    /// Goes through one more buffer of records. Returns false at the end, or at damage.
    fn advance(&mut self, walk: &mut Walk<impl FnMut(&Source, Record)>) -> io::Result<bool> {
        if !self.buffer.read_from(&mut self.input)? {
            // A stream that shared its pipe with stderr ends with perf's own messages.
            let rest = self.buffer.rest();
            let is_at_end = rest.is_empty() || rest.starts_with(b"[ perf record");
            walk.outlet.source.trouble.is_cut |=
                !is_at_end || (self.has_known_length && self.input.limit() > 0);
            return Ok(false);
        }
        walk.latest_ns = self.latest_ns;
        let is_damaged = loop {
            let record = match self.buffer.next_record() {
                Ok(Some(record)) => record,
                Ok(None) => break false,
                Err(Damaged) => break true,
            };
            let (kind, mut body) = (Input(record).u32().unwrap_or_default(), Input(&record[HEADER_BYTES..]));
            // These two are followed by a payload that their size leaves out.
            let payload_bytes = match kind {
                TRACING_DATA => body.u32().map(u64::from),
                TRACE_DATA => body.u64(),
                COMPRESSED | COMPRESSED_ALIGNED => {
                    let piece = if kind == COMPRESSED {
                        Some(body.0)
                    } else {
                        body.u64().and_then(|size| body.take(size as usize))
                    };
                    piece.and_then(|piece| walk.unpack(piece, &mut self.decompressor).ok()).map(|()| 0)
                }
                IMPLAUSIBLE_KIND.. => None,
                _ => {
                    walk.handle(record);
                    continue;
                }
            };
            let Some(payload_bytes) = payload_bytes else { break true };
            walk.outlet.source.trouble.is_cut |= !self.buffer.skip(payload_bytes, &mut self.input)?;
        };
        self.latest_ns = walk.latest_ns;
        walk.outlet.source.trouble.is_damaged |= is_damaged;
        Ok(!is_damaged)
    }
}

struct Walk<F> {
    outlet: Outlet<F>,
    sorter: Sorter,
    /// A round in one of several parts says nothing of the others.
    has_rounds: bool,
    /// In the part that is being read.
    latest_ns: u64,
    /// What compressed records may still unpack to. `None` once they have gone past it.
    allowance: Option<usize>,
    /// A stream of `perf stat record` has no header to say so.
    has_counts: bool,
}

/// Takes the records that are in order.
struct Outlet<F> {
    source: Source,
    deferred: Deferred,
    each: F,
}

impl<F: FnMut(&Source, Record)> Walk<F> {
    fn unpack(&mut self, piece: &[u8], decompressor: &mut Decompressor) -> Result<(), Damaged> {
        self.allowance = self.allowance.map(|bytes| bytes + MAX_RATIO * piece.len());
        decompressor.feed(piece, |record| {
            let stack_bytes = match self.outlet.source.decoder.decode(record) {
                Some(Record { body: Body::Sample(sample), .. }) => sample.stack_room_bytes,
                _ => 0,
            };
            let cost = BYTES_PER_RECORD + record.len() - stack_bytes + stack_bytes / STACK_DISCOUNT;
            self.allowance = self.allowance.and_then(|bytes| bytes.checked_sub(cost));
            self.allowance.map(|_| self.handle(record)).ok_or(Damaged)
        })
    }

    fn handle(&mut self, record: &[u8]) {
        let Self { outlet, sorter, has_rounds, latest_ns, has_counts, .. } = self;
        match Input(record).u32().unwrap_or_default() {
            ..ATTR => match outlet.source.decoder.time_of(record) {
                Some(time_ns) => {
                    *latest_ns = time_ns.max(*latest_ns);
                    sorter.add(time_ns, record, |record| outlet.deliver(record))
                }
                None => outlet.deliver(record),
            },
            FINISHED_ROUND if *has_rounds => sorter.end_round(|record| outlet.deliver(record)),
            COUNTS => *has_counts = true,
            kind => {
                outlet.source.learn(kind, record);
            }
        }
    }
}

impl<F: FnMut(&Source, Record)> Outlet<F> {
    fn deliver(&mut self, bytes: &[u8]) {
        let Self { source, deferred, each } = self;
        match (source.decoder.decode(bytes), Input(bytes).u32()) {
            (Some(record), _) => deferred.pass(record, bytes.len(), &mut |record| each(source, record)),
            (None, Some(USER_FRAMES)) => {
                deferred.complete(Input(&bytes[HEADER_BYTES..]), &mut |record| each(source, record));
            }
            (None, kind) => source.trouble.unreadable_samples += u64::from(kind == Some(SAMPLE)),
        }
    }
}

impl Source {
    fn learn(&mut self, kind: u32, record: &[u8]) -> Option<()> {
        let mut body = Input(&record[HEADER_BYTES..]);
        match kind {
            ATTR if self.decoder.events.len() < MAX_EVENTS => {
                // The first kind of attribute did not state its size.
                let size = (Input(body.0).u64()? >> 32).max(64);
                self.decoder.add_event(Attr::parse(body.take(size as usize)?), words(body.0));
            }
            BUILD_ID => self.machine.add_build_id(record)?,
            FEATURE => self.machine.add_feature(body.u64()?, body.0, &mut self.decoder)?,
            EVENT_UPDATE if body.u64()? == UPDATE_OF_NAME => {
                let event = self.decoder.event_with_id(body.u64()?)?;
                self.decoder.events[event].name = Some(body.text());
            }
            TRACE_INFO => {
                self.trouble.skipped_trace = Some(match body.u32()? {
                    1 => "Intel PT",
                    2 => "Intel BTS",
                    3 => "CoreSight ETM",
                    4 => "Arm SPE",
                    _ => "hardware",
                });
            }
            _ => {}
        }
        Some(())
    }
}
