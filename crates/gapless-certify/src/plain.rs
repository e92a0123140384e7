//! The stream tier's duty: the losses that the records show so plainly that silence fails.
//!
//! A symptom counts only if the oracle confirms a loss behind it. Doubt always goes the validator's way.

use std::collections::{BTreeMap, BTreeSet};

use gapless_core::{Body, Change, Name, Op, Position, PreviousCommit, Record, Verdict};
use gapless_scenario::{Fate, HarmKind, Judgement, Rule, Violation};
use gapless_sim::Outcome;

/// The records that a validator was given, each once, in their partition's order.
#[derive(Default)]
pub struct Seen(BTreeMap<(Name, u32), BTreeMap<u64, Body>>);

impl Seen {
    pub fn note(&mut self, record: Record) {
        let partition = self
            .0
            .entry((record.topic, record.partition.unwrap_or(0)))
            .or_default();
        partition.insert(record.offset.unwrap_or(0), record.body);
    }

    /// The breach, if the validator reported no gap although it had to.
    pub fn overlooked(&self, outcome: &Outcome) -> Option<Violation> {
        let (judgement, verdict) = (&outcome.judgement, outcome.claims.conclusion.verdict);
        if verdict == Verdict::Gap || !self.is_whole(outcome) {
            return None;
        }
        let symptom = self
            .short_count(judgement)
            .or_else(|| self.broken_chain(judgement))
            .or_else(|| self.disorder(judgement))?;
        Some(Violation {
            rule: Rule::Undecided,
            expected: format!("a gap, as {symptom}"),
            seen: format!("`{verdict}`"),
        })
    }

    /// Nothing is late, and nothing was removed from a topic or stripped of its position.
    fn is_whole(&self, outcome: &Outcome) -> bool {
        outcome.truth.healed_at.is_some()
            && outcome
                .truth
                .deliveries
                .iter()
                .all(|delivery| delivery.fate == Fate::Kept)
            && self
                .0
                .values()
                .all(|records| records.keys().copied().eq(0..records.len() as u64))
            && !self
                .bodies()
                .any(|body| matches!(body, Body::Routed(_) | Body::Unreadable(_)))
    }

    fn bodies(&self) -> impl Iterator<Item = &Body> {
        self.0.values().flat_map(BTreeMap::values)
    }

    /// Each END's transaction, commit and count.
    fn ends(&self) -> impl Iterator<Item = (u64, Position, u64)> {
        self.bodies().filter_map(|body| {
            let Body::Marker(marker) = body else {
                return None;
            };
            let count = marker.counts.as_ref()?.iter().map(|(_, rows)| rows).sum();
            Some((marker.transaction, marker.position?, count))
        })
    }

    fn short_count(&self, judgement: &Judgement) -> Option<String> {
        let mut arrived: BTreeMap<_, u64> = BTreeMap::new();
        for change in self.bodies().filter_map(streamed) {
            *arrived.entry(change.transaction).or_default() += 1;
        }
        // A restart can send a second END with a smaller count.
        let mut counted = BTreeMap::new();
        for (transaction, commit, count) in self.ends() {
            let least = counted.entry(commit).or_insert((transaction, count));
            least.1 = count.min(least.1);
        }
        lost_commits(judgement).find_map(|commit| {
            let (transaction, count) = *counted.get(&commit)?;
            let rows = arrived.get(&Some(transaction)).copied().unwrap_or(0);
            (rows < count).then(|| {
                format!("the END of transaction {transaction} counts {count}, and {rows} arrived")
            })
        })
    }

    fn broken_chain(&self, judgement: &Judgement) -> Option<String> {
        let (ended, commits): (BTreeSet<_>, BTreeSet<_>) = self
            .ends()
            .map(|(transaction, commit, _)| (Some(transaction), commit))
            .unzip();
        let changes = || self.bodies().filter_map(change);
        if self
            .bodies()
            .filter_map(streamed)
            .any(|change| !ended.contains(&change.transaction))
        {
            return None;
        }
        // After some restarts, `sequence[0]` is the LSN of a snapshot, or of a row in the same transaction.
        let rows: BTreeSet<_> = changes()
            .filter_map(|change| {
                Some((
                    change.position?,
                    change.transaction.filter(|_| change.op != Op::Read),
                ))
            })
            .collect();
        self.bodies().filter_map(streamed).find_map(|change| {
            let PreviousCommit::At(named) = change.previous_commit else {
                return None;
            };
            let last = *commits.range(..=named).next_back().filter(|_| {
                !rows.contains(&(named, None)) && !rows.contains(&(named, change.transaction))
            })?;
            lost_commits(judgement)
                .any(|commit| last < commit && commit <= named)
                .then(|| {
                    format!(
                        "a row's `sequence[0]` is {}, and the last END before that is at {}",
                        named.0, last.0
                    )
                })
        })
    }

    fn disorder(&self, judgement: &Judgement) -> Option<String> {
        let mut keys: BTreeMap<_, Vec<(u32, Position)>> = BTreeMap::new();
        for ((topic, partition), records) in &self.0 {
            for change in records.values().filter_map(streamed) {
                if let (Some(key), Some(lsn)) = (&change.key, change.position) {
                    keys.entry((topic, key.as_str()))
                        .or_default()
                        .push((*partition, lsn));
                }
            }
        }
        let happened = |kind| judgement.harms.iter().any(|harm| harm.kind == kind);
        let (moved, stale, overtaken) = (
            happened(HarmKind::Moved),
            happened(HarmKind::Stale),
            happened(HarmKind::OutOfOrder),
        );
        keys.iter().find_map(|((topic, key), records)| {
            let mut seen = BTreeSet::new();
            let symptom = if records
                .iter()
                .any(|(partition, _)| *partition != records[0].0)
            {
                moved.then_some("is in two partitions")
            } else if !records
                .iter()
                .filter(|record| seen.insert(*record))
                .is_sorted()
            {
                overtaken.then_some("has a change that first came after a later one")
            } else {
                (stale && records.last() < records.iter().max()).then_some("ends on an old record")
            };
            Some(format!("the key {key} of {topic} {}", symptom?))
        })
    }
}

fn change(body: &Body) -> Option<&Change> {
    match body {
        Body::Change(change) => Some(change),
        _ => None,
    }
}

fn streamed(body: &Body) -> Option<&Change> {
    change(body).filter(|change| change.op != Op::Read)
}

fn lost_commits(judgement: &Judgement) -> impl Iterator<Item = Position> {
    judgement
        .harms
        .iter()
        .filter(|harm| harm.kind == HarmKind::Lost)
        .map(|harm| harm.commit)
}
