//! The gist of a report, for one phase or region.

use whyslow_profile::Awaited;

use crate::account::{Account, Row, State};
use crate::diagnose::findings;
use crate::traces::Traces;
use crate::weights::heaviest;
use crate::{Finding, KernelEntry, Selection, Sources, Summary};

/// What most of the time goes to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Activity {
    Computing,
    PageFaults,
    /// Reading, writing and syncing files, and waiting for that.
    Disk,
    SystemCalls,
    Waiting,
}

impl Activity {
    pub fn name(self) -> &'static str {
        match self {
            Self::Computing => "computing",
            Self::PageFaults => "page faults",
            Self::Disk => "disk",
            Self::SystemCalls => "system calls",
            Self::Waiting => "waiting",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Explanation<'a> {
    pub summary: Summary<'a>,
    /// The user's function with the most time in that activity.
    pub function: Option<&'a str>,
    pub activity: Activity,
    pub breakdowns: Sources,
    /// As in `Findings`.
    pub findings: Option<Vec<Finding<'a>>>,
}

pub(crate) fn explain<'a>(selection: &Selection<'a>) -> Explanation<'a> {
    let traces = Traces::new(selection);
    let account = Account::new(selection, traces.as_ref());
    let uses_disk =
        account.cells.wall_ns(|row| row.wait().is_some_and(|wait| wait.awaited().is_disk())) > 0.0;
    let rows = account.cells.rows.iter().filter_map(|row| Some((activity(row, uses_disk)?, row)));
    let unseen =
        (!account.summary.totals.waits_measured).then_some((Activity::Waiting, account.unseen_idle_ns));
    let times = rows.clone().map(|(activity, row)| (activity, row.time.wall_ns)).chain(unseen);
    let activity = heaviest(times).map_or(Activity::Waiting, |(activity, _)| activity);
    let functions = rows.filter(|(other, _)| *other == activity).filter_map(|(_, row)| {
        Some((selection.blamed_place(selection.locations(row.stack))?.function, row.time.wall_ns))
    });
    Explanation {
        function: heaviest(functions).map(|(function, _)| function),
        activity,
        breakdowns: account.breakdowns,
        findings: findings(&account, None).list,
        summary: account.summary,
    }
}

fn activity(row: &Row, uses_disk: bool) -> Option<Activity> {
    let transfers = |entry: KernelEntry| entry.name().contains("write") || entry.name().contains("read");
    match row.state {
        State::User => Some(Activity::Computing),
        State::Kernel(KernelEntry::PageFault) => Some(Activity::PageFaults),
        State::Kernel(entry) if entry.is_sync() || uses_disk && transfers(entry) => Some(Activity::Disk),
        State::Kernel(_) => Some(Activity::SystemCalls),
        State::Waiting(wait) => match wait.awaited() {
            // Being kept from a CPU says nothing about what the program does.
            Awaited::Cpu => None,
            Awaited::Page => Some(Activity::PageFaults),
            awaited => Some(if awaited.is_disk() { Activity::Disk } else { Activity::Waiting }),
        },
    }
}
