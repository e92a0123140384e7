//! The source log: what the database committed, read apart from the connector.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Key, Name, Op, Position};

/// One line of a source log. Each transaction's changes come before its commit, and commits rise.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum SourceLine {
    /// The log holds every commit after `lsn`. A later `start` leaves the stretch before it unwitnessed.
    Start {
        lsn: Position,
        /// The tables covered, with their row counts at `lsn`, or null where they were not counted.
        rows: BTreeMap<Name, Option<u64>>,
        /// Captured tables whose changes the witness cannot see in full, each with the reason.
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
        blind: BTreeMap<Name, String>,
    },
    /// A key update is a delete and a create at one `lsn`.
    Change {
        xid: u64,
        lsn: Position,
        table: Name,
        op: Op,
        #[serde(default)]
        key: Option<Key>,
    },
    /// `lsn` is the end of the commit record.
    Commit { xid: u64, lsn: Position },
    /// Nothing else committed up to `lsn`. Comes only between transactions.
    Progress { lsn: Position },
    /// The witness lost its slot. Nothing is witnessed until the next `start`.
    Lost { reason: String },
}
