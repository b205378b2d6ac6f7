//! Where each version of CPython keeps what is read. From 3.13 on it says so itself, in a table at the start of its state.

use crate::runtimes::remote::Fields;

const COOKIE: u64 = u64::from_le_bytes(*b"xdebugpy");
pub(super) const TABLE_BYTES: u64 = 768;

/// Offsets, but for `minor` and the sizes.
#[derive(Clone, Copy, Default)]
pub(super) struct Layout {
    pub minor: u8,
    pub first_interpreter: u64,
    pub next_interpreter: u64,
    pub first_thread: u64,
    pub next_thread: u64,
    pub thread_id: u64,
    /// In 3.11 and 3.12, of the record on the machine's stack that points to it.
    pub frame: u64,
    pub caller: u64,
    pub code: u64,
    pub instruction: u64,
    /// Of the byte that tells the first frame of each call of the interpreter.
    pub entry: u64,
    pub file: u64,
    pub name: u64,
    pub lines: u64,
    pub first_line: u64,
    pub instructions: u64,
    pub object_type: u64,
    /// Of a string's, and of the number and the first of a bytes object's.
    pub length: u64,
    pub state: u64,
    pub ascii_bytes: u64,
    pub bytes_start: u64,
}

impl Layout {
    pub fn of(minor: u8, table: Option<Fields>) -> Option<Self> {
        let common = Layout {
            minor,
            next_thread: 8,
            object_type: 8,
            length: 16,
            state: 32,
            ascii_bytes: 48,
            bytes_start: 32,
            ..Layout::default()
        };
        let old = Layout {
            first_interpreter: 32,
            first_thread: 8,
            thread_id: 176,
            frame: 24,
            caller: 24,
            code: 32,
            file: 104,
            name: 112,
            lines: 120,
            first_line: 40,
            ..common
        };
        let new = Layout {
            first_interpreter: 40,
            frame: 56,
            instruction: 56,
            file: 112,
            name: 120,
            lines: 136,
            ..common
        };
        Some(match minor {
            9 => Layout { instruction: 104, ..old },
            10 => Layout { instruction: 96, ..old },
            11 => Layout {
                first_thread: 16,
                thread_id: 152,
                caller: 48,
                code: 32,
                entry: 68,
                first_line: 72,
                instructions: 184,
                ..new
            },
            12 => Layout {
                first_thread: 72,
                thread_id: 136,
                caller: 8,
                code: 0,
                entry: 70,
                first_line: 68,
                instructions: 192,
                ascii_bytes: 40,
                ..new
            },
            13 => Self::from_table(minor, &table?, [168, 232, 280, 360, 520, 544])?,
            14 => Self::from_table(minor, &table?, [192, 256, 320, 408, 600, 624])?,
            _ => return None,
        })
    }

    /// With where the table's part for each kind of object is.
    fn from_table(
        minor: u8,
        table: &Fields,
        [thread, frame, code, object, bytes, string]: [u64; 6],
    ) -> Option<Self> {
        let at = |offset: u64| table.u64(offset);
        // A build without the GIL keeps a copy of the code for each thread.
        (at(0)? == COOKIE && at(16)? == 0).then_some(())?;
        let field = |offset: u64| at(offset).filter(|field| *field < 1 << 20);
        Some(Layout {
            minor,
            first_interpreter: field(40)?,
            next_interpreter: field(64)?,
            first_thread: field(72)?,
            next_thread: field(thread)?,
            frame: field(thread + 16)?,
            thread_id: field(thread + 24)?,
            caller: field(frame)?,
            code: field(frame + 8)?,
            instruction: field(frame + 16)?,
            entry: field(frame + 32)?,
            file: field(code)?,
            name: field(code + 8)?,
            lines: field(code + 24)?,
            first_line: field(code + 32)?,
            instructions: field(code + 64)?,
            object_type: field(object)?,
            bytes_start: field(bytes + 8)?,
            state: field(string)?,
            length: field(string + 8)?,
            ascii_bytes: field(string + 16)?,
        })
    }
}
