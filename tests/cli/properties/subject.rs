//! Decoded streams with their source logs, and ways to rearrange them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::Path;
use std::sync::LazyLock;

use gapless_core::{Body, Change, Evidence, Op, Options, Record, Report, SourceLine, Validator};
use gapless_debezium::{Decoder, SourceLog, read_raw_dump};
use gapless_scenario::Scenario;
use gapless_sim::{Keep, play};

use crate::support::captures;

#[derive(Clone)]
pub struct Pipeline {
    pub name: String,
    pub records: Vec<Record>,
    source: Vec<SourceLine>,
    is_healthy: bool,
}

/// Faults, and whether the stream is whole after them.
const SIMULATED: [(&str, bool); 6] = [
    ("idle-table", true),
    ("connector-crash", true),
    ("producer-retry", true),
    ("offset-ahead", false),
    ("record-dropped", false),
    ("slot-advanced", false),
];

static PIPELINES: LazyLock<Vec<Pipeline>> = LazyLock::new(|| {
    let with_source = captures()
        .into_iter()
        .filter(|(_, expected)| expected["with_source"].is_string());
    with_source
        .map(|(folder, expected)| Pipeline::read(&folder, expected["with_source"] == "complete"))
        .chain(SIMULATED.map(Pipeline::simulate))
        .collect()
});

pub fn pipelines() -> &'static [Pipeline] {
    &PIPELINES
}

pub fn healthy() -> impl Iterator<Item = &'static Pipeline> {
    pipelines().iter().filter(|pipeline| pipeline.is_healthy)
}

pub fn change(record: &Record) -> Option<&Change> {
    if let Body::Change(change) = &record.body {
        Some(change)
    } else {
        None
    }
}

impl Pipeline {
    fn read(folder: &Path, is_healthy: bool) -> Self {
        let mut decoder = Decoder::new(None);
        Self {
            name: folder.file_name().unwrap().to_string_lossy().into(),
            records: read_raw_dump(folder.join("stream.jsonl"))
                .unwrap()
                .iter()
                .map(|raw| decoder.decode(raw))
                .collect(),
            source: SourceLog::open(folder.join("source.jsonl"))
                .unwrap()
                .map(Result::unwrap)
                .collect(),
            is_healthy,
        }
    }

    fn simulate((fault, is_healthy): (&str, bool)) -> Self {
        let text = format!(
            "{}\n[[fault]]\nkind = \"{fault}\"\nat = \"6s\"",
            include_str!("simulated.toml")
        );
        let outcome = play(&Scenario::parse(&text, fault).unwrap(), Keep::Artifacts).unwrap();
        assert_eq!(outcome.judgement.has_loss(), !is_healthy, "{fault}");
        let (artifacts, mut decoder) = (outcome.artifacts.unwrap(), Decoder::new(None));
        Self {
            name: format!("simulated {fault}"),
            records: artifacts
                .dump
                .iter()
                .map(|raw| decoder.decode(raw))
                .collect(),
            source: artifacts.source_log,
            is_healthy,
        }
    }

    pub fn check(&self, with_source: bool) -> Report {
        self.check_restoring(with_source, |_| false)
    }

    /// Feeds the validator as `check` does, and replaces it by its checkpoint after the chosen steps.
    pub fn check_restoring(&self, with_source: bool, restores: impl Fn(usize) -> bool) -> Report {
        let mut validator = Validator::new(Options::default());
        let mut source = self
            .source
            .iter()
            .filter(|_| with_source)
            .cloned()
            .map(Evidence::Source);
        let mut records = self.records.iter().cloned().map(Evidence::Record);
        for step in 0.. {
            // After the start, lines come only every other step, so that records often have to wait for them.
            let line = (step % 2 == 0 && validator.wants_source())
                .then(|| source.next())
                .flatten();
            let Some(evidence) = line.or_else(|| records.next()).or_else(|| source.next()) else {
                break;
            };
            validator.handle(evidence).unwrap();
            if restores(step) {
                validator = Validator::restore(&validator.checkpoint()).unwrap();
            }
        }
        validator.finish()
    }

    fn with(&self, records: Vec<Record>) -> Self {
        Self {
            records,
            name: self.name.clone(),
            source: self.source.clone(),
            ..*self
        }
    }

    pub fn keeping(&self, keep: impl Fn(usize, &Record) -> bool) -> Self {
        let kept = self
            .records
            .iter()
            .enumerate()
            .filter(|(index, record)| keep(*index, record));
        self.with(kept.map(|(_, record)| record.clone()).collect())
    }

    pub fn swapped(&self, first: usize, second: usize) -> Self {
        let mut records = self.records.clone();
        records.swap(first, second);
        (records[first].offset, records[second].offset) =
            (records[second].offset, records[first].offset);
        self.with(records)
    }

    /// Each choice picks a partition and how many of its records come next.
    pub fn interleaved(&self, choices: &[(usize, usize)]) -> Self {
        let mut partitions: BTreeMap<_, VecDeque<_>> = BTreeMap::new();
        for record in &self.records {
            partitions
                .entry((&record.topic, record.partition))
                .or_default()
                .push_back(record.clone());
        }
        let (mut partitions, mut records): (Vec<_>, _) =
            (partitions.into_values().collect(), Vec::new());
        for &(pick, length) in choices.iter().cycle() {
            let Some(pick) = pick.checked_rem(partitions.len()) else {
                break;
            };
            let length = length.min(partitions[pick].len());
            records.extend(partitions[pick].drain(..length));
            partitions.retain(|partition| !partition.is_empty());
        }
        self.with(records)
    }

    fn changes(&self) -> BTreeSet<(&str, Op, Option<&str>, u64)> {
        let changes = self.records.iter().filter_map(change);
        let key = |change| Option::as_ref(change).map(gapless_core::Key::as_str);
        changes
            .filter_map(|change| {
                Some((
                    change.table.as_str(),
                    change.op,
                    key(&change.key),
                    change.position?.0,
                ))
            })
            .collect()
    }

    pub fn lacks_a_change_of(&self, whole: &Self) -> bool {
        self.changes() != whole.changes()
    }

    fn of_topic(&self, record: &Record) -> impl Iterator<Item = &Record> {
        self.records
            .iter()
            .filter(move |other| other.topic == record.topic)
    }

    /// The partition counts that the keys of the record's topic allow.
    fn fitting_counts(&self, record: &Record) -> Vec<u32> {
        let fits = |count: &u32| {
            self.of_topic(record).all(|other| {
                other
                    .key_bytes
                    .as_ref()
                    .is_none_or(|key| Some(key.hash % count) == other.partition)
            })
        };
        (1..=4096).filter(fits).collect()
    }

    pub fn is_partition_certain(&self, record: &Record) -> bool {
        self.fitting_counts(record)
            .iter()
            .all(|count| Some(record.key_bytes.as_ref().unwrap().hash % count) == record.partition)
    }

    /// Whether each partition of the record's topic has a change from a transaction that committed later.
    pub fn every_partition_passes(&self, record: &Record) -> bool {
        let place = |record| {
            let xid = change(record)
                .filter(|change| change.op != Op::Read)?
                .transaction?;
            self.source.iter().position(
                |line| matches!(line, SourceLine::Commit { xid: other, .. } if *other == xid),
            )
        };
        let later: BTreeSet<_> = self
            .of_topic(record)
            .filter(|other| place(other) > place(record))
            .map(|other| other.partition)
            .collect();
        self.fitting_counts(record) == [later.len() as u32]
    }
}
