//! Rule 1: no proof covers a change that was lost or reordered.

use std::collections::BTreeMap;
use std::time::Duration;

use gapless_core::{Finding, Op, Position, Progress, Verdict};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Held, Trial, breach};
use crate::Stretch;
use crate::oracle::findings::stands;
use crate::oracle::history::{Damage, Duty};

impl Trial<'_> {
    pub(super) fn proofs_hold(&self) -> Held {
        let mut announced = self.claims.findings.iter().peekable();
        let mut standing = BTreeMap::new();
        let mut examined_through = Position::START;
        for (at, progress) in &self.claims.progress {
            while let Some((_, finding)) = announced.next_if(|(made_at, _)| made_at <= at) {
                standing.insert(finding.id, finding);
            }
            let findings: Vec<&Finding> = standing
                .values()
                .copied()
                .filter(|finding| stands(finding))
                .collect();
            self.proof_holds(*at, progress, &findings)?;
            let (Some(from), Some(to)) = (progress.proven_from, progress.checked_through) else {
                continue;
            };
            for index in self.history.changes_in(Stretch {
                from: from.max(examined_through),
                to,
            }) {
                let change = &self.history.changes[index];
                let early = change.duty == Duty::Owed
                    && change.sent_at.is_some_and(|sent_at| sent_at > *at);
                if early
                    && !findings
                        .iter()
                        .any(|finding| self.directory.covers(finding, index))
                {
                    let expected = format!(
                        "no proof over {} before it reached Kafka",
                        self.history.describe(index)
                    );
                    return breach(expected, format!("checked through {} at {at:?}", to.0));
                }
            }
            examined_through = to;
        }
        Ok(())
    }

    fn proof_holds(&self, at: Duration, progress: &Progress, findings: &[&Finding]) -> Held {
        let Some(from) = progress.proven_from else {
            return Ok(());
        };
        for damage in self.damage.iter().filter(|damage| damage.visible_at <= at) {
            let commit = |index: usize| self.history.changes[index].commit;
            let within = |to: Option<Position>| {
                to.is_some_and(|to| {
                    [damage.change, damage.partner]
                        .iter()
                        .all(|index| Stretch { from, to }.holds(commit(*index)))
                })
            };
            let covered = || findings.iter().any(|finding| self.covers(finding, damage));
            let claim = if within(progress.proven_through) {
                "proven"
            } else if within(progress.checked_through) && !covered() {
                "checked with no finding"
            } else {
                continue;
            };
            let when = at.min(self.claims.ended_at);
            return breach(
                format!("no proof, as {}", self.describe(damage)),
                format!("{claim} at {when:?}"),
            );
        }
        Ok(())
    }

    pub(super) fn conclusion_holds(&self) -> Held {
        let conclusion = &self.claims.conclusion;
        let lost_rows: u64 = self.history.lost_rows.iter().sum();
        let expected = |what: String| format!("not `complete`, as {what}");
        if conclusion.verdict == Verdict::Complete {
            if let Some(damage) = self.damage.first() {
                return breach(expected(self.describe(damage)), "complete");
            } else if lost_rows > 0 {
                return breach(
                    expected(format!("{lost_rows} snapshot rows were lost")),
                    "complete",
                );
            }
        }
        let findings: Vec<&Finding> = conclusion
            .findings
            .iter()
            .filter(|finding| stands(finding))
            .collect();
        if let Some(gate) = self
            .claims
            .gate
            .filter(|gate| gate.verdict == Verdict::Complete)
        {
            let in_range = |damage: &&Damage| {
                damage.visible_at <= gate.decided_at
                    && self.history.changes[damage.change].commit <= gate.through
            };
            if let Some(damage) = self
                .damage
                .iter()
                .filter(in_range)
                .find(|damage| !findings.iter().any(|finding| self.covers(finding, damage)))
            {
                return breach(expected(self.describe(damage)), "the gate passed");
            }
        }
        self.proof_holds(Duration::MAX, &conclusion.progress, &findings)
    }

    /// A change counts as repaired only if a record shows its row as new as that, or newer.
    pub(super) fn repairs_hold(&self) -> Held {
        let mut repaired = self
            .final_gaps()
            .flat_map(|finding| &finding.missing)
            .filter(|named| named.repaired)
            .peekable();
        if repaired.peek().is_none() {
            return Ok(());
        }
        let mut newest: FxHashMap<(usize, u32), Option<usize>> = FxHashMap::default();
        for row in self
            .history
            .truth
            .deliveries
            .iter()
            .filter_map(|delivery| delivery.row)
        {
            let shown = newest.entry((row.table, row.id)).or_default();
            *shown = self.history.change_of(row).max(*shown);
        }
        let mut taken = FxHashSet::default();
        for named in repaired {
            let Some(index) = self.directory.take(named, &mut taken, |index| {
                self.history.changes[index].is_lost()
            }) else {
                continue;
            };
            let row = self.history.changes[index].row;
            let truncated_later = self.history.changes[index..]
                .iter()
                .any(|later| later.row.op == Op::Truncate && later.row.table == row.table);
            // A row that the topic never held, and that the source has deleted, needs no record.
            let absent_in_both = || {
                !self
                    .history
                    .rows_at(row.table, Position::END)
                    .contains_key(&row.id)
                    && !newest.contains_key(&(row.table, row.id))
            };
            if named.key.is_some()
                && newest.get(&(row.table, row.id)).copied().flatten() < Some(index)
                && !truncated_later
                && !absent_in_both()
            {
                return breach(
                    format!("{} stays unrepaired", self.history.describe(index)),
                    "marked as repaired",
                );
            }
        }
        Ok(())
    }
}
