//! Turns decoded messages into source-log lines, in batches of bounded size.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use crossbeam_channel::Sender;
use gapless_core::{Key, Name, Op, Position, SourceLine};

use super::catalog::{Catalog, Route};
use super::output::{Action, Message, Row, Value, plain_table_name};
use super::overlap::{Commit, Overlap, Tail};
use super::row_key::keys_of;
use super::server::Server;
use super::witnessed::{Batch, Coverage, Mark, OutboxRow, Witnessed};
use crate::database::Session;

const BATCH_LINES: usize = 1000;
/// Bounds a batch of wide outbox rows.
const BATCH_KEPT_BYTES: usize = 1 << 20;
/// A transaction without changes may be DDL, after which the catalog is read again, but no more often than this.
const CATALOG_MIN_AGE: Duration = Duration::from_millis(500);
const CATALOG_MAX_AGE: Duration = Duration::from_secs(5);

pub(super) struct Assembler {
    pub mark: Mark,
    pub catalog: Catalog,
    pub overlap: Overlap,
    sender: Sender<Witnessed>,
    keep_outbox_rows: bool,
    /// Tables that a change showed to be beyond matching.
    found_blind: BTreeMap<Name, String>,
    catalog_suspect: bool,
    ready: Batch,
    open: Option<Transaction>,
}

#[derive(Default)]
struct Transaction {
    xid: u64,
    batch: Batch,
    kept_bytes: usize,
    in_pieces: bool,
    touched_rows: bool,
    /// It was read before, on an earlier connection.
    is_repeat: bool,
}

impl Assembler {
    pub fn new(
        mark: Mark,
        catalog: Catalog,
        sender: Sender<Witnessed>,
        keep_outbox_rows: bool,
    ) -> Self {
        Self {
            mark,
            catalog,
            sender,
            keep_outbox_rows,
            overlap: Overlap::default(),
            found_blind: BTreeMap::new(),
            catalog_suspect: false,
            ready: Batch::default(),
            open: None,
        }
    }

    /// Begins a stretch of the log, or with `lsn` where it stands, restates what it covers.
    pub fn start(&mut self, lsn: Position, counts: &BTreeMap<Name, u64>) {
        let coverage = self.coverage();
        for (table, reason) in coverage
            .blind
            .iter()
            .filter(|(table, _)| !self.mark.coverage.blind.contains_key(*table))
        {
            log::warn!("{table} cannot be proven: {reason}");
        }
        self.ready.lines.push(coverage.start_line(lsn, counts));
        if !self.mark.unbroken {
            self.mark.tail = Some(Tail {
                from: lsn,
                commit: None,
            });
        }
        self.mark = Mark {
            through: Some(lsn),
            unbroken: true,
            coverage: Arc::new(coverage),
            ..self.mark.clone()
        };
    }

    pub fn lose(&mut self, reason: &str) -> Result<()> {
        if take(&mut self.mark.unbroken) {
            log::warn!("a stretch of the source's log goes unwitnessed: {reason}");
            self.ready.lines.push(SourceLine::Lost {
                reason: reason.to_owned(),
            });
        }
        // The mark may have changed even if there is no line.
        self.send_ready()
    }

    /// Ends the source log for good, and fails.
    pub fn refuse_other_history(&mut self) -> Result<()> {
        self.abandon_transaction()?;
        self.mark.rewound = true;
        self.lose("the source went back in time")?;
        bail!(
            "the source's log went back before what was witnessed, as after a restore; start again with a new state file"
        )
    }

    pub fn abandon_transaction(&mut self) -> Result<()> {
        self.open = None;
        self.send(Witnessed::Discard)
    }

    /// The server has decoded everything up to `lsn`.
    pub fn progress(&mut self, lsn: Position) -> Result<()> {
        if self.open.is_some() {
            return Ok(());
        }
        if !self.overlap.accepts_progress(lsn) {
            return self.refuse_other_history();
        }
        if Some(lsn) > self.mark.through {
            self.mark.through = Some(lsn);
            self.ready
                .lines
                .pop_if(|line| matches!(line, SourceLine::Progress { .. }));
            self.ready.lines.push(SourceLine::Progress { lsn });
        }
        Ok(())
    }

    pub fn flush(&mut self) -> Result<()> {
        if self.ready.lines.is_empty() {
            return Ok(());
        }
        self.send_ready()
    }

    fn send_ready(&mut self) -> Result<()> {
        let batch = take(&mut self.ready);
        self.send(Witnessed::Lines(batch, self.mark.clone()))
    }

    pub fn refresh_catalog(&mut self, session: &mut Session) -> Result<()> {
        self.catalog.refresh(session)?;
        let (through, wal_end) = (self.mark.through.unwrap_or_default(), || {
            Ok(Server::read(session)?.wal_end)
        });
        self.mark.partitions = Arc::new(self.mark.partitions.updated(
            &self.catalog.partitions,
            through,
            wal_end,
        )?);
        self.catalog_suspect = false;
        self.restate_coverage();
        Ok(())
    }

    /// Reads the catalog again when it is due, which is sooner if DDL may have changed it.
    pub fn review_catalog(&mut self, session: &mut Session) -> Result<()> {
        let age = if self.catalog_suspect {
            CATALOG_MIN_AGE
        } else {
            CATALOG_MAX_AGE
        };
        if self.catalog.is_older_than(age) {
            self.refresh_catalog(session)?;
        }
        Ok(())
    }

    pub fn handle(&mut self, lsn: Position, text: &str, session: &mut Session) -> Result<()> {
        match Message::parse(text).context("test_decoding sent a message of an unknown form")? {
            Message::Begin(xid) => {
                self.open = Some(Transaction {
                    xid,
                    is_repeat: self.overlap.repeats(xid),
                    ..Transaction::default()
                })
            }
            Message::Commit => self.commit(lsn)?,
            Message::Logical => {}
            _ if self.transaction()?.is_repeat => {}
            Message::Truncate(tables) => {
                let mut names = BTreeSet::new();
                for table in tables {
                    names.extend(
                        self.route(table, session)?
                            .map(|route| route.table.name.clone()),
                    );
                }
                for name in names {
                    self.push(lsn, name, Op::Truncate, None)?;
                }
            }
            Message::Change { table, action, row } => {
                self.change(lsn, table, action, row, session)?
            }
        }
        Ok(())
    }

    fn change(
        &mut self,
        lsn: Position,
        relation: &str,
        action: Action,
        row: &str,
        session: &mut Session,
    ) -> Result<()> {
        self.transaction()?.touched_rows = true;
        let Some(mut route) = self.route(relation, session)? else {
            return Ok(());
        };
        let row = Row::parse(row).context("test_decoding sent a row of an unknown form")?;
        let mut keys = keys_of(&route, action, &row);
        if keys.is_err() {
            self.refresh_catalog(session)?;
            route = self.route(relation, session)?.unwrap_or(route);
            keys = keys_of(&route, action, &row);
        }
        let table = &route.table;
        let (old_key, key) = match keys {
            Ok(keys) => keys,
            Err(reason) => {
                self.go_blind(table.name.clone(), reason);
                return Ok(());
            }
        };
        if self.keep_outbox_rows && table.is_outbox && action == Action::Insert {
            let text = |value: &Value<'_>| {
                if let Value::Text(text) = value {
                    Some(text.to_string())
                } else {
                    None
                }
            };
            let row: BTreeMap<_, _> = row
                .columns
                .iter()
                .map(|(name, value)| (name.to_string(), text(value)))
                .collect();
            let open = self.transaction()?;
            open.kept_bytes += row.values().flatten().map(String::len).sum::<usize>();
            open.batch.outbox_rows.push(OutboxRow {
                table: table.name.clone(),
                lsn,
                key: key.clone(),
                row,
            });
        }
        let op = match action {
            Action::Insert => Op::Create,
            Action::Delete => Op::Delete,
            Action::Update if old_key.is_none() || old_key == key || table.is_outbox => Op::Update,
            Action::Update => {
                self.push(lsn, table.name.clone(), Op::Delete, old_key)?;
                Op::Create
            }
        };
        self.push(lsn, table.name.clone(), op, key)
    }

    /// None for a relation that is not captured, or cannot be matched.
    fn route(&mut self, relation: &str, session: &mut Session) -> Result<Option<Route>> {
        self.review_catalog(session)?;
        if !self.catalog.routes.contains_key(relation) {
            let name = plain_table_name(relation);
            // A commit reaches the log a moment before other sessions see the table that it created.
            for pause_ms in [0, 50, 450] {
                std::thread::sleep(Duration::from_millis(pause_ms));
                self.refresh_catalog(session)?;
                if self.catalog.routes.contains_key(relation)
                    || (pause_ms > 0 && !self.catalog.captures(&name))
                {
                    break;
                }
            }
            if !self.catalog.routes.contains_key(relation) {
                self.catalog.routes.insert(relation.to_owned(), None);
                if self.catalog.captures(&name) {
                    self.go_blind(
                        name.into(),
                        "it was dropped or renamed before its key could be read".into(),
                    );
                }
            }
        }
        let route = self.catalog.routes.get(relation).cloned().flatten();
        if route.is_none()
            && let Some(table) = self
                .mark
                .partitions
                .owner(relation, self.mark.through.unwrap_or_default())
            && !self.found_blind.contains_key(table)
        {
            self.go_blind(
                table.clone(),
                format!(
                    "its partition {relation} was detached or dropped before its changes were read"
                ),
            );
        }
        Ok(route.filter(|route| !self.mark.coverage.blind.contains_key(&route.table.name)))
    }

    fn push(&mut self, lsn: Position, table: Name, op: Op, key: Option<Key>) -> Result<()> {
        let open = self.transaction()?;
        open.batch.lines.push(SourceLine::Change {
            xid: open.xid,
            lsn,
            table,
            op,
            key,
        });
        if open.batch.lines.len() >= BATCH_LINES || open.kept_bytes >= BATCH_KEPT_BYTES {
            (open.in_pieces, open.kept_bytes) = (true, 0);
            let piece = take(&mut open.batch);
            self.send(Witnessed::Piece(piece))?;
        }
        Ok(())
    }

    fn commit(&mut self, lsn: Position) -> Result<()> {
        let mut open = self
            .open
            .take()
            .context("test_decoding sent a COMMIT with no BEGIN")?;
        let commit = Commit { xid: open.xid, lsn };
        if !self.overlap.accepts_commit(commit) {
            return self.refuse_other_history();
        } else if open.is_repeat {
            return Ok(());
        }
        self.catalog_suspect |= !open.touched_rows;
        if open.in_pieces {
            self.flush()?;
        }
        self.mark.tail = (self.mark.through).map(|from| Tail {
            from,
            commit: Some(commit),
        });
        if open.batch.lines.is_empty() && !open.in_pieces {
            return self.progress(lsn);
        }
        open.batch
            .lines
            .push(SourceLine::Commit { xid: open.xid, lsn });
        self.mark.through = Some(lsn);
        if open.in_pieces {
            return self.send(Witnessed::Completion(open.batch, self.mark.clone()));
        }
        self.ready.lines.append(&mut open.batch.lines);
        self.ready.outbox_rows.append(&mut open.batch.outbox_rows);
        if self.ready.lines.len() >= BATCH_LINES {
            self.flush()?;
        }
        Ok(())
    }

    fn go_blind(&mut self, table: Name, reason: String) {
        self.found_blind.insert(table, reason);
        self.restate_coverage();
    }

    /// The line goes before the open transaction, which has not been handed over yet.
    fn restate_coverage(&mut self) {
        if let Some(through) = self.mark.through.filter(|_| self.mark.unbroken)
            && self.coverage() != *self.mark.coverage
        {
            self.start(through, &BTreeMap::new());
        }
    }

    fn coverage(&self) -> Coverage {
        let mut coverage = Coverage {
            tables: self.mark.coverage.tables.clone(),
            blind: self.found_blind.clone(),
        };
        // A dropped table stays covered, as its last changes may be yet to come.
        coverage
            .tables
            .retain(|table| self.catalog.may_capture(table));
        for table in self.catalog.tables.values() {
            coverage.tables.insert(table.name.clone());
            coverage.blind.extend(
                table
                    .blind
                    .clone()
                    .map(|reason| (table.name.clone(), reason)),
            );
        }
        coverage
    }

    fn transaction(&mut self) -> Result<&mut Transaction> {
        self.open
            .as_mut()
            .context("test_decoding sent a change outside a transaction")
    }

    fn send(&self, message: Witnessed) -> Result<()> {
        self.sender
            .send(message)
            .ok()
            .context("the watcher has stopped")
    }
}
