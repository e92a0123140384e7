//! The schemas that JsonConverter puts in front of a payload.

use super::TableShape;

fn field(name: &str, kind: &str, optional: bool) -> String {
    format!(r#"{{"type":"{kind}","optional":{optional},"field":"{name}"}}"#)
}

/// `rest` is the members that follow the name, each with its leading comma.
fn structure(fields: &[String], optional: bool, name: &str, rest: &str) -> String {
    format!(
        r#"{{"type":"struct","fields":[{}],"optional":{optional},"name":"{name}"{rest}}}"#,
        fields.join(",")
    )
}

fn common(name: &str, fields: &[String]) -> String {
    structure(
        fields,
        false,
        &format!("io.debezium.connector.common.{name}"),
        r#","version":1"#,
    )
}

pub fn key(topic: &str, table: &TableShape) -> String {
    structure(
        &[field("id", table.id_type, false)],
        false,
        &format!("{topic}.Key"),
        "",
    )
}

pub fn envelope(topic: &str, table: &TableShape, origin_fields: bool) -> String {
    let columns = [
        field("id", table.id_type, false),
        field(table.value_column, "int64", false),
    ];
    let row = |name| {
        structure(
            &columns,
            true,
            &format!("{topic}.Value"),
            &format!(r#","field":"{name}""#),
        )
    };
    let block = [
        field("id", "string", false),
        field("total_order", "int64", false),
        field("data_collection_order", "int64", false),
    ];
    let fields = [
        row("before"),
        row("after"),
        source(origin_fields),
        structure(
            &block,
            true,
            "event.block",
            r#","version":1,"field":"transaction""#,
        ),
        field("op", "string", false),
        field("ts_ms", "int64", true),
        field("ts_us", "int64", true),
        field("ts_ns", "int64", true),
    ];
    structure(
        &fields,
        false,
        &format!("{topic}.Envelope"),
        r#","version":2"#,
    )
}

fn source(origin_fields: bool) -> String {
    let snapshot = concat!(
        r#"{"type":"string","optional":true,"name":"io.debezium.data.Enum","version":1,"parameters":{"allowed":"#,
        r#""true,first,first_in_data_collection,last_in_data_collection,last,false,incremental"},"#,
        r#""default":"false","field":"snapshot"}"#,
    );
    let mut fields = vec![
        field("version", "string", false),
        field("connector", "string", false),
        field("name", "string", false),
        field("ts_ms", "int64", false),
        snapshot.to_owned(),
        field("db", "string", false),
        field("sequence", "string", true),
        field("ts_us", "int64", true),
        field("ts_ns", "int64", true),
        field("schema", "string", false),
        field("table", "string", false),
        field("txId", "int64", true),
        field("lsn", "int64", true),
        field("xmin", "int64", true),
    ];
    if origin_fields {
        fields.extend([
            field("origin", "string", true),
            field("origin_lsn", "int64", true),
        ]);
    }
    structure(
        &fields,
        false,
        "io.debezium.connector.postgresql.Source",
        r#","version":1,"field":"source""#,
    )
}

pub fn marker_key() -> String {
    common("TransactionMetadataKey", &[field("id", "string", false)])
}

pub fn marker_value() -> String {
    let collection = [
        field("data_collection", "string", false),
        field("event_count", "int64", false),
    ];
    let items = structure(&collection, true, "event.collection", r#","version":1"#);
    let fields = [
        field("status", "string", false),
        field("id", "string", false),
        field("event_count", "int64", true),
        format!(r#"{{"type":"array","items":{items},"optional":true,"field":"data_collections"}}"#),
        field("ts_ms", "int64", false),
    ];
    common("TransactionMetadataValue", &fields)
}

pub fn heartbeat_key() -> String {
    common("ServerNameKey", &[field("serverName", "string", false)])
}

pub fn heartbeat_value() -> String {
    common("Heartbeat", &[field("ts_ms", "int64", false)])
}

pub fn routed_key() -> String {
    r#"{"type":"string","optional":false}"#.into()
}

pub fn routed_value() -> String {
    r#"{"type":"string","optional":false,"name":"io.debezium.data.Json","version":1}"#.into()
}
