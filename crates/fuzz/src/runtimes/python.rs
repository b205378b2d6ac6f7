//! A CPython with one thread, which is in one function.

use super::{GENERATED, POINTER, image, with_frames};
use crate::image::{Image, words};

/// Of a compact string of ASCII.
const STRING_STATE: u64 = 1 << 2 | 32 | 64;

pub fn seed(minor: u64) -> Vec<u8> {
    // Offsets in the runtime's state, an interpreter and a thread; in a frame; and in a code object and a string.
    let ([interpreters, threads, id, frame], [caller, code, instruction, entry], in_code, characters) =
        match minor {
            9 => ([32, 8, 176, 24], [24, 32, 104, 0], [104, 112, 120, 40, 0], 48),
            10 => ([32, 8, 176, 24], [24, 32, 96, 0], [104, 112, 120, 40, 0], 48),
            11 => ([40, 16, 152, 56], [48, 32, 56, 68], [112, 120, 136, 72, 184], 48),
            12 => ([40, 72, 136, 56], [8, 0, 56, 70], [112, 120, 136, 68, 192], 40),
            _ => ([760, 72, 136, 56], [8, 0, 56, 70], [112, 120, 136, 68, 192], 40),
        };
    let [file, name, lines, first_line, instructions] = in_code;
    let mut image = image();
    let add = |image: &mut Image, fields: &[(u64, u64)]| POINTER | image.record(fields);
    let text = add(&mut image, &[(16, 1), (32, STRING_STATE), (characters, b'f'.into())]);
    let table = match minor {
        9 => [0, 1, 4, 69, 4, 188, 0, 0],
        10 => [4, 1, 4, 69, 2, 188, 0, 0],
        _ => [0x80 | 11 << 3 | 1, 4, 9, 0x80 | 13 << 3 | 1, 0x40 | 10, 2, 0x80, 0],
    };
    let table = add(&mut image, &[(16, 8), (32, u64::from_le_bytes(table))]);
    let object =
        add(&mut image, &[(8, POINTER), (first_line, 10), (file, text), (name, text), (lines, table)]);
    let marker = if minor < 12 { 0 } else { add(&mut image, &[(entry, 3)]) };
    let next = if minor < 11 { 0 } else { object + instructions };
    let innermost = add(
        &mut image,
        &[(entry, (minor == 11).into()), (caller, marker), (code, object), (instruction, next)],
    );
    let record = add(&mut image, &[(0, innermost), (8, innermost), (16, 0)]);
    let thread =
        add(&mut image, &[(frame, if let 11 | 12 = minor { record } else { innermost }), (id, POINTER)]);
    let interpreter = add(&mut image, &[(threads, thread)]);
    let state = image.record(&[(interpreters, interpreter)]);
    if minor >= 13 {
        // Where the table's part for each kind of object is.
        let [of_thread, of_frame, of_code, of_object, of_bytes] =
            if minor == 13 { [168, 232, 280, 360, 520] } else { [192, 256, 320, 408, 600] };
        for (offset, values) in [
            (0, &[u64::from_le_bytes(*b"xdebugpy"), 0, 0, 0, 0, interpreters, 0, 0, 0, threads][..]),
            (of_thread, &[8, 0, frame, id]),
            (of_frame, &[caller, code, instruction, 0, entry]),
            (of_code, &[file, name, 0, lines, first_line, 0, 0, 0, instructions]),
            (of_object, &[8]),
            (of_bytes, &[0, 32, 0, 32, 16, characters]),
        ] {
            image.put(state + offset, &words(values));
        }
    }
    image.export("_PyRuntime", state..state + 768);
    image.export("_PyEval_EvalFrameDefault", 8..GENERATED);
    image.export("PyCode_Type", 0..8);
    image.variable("Py_Version", minor << 16);
    with_frames(image, &[[0, 0, 0], [8, state, 0]])
}
