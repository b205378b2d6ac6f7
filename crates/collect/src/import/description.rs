//! The run, the totals and the warnings of an imported profile.

use whyslow_formats::perf::{Machine, Source};
use whyslow_profile::{Arch, Facts, Run, Sampler, Target, Totals};

use super::Seen;
use super::folding::Gathered;

/// The options of `perf record` whose value is the next word.
const SHORT_WITH_VALUE: &str = "eoFcCptuGmjrDk";
const LONG_WITH_VALUE: &str = "event output freq count cpu pid tid uid cgroup mmap-pages branch-filter realtime delay clockid \
    call-graph filter proc-map-timeout affinity mmap-flush max-size control synth ldlat type switch-output-event";

pub(super) fn arch(machine: &Machine) -> Option<whyslow_isa::Arch> {
    match &*machine.arch {
        "x86_64" => Some(whyslow_isa::Arch::X86_64),
        "aarch64" | "arm64" => Some(whyslow_isa::Arch::Aarch64),
        // Only a binary of this machine's can be found for such a file.
        "" => Some(whyslow_isa::Arch::HOST),
        _ => None,
    }
}

pub(super) fn is_intel(machine: &Machine) -> bool {
    machine.cpu_id.contains("Intel") || machine.cpu_model.contains("Intel")
}

/// What perf was told to record, and the command that it ran.
fn target(command_line: &[String]) -> (Target, &[String]) {
    let mut words = command_line.iter().enumerate().skip_while(|(_, word)| *word != "record").skip(1);
    let (mut target, mut command) = (None, &[][..]);
    while let Some((position, word)) = words.next() {
        let (flags, takes_next) = match (word.strip_prefix("--"), word.strip_prefix('-')) {
            (Some(""), _) | (_, None) => {
                command = &command_line[position + usize::from(word == "--")..];
                break;
            }
            (Some(long), _) => {
                let short = [("all-cpus", "a"), ("pid", "p"), ("tid", "t"), ("cpu", "C")];
                let short = short.iter().find(|(name, _)| long.split('=').next() == Some(name));
                (
                    short.map_or("", |(_, short)| short),
                    LONG_WITH_VALUE.split_whitespace().any(|name| name == long),
                )
            }
            (_, Some(short)) => match short.find(|flag| SHORT_WITH_VALUE.contains(flag)) {
                Some(last) => (&short[..=last], last + 1 == short.len()),
                None => (short, false),
            },
        };
        if flags.contains(['p', 't']) {
            target = Some(Target::Processes);
        } else if flags.contains(['a', 'C']) {
            target = Some(Target::System);
        }
        if takes_next {
            words.next();
        }
    }
    match target {
        Some(target) => (target, &[]),
        None => (Target::Command, command),
    }
}

fn warnings(source: &Source, seen: &Seen) -> Vec<String> {
    let trouble = &source.trouble;
    let lines = [
        trouble.is_cut.then(|| {
            "The file is cut short (perf was killed, the disk filled up, or the copy is incomplete); this shows what it has.".into()
        }),
        trouble.is_damaged.then(|| "The file is damaged; this shows what comes before the damage.".into()),
        (trouble.unreadable_samples > 0)
            .then(|| format!("{} samples are damaged or of no known event, and are left out.", trouble.unreadable_samples)),
        trouble.skipped_trace.map(|kind| {
            format!("The file's {kind} trace is skipped; `perf inject --itrace -i FILE -o NEW` turns a trace into samples.")
        }),
        seen.is_throttled.then(|| "The kernel throttled sampling, so some events are missing; record at a lower rate.".into()),
    ];
    lines.into_iter().flatten().collect()
}

pub(super) fn describe(facts: &mut Facts, gathered: &Gathered, source: &Source, seen: &Seen) {
    let machine = &source.machine;
    let (target, command) = target(&machine.command_line);
    let main_process = || {
        let thread = facts.threads.iter().rfind(|thread| Some(thread.id) == gathered.last_thread);
        thread.filter(|_| target != Target::System).map(|thread| thread.process_name.clone())
    };
    let command = if command.is_empty() { main_process().into_iter().collect() } else { command.to_vec() };
    facts.run = Some(Run {
        command,
        target: target.into(),
        sampler: Sampler::PerfData.into(),
        started_unix_s: machine.started_unix_s,
        arch: if arch(machine) == Some(whyslow_isa::Arch::Aarch64) { Arch::Aarch64 } else { Arch::X86_64 }
            .into(),
        cpus: machine.cpus,
        cpu_model: machine.cpu_model.clone(),
        kernel: machine.kernel_release.clone(),
        ..Run::default()
    });
    facts.totals = Some(Totals {
        // The last sample must lie inside the run.
        wall_ns: gathered.last_ns.min(u64::MAX / 4) + 1,
        lost_samples: seen.lost_records.max(seen.lost_in_summary).saturating_add(seen.lost_samples),
        finished: !source.trouble.is_cut && !source.trouble.is_damaged,
        without_lookahead: "a perf.data file has no traces of lookahead's".into(),
        ..Totals::default()
    });
    facts.warnings.extend(warnings(source, seen));
}

#[test]
fn the_command_is_told_from_perfs_options() {
    let check = |line: &str, expected: Target, command: &str| {
        let words: Vec<_> = line.split(' ').map(String::from).collect();
        let (target, found) = target(&words);
        assert_eq!((target, &*found.join(" ")), (expected, command), "{line}");
    };
    check("/usr/bin/perf record -g -e cycles -F99 --call-graph dwarf ./app -a", Target::Command, "./app -a");
    check("perf record -ecache-misses -o - -- ls -l", Target::Command, "ls -l");
    check("perf record -gae cycles sleep 1", Target::System, "");
    check("perf record --pid=7 sleep 1", Target::Processes, "");
    check("", Target::Command, "");
}
