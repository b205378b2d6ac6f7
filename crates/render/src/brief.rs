//! How much goes into a brief report, whatever its format.

/// No brief report is longer.
pub(crate) const MOST_BYTES: usize = 8000;
const FUNCTIONS: usize = 10;

/// The most of each thing that a report may have.
#[derive(Clone, Copy)]
pub(crate) struct Room {
    pub findings: usize,
    pub functions: usize,
    pub warnings: usize,
    /// Of a name or a sentence.
    pub text_bytes: usize,
}

/// The fullest report whose `bytes` fit, or else the smallest. `functions` is the number that was asked for.
pub(crate) fn fitting<T>(
    functions: Option<usize>,
    make: impl Fn(Room) -> T,
    bytes: impl Fn(&T) -> usize,
) -> T {
    let asked = functions.unwrap_or(FUNCTIONS);
    let make = |(findings, functions, warnings, text_bytes): (usize, usize, usize, usize)| {
        make(Room { findings, functions: asked.min(functions), warnings, text_bytes })
    };
    let sizes = [
        (6, 100, 8, 600),
        (5, 30, 8, 600),
        (4, 10, 8, 400),
        (3, 8, 8, 400),
        (3, 5, 6, 300),
        (2, 5, 6, 300),
        (1, 3, 4, 200),
        (1, 1, 1, 80),
    ];
    let fitting = sizes.into_iter().map(make).find(|report| bytes(report) <= MOST_BYTES);
    fitting.unwrap_or_else(|| make((0, 0, 1, 40)))
}

/// With `…` for the middle of a longer text, since a path or a name tells most at its ends.
pub(crate) fn abridged(text: &str, bytes: usize) -> String {
    if text.len() <= bytes {
        return text.into();
    }
    let (head, tail) = (text.floor_char_boundary(bytes / 2), text.ceil_char_boundary(text.len() - bytes / 2));
    format!("{}…{}", &text[..head], &text[tail..])
}

#[test]
fn text_is_cut_between_characters() {
    assert_eq!([abridged("日本語です", 8), abridged("short", 8)], ["日…す", "short"]);
}
