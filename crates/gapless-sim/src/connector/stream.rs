//! Debezium's streaming loop: replication messages in, records and offsets out.

use std::collections::VecDeque;
use std::time::Duration;

use gapless_core::{Op, Position, SnapshotMarker};
use gapless_debezium::encode::Event;
use gapless_scenario::{Stretch, Trigger};

use super::resume::{Frame, Part, Resume};
use super::snapshot::{SnapshotJob, Style};
use super::{Connector, Offset};
use crate::layout::EPOCH;
use crate::postgres::{Edit, Signal, Transaction};

/// What a running task holds in memory.
pub struct Task {
    pub offset: Offset,
    /// The offset that the task began with.
    pub resumed: Offset,
    pub start: Position,
    /// The last commit received.
    pub cursor: Position,
    pub frames: VecDeque<Frame>,
    pub resume: Resume,
    pub snapshot: Option<SnapshotJob>,
    pub signals: VecDeque<Signal>,
    /// The slot is confirmed only once the main loop has had a message.
    pub has_received: bool,
    pub next_heartbeat: Duration,
    /// The queue's total when the current transaction began.
    pub queued_at_begin: u64,
}

impl Task {
    pub fn new(offset: Offset, start: Position, resume: Resume) -> Self {
        Self {
            resumed: offset.clone(),
            offset,
            start,
            cursor: start,
            frames: VecDeque::new(),
            resume,
            snapshot: None,
            signals: VecDeque::new(),
            has_received: false,
            next_heartbeat: Duration::ZERO,
            queued_at_begin: 0,
        }
    }
}

impl Connector {
    pub(super) fn work(&mut self, now: Duration, task: &mut Task) {
        if let Some(job) = &mut task.snapshot {
            if !job.advance(now, &mut task.offset, &mut self.queue) {
                return;
            }
            if matches!(job.style, Style::Initial(_)) {
                self.heartbeat(now, task);
                task.offset.processed = Some(task.start);
            }
            task.snapshot = None;
        }
        if task
            .resume
            .search(&task.frames, self.layout.scenario.pipeline.debezium)
        {
            while let Some(frame) = task.frames.pop_front() {
                task.has_received = true;
                let dropped = task.resume.drops(&frame);
                match frame.part {
                    Part::Begin => self.begin(task, &frame.transaction),
                    Part::Change(index)
                        if dropped && task.resumed.covers(&frame.transaction, index) => {}
                    Part::Change(_) if dropped => {
                        self.cut_on_resume.insert(frame.transaction.commit_lsn);
                        self.pass_over(&frame.transaction);
                    }
                    Part::Change(index) => self.change(now, task, &frame.transaction, index),
                    Part::Commit => self.commit(now, task, &frame.transaction, dropped),
                }
            }
        }
        self.heartbeat(now, task);
    }

    fn heartbeat(&mut self, now: Duration, task: &mut Task) {
        let (Some(topic), Some(interval)) = (
            self.layout.heartbeat_topic,
            self.layout.behaviour.heartbeat_interval,
        ) else {
            return;
        };
        if now >= task.next_heartbeat {
            task.next_heartbeat = now + interval;
            let raw = self
                .queue
                .encoder
                .heartbeat((EPOCH + now).as_millis() as u64);
            self.queue.push(topic, raw, None, &task.offset);
            self.beat_is_due = self.layout.scenario.pipeline.heartbeat_table && !self.draining;
        }
    }

    /// Tells the oracle that rows were passed unsent, unless their transaction is known to be in Kafka.
    fn pass_over(&mut self, transaction: &Transaction) {
        let skip = Stretch {
            from: Position(transaction.commit_lsn.0 - 1),
            to: transaction.commit_lsn,
        };
        if Some(skip.to) > self.reached && self.skips.last() != Some(&skip) {
            self.skips.push(skip);
        }
    }

    fn marker(&mut self, offset: &Offset, transaction: &Transaction, ends: bool) {
        let Some(topic) = self.layout.transaction_topic else {
            return;
        };
        let named = self
            .layout
            .tables
            .iter()
            .zip(&offset.counts)
            .map(|(table, count)| (table.name.as_str(), *count));
        let counts: Option<Vec<_>> = ends.then(|| named.filter(|(_, count)| *count > 0).collect());
        let time = (EPOCH + transaction.committed_at).as_millis() as u64;
        let raw = self
            .queue
            .encoder
            .marker(transaction.xid, offset.lsn, counts.as_deref(), time);
        self.queue.push(topic, raw, None, offset);
    }

    fn begin(&mut self, task: &mut Task, transaction: &Transaction) {
        let offset = &mut task.offset;
        (offset.lsn, offset.after_row, offset.rows_at_lsn) = (transaction.first_lsn, false, 0);
        task.queued_at_begin = self.queue.total;
        // From 3.6.1, a transaction that a restart cut in two keeps its counts and gets no second BEGIN.
        if offset.transaction != Some(transaction.xid)
            || !self.layout.scenario.pipeline.debezium.at_least(3, 6, 1)
        {
            offset.transaction = Some(transaction.xid);
            offset.counts = self.layout.tables.iter().map(|_| 0).collect();
            self.marker(offset, transaction, false);
        }
    }

    fn change(&mut self, now: Duration, task: &mut Task, transaction: &Transaction, index: usize) {
        let (change, offset, before) = (
            transaction.changes[index],
            &mut task.offset,
            self.queue.total,
        );

        (offset.lsn, offset.processed) = (change.lsn, Some(change.lsn));
        (offset.after_row, offset.rows_at_lsn) = (true, transaction.place_at_lsn(index));
        if self.silent_skips > 0 {
            self.pass_over(transaction);
        }
        let layout = self.layout.clone();
        let skipped = layout
            .behaviour
            .skipped_operations
            .as_deref()
            .unwrap_or(&[Op::Truncate]);
        let sent = layout.tables[change.table].captured && self.silent_skips == 0;
        for row in change
            .rows(transaction.xid)
            .filter(|row| sent && !skipped.contains(&row.op))
        {
            offset.counts[row.table] += 1;
            let event = Event {
                op: row.op,
                id: row.id,
                value: row.version,
                snapshot: SnapshotMarker::False,
                previous_commit: offset.commit,
                lsn: change.lsn,
                xid: transaction.xid,
                orders: layout
                    .transaction_topic
                    .map(|_| (offset.counts.iter().sum(), offset.counts[row.table])),
                source_time_microseconds: (EPOCH + transaction.committed_at).as_micros() as u64,
                sent_time_nanoseconds: self.queue.wall_clock(now).as_nanos() as u64,
            };
            let other_key = match change.edit {
                Edit::KeyUpdate { .. } if row.op == Op::Delete => {
                    Some(("__debezium.newkey", change.id))
                }
                Edit::KeyUpdate { old_id } => Some(("__debezium.oldkey", old_id)),
                _ => None,
            };
            let header =
                other_key.map(|(name, id)| (name.into(), Some(format!(r#"{{"id":{id}}}"#).into())));
            self.queue.push_event(row, &event, header, offset);
            if other_key.is_some() && row.op == Op::Delete {
                self.queue.mark(Trigger::MidKeyUpdate, before);
            }
        }
        if let Some(next) = transaction.changes[index + 1..]
            .iter()
            .find(|next| next.published)
        {
            self.queue.mark(Trigger::MidTransaction, before);
            if next.lsn == change.lsn {
                self.queue.mark(Trigger::MidCopy, before);
            }
        }
        self.heartbeat(now, task);
    }

    fn commit(
        &mut self,
        now: Duration,
        task: &mut Task,
        transaction: &Transaction,
        filtered: bool,
    ) {
        let (lsn, offset) = (transaction.commit_lsn, &mut task.offset);
        (
            offset.lsn,
            offset.processed,
            offset.commit,
            offset.after_row,
        ) = (lsn, Some(lsn), Some(lsn), false);
        self.heartbeat(now, task);
        self.marker(&task.offset, transaction, true);
        task.offset.transaction = None;
        self.queue.mark(Trigger::Commit, task.queued_at_begin);
        task.signals
            .extend(transaction.signal.clone().filter(|_| !filtered));
    }
}
