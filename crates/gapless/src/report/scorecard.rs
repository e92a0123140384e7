//! A certification's scorecard as a table.

use gapless_certify::{Score, Scorecard};

use super::seconds;
use super::table::{Cell, Table, cell};

pub const KEY: &str = "Counts are of runs, under each fault that fired in them. An excused loss is one that the tier need not find.\n\
    Named counts lost changes. Slowest is the time from the first harmed commit to the first gap.";

pub fn table(scorecard: &Scorecard) -> Table {
    let faults = scorecard
        .faults
        .iter()
        .map(|(kind, score)| row(&kind.to_string(), score));
    let no_fault = (scorecard.no_fault.runs > 0).then(|| row("no fault", &scorecard.no_fault));
    Table {
        headings: &[
            "fault",
            "runs",
            "failed",
            "with loss",
            "caught",
            "missed",
            "excused",
            "false alarm",
            "false complete",
            "named",
            "slowest",
        ],
        rows: no_fault
            .into_iter()
            .chain(faults)
            .chain([row("all", &scorecard.total)])
            .collect(),
    }
}

fn row(name: &str, score: &Score) -> Vec<Cell> {
    let or_dash = |text: Option<String>| cell(text.unwrap_or("-".into()));
    let tally = |runs: u64| or_dash((runs > 0).then(|| runs.to_string()));
    let bad = |runs| tally(runs).toned("failed", runs > 0);
    vec![
        cell(name),
        cell(score.runs),
        bad(score.failed),
        tally(score.with_loss),
        tally(score.caught).toned("passed", score.caught > 0),
        bad(score.missed),
        tally(score.excused),
        bad(score.false_alarms),
        bad(score.false_completes),
        or_dash((score.lost > 0).then(|| format!("{} of {}", score.named, score.lost))),
        or_dash(score.slowest_detection_seconds.map(seconds)),
    ]
}
