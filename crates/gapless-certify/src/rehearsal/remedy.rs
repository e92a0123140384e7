//! Changes to a config that may help. Each is played before it is recommended.

use gapless_scenario::FaultKind::{self, *};
use gapless_scenario::Version;

use super::setup::Setup;

pub struct Remedy {
    pub setting: &'static str,
    /// The faults whose mechanism it touches. Against others it could help only by luck of timing.
    pub faults: &'static [FaultKind],
    pub apply: fn(&mut Setup),
}

const SKIPS: &[FaultKind] = &[
    OffsetAhead,
    SnapshotHandoffGap,
    SlotAdvanced,
    SlotDropped,
    SlotInvalidated,
    SourceFailover,
    SilentSkip,
];

/// The cheapest come first.
pub const REMEDIES: &[Remedy] = &[
    Remedy {
        setting: "skipped.operations=none",
        faults: &[Truncate],
        apply: |setup| setup.set("skipped.operations", "none"),
    },
    Remedy {
        setting: "snapshot.mode=initial",
        faults: &[
            ConnectorRestart,
            ConnectorCrash,
            NetworkStall,
            SourceRestart,
            BrokerRestart,
        ],
        apply: |setup| {
            if setup.has("snapshot.mode", "always") {
                setup.set("snapshot.mode", "initial");
            }
        },
    },
    Remedy {
        setting: "errors.tolerance=none",
        faults: &[RecordDropped],
        apply: |setup| setup.tolerates_errors = false,
    },
    Remedy {
        setting: "publication.autocreate.mode=all_tables",
        faults: &[TableUnpublished],
        apply: |setup| setup.set("publication.autocreate.mode", "all_tables"),
    },
    Remedy {
        setting: "provide.transaction.metadata=true",
        faults: &[
            OffsetAhead,
            SnapshotHandoffGap,
            SilentSkip,
            RecordDropped,
            UncleanElection,
            ConnectorCrash,
        ],
        apply: |setup| setup.set("provide.transaction.metadata", "true"),
    },
    Remedy {
        setting: "heartbeat.interval.ms=1000",
        faults: SKIPS,
        apply: |setup| {
            if setup.heartbeat_table {
                setup.set("heartbeat.interval.ms", "1000");
            }
        },
    },
    Remedy {
        setting: "heartbeat.action.query with a captured counter and heartbeat.interval.ms=1000",
        faults: SKIPS,
        apply: |setup| {
            setup.heartbeat_table = true;
            setup.set("heartbeat.interval.ms", "1000");
        },
    },
    Remedy {
        setting: "snapshot.mode=when_needed",
        faults: &[SlotDropped, SlotInvalidated, SourceFailover],
        apply: |setup| setup.set("snapshot.mode", "when_needed"),
    },
    Remedy {
        setting: "exactly.once.support=required",
        faults: &[ZombieTask],
        apply: |setup| setup.exactly_once = true,
    },
    Remedy {
        setting: "Debezium 3.7",
        faults: &[ConnectorCrash, ConnectorRestart],
        apply: |setup| setup.debezium = setup.debezium.max(Version::new(3, 7, 0)),
    },
];
