//! The bytes that the Postgres connector and Kafka's JsonConverter write, for tables of an id and one number.

use std::fmt::{Display, Write};

use bytes::Bytes;
use gapless_core::{Name, Op, Position, SnapshotMarker};

use crate::RawRecord;

mod schema;

/// What shapes every record of one connector. Names must need no escaping in JSON.
#[derive(Clone, Debug)]
pub struct Encoder {
    pub topic_prefix: String,
    pub database: String,
    /// Such as `3.6.3.Final`.
    pub version: String,
    /// `source` has `origin` and `origin_lsn`, as it does from 3.5.
    pub origin_fields: bool,
    pub key_schemas: bool,
    pub value_schemas: bool,
}

/// A table with the columns `id` and one `bigint not null`.
#[derive(Clone, Debug)]
pub struct TableShape {
    pub schema: String,
    pub table: String,
    /// Connect's type for `id`, such as `int64`.
    pub id_type: &'static str,
    pub value_column: &'static str,
    pub keyed: bool,
}

/// A data event or a snapshot row.
#[derive(Clone, Copy, Debug)]
pub struct Event {
    pub op: Op,
    pub id: u32,
    pub value: u64,
    pub snapshot: SnapshotMarker,
    pub previous_commit: Option<Position>,
    pub lsn: Position,
    pub xid: u64,
    /// `total_order` and `data_collection_order`, with transaction metadata on.
    pub orders: Option<(u64, u64)>,
    pub source_time_microseconds: u64,
    pub sent_time_nanoseconds: u64,
}

/// A value, or JSON's null.
struct Nullable<T>(Option<T>);

impl<T: Display> Display for Nullable<T> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.0 {
            Some(value) => value.fmt(formatter),
            None => formatter.write_str("null"),
        }
    }
}

fn converted(with_schema: bool, schema: impl FnOnce() -> String, payload: String) -> Option<Bytes> {
    let text = if with_schema {
        format!(r#"{{"schema":{},"payload":{payload}}}"#, schema())
    } else {
        payload
    };
    Some(text.into())
}

/// The records have a key and a value. The caller adds headers, and Kafka the rest.
impl Encoder {
    /// The headers of data events. `run_id` is there from 3.4.
    pub fn context_headers(&self, run_id: Option<u128>) -> Vec<(Name, Option<Bytes>)> {
        let uuid = run_id.map(|id| {
            let hex = format!("{id:032x}");
            [
                &hex[..8],
                &hex[8..12],
                &hex[12..16],
                &hex[16..20],
                &hex[20..],
            ]
            .join("-")
        });
        let headers = [
            (
                "__debezium.context.connectorLogicalName",
                Some(self.topic_prefix.clone()),
            ),
            ("__debezium.context.taskId", Some("0".into())),
            (
                "__debezium.context.connectorName",
                Some("postgresql".into()),
            ),
            ("__debezium.context.runId", uuid),
        ];
        headers
            .into_iter()
            .filter_map(|(name, value)| Some((Name::new_static(name), Some(value?.into()))))
            .collect()
    }

    pub fn event(&self, table: &TableShape, event: &Event) -> RawRecord {
        let Event {
            op,
            id,
            lsn: Position(lsn),
            xid,
            ..
        } = *event;
        let mut text = String::with_capacity(640);
        let column = table.value_column;
        // Writing to a string cannot fail.
        let mut put = |part: std::fmt::Arguments| text.write_fmt(part).unwrap_or_default();
        match op {
            // The old row holds only its key, and a column that cannot be null shows its type's zero.
            Op::Delete => put(format_args!(
                r#"{{"before":{{"id":{id},"{column}":0}},"after":null"#
            )),
            Op::Truncate | Op::Message => put(format_args!(r#"{{"before":null,"after":null"#)),
            _ => put(format_args!(
                r#"{{"before":null,"after":{{"id":{id},"{column}":{}}}"#,
                event.value
            )),
        }
        let time = event.source_time_microseconds;
        put(format_args!(
            r#","source":{{"version":"{}","connector":"postgresql","name":"{}","ts_ms":{},"snapshot":"{}","db":"{}","#,
            self.version,
            self.topic_prefix,
            time / 1000,
            marker_text(event.snapshot),
            self.database,
        ));
        match event.previous_commit {
            Some(Position(previous)) => {
                put(format_args!(r#""sequence":"[\"{previous}\",\"{lsn}\"]""#))
            }
            None => put(format_args!(r#""sequence":"[null,\"{lsn}\"]""#)),
        }
        let placed =
            |value| Nullable((event.snapshot != SnapshotMarker::Incremental).then_some(value));
        put(format_args!(
            r#","ts_us":{time},"ts_ns":{time}000,"schema":"{}","table":"{}","txId":{},"lsn":{},"xmin":null{}}},"#,
            table.schema,
            table.table,
            placed(xid),
            placed(lsn),
            if self.origin_fields {
                r#","origin":null,"origin_lsn":null"#
            } else {
                ""
            },
        ));
        match event.orders {
            Some((total, of_table)) => put(format_args!(
                r#""transaction":{{"id":"{xid}:{lsn}","total_order":{total},"data_collection_order":{of_table}}}"#
            )),
            None => put(format_args!(r#""transaction":null"#)),
        }
        let sent = event.sent_time_nanoseconds;
        put(format_args!(
            r#","op":"{}","ts_ms":{},"ts_us":{},"ts_ns":{sent}}}"#,
            op.code(),
            sent / 1_000_000,
            sent / 1000
        ));
        let name = || format!("{}.{}.{}", self.topic_prefix, table.schema, table.table);
        let key = || {
            converted(
                self.key_schemas,
                || schema::key(&name(), table),
                format!(r#"{{"id":{id}}}"#),
            )
        };
        RawRecord {
            key: (table.keyed && op != Op::Truncate).then(key).flatten(),
            value: converted(
                self.value_schemas,
                || schema::envelope(&name(), table, self.origin_fields),
                text,
            ),
            ..RawRecord::default()
        }
    }

    /// BEGIN, or with `counts` by table, END.
    pub fn marker(
        &self,
        xid: u64,
        Position(lsn): Position,
        counts: Option<&[(&str, u64)]>,
        time_milliseconds: u64,
    ) -> RawRecord {
        let status = if counts.is_some() { "END" } else { "BEGIN" };
        let total =
            Nullable(counts.map(|counts| counts.iter().map(|(_, count)| count).sum::<u64>()));
        let collection = |(table, count): &(&str, u64)| {
            format!(r#"{{"data_collection":"{table}","event_count":{count}}}"#)
        };
        let collections = Nullable(counts.map(|counts| {
            format!(
                "[{}]",
                counts.iter().map(collection).collect::<Vec<_>>().join(",")
            )
        }));
        let value = format!(
            r#"{{"status":"{status}","id":"{xid}:{lsn}","event_count":{total},"data_collections":{collections},"ts_ms":{time_milliseconds}}}"#
        );
        RawRecord {
            key: converted(
                self.key_schemas,
                schema::marker_key,
                format!(r#"{{"id":"{xid}:{lsn}"}}"#),
            ),
            value: converted(self.value_schemas, schema::marker_value, value),
            ..RawRecord::default()
        }
    }

    pub fn heartbeat(&self, time_milliseconds: u64) -> RawRecord {
        RawRecord {
            key: converted(
                self.key_schemas,
                schema::heartbeat_key,
                format!(r#"{{"serverName":"{}"}}"#, self.topic_prefix),
            ),
            value: converted(
                self.value_schemas,
                schema::heartbeat_value,
                format!(r#"{{"ts_ms":{time_milliseconds}}}"#),
            ),
            ..RawRecord::default()
        }
    }

    /// What the outbox router makes of a row whose payload is `{"n": ID}`. The caller adds the `id` header.
    pub fn routed(&self, id: u32, aggregate_id: u32) -> RawRecord {
        RawRecord {
            key: converted(
                self.key_schemas,
                schema::routed_key,
                format!(r#""{aggregate_id}""#),
            ),
            value: converted(
                self.value_schemas,
                schema::routed_value,
                format!(r#""{{\"n\": {id}}}""#),
            ),
            ..RawRecord::default()
        }
    }
}

fn marker_text(marker: SnapshotMarker) -> &'static str {
    match marker {
        SnapshotMarker::False => "false",
        SnapshotMarker::True => "true",
        SnapshotMarker::First => "first",
        SnapshotMarker::FirstInDataCollection => "first_in_data_collection",
        SnapshotMarker::LastInDataCollection => "last_in_data_collection",
        SnapshotMarker::Last => "last",
        SnapshotMarker::Incremental => "incremental",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encoder(schemas: bool) -> Encoder {
        Encoder {
            topic_prefix: "shop".into(),
            database: "shop".into(),
            version: "3.6.3.Final".into(),
            origin_fields: true,
            key_schemas: schemas,
            value_schemas: schemas,
        }
    }

    /// Encodes each record of a real capture again from its own numbers, and compares the bytes.
    #[test]
    fn writes_the_bytes_of_the_real_connector() {
        let table = TableShape {
            schema: "public".into(),
            table: "heartbeat".into(),
            id_type: "int32",
            value_column: "beat",
            keyed: true,
        };
        for (capture, schemas) in [("healthy", false), ("healthy-with-schemas", true)] {
            let path = format!(
                "{}/../../tests/captures/{capture}/stream.jsonl",
                env!("CARGO_MANIFEST_DIR")
            );
            let (encoder, mut compared) = (encoder(schemas), std::collections::BTreeSet::new());
            for real in crate::read_raw_dump(path).unwrap() {
                let Some(value) = &real.value else { continue };
                let value: serde_json::Value = serde_json::from_slice(value).unwrap();
                let value = if schemas { &value["payload"] } else { &value };
                let number =
                    |pointer: &str| value.pointer(pointer).and_then(|value| value.as_u64());
                let topic = real.topic.as_deref().unwrap();
                let ours = match topic {
                    "__debezium-heartbeat.shop" => encoder.heartbeat(number("/ts_ms").unwrap()),
                    "shop.transaction" => {
                        let (xid, lsn) = value["id"].as_str().unwrap().split_once(':').unwrap();
                        let counts = value["data_collections"].as_array().map(|list| {
                            let counts = list.iter().map(|of| {
                                (
                                    of["data_collection"].as_str().unwrap(),
                                    of["event_count"].as_u64().unwrap(),
                                )
                            });
                            counts.collect::<Vec<_>>()
                        });
                        encoder.marker(
                            xid.parse().unwrap(),
                            lsn.parse().unwrap(),
                            counts.as_deref(),
                            number("/ts_ms").unwrap(),
                        )
                    }
                    "shop.public.heartbeat" => {
                        let sequence: Vec<Option<String>> =
                            serde_json::from_str(value["source"]["sequence"].as_str().unwrap())
                                .unwrap();
                        let event = Event {
                            op: Op::from_code(value["op"].as_str().unwrap()).unwrap(),
                            id: 1,
                            value: number("/after/beat").unwrap(),
                            snapshot: serde_json::from_value(value["source"]["snapshot"].clone())
                                .unwrap(),
                            previous_commit: sequence[0].as_ref().map(|lsn| lsn.parse().unwrap()),
                            lsn: Position(number("/source/lsn").unwrap()),
                            xid: number("/source/txId").unwrap(),
                            orders: number("/transaction/total_order")
                                .zip(number("/transaction/data_collection_order")),
                            source_time_microseconds: number("/source/ts_us").unwrap(),
                            sent_time_nanoseconds: number("/ts_ns").unwrap(),
                        };
                        encoder.event(&table, &event)
                    }
                    _ => continue,
                };
                // The capture's `beat` column may be null, and the encoder's may not.
                let text = |bytes: &Option<Bytes>| {
                    let text = String::from_utf8(bytes.clone().unwrap().into()).unwrap();
                    text.replace(
                        r#""optional":true,"field":"beat""#,
                        r#""optional":false,"field":"beat""#,
                    )
                };
                assert_eq!(
                    (text(&ours.key), text(&ours.value)),
                    (text(&real.key), text(&real.value))
                );
                compared.insert(topic.to_owned());
            }
            assert!(compared.len() >= 2, "{capture} has only {compared:?}");
        }
    }
}
