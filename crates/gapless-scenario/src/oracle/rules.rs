//! The four rules of a right verdict. Each check stops at the first breach.

use std::collections::BTreeMap;
use std::time::Duration;

use gapless_core::{Finding, Op, Position, Progress, Resolution, Verdict};
use rustc_hash::{FxHashMap, FxHashSet};

use super::blind::Blind;
use super::findings::{Directory, describe, describe_named, is_gap, range, stands};
use super::history::{Damage, Duty, History};
use super::order::Disorder;
use super::{HarmKind, Rule, Violation};
use crate::{Claims, Fate, Scenario, Stretch};

/// What was expected, and what was seen.
type Held = Result<(), (String, String)>;

fn breach(expected: impl Into<String>, seen: impl Into<String>) -> Held {
    Err((expected.into(), seen.into()))
}

pub struct Trial<'a> {
    pub scenario: &'a Scenario,
    pub history: &'a History<'a>,
    pub claims: &'a Claims,
    /// In commit order.
    pub damage: Vec<Damage>,
    disorder: Disorder,
    blind: Blind,
    directory: Directory<'a>,
    /// The lost changes that the final report names.
    named: FxHashSet<usize>,
}

impl<'a> Trial<'a> {
    pub fn new(scenario: &'a Scenario, history: &'a History<'a>, claims: &'a Claims) -> Self {
        let mut disorder = Disorder::new(history);
        let mut damage: Vec<Damage> = history.losses().chain(disorder.damage.drain(..)).collect();
        damage.sort_by_key(|damage| damage.change);
        let findings = &claims.conclusion.findings;
        let directory =
            Directory::new(history, !claims.findings.is_empty() || !findings.is_empty());
        let mut named = FxHashSet::default();
        for missing in findings
            .iter()
            .filter(|finding| is_gap(finding))
            .flat_map(|finding| &finding.missing)
        {
            directory.take(missing, &mut named, |index| {
                history.changes[index].is_lost()
            });
        }
        Self {
            scenario,
            history,
            claims,
            damage,
            disorder,
            blind: Blind::new(history),
            directory,
            named,
        }
    }

    pub fn final_gaps(&self) -> impl Iterator<Item = &'a Finding> + use<'a> {
        self.claims
            .conclusion
            .findings
            .iter()
            .filter(|finding| is_gap(finding))
    }

    fn rows_named(&self, table: usize) -> u64 {
        self.final_gaps()
            .filter_map(|finding| finding.missing_rows.get(&self.history.tables[table].name))
            .sum()
    }

    pub fn rightly_named(&self) -> u64 {
        let rows = self
            .history
            .lost_rows
            .iter()
            .enumerate()
            .map(|(table, lost)| self.rows_named(table).min(*lost));
        self.named.len() as u64 + rows.sum::<u64>()
    }

    pub fn violations(&self) -> Vec<Violation> {
        let decidable =
            self.scenario.validator.source_log && self.history.truth.healed_at.is_some();
        let checks = [
            (
                Rule::FalseComplete,
                self.proofs_hold()
                    .and_then(|()| self.conclusion_holds())
                    .and_then(|()| self.repairs_hold()),
            ),
            (Rule::FalseGap, self.alarms_are_fair()),
            (
                Rule::Undecided,
                if decidable {
                    self.names_exactly().and_then(|()| self.decides())
                } else {
                    Ok(())
                },
            ),
            (Rule::Forgetful, self.findings_last()),
        ];
        let violation = |(rule, held): (Rule, Held)| {
            held.err().map(|(expected, seen)| Violation {
                rule,
                expected,
                seen,
            })
        };
        checks.into_iter().filter_map(violation).collect()
    }

    fn describe(&self, damage: &Damage) -> String {
        format!("{} {}", self.history.describe(damage.change), damage.kind)
    }

    fn covers(&self, finding: &Finding, damage: &Damage) -> bool {
        self.directory.covers(finding, damage.change)
            || self.directory.covers(finding, damage.partner)
    }

    // Rule 1.

    fn proofs_hold(&self) -> Held {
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

    fn conclusion_holds(&self) -> Held {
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
    fn repairs_hold(&self) -> Held {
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

    // Rule 2.

    fn alarms_are_fair(&self) -> Held {
        let announced = self
            .claims
            .findings
            .iter()
            .map(|(at, finding)| (*at, finding));
        let concluded = self
            .final_gaps()
            .map(|finding| (self.claims.ended_at, finding));
        for (at, finding) in announced
            .chain(concluded)
            .filter(|(_, finding)| is_gap(finding))
        {
            self.alarm_is_fair(at, finding)?;
        }
        let harmless = self.damage.is_empty()
            && self.history.truth.skips.is_empty()
            && self.history.lost_rows.iter().all(|rows| *rows == 0);
        if self.claims.conclusion.verdict == Verdict::Gap
            && self.final_gaps().next().is_none()
            && harmless
        {
            return breach(
                "no gap, as nothing was lost, reordered or skipped",
                "the verdict `gap`, with no finding",
            );
        }
        Ok(())
    }

    /// Whether, as of `at`, the connector had passed the change or Kafka had discarded it.
    fn fairly_missing(&self, index: usize, at: Duration) -> bool {
        let change = &self.history.changes[index];
        let skipped = || {
            self.history
                .truth
                .skips
                .iter()
                .any(|skip| skip.holds(change.commit))
        };
        let unread = change.read_at.is_none_or(|read_at| read_at > at);
        change.duty != Duty::NotOwed
            && (!change.arrived || change.discarded || (unread && skipped()))
    }

    fn rows_fairly_missing(&self, table: usize) -> bool {
        let truth = self.history.truth;
        let discarded = truth.deliveries.iter().any(|delivery| {
            matches!(delivery.fate, Fate::Truncated { .. })
                && delivery
                    .row
                    .is_some_and(|row| row.op == Op::Read && row.table == table)
        });
        discarded || self.history.absent_rows[table] > 0
    }

    fn alarm_is_fair(&self, at: Duration, finding: &Finding) -> Held {
        let seen = || format!("{} at {at:?}", describe(finding));
        let suspect = |index: usize| self.disorder.suspects.contains(&index);
        let of_table = |name| {
            self.history
                .tables
                .iter()
                .position(|table| table.name == name)
        };
        let mut taken = FxHashSet::default();
        for named in &finding.missing {
            if self
                .directory
                .take(named, &mut taken, |index| self.fairly_missing(index, at))
                .is_none()
            {
                return breach(format!("{} is not missing", describe_named(named)), seen());
            }
        }
        for named in &finding.reordered {
            let moved = of_table(named.table.clone())
                .is_some_and(|table| self.disorder.suspect_tables.contains(&table));
            if !(self.directory.any_of_key(named, suspect) || (moved && named.op == Op::Read)) {
                return breach(format!("{} is in order", describe_named(named)), seen());
            }
        }
        for (name, _) in finding.missing_rows.iter().filter(|(_, rows)| **rows > 0) {
            let in_table = |index: usize| {
                Some(self.history.changes[index].row.table) == of_table(name.clone())
            };
            let counted = || {
                self.history
                    .changes_in(range(finding))
                    .any(|index| in_table(index) && self.fairly_missing(index, at))
            };
            if !of_table(name.clone()).is_some_and(|table| self.rows_fairly_missing(table))
                && !counted()
            {
                return breach(format!("no row of {name} is missing"), seen());
            }
        }
        let range = range(finding);
        let near = |index: &usize| self.history.changes[*index].span.touches(range);
        let justified = finding.missing_count() > 0
            || !finding.reordered.is_empty()
            || self
                .history
                .truth
                .skips
                .iter()
                .any(|skip| skip.touches(range))
            || (0..self.history.changes.len())
                .filter(near)
                .any(|index| suspect(index) || self.fairly_missing(index, at))
            || !self.disorder.suspect_tables.is_empty()
            || (0..self.history.tables.len()).any(|table| self.rows_fairly_missing(table));
        if justified {
            Ok(())
        } else {
            breach(
                "no gap, as nothing there was lost, reordered or skipped",
                seen(),
            )
        }
    }

    // Rule 3.

    fn names_exactly(&self) -> Held {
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
            let reread = named == self.history.absent_rows[table];
            if named != *lost && !self.blind.snapshot && !reread {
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

    fn decides(&self) -> Held {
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
                change.duty == Duty::Owed && !self.blind.hides(change.commit)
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

    // Rule 4.

    fn findings_last(&self) -> Held {
        let mut latest: BTreeMap<u64, &Finding> = BTreeMap::new();
        for (at, finding) in &self.claims.findings {
            let renumbered = |earlier: &&Finding| {
                stands(earlier)
                    && earlier.kind == finding.kind
                    && range(earlier) == range(finding)
                    && **earlier
                        == Finding {
                            id: earlier.id,
                            ..finding.clone()
                        }
            };
            if latest.values().any(renumbered) {
                return breach(
                    "each finding is announced once",
                    format!("{} again at {at:?}", describe(finding)),
                );
            }
            latest.insert(finding.id, finding);
        }
        for announced in latest
            .values()
            .filter(|finding| finding.resolution != Some(Resolution::Withdrawn))
        {
            if !self
                .claims
                .conclusion
                .findings
                .iter()
                .any(|finding| finding.id == announced.id)
            {
                return breach(
                    format!("the final report holds {}", describe(announced)),
                    "it is gone",
                );
            }
        }
        Ok(())
    }
}
