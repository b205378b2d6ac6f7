// Spools batches of events to a file and has an auditor thread confirm each batch.
// Build: rustc -O -g --edition 2021 event_spool.rs -o event_spool

use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::sync::mpsc::{Receiver, TryRecvError, channel};
use std::thread;
use std::time::Duration;

const BATCHES: u64 = 130;
const EVENTS: u64 = 600;

struct Event {
    id: u64,
    device: u64,
    reading: u64,
}

#[inline(never)]
fn store_batch(file: &mut File, events: &[Event]) -> io::Result<()> {
    file.rewind()?;
    for event in events {
        writeln!(file, "{},{},{}", event.id, event.device, event.reading)?;
    }
    Ok(())
}

#[inline(never)]
fn confirmation(receipts: &Receiver<u64>) -> Option<u64> {
    loop {
        match receipts.try_recv() {
            Ok(receipt) => return Some(receipt),
            Err(TryRecvError::Empty) => thread::sleep(Duration::from_millis(5)),
            Err(TryRecvError::Disconnected) => return None,
        }
    }
}

fn main() -> io::Result<()> {
    let path = std::env::temp_dir().join(format!("event_spool.{}", std::process::id()));
    let mut file = File::options().write(true).create_new(true).open(&path)?;
    fs::remove_file(&path)?;

    let (submit, batches) = channel::<Vec<Event>>();
    let (confirm, receipts) = channel();
    let auditor = thread::spawn(move || {
        for batch in batches {
            let receipt = batch.iter().map(|e| e.id ^ (e.device * e.reading)).sum::<u64>();
            confirm.send(receipt).expect("the spooler is running");
        }
    });

    let mut checksum = 0u64;
    for batch in 0..BATCHES {
        let ids = batch * EVENTS..(batch + 1) * EVENTS;
        let events: Vec<Event> =
            ids.map(|id| Event { id, device: id % 97, reading: id * id % 4093 }).collect();
        store_batch(&mut file, &events)?;
        submit.send(events).expect("the auditor is running");
        checksum = checksum.wrapping_mul(31).wrapping_add(confirmation(&receipts).unwrap_or(0));
    }
    drop(submit);
    auditor.join().expect("the auditor finished");
    println!("{checksum}");
    Ok(())
}
