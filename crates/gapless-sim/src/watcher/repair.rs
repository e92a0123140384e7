//! `watch --repair` and its operator: signals for quarantined rows, and an acknowledgement of what they cannot restore.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use gapless_core::{Evidence, Key, Name, Quarantine, Resolution};
use gapless_scenario::TableKind;

use super::{Fallible, Watcher};
use crate::kafka::Outgoing;
use crate::network::{Message, Outbox};
use crate::postgres::{Signal, SourceRequest};

/// A signal can be skipped like any change, so it is sent again.
const PAUSE: Duration = Duration::from_secs(4);
const MAX_ATTEMPTS: u32 = 5;

#[derive(Default)]
pub struct Repairs {
    pub under_way: bool,
    next_attempt: Duration,
    attempts: BTreeMap<u64, u32>,
    /// The tables and findings for which a whole re-read was asked, and those for which it came.
    asked: BTreeSet<(usize, u64)>,
    reread: BTreeSet<(usize, u64)>,
}

impl Repairs {
    pub fn note_record(&mut self, record: &Outgoing) {
        if let Some(row) = record.row.filter(|_| record.ends_reread) {
            self.reread
                .extend(self.asked.iter().filter(|(table, _)| *table == row.table));
        }
    }
}

fn id_of(key: &Key) -> Option<u32> {
    key.as_str()
        .strip_prefix(r#"{"id":"#)?
        .strip_suffix('}')?
        .parse()
        .ok()
}

impl Watcher {
    fn table_named(&self, name: &Name) -> Option<usize> {
        self.layout
            .tables
            .iter()
            .position(|table| table.name == *name)
    }

    pub(super) fn repair(
        &mut self,
        now: Duration,
        quarantine: &[Quarantine],
        outbox: &mut Outbox,
    ) -> Fallible {
        self.repairs.under_way = !quarantine.is_empty();
        if quarantine.is_empty() || now < self.repairs.next_attempt {
            return Ok(());
        }
        self.repairs.next_attempt = now + PAUSE;
        // For each finding: whether a re-read is still to come, and whether something is beyond one.
        let mut findings: BTreeMap<u64, (bool, bool)> = BTreeMap::new();
        for spoiled in quarantine {
            let Some(table) = self.table_named(&spoiled.table) else {
                continue;
            };
            let readable = !spoiled.outbox && self.layout.tables[table].kind != TableKind::Keyless;
            let awaits_table = |finding: &u64| {
                spoiled.whole_table && !self.repairs.reread.contains(&(table, *finding))
            };
            let whole_table = spoiled.findings.iter().any(awaits_table);
            let awaited = readable && (whole_table || !spoiled.keys.is_empty());
            let has_attempts_left =
                |finding| self.repairs.attempts.get(finding) < Some(&MAX_ATTEMPTS);
            if awaited && spoiled.findings.iter().any(has_attempts_left) {
                let ids: BTreeSet<u32> = spoiled.keys.iter().filter_map(id_of).collect();
                let signal = Signal {
                    table,
                    ids: (!whole_table).then(|| ids.into_iter().collect()),
                    blocking: false,
                };
                self.source
                    .tell(Message::ToSource(SourceRequest::Signal(signal)), outbox);
                self.repairs.asked.extend(
                    spoiled
                        .findings
                        .iter()
                        .filter(|_| whole_table)
                        .map(|finding| (table, *finding)),
                );
            }
            for finding in &spoiled.findings {
                let (waits, beyond_repair) = findings.entry(*finding).or_default();
                *waits |= awaited;
                *beyond_repair |= !readable || !spoiled.lost_deletes.is_empty();
            }
        }
        for (finding, (waits, beyond_repair)) in findings {
            let attempts = self.repairs.attempts.entry(finding).or_default();
            *attempts += 1;
            if !waits || *attempts > MAX_ATTEMPTS {
                let resolution = if waits || beyond_repair {
                    Resolution::Acknowledged
                } else {
                    Resolution::Repaired
                };
                self.hand(
                    now,
                    Evidence::Resolve {
                        finding,
                        resolution,
                        note: "settled by the simulated operator".into(),
                    },
                )?;
            }
        }
        Ok(())
    }
}
