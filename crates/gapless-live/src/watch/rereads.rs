//! Follows a re-read of whole tables through the stream, until its findings can be called repaired.

use std::collections::{BTreeMap, BTreeSet};

use gapless_core::{Body, Evidence, Finding, Key, Name, Op, Position, Resolution};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::kafka::reader::Fetched;

const MOST_KEYS: usize = 100_000;

#[derive(Serialize, Deserialize)]
pub(crate) struct Reread {
    /// The first signal's id, with which the others start.
    id: String,
    /// Debezium announces a start only when it was idle. Otherwise an earlier, partial scan could take our id.
    started: bool,
    tables: BTreeMap<Name, Scan>,
    findings: Vec<(u64, Position)>,
}

#[derive(Default, Serialize, Deserialize)]
struct Scan {
    /// The rows that the connector says it read, once it has finished.
    scanned: Option<u64>,
    /// The rows seen. Live changes count too, as Debezium sends them in place of the rows that they overtake.
    seen: u64,
    /// The first of those rows' keys, so that a busy row counts once.
    keys: BTreeSet<u64>,
}

impl Scan {
    fn observe(&mut self, key: &Key) {
        if !self.keys.contains(&key.fingerprint()) {
            self.seen += 1;
            if self.keys.len() < MOST_KEYS {
                self.keys.insert(key.fingerprint());
            }
        }
    }
}

impl Reread {
    pub fn new(id: String, tables: Vec<Name>, findings: Vec<(u64, Position)>) -> Self {
        let tables = tables
            .into_iter()
            .map(|table| (table, Scan::default()))
            .collect();
        Self {
            id,
            started: false,
            tables,
            findings,
        }
    }

    pub fn is_pending(&self) -> bool {
        !self.findings.is_empty()
    }

    pub fn observe(&mut self, fetched: &Fetched) {
        for evidence in &fetched.evidence {
            if let Evidence::Record(record) = evidence
                && let Body::Change(change) = &record.body
                && let Some(scan) = self.tables.get_mut(&change.table)
                && let Some(key) = &change.key
            {
                scan.observe(key);
            }
        }
        for bytes in &fetched.notifications {
            let value: Value = serde_json::from_slice(bytes).unwrap_or_default();
            let notification = value.get("payload").unwrap_or(&value);
            let (id, data) = (
                notification["id"].as_str().unwrap_or_default(),
                &notification["additional_data"],
            );
            self.started |= id == self.id && notification["type"] == "STARTED";
            let succeeded = notification["type"] == "TABLE_SCAN_COMPLETED"
                && (data["status"] == "SUCCEEDED" || data["status"] == "EMPTY");
            if succeeded
                && id.starts_with(&self.id)
                && let Some(scan) = data["scanned_collection"]
                    .as_str()
                    .and_then(|table| self.tables.get_mut(table))
            {
                scan.scanned = data["total_rows_scanned"]
                    .as_str()
                    .and_then(|rows| rows.parse().ok());
            }
        }
    }

    /// Resolves the findings that nothing more is owed to, and forgets those that are resolved or have grown.
    pub fn settle(&mut self, findings: &[Finding]) -> Vec<Evidence> {
        let finished = self.started
            && self
                .tables
                .values()
                .all(|scan| scan.scanned.is_some_and(|rows| scan.seen >= rows));
        let mut resolved = Vec::new();
        self.findings.retain(|(id, to)| {
            let unchanged = |finding: &&Finding| finding.id == *id && finding.to <= *to && finding.resolution.is_none();
            let Some(finding) = findings.iter().find(unchanged) else {
                return false;
            };
            // Named keys repair themselves. A lost delete or TRUNCATE never does, and waits for an operator.
            if !finished || finding.missing.iter().any(|change| !change.repaired && (change.key.is_some() || matches!(change.op, Op::Delete | Op::Truncate))) {
                return true;
            }
            let tables: Vec<&str> = self.tables.keys().map(Name::as_str).collect();
            let note = format!(
                "Signal {} re-read {} in full. A re-read cannot show whether rows were deleted in the meantime.",
                self.id,
                tables.join(", ")
            );
            resolved.push(Evidence::Resolve { finding: *id, resolution: Resolution::Repaired, note });
            false
        });
        resolved
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_busy_row_does_not_stand_in_for_the_rest_of_its_table() {
        let mut scan = Scan::default();
        for id in [1, 1, 2, 1] {
            scan.observe(&Key::new(&format!(r#"{{"id":{id}}}"#)));
        }
        assert_eq!(scan.seen, 2);
    }
}
