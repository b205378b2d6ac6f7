//! The profile as the page carries it: base64 of gzip of a header's length (4 bytes, little-endian), the header in
//! JSON, and then sections of bytes. The header names each section by its start and end, so the page parses only those
//! that it shows. `page/src/report.d.ts` has the types.
//!
//! Base64 has no `<`, so nothing in a profile can end the element that holds it.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value as Json;

use crate::gzip;
use crate::terminal::printable;

/// A start and an end in the bytes that follow the header.
pub(crate) type Section = (usize, usize);

#[derive(Default)]
pub(crate) struct Payload {
    sections: Vec<u8>,
}

impl Payload {
    /// As unsigned LEB128.
    pub fn numbers(&mut self, numbers: impl IntoIterator<Item = u64>) -> Section {
        let start = self.sections.len();
        numbers.into_iter().for_each(|number| prost::encoding::encode_varint(number, &mut self.sections));
        (start, self.sections.len())
    }

    pub fn json(&mut self, mut value: Json) -> Section {
        let start = self.sections.len();
        make_printable(&mut value);
        self.sections.extend(value.to_string().into_bytes());
        (start, self.sections.len())
    }

    pub fn finish(self, mut header: Json) -> String {
        make_printable(&mut header);
        let header = header.to_string();
        let length = (header.len() as u32).to_le_bytes();
        BASE64_STANDARD.encode(gzip(&[&length, header.as_bytes(), &self.sections].concat()))
    }
}

/// Control characters would be unseen, and some reverse the text around them. Tabs and line ends lay text out.
fn make_printable(value: &mut Json) {
    match value {
        Json::String(text) if !text.bytes().all(|byte| matches!(byte, b' '..=b'~')) => {
            let keep = |piece: &str| {
                let bare = piece.trim_end_matches(['\t', '\n']);
                printable(bare) + &piece[bare.len()..]
            };
            *text = text.split_inclusive(['\t', '\n']).map(keep).collect();
        }
        Json::Array(values) => values.iter_mut().for_each(make_printable),
        Json::Object(fields) => fields.values_mut().for_each(make_printable),
        _ => {}
    }
}
