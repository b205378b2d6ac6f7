// Verifies the additive checksums of the records in a tape archive.
// Build: rustc -O -g --edition 2021 tape_blocks.rs -o tape_blocks
use std::io::{self, BufReader, Cursor, Read};

const RECORD: usize = 2048;
const RECORDS: usize = 64;
const VOLUMES: usize = 4000;

fn write_volume(volume: usize) -> Vec<u8> {
    let mut tape = Vec::with_capacity(RECORDS * (RECORD + 4));
    for record in 0..RECORDS {
        let start = tape.len();
        let step = (volume + record) as u8;
        tape.extend((0..RECORD).map(|i| (i as u8).wrapping_mul(step)));
        let sum: u32 = tape[start..].iter().map(|&b| u32::from(b)).sum();
        tape.extend((sum + u32::from(record == volume % 500)).to_le_bytes());
    }
    tape
}

fn open(tape: Vec<u8>, buffered: bool) -> Box<dyn Read> {
    let device = Cursor::new(tape);
    if buffered { Box::new(BufReader::new(device)) } else { Box::new(device) }
}

fn record_sum(input: &mut dyn Read) -> io::Result<u32> {
    let mut sum = 0;
    let mut byte = [0u8; 1];
    for _ in 0..RECORD {
        input.read_exact(&mut byte)?;
        sum += u32::from(byte[0]);
    }
    Ok(sum)
}

fn main() -> io::Result<()> {
    let (mut total, mut damaged) = (0u64, 0);
    for volume in 0..VOLUMES {
        let mut input = open(write_volume(volume), volume % 4 != 0);
        for _ in 0..RECORDS {
            let sum = record_sum(&mut input)?;
            let mut stored = [0; 4];
            input.read_exact(&mut stored)?;
            damaged += u32::from(sum != u32::from_le_bytes(stored));
            total += u64::from(sum);
        }
    }
    println!("{total} {damaged}");
    Ok(())
}
