//! The forms in which people save a connector's properties.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use serde_json::Value;

use crate::input::{self, InputError};

const MAX_CONFIG_BYTES: u64 = 16 << 20;

/// Every connector's config has a property that starts with one of these.
const TELLING: [&str; 12] = [
    "connector.class",
    "topic.prefix",
    "database.",
    "table.",
    "schema.",
    "transforms",
    "skipped.",
    "snapshot.",
    "heartbeat.",
    "provide.",
    "plugin.",
    "slot.",
];

pub(super) fn read(path: &Path) -> Result<BTreeMap<String, String>, InputError> {
    let mut bytes = Vec::new();
    (input::open(path)?
        .take(MAX_CONFIG_BYTES + 1)
        .read_to_end(&mut bytes))
    .map_err(|error| InputError::new(path, None, error))?;
    if bytes.len() as u64 > MAX_CONFIG_BYTES {
        return Err(InputError::new(
            path,
            None,
            "a config may have 16 MiB at most",
        ));
    }
    let text = str::from_utf8(&bytes).map_err(|error| {
        InputError::new(path, None, format!("save this file as UTF-8 ({error})"))
    })?;
    parse(text).map_err(|error| InputError::new(path, None, error))
}

pub(super) fn parse(text: &str) -> Result<BTreeMap<String, String>, String> {
    let text = text.trim_start_matches('\u{feff}');
    let properties = if text.trim_start().starts_with(['{', '[', '/']) {
        from_json(text)?
    } else if let Some(line) = first_yaml_line(text) {
        return Err(format!(
            "line {line} is YAML. Give the connector's properties as JSON, or as a .properties file"
        ));
    } else {
        from_properties(text)?
    };
    if !(properties.keys()).any(|name| TELLING.iter().any(|start| name.starts_with(start))) {
        return Err("this is not a connector's config: it has no property such as `connector.class` or `topic.prefix`. \
                    Give the JSON that Connect takes, or a .properties file".into());
    }
    Ok(properties)
}

/// YAML also parses as properties, but with its quotes and block markers in the values.
fn first_yaml_line(text: &str) -> Option<usize> {
    let mut lines = text.lines().map(str::trim);
    lines
        .position(|line| ["---", "spec:", "config:", "source:"].contains(&line))
        .map(|index| index + 1)
}

fn from_json(text: &str) -> Result<BTreeMap<String, String>, String> {
    let mut outer: serde_json::Map<String, Value> =
        serde_json::from_str(text).map_err(|error| match error.classify() {
            // Its message would quote a value, which may be a password.
            serde_json::error::Category::Data => "the config must be one JSON object".into(),
            _ => format!("invalid JSON: {error}"),
        })?;
    let members = match outer.remove("config") {
        Some(Value::Object(mut inner)) => {
            inner.extend(outer.remove_entry("name"));
            inner
        }
        _ => outer,
    };
    let mut properties = BTreeMap::new();
    for (name, value) in members {
        match value {
            Value::Null => None,
            Value::String(text) => properties.insert(name, text),
            Value::Bool(_) | Value::Number(_) => properties.insert(name, value.to_string()),
            Value::Array(_) | Value::Object(_) => {
                return Err(format!("`{name}` must be text, a number or a boolean"));
            }
        };
    }
    Ok(properties)
}

/// Debezium Server's `application.properties` has the same properties under prefixes.
fn from_properties(text: &str) -> Result<BTreeMap<String, String>, String> {
    let mut properties = BTreeMap::new();
    java_properties::PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8)
        .read_into(|name, value| {
            let bare = (name.strip_prefix("debezium.source.")).or(name.strip_prefix("debezium."));
            properties.insert(bare.unwrap_or(&name).to_owned(), value);
        })
        .map_err(|error| error.to_string())?;
    Ok(properties)
}
