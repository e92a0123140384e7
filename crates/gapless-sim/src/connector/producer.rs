//! Connect's side of a task: batches, acknowledgements and the offset flush.

use std::rc::Rc;
use std::time::Duration;

use gapless_core::Op;
use gapless_scenario::{Row, Trigger};

use super::{Connector, Offset};
use crate::kafka::{Batch, BrokerRequest, Outgoing};
use crate::network::{Message, Outbox};

/// Debezium's default `max.batch.size`.
const MAX_BATCH_RECORDS: usize = 2048;

#[derive(Default)]
pub struct Producer {
    /// The offset of the batch in flight, or that is being stored.
    in_flight: Option<InFlight>,
    /// Every record up to this offset is acknowledged.
    pub acknowledged: Option<Offset>,
    pub stored: Option<Offset>,
    pub next_flush: Duration,
    /// The last batch ended at an event that a fault waits for. Nothing more is sent until that has fired.
    pub paused_at: Option<Trigger>,
    /// The worker is cut off from the broker and does not know it.
    pub cut_off: bool,
}

enum InFlight {
    Records(Offset),
    Flush(Offset),
}

impl Producer {
    pub fn starting(first_flush: Duration) -> Self {
        Self {
            next_flush: first_flush,
            ..Self::default()
        }
    }

    /// Whether the stored offset covers all that was sent.
    pub fn is_flushed(&self) -> bool {
        let unchanged = |in_flight: &InFlight| matches!(in_flight, InFlight::Records(offset) if Some(offset) == self.stored.as_ref());
        self.in_flight.as_ref().is_none_or(unchanged) && self.stored == self.acknowledged
    }
}

/// Records that fail in a converter, each time they are sent.
#[derive(Default)]
pub struct Poison {
    /// The next records of this table become poison: how many, and whether snapshot rows count.
    pub wanted: Vec<(usize, u32, bool)>,
    rows: Vec<Row>,
}

impl Poison {
    fn drops(&mut self, row: Row) -> bool {
        if self.rows.contains(&row) {
            return true;
        }
        let mut wanted = self.wanted.iter_mut();
        let found = wanted.find(|(table, left, snapshots)| {
            *table == row.table && *left > 0 && (*snapshots || row.op != Op::Read)
        });
        found
            .map(|(_, left, _)| *left -= 1)
            .inspect(|()| self.rows.push(row))
            .is_some()
    }
}

impl Connector {
    /// Takes records from the queue, up to the first event that a fault waits for.
    pub(super) fn take_records(&mut self) -> Option<(Vec<Rc<Outgoing>>, Offset)> {
        let (mut records, mut offset) = (Vec::new(), None);
        while records.len() < MAX_BATCH_RECORDS && self.producer.paused_at.is_none() {
            let Some(queued) = self.queue.records.pop_front() else {
                break;
            };
            self.producer.paused_at = self
                .awaited
                .iter()
                .copied()
                .find(|trigger| queued.ends(*trigger));
            if !queued.record.row.is_some_and(|row| self.poison.drops(row)) {
                records.push(Rc::new(queued.record));
            }
            offset = Some(queued.offset);
        }
        Some((records, offset?))
    }

    pub(super) fn produce(&mut self, now: Duration, torn: bool, outbox: &mut Outbox) {
        if !self.broker.is_idle() || self.producer.cut_off {
            return;
        }
        if !torn
            && (now >= self.producer.next_flush || self.producer.paused_at.is_some())
            && self.flush(now, outbox)
        {
            return;
        }
        if let Some((records, offset)) = self.take_records() {
            self.batches += 1;
            let transactional = self.layout.scenario.exactly_once().then(|| offset.clone());
            let batch = Batch {
                number: self.batches,
                records,
                offset: transactional,
                torn,
            };
            self.broker.send(
                now,
                Message::ToBroker(BrokerRequest::Produce(Rc::new(batch))),
                outbox,
            );
            self.producer.in_flight = Some(InFlight::Records(offset));
        }
    }

    /// Stores the acknowledged offset, and says whether there was a new one.
    pub(super) fn flush(&mut self, now: Duration, outbox: &mut Outbox) -> bool {
        let producer = &mut self.producer;
        if now >= producer.next_flush {
            producer.next_flush = now + self.layout.scenario.pipeline.offset_flush_interval;
        }
        let Some(offset) = producer
            .acknowledged
            .clone()
            .filter(|_| producer.acknowledged != producer.stored)
        else {
            return false;
        };
        self.broker.send(
            now,
            Message::ToBroker(BrokerRequest::StoreOffset(offset.clone())),
            outbox,
        );
        producer.in_flight = Some(InFlight::Flush(offset));
        true
    }

    pub(super) fn acknowledge(&mut self) {
        match self.producer.in_flight.take() {
            Some(InFlight::Records(offset)) => {
                self.reached = self.reached.max(offset.commit);
                self.producer.acknowledged = Some(offset);
            }
            Some(InFlight::Flush(offset)) => self.producer.stored = Some(offset),
            None => {}
        }
    }
}
