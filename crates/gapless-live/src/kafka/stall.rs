//! Noticing a client that has stopped working. After a broker's restart, librdkafka can stay silent for good.

use std::time::{Duration, Instant};

use gapless_core::{Name, TopicBounds};

use super::reader::Cursors;
use crate::threads::is_due;

/// An open Kafka transaction also holds a partition still, so this much is spent before a client is replaced.
pub(super) const PATIENCE: Duration = Duration::from_secs(5);

/// The partitions that had records to read at the last look, and where they stood.
pub(super) struct Backlog {
    behind: Vec<(Name, usize, u64)>,
    looked: Instant,
}

impl Backlog {
    pub fn new() -> Self {
        Self {
            behind: Vec::new(),
            looked: Instant::now(),
        }
    }

    /// Whether a partition has had records to read for a while, and none has come.
    pub fn is_stuck(&mut self, topics: &[TopicBounds], cursors: &Cursors) -> bool {
        if !is_due(&mut self.looked, PATIENCE) {
            return false;
        }
        let behind = topics.iter().flat_map(|bounds| {
            let cursors = cursors.get(&bounds.topic).into_iter().flatten();
            (cursors.zip(&bounds.partitions).enumerate())
                .filter(|(_, (cursor, offsets))| cursor.next_offset < offsets.end)
                .map(|(index, (cursor, _))| (bounds.topic.clone(), index, cursor.next_offset))
        });
        let mut before = std::mem::replace(&mut self.behind, behind.collect());
        before.sort();
        (self.behind.iter()).any(|place| before.binary_search(place).is_ok())
    }
}

/// Closing a client waits for its broker, which must not hold up the one that replaces it.
pub(super) fn close_in_background(client: impl Send + 'static) {
    std::thread::spawn(move || drop(client));
}

#[cfg(test)]
mod tests {
    use gapless_core::OffsetBounds;

    use super::*;
    use crate::kafka::reader::Cursor;

    #[test]
    fn only_a_partition_that_stays_behind_at_one_offset_is_stuck() {
        let topics = [TopicBounds {
            topic: "shop.orders".into(),
            compacted: false,
            partitions: vec![OffsetBounds { start: 0, end: 9 }; 2],
        }];
        let mut backlog = Backlog::new();
        for (offsets, waited, is_stuck) in [
            ([3, 3], PATIENCE, false),
            ([3, 3], Duration::ZERO, false),
            ([4, 4], PATIENCE, false),
            ([5, 4], PATIENCE, true),
            ([9, 9], PATIENCE, false),
            ([9, 9], PATIENCE, false),
        ] {
            let cursors = offsets.map(|next_offset| Cursor {
                next_offset,
                ..Cursor::default()
            });
            let cursors = [(topics[0].topic.clone(), cursors.to_vec())].into();
            backlog.looked -= waited;
            assert_eq!(backlog.is_stuck(&topics, &cursors), is_stuck, "{offsets:?}");
        }
    }
}
