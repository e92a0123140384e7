//! All that the validator was told and said, and its hash.

use std::time::Duration;

use gapless_core::{Evidence, Finding};
use gapless_debezium::RawRecord;
use gapless_scenario::FaultKind;
use serde::Serialize;
use xxhash_rust::xxh3::xxh3_64_with_seed;

#[derive(Clone, Debug, Serialize)]
pub struct Traced {
    pub at_ms: u64,
    #[serde(flatten)]
    pub entry: Entry,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    Evidence(Evidence<RawRecord>),
    Finding(Finding),
    Fault(FaultKind),
    /// The validator went back to its last checkpoint.
    Restore(()),
}

pub struct Trace {
    pub hash: u64,
    pub entries: Option<Vec<Traced>>,
    buffer: Vec<u8>,
}

impl Trace {
    pub fn new(keeps_entries: bool) -> Self {
        Self {
            hash: 0,
            entries: keeps_entries.then(Vec::new),
            buffer: Vec::new(),
        }
    }

    fn mix(&mut self, bytes: &[u8]) {
        self.hash = xxh3_64_with_seed(bytes, self.hash);
    }

    pub fn mix_serialised(&mut self, value: &impl Serialize) {
        self.buffer.clear();
        rmp_serde::encode::write(&mut self.buffer, value)
            .expect("the trace's types can be serialised");
        self.hash = xxh3_64_with_seed(&self.buffer, self.hash);
    }

    fn keep(&mut self, now: Duration, entry: impl FnOnce() -> Entry) {
        if let Some(entries) = &mut self.entries {
            entries.push(Traced {
                at_ms: now.as_millis() as u64,
                entry: entry(),
            });
        }
    }

    pub fn evidence(&mut self, now: Duration, evidence: &Evidence<RawRecord>) {
        match evidence {
            // A value names its own topic and key, or follows a record that does.
            Evidence::Record(record) => {
                self.hash ^=
                    record.offset.unwrap_or(0) << 16 | u64::from(record.partition.unwrap_or(0));
                self.mix(record.value.as_deref().unwrap_or_default());
            }
            other => self.mix_serialised(other),
        }
        self.keep(now, || Entry::Evidence(evidence.clone()));
    }

    pub fn note(&mut self, now: Duration, entry: Entry) {
        self.mix_serialised(&(now, &entry));
        self.keep(now, || entry);
    }
}
