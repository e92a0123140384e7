//! Avro and schema registries. A datum is rewritten as JSON, so that one decoder reads every format.

mod datum;
mod framing;
mod registry;
mod routes;
mod schema;

use std::sync::Arc;

use rustc_hash::FxHashMap;

pub(crate) use framing::{KEY, Part, SchemaId, VALUE, may_be_framed};
pub use registry::{ApicurioId, Registry, RegistryAuth, RegistryOptions, RegistryUnavailable};

use crate::raw::RecordView;
use registry::Format;

pub(crate) enum Failure {
    Unavailable(RegistryUnavailable),
    /// Asking again would not help.
    Unreadable(String),
}

/// One thread's way to a registry, with the schemas that it has used.
#[derive(Clone, Default)]
pub(crate) struct Schemas {
    pub registry: Option<Registry>,
    used: FxHashMap<SchemaId, Arc<Format>>,
}

/// A key or a value as JSON, with its schema's id if it had one.
pub(crate) type Unframed<'a> = (Option<&'a [u8]>, Option<SchemaId>);

impl Schemas {
    #[inline(always)]
    pub fn unframe<'a>(
        &mut self,
        part: &Part,
        view: &RecordView<'_>,
        bytes: Option<&'a [u8]>,
        json: &'a mut Vec<u8>,
    ) -> Result<Unframed<'a>, Failure> {
        match bytes.and_then(|bytes| part.frame(view, bytes)) {
            Some((id, datum)) => Ok((Some(self.read(id, datum, json)?), Some(id))),
            None => Ok((bytes, None)),
        }
    }

    fn read<'a>(
        &mut self,
        id: SchemaId,
        datum: &'a [u8],
        json: &'a mut Vec<u8>,
    ) -> Result<&'a [u8], Failure> {
        if !self.used.contains_key(&id) {
            let missing = || {
                Failure::Unreadable(
                    "this record is Avro. Give its schema registry with --registry URL".into(),
                )
            };
            self.used
                .insert(id, self.registry.as_ref().ok_or_else(missing)?.format(id)?);
        }
        match &*self.used[&id] {
            Format::Json => Ok(datum),
            Format::Avro(schema) => match datum::to_json(schema, datum, json) {
                Ok(()) => Ok(json),
                Err(reason) => Err(Failure::Unreadable(format!(
                    "{reason} (id {}). Is it the right registry and, for Apicurio, the right --registry-id?",
                    id.number()
                ))),
            },
        }
    }
}

/// Rewrites an Avro datum as the JSON that Connect's JsonConverter would have written without schemas.
///
/// ```
/// let schema = r#"{"type": "record", "name": "Key", "fields": [{"name": "id", "type": "long"}]}"#;
/// assert_eq!(gapless_debezium::avro_to_json(schema, &[14]).unwrap(), br#"{"id":7}"#);
/// ```
pub fn avro_to_json(schema: &str, datum: &[u8]) -> Result<Vec<u8>, String> {
    let (mut parsed, mut json) = (schema::Schema::default(), Vec::new());
    parsed.add(&serde_json::from_str(schema).map_err(|error| error.to_string())?)?;
    datum::to_json(&parsed, datum, &mut json)?;
    Ok(json)
}
