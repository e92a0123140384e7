//! The scenario's tables and writes, as SQL.

use std::io::Write as _;
use std::time::Instant;

use anyhow::{Context, Result};
use gapless_core::Op;
use gapless_scenario::{Action, Row, Step, Table, TableKind, Verb, Write, outbox_aggregate};
use postgres::Client;

use super::ledger::Entry;
use crate::{Stack, quote_identifier};

pub fn quote_table(name: &str) -> String {
    name.splitn(2, '.')
        .map(quote_identifier)
        .collect::<Vec<_>>()
        .join(".")
}

pub fn create_table(session: &mut Client, table: &Table) -> Result<()> {
    let (name, rows) = (quote_table(&table.name), table.rows);
    let schema = quote_identifier(table.name.split('.').next().unwrap_or_default());
    let (columns, values) = match table.kind {
        TableKind::Keyed => ("id bigint PRIMARY KEY, version bigint NOT NULL", "id, 0"),
        TableKind::Keyless => ("id bigint NOT NULL, version bigint NOT NULL", "id, 0"),
        TableKind::Heartbeat => ("id integer PRIMARY KEY, beat bigint NOT NULL", "id, 0"),
        TableKind::Outbox => (
            "id bigint PRIMARY KEY, aggregatetype text NOT NULL, aggregateid text NOT NULL, \
             type text NOT NULL, payload jsonb NOT NULL",
            "id, 'order', id, 'changed', '{}'",
        ),
    };
    // Vacuum would write to the WAL at times of its own choosing.
    Ok(session.batch_execute(&format!(
        "CREATE SCHEMA IF NOT EXISTS {schema};
         CREATE TABLE {name} ({columns}) WITH (autovacuum_enabled = false);
         INSERT INTO {name} SELECT {values} FROM generate_series(1, {rows}) AS id"
    ))?)
}

#[derive(Default)]
struct Session {
    /// None while the source is down. The transaction's writes are then lost to the application too.
    client: Option<Client>,
    open: Option<Entry>,
}

pub struct Application<'a> {
    stack: &'a Stack,
    database: &'a str,
    tables: &'a [Table],
    sessions: Vec<Session>,
    /// The transactions whose COMMIT succeeded.
    pub ledger: Vec<Entry>,
}

impl<'a> Application<'a> {
    pub fn new(stack: &'a Stack, database: &'a str, tables: &'a [Table], sessions: usize) -> Self {
        let sessions = (0..sessions).map(|_| Session {
            client: stack.database(database).ok(),
            open: None,
        });
        Self {
            stack,
            database,
            tables,
            sessions: sessions.collect(),
            ledger: Vec::new(),
        }
    }

    pub fn is_quiet(&self) -> bool {
        self.sessions.iter().all(|session| session.open.is_none())
    }

    /// A broken connection ends a transaction, as it would for any application. Other errors end the run.
    pub fn run(&mut self, step: &Step) -> Result<()> {
        match self.try_run(step) {
            Err(error) if is_disconnection(&error) => {
                self.sessions[step.session] = Session::default();
                Ok(())
            }
            result => result.with_context(|| format!("the workload failed at {step:?}")),
        }
    }

    fn try_run(&mut self, step: &Step) -> Result<()> {
        if let Action::Filler { bytes } = step.action {
            return write_filler(&mut self.stack.database(self.database)?, bytes);
        }
        let session = &mut self.sessions[step.session];
        if step.action == Action::Begin {
            let mut client = session.client.take();
            if client
                .as_mut()
                .is_none_or(|client| client.batch_execute("BEGIN").is_err())
            {
                client
                    .insert(self.stack.database(self.database)?)
                    .batch_execute("BEGIN")?;
            }
            *session = Session {
                client,
                open: Some(Entry::default()),
            };
        }
        let Session {
            client: Some(client),
            open: Some(entry),
        } = session
        else {
            return Ok(());
        };
        match &step.action {
            Action::Write {
                table,
                write,
                version,
            } => {
                Statement {
                    client,
                    entry,
                    table: *table,
                    version: *version,
                }
                .run(&self.tables[*table], write)?;
            }
            Action::Commit => {
                client.batch_execute("COMMIT")?;
                entry.committed_at = Some(Instant::now());
                self.ledger.extend(
                    session
                        .open
                        .take()
                        .filter(|entry| !entry.changes.is_empty()),
                );
            }
            Action::Rollback => {
                client.batch_execute("ROLLBACK")?;
                session.open = None;
            }
            Action::Begin | Action::Filler { .. } => {}
        }
        Ok(())
    }
}

fn is_disconnection(error: &anyhow::Error) -> bool {
    // SQLSTATE 57P0x is a server that is shutting down or starting up.
    let is_outage = |error: &postgres::Error| {
        error
            .code()
            .is_none_or(|state| state.code().starts_with("57P0"))
    };
    error.downcast_ref().is_some_and(is_outage)
}

/// A rolled-back message fills the WAL and reaches no decoder. Only a checkpoint can invalidate a slot.
fn write_filler(client: &mut Client, bytes: u64) -> Result<()> {
    let message = format!("SELECT pg_logical_emit_message(true, 'filler', repeat('x', {bytes}))");
    client.batch_execute(&format!("BEGIN; {message}; ROLLBACK"))?;
    Ok(client.batch_execute("CHECKPOINT")?)
}

struct Statement<'a> {
    client: &'a mut Client,
    entry: &'a mut Entry,
    table: usize,
    version: u64,
}

impl Statement<'_> {
    fn run(mut self, table: &Table, write: &Write) -> Result<()> {
        let (name, id, version) = (quote_table(&table.name), write.id, self.version);
        let to = write.to.unwrap_or(id);
        let absent = |id| format!("NOT EXISTS (SELECT FROM {name} WHERE id = {id})");
        let delete = format!("DELETE FROM {name} WHERE id = {id}");
        match write.op {
            Verb::Insert if table.kind == TableKind::Outbox => {
                let (kind, aggregate) = outbox_aggregate(id);
                self.version = 0;
                let values = format!("{id}, '{kind}', '{aggregate}', 'changed', '{{\"n\": {id}}}'");
                self.change(
                    &format!("INSERT INTO {name} VALUES ({values})"),
                    &[(Op::Create, id)],
                )?;
                self.change(&delete, &[(Op::Delete, id)])
            }
            Verb::Insert => {
                let insert = format!(
                    "INSERT INTO {name} SELECT {id}, {version} WHERE {}",
                    absent(id)
                );
                self.change(&insert, &[(Op::Create, id)])
            }
            Verb::Update => self.change(
                &format!("UPDATE {name} SET version = {version} WHERE id = {id}"),
                &[(Op::Update, id)],
            ),
            Verb::Delete => self.change(&delete, &[(Op::Delete, id)]),
            Verb::KeyUpdate => {
                let update = format!(
                    "UPDATE {name} SET id = {to}, version = {version} WHERE id = {id} AND {}",
                    absent(to)
                );
                self.change(&update, &[(Op::Delete, id), (Op::Create, to)])
            }
            Verb::Copy => self.copy(&name, id, to),
            Verb::Truncate => {
                self.client.batch_execute(&format!("TRUNCATE {name}"))?;
                self.note(&[(Op::Truncate, 0)])
            }
        }
    }

    fn change(&mut self, sql: &str, rows: &[(Op, u32)]) -> Result<()> {
        match self.client.execute(sql, &[])? {
            0 => Ok(()),
            _ => self.note(rows),
        }
    }

    fn copy(&mut self, name: &str, first: u32, last: u32) -> Result<()> {
        let absent = format!(
            "SELECT generate_series({first}::bigint, {last}) EXCEPT SELECT id FROM {name} ORDER BY 1"
        );
        let ids: Vec<i64> = self
            .client
            .query(&absent, &[])?
            .iter()
            .map(|row| row.get(0))
            .collect();
        let mut input = self.client.copy_in(&format!("COPY {name} FROM STDIN"))?;
        for id in &ids {
            writeln!(input, "{id}\t{}", self.version)?;
        }
        input.finish()?;
        ids.into_iter()
            .try_for_each(|id| self.note(&[(Op::Create, id.try_into()?)]))
    }

    fn note(&mut self, rows: &[(Op, u32)]) -> Result<()> {
        if self.entry.changes.is_empty() {
            let xid: i64 = self.client.query_one("SELECT txid_current()", &[])?.get(0);
            self.entry.xid = xid.try_into()?;
        }
        let row = |&(op, id): &(Op, u32)| {
            let version = if matches!(op, Op::Delete | Op::Truncate) {
                self.entry.xid
            } else {
                self.version
            };
            Row {
                table: self.table,
                op,
                id,
                version,
            }
        };
        let rows = rows.iter().map(row).collect();
        self.entry.changes.push(rows);
        Ok(())
    }
}
