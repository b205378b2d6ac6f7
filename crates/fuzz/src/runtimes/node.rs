//! A Node that is in an optimized function, which has inlined itself.

use super::{POINTER, image, with_frames};
use crate::image::{Image, words};

const FUNCTION: u64 = 2000;
const SHARED: u64 = 200;
const SCOPE: u64 = 201;
const SCRIPT: u64 = 202;
const STREAM: u64 = 203;
const CODE: u64 = 204;
const ARRAY: u64 = 205;
const WIDE_STRING: u64 = 0;
const PLAIN_STRING: u64 = 8;
const JOINED_STRING: u64 = 9;

const CONSTANTS: [(&str, u64); 21] = [
    ("TaggedSize", 8),
    ("class_Map__instance_type__", 0),
    ("class_JSFunction__shared__", 8),
    ("class_SharedFunctionInfo__name_or_scope_info__", 8),
    ("class_SharedFunctionInfo__script__", 16),
    ("class_Script__name__", 8),
    ("class_Script__source__", 16),
    ("class_String__length__", 12),
    ("class_SeqOneByteString__chars__", 16),
    ("class_InstructionStream__instruction_start__", 16),
    ("scopeinfo_idx_first_vars", 5),
    ("scopeinfo_idx_ncontextlocals", 2),
    ("FirstNonstringType", 128),
    ("type_JSFunction__", FUNCTION),
    ("type_SharedFunctionInfo__", SHARED),
    ("type_ScopeInfo__", SCOPE),
    ("type_Script__", SCRIPT),
    ("type_InstructionStream__", STREAM),
    ("type_Code__", CODE),
    ("DeoptimizationDataLiteralArrayIndex", 0),
    ("DeoptimizationDataInliningPositionsIndex", 2),
];

/// Returns a tagged pointer.
fn object(image: &mut Image, kind: u64, fields: &[u64]) -> u64 {
    let map = image.add(&words(&[kind]));
    POINTER | image.add(&words(&[&[POINTER | map | 1], fields].concat())) | 1
}

pub fn seed() -> Vec<u8> {
    let mut image = image();
    CONSTANTS.iter().for_each(|(name, value)| image.variable(&format!("v8dbg_{name}"), *value));
    image.variable("_ZN2v88internal7Version6major_E", 12);
    let mut add = |kind: u64, fields: &[u64]| object(&mut image, kind, fields);
    let (first, second) =
        (add(PLAIN_STRING, &[1 << 32, b'a'.into()]), add(WIDE_STRING, &[2 << 32, 0xdc00_d835]));
    let name = add(JOINED_STRING, &[3 << 32, first, second]);
    let source = add(PLAIN_STRING, &[8 << 32, u64::from_le_bytes(*b"a\nb\nc\nd\n")]);
    let (scope, script) = (add(SCOPE, &[0, 0, 0, 0, 8 << 32, name]), add(SCRIPT, &[name, source]));
    let shared = add(SHARED, &[scope, script]);
    let (function, literals) = (add(FUNCTION, &[shared]), add(ARRAY, &[1 << 32, shared]));
    let inlinings = add(ARRAY, &[16 << 32, 2, 0]);
    let data = add(ARRAY, &[3 << 32, literals, shared, inlinings]);
    // From the first instruction on, the offset 2 in the first inlining.
    let positions = add(ARRAY, &[6 << 32, u64::from_le_bytes([0, 0x8c, 0x80, 0x80, 0x80, 0x10, 0, 0])]);
    let code = add(CODE, &[data, positions]);
    let instructions = add(STREAM, &[code, 0]) - 1 + 16;
    let stack = image.add(&words(&[function, function, 0, 0]));
    with_frames(image, &[[instructions, stack, 0], [0, stack + 32, 0]])
}
