//! Times a watcher that catches up against a consumer that only counts the same records.
//!
//! Usage: `catch_up BROKERS CONNECTOR_FILE`, on a pipeline that is no longer being written to.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use gapless_debezium::ConnectorConfig;
use gapless_live::{KafkaSettings, Pipeline, WatchOptions, Watcher};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

const TIMEOUT: Duration = Duration::from_secs(10);

fn main() -> Result<()> {
    let [_, brokers, connector] = &std::env::args().collect::<Vec<_>>()[..] else {
        bail!("usage: catch_up BROKERS CONNECTOR_FILE");
    };
    let pipeline = Pipeline {
        config: ConnectorConfig::read(connector)?,
        connector: None,
        kafka: KafkaSettings::new(brokers),
        database: None,
        topics: Vec::new(),
    };
    let began = Instant::now();
    let records = count_records(brokers, pipeline.topic_prefix()?)?;
    let bare = began.elapsed().as_secs_f64();

    let (folder, began) = (tempfile::tempdir()?, Instant::now());
    let watcher = Watcher::start(
        pipeline,
        WatchOptions::new(folder.path().join("state")),
        |_| {},
    )?;
    while !watcher.has_failed()
        && (watcher.status().report.ops.is_empty() || watcher.status().vitals.lag_records > 0)
    {
        std::thread::sleep(Duration::from_millis(10));
    }
    let watched = began.elapsed().as_secs_f64();
    watcher.stop()?;
    println!(
        "{records} records: bare {bare:.2} s, watch {watched:.2} s, {:.0}% of the bare rate",
        100.0 * bare / watched
    );
    Ok(())
}

/// It has the watcher's fetch settings, as the library's defaults would make it slower.
fn count_records(brokers: &str, prefix: &str) -> Result<u64> {
    let consumer: BaseConsumer = ClientConfig::new()
        .set("bootstrap.servers", brokers)
        .set("group.id", "gapless-bare-consumer")
        .set("enable.auto.commit", "false")
        .set("enable.partition.eof", "true")
        .set("fetch.queue.backoff.ms", "10")
        .set("fetch.wait.max.ms", "100")
        .create()?;
    let mut partitions = TopicPartitionList::new();
    for topic in consumer.fetch_metadata(None, TIMEOUT)?.topics() {
        for partition in topic
            .partitions()
            .iter()
            .filter(|_| topic.name().starts_with(&format!("{prefix}.")))
        {
            partitions.add_partition_offset(topic.name(), partition.id(), Offset::Beginning)?;
        }
    }
    consumer.assign(&partitions)?;
    let (mut records, mut unfinished) = (0, partitions.count());
    while unfinished > 0 {
        match consumer.poll(TIMEOUT) {
            Some(Err(KafkaError::PartitionEOF(_))) => unfinished -= 1,
            Some(message) => records += message.map(|_| 1)?,
            None => bail!("the broker sends nothing"),
        }
    }
    Ok(records)
}
