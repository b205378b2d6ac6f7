//! Arm's telemetry specifications, and its older lists of events: one file for each core.

use serde_json::Value;

use super::json::{self, items, text};
use super::{Definitions, EventDefinition, Metric, Position};
use crate::device::Pmu;
use crate::files::integer;
use crate::{Files, Vendor, formula};

/// Of the files for this core, takes the one for the latest revision that it has reached.
pub(super) fn read(files: &dyn Files, paths: &[String], pmu: &Pmu) -> Definitions {
    let mut found = Definitions::default();
    let paths = paths.iter().filter(|_| pmu.cpu_id.vendor() == Vendor::Arm);
    let contents: Vec<_> = paths.map(|path| (path, json::read(files, path, &mut found))).collect();
    let ranked = contents.iter().filter_map(|(path, content)| {
        let midr = midr(content).filter(|midr| pmu.cpu_id.matches(&midr.to_string()))?;
        let rank = if pmu.cpu_id.is_at_least(&midr.to_string()) { midr as i64 } else { -(midr as i64) };
        Some((rank, path, content))
    });
    let Some((_, path, content)) = ranked.max_by_key(|(rank, ..)| *rank) else { return found };
    let event = |name: &str, entry: &Value| {
        let code = entry["code"].as_u64().or(integer(text(entry, "code")))?;
        let (description, terms) = (text(entry, "description").into(), vec![("event".into(), code)]);
        Some(EventDefinition { name: name.into(), description, terms, ..EventDefinition::default() })
    };
    let listed = items(&content["events"]).iter().filter_map(|entry| event(entry["name"].as_str()?, entry));
    found.events =
        listed.chain(members(&content["events"]).filter_map(|(name, entry)| event(name, entry))).collect();
    let metrics: Vec<_> = members(&content["metrics"]).collect();
    found.add_metrics(path, &metrics, |(name, entry)| metric(name, entry, content));
    found
}

fn members(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

fn midr(content: &Value) -> Option<u64> {
    let field = |key: &str| {
        let value = &content["product_configuration"][key];
        value.as_u64().or(value.as_str().and_then(integer)).filter(|value| *value < 0x1000)
    };
    let short_id = integer(text(content, "cpuid")).map(|id| (id >> 12 & 0xff, id & 0xfff));
    let (implementer, part) = short_id.or(field("implementer").zip(field("part_num")))?;
    let revision = field("major_revision").unwrap_or(0) << 20 | field("minor_revision").unwrap_or(0);
    Some(implementer << 24 | 0xf << 16 | part << 4 | revision)
}

fn metric(name: &str, entry: &Value, content: &Value) -> Result<Metric, String> {
    let formula = formula::parse(text(entry, "formula")).map_err(|why| format!("{name}: {why}"))?;
    let mut metric = Metric::new(name, formula, text(entry, "units"), text(entry, "description"));
    let has_it = |list: &Value| items(list).iter().any(|item| item == name);
    let groups = members(&content["groups"]["metrics"]).filter(|(_, group)| has_it(&group["metrics"]));
    metric.groups.extend(groups.map(|(group, _)| group.clone()));
    let tree = &content["methodologies"]["topdown_methodology"]["decision_tree"];
    let nodes = items(&tree["metrics"]);
    if has_it(&tree["root_nodes"]) {
        metric.position = Position::Root;
    } else if let Some(parent) = nodes.iter().find(|node| has_it(&node["next_items"])) {
        metric.position = Position::Under(text(parent, "name").into());
        // Unlike the other vendors' nodes, which are all shares of the whole.
        metric.unit = "% of parent".into();
    }
    let own_node = nodes.iter().find(|node| node["name"] == name).unwrap_or(entry);
    metric.sample_events =
        items(&own_node["sample_events"]).iter().filter_map(Value::as_str).map(str::to_owned).collect();
    Ok(metric)
}
