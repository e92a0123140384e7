//! The commit chain: each transaction's rows name the commit before it, so whole transactions tile the log.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Position;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Link {
    /// Nothing points back: an empty transaction, a logical message or a snapshot.
    Loose,
    /// The rows name a previous commit. They came from this task, if it is known.
    Named { run: Option<u64> },
    /// The rows name none, as the connector had no offset.
    Reset,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Segment {
    pub link: Link,
    pub end: Position,
    /// False for a snapshot's position, after which a connector's `sequence` can hold any LSN.
    pub ends_at_commit: bool,
}

/// The stretch between two segments.
pub struct Hole {
    pub from: Position,
    pub to: Position,
    pub after_commit: bool,
    pub link: Link,
}

/// Stretches of the log that are accounted for, by their start.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Links(BTreeMap<Position, Segment>);

impl Links {
    pub fn add(&mut self, mut start: Position, mut segment: Segment) {
        if let Some((&before_start, before)) = self
            .0
            .range(..=start)
            .next_back()
            .filter(|(_, before)| before.end >= start)
        {
            // A point at a segment's start is what its link names.
            let resolves = before_start == start && segment.end == start;
            let link = if resolves || before.link == Link::Loose {
                Link::Loose
            } else {
                before.link
            };
            (start, segment) = (
                before_start,
                Segment {
                    link,
                    ..later_end(*before, segment)
                },
            );
        }
        let after =
            |start: Position| (std::ops::Bound::Excluded(start), std::ops::Bound::Unbounded);
        while let Some((&next_start, &next)) = self
            .0
            .range(after(start))
            .next()
            .filter(|(next, _)| **next <= segment.end)
        {
            self.0.remove(&next_start);
            segment = Segment {
                link: segment.link,
                ..later_end(segment, next)
            };
        }
        self.0.insert(start, segment);
    }

    pub fn holes(&self) -> Vec<Hole> {
        let pairs = self.0.values().zip(self.0.iter().skip(1));
        pairs
            .map(|(before, (&to, next))| Hole {
                from: before.end,
                to,
                after_commit: before.ends_at_commit,
                link: next.link,
            })
            .collect()
    }

    pub fn fill(&mut self, hole: &Hole) {
        self.add(
            hole.from,
            Segment {
                link: Link::Loose,
                end: hole.to,
                ends_at_commit: false,
            },
        );
    }

    pub fn contains(&self, floor: Position) -> bool {
        self.0
            .range(..=floor)
            .next_back()
            .is_some_and(|(_, segment)| floor < segment.end)
    }

    pub fn segments(&self) -> usize {
        self.0.len()
    }

    pub fn end(&self) -> Option<Position> {
        self.0.values().next_back().map(|segment| segment.end)
    }
}

fn later_end(one: Segment, other: Segment) -> Segment {
    std::cmp::max_by_key(one, other, |segment| (segment.end, segment.ends_at_commit))
}
