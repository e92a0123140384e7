//! Why a run of plain restarts and crashes lost data.

use std::collections::BTreeSet;

use gapless_core::Op;
use gapless_scenario::{Harm, HarmKind, Snapshot};
use serde::Serialize;

use crate::Outcome;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::IntoStaticStr)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum LossCause {
    MidCopy,
    SharedCommitLsn,
    MidKeyUpdate,
    SnapshotRestart,
    Other,
}

impl LossCause {
    pub fn explanation(self) -> &'static str {
        match self {
            Self::MidCopy => {
                "The offset lands among COPY rows that share an LSN, and the rest are skipped (dbz#1554)"
            }
            Self::SharedCommitLsn => {
                "A row sits at the stored commit LSN, and its transaction's rows so far are skipped (dbz#76)"
            }
            Self::MidKeyUpdate => {
                "The offset lands inside a key update, and its create is skipped (dbz#2549)"
            }
            Self::SnapshotRestart => {
                "A restart takes a new snapshot, which skips the changes since the last one"
            }
            Self::Other => "Changes are lost or reordered, and not by the resume rule",
        }
    }

    /// Tells each cause from the first change that a transaction lost.
    pub fn of(outcome: &Outcome) -> BTreeSet<Self> {
        let (truth, judgement) = (&outcome.truth, &outcome.judgement);
        let mut harms: Vec<_> = judgement.harms.iter().collect();
        harms.dedup_by_key(|harm| harm.commit);
        let cause = |harm: &Harm| {
            let index = truth
                .commits
                .partition_point(|commit| commit.lsn < harm.commit);
            let changes = &truth.commits[index].changes;
            let place = changes
                .iter()
                .position(|change| change.row == harm.row)
                .unwrap_or_default();
            let twin = changes[..place]
                .last()
                .filter(|before| before.lsn == changes[place].lsn);
            let resnapshot = |snapshot: &Snapshot| {
                snapshot.only_table.is_none() && snapshot.position >= harm.commit
            };
            let at_a_commit = |lsn| {
                truth.commits[..index]
                    .iter()
                    .any(|commit| Some(commit.lsn) == lsn)
            };

            match twin {
                _ if harm.kind != HarmKind::Lost => Self::Other,
                _ if truth.snapshots.iter().any(resnapshot) => Self::SnapshotRestart,
                _ if !outcome.cut_on_resume.contains(&harm.commit) => Self::Other,
                Some(twin) if twin.row.op == Op::Delete => Self::MidKeyUpdate,
                Some(_) => Self::MidCopy,
                None if changes.iter().any(|change| at_a_commit(change.lsn)) => {
                    Self::SharedCommitLsn
                }
                None => Self::Other,
            }
        };
        harms
            .into_iter()
            .map(cause)
            .chain((!judgement.lost_rows.is_empty()).then_some(Self::Other))
            .collect()
    }
}
