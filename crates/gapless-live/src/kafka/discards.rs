//! Asks the broker whether it still has the records that were read.

use std::collections::BTreeMap;

use anyhow::Result;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::{Offset, TopicPartitionList};

use super::reader::Cursor;
use super::{Diagnosis, REQUEST_TIMEOUT};

/// 0 for a topic that does not exist, and None if the broker will not say.
pub(super) fn partition_count(
    consumer: &BaseConsumer<Diagnosis>,
    topic: &str,
) -> Result<Option<usize>> {
    let metadata = consumer.fetch_metadata(Some(topic), REQUEST_TIMEOUT)?;
    Ok(metadata.topics().first().and_then(|topic| {
        match topic.error().map(RDKafkaErrorCode::from) {
            None => Some(topic.partitions().len()),
            Some(RDKafkaErrorCode::UnknownTopicOrPartition) => Some(0),
            Some(_) => None,
        }
    }))
}

/// A record that is newer than any we read, at an offset that we read, has replaced one that the broker discarded.
pub(super) fn first_replaced_offsets(
    consumer: &BaseConsumer<Diagnosis>,
    topic: &str,
    cursors: &[Cursor],
    first: usize,
) -> Result<BTreeMap<usize, u64>> {
    let (mut request, mut cuts) = (TopicPartitionList::new(), BTreeMap::new());
    for (partition, cursor) in cursors.iter().enumerate().skip(first) {
        if cursor.last_record.is_some() && cursor.newest_ms > 0 {
            request
                .add_partition(topic, partition as i32)
                .set_offset(Offset::Offset(cursor.newest_ms + 1))?;
        }
    }
    if request.count() > 0 {
        for entry in consumer
            .offsets_for_times(request, REQUEST_TIMEOUT)?
            .elements()
        {
            entry.error()?;
            let partition = entry.partition() as usize;
            if let Offset::Offset(offset) = entry.offset()
                && Some(offset as u64) <= cursors[partition].last_record
            {
                cuts.insert(partition, offset as u64);
            }
        }
    }
    Ok(cuts)
}
