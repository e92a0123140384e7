//! Turning the servers' replies into evidence.

use std::rc::Rc;
use std::time::Duration;

use gapless_core::{Evidence, Name, Position, SlotOwner, SourceLine, TopicBounds};
use gapless_scenario::Stretch;

use super::{Fallible, Watcher};
use crate::kafka::{Cursor, Fetched, Place};

/// The connector's committed position, and the partitions' ends just after it was read.
pub struct Barrier {
    at: Duration,
    committed: Option<Position>,
    topics: Vec<TopicBounds>,
}

impl Watcher {
    pub(super) fn take_publication(&mut self, now: Duration, unpublished: Vec<Name>) -> Fallible {
        if unpublished == self.state.unpublished {
            return Ok(());
        }
        self.state.unpublished.clone_from(&unpublished);
        self.hand(now, Evidence::Unpublished(unpublished))
    }

    pub(super) fn take_lines(&mut self, now: Duration, lines: Vec<SourceLine>) -> Fallible {
        let state = &mut self.state;
        for line in &lines {
            match *line {
                SourceLine::Start { lsn, .. } => {
                    state.witness = Some(lsn);
                    state.witnessed.push(Stretch {
                        from: lsn,
                        to: Position::END,
                    });
                }
                SourceLine::Commit { lsn, .. } | SourceLine::Progress { lsn } => {
                    state.witness = Some(lsn)
                }
                SourceLine::Lost { .. } => {
                    if let (Some(open), Some(reached)) =
                        (state.witnessed.last_mut(), state.witness.take())
                    {
                        open.to = reached;
                    }
                }
                SourceLine::Change { .. } => {}
            }
        }
        state.source_lines += lines.len();
        self.log
            .source_lines
            .iter_mut()
            .for_each(|kept| kept.extend(lines.iter().cloned()));
        state.spool.extend(lines);
        self.unspool(now)
    }

    pub(super) fn unspool(&mut self, now: Duration) -> Fallible {
        while let Some(line) = self
            .state
            .spool
            .pop_front_if(|_| self.subject.wants_source())
        {
            self.hand(now, Evidence::Source(line))?;
        }
        Ok(())
    }

    fn cursor(&mut self, place: Place) -> &mut Cursor {
        let cursors = &mut Rc::make_mut(&mut self.state.cursors)[place.topic];
        cursors.resize(cursors.len().max(place.partition + 1), Cursor::default());
        &mut cursors[place.partition]
    }

    fn name(&self, place: Place) -> (Name, u32) {
        (
            self.layout.topics[place.topic].name.clone(),
            place.partition as u32,
        )
    }

    pub(super) fn take_records(&mut self, now: Duration, parts: &[Fetched]) -> Fallible {
        for part in parts {
            let known_epoch = std::mem::replace(self.cursor(part.place), part.next).epoch;
            if let Some(offset) = part.truncated_at {
                let (topic, partition) = self.name(part.place);
                self.intake
                    .truncations
                    .push((part.place, known_epoch + 1..=part.next.epoch));
                self.hand(
                    now,
                    Evidence::Truncated {
                        topic,
                        partition,
                        offset,
                    },
                )?;
            }
            for entry in &part.entries {
                self.intake.deliveries.extend(entry.delivery);
                self.repairs.note_record(&entry.record);
                self.hand(
                    now,
                    Evidence::Record(entry.to_raw(&self.layout, part.place)),
                )?;
            }
        }
        Ok(())
    }

    pub(super) fn take_bounds(
        &mut self,
        now: Duration,
        parts: &[Fetched],
        stored_commit: Option<Position>,
        topics: Vec<TopicBounds>,
    ) -> Fallible {
        let mut slots = std::mem::take(&mut self.slots_before_fetch);
        let mut committed = stored_commit;
        for slot in slots
            .iter_mut()
            .filter(|slot| slot.owner == SlotOwner::Connector)
        {
            slot.stored_offset = stored_commit;
            committed = committed.max(slot.confirmed);
        }
        self.note_barrier(now, committed, &topics);
        self.hand(now, Evidence::Committed(committed))?;
        self.hand(now, Evidence::Topics(topics))?;
        for part in parts {
            let (topic, partition) = self.name(part.place);
            self.hand(
                now,
                Evidence::Read {
                    topic,
                    partition,
                    next_offset: part.next.offset,
                },
            )?;
        }
        slots
            .into_iter()
            .try_for_each(|slot| self.hand(now, Evidence::Slot(slot)))
    }

    /// Works out, apart from the subject, which committed position it has read beyond.
    fn note_barrier(&mut self, now: Duration, committed: Option<Position>, topics: &[TopicBounds]) {
        let barrier = self.barrier.get_or_insert_with(|| Barrier {
            at: now,
            committed,
            topics: topics.to_vec(),
        });
        let passed = barrier
            .topics
            .iter()
            .zip(topics)
            .zip(self.state.cursors.iter())
            .all(|((then, now), cursors)| {
                let read = |index: usize| cursors.get(index).map_or(0, |cursor| cursor.offset);
                then.partitions
                    .iter()
                    .enumerate()
                    .all(|(index, bounds)| read(index) >= bounds.end.min(now.partitions[index].end))
            });
        if let Some(barrier) = self.barrier.take_if(|_| passed) {
            (self.intake.settled, self.caught_up_with) = (barrier.committed, barrier.at);
        }
    }
}
