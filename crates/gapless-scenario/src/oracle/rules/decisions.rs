//! Rule 3: with the source log and a healed pipeline, decide in time and name exactly what is missing.

use std::time::Duration;

use gapless_core::Verdict;
use rustc_hash::FxHashSet;

use super::{Held, Trial, breach};
use crate::HarmKind;
use crate::oracle::findings::{describe, describe_named, is_gap, range, stands};
use crate::oracle::history::Duty;

impl Trial<'_> {
    pub(super) fn names_exactly(&self) -> Held {
        let verdict = self.claims.conclusion.verdict;
        for damage in &self.damage {
            let hidden = [damage.change, damage.partner]
                .iter()
                .any(|index| self.blind.hides(self.history.changes[*index].commit));
            let reported = match damage.kind {
                HarmKind::Lost => self.named.contains(&damage.change),
                _ => self
                    .final_gaps()
                    .any(|finding| self.covers(finding, damage)),
            };
            if !reported && !hidden {
                return breach(
                    format!("a gap that says {}", self.describe(damage)),
                    format!("`{verdict}`, without it"),
                );
            }
        }
        let mut taken = FxHashSet::default();
        for named in self.final_gaps().flat_map(|finding| &finding.missing) {
            let absent = |index: usize| {
                !self.history.changes[index].arrived
                    || self.blind.hides(self.history.changes[index].commit)
            };
            if self.directory.take(named, &mut taken, absent).is_none() {
                return breach(
                    "only lost changes are named, each once",
                    format!("{} is named", describe_named(named)),
                );
            }
        }
        for (table, lost) in self.history.lost_rows.iter().enumerate() {
            let named = self.rows_named(table);
            let is_fair = self
                .history
                .fair_absences(table)
                .any(|absent| absent == named);
            if named != *lost && !self.blind.snapshot && !is_fair {
                let name = &self.history.tables[table].name;
                return breach(
                    format!("{lost} snapshot rows of {name} are missing"),
                    format!("{named} are"),
                );
            }
        }
        self.names_in_time()
    }

    fn names_in_time(&self) -> Held {
        let truth = self.history.truth;
        // Unless a whole snapshot has come, only a streamed change shows for certain that none is still to be taken.
        let is_whole = self
            .history
            .initial
            .is_none_or(|initial| self.history.ended_at(initial).is_some())
            && self.history.absent_rows.iter().all(|rows| *rows == 0);
        let first_read = self
            .history
            .changes
            .iter()
            .filter_map(|change| change.read_at)
            .min();
        let past_snapshot_at = if is_whole {
            Duration::ZERO
        } else {
            first_read.unwrap_or(Duration::MAX)
        };
        for damage in self
            .damage
            .iter()
            .filter(|damage| self.named.contains(&damage.change))
        {
            let commit = self.history.changes[damage.change].commit;
            let settled = truth
                .settled
                .iter()
                .find(|(at, position)| *position >= commit && Some(*at) >= truth.healed_at);
            let Some((settled_at, _)) = settled.filter(|_| !self.blind.hides(commit)) else {
                continue;
            };
            let due = damage
                .visible_at
                .max(*settled_at)
                .max(past_snapshot_at)
                .saturating_add(self.scenario.validator.deadline);
            let mut in_time = self.claims.findings.iter().take_while(|(at, _)| *at <= due);
            if due < self.claims.ended_at
                && !in_time.any(|(_, finding)| is_gap(finding) && self.covers(finding, damage))
            {
                return breach(
                    format!("by {due:?}, a gap that says {}", self.describe(damage)),
                    "it came later",
                );
            }
        }
        Ok(())
    }

    pub(super) fn decides(&self) -> Held {
        let conclusion = &self.claims.conclusion;
        let doubtful = self
            .history
            .changes
            .iter()
            .any(|change| change.duty == Duty::Doubtful && !change.arrived);
        for finding in conclusion
            .findings
            .iter()
            .filter(|finding| stands(finding) && finding.verdict == Verdict::Unproven)
        {
            let decidable = |index: &usize| {
                let change = &self.history.changes[*index];
                (finding.tables.is_empty()
                    || finding
                        .tables
                        .contains(&self.history.tables[change.row.table].name))
                    && change.duty == Duty::Owed
                    && !self.blind.hides(change.commit)
                    && !self.named.contains(index)
            };
            if let Some(index) = self.history.changes_in(range(finding)).find(decidable) {
                return breach(
                    format!("a decision on {}", self.history.describe(index)),
                    describe(finding),
                );
            } else if !self.blind.touches(range(finding)) && !doubtful {
                return breach(
                    "a decision, as no evidence is gone there",
                    describe(finding),
                );
            }
        }
        let has_input = !self.history.truth.deliveries.is_empty();
        if conclusion.verdict == Verdict::Unproven
            && self.blind.stretches.is_empty()
            && !doubtful
            && has_input
        {
            return breach("a decision, as no evidence is gone", "unproven");
        }
        for finding in self
            .final_gaps()
            .filter(|finding| finding.missing_count() == 0 && finding.reordered.is_empty())
        {
            let touched = |index: usize| {
                self.disorder.suspects.contains(&index) || self.fairly_missing(index, Duration::MAX)
            };
            let shown_empty =
                !self.blind.touches(range(finding)) && self.disorder.suspect_tables.is_empty();
            if shown_empty && !self.history.changes_in(range(finding)).any(touched) {
                return breach(
                    "no gap where the source log shows that nothing was missed",
                    describe(finding),
                );
            }
        }
        Ok(())
    }
}
