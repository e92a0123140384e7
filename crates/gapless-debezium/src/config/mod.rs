//! A connector's config, as Kafka Connect takes it or gives it back.

mod beat;
mod settings;

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use gapless_core::Settings;
use serde_json::Value;

pub use beat::BeatCounter;

use crate::input::{self, InputError};

const MAX_CONFIG_BYTES: u64 = 16 << 20;

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error(transparent)]
    Input(#[from] InputError),
    #[error("{0}")]
    Invalid(String),
}

/// A connector's properties. `Debug` shows no secrets.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct ConnectorConfig {
    properties: BTreeMap<String, String>,
    settings: Settings,
}

impl ConnectorConfig {
    /// Fails on a table pattern or an operation that cannot be understood.
    pub fn from_map(properties: BTreeMap<String, String>) -> Result<Self, ConfigError> {
        let mut config = Self {
            properties,
            settings: Settings::default(),
        };
        config.settings = settings::derive(&config).map_err(ConfigError::Invalid)?;
        Ok(config)
    }

    /// Reads Connect's JSON, with or without the `name` and `config` wrapper, or a `.properties` file.
    pub fn parse(text: &str) -> Result<Self, ConfigError> {
        let text = text.trim_start_matches('\u{feff}');
        let properties = if text.trim_start().starts_with(['{', '[', '/']) {
            from_json(text)
        } else {
            from_properties(text)
        };
        let config = Self::from_map(properties.map_err(ConfigError::Invalid)?)?;
        let telling = [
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
        if !(config.properties.keys())
            .any(|name| telling.iter().any(|start| name.starts_with(start)))
        {
            return Err(ConfigError::Invalid(
                "this is not a connector's config: it has no property such as `connector.class` or `topic.prefix`. \
                 Give the JSON that Connect takes, or a .properties file".into(),
            ));
        }
        Ok(config)
    }

    pub fn read(path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        let path = path.as_ref();
        let mut bytes = Vec::new();
        (input::open(path)?
            .take(MAX_CONFIG_BYTES + 1)
            .read_to_end(&mut bytes))
        .map_err(|error| InputError::new(path, None, error))?;
        if bytes.len() as u64 > MAX_CONFIG_BYTES {
            return Err(InputError::new(path, None, "a config may have 16 MiB at most").into());
        }
        let text = str::from_utf8(&bytes).map_err(|error| {
            InputError::new(path, None, format!("save this file as UTF-8 ({error})"))
        })?;
        Ok(Self::parse(text).map_err(|error| InputError::new(path, None, error))?)
    }

    /// A property's value without surrounding space. An empty one counts as unset.
    pub fn get(&self, name: &str) -> Option<&str> {
        Some(self.properties.get(name)?.trim()).filter(|value| !value.is_empty())
    }

    /// Whether a property is `true`.
    pub fn is_on(&self, name: &str) -> bool {
        self.get(name)
            .is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    /// The items of a comma-separated property, in which `\,` is a comma.
    pub fn list(&self, name: &str) -> Vec<String> {
        (self
            .get(name)
            .unwrap_or_default()
            .replace("\\,", "\0")
            .split(','))
        .map(|item| item.trim().replace('\0', ","))
        .filter(|item| !item.is_empty())
        .collect()
    }

    pub fn name(&self) -> Option<&str> {
        self.get("name")
    }

    /// Debezium 1.x called it `database.server.name`.
    pub fn topic_prefix(&self) -> Option<&str> {
        self.get("topic.prefix")
            .or(self.get("database.server.name"))
    }

    /// What decides which changes belong in the stream.
    pub fn settings(&self) -> Settings {
        self.settings.clone()
    }

    pub fn beat_counter(&self) -> Option<BeatCounter> {
        BeatCounter::from_query(self.get("heartbeat.action.query")?)
    }

    /// The transforms in use, in order.
    pub fn transforms(&self) -> Vec<Transform<'_>> {
        (self.list("transforms").into_iter())
            .map(|alias| Transform {
                config: self,
                alias,
            })
            .collect()
    }

    /// The first transform whose class has this simple name.
    pub fn transform(&self, class: &str) -> Option<Transform<'_>> {
        self.transforms()
            .into_iter()
            .find(|transform| transform.class() == class)
    }

    /// Every property, secrets included.
    pub fn properties(&self) -> &BTreeMap<String, String> {
        &self.properties
    }

    /// The properties, with each value that may hold a secret replaced.
    pub fn redacted(&self) -> BTreeMap<String, String> {
        let names = [
            "password",
            "secret",
            "token",
            "credential",
            "jaas",
            "user.info",
            "ssl.key",
            "keystore.key",
            "api.key",
            "access.key",
            "connection.string",
        ];
        (self.properties.iter())
            .map(|(name, value)| {
                let (lower_name, lower_value) = (name.to_lowercase(), value.to_lowercase());
                let secret = names.iter().any(|word| lower_name.contains(word))
                    || lower_value.contains("password")
                    || (value.contains('@')
                        && (value.contains("://") || value.starts_with("jdbc:")));
                (
                    name.clone(),
                    if secret { "********" } else { value }.to_owned(),
                )
            })
            .collect()
    }
}

impl std::fmt::Debug for ConnectorConfig {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.redacted().fmt(formatter)
    }
}

/// One single-message transform of a connector.
#[derive(Clone, Debug)]
pub struct Transform<'a> {
    config: &'a ConnectorConfig,
    pub alias: String,
}

impl<'a> Transform<'a> {
    /// The class without its package, such as `EventRouter` or `ExtractField$Key`.
    pub fn class(&self) -> &'a str {
        simple_name(self.get("type").unwrap_or_default())
    }

    /// The full name of one of its properties.
    pub fn property(&self, name: &str) -> String {
        format!("transforms.{}.{name}", self.alias)
    }

    pub fn get(&self, name: &str) -> Option<&'a str> {
        self.config.get(&self.property(name))
    }

    pub fn list(&self, name: &str) -> Vec<String> {
        self.config.list(&self.property(name))
    }

    pub(crate) fn flattens(&self) -> bool {
        matches!(
            self.class(),
            "ExtractNewRecordState" | "ExtractNewDocumentState"
        )
    }

    fn is_negated(&self) -> bool {
        self.config.is_on(&self.property("negate"))
    }

    fn predicate(&self, name: &str) -> Option<&'a str> {
        self.config
            .get(&format!("predicates.{}.{name}", self.get("predicate")?))
    }
}

fn simple_name(class: &str) -> &str {
    class.rsplit('.').next().unwrap_or(class)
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

#[cfg(test)]
mod tests;
