//! The text form of a core's parameters: lines of a key and its value, of which the last for each key holds.

use std::collections::BTreeMap;

use super::{MAX_OPERATIONS, Ports, TICKS_PER_CYCLE, Ticks, Timing};
use crate::Error;

const BUILT_IN: [(&str, &str); 12] = [
    ("generic", include_str!("../../cores/generic.txt")),
    ("haswell", include_str!("../../cores/haswell.txt")),
    ("broadwell", include_str!("../../cores/broadwell.txt")),
    ("skylake", include_str!("../../cores/skylake.txt")),
    ("skylake-server", include_str!("../../cores/skylake-server.txt")),
    ("icelake", include_str!("../../cores/icelake.txt")),
    ("goldencove", include_str!("../../cores/goldencove.txt")),
    ("zen", include_str!("../../cores/zen.txt")),
    ("zen2", include_str!("../../cores/zen2.txt")),
    ("zen3", include_str!("../../cores/zen3.txt")),
    ("zen4", include_str!("../../cores/zen4.txt")),
    ("zen5", include_str!("../../cores/zen5.txt")),
];
// Far above any real core's figures, and low enough that a mistyped one fills no memory and takes no minutes.
const MOST_CYCLES: u32 = 100_000;
const MOST_ENTRIES: u32 = 1 << 16;
const MOST_L3_KIB: u32 = 4 << 20;
const MOST_WAYS: u32 = 256;
const MOST_SLOTS: u32 = 1000;

#[derive(Clone, Debug, Default)]
pub struct Table(BTreeMap<String, String>);

impl Table {
    pub fn names() -> impl Iterator<Item = &'static str> {
        BUILT_IN.iter().map(|(name, _)| *name)
    }

    pub fn built_in(name: &str) -> Result<Self, Error> {
        let unknown = || Error::UnknownCore(name.into(), Self::names().collect::<Vec<_>>().join(", "));
        let (_, text) = BUILT_IN.iter().find(|(core, _)| *core == name).ok_or_else(unknown)?;
        let mut table = Self::default();
        table.read(text, true)?;
        Ok(table)
    }

    /// Applies further lines. They may add groups of ports, but no other keys.
    pub fn amend(&mut self, text: &str) -> Result<(), Error> {
        self.read(text.trim_start_matches('\u{feff}'), false)
    }

    fn read(&mut self, text: &str, allows_new_keys: bool) -> Result<(), Error> {
        let lines = text.split(['\n', '\r']).map(|line| line.split('#').next().unwrap_or_default().trim());
        for line in lines.filter(|line| !line.is_empty()) {
            let (key, value) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
            match key {
                "like" => *self = Self::built_in(value.trim())?,
                _ if allows_new_keys || key.starts_with('@') || self.0.contains_key(key) => {
                    self.0.insert(key.into(), value.trim().into());
                }
                _ => return Err(Error::UnknownKey(key.into())),
            }
        }
        Ok(())
    }

    #[cfg(test)]
    pub(crate) fn keys(&self) -> Vec<String> {
        self.0.keys().cloned().collect()
    }

    pub(super) fn text(&self, key: &str) -> Result<&str, Error> {
        self.0.get(key).map(String::as_str).ok_or_else(|| Error::UnknownKey(key.into()))
    }

    fn bad(&self, key: &str, expected: &str) -> Error {
        let value = self.text(key).unwrap_or_default().into();
        Error::BadValue { key: key.into(), value, expected: expected.into() }
    }

    pub(super) fn flag(&self, key: &str) -> Result<bool, Error> {
        match self.text(key)? {
            "yes" => Ok(true),
            "no" => Ok(false),
            _ => Err(self.bad(key, "yes or no")),
        }
    }

    fn number(&self, key: &str, word: &str, most: u32) -> Result<f64, Error> {
        let number = word.parse().ok().filter(|number| (0.0..=most.into()).contains(number));
        number.ok_or_else(|| self.bad(key, &format!("a number from 0 to {most}")))
    }

    pub(super) fn count(&self, key: &str) -> Result<usize, Error> {
        let most = match key {
            "l3-kib" => MOST_L3_KIB,
            "l1-ways" | "l2-ways" => MOST_WAYS,
            _ => MOST_ENTRIES,
        };
        let count = self.number(key, self.text(key)?, most)?.round() as usize;
        if count == 0 { Err(self.bad(key, "1 or more")) } else { Ok(count) }
    }

    pub(super) fn cycles(&self, key: &str) -> Result<Ticks, Error> {
        Ok(ticks(self.number(key, self.text(key)?, MOST_CYCLES)?))
    }

    pub(super) fn port_names(&self) -> Result<Vec<String>, Error> {
        let names: Vec<_> = self.text("ports")?.split_whitespace().map(String::from).collect();
        if names.len() > Ports::BITS as usize {
            Err(self.bad("ports", "at most 32 names"))
        } else {
            Ok(names)
        }
    }

    pub(super) fn ports(&self, group: &str) -> Result<Ports, Error> {
        let names = self.port_names()?;
        let bit = |name: &str| names.iter().position(|port| port == name).map(|index| 1 << index);
        let bits: Option<Vec<Ports>> = self.text(group)?.split('|').map(bit).collect();
        let bits = bits.ok_or_else(|| self.bad(group, "names from `ports`, joined by |"))?;
        Ok(bits.into_iter().fold(0, |all, bit| all | bit))
    }

    /// `LATENCY @GROUP... [busy CYCLES] [slots COUNT]`
    pub(super) fn timing(&self, key: &str) -> Result<Timing, Error> {
        let mut words = self.text(key)?.split_whitespace();
        let mut timing = Timing {
            latency: ticks(self.number(key, words.next().unwrap_or(""), MOST_CYCLES)?),
            ..Timing::default()
        };
        let (mut count, mut slots) = (0, None);
        while let Some(word) = words.next() {
            match word {
                "busy" => timing.busy = ticks(self.number(key, words.next().unwrap_or(""), MOST_CYCLES)?),
                "slots" => slots = Some(self.number(key, words.next().unwrap_or(""), MOST_SLOTS)? as u16),
                _ if word.starts_with('@') && count < MAX_OPERATIONS => {
                    timing.operations[count] = self.ports(word)?;
                    count += 1;
                }
                _ => {
                    return Err(
                        self.bad(key, "a latency, up to four @groups, and optionally busy N and slots N")
                    );
                }
            }
        }
        Ok(Timing { slots: slots.unwrap_or(count as u16).max(1), ..timing })
    }
}

fn ticks(cycles: f64) -> Ticks {
    (cycles * TICKS_PER_CYCLE as f64).round() as Ticks
}
