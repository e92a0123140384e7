//! The consumer: Kafka's transactions, a broker that discards records, and a registry that is down.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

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
        let producer: BaseProducer = broker
            .client_config()
            .clone()
            .set("transactional.id", "alone")
            .create()?;
        producer.init_transactions(TIMEOUT)?;
        for (lsn, commits) in (100..).step_by(10).zip(outcomes) {
            producer.begin_transaction()?;
            let sequence = format!(r#"["{}","{lsn}"]"#, lsn - 1);
            let value = json!({"op": "c", "source": {"schema": "public", "table": "orders", "lsn": lsn, "sequence": sequence}});
            send(&producer, topic, value.to_string().as_bytes())?;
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
