//! Debezium's resume rule. Its known losses follow from it; none is injected.
//!
//! After a restart, a first pass looks for the LSN to resume at. Rows are then dropped until that LSN appears.

use std::collections::VecDeque;
use std::rc::Rc;

use gapless_core::Position;
use gapless_scenario::Version;

use super::Offset;
use crate::postgres::Transaction;

/// One message of the replication stream.
pub struct Frame {
    pub transaction: Rc<Transaction>,
    pub part: Part,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Part {
    Begin,
    Change(usize),
    Commit,
}

impl Frame {
    pub fn all_of(transaction: &Rc<Transaction>) -> impl Iterator<Item = Self> {
        let changes =
            (0..transaction.changes.len()).filter(|index| transaction.changes[*index].published);
        let parts = [Part::Begin]
            .into_iter()
            .chain(changes.map(Part::Change))
            .chain([Part::Commit]);
        parts.map(|part| Self {
            transaction: transaction.clone(),
            part,
        })
    }

    pub fn lsn(&self) -> Position {
        match self.part {
            Part::Begin => self.transaction.first_lsn,
            Part::Change(index) => self.transaction.changes[index].lsn,
            Part::Commit => self.transaction.commit_lsn,
        }
    }
}

pub enum Resume {
    Searching(Offset),
    /// Drops rows before the first message at `lsn`.
    ToLsn(Position),
    /// Drops rows among the next so many messages.
    Counting(usize),
    Passing,
}

impl Resume {
    /// Says whether the first pass is over. It waits for as long as no message decides it.
    pub fn search(&mut self, frames: &VecDeque<Frame>, version: Version) -> bool {
        let Self::Searching(stored) = self else {
            return true;
        };
        let found = if version.at_least(3, 7, 0) {
            count_handled(stored, frames).map(Self::Counting)
        } else {
            find_lsn(stored, frames).map(Self::ToLsn)
        };
        found.map(|found| *self = found).is_some()
    }

    /// Every message passes through here, but only a row can be dropped.
    pub fn drops(&mut self, frame: &Frame) -> bool {
        match self {
            Self::ToLsn(lsn) if *lsn != frame.lsn() => return true,
            Self::Counting(left @ 1..) => {
                *left -= 1;
                return true;
            }
            _ => *self = Self::Passing,
        }
        false
    }
}

fn is_new_commit(stored: &Offset, frame: &Frame) -> bool {
    frame.part == Part::Commit && Some(frame.lsn()) > stored.flushable()
}

/// Up to 3.6, any message at the stored LSN is taken for the stored event, and for the last one at that LSN.
fn find_lsn(stored: &Offset, frames: &VecDeque<Frame>) -> Option<Position> {
    let mut met = false;
    for frame in frames {
        let at_stored = frame.lsn() == stored.resume_from();
        if met && !at_stored {
            return Some(frame.lsn());
        } else if (met && !stored.after_row) || (!met && is_new_commit(stored, frame)) {
            return Some(frame.transaction.first_lsn);
        }
        met |= at_stored;
    }
    None
}

/// From 3.7, only a stored row is looked for, and the rows at its LSN are counted.
fn count_handled(stored: &Offset, frames: &VecDeque<Frame>) -> Option<usize> {
    let (mut begin, mut rows_met) = (0, 0);
    for (index, frame) in frames.iter().enumerate() {
        match frame.part {
            Part::Begin => begin = index,
            Part::Change(_) if stored.after_row && frame.lsn() == stored.resume_from() => {
                rows_met += 1;
                if rows_met >= stored.rows_at_lsn {
                    return Some(index + 1);
                }
            }
            _ if is_new_commit(stored, frame) => return Some(begin),
            _ => {}
        }
    }
    None
}
