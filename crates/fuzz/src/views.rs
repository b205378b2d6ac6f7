//! Everything that the commands do with a profile that has been read.

use std::sync::LazyLock;

use whyslow_analysis::fleet::{Digest, Dimension, Merge, MergedStacks};
use whyslow_analysis::{self as analysis, Filter, Key, Selection, TraceKind, TreeKind, diff};
use whyslow_profile::Profile;
use whyslow_render::terminal::{self, Style};
use whyslow_render::{export, html, json};

pub(crate) const STYLE: Style = Style { columns: 60, colour: true };
const ROWS: usize = 20;
pub const VIEWS: [fn(&Profile, &Selection); 8] =
    [overview, tables, traces, listings, exports, page, changes, fleet];

/// The low bits of `choice` pick one of `VIEWS`, and the others a filter.
pub fn some(profile: &Profile, choice: u8) {
    let (all, word) = (Filter::default(), |word: &str| vec![word.to_owned()]);
    let filter = match usize::from(choice) / VIEWS.len() % 16 {
        1 => Filter { time_ns: Some(300_000_000..900_000_000), ..all },
        2 => Filter { regions: word("*"), ..all },
        3 => Filter { threads: word("main"), ..all },
        4 => Filter { names: word("m"), ..all },
        5 | 6 => Filter { event: profile.events.first().map(|event| event.id), ..all },
        7 => Filter { data_addresses: Some(0..128), least_latency: Some(30), kinds: word("load"), ..all },
        _ => all,
    };
    VIEWS[usize::from(choice) % VIEWS.len()](profile, &Selection::new(profile, &filter));
}

fn overview(profile: &Profile, selection: &Selection) {
    let overview = analysis::overview(selection, false);
    terminal::overview(&overview, None, "", &STYLE);
    terminal::all_findings(&overview, &STYLE);
    terminal::waits(&overview, ROWS, &STYLE);
    terminal::system(&overview, &STYLE);
    terminal::regions(&overview, ROWS, &STYLE);
    if overview.breakdowns.best().is_some() {
        terminal::topdown(&overview, ROWS, &STYLE);
        terminal::objects(&overview, ROWS, &STYLE);
        overview.topdown.iter().for_each(|topdown| _ = terminal::loops(&overview, topdown, ROWS, &STYLE));
    }
    json::report(&overview, None, None, None);
    overview.heap.iter().for_each(|heap| _ = terminal::allocations(&overview, heap, ROWS, &STYLE));
    json::report_over_time(&overview);
    if let Some(calls) = &overview.calls {
        terminal::calls(&overview, calls, None, &STYLE);
        terminal::left_alone(&overview, calls, &STYLE);
        for (function, is_upward) in profile.functions.iter().take(2).zip([true, false]) {
            let pairs = calls.pairs_of(selection, &function.name, is_upward).unwrap_or_default();
            terminal::call_pairs(&overview, &pairs, ROWS, &STYLE);
        }
    }
}

fn tables(_: &Profile, selection: &Selection) {
    let overview = analysis::overview(selection, true);
    for keys in
        [[Key::Process, Key::Thread], [Key::Cpu, Key::Module], [Key::Function, Key::Line], [Key::Address; 2]]
    {
        let table = analysis::table(selection, &keys, keys[0] == Key::Function);
        terminal::table(&overview, &table, ROWS, &STYLE);
        json::report(&overview, Some(&table), None, None);
    }
    for kind in [TreeKind::Whole, TreeKind::Callers("m".into()), TreeKind::Callees("m".into())] {
        let folds = matches!(kind, TreeKind::Whole);
        if let Ok(tree) = analysis::tree(selection, kind, 0.01, folds) {
            terminal::tree(&overview, &tree, usize::MAX, &STYLE);
            json::report(&overview, None, Some(&tree), None);
        }
    }
}

fn traces(_: &Profile, selection: &Selection) {
    let overview = analysis::overview(selection, false);
    for kind in [TraceKind::Mix, TraceKind::Blocks, TraceKind::Branches, TraceKind::Paths, TraceKind::Memory]
    {
        if let Ok(view) = analysis::trace_view(selection, kind, ROWS) {
            terminal::traces(&overview, &view, &STYLE);
            json::report(&overview, None, None, Some(&view));
        }
    }
}

fn listings(profile: &Profile, selection: &Selection) {
    for (function, shows_all) in profile.functions.iter().take(8).zip([false, true].into_iter().cycle()) {
        if let Ok(annotation) = analysis::annotate(selection, &function.name) {
            terminal::annotation(&annotation, shows_all, &STYLE);
            json::annotation(&annotation);
        }
    }
}

fn exports(_: &Profile, selection: &Selection) {
    let measures = analysis::measures(selection);
    for shown in measures.first().into_iter().chain(measures.last()) {
        export::folded(selection, shown);
        export::pprof(selection, &measures, shown);
        export::firefox(selection, &measures, shown);
    }
}

fn page(_: &Profile, selection: &Selection) {
    html::report(selection, &html::Input::default(), true);
}

fn changes(profile: &Profile, selection: &Selection) {
    static EARLIER: LazyLock<Profile> =
        LazyLock::new(|| whyslow_profile::read(crate::profile::FIXTURE).expect("a whole profile"));
    let all = Filter::default();
    let (whole, earlier) = (Selection::new(profile, &all), Selection::new(&EARLIER, &all));
    for (before, after) in [(&whole, selection), (selection, &earlier)] {
        if let Ok(diff) = diff::diff(before, after) {
            terminal::diff(&diff, ROWS, &STYLE);
            json::diff(&diff);
            html::diff(&diff, &diff::stack_changes(before, after));
        }
    }
}

fn fleet(_: &Profile, selection: &Selection) {
    let Ok(digest) = Digest::new(selection) else { return };
    let by_time = [Dimension::Day, Dimension::Hour, Dimension::Label("host".into())];
    for keys in [&[][..], &by_time, &[Dimension::Own(Key::Function), Dimension::Overhead]] {
        let (mut merge, mut stacks) = (Merge::new(keys), MergedStacks::default());
        for _ in 0..2 {
            merge.add(&digest);
            stacks.add(&digest);
        }
        let (fleet, merged, all) = (merge.finish(), stacks.finish(), Filter::default());
        let tree = analysis::tree(&Selection::new(&merged, &all), TreeKind::Whole, 0.01, true).ok();
        terminal::fleet(&fleet, tree.as_ref(), None, &STYLE);
        json::fleet(&fleet, tree.as_ref(), ROWS);
    }
}
