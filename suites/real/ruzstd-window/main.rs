#[path = "../common/random.rs"]
mod random;

use std::io;

use ruzstd::streaming_decoder::StreamingDecoder;

const BLOCKS: u32 = 800;
const BLOCK_BYTES: u32 = 100_000;

fn main() {
    // A frame of stored blocks with a window of 8 MiB, so that no encoder is needed.
    let mut frame = vec![0x28, 0xb5, 0x2f, 0xfd, 0, 13 << 3];
    let block: Vec<u8> = random::numbers().take(BLOCK_BYTES as usize).map(|number| number as u8).collect();
    for number in 1..=BLOCKS {
        frame.extend(&(BLOCK_BYTES << 3 | u32::from(number == BLOCKS)).to_le_bytes()[..3]);
        frame.extend(&block);
    }
    let mut source = frame.as_slice();
    let mut decoder = StreamingDecoder::new(&mut source).unwrap();
    println!("{}", io::copy(&mut decoder, &mut io::sink()).unwrap());
}
