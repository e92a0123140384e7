//! Slot and catalog readings. They warn of a loss before the stream can show it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Dialect, Name, Settings, SlotOwner, SlotReading, SlotState, Warning, WarningKind};

#[derive(Clone, Serialize, Deserialize)]
struct Slot {
    reading: SlotReading,
    /// These outlast the reading that showed them, as the hole that they may leave does.
    dropped: bool,
    jump: Option<SlotReading>,
    first_timeline: u32,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Slots {
    slots: BTreeMap<SlotOwner, Slot>,
    pub unpublished: Vec<Name>,
    pub saw_stored_offset: bool,
}

impl Slots {
    pub fn observe(&mut self, reading: SlotReading, settings: &Settings) {
        self.saw_stored_offset |= reading.stored_offset.is_some();
        let slot = self.slots.entry(reading.owner).or_insert_with(|| Slot {
            reading: reading.clone(),
            dropped: false,
            jump: None,
            first_timeline: reading.timeline,
        });
        // A connector confirms only an offset that it has stored, which shows even if Connect cannot be asked.
        self.saw_stored_offset |= reading.owner == SlotOwner::Connector
            && [reading.state, slot.reading.state] == [SlotState::Active; 2]
            && reading.timeline == slot.reading.timeline
            && slot
                .reading
                .confirmed
                .is_some_and(|before| reading.confirmed > Some(before));
        slot.dropped |=
            reading.state == SlotState::Missing && slot.reading.state != SlotState::Missing;
        let leads = reading
            .confirmed
            .zip(reading.stored_offset)
            .is_some_and(|(slot, offset)| slot > offset);
        if leads && reading.confirmed > slot.reading.confirmed && !settings.slot_may_lead_offset {
            slot.jump = Some(reading.clone());
        }
        slot.reading = reading;
    }

    pub fn warnings(&self) -> Vec<Warning> {
        let mut warnings = Vec::new();
        let mut warn = |kind, summary, advice: &str| {
            warnings.push(Warning {
                kind,
                summary,
                advice: advice.into(),
            })
        };
        for Slot {
            reading,
            dropped,
            jump,
            first_timeline,
        } in self.slots.values()
        {
            let name = &reading.name;
            let after_loss = match reading.owner {
                SlotOwner::Connector => {
                    "Changes since the stored offset cannot be streamed. Re-read every table."
                }
                SlotOwner::Witness => {
                    "The stretch until the witness has a new slot is unproven. Re-read every table."
                }
            };
            let nearly_full = reading
                .limit_bytes
                .filter(|limit| reading.retained_bytes >= limit / 2);
            if reading.state == SlotState::Invalidated {
                warn(
                    WarningKind::SlotInvalidated,
                    format!("Slot {name} has fallen off the log."),
                    after_loss,
                );
            } else if let Some(limit) = nearly_full {
                let used = reading.retained_bytes.saturating_mul(100) / limit.max(1);
                warn(
                    WarningKind::SlotLag,
                    format!(
                        "Slot {name} holds {used}% of the {} MB of WAL that it may keep.",
                        limit >> 20
                    ),
                    "Get its reader running. If the captured tables are idle, add a heartbeat table with `gapless setup`.",
                );
            }
            if *dropped {
                warn(
                    WarningKind::SlotDropped,
                    format!("Slot {name} was dropped."),
                    after_loss,
                );
            }
            if let Some(SlotReading {
                confirmed: Some(slot),
                stored_offset: Some(offset),
                ..
            }) = jump
            {
                let (slot, offset) = (
                    Dialect::Postgres.show(*slot),
                    Dialect::Postgres.show(*offset),
                );
                let summary =
                    format!("Slot {name} moved to {slot}, past the stored offset at {offset}.");
                warn(WarningKind::SlotJumped, summary, after_loss);
            }
            if reading.timeline != *first_timeline && reading.owner == SlotOwner::Connector {
                let summary = format!(
                    "The source went from timeline {first_timeline} to {}.",
                    reading.timeline
                );
                warn(
                    WarningKind::TimelineChanged,
                    summary,
                    "Check that the slots survived the failover.",
                );
            }
        }
        if !self.unpublished.is_empty() {
            let summary = format!(
                "The connector's publication lacks {}.",
                self.unpublished.join(", ")
            );
            warn(
                WarningKind::TableUnpublished,
                summary,
                "Add the tables to the publication, then re-read them.",
            );
        }
        warnings
    }
}
