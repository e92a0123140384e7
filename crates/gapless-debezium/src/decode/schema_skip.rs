//! Passing over the schema that JsonConverter repeats in every record, which is most of the record's bytes.

use rustc_hash::FxHashMap;
use xxhash_rust::xxh3::xxh3_64;

use crate::json::{self, Cursor};

const MAX_KEPT_BYTES: usize = 4 << 20;

/// Each topic's latest schema, whose syntax has been checked.
#[derive(Clone, Default)]
pub(super) struct SchemaSkip {
    latest: FxHashMap<u64, Box<[u8]>>,
    kept_bytes: usize,
}

impl SchemaSkip {
    pub fn skip(&mut self, cursor: &mut Cursor<'_>, topic: &[u8]) -> json::Result<()> {
        let topic = xxh3_64(topic);
        if self
            .latest
            .get(&topic)
            .is_some_and(|schema| cursor.skip_known(schema))
        {
            return Ok(());
        }
        let schema = cursor.value()?;
        if schema.is_object() && schema.0.len() < MAX_KEPT_BYTES {
            if self.kept_bytes > MAX_KEPT_BYTES {
                *self = Self::default();
            }
            self.kept_bytes += schema.0.len();
            self.kept_bytes -= self
                .latest
                .insert(topic, schema.0.into())
                .map_or(0, |older| older.len());
        }
        Ok(())
    }
}
