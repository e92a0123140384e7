//! Converters and transforms.

use serde_json::{Value, json};

use super::{Reference, check, lines, parsed, read};

/// Rewrites the key and the value, where they are not null.
fn convert(reference: &Reference, converter: impl Fn(Value) -> Value) -> String {
    lines(reference.rewrite(|record| {
        for part in ["key", "payload"] {
            if !record[part].is_null() {
                record[part] = converter(parsed(&record[part])).to_string().into();
            }
        }
    }))
}

/// Avro's JSON encoding, as if every field were nullable but the envelope's `source` and the counts' entries.
fn with_unions(value: Value) -> Value {
    let wrap = |(name, value): (String, Value)| {
        let wrapped = match value {
            Value::Object(_) if name == "source" => with_unions(value),
            Value::Object(_) => json!({"shop.Value": with_unions(value)}),
            Value::String(_) => json!({"string": value}),
            Value::Number(_) => json!({"long": value}),
            Value::Array(_) => json!({"array": value}),
            _ => value,
        };
        (name, wrapped)
    };
    value
        .as_object()
        .unwrap()
        .clone()
        .into_iter()
        .map(wrap)
        .collect()
}

#[test]
fn json_converters_give_the_same_findings() {
    let reference = Reference::new();
    reference.assert_same(
        "schemas",
        convert(
            &reference,
            |payload| json!({"schema": {"type": "struct"}, "payload": payload}),
        ),
    );
    reference.assert_same(
        "Apicurio",
        convert(
            &reference,
            |payload| json!({"schemaId": 7, "payload": payload}),
        ),
    );
    reference.assert_same("Avro's JSON encoding", convert(&reference, with_unions));
}

#[test]
fn flattened_rows_give_the_same_findings() {
    let reference = Reference::new();
    for in_headers in [false, true] {
        let flattened = reference.rewrite(|record| {
            let envelope = parsed(&record["payload"]);
            let Some(op) = envelope.get("op") else { return };
            let mut row = envelope[if op == "d" { "before" } else { "after" }].clone();
            let source = ["schema", "table", "lsn", "sequence", "txId", "snapshot"]
                .map(|name| (name, &envelope["source"][name]));
            let transaction =
                ["id", "data_collection_order"].map(|name| (name, &envelope["transaction"][name]));
            for (name, value) in source.into_iter().chain(transaction).chain([("op", op)]) {
                if in_headers {
                    record["headers"]
                        .as_array_mut()
                        .unwrap()
                        .extend([format!("__{name}").into(), value.clone()]);
                } else {
                    row[format!("__{name}")] = value.clone();
                }
            }
            record["payload"] = row.to_string().into();
        });
        reference.assert_same("flattened", lines(flattened));
    }
}

#[test]
fn real_transforms_keep_the_whole_proof() {
    for file in ["json", "flattened-into-headers", "rerouted"] {
        let checked = check(
            read(&format!("recordings/postgres/{file}.jsonl")),
            &["--source-log", "recordings/postgres/source.jsonl"],
        );
        assert_eq!(checked.code, 0, "{file}: {}", checked.report["findings"]);
        assert_eq!(
            checked.report["ops"],
            json!({"r": 2, "c": 3, "u": 1, "d": 2})
        );
    }
}

#[test]
fn captures_without_a_source_log_show_no_gap() {
    for (capture, ops) in [
        ("flattened", json!({"r": 29, "c": 16, "u": 12, "d": 4})),
        (
            "unusual-changes",
            json!({"r": 12, "c": 10, "u": 3, "d": 3, "t": 2, "m": 2}),
        ),
        ("outbox-routed", json!({})),
        ("outbox-with-position", json!({})),
    ] {
        let checked = check(read(&format!("captures/{capture}/stream.jsonl")), &[]);
        assert_eq!(
            (checked.code, &checked.report["ops"]),
            (3, &ops),
            "{capture}"
        );
    }
}

#[test]
fn flattening_that_kept_too_little_names_its_setting() {
    let without_op = check(r#"{"id": 1, "__deleted": "false"}"#, &[]);
    assert_eq!(without_op.code, 3);
    assert!(
        without_op.report["findings"]
            .to_string()
            .contains("add.fields=op")
    );
    let without_metadata = check(r#"{"id": 1, "name": "Ada"}"#, &[]);
    assert_eq!(without_metadata.code, 2);
    assert!(without_metadata.stderr.contains("no change metadata"));
}
