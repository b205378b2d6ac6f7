//! Where the counters cannot give instructions or top-down, lookahead's estimates stand in.

use whyslow_analysis::{Filter, Selection};
use whyslow_collect::counting::{Access, Job, Split, Target, Totals};
use whyslow_collect::{Error, Observer, Options, RunningCommand, SamplerChoice, Scope, capabilities};
use whyslow_pmu::{Label, Plan, Times};

use super::Args;
use super::output::Output;
use crate::failure::Failure;
use crate::input;

/// Counts are all that `stat` wants of lookahead, so it takes the largest budget that keeps the shortest pauses.
const USUAL_PERCENT: f64 = 5.0;
/// Samples only weigh the bursts here, so few will do.
const FREQUENCY_HZ: u32 = 500;

/// How much lookahead may cost, if it is wanted and can run. Events that were named are left undisturbed.
pub fn budget(args: &Args, access: &Access, plan: &Plan, job: &Job) -> Option<f64> {
    let percent = args.lookahead.unwrap_or(USUAL_PERCENT);
    let is_one_total = job.target == Target::Command
        && job.split == Split::Nothing
        && job.interval_ns.is_none()
        && job.duration_ns.is_none();
    let lacks_counters =
        || (args.is_plain() || args.lookahead.is_some()) && access.counts_instructions().is_err();
    let is_wanted =
        percent > 0.0 && is_one_total && (args.asks_for_tree() && !plan.has_tree() || lacks_counters());
    (is_wanted && cfg!(target_arch = "x86_64") && capabilities::stop_children().is_ok()).then_some(percent)
}

/// Opens the counters on the command that the recorder launches.
struct Hook<'a> {
    access: &'a Access<'a>,
    plan: &'a Plan,
    totals: Option<Totals>,
}

impl Observer for Hook<'_> {
    fn launching(&mut self, pid: i32) {
        self.totals = Some(Totals::start(self.access, self.plan, pid));
    }

    fn will_pause(&mut self, _: f64) {}

    fn recording(&mut self, _: u64, _: u64) {}

    fn finishing(&mut self, _: &str) {}
}

/// Returns the command, and whether the results could be shown.
pub fn run(
    access: &Access,
    plan: &Plan,
    job: &Job,
    percent: f64,
    mut output: Output,
) -> Result<(Option<RunningCommand>, Result<(), Failure>), Error> {
    let folder = tempfile::tempdir()?;
    let options = Options {
        events: Default::default(),
        scope: Scope::Command,
        command: job.command.clone(),
        output: folder.path().join(input::DEFAULT_PATH),
        frequency_hz: FREQUENCY_HZ,
        varies_rate: false,
        runs: 1,
        delay_ns: 0,
        duration_ns: None,
        sampler: SamplerChoice::Auto,
        may_interrupt: false,
        lookahead_percent: percent,
        debug_folders: Vec::new(),
        source_folders: Vec::new(),
        labels: Default::default(),
        tracks_heap: false,
        duty_share: None,
    };
    let mut hook = Hook { access, plan, totals: None };
    let recording = whyslow_collect::record(&options, &mut hook)?;
    let saved = recording.profile?;
    let tallies = recording.command.as_ref().and_then(|command| command.tallies);
    let shown = input::read_back(&saved).and_then(|read| {
        let (profile, _) = read.ok_or_else(|| Failure::new("the temporary profile is not a plain file"))?;
        let filter = Filter::default();
        let overview = whyslow_analysis::overview(&Selection::new(&profile, &filter), false);
        let summary = &overview.summary;
        let seconds = |ns: u64| Some(ns as f64 / 1e9);
        let times = Times { elapsed_s: seconds(summary.wall_ns), user_s: seconds(summary.user_ns), system_s: seconds(summary.system_ns) };
        let label = Label { title: summary.run.command.join(" "), ..Label::default() };
        let mut runs = Vec::from_iter(hook.totals.map(|totals| totals.finish(plan, label, times, tallies)));
        runs.iter_mut().for_each(|run| {
            run.warnings.push("whyslow's own stops of the program are among the context switches; `--lookahead off` avoids them.".into());
        });
        if let Ok(topdown) = &overview.topdown {
            runs.iter_mut().for_each(|run| run.warnings.extend(topdown.caveats()));
        }
        output.add(runs, Some(&overview));
        output.finish(Some(&overview))
    });
    Ok((recording.command, shown))
}
