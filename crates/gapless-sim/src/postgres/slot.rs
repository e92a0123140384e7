//! A logical replication slot.

use gapless_core::Position;

use super::Database;

#[derive(Clone, Copy)]
pub struct Slot {
    pub confirmed: Position,
    /// The oldest WAL that it keeps: the start of any transaction that commits after `confirmed`.
    pub restart: Position,
    pub active: bool,
    /// Postgres shows a slot as active only once it is read from, which comes after the snapshot.
    pub is_read: bool,
    pub invalidated: bool,
}

impl Slot {
    pub fn new(database: &Database) -> Self {
        Self {
            confirmed: database.wal,
            restart: database.oldest_needed_after(database.wal),
            active: false,
            is_read: false,
            invalidated: false,
        }
    }

    pub fn confirm(&mut self, position: Option<Position>, database: &Database) {
        if let Some(position) = position.filter(|position| *position > self.confirmed) {
            self.confirmed = position;
            self.restart = self.restart.max(database.oldest_needed_after(position));
        }
    }

    pub fn retained_bytes(&self, database: &Database) -> u64 {
        database.wal.0 - self.restart.0
    }

    pub fn enforce(&mut self, limit_bytes: u64, database: &Database) {
        if self.retained_bytes(database) > limit_bytes {
            (self.invalidated, self.active) = (true, false);
        }
    }
}
