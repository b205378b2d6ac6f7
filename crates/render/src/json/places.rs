//! Places in the code, and the findings that blame them.

use serde_json::Value as Json;
use whyslow_analysis as analysis;

use crate::views::{hex, list, merged};

views! {
    struct Position<'a>(position: Option<&'a analysis::SourcePosition>) {
        file: Option<&'a str> = position.map(|position| position.file),
        line: Option<u32> = position.map(|position| position.line),
    }

    struct Place<'a>(place: Option<&'a analysis::Place>) {
        function: Option<&'a str> = place.map(|place| place.function),
        ..position: Position<'a> = Position::new(place.and_then(|place| place.position.as_ref())),
    }

    struct Site<'a>(site: &'a analysis::Site) {
        ..place: Place<'a> = Place::new(Some(&site.place)),
        module: &'a str = site.module,
        address: String = hex(site.address),
    }

    struct AccountNode<'a>(node: &'a analysis::AccountNode) {
        name: &'a str = node.name,
        share: f64 = node.share,
        place?: Place<'a> = node.place.as_ref().map(|place| Place::new(Some(place))),
        children: Vec<AccountNode<'a>> = list(&node.children, AccountNode::new),
    }

    struct FindingData<'a>(data: &'a analysis::Data) {
        r#type: Option<&'a str> = data.type_name,
        variable: Option<&'a str> = data.variable,
        fields: &'a [&'a str] = &data.fields,
        allocated_at: Option<Place<'a>> = data.allocated_at.as_ref().map(|place| Place::new(Some(place))),
    }

    struct RunningCode<'a>(code: &'a analysis::RunningCode) {
        function: &'a str = code.function,
        module: &'a str = code.module,
        address: Option<String> = code.address.map(hex),
        share: f64 = code.share,
    }

    struct Finding<'a>(finding: &'a analysis::Finding) {
        cause: &'a str = finding.cause.id(),
        ..place: Place<'a> = Place::new(finding.place.as_ref()),
        innermost: Option<Place<'a>> = finding.innermost.as_ref().map(|innermost| Place::new(Some(&innermost.place))),
        inlined_at: Option<Place<'a>> =
            finding.innermost.as_ref().and_then(|innermost| innermost.inlined_at.as_ref()).map(|call| Place::new(Some(call))),
        code: Option<RunningCode<'a>> = finding.code.as_ref().map(RunningCode::new),
        time_share: Option<f64> = finding.share_of.is_none().then_some(finding.time_share),
        share: f64 = finding.time_share,
        share_of: &'a str = finding.share_of.unwrap_or("the time"),
        speedup_if_fixed: Option<f64> = finding.speedup.map(|speedup| speedup.likely),
        speedup_low: Option<f64> = finding.speedup.map(|speedup| speedup.low),
        speedup_high: Option<f64> = finding.speedup.and_then(|speedup| speedup.high),
        speedup_is_bound: bool = false,
        speedup_grows: bool = finding.speedup.is_some_and(|speedup| speedup.high.is_none()),
        data: Option<FindingData<'a>> = finding.data.first().map(FindingData::new),
        other_data: Vec<FindingData<'a>> = list(finding.data.iter().skip(1), FindingData::new),
        holder: Option<Place<'a>> = finding.holder.as_ref().map(|place| Place::new(Some(place))),
        source: &'a str = finding.source.key(),
        summary: &'a str = &finding.what,
        evidence: &'a [String] = &finding.evidence,
        advice: &'a str = &finding.advice,
    }
}

/// `object` with the keys of a site.
pub(super) fn at(object: Json, site: &analysis::Site) -> Json {
    merged(Site::new(site), object)
}
