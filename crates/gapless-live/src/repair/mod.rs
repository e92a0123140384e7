//! Repair: has Debezium read quarantined rows again, and records what an operator has settled by hand.

mod plan;

use std::collections::BTreeSet;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use gapless_core::{FindingKind, Key, WarningKind};
use gapless_debezium::signal::{Signal, quote_identifier, quote_literal};

pub use self::plan::{Plan, TablePlan};
use crate::state::Request;
use crate::status::Problems;
use crate::threads::Stop;
use crate::watch::{Latest, identify};
use crate::{OutboxRow, Pipeline, StateFile, Status};

/// A gap that is still growing is left until it has been the same for this long.
const SETTLING_TIME: Duration = Duration::from_secs(2);
const SHORTEST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(30 * 60);

/// Where the connector listens for signals.
pub enum Channel<'a> {
    Table(&'a str),
    Topic(&'a str),
}

impl<'a> Channel<'a> {
    pub fn of(pipeline: &'a Pipeline) -> Result<Self> {
        let (config, enabled) = (
            &pipeline.config,
            pipeline.config.list("signal.enabled.channels"),
        );
        let has = |channel: &str| enabled.iter().any(|name| name == channel);
        let table = config
            .get("signal.data.collection")
            .filter(|_| enabled.is_empty() || has("source"));
        match (
            config.get("signal.kafka.topic").filter(|_| has("kafka")),
            table,
        ) {
            (Some(topic), _) => Ok(Self::Topic(topic)),
            (None, Some(table)) => pipeline.require_database().map(|_| Self::Table(table)),
            (None, None) => bail!(
                "the connector takes no signals, so it cannot be asked to read rows again; `gapless setup` adds a signal table"
            ),
        }
    }

    fn send(&self, pipeline: &Pipeline, id: &str, signals: &[&Signal]) -> Result<()> {
        let identified = signals.iter().enumerate().map(|(index, signal)| {
            (
                if index == 0 {
                    id.to_owned()
                } else {
                    format!("{id}-{index}")
                },
                signal,
            )
        });
        match self {
            Self::Topic(topic) => {
                let values: Vec<_> = identified
                    .map(|(id, signal)| signal.record_value(&id).to_string())
                    .collect();
                pipeline
                    .kafka
                    .produce(topic, pipeline.topic_prefix()?, &values)
            }
            Self::Table(table) => {
                let rows = identified.map(|(id, signal)| {
                    format!(
                        "({})",
                        [&id, Signal::TYPE, &signal.data().to_string()]
                            .map(quote_literal)
                            .join(", ")
                    )
                });
                let table: Vec<_> = table.splitn(2, '.').map(quote_identifier).collect();
                let insert = format!(
                    "INSERT INTO {} VALUES {}",
                    table.join("."),
                    rows.collect::<Vec<_>>().join(", ")
                );
                pipeline
                    .require_database()?
                    .connect()?
                    .execute(&insert)
                    .map(drop)
            }
        }
    }
}

/// The status in a state file, which must be this pipeline's.
pub fn status(pipeline: &Pipeline, state: &StateFile) -> Result<Status> {
    state.check_identity(identify(pipeline)?)?;
    state
        .status()?
        .context("no watcher has run on this state file yet")
}

/// The outbox rows that a watcher kept and whose events never arrived, in the order of their commits.
pub fn lost_outbox_rows(state: &StateFile, status: &Status) -> Result<Vec<OutboxRow>> {
    let missing = status
        .report
        .findings
        .iter()
        .flat_map(|finding| &finding.missing);
    let missing: BTreeSet<_> = missing
        .map(|change| (change.lsn, change.key.as_ref().map(Key::as_str)))
        .collect();
    let mut rows = state.lost_outbox_rows()?;
    // An event that came after all has left its finding.
    rows.retain(|row| missing.contains(&(row.lsn, row.key.as_ref().map(Key::as_str))));
    Ok(rows)
}

/// Whether a watcher can tell when a whole table has been read again.
pub fn can_follow_rereads(pipeline: &Pipeline) -> bool {
    pipeline
        .config
        .list("notification.enabled.channels")
        .iter()
        .any(|channel| channel == "sink")
}

/// Sends the plan's signals. The quarantine lifts as a watcher sees the rows arrive.
pub fn apply(pipeline: &Pipeline, state: &StateFile, plan: &Plan) -> Result<()> {
    let signals = plan.signals();
    if signals.is_empty() {
        return Ok(());
    }
    let channel = Channel::of(pipeline)?;
    let id = format!("gapless-{}", chrono::Utc::now().timestamp_micros());
    if !plan.reread_findings.is_empty() && can_follow_rereads(pipeline) {
        let tables = plan
            .tables
            .iter()
            .filter(|table| table.reads_whole_table())
            .map(|table| table.table.clone());
        // The watcher must be looking before the first row comes.
        state.request(&Request::Reread {
            id: id.clone(),
            tables: tables.collect(),
            findings: plan.reread_findings.clone(),
        })?;
    }
    channel
        .send(pipeline, &id, &signals)
        .context("cannot send the signals")
}

/// Puts on record that an operator has settled a finding. Without `force`, rows that a re-read can restore must be back first.
pub fn acknowledge(
    pipeline: &Pipeline,
    state: &StateFile,
    finding: u64,
    note: &str,
    force: bool,
) -> Result<()> {
    let status = status(pipeline, state)?;
    ensure!(
        !note.trim().is_empty(),
        "the note must say who settled the finding, and how"
    );
    let open = status
        .open_findings()
        .find(|open| open.id == finding)
        .with_context(|| format!("no open finding has the number {finding}"))?;
    let restorable = |table: &TablePlan| {
        let keys: BTreeSet<&str> = table.keys.iter().map(|key| key.as_str()).collect();
        (open.missing.iter().chain(&open.reordered)).any(|change| {
            !change.repaired
                && change.table == table.table
                && change
                    .key
                    .as_ref()
                    .is_some_and(|key| keys.contains(key.as_str()))
        })
    };
    let awaits_rows = |plan: Plan| {
        plan.tables.iter().any(restorable)
            || plan.reread_findings.iter().any(|(id, _)| *id == finding)
    };
    ensure!(
        force || open.kind == FindingKind::KeyMoved || !awaits_rows(Plan::new(pipeline, &status)?),
        "finding {finding} still has rows that a re-read can restore; run `gapless repair --apply` and let them arrive, or give --force"
    );
    let note = format!(
        "{} ({})",
        note.trim(),
        chrono::Utc::now().format("%F %T UTC")
    );
    state.request(&Request::Acknowledge { finding, note })
}

/// `watch --repair`: signals for the open findings whenever one has appeared or grown.
pub(crate) fn run_unattended(
    pipeline: &Pipeline,
    state: &Path,
    latest: &Latest,
    stop: &Stop,
    problems: &Problems,
) {
    let (mut seen_before, mut signalled) = (BTreeSet::new(), BTreeSet::new());
    let (mut sent_at, mut pause) = (Instant::now(), Duration::ZERO);
    while stop.sleep(SETTLING_TIME) {
        let status = latest.get();
        // Mending the publication makes a finding repairable without changing it.
        let unpublished = status
            .report
            .warnings
            .iter()
            .any(|warning| warning.kind == WarningKind::TableUnpublished);
        let open: BTreeSet<_> = (status.open_findings())
            .map(|finding| {
                (
                    finding.id,
                    finding.to,
                    finding.missing_count(),
                    finding.reordered.len(),
                    unpublished,
                )
            })
            .collect();
        if sent_at.elapsed() >= pause
            && open
                .intersection(&seen_before)
                .any(|finding| !signalled.contains(finding))
        {
            let repair = || {
                let plan = Plan::new(pipeline, &status)?;
                apply(pipeline, &StateFile::open(state)?, &plan)?;
                log::info!(
                    "repair: sent {}",
                    gapless_core::count(plan.signals().len() as u64, "signal", "signals")
                );
                Ok(())
            };
            if problems.note("the repair", repair()).is_some() {
                signalled.clone_from(&open);
                // A connector that keeps losing rows must not have the source scanned without end.
                let is_recurring = sent_at.elapsed() < pause * 4;
                pause = if is_recurring {
                    (pause * 2).min(LONGEST_PAUSE)
                } else {
                    SHORTEST_PAUSE
                };
                sent_at = Instant::now();
            }
        }
        seen_before = open;
    }
}
