//! The validator's host. It does what `watch` does: reads Kafka and the source, checkpoints, and then announces.

mod intake;
mod repair;

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use gapless_core::{
    Evidence, Finding, Name, Position, Progress, SlotReading, SourceLine, Verdict, Warning,
};
use gapless_debezium::RawRecord;
use gapless_scenario::{Claims, FaultKind, Gate, Stretch};

use crate::kafka::{BrokerReply, BrokerRequest, Cursor, Place};
use crate::layout::Layout;
use crate::network::{Connection, Host, Letter, Message, Node, Outbox};
use crate::postgres::{SourceReply, SourceRequest};
use crate::subject::{Status, Subject, SubjectError, connector_config};
use crate::trace::{Entry, Trace};

const ROUND: Duration = Duration::from_millis(500);

type Fallible = Result<(), SubjectError>;

/// What a checkpoint holds beside the subject's own state.
#[derive(Clone, Default)]
struct Durable {
    cursors: Rc<Vec<Vec<Cursor>>>,
    /// How far the witness has read. None while it has no slot.
    witness: Option<Position>,
    spool: VecDeque<SourceLine>,
    witnessed: Vec<Stretch>,
    unpublished: Vec<Name>,
    source_lines: usize,
}

/// What the validator has taken in, for the oracle. It counts only once a checkpoint holds it.
#[derive(Default)]
struct Intake {
    deliveries: Vec<usize>,
    /// Each partition whose truncation it was told of, with the epochs that this covers.
    truncations: Vec<(Place, std::ops::RangeInclusive<usize>)>,
    /// Every partition was read to its end after the connector had committed this position.
    settled: Option<Position>,
}

#[derive(Default)]
pub struct Log {
    pub read: Vec<(usize, Duration)>,
    pub truncations: Vec<(Place, std::ops::RangeInclusive<usize>, Duration)>,
    pub settled: Vec<(Duration, Position)>,
    pub source_lines: Option<Vec<SourceLine>>,
    progress: Vec<(Duration, Progress)>,
    findings: Vec<(Duration, Finding)>,
    warnings: Vec<(Duration, Warning)>,
    gate: Option<Gate>,
}

pub struct Watcher {
    layout: Rc<Layout>,
    subject: Box<dyn Subject>,
    source: Connection,
    broker: Connection,
    state: Durable,
    saved: Durable,
    intake: Intake,
    next_round: Duration,
    /// When the round's records came.
    fetched_at: Option<Duration>,
    /// Slots as they were read before the fetch in flight, and since.
    slots_before_fetch: Vec<SlotReading>,
    slots: Vec<SlotReading>,
    barrier: Option<intake::Barrier>,
    standing_warnings: Vec<Warning>,
    repairs: repair::Repairs,
    gate_through: Option<Position>,
    up: bool,
    pub dies_in_checkpoint: bool,
    /// All that Kafka held at this time has been read.
    pub caught_up_with: Duration,
    pub failure: Option<SubjectError>,
    pub trace: Trace,
    pub log: Log,
}

impl Watcher {
    pub fn new(
        layout: Rc<Layout>,
        subject: Box<dyn Subject>,
        start: Option<SourceLine>,
        keeps: bool,
    ) -> Result<Self, SubjectError> {
        let mut watcher = Self {
            subject,
            source: Connection::to(Host::Postgres),
            broker: Connection::to(Host::Kafka),
            state: Durable {
                cursors: Rc::new(vec![Vec::new(); layout.topics.len()]),
                ..Durable::default()
            },
            saved: Durable::default(),
            intake: Intake::default(),
            next_round: Duration::ZERO,
            fetched_at: None,
            slots_before_fetch: Vec::new(),
            slots: Vec::new(),
            barrier: None,
            standing_warnings: Vec::new(),
            repairs: repair::Repairs::default(),
            gate_through: None,
            up: true,
            dies_in_checkpoint: false,
            caught_up_with: Duration::ZERO,
            failure: None,
            trace: Trace::new(keeps),
            log: Log {
                source_lines: keeps.then(Vec::new),
                ..Log::default()
            },
            layout,
        };
        let settings = connector_config(&watcher.layout.scenario)?.settings();
        watcher.hand(Duration::ZERO, Evidence::Config(settings))?;
        watcher.take_lines(Duration::ZERO, start.into_iter().collect())?;
        watcher.hand(Duration::ZERO, Evidence::Committed(None))?;
        watcher.checkpoint(Duration::ZERO)?;
        Ok(watcher)
    }

    pub fn kill(&mut self) {
        self.up = false;
    }

    pub fn restart(&mut self, now: Duration) {
        self.up = true;
        self.source.close();
        self.broker.close();
        (self.state, self.intake, self.barrier, self.fetched_at) =
            (self.saved.clone(), Intake::default(), None, None);
        self.slots.clear();
        self.log
            .source_lines
            .iter_mut()
            .for_each(|lines| lines.truncate(self.saved.source_lines));
        self.trace.note(now, Entry::Restore(()));
        let restored = self.subject.restore();
        self.note_failure(restored);
    }

    /// Whether it has read the source up to here, and has no repair under way.
    pub fn is_idle_at(&self, wal: Position) -> bool {
        (!self.layout.scenario.validator.source_log || self.state.witness >= Some(wal))
            && !self.repairs.under_way
    }

    pub fn finish(&mut self, now: Duration) -> Result<(Claims, Vec<Stretch>), SubjectError> {
        while let Some(line) = self.state.spool.pop_front() {
            self.hand(now, Evidence::Source(line))?;
        }
        self.close_round(now, &mut Outbox::new())?;
        let conclusion = self.subject.finish()?;
        self.trace.mix_serialised(&(
            conclusion.verdict,
            conclusion.progress,
            &conclusion.findings,
        ));
        let undecided = self.gate_through.map(|through| Gate {
            through,
            decided_at: now,
            verdict: Verdict::Unproven,
        });
        let claims = Claims {
            progress: std::mem::take(&mut self.log.progress),
            findings: std::mem::take(&mut self.log.findings),
            warnings: std::mem::take(&mut self.log.warnings),
            gate: self.log.gate.or(undecided),
            ended_at: now,
            conclusion,
        };
        Ok((claims, self.state.witnessed.clone()))
    }

    fn note_failure(&mut self, result: Fallible) {
        self.failure = self.failure.take().or(result.err());
    }

    fn hand(&mut self, now: Duration, evidence: Evidence<RawRecord>) -> Fallible {
        self.trace.evidence(now, &evidence);
        self.subject.handle(evidence)
    }

    fn checkpoint(&mut self, now: Duration) -> Fallible {
        if self.layout.scenario.has_fault(FaultKind::ValidatorCrash) {
            self.subject.checkpoint()?;
            self.saved = self.state.clone();
        }
        self.saved.witness = self.state.witness;
        self.log.read.extend(
            self.intake
                .deliveries
                .drain(..)
                .map(|delivery| (delivery, now)),
        );
        self.log.truncations.extend(
            self.intake
                .truncations
                .drain(..)
                .map(|(place, epochs)| (place, epochs, now)),
        );
        self.log
            .settled
            .extend(self.intake.settled.take().map(|position| (now, position)));
        Ok(())
    }

    fn close_round(&mut self, now: Duration, outbox: &mut Outbox) -> Fallible {
        self.unspool(now)?;
        self.hand(now, Evidence::Time(now.as_millis() as u64))?;
        let Status {
            findings,
            progress,
            warnings,
            quarantine,
        } = self.subject.poll()?;
        if std::mem::take(&mut self.dies_in_checkpoint) {
            self.kill();
            return Ok(());
        }
        self.checkpoint(now)?;
        for finding in findings {
            self.trace.note(now, Entry::Finding(finding.clone()));
            self.log.findings.push((now, finding));
        }
        if self
            .log
            .progress
            .last()
            .is_none_or(|(_, last)| *last != progress)
        {
            self.trace.mix_serialised(&progress);
            self.log.progress.push((now, progress));
        }
        let is_new = |warning: &&Warning| {
            self.standing_warnings
                .iter()
                .all(|standing| standing.kind != warning.kind)
        };
        self.log.warnings.extend(
            warnings
                .iter()
                .filter(is_new)
                .map(|warning| (now, warning.clone())),
        );
        self.standing_warnings = warnings;
        self.consult_gate(now, progress);
        if self.layout.scenario.validator.repair {
            self.repair(now, &quarantine, outbox)
        } else {
            Ok(())
        }
    }

    /// With repair on, a gate that does not pass is asked again, as an operator would.
    fn consult_gate(&mut self, now: Duration, progress: Progress) {
        let asks = self.log.gate.is_none_or(|gate| {
            gate.verdict != Verdict::Complete && self.layout.scenario.validator.repair
        });
        if let Some(through) = self
            .gate_through
            .filter(|through| asks && progress.checked_through >= Some(*through))
            && let Some(verdict) = self.subject.gate(through)
        {
            self.log.gate = Some(Gate {
                through,
                decided_at: now,
                verdict,
            });
        }
    }

    fn open_round(&mut self, now: Duration, outbox: &mut Outbox) {
        self.next_round = now + ROUND;
        if self.layout.scenario.validator.source_log && self.source.is_idle() {
            let request = SourceRequest::Witness {
                after: self.state.witness,
                confirm: self.saved.witness,
            };
            self.source.send(now, Message::ToSource(request), outbox);
        }
        if self.broker.is_idle() {
            self.slots_before_fetch = std::mem::take(&mut self.slots);
            self.broker.send(
                now,
                Message::ToBroker(BrokerRequest::Fetch(self.state.cursors.clone())),
                outbox,
            );
        }
    }
}

impl Node for Watcher {
    fn is_up(&self) -> bool {
        self.up
    }

    fn receive(&mut self, now: Duration, letter: Letter, _: &mut Outbox) {
        if self.failure.is_some()
            || (!self.source.accepts(&letter) && !self.broker.accepts(&letter))
        {
            return;
        }
        let taken = match letter.message {
            Message::FromSource(SourceReply::Witnessed {
                lines,
                slots,
                unpublished,
                wal,
            }) => {
                self.slots = slots;
                if self
                    .layout
                    .scenario
                    .validator
                    .gate_at
                    .is_some_and(|at| at <= now)
                {
                    self.gate_through.get_or_insert(wal);
                }
                self.take_publication(now, unpublished)
                    .and_then(|()| self.take_lines(now, lines))
            }
            Message::FromBroker(BrokerReply::Fetched {
                parts,
                stored_commit,
                topics,
            }) => {
                self.fetched_at.get_or_insert(now);
                self.take_records(now, &parts)
                    .and_then(|()| self.take_bounds(now, &parts, stored_commit, topics))
            }
            _ => Ok(()),
        };
        self.note_failure(taken);
    }

    fn tick(&mut self, now: Duration, outbox: &mut Outbox) {
        self.source.retry(now, outbox);
        self.broker.retry(now, outbox);
        let is_due = now >= self.next_round;
        // A round closes a tick after its records came, which leaves a crash something to undo.
        if self.failure.is_none()
            && self
                .fetched_at
                .map_or(is_due && !self.broker.is_idle(), |at| at < now)
        {
            self.fetched_at = None;
            let closed = self.close_round(now, outbox);
            self.note_failure(closed);
        }
        if is_due && self.up {
            self.open_round(now, outbox);
        }
    }
}
