//! The top of the top-down tree, from events that can each take samples, so that it can be had for each function.

use super::compile::Compiler;
use super::{Setting, Step};
use crate::catalog::plain_name;
use crate::formula::Operator;
use crate::{Capacity, Encoder, Event};

#[derive(Debug, Default)]
pub struct SampledTree {
    /// Each event has the number that the formulas know it by: `e3` is the count of number 3. All are of user mode.
    pub groups: Vec<Vec<(u32, Event)>>,
    /// The name of each node of level 1, and its share from 0 to 1.
    pub formulas: Vec<(String, String)>,
}

/// `None` unless it is plain arithmetic on counts.
fn formula(step: &Step) -> Option<String> {
    Some(match step {
        Step::Number(number) => format!("({number})"),
        Step::Count(term) => format!("e{term}"),
        Step::Apply(operator, parts) => {
            let (left, right) = (formula(&parts[0])?, formula(&parts[1])?);
            match operator {
                Operator::Add => format!("({left} + {right})"),
                Operator::Subtract => format!("({left} - {right})"),
                Operator::Multiply => format!("({left} * {right})"),
                Operator::Divide => format!("({left} / {right})"),
                Operator::Min => format!("min({left}, {right})"),
                Operator::Max => format!("max({left}, {right})"),
                _ => return None,
            }
        }
        _ => return None,
    })
}

impl SampledTree {
    /// For the first type of core, which has `capacity`. `None` if its tree is not known.
    pub fn plan(encoder: Encoder, capacity: &Capacity) -> Option<Self> {
        let (core, pmu) = encoder.catalog.cores.iter().zip(encoder.machine.cores()).next()?;
        let setting =
            Setting { per_task: true, whole_cores: false, smt: encoder.machine.smt, user_only: true };
        let can_sample = |event: &Event| {
            let is_of_perf_metrics = event.needs.is_share_of_slots || event.needs.is_slots;
            if is_of_perf_metrics { Err("it takes no samples".into()) } else { Ok(()) }
        };
        let mut compiler = Compiler::new(encoder, core, pmu, setting, &can_sample);
        let roots = core.metrics().into_iter().filter(|metric| metric.level == 1);
        let formulas: Vec<_> = roots
            .map(|metric| Some((plain_name(&metric.name), formula(&compiler.metric(&metric))?)))
            .collect::<Option<_>>()?;
        formulas.iter().find(|(name, _)| name == "retiring")?;
        let events = compiler.terms.into_iter().map(|mut units| units.swap_remove(0));
        let mut groups: Vec<Vec<(u32, Event)>> = Vec::new();
        for (term, event) in (0..).zip(events.map(Event::for_user_only)) {
            match groups
                .last_mut()
                .filter(|group| capacity.fits(group.iter().map(|(_, member)| member).chain([&event])))
            {
                Some(group) => group.push((term, event)),
                None => groups.push(vec![(term, event)]),
            }
        }
        Some(Self { groups, formulas })
    }
}

#[test]
fn each_vendor_has_a_tree_that_can_be_sampled() {
    let plan = |cpu_id: &str| {
        let machine = crate::Machine::typical(&cpu_id.parse().unwrap());
        let capacity = Capacity { general: 4, reserved: Vec::new() };
        SampledTree::plan(Encoder::new(&machine, &crate::Catalog::builtin(&machine)), &capacity)
    };
    for cpu_id in [
        "GenuineIntel-6-55-4",
        "GenuineIntel-6-8F-8",
        "GenuineIntel-6-97-2",
        "AuthenticAMD-25-61-2",
        "0x410fd4f0",
        "0x414fd0c1",
    ] {
        let tree = plan(cpu_id).expect(cpu_id);
        let events = || tree.groups.iter().flatten();
        assert!(
            events().all(|(_, event)| !event.needs.is_share_of_slots && event.attr.exclude_kernel),
            "{cpu_id}"
        );
        let count = |name: &str| events().find(|(term, _)| name == format!("e{term}")).map(|_| 1000.0);
        assert!(
            tree.formulas
                .iter()
                .all(|(_, text)| crate::formula::parse(text).unwrap().judge(&count).is_some()),
            "{cpu_id}"
        );
        assert!(tree.formulas.len() >= 4, "{cpu_id}");
    }
    assert!(plan("AuthenticAMD-25-1-1").is_none(), "Zen 3 cannot count slots");
}
