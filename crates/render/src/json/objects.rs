//! The data that misses are on, and where the heap's is allocated.

use whyslow_analysis as analysis;

use super::places::Place;
use crate::views::list;

views! {
    struct DataObject<'a>(row: &'a analysis::ObjectRow) {
        let (allocated, layout) = (row.allocated.as_ref(), row.layout.as_ref());
        r#type: Option<&'a str> = row.data.map(|data| data.type_name.as_str()),
        bytes: Option<u64> = row.bytes(),
        variable: Option<&'a str> = row.data.map(|data| data.variable.as_str()).filter(|name| !name.is_empty()),
        ..place: Place<'a> = Place::new(Some(&row.place)),
        time_share: f64 = row.share,
        tlb_share: f64 = row.tlb_share,
        level: Option<&'a str> = row.level,
        fields: Vec<DataField<'a>> = list(&row.fields, |(field, share)| DataField::new(field, Some(*share), None)),
        layout: Vec<DataField<'a>> = list(layout.iter().flat_map(|layout| layout.fields), |field| {
            DataField::new(field, row.share_of(field), Some(row.uses(field)))
        }),
        padding_bytes: Option<u64> = layout.map(analysis::Layout::padding_bytes),
        count: Option<u64> = layout.and_then(|layout| layout.count),
        allocated_at: Option<Place<'a>> = allocated.map(|allocated| Place::new(Some(&allocated.place))),
        allocation_is_inferred: bool = allocated.is_some_and(|allocated| allocated.is_inferred),
        offset: Option<u64> = allocated.and_then(|allocated| allocated.offset),
        advice: Vec<String> = layout.map(analysis::Layout::advice).unwrap_or_default(),
    }

    struct DataField<'a>(field: &'a whyslow_profile::Field, share: Option<f64>, is_used: Option<bool>) {
        name: &'a str = &field.name,
        offset: u32 = field.offset,
        bytes: u32 = field.bytes,
        time_share?: f64 = share,
        used?: bool = is_used,
    }

    struct HeapAmounts(amounts: analysis::HeapAmounts) {
        count: u64 = amounts.count,
        bytes: u64 = amounts.bytes,
        peak_bytes: u64 = amounts.peak_bytes,
        leaked_bytes: u64 = amounts.leaked_bytes,
    }

    struct AllocationSite<'a>(row: &'a analysis::AllocationRow) {
        ..place: Place<'a> = Place::new(row.place.as_ref()),
        ..amounts: HeapAmounts = HeapAmounts::new(row.amounts),
        allocator: &'a str = row.allocator,
        callers: Vec<Place<'a>> = list(&row.callers, |place| Place::new(Some(place))),
    }
}
