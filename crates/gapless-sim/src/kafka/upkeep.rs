//! What happens to partitions apart from writes: stalls, elections, retention and compaction.

use std::time::Duration;

use gapless_scenario::Fate;
use rustc_hash::FxHashSet;

use super::{Entry, Kafka, Partition, Place};

impl Kafka {
    pub fn stall(&mut self, place: Place, until: Duration) {
        let partition = self.partition(place);
        partition.stalled_until = partition.stalled_until.max(until);
    }

    pub fn add_partitions(&mut self, topic: usize, count: u32) {
        self.topics[topic].extend((0..count).map(|_| Partition::default()));
    }

    /// Says whether there was anything to discard.
    pub fn discard_tail(&mut self, place: Place, count: usize) -> bool {
        let partition = self.partition(place);
        let tail = partition
            .entries
            .split_off(partition.entries.len().saturating_sub(count));
        let Some(first) = tail.first() else {
            return false;
        };
        partition.end = first.offset;
        partition.cuts.push(first.offset);
        let epoch = partition.cuts.len();
        self.discarded.extend(
            tail.iter()
                .filter_map(|entry| Some((entry.delivery?, place, epoch))),
        );
        true
    }

    pub fn expire(&mut self, place: Place, written_before: Duration) {
        let partition = self.partition(place);
        let count = partition
            .entries
            .partition_point(|entry| entry.written_at < written_before);
        let expired: Vec<Entry> = partition.entries.drain(..count).collect();
        partition.start = expired
            .last()
            .map_or(partition.start, |last| last.offset + 1);
        self.note_expired(expired);
    }

    pub fn compact(&mut self, place: Place) {
        let (entries, mut keys) = (
            std::mem::take(&mut self.partition(place).entries),
            FxHashSet::default(),
        );
        let is_last_of_key = |entry: &Entry| {
            entry
                .record
                .raw
                .key
                .clone()
                .is_none_or(|key| keys.insert(key))
        };
        let (mut kept, superseded): (Vec<_>, Vec<_>) =
            entries.into_iter().rev().partition(is_last_of_key);
        kept.reverse();
        self.partition(place).entries = kept;
        self.note_expired(superseded);
    }

    fn note_expired(&mut self, entries: Vec<Entry>) {
        for delivery in entries.iter().filter_map(|entry| entry.delivery) {
            self.deliveries[delivery].fate = Fate::Expired;
        }
    }
}
