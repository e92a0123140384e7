//! What happened in a run, as dated sentences.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use gapless_core::{Dialect, Verdict, count};
use gapless_scenario::{Harm, HarmKind};
use gapless_sim::Outcome;

use super::window::clock;

/// Harms further apart than this are told as separate events.
const HARM_PAUSE: Duration = Duration::from_secs(5);

pub struct Event {
    pub at: Duration,
    pub until: Duration,
    /// A class of the stylesheet.
    pub tone: &'static str,
    pub label: String,
    pub detail: String,
}

impl Event {
    fn moment(at: Duration, tone: &'static str, label: String, detail: String) -> Self {
        Self {
            at,
            until: at,
            tone,
            label,
            detail,
        }
    }
}

pub fn tone(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Complete => "complete",
        Verdict::Unproven => "unproven",
        Verdict::Gap => "gap",
    }
}

pub fn all(outcome: &Outcome) -> Vec<Event> {
    let mut events = faults(outcome);
    events.extend(harms(outcome));
    events.extend(announcements(outcome));
    events.sort_by_key(|event| event.at);
    events
}

pub fn outages(outcome: &Outcome) -> impl Iterator<Item = (Duration, Duration)> {
    outcome
        .outages
        .iter()
        .map(|outage| (outage.start, outage.end))
}

pub fn faults(outcome: &Outcome) -> Vec<Event> {
    let events = outcome.faults.iter().map(|fault| Event {
        at: fault.at,
        until: fault.until,
        tone: "fault",
        label: fault.kind.to_string(),
        detail: if fault.until > fault.at {
            format!("Lasts until {}.", clock(fault.until))
        } else {
            String::new()
        },
    });
    events.collect()
}

fn harms(outcome: &Outcome) -> impl Iterator<Item = Event> {
    let is_lost = |harm: &Harm| harm.kind == HarmKind::Lost;
    let together = move |earlier: &Harm, later: &Harm| {
        is_lost(earlier) == is_lost(later)
            && later.committed_at <= earlier.committed_at + HARM_PAUSE
    };
    outcome
        .judgement
        .harms
        .chunk_by(together)
        .map(move |harms| {
            let (first, last) = (&harms[0], &harms[harms.len() - 1]);
            let tables: BTreeSet<&str> = harms.iter().map(|harm| harm.table.as_str()).collect();
            let show = |harm: &Harm| Dialect::Postgres.show(harm.commit);
            let commits = if first.commit == last.commit {
                format!("the commit at {}", show(first))
            } else {
                format!("commits {} to {}", show(first), show(last))
            };
            Event {
                at: first.committed_at,
                until: last.committed_at,
                tone: "lost",
                label: format!(
                    "{} {}",
                    harms.len(),
                    if is_lost(first) {
                        "lost"
                    } else {
                        "out of order"
                    }
                ),
                detail: format!(
                    "Changes to {} in {commits}.",
                    Vec::from_iter(tables).join(", ")
                ),
            }
        })
}

/// Each warning, the gate, and each finding when it was first made and when it was resolved.
pub fn announcements(outcome: &Outcome) -> Vec<Event> {
    let claims = &outcome.claims;
    let latest: HashMap<_, _> = claims
        .findings
        .iter()
        .map(|(_, finding)| (finding.id, finding))
        .collect();
    let mut resolutions = HashMap::new();
    let mut events = Vec::new();
    let undecided = claims
        .conclusion
        .findings
        .iter()
        .filter(|finding| !latest.contains_key(&finding.id));
    let announced = claims.findings.iter().map(|(at, finding)| (*at, finding));
    for (at, finding) in announced.chain(undecided.map(|finding| (claims.ended_at, finding))) {
        let earlier = resolutions
            .insert(finding.id, finding.resolution)
            .filter(|_| finding.id > 0);
        if earlier.is_none() {
            let whole = latest.get(&finding.id).unwrap_or(&finding);
            let label = match whole.missing_count() {
                0 => format!("{}: {}", finding.verdict, finding.kind),
                missing => format!(
                    "{}: {} missing",
                    finding.verdict,
                    count(missing, "change", "changes")
                ),
            };
            events.push(Event::moment(
                at,
                tone(finding.verdict),
                label,
                whole.summary.clone(),
            ));
        }
        if let Some(resolution) = finding
            .resolution
            .filter(|_| earlier != Some(finding.resolution))
        {
            let detail = format!("Finding {} is {resolution}.", finding.id);
            events.push(Event::moment(
                at,
                "complete",
                resolution.to_string(),
                detail,
            ));
        }
    }
    for (at, warning) in &claims.warnings {
        events.push(Event::moment(
            *at,
            "warning",
            format!("warning: {}", warning.kind),
            warning.summary.clone(),
        ));
    }
    if let Some(gate) = claims.gate {
        let detail = format!(
            "The sign-off through {}.",
            Dialect::Postgres.show(gate.through)
        );
        events.push(Event::moment(
            gate.decided_at,
            tone(gate.verdict),
            format!("gate: {}", gate.verdict),
            detail,
        ));
    }
    events.sort_by_key(|event| event.at);
    events
}
