//! What kinds of instruction ran, and how much they computed and moved.

use rustc_hash::FxHashMap;
use whyslow_profile::Operation;

use super::branches::Portion;
use super::{Ratio, Tally, Traces};
use crate::estimate::Estimate;

#[derive(Clone, Debug, PartialEq)]
pub struct MixRow {
    pub name: String,
    /// Of the selected instructions.
    pub share: Ratio,
    pub count: Option<Estimate>,
}

/// Each list is largest first. Rates are per second of the user time of the selected code.
#[derive(Clone, Debug, PartialEq)]
pub struct Mix {
    pub instructions: Option<Estimate>,
    pub kinds: Vec<MixRow>,
    /// `scalar`, or the width in bits.
    pub vector_widths: Vec<MixRow>,
    pub opcodes: Vec<MixRow>,
    pub gflops_per_s: Option<Estimate>,
    /// `None` if instructions are selected by kind or opcode: bytes are known only for whole blocks.
    pub bytes_loaded: Option<Estimate>,
    pub bytes_stored: Option<Estimate>,
}

impl Traces<'_, '_> {
    /// Of the selected code in a portion.
    pub(crate) fn mix_of(&self, portion: &Portion, limit: usize) -> Mix {
        let (selection, profile) = (self.selection, self.selection.profile);
        let [mut all, mut flops, mut loaded, mut stored] = <[Tally; 4]>::default();
        let mut groups = <[FxHashMap<&str, Tally>; 3]>::default();
        let width = |operation: &Operation| match operation.vector_bits {
            0 => "scalar".into(),
            bits => bits.to_string(),
        };
        let widths = Vec::from_iter(profile.operations.iter().map(width));
        for of_burst in portion.blocks.chunk_by(|a, b| a.0 == b.0) {
            let index = of_burst[0].0;
            let mut executions = vec![0.0; profile.operations.len()];
            for (_, count) in of_burst {
                let block = &profile.blocks[count.block as usize];
                let mut is_whole = true;
                for (address, operation) in self.instructions_of(block) {
                    let is_selected = selection.has_instruction(block.location, address, operation);
                    executions[operation as usize] += if is_selected { count.executions as f64 } else { 0.0 };
                    is_whole &= is_selected;
                }
                if is_whole {
                    loaded.add(index, count.bytes_loaded as f64);
                    stored.add(index, count.bytes_stored as f64);
                }
            }
            let operations = profile.operations.iter().zip(&widths);
            for ((operation, width), count) in operations.zip(executions).filter(|(_, count)| *count > 0.0) {
                for (group, name) in groups.iter_mut().zip([&operation.kind, width, &operation.opcode]) {
                    group.entry(name).or_default().add(index, count);
                }
                all.add(index, count);
                flops.add(index, count * f64::from(operation.flops));
            }
        }
        let row = |(name, tally): (&str, Tally)| MixRow {
            name: name.into(),
            share: self.share(&tally, &all),
            count: self.count(&tally),
        };
        let [kinds, vector_widths, opcodes] =
            groups.map(|group| self.hottest(group, |tally| tally, limit).into_iter().map(row).collect());
        let bytes = |tally: &Tally| {
            self.count(tally)
                .filter(|_| selection.filter.kinds.is_empty() && selection.filter.opcodes.is_empty())
        };
        Mix {
            instructions: self.count(&all),
            kinds,
            vector_widths,
            opcodes,
            gflops_per_s: self
                .count(&flops)
                .zip(portion.user_ns)
                .map(|(flops, own_ns)| flops.times(1.0 / own_ns)),
            bytes_loaded: bytes(&loaded),
            bytes_stored: bytes(&stored),
        }
    }
}
