//! What another layout of a struct would save.

use std::collections::BTreeSet;

use whyslow_profile::{Field, LINE_BYTES};

use crate::format;

/// No field of the usual types is aligned to more. A larger gap is there on purpose.
const WORD_BYTES: u64 = 8;

/// A struct, and the fields of it that the code with the misses uses.
#[derive(Clone, Debug, PartialEq)]
pub struct Layout<'a> {
    pub name: &'a str,
    pub bytes: u64,
    /// Both are in order of offset.
    pub fields: &'a [Field],
    pub hot: Vec<&'a Field>,
    /// How many there are, if that is known.
    pub count: Option<u64>,
}

fn span(field: &Field) -> (u64, u64) {
    (field.offset.into(), u64::from(field.offset) + u64::from(field.bytes))
}

/// The bytes that some fields have between them.
fn bytes_of<'a>(fields: impl Iterator<Item = &'a Field>) -> u64 {
    let mut spans = Vec::from_iter(fields.map(span));
    spans.sort_unstable();
    spans
        .into_iter()
        .fold((0, 0), |(sum, end), (start, stop)| (sum + stop.saturating_sub(start.max(end)), end.max(stop)))
        .0
}

/// It may be less in truth, which only leaves more to save.
fn alignment(field: &Field) -> u64 {
    1 << (u64::from(field.bytes | field.offset) | WORD_BYTES).trailing_zeros()
}

fn names<'a>(fields: impl Iterator<Item = &'a &'a Field>) -> String {
    format::list(fields.map(|field| field.name.clone()).collect())
}

impl Layout<'_> {
    pub fn hot_bytes(&self) -> u64 {
        bytes_of(self.hot.iter().copied())
    }

    pub fn padding_bytes(&self) -> u64 {
        self.bytes.saturating_sub(bytes_of(self.fields.iter()))
    }

    /// The cache lines that the hot fields lie in, for an object that starts at one.
    fn hot_lines(&self) -> u64 {
        let spans = self.hot.iter().map(|field| span(field)).filter(|(start, end)| end - start <= LINE_BYTES);
        BTreeSet::from_iter(spans.flat_map(|(start, end)| start / LINE_BYTES..end.div_ceil(LINE_BYTES))).len()
            as u64
    }

    /// With the most strictly aligned fields first, if that is smaller.
    fn packed(&self) -> Option<(Vec<&Field>, u64)> {
        let ends = self.fields.iter().map(|field| span(field).1);
        let starts = self.fields.iter().skip(1).map(|field| field.offset.into()).chain([self.bytes]);
        let is_plain =
            ends.zip(starts).all(|(end, start): (u64, u64)| (end..end + WORD_BYTES).contains(&start));
        let mut order = Vec::from_iter(self.fields);
        order.sort_by_key(|field| std::cmp::Reverse(alignment(field)));
        let bytes = bytes_of(self.fields.iter()).next_multiple_of(alignment(order.first()?));
        (is_plain && bytes < self.bytes).then_some((order, bytes))
    }

    /// Such as "8 bytes each, not 64", or the same for all of them.
    fn saving(&self, bytes: u64) -> String {
        match self.count.map(|count| count as f64) {
            Some(count) => format!(
                "{}, not {}",
                format::bytes(count * bytes as f64),
                format::bytes(count * self.bytes as f64)
            ),
            None => format!("{bytes} bytes each, not {}", self.bytes),
        }
    }

    fn is_mostly_cold(&self) -> bool {
        (1..=self.bytes / 2).contains(&self.hot_bytes())
    }

    pub fn fact(&self) -> Option<String> {
        self.is_mostly_cold().then(|| {
            format!("It uses {} of the {} bytes of each {}.", self.hot_bytes(), self.bytes, self.name)
        })
    }

    /// The change that saves most comes first.
    pub fn advice(&self) -> Vec<String> {
        const MOST_ORDERED: usize = 12;
        let (name, hot_bytes, hot) = (self.name, self.hot_bytes(), names(self.hot.iter()));
        let split = self.is_mostly_cold().then(|| {
            let whose = if self.hot.len() > 1 { "their" } else { "its" };
            format!("Keep {name}'s {hot} in an array of {whose} own: {}.", self.saving(hot_bytes))
        });
        let (lines, fewest) = (self.hot_lines(), hot_bytes.div_ceil(LINE_BYTES));
        let gather = (lines > fewest && self.hot.len() > 1).then(|| {
            format!(
                "Declaring {hot} side by side puts them in {fewest} of {name}'s cache lines, not {lines}."
            )
        });
        let pack = self.packed().map(|(order, bytes)| {
            let order = if order.len() > MOST_ORDERED {
                "by falling alignment".into()
            } else {
                format!("as {}", names(order.iter()))
            };
            format!("Ordering {name}'s fields {order} removes padding: {}.", self.saving(bytes))
        });
        [split, gather, pack].into_iter().flatten().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(bytes: u64, fields: &[(&str, u32, u32)], hot: &[usize], count: Option<u64>, expected: &[&str]) {
        let fields = Vec::from_iter(fields.iter().map(|&(name, offset, bytes)| Field {
            name: name.into(),
            offset,
            bytes,
        }));
        let hot = hot.iter().map(|index| &fields[*index]).collect();
        assert_eq!(Layout { name: "T", bytes, fields: &fields, hot, count }.advice(), expected);
    }

    #[test]
    fn hot_fields_are_split_off_or_gathered() {
        let fields = [("owner", 0, 8), ("notes", 8, 184), ("amount", 192, 8), ("rest", 200, 56)];
        let advice = [
            "Keep T's owner and amount in an array of their own: 16 MB, not 256 MB.",
            "Declaring owner and amount side by side puts them in 1 of T's cache lines, not 2.",
        ];
        check(256, &fields, &[0, 2], Some(1 << 20), &advice);
        check(12, &[("key", 0, 8), ("tag", 8, 4)], &[0], None, &[]);
    }

    #[test]
    fn only_padding_that_an_order_removes_is_mentioned() {
        let advice = ["Ordering T's fields as b, a and c removes padding: 16 bytes each, not 24."];
        check(24, &[("a", 0, 1), ("b", 8, 8), ("c", 16, 1)], &[], None, &advice);
        check(16, &[("b", 0, 8), ("a", 8, 1)], &[], None, &[]);
        check(128, &[("mine", 0, 8), ("yours", 64, 8)], &[], None, &[]);
    }

    #[test]
    fn bytes_that_fields_share_count_once() {
        let fields = [(8, 8), (0, 4), (8, 4), (12, 8)].map(|(offset, bytes)| Field {
            name: String::new(),
            offset,
            bytes,
        });
        assert_eq!(bytes_of(fields.iter()), 16);
    }
}
