//! What a payload would take in memory, found before it is decoded: three stored bytes can ask for a struct of hundreds.

use crate::wire::next_field;
use crate::*;

/// The size of a message, and by tag those of its fields that are large messages or hold lists of them.
pub(crate) struct Shape(usize, &'static [(u32, Shape)]);

/// Any other field with a length is text, a list of numbers or a small message.
const OTHER_BYTES: u64 = 32;
pub(crate) const BYTES_PER_STORED_BYTE: u64 = 4;
/// A message with no large ones in it is not looked into. Its lists take about this much at most.
const BYTES_PER_UNSEEN_BYTE: u64 = 8;

const fn of<T>(fields: &'static [(u32, Shape)]) -> Shape {
    Shape(size_of::<T>(), fields)
}

const MODELLED: Shape = of::<()>(&[
    (1, of::<()>(&[])),
    (2, of::<ModelledBlock>(&[])),
    (3, of::<ModelledInstruction>(&[])),
    (4, of::<ModelledLoop>(&[(7, of::<Link>(&[]))])),
]);

const BURST: Shape = of::<Burst>(&[
    (12, of::<BranchCount>(&[])),
    (13, of::<PathCount>(&[])),
    (14, of::<AccessCount>(&[(11, of::<DataRange>(&[]))])),
    (17, MODELLED),
]);

pub(crate) const FACTS: Shape = of::<()>(&[
    (1, of::<()>(&[(80, of::<[String; 2]>(&[]))])),
    (3, of::<Module>(&[])),
    (4, of::<Thread>(&[])),
    (5, of::<(Location, Vec<Frame>, Frame)>(&[])),
    (6, of::<StackNode>(&[])),
    (9, of::<Symbol>(&[(2, of::<Frame>(&[]))])),
    (10, of::<Wait>(&[])),
    (11, of::<Code>(&[(4, of::<CodeSpan>(&[(2, of::<Frame>(&[]))]))])),
    (15, of::<Operation>(&[])),
    (16, of::<Block>(&[])),
    (17, BURST),
    (19, of::<DataAccess>(&[(6, of::<Field>(&[]))])),
    (20, of::<DataOrigin>(&[])),
    (21, of::<AllocatorCall>(&[(2, of::<String>(&[])), (3, of::<String>(&[]))])),
    (22, of::<()>(&[(1, of::<Allocations>(&[]))])),
    (23, of::<CriticalSection>(&[])),
    (30, of::<()>(&[(1, of::<CoreCounts>(&[(6, of::<CountedNode>(&[]))]))])),
    (40, of::<Event>(&[])),
    (42, of::<Metric>(&[])),
    (60, of::<Interval>(&[(5, of::<CpuUse>(&[]))])),
    (61, of::<()>(&[(3, of::<LeftAlone>(&[])), (4, of::<CallTimes>(&[]))])),
    (62, of::<CallPath>(&[])),
    (65, of::<RegionTotals>(&[])),
]);

pub(crate) const COLUMNS: Shape = of::<()>(&[]);

impl Shape {
    /// `None` if it is no message.
    pub fn bytes_in_memory(&self, mut stored: &[u8]) -> Option<u64> {
        let mut bytes = self.0 as u64;
        while !stored.is_empty() {
            let (tag, Some(field)) = next_field(&mut stored)? else { continue };
            bytes += match self.1.iter().find(|(known, _)| *known == tag) {
                Some((_, Shape(size, []))) => *size as u64 + BYTES_PER_UNSEEN_BYTE * field.len() as u64,
                Some((_, shape)) => shape.bytes_in_memory(field)?,
                None => OTHER_BYTES + BYTES_PER_STORED_BYTE * field.len() as u64,
            };
        }
        Some(bytes)
    }
}
