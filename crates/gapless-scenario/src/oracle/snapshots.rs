//! Which snapshot was the initial one, and how many of its rows were lost.

use gapless_core::Op;
use rustc_hash::FxHashSet;

use super::history::History;
use crate::{Delivery, Fate, Table, TableKind, Truth};

impl History<'_> {
    /// How many of a table's rows a snapshot failed to deliver, and how many it did.
    pub(super) fn rows_absent(&self, table: usize, snapshot: usize) -> (u64, usize) {
        let sent = self.truth.deliveries.iter().filter(|delivery| {
            delivery.snapshot == Some(snapshot) && !matches!(delivery.fate, Fate::Truncated { .. })
        });
        let sent = sent
            .filter_map(|delivery| delivery.row)
            .filter(|row| row.table == table);
        let sent: FxHashSet<u32> = sent.map(|row| row.id).collect();
        let rows = self.rows_at(table, self.truth.snapshots[snapshot].position);
        (rows.len().saturating_sub(sent.len()) as u64, sent.len())
    }

    /// A snapshot need not be pinned to its position, so it may rightly lack these rows.
    fn deleted_while_read(&self, table: usize, snapshot: usize) -> u64 {
        let sent = || {
            self.truth
                .deliveries
                .iter()
                .filter(|delivery| delivery.snapshot == Some(snapshot))
        };
        let (position, ended_at) = (
            self.truth.snapshots[snapshot].position,
            sent().map(|delivery| delivery.at).max(),
        );
        let is_held = |id| {
            sent().any(|delivery| {
                !matches!(delivery.fate, Fate::Truncated { .. })
                    && delivery
                        .row
                        .is_some_and(|row| (row.table, row.id) == (table, id))
            })
        };
        let mut rows = self.rows_at(table, position);
        let deletes = self.changes.iter().filter(|change| {
            change.commit > position
                && Some(change.committed_at) <= ended_at
                && change.arrived
                && (change.row.table, change.row.op) == (table, Op::Delete)
        });
        deletes
            .filter(|change| rows.remove(&change.row.id).is_some() && !is_held(change.row.id))
            .count() as u64
    }

    pub(super) fn rows_absent_and_lost(&self, table: usize) -> (u64, u64) {
        let Some(initial) = self.initial.filter(|_| self.tables[table].captured) else {
            return (0, 0);
        };
        let absent = |snapshot| self.rows_absent(table, snapshot);
        let (lost, sent) = absent(initial);
        let mut later = (initial + 1..self.truth.snapshots.len()).filter(|later| {
            self.truth.snapshots[*later]
                .only_table
                .is_none_or(|only| only == table)
        });
        let is_twin = |earlier: &usize| self.truth.snapshots[*earlier].position == self.base;
        let made_good = lost == 0
            || (0..initial).filter(is_twin).any(|twin| absent(twin).0 == 0)
            || lost <= self.deleted_while_read(table, initial)
            || later.any(|later| matches!((absent(later), sent), ((0, 1..), _) | ((0, 0), 0)));
        (lost, if made_good { 0 } else { lost })
    }
}

/// The last snapshot that sent a row before any streamed change reached Kafka, or else the first.
/// Outbox events do not count, as they have no position or time to set against a snapshot's.
pub(super) fn initial_snapshot(
    truth: &Truth,
    tables: &[Table],
    counts: impl Fn(&Delivery) -> bool,
) -> Option<usize> {
    let is_initial = |index: &usize| truth.snapshots[*index].only_table.is_none();
    let before_streaming = truth
        .deliveries
        .iter()
        .filter(|delivery| counts(delivery))
        .take_while(|delivery| {
            delivery
                .row
                .is_none_or(|row| row.op == Op::Read || tables[row.table].kind == TableKind::Outbox)
        });
    let last = before_streaming
        .filter_map(|delivery| delivery.snapshot)
        .filter(is_initial)
        .max();
    last.or_else(|| (0..truth.snapshots.len()).find(is_initial))
}
