//! The columns of `kafka-console-consumer`: timestamp, partition, offset, headers, key and value, any but the last optional.

use crate::json::{Cursor, Json};
use crate::raw::RecordView;

pub(super) fn read<'a>(mut line: &'a [u8], view: &mut RecordView<'a>) {
    while let Some((column, rest)) = split(line, b'\t').filter(|_| !starts_json(line)) {
        let (label, number) = split(column, b':').unwrap_or((column, b""));
        match label {
            b"CreateTime" | b"LogAppendTime" => view.timestamp_ms = Json(number).i64(),
            b"Partition" => {
                view.partition = Json(number).u64().and_then(|number| number.try_into().ok())
            }
            b"Offset" => view.offset = Json(number).u64(),
            b"NO_TIMESTAMP" | b"NO_HEADERS" | b"Delivery" | b"Epoch" => {}
            _ if view.headers.is_empty() && is_headers(label, column, rest) => {
                read_headers(column, view)
            }
            _ => break,
        }
        line = rest;
    }
    let (key, value) = split_key(line).map_or((None, line), |(key, value)| (Some(key), value));
    view.key_omitted = key.is_none();
    view.key = key.filter(|key| *key != b"null");
    view.value = Some(value).filter(|value| *value != b"null");
}

fn split(text: &[u8], separator: u8) -> Option<(&[u8], &[u8])> {
    memchr::memchr(separator, text).map(|at| (&text[..at], &text[at + 1..]))
}

fn starts_json(text: &[u8]) -> bool {
    matches!(text, [b'{' | b'"', ..])
}

/// Before the last column it could also be a plain key, such as `Struct{id=a:b}`.
fn is_headers(name: &[u8], column: &[u8], rest: &[u8]) -> bool {
    name.len() < column.len() && (rest.contains(&b'\t') || !name.contains(&b'{'))
}

/// Commas separate `name:value` pairs, and are also found inside values that are JSON.
fn read_headers<'a>(mut text: &'a [u8], view: &mut RecordView<'a>) {
    while let Some((name, rest)) = split(text, b':') {
        let mut cursor = Cursor::new(rest);
        let json_length = if starts_json(rest) {
            cursor.value().map_or(0, |value| value.0.len())
        } else {
            0
        };
        let length = memchr::memchr(b',', &rest[json_length..])
            .map_or(rest.len(), |more| json_length + more);
        let value = Some(&rest[..length]).filter(|value| *value != b"null");
        view.headers.push((name.into(), value.map(Into::into)));
        text = rest.get(length + 1..).unwrap_or_default();
    }
}

/// The separator is a tab, or after a JSON key whatever punctuation `key.separator` or kcat's `-K` was set to.
fn split_key(line: &[u8]) -> Option<(&[u8], &[u8])> {
    if !starts_json(line) {
        return split(line, b'\t');
    }
    let mut cursor = Cursor::new(line);
    let key = cursor.value().ok()?.0;
    let rest = cursor.rest();
    let (separator, value) = rest.split_at(
        rest.iter()
            .take_while(|byte| b"\t -|:;=>#".contains(byte))
            .count(),
    );
    separator
        .iter()
        .any(|byte| *byte != b' ')
        .then_some((key, value))
}
