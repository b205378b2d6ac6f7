//! `whyslow calls`: its counts against Callgrind's, and its cost beside uftrace's.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::time::Instant;

use whyslow_profile::Profile;
use whyslow_testkit::Workshop;

use crate::scoreboard::{Scoreboard, at_least, at_most, spread};

/// The rank whose Fibonacci number takes 11.4 million calls.
const RANK: u32 = 33;
const SQL: &str = "create table t(a integer primary key, b text, c real);
with recursive n(i) as (select 1 union all select i + 1 from n where i < 20000)
insert into t select i, printf('%x', i * 2654435761 % 100003), i / 7.0 from n;
create index by_b on t(b);
select count(*), sum(x.c) from t x join t y on x.b = y.b where x.a % 3 = 0;
select substr(b, 1, 1), count(*), avg(c) from t group by 1 order by 2 desc, 1;";
const RUN_SQL: &str = r#"#include <sqlite3.h>
#include <stdio.h>
static int print(void *unused, int count, char **values, char **names) {
    for (int index = 0; index < count; index++) puts(values[index]);
    return 0;
}
int main(int argc, char **argv) {
    sqlite3 *db;
    return sqlite3_open(":memory:", &db) || sqlite3_exec(db, argv[1], print, 0, 0);
}"#;

/// Functions go by their addresses, which the two tools agree on. A caller is `None` unless it is a patched function.
type Pairs = BTreeMap<(Option<u64>, u64), u64>;

fn our_pairs(profile: &Profile, module: &str) -> Pairs {
    let address =
        |id: u32| (profile.module_of(id).name == module).then_some(profile.locations[id as usize].address);
    let mut pairs = Pairs::new();
    for path in profile.call_paths.iter().filter(|path| path.count > 0) {
        let mut stack = profile.stack(path.stack).map(address);
        if let Some(callee) = stack.next().flatten() {
            *pairs.entry((stack.next().flatten(), callee)).or_default() += path.count;
        }
    }
    pairs
}

/// Each call into `module`: the address of its instruction if that is in the module too, its target, and its count.
fn callgrind_calls(output: &str, module: &str) -> Vec<(Option<u64>, u64, u64)> {
    let address =
        |word: Option<&str>| u64::from_str_radix(&word.expect("an address")[2..], 16).expect("hexadecimal");
    let is_module = |path: &str| path.rsplit('/').next() == Some(module);
    let (mut calls, mut lines, mut is_inside, mut leads_inside) = (Vec::new(), output.lines(), false, None);
    while let Some(line) = lines.next() {
        match line.split_once('=') {
            Some(("ob", path)) => is_inside = is_module(path),
            Some(("cob", path)) => leads_inside = Some(is_module(path)),
            Some(("calls", rest)) => {
                let mut words = rest.split(' ');
                let (count, target) =
                    (words.next().and_then(|count| count.parse().ok()), address(words.next()));
                let site = address(lines.next().and_then(|line| line.split(' ').next()));
                if leads_inside.take().unwrap_or(is_inside) {
                    calls.push((is_inside.then_some(site), target, count.expect("a count")));
                }
            }
            _ => {}
        }
    }
    calls
}

/// The extent of each function symbol, and its name.
fn symbols(workshop: &Workshop, program: &str) -> BTreeMap<u64, (u64, String)> {
    let symbol = |line: &str| match line.split(' ').collect::<Vec<_>>()[..] {
        [address, size, "t" | "T" | "w" | "W", name] => Some((
            u64::from_str_radix(address, 16).ok()?,
            (u64::from_str_radix(size, 16).ok()?, name.to_owned()),
        )),
        _ => None,
    };
    workshop.shell(&format!("nm -S --defined-only {program}")).lines().filter_map(symbol).collect()
}

fn compare(workshop: &Workshop, title: &str, program: &str, args: &str, board: &mut Scoreboard) {
    let alone = workshop.shell(&format!("./{program} {args}"));
    let flags = "--dump-instr=yes --dump-line=no --compress-pos=no --compress-strings=no --skip-plt=no";
    workshop.shell(&format!(
        "valgrind -q --tool=callgrind {flags} --callgrind-out-file=callgrind.out ./{program} {args}"
    ));
    let printed =
        workshop.shell(&format!("'{}' calls ./{program} {args} 2> report", workshop.binary().display()));
    let (profile, symbols) = (workshop.recorded().profile, symbols(workshop, program));
    let ours = our_pairs(&profile, program);
    let theirs = callgrind_calls(
        &fs::read_to_string(workshop.path("callgrind.out")).expect("Callgrind's output"),
        program,
    );

    let counts = |calls: &mut dyn Iterator<Item = (u64, u64)>| {
        let mut counts = BTreeMap::<u64, u64>::new();
        calls.for_each(|(function, count)| *counts.entry(function).or_default() += count);
        counts
    };
    let our_counts = counts(&mut ours.iter().map(|((_, callee), count)| (*callee, *count)));
    let mut their_counts = counts(&mut theirs.iter().map(|(_, target, count)| (*target, *count)));
    let name = |address: &u64| symbols.get(address).map_or("", |(_, name)| name);
    their_counts.retain(|address, count| {
        *count > 0
            && !name(address).is_empty()
            && !name(address).contains(".cold")
            && name(address) != "_start"
    });
    let differing: Vec<_> =
        our_counts.iter().filter(|(address, count)| their_counts.get(address) != Some(count)).collect();
    for (address, count) in differing.iter().take(10) {
        println!("     {}: {count}, against {:?}", name(address), their_counts.get(address));
    }
    // Each function that only Callgrind saw must be among those that are listed as left alone.
    let unseen: Vec<_> =
        their_counts.iter().filter(|(address, _)| !our_counts.contains_key(address)).collect();
    let listed = &profile.probes.as_ref().expect("probes").left_alone;

    // A call from a function's own code must be a pair of ours. We have more where an unpatched function is between.
    let holder = |site: u64| {
        symbols
            .range(..=site)
            .next_back()
            .filter(|(start, (size, _))| site < *start + size)
            .map(|(start, _)| *start)
    };
    let mut their_pairs = Pairs::new();
    for (site, target, count) in &theirs {
        *their_pairs
            .entry((site.and_then(holder).filter(|caller| our_counts.contains_key(caller)), *target))
            .or_default() += count;
    }
    let indirect: BTreeSet<_> =
        their_pairs.keys().filter(|(caller, _)| caller.is_none()).map(|(_, callee)| *callee).collect();
    their_pairs.retain(|(caller, callee), _| caller.is_some() && our_counts.contains_key(callee));
    let is_wrong = |(pair, count): &(&(Option<u64>, u64), &u64)| {
        let our_count = ours.get(pair).copied().unwrap_or(0);
        our_count < **count || our_count > **count && !indirect.contains(&pair.1)
    };
    let wrong: Vec<_> = their_pairs.iter().filter(is_wrong).collect();
    for ((caller, callee), count) in wrong.iter().take(10) {
        println!(
            "     {} > {}: {:?}, against {count}",
            name(&caller.unwrap_or(0)),
            name(callee),
            ours.get(&(*caller, *callee))
        );
    }
    println!(
        "{title}: {} calls to {} functions in {} pairs; {} that ran were not patched, of {} left alone",
        our_counts.values().sum::<u64>(),
        our_counts.len(),
        their_pairs.len(),
        unseen.len(),
        listed.len()
    );
    let faults = differing.len()
        + wrong.len()
        + unseen.len().saturating_sub(listed.len())
        + usize::from(printed != alone || our_counts.is_empty());
    board.check(&format!("counts, pairs or output that differ, {title}"), &[faults as f64], at_most(0.0));
}

pub fn against_callgrind(workshop: &Workshop, board: &mut Scoreboard) {
    for level in 0..4 {
        for (compiler, source, args) in [
            ("gcc -O", "called.c", "plain threads jumps"),
            ("clang -O", "called.c", "plain threads jumps"),
            ("g++ -O", "called.cpp", ""),
            ("clang++ -O", "called.cpp", ""),
            ("rustc --edition 2024 -Copt-level=", "panics.rs", ""),
        ] {
            workshop.shell(&format!("{compiler}{level} {source} -o subject"));
            compare(
                workshop,
                &format!("{} -O{level}", compiler.split(' ').next().unwrap_or_default()),
                "subject",
                args,
                board,
            );
        }
    }
    fs::write(workshop.path("run_sql.c"), RUN_SQL)
        .and_then(|()| fs::write(workshop.path("load.sql"), SQL))
        .expect("a writable folder");
    workshop.shell("cc -O2 run_sql.c -o run_sql -l:libsqlite3.a -lm");
    compare(workshop, "SQLite", "run_sql", "\"$(cat load.sql)\"", board);
}

/// Each round runs every contender once, in rotating order. The time is the program's own, around its calls.
pub fn cost(workshop: &Workshop, runs: usize, board: &mut Scoreboard) {
    workshop.build("many_calls", "");
    let ours = format!("'{}' calls -o data", workshop.binary().display());
    let contenders = [("alone", ""), ("uftrace", "uftrace record -d data -P ."), ("whyslow", &ours)];
    let measure = |prefix: &str| {
        workshop.shell("rm -rf data data.old; sync");
        let start = Instant::now();
        let printed = workshop.shell(&format!("{prefix} ./many_calls {RANK} 2> report"));
        let whole_s = start.elapsed().as_secs_f64();
        let numbers: Vec<f64> =
            printed.split_whitespace().map(|word| word.parse().expect("a number")).collect();
        let bytes: f64 = workshop.shell("du -sb data | cut -f1").trim().parse().unwrap_or(0.0);
        [numbers[1] / numbers[0] * 1e9, whole_s, bytes / 1e3]
    };
    let mut rounds = vec![[[0.0; 3]; 3]; runs];
    for (number, round) in rounds.iter_mut().enumerate() {
        (0..3).map(|turn| (turn + number) % 3).for_each(|index| round[index] = measure(contenders[index].1));
    }
    let each = |figure: &dyn Fn(&[[f64; 3]; 3]) -> f64| rounds.iter().map(figure).collect::<Vec<_>>();
    println!("{:10}{:30}{:24}file, kB", "", "ns a call", "whole command, s");
    for (index, (name, _)) in contenders.iter().enumerate() {
        let [call, whole, file] = [0, 1, 2].map(|column| spread(&each(&|round| round[index][column])));
        println!("{name:10}{call:30}{whole:24}{file}");
    }
    let ratios = each(&|[alone, uftrace, whyslow]| (uftrace[0] - alone[0]) / (whyslow[0] - alone[0]));
    board.check("uftrace's cost for a call over ours", &ratios, at_least(3.0));
}
