//! The data that misses are on.

use whyslow_analysis as analysis;

use super::places::Place;
use crate::views::list;

views! {
    struct DataObject<'a>(row: &'a analysis::ObjectRow) {
        r#type: Option<&'a str> = row.data.map(|data| data.type_name.as_str()),
        bytes: Option<u32> = row.data.map(|data| data.type_bytes),
        variable: Option<&'a str> = row.data.map(|data| data.variable.as_str()).filter(|name| !name.is_empty()),
        ..place: Place<'a> = Place::new(Some(&row.place)),
        time_share: f64 = row.share,
        tlb_share: f64 = row.tlb_share,
        level: Option<&'a str> = row.level,
        fields: Vec<DataField<'a>> = list(&row.fields, |(field, share)| DataField::new(field, Some(*share))),
        layout: Vec<DataField<'a>> = list(row.data.into_iter().flat_map(|data| &data.fields), |field| DataField::new(field, None)),
    }

    struct DataField<'a>(field: &'a whyslow_profile::Field, share: Option<f64>) {
        name: &'a str = &field.name,
        offset: u32 = field.offset,
        bytes: u32 = field.bytes,
        time_share?: f64 = share,
    }
}
