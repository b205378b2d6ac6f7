//! Metrics, and the top-down tree that some of them form.

use super::Core;
use crate::formula::Expr;

/// In one file or catalog. The vendors have a few hundred, and they are searched one by one.
const MOST_METRICS: usize = 4000;

#[derive(Clone, Debug)]
pub struct Metric {
    pub name: String,
    pub description: String,
    pub formula: Expr,
    /// Turns the formula's value into `unit`.
    pub scale: f64,
    pub unit: String,
    pub groups: Vec<String>,
    pub position: Position,
    /// Holds, over the unscaled values of metrics, when this one deserves attention.
    pub threshold: Option<Expr>,
    /// Sampling these finds the code responsible.
    pub sample_events: Vec<String>,
    /// It cannot truly exceed 100%.
    pub(crate) is_bounded: bool,
    /// Its position in `Core::layers`, and its depth in the tree or 0. `Core::metrics` fills them in.
    pub(crate) layer: usize,
    pub level: u8,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Position {
    /// Only a part of other formulas.
    Helper,
    Outside,
    Root,
    Under(String),
}

/// Refuses a list of metrics that is too long.
pub(super) fn check_count(metrics: usize) -> Result<(), String> {
    (metrics <= MOST_METRICS).then_some(()).ok_or_else(|| format!("it has over {MOST_METRICS} metrics"))
}

/// The same for `tma_frontend_bound` and `Frontend_Bound`.
pub fn plain_name(name: &str) -> String {
    let name = name.to_lowercase();
    name.strip_prefix("tma_").unwrap_or(&name).to_owned()
}

impl Metric {
    /// `scale_unit` is as in perf: `100%` multiplies by 100 and shows `%`.
    pub(super) fn new(name: &str, formula: Expr, scale_unit: &str, description: &str) -> Self {
        let scale = (1..=scale_unit.len().min(32)).rev().find_map(|length| {
            let number =
                scale_unit.get(..length).filter(|text| text.ends_with(|last: char| last.is_ascii_digit()))?;
            Some((number.parse::<f64>().ok().filter(|scale| scale.is_finite())?, &scale_unit[length..]))
        });
        let (scale, unit) = scale.unwrap_or((1.0, scale_unit));
        let is_percent = unit.starts_with('%') || unit.starts_with("percent");
        let is_bottleneck = plain_name(name).trim_start_matches("info_").starts_with("bottleneck_");
        Self {
            name: name.into(),
            description: description.into(),
            formula,
            scale,
            unit: if is_percent || is_bottleneck { "%" } else { unit.trim() }.into(),
            groups: is_bottleneck.then(|| "Bottlenecks".into()).into_iter().collect(),
            position: Position::Outside,
            threshold: None,
            sample_events: Vec::new(),
            is_bounded: false,
            layer: 0,
            level: 0,
        }
    }

    pub fn is_in(&self, group: &str) -> bool {
        let group = group.to_lowercase();
        let level =
            ["topdownl", "topdown_l", "pipelinel", "tmal"].iter().find_map(|start| group.strip_prefix(start));
        match level.and_then(|level| level.parse::<u8>().ok()) {
            Some(level) => level > 0 && self.level == level,
            None => {
                let is_family = |parent: &str| {
                    group.strip_suffix("_group").is_some_and(|name| plain_name(name) == plain_name(parent))
                };
                self.groups.iter().any(|name| name.eq_ignore_ascii_case(&group))
                    || matches!(&self.position, Position::Under(parent) if is_family(parent))
            }
        }
    }
}

impl Core {
    /// The deepest tree, each node before its children, and then every other metric. Later layers win a name.
    pub fn metrics(&self) -> Vec<Metric> {
        let trees = (0..self.layers.len()).map(|layer| {
            let mut tree = Vec::new();
            self.add_nodes(layer, &Position::Root, 1, &mut tree);
            tree
        });
        let mut metrics =
            trees.max_by_key(|tree| tree.iter().map(|node| node.level).max()).unwrap_or_default();
        for (layer, defined) in self.layers.iter().enumerate() {
            for metric in defined.iter().filter(|metric| metric.position == Position::Outside) {
                let mut metric = Metric { layer, ..metric.clone() };
                match metrics.iter_mut().find(|other| other.name.eq_ignore_ascii_case(&metric.name)) {
                    Some(other) if other.level > 0 => {}
                    Some(other) => {
                        metric.groups.append(&mut other.groups);
                        *other = metric;
                    }
                    None => metrics.push(metric),
                }
            }
        }
        metrics
    }

    fn add_nodes(&self, layer: usize, position: &Position, level: u8, tree: &mut Vec<Metric>) {
        const ORDER: [&str; 4] = ["frontend", "bad_speculation", "backend", "retiring"];
        let mut nodes: Vec<_> =
            self.layers[layer].iter().filter(|metric| metric.position == *position).collect();
        if *position == Position::Root {
            nodes.sort_by_key(|node| {
                ORDER
                    .iter()
                    .position(|start| plain_name(&node.name).starts_with(start))
                    .unwrap_or(ORDER.len())
            });
        }
        for node in nodes {
            if level < u8::MAX && tree.iter().all(|other| other.name != node.name) {
                tree.push(Metric { layer, level, is_bounded: level <= 2, ..node.clone() });
                self.add_nodes(layer, &Position::Under(node.name.clone()), level + 1, tree);
            }
        }
    }
}
