//! What reached the tables' topics, read as plain JSON and not by the decoder under test.

use std::time::Duration;

use anyhow::{Context, Result};
use gapless_core::{Op, Position};
use gapless_debezium::RawRecord;
use gapless_scenario::{Delivery, Fate, Row, Snapshot, Table, TableKind, Truth};
use serde_json::Value;

/// Where the event router's topics start, after the topic prefix.
pub const OUTBOX_TOPICS: &str = "outbox.event.";

/// Puts records that come partition after partition in the order that the connector sent them.
pub fn in_order_sent(records: &mut [RawRecord]) {
    // The sort is stable, and one producer stamps a partition's records with times that never go back.
    records.sort_by_key(|record| record.timestamp_ms);
}

/// Fills in the deliveries and the snapshots. `start_ms` is the start of the run on the records' clock.
pub fn note(
    truth: &mut Truth,
    records: &[RawRecord],
    tables: &[Table],
    start_ms: i64,
) -> Result<()> {
    let mut attempts = Vec::new();
    for record in records {
        let topic = record.topic.clone().unwrap_or_default();
        let holds = |table: &Table| match table.kind {
            TableKind::Outbox => topic.contains(OUTBOX_TOPICS),
            _ => topic
                .strip_suffix(table.name.as_str())
                .is_some_and(|prefix| prefix.ends_with('.')),
        };
        let Some(table) = tables.iter().position(holds) else {
            continue;
        };
        let envelope = record.value.as_deref().map(payload).transpose()?;
        let row = match (&envelope, tables[table].kind) {
            (None, _) => Ok(None),
            (Some(_), TableKind::Outbox) => routed_row(record, table).map(Some).ok_or(()),
            (Some(envelope), _) => row(envelope, table).map(Some).ok_or(()),
        };
        let row = row
            .ok()
            .with_context(|| format!("{topic} holds a record that is no change: {envelope:?}"))?;
        let source = envelope
            .as_ref()
            .map_or(&Value::Null, |envelope| &envelope["source"]);
        let in_full_snapshot =
            row.is_some_and(|row| row.op == Op::Read) && source["snapshot"] != "incremental";
        let snapshot = source["lsn"]
            .as_u64()
            .filter(|_| in_full_snapshot)
            .map(|lsn| {
                // Each attempt reads in a transaction of its own.
                let attempt = (lsn, source["txId"].as_u64());
                attempts
                    .iter()
                    .position(|known| *known == attempt)
                    .unwrap_or_else(|| {
                        attempts.push(attempt);
                        truth.snapshots.push(Snapshot {
                            position: Position(lsn),
                            only_table: None,
                        });
                        attempts.len() - 1
                    })
            });
        let since_start_ms = record.timestamp_ms.unwrap_or_default() - start_ms;
        let at = Duration::from_millis(since_start_ms.try_into().unwrap_or_default());
        let partition = record.partition.unwrap_or_default();
        truth.deliveries.push(Delivery {
            at,
            topic,
            partition,
            row,
            snapshot,
            zombie: false,
            read_at: Some(at),
            fate: Fate::Kept,
        });
    }
    Ok(())
}

fn payload(bytes: &[u8]) -> Result<Value> {
    let mut value: Value = serde_json::from_slice(bytes)?;
    Ok(if value.get("schema").is_some() {
        value["payload"].take()
    } else {
        value
    })
}

fn row(envelope: &Value, table: usize) -> Option<Row> {
    let op = Op::from_code(envelope["op"].as_str()?)?;
    let (after, xid) = (&envelope["after"], &envelope["source"]["txId"]);
    let (id, version) = match op {
        Op::Truncate => (0, xid),
        Op::Delete => (envelope["before"]["id"].as_u64()?, xid),
        _ => (
            after["id"].as_u64()?,
            after.get("beat").unwrap_or(&after["version"]),
        ),
    };
    Some(Row {
        table,
        op,
        id: id.try_into().ok()?,
        version: version.as_u64()?,
    })
}

fn routed_row(record: &RawRecord, table: usize) -> Option<Row> {
    let (_, id) = record.headers.iter().find(|(name, _)| name == "id")?;
    Some(Row {
        table,
        op: Op::Create,
        id: serde_json::from_slice(id.as_deref()?).ok()?,
        version: 0,
    })
}

pub fn count_snapshot_rows(records: &[RawRecord]) -> usize {
    let envelopes = records
        .iter()
        .filter_map(|record| payload(record.value.as_deref()?).ok());
    envelopes.filter(|envelope| envelope["op"] == "r").count()
}
