//! The four rules of a right verdict. Each check stops at the first breach.

mod alarms;
mod decisions;
mod durability;
mod proofs;

use gapless_core::Finding;
use rustc_hash::FxHashSet;

use super::blind::Blind;
use super::findings::{Directory, is_gap};
use super::history::{Damage, History};
use super::order::Disorder;
use super::{Rule, Violation};
use crate::{Claims, Scenario};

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
            .filter(|finding| {
                finding.kind == gapless_core::FindingKind::MissingSnapshotRows
                    || finding.to <= self.history.base
            })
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
}
