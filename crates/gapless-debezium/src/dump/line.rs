//! One record as a tool printed it: a JSON object from kcat or rpk, or the console consumer's columns.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::console;
use crate::json::{self, Cursor, Json, JsonError};
use crate::raw::RecordView;

/// Room for the unescaped key and value, reused from line to line.
#[derive(Clone, Default)]
pub(crate) struct Buffers {
    key: Vec<u8>,
    value: Vec<u8>,
}

/// Fills `view`, which starts empty. On failure it has the record's place, if the line got that far.
pub(crate) fn read<'a>(
    line: &'a [u8],
    buffers: &'a mut Buffers,
    view: &mut RecordView<'a>,
) -> Result<(), String> {
    let mut object = Object::default();
    if line.first() == Some(&b'{') {
        match object.read(line, view) {
            Ok(()) if object.holds_record() => return object.unpack(buffers, view),
            Err(error) if !object.is_payload && object.holds_record() => {
                return Err(format!("this line {error}"));
            }
            _ => *view = RecordView::default(),
        }
    }
    console::read(line, view);
    Ok(())
}

/// The members of a line from kcat or rpk.
#[derive(Default)]
struct Object<'a> {
    key: Json<'a>,
    value: Json<'a>,
    has_topic: bool,
    has_place: bool,
    has_other_members: bool,
    /// The object is Debezium's own key or value.
    is_payload: bool,
    is_from_rpk: bool,
    is_base64: bool,
    key_was_avro: bool,
}

impl<'a> Object<'a> {
    fn read(&mut self, line: &'a [u8], view: &mut RecordView<'a>) -> json::Result<()> {
        let mut cursor = Cursor::new(line);
        cursor.members(|cursor, name| {
            match name {
                b"topic" => (view.topic, self.has_topic) = (cursor.bytes()?, true),
                b"partition" => {
                    view.partition = cursor
                        .value()?
                        .u64()
                        .and_then(|number| number.try_into().ok());
                    self.has_place = true;
                }
                b"offset" => (view.offset, self.has_place) = (cursor.value()?.u64(), true),
                b"ts" => view.timestamp_ms = cursor.value()?.i64(),
                b"timestamp" => {
                    (view.timestamp_ms, self.is_from_rpk) = (cursor.value()?.i64(), true)
                }
                b"headers" => read_headers(cursor, view)?,
                b"key" => self.key = cursor.value()?,
                b"payload" | b"value" => self.value = cursor.value()?,
                b"encoding" => self.is_base64 = cursor.value()?.quoted() == Some(b"base64"),
                b"key_schema_id" => self.key_was_avro = cursor.value()?.is_present(),
                b"tstype" | b"broker" | b"value_schema_id" => cursor.skip()?,
                b"before" | b"after" | b"schema" | b"op" | b"status" if !self.has_topic => {
                    // The decoder reads it, so there is no need to scan it twice.
                    self.is_payload = true;
                    return Err(JsonError::Invalid);
                }
                _ => self.has_other_members = cursor.value()?.is_present(),
            }
            Ok(())
        })?;
        cursor.end()
    }

    fn holds_record(&self) -> bool {
        let plain = !self.has_other_members && self.value.is_present();
        (self.has_topic && self.has_place)
            || (plain && (self.has_topic || self.has_place || self.key.is_present()))
    }

    fn unpack(&self, buffers: &'a mut Buffers, view: &mut RecordView<'a>) -> Result<(), String> {
        // rpk leaves out a null key or value.
        if !self.value.is_present() && !self.is_from_rpk {
            return Err("this record has no `payload` or `value`".into());
        }
        view.key_omitted = !self.key.is_present() && !self.is_from_rpk;
        view.key_reprinted =
            self.key_was_avro || !(self.key.is_null() || self.key.quoted().is_some());
        view.key = self.content(self.key, &mut buffers.key)?;
        view.value = self.content(self.value, &mut buffers.value)?;
        if self.is_base64 {
            for value in view
                .headers
                .iter_mut()
                .filter_map(|(_, value)| value.as_mut())
            {
                *value = from_base64(value)?.into();
            }
        }
        Ok(())
    }

    fn content(&self, part: Json<'a>, buffer: &'a mut Vec<u8>) -> Result<Option<&'a [u8]>, String> {
        Ok(match part.quoted() {
            Some(text) if self.is_base64 => {
                *buffer = from_base64(json::unescape(text, buffer))?;
                Some(buffer)
            }
            Some(text) => Some(json::unescape(text, buffer)),
            None => (!part.is_null()).then_some(part.0),
        })
    }
}

fn from_base64(text: &[u8]) -> Result<Vec<u8>, String> {
    BASE64_STANDARD
        .decode(text)
        .map_err(|error| format!("this record has invalid base64: {error}"))
}

/// Headers come as an object, as a flat list of names and values, as pairs, or as rpk's `key` and `value` objects.
fn read_headers<'a>(cursor: &mut Cursor<'a>, view: &mut RecordView<'a>) -> json::Result<()> {
    if cursor.peek()? == b'{' {
        return cursor.members(|cursor, name| {
            view.headers
                .push((Cow::Owned(name.to_vec()), cursor.bytes()?));
            Ok(())
        });
    }
    let mut name = None;
    cursor.elements(|cursor| {
        match (name.take(), cursor.peek()?) {
            (Some(name), _) => view.headers.push((name, cursor.bytes()?)),
            (None, b'[') => read_headers(cursor, view)?,
            (None, b'{') => {
                let (mut name, mut value) = (None, None);
                cursor.members(|cursor, member| {
                    *(if member == b"key" {
                        &mut name
                    } else {
                        &mut value
                    }) = cursor.bytes()?;
                    Ok(())
                })?;
                view.headers.push((name.unwrap_or_default(), value));
            }
            (None, _) => name = cursor.bytes()?,
        }
        Ok(())
    })
}
