//! A record's key: the row that it names, and the bytes that Kafka hashed.

use gapless_core::{Key, KeyFrame, Name};
use xxhash_rust::xxh3::xxh3_64;

use super::Names;
use crate::json::{self, Cursor, Json};

/// The key inside its `schema` or `schemaId` wrapper, and how it was framed. None if it is not JSON.
pub(super) fn unwrap<'a>(text: &'a [u8], names: &mut Names) -> Option<(Json<'a>, KeyFrame)> {
    let mut cursor = Cursor::new(text);
    let (mut schema, mut payload, mut has_columns) = (Json::default(), Json::default(), false);
    let read = cursor.values(
        #[inline(always)]
        |name, value| match name {
            b"schema" if value.is_object() || value.is_null() => schema = value,
            b"schemaId" => schema = value,
            b"payload" => payload = value,
            _ => has_columns = true,
        },
    );
    read.and_then(|()| cursor.end()).ok()?;
    if has_columns || !schema.is_present() || !payload.is_present() {
        return Some((Json(text.trim_ascii()), KeyFrame::Bare));
    }
    let frame = match text
        .strip_suffix(b"}")
        .and_then(|text| text.strip_suffix(payload.0))
    {
        Some(prefix) => KeyFrame::Wrapped(names.get(prefix)),
        None => KeyFrame::Opaque(xxh3_64(schema.0)),
    };
    Some((payload, frame))
}

/// The key's columns as the source log has them. None if a transform has left no columns.
///
/// `added_column` is the one by which a rerouting transform keeps its tables' keys apart.
pub(super) fn columns(key: Json<'_>, added_column: &str) -> Option<Key> {
    let text = str::from_utf8(key.0).ok().filter(|_| key.is_object())?;
    let rerouted = text.len() > added_column.len() && text.contains(added_column);
    if !rerouted && !key.0[1..].contains(&b'{') {
        return Some(Key::new(text));
    }
    let mut columns = serde_json::Map::new();
    let mut is_valid = true;
    key.each_member(|name, value| {
        let name = String::from_utf8_lossy(name);
        if name != added_column {
            match without_union(value) {
                Some(value) => drop(columns.insert(name.into_owned(), value)),
                None => is_valid = false,
            }
        }
    });
    is_valid.then(|| Key::new(&serde_json::Value::Object(columns).to_string()))
}

/// Avro's JSON encoding wraps a nullable column in the name of its type, and writes bytes as one character each.
fn without_union(column: Json<'_>) -> Option<serde_json::Value> {
    use base64::prelude::{BASE64_STANDARD, Engine};
    let value = match column
        .branch()
        .as_ref()
        .map(|(name, value)| (&name[..], *value))
    {
        Some((b"int" | b"long" | b"string" | b"boolean" | b"float" | b"double", value)) => value,
        Some((b"bytes", value)) => {
            let bytes: Vec<u8> = value.text()?.chars().map(|letter| letter as u8).collect();
            return Some(BASE64_STANDARD.encode(bytes).into());
        }
        _ => column,
    };
    serde_json::from_slice(value.0).ok()
}

/// An outbox event's key or id as plain text.
pub(super) fn plain(text: &[u8], names: &mut Names) -> Name {
    let value = unwrap(text, names)
        .map(|(value, _)| value)
        .filter(|value| json::parse(value.0).is_ok() && !value.is_object());
    let bytes = value.and_then(Json::bytes).unwrap_or(text.into());
    Name::new(String::from_utf8_lossy(&bytes))
}
