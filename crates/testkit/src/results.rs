//! Questions that tests ask of a recording.

use serde_json::Value;
use whyslow_profile::Profile;

pub struct Recorded {
    pub profile: Profile,
    /// From `whyslow report --json`.
    pub json: Value,
    /// The program's.
    pub stdout: String,
}

/// One sample's functions, innermost first, with inlined ones.
#[derive(Debug)]
pub struct Stack<'a> {
    pub names: Vec<&'a str>,
    pub truncated: bool,
    weight_ns: u64,
}

impl Stack<'_> {
    /// Whether these functions are on the stack in this order, innermost first.
    pub fn has(&self, path: &[&str]) -> bool {
        let mut names = self.names.iter();
        path.iter().all(|wanted| names.any(|name| name == wanted))
    }
}

impl Recorded {
    pub fn stacks(&self) -> impl Iterator<Item = Stack<'_>> {
        let profile = &self.profile;
        profile.samples.iter().map(|sample| {
            let frames = profile.stack(sample.stack).flat_map(|location| &profile.frames[location as usize]);
            let names =
                frames.map(|frame| profile.functions[frame.function as usize].name.as_str()).collect();
            Stack { names, truncated: sample.truncated, weight_ns: sample.weight_ns }
        })
    }

    /// The share of CPU time in the stacks that pass `test`.
    pub fn share(&self, test: impl Fn(&Stack) -> bool) -> f64 {
        let weight = |test: &dyn Fn(&Stack) -> bool| {
            self.stacks().filter(test).map(|stack| stack.weight_ns as f64).sum::<f64>()
        };
        weight(&test) / weight(&|_| true)
    }

    /// The entries of one of the report's lists.
    pub fn list(&self, key: &str) -> &[Value] {
        self.json[key].as_array().map_or(&[], Vec::as_slice)
    }

    /// The report's row for a function; null if it has none.
    pub fn function(&self, name: &str) -> &Value {
        self.list("functions").iter().find(|row| row["name"] == name).unwrap_or(&Value::Null)
    }

    pub fn self_share(&self, name: &str) -> f64 {
        self.function(name)["self_share"].as_f64().unwrap_or(0.0)
    }

    /// The share of CPU time that went to the kernel through `entry`, from `caller`.
    pub fn kernel_share(&self, entry: &str, caller: &str) -> f64 {
        let rows = self
            .list("kernel")
            .iter()
            .filter(|row| row["entry"] == entry && row["caller"]["function"] == caller);
        rows.filter_map(|row| row["share"].as_f64()).sum()
    }

    /// The seconds waited for something that mentions `reason`, on whole stacks through `path`.
    pub fn waited(&self, reason: &str, path: &[&str]) -> f64 {
        let fits = |wait: &&Value| {
            let names = wait["stack"].as_array().into_iter().flatten().filter_map(Value::as_str).collect();
            wait["reason"].as_str().is_some_and(|text| text.contains(reason))
                && Stack { names, truncated: false, weight_ns: 0 }.has(path)
        };
        self.list("waits").iter().filter(fits).filter_map(|wait| wait["seconds"].as_f64()).sum()
    }

    /// The threads that used CPU time, and whose names start with `prefix`.
    pub fn busy_threads(&self, prefix: &str) -> usize {
        let is_busy = |row: &&Value| {
            row["name"].as_str().is_some_and(|name| name.starts_with(prefix))
                && row["cpu_s"].as_f64() > Some(0.0)
        };
        self.list("threads").iter().filter(is_busy).count()
    }

    /// The warnings that mention `text`.
    pub fn warnings(&self, text: &str) -> Vec<&str> {
        self.list("warnings")
            .iter()
            .filter_map(Value::as_str)
            .filter(|warning| warning.contains(text))
            .collect()
    }

    pub fn sampler(&self) -> &str {
        self.json["samples"]["sampler"].as_str().unwrap_or_default()
    }
}
