//! whyslow's own file. Its checksums would stop nearly every changed byte, so both targets frame their input properly.

use std::io::{Read, Write};

use flate2::Compression;
use flate2::read::DeflateDecoder;
use flate2::write::DeflateEncoder;
use whyslow_profile::{MAGIC, Writer, read};

use crate::dice::Dice;
use crate::{made_up, views};

pub const FIXTURE: &[u8] = include_bytes!("../../whyslow/tests/profiles/format-1.data");
const HEADER_BYTES: usize = 12;

/// The input is a choice of views, then chunks: a byte for the kind, two for the length, and the payload as it is.
pub fn chunks(input: &[u8]) {
    let Some((choice, mut rest)) = input.split_first() else { return };
    let _ = read(MAGIC.chain(rest));
    let mut file = FIXTURE[..HEADER_BYTES].to_vec();
    while let [kind, low, high, after @ ..] = rest {
        let (payload, after) = after.split_at(after.len().min(u16::from_le_bytes([*low, *high]).into()));
        let mut encoder = DeflateEncoder::new(Vec::new(), Compression::none());
        let packed = encoder.write_all(payload).and_then(|()| encoder.finish()).expect("writing to memory");
        let chunk = [&[*kind, 0, 1, 0], &(packed.len() as u32).to_le_bytes(), &packed[..]].concat();
        file.extend(chunk.iter().chain(&crc32fast::hash(&chunk).to_le_bytes()));
        rest = after;
    }
    read(&file[..]).iter().for_each(|profile| views::some(profile, *choice));
}

pub fn chunk_seeds() -> Vec<Vec<u8>> {
    let unframed = |(file, choice): (Vec<u8>, u8)| {
        let (mut input, mut rest) = (vec![choice], &file[HEADER_BYTES..]);
        while let [kind, _, _, _, l0, l1, l2, l3, after @ ..] = rest {
            let (packed, after) = after.split_at(u32::from_le_bytes([*l0, *l1, *l2, *l3]) as usize);
            let mut payload = Vec::new();
            DeflateDecoder::new(packed).read_to_end(&mut payload).expect("a whole file");
            input.extend([&[*kind][..], &(payload.len() as u16).to_le_bytes(), &payload].concat());
            rest = &after[4..];
        }
        input
    };
    let made_up = report_seeds().into_iter().take(8).map(|seed| made_up_file(&seed[1..]));
    made_up.chain([FIXTURE.into()]).zip(0..).map(unframed).collect()
}

fn made_up_file(choices: &[u8]) -> Vec<u8> {
    let mut file = Vec::new();
    let batch = made_up::batch(&mut Dice::new(choices));
    Writer::new(&mut file).and_then(|mut writer| writer.append(batch)).expect("writing to memory");
    file
}

/// The input is a choice of views, then the choices that make up a profile.
pub fn report(input: &[u8]) {
    let Some((choice, rest)) = input.split_first() else { return };
    read(&made_up_file(rest)[..]).iter().for_each(|profile| views::some(profile, *choice));
}

pub fn report_seeds() -> Vec<Vec<u8>> {
    let seed = |seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        (0..2000).map(|_| random.u8(..)).collect()
    };
    (0..256).map(seed).collect()
}
