//! Choices made from bytes. Most bytes give usual values, so that reports have something to say, and a few give extremes.

const FIRST_EXTREME: u8 = 248;

pub struct Dice<'a> {
    bytes: std::slice::Iter<'a, u8>,
    /// Whether there are extremes at all.
    is_wild: bool,
    /// How many ids are good before the one that is out of range, if one is.
    good_ids: Option<usize>,
}

impl<'a> Dice<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        let mut dice = Self { bytes: bytes.iter(), is_wild: false, good_ids: None };
        dice.is_wild = !dice.one_in(4);
        dice.good_ids = dice.one_in(8).then_some(usize::from(dice.byte()) * 4 + dice.below(4));
        dice
    }

    pub fn byte(&mut self) -> u8 {
        self.bytes.next().copied().unwrap_or(1)
    }

    pub fn below(&mut self, count: usize) -> usize {
        usize::from(self.byte()) % count.max(1)
    }

    pub fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == 0
    }

    pub fn id(&mut self, count: usize) -> u32 {
        let is_bad = self.good_ids == Some(0);
        self.good_ids = self.good_ids.and_then(|ids| ids.checked_sub(1));
        (if is_bad { count } else { self.below(count) }) as u32
    }

    /// One of `count` values of an enumeration, or the unknown one after them.
    pub fn kind(&mut self, count: usize) -> i32 {
        self.below(count + 1) as i32
    }

    pub fn u64(&mut self, most: u64) -> u64 {
        const EXTREMES: [u64; 8] = [0, 1, 1 << 31, u32::MAX as u64, 1 << 40, 1 << 56, 1 << 63, u64::MAX];
        match self.byte() {
            byte @ FIRST_EXTREME.. if self.is_wild => EXTREMES[usize::from(byte - FIRST_EXTREME)],
            byte => most * u64::from(byte) / 255,
        }
    }

    pub fn u32(&mut self, most: u32) -> u32 {
        self.u64(most.into()).try_into().unwrap_or(u32::MAX)
    }

    pub fn f64(&mut self, most: f64) -> f64 {
        const EXTREMES: [f64; 8] =
            [0.0, -1.0, 5e-324, 1e30, f64::MAX, f64::INFINITY, -f64::INFINITY, f64::NAN];
        match self.byte() {
            byte @ FIRST_EXTREME.. if self.is_wild => EXTREMES[usize::from(byte - FIRST_EXTREME)],
            byte => most * f64::from(byte) / 255.0,
        }
    }

    /// One of `usual`, which `|` divides, or text that is awkward to show.
    pub fn text(&mut self, usual: &str) -> String {
        const AWKWARD: [&str; 8] =
            ["", " ", "é<日本::(", "\x1b[2J\n\0", "</script>", ">::<", "*", "a\u{301};\u{202e}"];
        match self.byte() {
            byte @ FIRST_EXTREME.. if self.is_wild => {
                AWKWARD[usize::from(byte - FIRST_EXTREME)].repeat(1 + self.below(3) * 40)
            }
            byte => usual.split('|').cycle().nth(byte.into()).unwrap_or_default().into(),
        }
    }

    pub fn list<T>(&mut self, most: usize, mut item: impl FnMut(&mut Self) -> T) -> Vec<T> {
        (0..self.below(most + 1)).map(|_| item(self)).collect()
    }

    pub fn usually<T>(&mut self, item: impl FnOnce(&mut Self) -> T) -> Option<T> {
        (!self.one_in(4)).then(|| item(self))
    }
}
