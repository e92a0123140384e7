//! The tables that the connector captures, with their keys.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use gapless_core::{Name, Settings, TableFilter};
use gapless_debezium::ConnectorConfig;
use gapless_debezium::signal::quote_literal;
use serde::Deserialize;

use super::key_type::KeyType;
use crate::Pipeline;
use crate::database::Session;

pub(crate) struct Table {
    pub name: Name,
    /// Quoted for SQL.
    pub quoted: String,
    /// Empty for a table without a key.
    pub key: Vec<KeyColumn>,
    pub is_outbox: bool,
    /// Why its changes cannot be matched in full, if so.
    pub blind: Option<String>,
}

pub(crate) struct KeyColumn {
    pub name: String,
    /// The name in Debezium's key.
    pub field: String,
    pub key_type: KeyType,
}

/// Where the changes of one relation belong: to itself, or for a partition perhaps to an ancestor.
#[derive(Clone)]
pub(crate) struct Route {
    pub table: Arc<Table>,
    /// Its replica identity is FULL, so a column that an old row lacks is null.
    pub full_identity: bool,
}

/// A table that holds captured rows, as the publication sees it.
pub(crate) struct Member {
    pub table: Name,
    pub quoted: String,
    pub published: bool,
    /// Without a replica identity, publishing it would make its UPDATEs and DELETEs fail.
    pub has_identity: bool,
}

#[derive(Deserialize)]
struct Relation {
    oid: u32,
    name: Name,
    quoted: String,
    kind: char,
    logged: bool,
    identity: char,
    has_identity: bool,
    has_primary_key: bool,
    /// Nearest first.
    ancestors: Vec<u32>,
}

#[derive(Deserialize)]
struct Column {
    relation: u32,
    name: String,
    type_name: String,
    modifier: i32,
    key_order: Option<i32>,
}

#[derive(Deserialize)]
struct Publication {
    via_root: bool,
    /// Each table, and whether it has a row filter.
    tables: HashMap<Name, bool>,
}

const RELATIONS: &str = "
    SELECT c.oid::bigint, n.nspname || '.' || c.relname AS name, format('%I.%I', n.nspname, c.relname) AS quoted,
           c.relkind AS kind, c.relpersistence = 'p' AS logged, c.relreplident AS identity,
           EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary AND indimmediate) AS has_primary_key,
        (c.relreplident = 'f' OR identity.indkey IS NOT NULL) AND NOT EXISTS (
            -- From 18 on, Postgres refuses to change a row whose identity has a generated column that is not published.
            SELECT FROM pg_attribute WHERE attrelid = c.oid AND attgenerated <> '' AND NOT attisdropped
            AND (c.relreplident = 'f' OR attnum = ANY (identity.indkey))
            AND current_setting('server_version_num')::int >= 180000) AS has_identity,
        ARRAY(SELECT relid::oid::bigint FROM pg_partition_ancestors(c.oid) WHERE c.relispartition AND relid <> c.oid) AS ancestors
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    LEFT JOIN pg_index identity ON identity.indrelid = c.oid AND identity.indisvalid AND identity.indimmediate
        AND (c.relreplident = 'd' AND identity.indisprimary OR c.relreplident = 'i' AND identity.indisreplident)
    WHERE c.relkind IN ('r', 'p', 'm') AND c.relpersistence <> 't'
      AND n.nspname NOT IN ('pg_catalog', 'information_schema')";

/// Debezium's key is the primary key or, without one, the first unique index on plain columns.
const COLUMNS: &str = "
    WITH RECURSIVE typed AS (
      SELECT attrelid, attnum, attname, atttypid AS type, atttypmod AS modifier FROM pg_attribute
      WHERE attrelid = ANY ('{TABLES}'::oid[]) AND attnum > 0 AND NOT attisdropped
      UNION ALL
      SELECT attrelid, attnum, attname, typbasetype, greatest(modifier, typtypmod)
      FROM typed JOIN pg_type t ON t.oid = type AND typtype = 'd'),
    keys AS (
      SELECT DISTINCT ON (indrelid) indrelid, (indkey::int2[])[0:indnkeyatts - 1] AS columns
      FROM pg_index JOIN pg_class i ON i.oid = indexrelid
      WHERE indrelid = ANY ('{TABLES}'::oid[]) AND indisunique AND indexprs IS NULL
      ORDER BY indrelid, indisprimary DESC, indisclustered DESC, i.relname)
    SELECT attrelid::bigint AS relation, attname AS name, modifier, array_position(columns, attnum) AS key_order,
           CASE typtype WHEN 'e' THEN 'enum' ELSE typname END AS type_name
    FROM typed JOIN pg_type t ON t.oid = type AND typtype <> 'd' LEFT JOIN keys ON indrelid = attrelid
    ORDER BY attrelid, key_order, attnum";

pub(crate) struct Catalog {
    config: ConnectorConfig,
    settings: Settings,
    publication: String,
    /// Matching compiles the patterns, so each name is asked about once.
    captured: HashMap<Name, bool>,
    pub tables: BTreeMap<Name, Arc<Table>>,
    /// By quoted name, with None for a relation that is not captured. Dropped ones stay, as the log may lag.
    pub routes: HashMap<String, Option<Route>>,
    pub members: Vec<Member>,
    /// The partitions whose rows go under an ancestor's name, by quoted name.
    pub partitions: BTreeMap<String, Name>,
    pub publication_exists: bool,
    read_at: Instant,
    cost: Duration,
}

impl Catalog {
    pub fn read(pipeline: &Pipeline, session: &mut Session) -> Result<Self> {
        let mut catalog = Self {
            config: pipeline.config.clone(),
            settings: pipeline.config.settings(),
            publication: pipeline.publication().to_owned(),
            captured: HashMap::new(),
            tables: BTreeMap::new(),
            routes: HashMap::new(),
            members: Vec::new(),
            partitions: BTreeMap::new(),
            publication_exists: false,
            read_at: Instant::now(),
            cost: Duration::ZERO,
        };
        catalog.refresh(session)?;
        Ok(catalog)
    }

    pub fn captures(&mut self, name: &str) -> bool {
        let filter = &self.settings.tables;
        // Debezium always leaves out PostGIS's own table.
        *(self.captured.entry(name.into()))
            .or_insert_with(|| filter.matches(name) && !name.ends_with(".spatial_ref_sys"))
    }

    /// Like [`captures`](Self::captures), for a caller that cannot remember the answer.
    pub fn may_capture(&self, name: &str) -> bool {
        (self.captured.get(name).copied()).unwrap_or_else(|| self.settings.tables.matches(name))
    }

    /// A large catalog ages more slowly, so that reading it stays a small load on the source.
    pub fn is_older_than(&self, age: Duration) -> bool {
        self.read_at.elapsed() > age.max(self.cost * 20)
    }

    pub fn refresh(&mut self, session: &mut Session) -> Result<()> {
        let began = Instant::now();
        let relations: Vec<Relation> = session.query(RELATIONS)?;
        let publication: Option<Publication> = session.value(&format!(
            "SELECT p FROM (SELECT pubviaroot AS via_root, (
               SELECT coalesce(json_object_agg(schemaname || '.' || tablename, to_jsonb(t) ->> 'rowfilter' IS NOT NULL), '{{}}')
               FROM pg_publication_tables t WHERE t.pubname = pg_publication.pubname) AS tables
             FROM pg_publication WHERE pubname = {}) p",
            quote_literal(&self.publication)
        ))?;
        self.publication_exists = publication.is_some();
        let publication = publication.unwrap_or_else(|| Publication {
            via_root: self.config.is_on("publish.via.partition.root"),
            tables: HashMap::new(),
        });
        let tables = self.read_tables(session, &relations, &publication)?;
        let by_oid: HashMap<u32, &Relation> = relations
            .iter()
            .map(|relation| (relation.oid, relation))
            .collect();
        self.members.clear();
        self.partitions.clear();
        for relation in &relations {
            let ancestors = relation
                .ancestors
                .iter()
                .filter_map(|oid| by_oid.get(oid).copied());
            let line: Vec<&Relation> = [relation].into_iter().chain(ancestors).collect();
            let published = line
                .iter()
                .find(|link| publication.tables.contains_key(&link.name));
            let mut captured = line.iter().filter_map(|link| tables.get(&link.oid));
            // Postgres sends a partition's rows under the name that the publication lists. If the connector
            // drops that name, they still belong to the captured table that holds them.
            let table = (published.and_then(|link| tables.get(&link.oid)))
                .or_else(|| {
                    if publication.via_root {
                        captured.next_back()
                    } else {
                        captured.next()
                    }
                })
                .filter(|_| relation.kind == 'r');
            if let Some(table) = table.filter(|table| table.name != relation.name) {
                self.partitions
                    .insert(relation.quoted.clone(), table.name.clone());
            }
            if let Some(table) = table.filter(|_| relation.logged) {
                // A new partition inherits a primary key, but no other replica identity.
                let is_safe = |link: &&Relation| {
                    link.name != table.name || link.kind == 'r' || link.has_primary_key
                };
                self.members.push(Member {
                    table: table.name.clone(),
                    quoted: table.quoted.clone(),
                    published: published.is_some(),
                    has_identity: relation.has_identity && line.iter().all(is_safe),
                });
            }
            let route = table.map(|table| Route {
                table: table.clone(),
                full_identity: relation.identity == 'f',
            });
            self.routes.insert(relation.quoted.clone(), route);
        }
        (self.read_at, self.cost) = (Instant::now(), began.elapsed());
        self.tables = tables
            .into_values()
            .map(|table| (table.name.clone(), table))
            .collect();
        Ok(())
    }

    /// The captured tables whose rows the connector's publication lacks, in whole or in part.
    pub fn unpublished(&self) -> Vec<Name> {
        let lacking = self.members.iter().filter(|member| !member.published);
        let names: std::collections::BTreeSet<_> =
            lacking.map(|member| member.table.clone()).collect();
        names.into_iter().collect()
    }

    fn read_tables(
        &mut self,
        session: &mut Session,
        relations: &[Relation],
        publication: &Publication,
    ) -> Result<HashMap<u32, Arc<Table>>> {
        let captured: Vec<&Relation> = (relations.iter())
            .filter(|relation| relation.kind != 'm' && self.captures(&relation.name))
            .collect();
        let oids: Vec<String> = captured
            .iter()
            .map(|relation| relation.oid.to_string())
            .collect();
        let mut columns: HashMap<u32, Vec<Column>> = HashMap::new();
        for column in session.query::<Column>(&COLUMNS.replace("TABLES", &oids.join(",")))? {
            columns.entry(column.relation).or_default().push(column);
        }
        let tables = captured.into_iter().map(|relation| {
            let mut table =
                self.describe(relation, &columns.remove(&relation.oid).unwrap_or_default());
            let unlogged = |part: &Relation| {
                !part.logged && (part.oid == relation.oid || part.ancestors.contains(&relation.oid))
            };
            if !relation.logged || (relation.kind == 'p' && relations.iter().any(unlogged)) {
                table.blind = Some("it is unlogged, so its changes never reach the log".into());
            } else if publication.tables.get(&relation.name) == Some(&true) {
                table.blind = Some(format!(
                    "the publication `{}` has a row filter for it",
                    self.publication
                ));
            }
            (relation.oid, Arc::new(table))
        });
        Ok(tables.collect())
    }

    fn describe(&self, relation: &Relation, columns: &[Column]) -> Table {
        let event_id = (self.config.transform("EventRouter"))
            .filter(|_| {
                self.settings
                    .outbox
                    .as_ref()
                    .is_some_and(|outbox| outbox.matches(&relation.name))
            })
            .map(|router| router.get("table.field.event.id").unwrap_or("id"));
        let mut key: Vec<&Column> = match event_id {
            Some(id) => columns.iter().filter(|column| column.name == id).collect(),
            None => self.chosen_key(&relation.name, columns),
        };
        if key.is_empty() {
            key.extend(columns.iter().filter(|column| column.key_order.is_some()));
        }
        let mut table = Table {
            name: relation.name.clone(),
            quoted: relation.quoted.clone(),
            key: Vec::new(),
            is_outbox: event_id.is_some(),
            blind: None,
        };
        for column in key {
            match KeyType::of(&column.type_name, column.modifier, &self.config) {
                Some(key_type) => table.key.push(KeyColumn {
                    name: column.name.clone(),
                    field: self.field_name(&column.name),
                    key_type,
                }),
                None => {
                    table.blind = Some(format!(
                        "its key column `{}` has the type {}, which cannot be matched",
                        column.name, column.type_name
                    ))
                }
            }
        }
        table
    }

    /// The columns that `message.key.columns` picks, as in `public.orders:tenant,id;public.log:at`.
    fn chosen_key<'a>(&self, table: &str, columns: &'a [Column]) -> Vec<&'a Column> {
        let matches = |pattern: &str, name: &str| {
            TableFilter::compile(pattern.trim()).is_ok_and(|regex| regex.is_match(name))
        };
        (self
            .config
            .get("message.key.columns")
            .unwrap_or_default()
            .split(';'))
        .filter_map(|entry| entry.split_once(':'))
        .filter(|(tables, _)| matches(tables, table))
        .flat_map(|(_, patterns)| patterns.split(','))
        .flat_map(|pattern| {
            columns
                .iter()
                .filter(move |column| matches(pattern, &column.name))
        })
        .collect()
    }

    fn field_name(&self, column: &str) -> String {
        let unicode = match self.config.get("field.name.adjustment.mode") {
            Some("avro") => false,
            Some("avro_unicode") => true,
            _ => return column.to_owned(),
        };
        let adjust = |(index, letter): (usize, char)| match letter {
            '0'..='9' if index == 0 => format!("_{letter}"),
            _ if letter.is_ascii_alphanumeric() => letter.to_string(),
            _ if unicode => format!("_u{:04x}", u32::from(letter)),
            _ => "_".to_owned(),
        };
        column.chars().enumerate().map(adjust).collect()
    }
}
