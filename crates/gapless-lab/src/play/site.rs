//! One scenario's share of a stack: its database, topics, slots and connector.

use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use gapless_core::Position;
use gapless_scenario::{Scenario, Table, TableKind};
use postgres::types::{FromSqlOwned, PgLsn};

use super::application::{create_table, quote_table};
use super::deliveries::OUTBOX_TOPICS;
use crate::{ConnectorProperties, Stack, wait_until};

const SIGNAL_TABLE: &str = "public.gapless_signal";

pub struct Site<'a> {
    pub stack: &'a Stack,
    pub scenario: &'a Scenario,
    pub tables: Vec<Table>,
    /// The name of the database, the connector, its slot and its publication, and its topic prefix.
    pub name: String,
    pub properties: ConnectorProperties,
    pub start: Instant,
    /// `start` on the clock that stamps Kafka's records.
    pub start_ms: i64,
}

impl<'a> Site<'a> {
    /// Creates the tables with their first rows, and the topics.
    pub fn prepare(stack: &'a Stack, scenario: &'a Scenario, name: String) -> Result<Self> {
        let site = Self {
            stack,
            scenario,
            tables: scenario.all_tables(),
            properties: properties(scenario, &name),
            name,
            start: Instant::now(),
            start_ms: SystemTime::UNIX_EPOCH.elapsed()?.as_millis().try_into()?,
        };
        let (mut session, broker) = (stack.create_database(&site.name)?, stack.broker());
        for table in &site.tables {
            create_table(&mut session, table)?;
            let topics = match table.kind {
                _ if !table.captured => vec![],
                TableKind::Outbox => vec![
                    format!("{OUTBOX_TOPICS}order"),
                    format!("{OUTBOX_TOPICS}customer"),
                ],
                _ => vec![table.name.to_string()],
            };
            for topic in topics {
                broker.create_topic(&format!("{}.{topic}", site.name), table.partitions)?;
            }
        }
        let mut published: Vec<_> = site
            .captured()
            .map(|table| quote_table(&table.name))
            .collect();
        if scenario.validator.repair {
            site.execute(&format!(
                "CREATE TABLE {SIGNAL_TABLE} (id text PRIMARY KEY, type text NOT NULL, data text)"
            ))?;
            published.push(SIGNAL_TABLE.into());
        }
        if !scenario.behaviour().publishes_all_tables {
            site.execute(&format!(
                "CREATE PUBLICATION {} FOR TABLE {}",
                site.name,
                published.join(", ")
            ))?;
        }
        Ok(site)
    }

    pub fn captured(&self) -> impl Iterator<Item = &Table> {
        self.tables.iter().filter(|table| table.captured)
    }

    pub fn elapsed(&self) -> Duration {
        self.start.elapsed()
    }

    /// Each call has its own connection, as the source may have restarted since the last.
    pub fn execute(&self, sql: &str) -> Result<()> {
        Ok(self.stack.database(&self.name)?.batch_execute(sql)?)
    }

    pub fn value<T: FromSqlOwned>(&self, expression: &str) -> Result<T> {
        Ok(self
            .stack
            .database(&self.name)?
            .query_one(&format!("SELECT ({expression})"), &[])?
            .try_get(0)?)
    }

    pub fn source_position(&self) -> Result<Position> {
        Ok(Position(
            self.value::<PgLsn>("pg_current_wal_flush_lsn()")?.into(),
        ))
    }

    /// An expression over the connector's row of `pg_replication_slots`, and over its reader's statistics.
    pub fn slot<T: FromSqlOwned>(&self, expression: &str) -> Result<Option<T>> {
        self.value(&format!(
            "SELECT {expression} FROM pg_replication_slots LEFT JOIN pg_stat_replication ON pid = active_pid \
             WHERE slot_name = '{}'",
            self.name
        ))
    }

    pub fn slot_position(&self, column: &str) -> Result<Option<Position>> {
        Ok(self.slot::<PgLsn>(column)?.map(|lsn| Position(lsn.into())))
    }

    /// A position of the connector's stored offset, such as `lsn_commit`.
    pub fn stored(&self, field: &str) -> Result<Option<Position>> {
        let offset = self.stack.connect().offset(&self.name)?;
        Ok(offset
            .and_then(|offset| offset[field].as_u64())
            .map(Position))
    }

    pub fn wait_until_streaming(&self) -> Result<()> {
        wait_until("the connector to stream", || {
            self.stack.connect().task_runs(&self.name)?;
            Ok(self.slot("state IN ('catchup', 'streaming')")? == Some(true))
        })
    }

    /// Drops every slot of this database that `condition` selects, even one that is being read.
    pub fn drop_slots(&self, condition: &str) -> Result<()> {
        let slots = format!(
            "FROM pg_replication_slots WHERE database = current_database() AND {condition}"
        );
        wait_until("a slot to be free", || {
            self.execute(&format!("SELECT pg_terminate_backend(active_pid) {slots}"))?;
            Ok(self
                .execute(&format!(
                    "SELECT pg_drop_replication_slot(slot_name) {slots}"
                ))
                .is_ok())
        })
    }

    /// Leaves the stack fit for another scenario.
    pub fn clear(&self) -> Result<()> {
        self.stack.connect().delete(&self.name)?;
        self.drop_slots("true")?;
        let drop = format!("DROP DATABASE {} WITH (FORCE)", self.name);
        Ok(self.stack.database("postgres")?.batch_execute(&drop)?)
    }
}

fn properties(scenario: &Scenario, name: &str) -> ConnectorProperties {
    let mut properties = scenario.connector_properties();
    // Whatever the scenario says of a database, its connector must reach ours and no other.
    properties.retain(|property, _| !property.starts_with("database."));
    let ours = ["database.", "topic.prefix", "slot.name", "publication.name"];
    let shop = Stack::connector_properties(name).into_iter();
    properties
        .extend(shop.filter(|(property, _)| ours.iter().any(|start| property.starts_with(start))));
    if properties.contains_key("transforms.outbox.type") {
        let topics = format!("{name}.{OUTBOX_TOPICS}${{routedByValue}}");
        properties.insert("transforms.outbox.route.topic.replacement".into(), topics);
    }
    if scenario.validator.repair {
        properties.insert("signal.data.collection".into(), SIGNAL_TABLE.into());
    }
    properties
}
