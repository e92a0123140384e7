//! Transactions that a scenario file spells out.

use std::time::Duration;

use gapless_core::Name;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::is_default;

/// It starts late if it would wait for another's row lock.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Transaction {
    #[serde(with = "humantime_serde")]
    #[schemars(with = "String")]
    pub at: Duration,
    /// The writes are spread evenly over this time, the first at `at`, and then it ends.
    #[serde(default, with = "humantime_serde", skip_serializing_if = "is_default")]
    #[schemars(with = "String")]
    pub open_for: Duration,
    #[serde(default, skip_serializing_if = "is_default")]
    pub rollback: bool,
    pub writes: Vec<Write>,
}

/// One statement. As in SQL, it does nothing if its row is absent, or if the row to insert is there.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Write {
    pub op: Verb,
    #[schemars(with = "String")]
    pub table: Name,
    #[serde(default)]
    pub id: u32,
    /// For `key-update`, the new id. For `copy`, the last id.
    pub to: Option<u32>,
}

impl Write {
    /// The ids that it locks.
    pub fn ids(&self) -> impl Iterator<Item = u32> + use<> {
        let (last, moved_to) = match self.op {
            Verb::Copy => (self.to.unwrap_or(self.id), None),
            _ => (self.id, self.to),
        };
        (self.id..=last).chain(moved_to)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Verb {
    /// In an outbox table, the row is deleted again at once.
    Insert,
    Update,
    Delete,
    KeyUpdate,
    Copy,
    Truncate,
}
