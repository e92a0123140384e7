//! The consumer: Kafka's transactions, a broker that discards records, and a registry that is down.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use anyhow::Result;
use gapless_lab::Server;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use serde_json::json;

use super::rig::{Rig, Watch, has_kind, shared_stack};

const TIMEOUT: Duration = Duration::from_secs(60);

fn watch_stream_alone(rig: &Rig, arguments: &[&str]) -> Result<Watch> {
    let mut command = rig.command(&[&["watch"], arguments].concat());
    command
        .env_remove("GAPLESS_DATABASE")
        .env_remove("GAPLESS_CONNECT");
    let mut watch = rig.spawn(command)?;
    watch.await_page()?;
    Ok(watch)
}

fn transactional_producer(rig: &Rig) -> Result<BaseProducer> {
    let mut config = rig.stack.broker().client_config().clone();
    let producer: BaseProducer = config.set("transactional.id", &rig.name).create()?;
    producer.init_transactions(TIMEOUT)?;
    Ok(producer)
}

fn insert_at(lsn: u64) -> String {
    let sequence = format!(r#"["{}","{lsn}"]"#, lsn - 1);
    json!({"op": "c", "source": {"schema": "public", "table": "orders", "lsn": lsn, "sequence": sequence}}).to_string()
}

fn send(producer: &BaseProducer, topic: &str, value: &[u8]) -> Result<()> {
    producer
        .send(BaseRecord::<[u8], _>::to(topic).payload(value))
        .map_err(|(error, _)| error)?;
    Ok(producer.flush(TIMEOUT)?)
}

#[test]
#[ignore = "needs Docker"]
fn only_committed_records_count_and_a_replaced_tail_is_noticed() -> Result<()> {
    let rig = Rig::new(shared_stack()?, "alone", &[])?;
    let (topic, broker) = ("alone.public.orders", rig.stack.broker());
    let watch = watch_stream_alone(&rig, &[])?;
    assert!(
        std::fs::read_to_string(rig.path("watch.log"))?.contains("only the stream's own evidence")
    );
    let write = |outcomes: &[bool]| -> Result<()> {
        broker.create_topic(topic, 1)?;
        let producer = transactional_producer(&rig)?;
        for (lsn, commits) in (100..).step_by(10).zip(outcomes) {
            producer.begin_transaction()?;
            send(&producer, topic, insert_at(lsn).as_bytes())?;
            if *commits {
                producer.commit_transaction(TIMEOUT)
            } else {
                producer.abort_transaction(TIMEOUT)
            }?;
        }
        Ok(())
    };
    write(&[true, false, true, false])?;
    let status = watch.until("the markers to be passed", |status| {
        status["ops"]["c"].as_u64() >= Some(2) && status["lag_records"] == 0
    })?;
    assert_eq!(
        (&status["ops"]["c"], &status["verdict"]),
        (&json!(2), &json!("unproven"))
    );
    drop(watch);

    let delete = || {
        let command = format!(
            "/opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:19092 --delete --topic {topic}"
        );
        rig.stack
            .exec(Server::Kafka, &command.split(' ').collect::<Vec<_>>())
    };
    // The new topic is longer than the old one, so its bounds alone show nothing.
    delete()?;
    write(&[true; 6])?;
    let watch = watch_stream_alone(&rig, &[])?;
    let before = watch.until("the truncation", |status| {
        has_kind(&status["findings"], "truncated") && status["ops"]["c"] == 8
    })?;

    // A topic that stays deleted takes its records out of the proof too.
    delete()?;
    watch
        .until("the finding to grow", |status| {
            status["findings"][0]["to"].as_u64() > before["findings"][0]["to"].as_u64()
        })
        .map(drop)
}

#[test]
#[ignore = "needs Docker"]
fn a_consumer_that_stops_fetching_is_replaced_and_no_marker_is_taken_for_a_truncation() -> Result<()>
{
    let rig = Rig::new(shared_stack()?, "stalled", &[])?;
    let topic = "stalled.public.orders";
    rig.stack.broker().create_topic(topic, 1)?;
    let producer = transactional_producer(&rig)?;
    // The producer's clock is behind the broker's, which stamps the markers.
    let sent_ms = SystemTime::UNIX_EPOCH.elapsed()?.as_millis() as i64 - 60_000;
    let commit = |first_lsn: u64, records: u64| -> Result<()> {
        producer.begin_transaction()?;
        for lsn in first_lsn..first_lsn + records {
            let value = insert_at(lsn);
            let record = BaseRecord::<str, _>::to(topic)
                .payload(&value)
                .timestamp(sent_ms);
            producer.send(record).map_err(|(error, _)| error)?;
        }
        Ok(producer.commit_transaction(TIMEOUT)?)
    };
    // The broker holds a fetch back until it has this much, which makes for a silent consumer.
    std::fs::write(
        rig.path("kafka.properties"),
        "fetch.min.bytes=5000\nfetch.wait.max.ms=50000",
    )?;
    let watch = watch_stream_alone(&rig, &["--kafka-config", "kafka.properties"])?;
    commit(100, 1)?;
    commit(200, 100)?;
    watch.until("the first records", |status| status["ops"]["c"] == 101)?;
    commit(400, 1)?;
    watch.until("the stall to show", |status| {
        status["problems"].to_string().contains("stopped fetching")
    })?;
    commit(500, 100)?;
    let status = watch.until("the new consumer", |status| {
        status["ops"]["c"].as_u64() >= Some(202)
    })?;
    assert_eq!(status["ops"]["c"], 202);
    assert!(!has_kind(&status["findings"], "truncated"), "{status}");
    Ok(())
}

#[test]
#[ignore = "needs Docker"]
fn a_registry_outage_delays_the_verdict_and_loses_nothing() -> Result<()> {
    let source = json!({"type": "record", "name": "Source", "fields": [{"name": "table", "type": "string"}, {"name": "lsn", "type": "long"}]});
    let schema = json!({"type": "record", "name": "Envelope", "fields": [{"name": "op", "type": "string"}, {"name": "source", "type": source}]});
    let (listener, is_up) = (
        TcpListener::bind("127.0.0.1:0")?,
        Arc::new(AtomicBool::new(false)),
    );
    let (url, answers) = (format!("http://{}", listener.local_addr()?), is_up.clone());
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            BufReader::new(&client)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .for_each(drop);
            let (code, body) = (
                if answers.load(Ordering::Relaxed) {
                    200
                } else {
                    503
                },
                json!({"schema": schema.to_string()}).to_string(),
            );
            let _ = write!(
                client,
                "HTTP/1.1 {code} -\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}",
                body.len()
            );
        }
    });
    let rig = Rig::new(shared_stack()?, "avro", &[])?;
    let producer: BaseProducer = rig.stack.broker().client_config().create()?;
    for lsn in 1..=3 {
        // Confluent's frame for schema 1, then "c", "t" and the number.
        send(
            &producer,
            "avro.public.t",
            &[0, 0, 0, 0, 1, 2, b'c', 2, b't', lsn * 2],
        )?;
    }
    let watch = watch_stream_alone(&rig, &["--registry", &url])?;
    let status = watch.until("the outage to show", |status| {
        status["problems"]["the schema registry"].is_string()
    })?;
    assert_eq!(
        (&status["ops"], &status["lag_records"]),
        (&json!({}), &json!(3))
    );
    is_up.store(true, Ordering::Relaxed);
    let status = watch.until("the records", |status| {
        status["lag_records"] == 0 && status["problems"] == json!({})
    })?;
    assert!(
        status["ops"] == json!({"c": 3}) && !has_kind(&status["findings"], "unreadable"),
        "{status}"
    );
    Ok(())
}
