//! Turns a perf.data file into a profile, by replaying its records as a live run would have received them.

mod description;
mod files;
mod folding;

use std::io::{Read, Seek};
use std::ops::Range;
use std::path::PathBuf;

use files::Files;
use folding::Folder;
use whyslow_formats::perf::{self, Body, Mode, Record, Source};
use whyslow_profile::Profile;

use crate::Observer;
use crate::events::{EventRecorder, KernelSpace, RecentAddresses, mapping_from};
use crate::naming::NamingThread;
use crate::stacks::Recorder;
use crate::store::Store;

/// How often the names that are wanted so far are asked for, so that they are found alongside.
const RECORDS_PER_BATCH: u64 = 4096;

#[derive(Clone, Debug, Default)]
pub struct ImportOptions {
    /// A folder that has the binaries under their recorded paths, or directly.
    pub symfs: Option<PathBuf>,
    /// A copy of the recorded kernel's /proc/kallsyms.
    pub kallsyms: Option<PathBuf>,
    /// Further folders laid out like /usr/lib/debug.
    pub debug_folders: Vec<PathBuf>,
    /// Where to look for source that is not at its recorded path.
    pub source_folders: Vec<PathBuf>,
    /// When the file was last written to. A binary that is newer is not the one that ran.
    pub written_unix_s: i64,
    /// Lets the samples of a long recording be folded. Sums stay exact, both for this range of time and for all of it.
    pub folding_ns: Option<Range<u64>>,
}

/// What the records tell of the recording as a whole.
#[derive(Default)]
struct Seen {
    records: u64,
    lost_records: u64,
    lost_samples: u64,
    /// perf's own sum at the end, of the same losses as `lost_records`.
    lost_in_summary: u64,
    is_throttled: bool,
}

struct Importer<'a> {
    recorder: Recorder,
    events: EventRecorder,
    files: Files<'a>,
    seen: Seen,
    folder: Folder,
}

pub fn import(
    file: perf::File<impl Read + Seek>,
    options: &ImportOptions,
    observer: &mut dyn Observer,
) -> Result<Profile, perf::Error> {
    let store = Store::default();
    let mut importer = Importer {
        recorder: Recorder::for_import(
            store.clone(),
            NamingThread::start(store.clone(), &options.source_folders)?,
        ),
        events: EventRecorder::new(KernelSpace::Recorded(Box::default())),
        files: Files::new(options),
        seen: Seen::default(),
        folder: Folder::new(options.folding_ns.clone()),
    };
    importer.events.recent = Some(RecentAddresses::new());
    let source = file.read(|source, record| importer.handle(source, record))?;
    importer.end_batch();
    let Importer { mut recorder, mut events, seen, folder, .. } = importer;
    events.describe_events(&source.decoder, &store);
    events.report_hits(&mut recorder);
    let naming = recorder.finish();
    let gathered = folder.finish();
    naming.finish(&store, observer);
    let mut batch = store.take();
    description::describe(&mut batch.facts, &gathered, &source, &seen);
    batch.event_samples = gathered.samples;
    Profile::from_folded(batch, gathered.activity).ok_or(perf::Error::Damaged)
}

impl Importer<'_> {
    fn end_batch(&mut self) {
        self.recorder.interner.send_requests();
        let room = Vec::with_capacity(RECORDS_PER_BATCH as usize);
        let samples = std::mem::replace(&mut self.recorder.store.pending().event_samples, room);
        samples.into_iter().for_each(|sample| self.folder.add(sample));
    }

    fn handle(&mut self, source: &Source, record: Record) {
        self.seen.records += 1;
        if self.seen.records.is_multiple_of(RECORDS_PER_BATCH) {
            self.end_batch();
        }
        let Self { recorder, events, files, seen, .. } = self;
        let Record { time_ns, pid, tid, .. } = record;
        let Recorder { tasks, interner, .. } = recorder;
        if matches!(record.body, Body::Mapped(_) | Body::Named { .. } | Body::Forked { .. } | Body::Exited) {
            events.recent.iter_mut().for_each(RecentAddresses::clear);
        }
        match record.body {
            Body::Sample(_) => {
                if recorder.sample_count == 0 {
                    (events.arch, events.is_intel) =
                        (description::arch(&source.machine), description::is_intel(&source.machine));
                }
                events.add(&source.decoder, &record, recorder)
            }
            Body::Mapped(mapping) => match mapping.mode {
                Mode::Kernel => {
                    events.kernel.mapped(&mapping, || files.kernel_table(&mapping, &source.machine), interner)
                }
                Mode::User => {
                    let backing = files.backing(&mapping, &source.machine, interner);
                    tasks.process(pid, interner).map(&mapping_from(&mapping), backing);
                }
                Mode::Guest => {}
            },
            Body::Named { name, by_exec: true } => tasks.executed(pid, name),
            Body::Named { name, .. } => {
                if pid == tid {
                    tasks.named_process(pid, &name, interner);
                }
                tasks.renamed(pid, tid, name, interner)
            }
            Body::Forked { parent_pid, parent_tid } => {
                tasks.forked(pid, tid, parent_pid, parent_tid, interner)
            }
            Body::Exited => tasks.exited(tid, time_ns),
            Body::Lost { records } => seen.lost_records = seen.lost_records.saturating_add(records),
            Body::LostSamples { samples } => {
                let sum = if time_ns == 0 { &mut seen.lost_in_summary } else { &mut seen.lost_samples };
                *sum = sum.saturating_add(samples);
            }
            Body::Throttled { .. } => seen.is_throttled = true,
            Body::KernelCode { addresses, name } => events.kernel.generated(addresses, name),
        }
    }
}
