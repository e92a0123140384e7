//! A terse way to tell the validator what a source committed and what the stream delivered.

use std::collections::BTreeMap;

use gapless_core::*;

pub const TABLE: &str = "public.t";

#[derive(Clone)]
pub struct Story {
    pub validator: Validator,
    /// Record `n` belongs to the transaction that commits at `commit(n)`.
    changes: Vec<Change>,
    offsets: BTreeMap<&'static str, u64>,
    now_ms: u64,
}

pub fn commit(number: usize) -> Position {
    Position(1100 + 100 * number as u64)
}

pub fn key(id: u64) -> Option<Key> {
    Some(Key::new(&format!(r#"{{"id":{id}}}"#)))
}

impl Story {
    /// One table of one row, snapshotted at 1000, in a topic of one partition.
    pub fn new(settings: Settings, options: Options) -> Self {
        let options = Options {
            partitions: [("t".into(), 1), ("markers".into(), 1)].into(),
            ..options
        };
        let mut story = Self {
            validator: Validator::new(options),
            changes: Vec::new(),
            offsets: BTreeMap::new(),
            now_ms: 0,
        };
        story.tell(Evidence::Config(settings));
        story
    }

    pub fn witnessed(settings: Settings, options: Options) -> Self {
        let mut story = Self::new(settings, options);
        story.start_witness(Position(1000), Some(1));
        story.snapshot();
        story
    }

    pub fn plain() -> Self {
        Self::witnessed(Settings::default(), Options::default())
    }

    pub fn start_witness(&mut self, lsn: Position, rows: Option<u64>) {
        self.tell(Evidence::Source(SourceLine::Start {
            lsn,
            rows: [(TABLE.into(), rows)].into(),
            blind: BTreeMap::new(),
        }));
    }

    pub fn snapshot(&mut self) {
        let (position, previous_commit) = (Some(Position(1000)), PreviousCommit::None);
        self.send_change(Change {
            table: TABLE.into(),
            key: key(0),
            position,
            previous_commit,
            snapshot: SnapshotMarker::Last,
            run: Some(1),
            ..Change::default()
        });
    }

    pub fn tell(&mut self, evidence: Evidence) {
        self.validator.handle(evidence).unwrap();
    }

    /// Commits one transaction for each change, without telling the witness.
    pub fn commit_unseen(&mut self, changes: &[(Op, Option<Key>)]) -> std::ops::Range<usize> {
        let first = self.changes.len();
        for (number, (op, key)) in (first..).zip(changes.iter().cloned()) {
            self.changes.push(Change {
                op,
                key,
                table: TABLE.into(),
                position: Some(Position(commit(number).0 - 50)),
                previous_commit: number
                    .checked_sub(1)
                    .map_or(PreviousCommit::None, |before| {
                        PreviousCommit::At(commit(before))
                    }),
                transaction: Some(number as u64),
                run: Some(1),
                ..Change::default()
            });
        }
        first..self.changes.len()
    }

    pub fn witness(&mut self, numbers: impl IntoIterator<Item = usize>) {
        for number in numbers {
            let Change {
                op,
                key,
                position,
                table,
                ..
            } = self.changes[number].clone();
            let xid = number as u64;
            self.tell(Evidence::Source(SourceLine::Change {
                xid,
                lsn: position.unwrap(),
                table,
                op,
                key,
            }));
            self.tell(Evidence::Source(SourceLine::Commit {
                xid,
                lsn: commit(number),
            }));
        }
    }

    pub fn commit(&mut self, changes: &[(Op, Option<Key>)]) {
        let numbers = self.commit_unseen(changes);
        self.witness(numbers);
    }

    pub fn update(&mut self, ids: impl IntoIterator<Item = u64>) {
        self.commit(&updates(ids));
    }

    pub fn change(&self, number: usize) -> Change {
        self.changes[number].clone()
    }

    pub fn send(&mut self, numbers: impl IntoIterator<Item = usize>) {
        numbers
            .into_iter()
            .for_each(|number| self.send_change(self.change(number)));
    }

    /// Sends whole transactions from one task, with their metadata.
    pub fn send_marked(&mut self, run: u64, numbers: impl IntoIterator<Item = usize>) {
        for number in numbers {
            self.marker(number, None);
            self.send_change(Change {
                run: Some(run),
                table_order: Some(1),
                ..self.change(number)
            });
            self.marker(number, Some(1));
        }
    }

    pub fn marker(&mut self, number: usize, count: Option<u64>) {
        let counts = count.map(|count| [(TABLE.into(), count)].into_iter().collect());
        let position = if count.is_some() {
            Some(commit(number))
        } else {
            self.changes[number].position
        };
        self.send_body(
            "markers",
            Body::Marker(Marker {
                transaction: number as u64,
                position,
                gtid: None,
                counts,
            }),
        );
    }

    pub fn send_change(&mut self, change: Change) {
        self.send_body("t", Body::Change(change));
    }

    pub fn send_body(&mut self, topic: &'static str, body: Body) {
        let offset = Some(self.skip_offsets(topic, 1) - 1);
        self.tell(Evidence::Record(Record {
            topic: topic.into(),
            partition: Some(0),
            offset,
            connector: None,
            key_bytes: None,
            body,
        }));
    }

    /// Returns the topic's new end. Records that are in Kafka but not read take up offsets in this way.
    pub fn skip_offsets(&mut self, topic: &'static str, count: i64) -> u64 {
        let end = self.offsets.entry(topic).or_default();
        *end = end.strict_add_signed(count);
        *end
    }

    /// One round of a live driver. The table's topic starts at `start`, and has `unread` records to come.
    pub fn poll_with(&mut self, committed: Option<Position>, start: u64, unread: u64) {
        self.tell(Evidence::Committed(committed));
        let bounds = self.offsets.iter().map(|(&topic, &end)| {
            let (start, end) = if topic == "t" {
                (start, end + unread)
            } else {
                (0, end)
            };
            TopicBounds {
                topic: topic.into(),
                compacted: false,
                partitions: vec![OffsetBounds { start, end }],
            }
        });
        self.tell(Evidence::Topics(bounds.collect()));
        self.now_ms += 500;
        self.tell(Evidence::Time(self.now_ms));
    }

    pub fn poll(&mut self, committed: Option<Position>) {
        self.poll_with(committed, 0, 0);
    }

    /// Each finding as `verdict kind`, then the ids that it names, then its resolution.
    pub fn verdict(&self) -> String {
        let report = self.validator.clone().finish();
        let findings = report.findings.iter().map(|finding| {
            let named = finding.missing.iter().chain(&finding.reordered);
            let ids = named.map(|change| {
                change.key.as_ref().map_or("-".into(), |key| {
                    key.as_str().replace(|c: char| !c.is_numeric(), "")
                })
            });
            let words = [finding.kind.to_string()]
                .into_iter()
                .chain(ids)
                .chain(finding.resolution.map(|resolution| resolution.to_string()));
            format!("; {}", words.collect::<Vec<_>>().join(" "))
        });
        format!("{}{}", report.verdict, findings.collect::<String>())
    }
}

pub fn updates(ids: impl IntoIterator<Item = u64>) -> Vec<(Op, Option<Key>)> {
    ids.into_iter().map(|id| (Op::Update, key(id))).collect()
}
