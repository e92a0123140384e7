//! The members of a record's value that a proof can use, found in one pass.

use crate::json::{self, Cursor, Json};

#[derive(Default)]
pub(super) struct Fields<'a> {
    pub op: Json<'a>,
    pub after: Json<'a>,
    pub sent_time_ms: Json<'a>,
    pub source: Source<'a>,
    /// `transaction.id`.
    pub transaction_id: Json<'a>,
    pub table_order: Json<'a>,
    /// A marker's `status`, `id` and `data_collections`.
    pub status: Json<'a>,
    pub id: Json<'a>,
    pub counts: Json<'a>,
    pub has_source: bool,
    pub has_event_count: bool,
    /// It has a member of a schema change, a notification or a signal.
    pub is_notice: bool,
    pub has_other_members: bool,
    /// The value inside the schema wrapper, if it has one.
    pub payload: Json<'a>,
}

/// The `source` block of any connector.
#[derive(Default)]
pub(super) struct Source<'a> {
    pub connector: Json<'a>,
    pub name: Json<'a>,
    pub time_ms: Json<'a>,
    pub snapshot: Json<'a>,
    pub database: Json<'a>,
    pub schema: Json<'a>,
    pub table: Json<'a>,
    pub sequence: Json<'a>,
    pub transaction: Json<'a>,
    /// `lsn`, `pos`, `scn` or `ord`.
    pub position: Json<'a>,
    /// `commit_lsn` or `commit_scn`.
    pub commit: Json<'a>,
    pub file: Json<'a>,
    pub gtid: Json<'a>,
    pub redo_thread: Json<'a>,
}

impl<'a> Source<'a> {
    #[inline(always)]
    pub fn set(&mut self, name: &[u8], value: Json<'a>) {
        match name {
            b"connector" => self.connector = value,
            b"name" => self.name = value,
            b"ts_ms" => self.time_ms = value,
            b"snapshot" => self.snapshot = value,
            b"db" => self.database = value,
            b"schema" => self.schema = value,
            b"table" | b"collection" => self.table = value,
            b"sequence" => self.sequence = value,
            b"txId" => self.transaction = value,
            b"lsn" | b"pos" | b"scn" | b"ord" => self.position = value,
            b"commit_lsn" | b"commit_scn" => self.commit = value,
            b"file" => self.file = value,
            b"gtid" => self.gtid = value,
            b"redo_thread" => self.redo_thread = value,
            _ => {}
        }
    }
}

impl<'a> Fields<'a> {
    /// Reads a value, bare or inside a `schema` or `schemaId` wrapper.
    pub fn read(&mut self, text: &'a [u8]) -> json::Result<()> {
        let mut cursor = Cursor::new(text);
        self.read_members(&mut cursor, true)?;
        cursor.end()
    }

    fn read_members(&mut self, cursor: &mut Cursor<'a>, may_be_wrapper: bool) -> json::Result<()> {
        cursor.members(|cursor, name| {
            match name {
                b"op" => self.op = cursor.value()?,
                b"after" => self.after = cursor.value()?,
                b"ts_ms" => self.sent_time_ms = cursor.value()?,
                b"before" | b"ts_us" | b"ts_ns" => cursor.skip()?,
                b"source" => {
                    self.has_source = cursor.peek()? == b'{';
                    cursor.members(|cursor, name| {
                        cursor.value().map(|value| self.source.set(name, value))
                    })?;
                }
                b"transaction" => self.read_transaction(cursor)?,
                b"status" => self.status = cursor.value()?,
                b"id" => self.id = cursor.value()?,
                b"data_collections" => self.counts = cursor.value()?,
                b"event_count" => self.has_event_count = cursor.value()?.is_present(),
                b"schema" | b"schemaId" if may_be_wrapper => cursor.skip()?,
                b"payload"
                    if may_be_wrapper && !self.has_other_members && !self.id.is_present() =>
                {
                    cursor.peek()?;
                    let text = cursor.rest();
                    self.read_members(cursor, false)?;
                    self.payload = Json(&text[..text.len() - cursor.rest().len()]);
                }
                b"ddl" | b"historyRecord" | b"tableChanges" | b"additional_data" => {
                    self.is_notice = cursor.value()?.is_present()
                }
                b"type" => {
                    self.is_notice |= matches!(
                        cursor.value()?.token(),
                        Some(
                            b"execute-snapshot"
                                | b"stop-snapshot"
                                | b"pause-snapshot"
                                | b"resume-snapshot"
                        )
                    );
                    self.has_other_members = true;
                }
                _ => self.has_other_members = cursor.value()?.is_present(),
            }
            Ok(())
        })
    }

    fn read_transaction(&mut self, cursor: &mut Cursor<'a>) -> json::Result<()> {
        cursor.members(|cursor, name| {
            match name {
                b"id" => self.transaction_id = cursor.value()?,
                b"data_collection_order" => self.table_order = cursor.value()?,
                b"total_order" => cursor.skip()?,
                // Avro's JSON encoding nests the block under its type's name.
                _ => self.read_transaction(cursor)?,
            }
            Ok(())
        })
    }

    pub fn is_envelope(&self) -> bool {
        self.has_source && !self.op.is_null()
    }

    pub fn is_marker(&self) -> bool {
        self.has_event_count && matches!(self.status.token(), Some(b"BEGIN" | b"END"))
    }

    /// Debezium's own has only `ts_ms`.
    pub fn is_heartbeat(&self) -> bool {
        let bare = !(self.has_other_members || self.id.is_present() || self.status.is_present());
        let telling = if self.has_source {
            self.source.position.is_present()
        } else {
            bare && self.sent_time_ms.is_present()
        };
        telling && self.op.is_null() && self.after.is_null()
    }
}
