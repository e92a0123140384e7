//! What the application committed, and where in the WAL it stands.
//!
//! The application notes each change as it makes it. SQL cannot tell it a change's LSN, so the addresses come from a
//! slot that only this module reads, as do the heartbeat table's updates, which the connector makes.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use gapless_core::{Op, Position};
use gapless_scenario::{Commit, Committed, HEARTBEAT_TABLE, Row, Table};
use postgres::{Client, types::PgLsn};

#[derive(Default)]
pub struct Entry {
    pub xid: u64,
    pub committed_at: Option<Instant>,
    /// One item for each change in the WAL. That of a key update holds two rows.
    pub changes: Vec<Vec<Row>>,
}

#[derive(Default)]
struct Logged {
    xid: u64,
    changes: Vec<Position>,
    beat: Option<u64>,
}

pub struct Addresses {
    slot: String,
    /// By commit, so that what the slot repeats after a restart counts once.
    transactions: BTreeMap<Position, Logged>,
}

impl Addresses {
    pub fn start(session: &mut Client, slot: String) -> Result<Self> {
        session.execute(
            "SELECT pg_create_logical_replication_slot($1, 'test_decoding')",
            &[&slot],
        )?;
        Ok(Self {
            slot,
            transactions: BTreeMap::new(),
        })
    }

    /// Called often, so that the slot holds no WAL back. It lets go of nothing that it has not read.
    pub fn catch_up(&mut self, session: &mut Client) -> Result<()> {
        let through: PgLsn = session
            .query_one("SELECT pg_current_wal_flush_lsn()", &[])?
            .get(0);
        let peek = "SELECT lsn, xid::text::bigint, data FROM pg_logical_slot_peek_changes($1, $2, NULL, 'skip-empty-xacts', '1')";
        let beat_prefix = format!("table {HEARTBEAT_TABLE}: UPDATE: id[integer]:1 beat[bigint]:");
        let mut logged = Logged::default();
        for row in session.query(peek, &[&self.slot, &through])? {
            let (lsn, data) = (
                Position(row.get::<_, PgLsn>(0).into()),
                row.get::<_, &str>(2),
            );
            if data.starts_with("table ") {
                logged.changes.push(lsn);
                logged.beat = data
                    .strip_prefix(&beat_prefix)
                    .and_then(|beat| beat.parse().ok());
            } else if data.starts_with("COMMIT") {
                logged.xid = row.get::<_, i64>(1).try_into()?;
                self.transactions.insert(lsn, std::mem::take(&mut logged));
            }
        }
        session.execute(
            "SELECT pg_replication_slot_advance($1, $2)",
            &[&self.slot, &through],
        )?;
        Ok(())
    }

    /// The ledger in commit order, with its addresses.
    pub fn place(&self, ledger: &[Entry], tables: &[Table], start: Instant) -> Result<Vec<Commit>> {
        let mut entries: BTreeMap<u64, &Entry> =
            ledger.iter().map(|entry| (entry.xid, entry)).collect();
        let (mut commits, mut at) = (Vec::new(), Duration::ZERO);
        for (&lsn, logged) in &self.transactions {
            let changes = match (entries.remove(&logged.xid), logged.beat) {
                (Some(entry), _) => {
                    at = entry.committed_at.map_or(at, |time| time - start);
                    entry.changes.clone()
                }
                (None, Some(version)) => {
                    let table = tables
                        .iter()
                        .position(|table| table.name == HEARTBEAT_TABLE);
                    vec![vec![Row {
                        table: table.context("a beat without its table")?,
                        op: Op::Update,
                        id: 1,
                        version,
                    }]]
                }
                (None, None) => continue,
            };
            ensure!(
                changes.len() == logged.changes.len(),
                "the ledger and the WAL disagree on transaction {}",
                logged.xid
            );
            let placed = changes.iter().zip(&logged.changes);
            let placed = placed.flat_map(|(rows, lsn)| {
                rows.iter().map(|row| Committed {
                    row: *row,
                    lsn: Some(*lsn),
                })
            });
            commits.push(Commit {
                xid: logged.xid,
                lsn,
                at,
                changes: placed.collect(),
            });
        }
        ensure!(
            entries.is_empty(),
            "{} committed transactions are not in the WAL",
            entries.len()
        );
        Ok(commits)
    }
}
