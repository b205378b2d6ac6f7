//! The top of the top-down tree, from events that can each take samples, so that it can be had for each function.

use super::compile::Compiler;
use super::{Setting, Step};
use crate::catalog::plain_name;
use crate::formula::Operator;
use crate::{Capacity, Encoder, Event, Vendor};

/// Intel's cores since Ice Lake give shares of their slots that cannot trigger samples. These events, which those
/// cores all have, count the same: all slots, and those of the front end, the back end and retirement.
const INTEL_SLOTS: [(&str, &str); 4] = [
    ("TOPDOWN.SLOTS_P", "event=0xa4,umask=0x01"),
    ("IDQ_BUBBLES.CORE", "event=0x9c,umask=0x01"),
    ("TOPDOWN.BACKEND_BOUND_SLOTS", "event=0xa4,umask=0x02"),
    ("UOPS_RETIRED.SLOTS", "event=0xc2,umask=0x02"),
];
const INTEL_FORMULAS: [(&str, &str); 4] = [
    ("frontend_bound", "e1 / e0"),
    ("bad_speculation", "1 - (e1 + e2 + e3) / e0"),
    ("backend_bound", "e2 / e0"),
    ("retiring", "e3 / e0"),
];
/// What every core has, even with the watchdog and a pinned counter in the way.
const GROUP_COUNTERS: u32 = 4;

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
    /// For the first type of core. `None` if its tree is not known.
    pub fn plan(encoder: Encoder) -> Option<Self> {
        let (core, pmu) = encoder.catalog.cores.iter().zip(encoder.machine.cores()).next()?;
        let setting =
            Setting { per_task: true, whole_cores: false, smt: encoder.machine.smt, user_only: true };
        let mut compiler = Compiler::new(encoder, core, pmu, setting, &|_| Ok(()));
        let roots = core.metrics().into_iter().filter(|metric| metric.level == 1);
        let formulas: Vec<_> = roots
            .map(|metric| Some((plain_name(&metric.name), formula(&compiler.metric(&metric))?)))
            .collect();
        let events: Vec<_> = compiler.terms.into_iter().map(|mut units| units.swap_remove(0)).collect();
        let (events, formulas): (_, Vec<_>) = if events.iter().any(|event| event.needs.is_share_of_slots) {
            // Tremont has the same names for plain events, and never gets here.
            (pmu.cpu_id.vendor() == Vendor::Intel).then_some(())?;
            let encode = |(name, terms): &(&str, &str)| {
                encoder.event(&format!("{}/{terms},name={name}/", pmu.name), None).ok()?.pop()
            };
            (
                INTEL_SLOTS.iter().map(encode).collect::<Option<_>>()?,
                INTEL_FORMULAS.map(|(name, formula)| (name.into(), formula.into())).into(),
            )
        } else {
            (events, formulas.into_iter().collect::<Option<_>>()?)
        };
        formulas.iter().find(|(name, _)| name == "retiring")?;
        let capacity = Capacity { general: GROUP_COUNTERS, reserved: Vec::new() };
        let mut groups: Vec<Vec<(u32, Event)>> = Vec::new();
        for (term, event) in (0..).zip(events.into_iter().map(Event::for_user_only)) {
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
        SampledTree::plan(Encoder::new(&machine, &crate::Catalog::builtin(&machine)))
    };
    for cpu_id in [
        "GenuineIntel-6-55-4",
        "GenuineIntel-6-8F-8",
        "GenuineIntel-6-97-2",
        "AuthenticAMD-25-61-2",
        "0x410fd4f0",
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
