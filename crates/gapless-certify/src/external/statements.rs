//! What a validator in another process has said so far.

use std::collections::BTreeMap;

use gapless_core::{Finding, Resolution, Verdict};
use gapless_scenario::Conclusion;
use gapless_sim::Status;
use serde_json::Value;

use super::conversation::{Mistake, mistake};
use crate::protocol::{Claim, Reply};

const MAX_FINDINGS: usize = 50_000;

#[derive(Default)]
pub struct Statements {
    /// It is crashed and restored, so the harness must not remember its findings for it.
    keeps_own_findings: bool,
    /// Whether its findings have ids, once one has shown that.
    gives_ids: Option<bool>,
    /// The ids that the harness gave, by the finding's text.
    given_ids: BTreeMap<String, u64>,
    findings: BTreeMap<u64, Finding>,
    undecided: Vec<Finding>,
    heard: usize,
    ending: bool,
    status: Status,
    pub state: Option<Value>,
    pub verdict: Option<Verdict>,
}

impl Statements {
    pub fn new(keeps_own_findings: bool) -> Self {
        Self {
            keeps_own_findings,
            gives_ids: keeps_own_findings.then_some(true),
            ..Self::default()
        }
    }

    pub fn hear(&mut self, reply: Reply) -> Result<(), Mistake> {
        match reply {
            Reply::Finding(claim) => return self.hear_finding(*claim),
            Reply::Progress(reach) => self.status.progress = reach.into(),
            Reply::Warnings(warnings) => self.status.warnings = warnings,
            Reply::Quarantine(quarantine) => self.status.quarantine = quarantine,
            Reply::State(state) => self.state = Some(state),
            Reply::Verdict(verdict) => self.verdict = Some(verdict),
            Reply::Hello(_) | Reply::Answer(_) => {
                return mistake(
                    "said `hello` out of turn",
                    "say it before the first answer, and never again",
                );
            }
        }
        Ok(())
    }

    fn hear_finding(&mut self, claim: Claim) -> Result<(), Mistake> {
        let own_id = claim.id;
        let mut finding = claim.into_finding(own_id.unwrap_or(0));
        self.heard += 1;
        if self.heard > MAX_FINDINGS {
            let help = "write a finding when it is new or has changed, not with every answer";
            return mistake(
                format!("flooded its output: over {MAX_FINDINGS} findings in one run"),
                help,
            );
        } else if finding.verdict == Verdict::Complete {
            return mistake(
                "wrote a finding whose verdict is `complete`",
                "a finding is `gap` or `unproven`; claim a proof with `progress`, or with `verdict` after `end`",
            );
        } else if finding.from > finding.to {
            return mistake(
                "wrote a finding whose range runs backwards",
                "`from` must not be greater than `to`",
            );
        } else if self.ending
            && finding.id == 0
            && (own_id.is_some() || self.gives_ids == Some(true))
        {
            self.undecided.push(finding);
            return Ok(());
        } else if own_id == Some(0)
            || *self.gives_ids.get_or_insert(own_id.is_some()) != own_id.is_some()
        {
            let help = "number all findings from 1, or none; a validator that offers `checkpoints` must number them";
            return mistake("wrote a finding without a usable `id`", help);
        }
        if own_id.is_none() {
            let next = self.given_ids.len() as u64 + 1;
            finding.id = *self.given_ids.entry(format!("{finding:?}")).or_insert(next);
        }
        let earlier = self.findings.insert(finding.id, finding.clone());
        if self.keeps_own_findings || earlier.as_ref() != Some(&finding) {
            self.status.findings.push(finding);
        }
        Ok(())
    }

    /// Findings are handed on once. The rest stands until it is replaced.
    pub fn take_status(&mut self) -> Status {
        let findings = std::mem::take(&mut self.status.findings);
        Status {
            findings,
            ..self.status.clone()
        }
    }

    pub fn begin_ending(&mut self) {
        (self.ending, self.verdict) = (true, None);
        if self.keeps_own_findings {
            self.findings.clear();
        }
    }

    pub fn conclusion(&self) -> Conclusion {
        let findings: Vec<_> = self
            .findings
            .values()
            .chain(&self.undecided)
            .cloned()
            .collect();
        let standing = findings
            .iter()
            .filter(|finding| finding.resolution != Some(Resolution::Withdrawn));
        let implied = standing
            .map(|finding| finding.verdict)
            .fold(Verdict::Unproven, Verdict::max);
        Conclusion {
            verdict: self.verdict.unwrap_or(implied),
            progress: self.status.progress,
            findings,
        }
    }
}
