use super::*;
use crate::test_profile::profile;
use crate::{Filter, Selection};

const MS: u64 = 1_000_000;

fn digest(host: &str, stacks: &[(&str, u64)]) -> Digest {
    let mut profile = profile(stacks);
    profile.run.labels.insert("host".into(), host.into());
    Digest::new(&Selection::new(&profile, &Filter::default())).unwrap()
}

fn two_builds() -> [Digest; 2] {
    [
        digest("a", &[("main sort.isra.0 sort.isra.0", 50), ("main libz.so.1.2:libz.so.1.2+0x10", 20)]),
        digest(
            "b",
            &[
                ("main libz.so.1.3:libz.so.1.3+0x80 libc.so.6:memcpy", 10),
                ("main sort.constprop.7", 100),
                ("main libc.so.6:malloc [kernel]:clear_page", 15),
                ("main libz.so.1.3:libz.so.1.3+0x80", 5),
            ],
        ),
    ]
}

fn merged(keys: &[&str]) -> Fleet {
    let mut merge = Merge::new(&Vec::from_iter(keys.iter().map(|key| key.parse().unwrap())));
    two_builds().iter().for_each(|digest| merge.add(digest));
    merge.finish()
}

#[test]
fn builds_meet_by_name() {
    let fleet = merged(&[]);
    let rows =
        fleet.functions.iter().map(|(name, sum)| (&*name.function, sum.self_ns / MS, sum.total_ns / MS));
    assert_eq!(Vec::from_iter(rows)[..2], [("sort", 150, 150), ("[unnamed code in libz.so]", 25, 35)]);
    assert_eq!((fleet.whole.cpu_ns, fleet.user_ns, fleet.whole.samples), (200 * MS, 185 * MS, 200));
    // The innermost overhead takes the time.
    assert_eq!(fleet.whole.overhead_ns.map(|ns| ns / MS), [0, 10, 0, 25, 0, 15]);
}

#[test]
fn groups_count_their_profiles() {
    let rows = |keys: &[&str]| {
        Vec::from_iter(
            merged(keys).rows.into_iter().map(|(groups, row)| (groups, row.cpu_ns / MS, row.profiles)),
        )
    };
    let text = |text: &str| Group::Text(text.into());
    assert_eq!(rows(&["host"]), [(vec![text("b")], 130, 1), (vec![text("a")], 70, 1)]);
    assert_eq!(rows(&["label:rack", "function"])[0], (vec![Group::Unknown, text("sort")], 150, 2));
}

#[test]
fn patterns_of_one_label_are_alternatives() {
    let run = digest("web7", &[]).run;
    let has = |wanted: &[(&str, &str)]| {
        has_labels(
            &run,
            &Vec::from_iter(wanted.iter().map(|(name, value)| (name.to_string(), value.to_string()))),
        )
    };
    assert!(has(&[]) && has(&[("host", "db*"), ("host", "web*")]));
    assert!(!has(&[("host", "web")]) && !has(&[("host", "web*"), ("service", "*")]));
}

#[test]
fn stacks_that_do_not_fit_keep_their_time_and_their_known_callers() {
    let [first, second] = two_builds();
    let mut stacks = MergedStacks::default();
    stacks.add(&first);
    stacks.add_within(&second, 0);
    let profile = stacks.finish();
    let again = Digest::new(&Selection::new(&profile, &Filter::default())).unwrap();
    let total = |name: &str| again.functions.iter().find(|row| &*row.name.function == name).unwrap().total_ns;
    assert_eq!(["main", "sort", "[not kept]"].map(total), [200 * MS, 150 * MS, 25 * MS]);
    assert!(profile.warnings[0].contains("too many stacks"));
}
