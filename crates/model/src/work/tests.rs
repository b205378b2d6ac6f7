//! Made-up studies of a loop over items that calls a function with a loop in it.

use iced_x86::Decoder;
use whyslow_isa::trace::{AccessKind, AccessSite, Block, ValueRole, ValueSite};

use super::*;

const STACK: u64 = 0x7000_0000;
const ITEMS: u64 = 0x10_0000;
const ARRAY: u64 = 0x20_0000;

const SEARCH: (&[u8], AccessKind, ValueRole) =
    (b"\x3b\x06\x90\x90\x75\xfa", AccessKind::Load, ValueRole::Compared);
const MULTIPLY: (&[u8], AccessKind, ValueRole) =
    (b"\x0f\xaf\x06\x90\x75\xfa", AccessKind::Load, ValueRole::Operand);
const FILL: (&[u8], AccessKind, ValueRole) =
    (b"\x89\x06\x90\x90\x75\xfa", AccessKind::Store, ValueRole::Operand);

/// `visit` gives, for each turn, the item's position, the argument, and the elements to go through. Returns the call's unit.
fn study(
    body: (&[u8], AccessKind, ValueRole),
    turns: u64,
    visit: impl Fn(u64) -> (u64, u64, Range<u64>),
) -> Unit {
    study_with(&mut Study::default(), body, turns, visit)
}

fn study_with(
    study: &mut Study,
    body: (&[u8], AccessKind, ValueRole),
    turns: u64,
    visit: impl Fn(u64) -> (u64, u64, Range<u64>),
) -> Unit {
    let block = |address, code: &[u8], sites: &[(u8, AccessKind)], roles: &[ValueRole]| Block {
        instructions: Decoder::with_ip(64, code, address, 0).into_iter().collect(),
        sites: sites.iter().map(|&(instruction, kind)| AccessSite { instruction, size: 4, kind }).collect(),
        values: roles.iter().map(|&role| ValueSite { instruction: 0, bytes: 4, role }).collect(),
        is_string: false,
    };
    let blocks = [
        // mov eax, [rbx]; call 0x2000
        block(
            0x1000,
            b"\x8b\x03\xe8\xf9\x0f\0\0",
            &[(0, AccessKind::Load), (1, AccessKind::Store)],
            &[ValueRole::Data],
        ),
        block(0x2000, body.0, &[(0, body.1)], &[body.2, ValueRole::Data]),
        block(0x2006, b"\xc3", &[(0, AccessKind::Load)], &[]),
        // jmp 0x1000
        block(0x1007, b"\xeb\xf7", &[], &[]),
    ];
    let mut words = Vec::new();
    for (item, argument, elements) in (0..turns).map(visit) {
        words.extend([0, item, ITEMS + 4 * item, STACK]);
        words.extend(elements.flat_map(|element| [1, argument, element, ARRAY + 4 * element]));
        words.extend([2, STACK, 3]);
    }
    study.begin(false);
    study.read(Trace::new(&blocks, &words));
    study.finish().0.units.into_iter().find(|unit| unit.is_call).unwrap()
}

#[test]
fn a_growing_scan_rises_and_keeps_its_lines() {
    let unit = study(SEARCH, 20, |turn| (turn, turn, 0..1600 + turn));
    assert_eq!((unit.visits, unit.scans.rises, unit.scans.falls, unit.scans.products), (20, 19, 0, 0));
    assert_eq!(
        (unit.scans.new_lines, unit.scans.lines - unit.scans.kept_lines, unit.distinct),
        (102, 102, 20)
    );
}

#[test]
fn a_stream_keeps_nothing() {
    let unit = study(SEARCH, 20, |turn| (turn, 0, 160 * turn..160 * (turn + 1)));
    assert_eq!((unit.scans.lines, unit.scans.new_lines, unit.scans.kept_lines), (200, 200, 0));
}

#[test]
fn all_pairs_have_new_products_and_a_prefix_has_not() {
    let [pairs, prefix] = [|turn| turn, |_| 7]
        .map(|argument| study(MULTIPLY, 11, |turn| (turn, argument(turn), 0..1000)).scans);
    assert!((9000..11_000).contains(&pairs.products) && pairs.old_products == 0, "{pairs:?}");
    assert!((8000..12_000).contains(&prefix.old_products) && prefix.products == 0, "{prefix:?}");
}

#[test]
fn the_same_inputs_for_other_items_are_a_repeat() {
    let unit = study(MULTIPLY, 100, |turn| (turn, turn % 10, 0..50));
    assert_eq!((unit.distinct, unit.repeated_instructions), (10, 9 * unit.first_instructions));
}

#[test]
fn a_benchmarks_rounds_are_no_repeat() {
    assert_eq!(study(MULTIPLY, 100, |_| (0, 7, 0..50)).repeated_instructions, 0);
    let rounds = study(MULTIPLY, 400, |turn| (turn % 40, turn % 40, 0..50));
    assert!(4 * rounds.repeated_instructions < rounds.first_instructions, "{rounds:?}");
}

#[test]
fn a_later_study_recaptures_inputs_only_for_other_items() {
    let recaptured = |later: fn(u64) -> (u64, u64, Range<u64>)| {
        let study = &mut Study::default();
        study_with(study, MULTIPLY, 21, |turn| (turn, turn, 0..1000));
        study_with(study, MULTIPLY, 21, later).recaptured
    };
    assert_eq!(recaptured(|turn| (100 + turn, turn, 0..1000)), 20);
    assert_eq!(recaptured(|turn| (turn, turn, 0..1000)), 0);
    assert_eq!(recaptured(|turn| (turn, 100 + turn, 0..1000)), 0);
}

#[test]
fn what_is_overwritten_unread_is_dead() {
    let unit = study(FILL, 11, |turn| (turn, turn, 0..25));
    assert_eq!((unit.dead_bytes, unit.read_bytes), (1000, 0));
    // The caller loads its item from where the call before stored.
    let read = study(FILL, 11, |turn| ((ARRAY - ITEMS) / 4, turn, 0..25));
    assert_eq!((read.dead_bytes, read.read_bytes), (960, 40));
}

#[test]
fn short_visits_in_between_do_not_hide_a_scan() {
    let unit = study(SEARCH, 21, |turn| (turn, turn, 0..if turn % 2 == 0 { 2 } else { 1600 + turn }));
    assert_eq!((unit.visits, unit.scans.visits, unit.scans.rises, unit.scans.falls), (21, 10, 9, 0));
}
