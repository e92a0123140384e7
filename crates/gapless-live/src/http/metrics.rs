//! The status in Prometheus's text format.

use std::fmt::Write;

use gapless_core::{SlotOwner, SlotReading, SlotState, Verdict};

use crate::Status;

const VERDICTS: [Verdict; 3] = [Verdict::Complete, Verdict::Unproven, Verdict::Gap];

struct Exposition<'a> {
    connector: &'a str,
    text: String,
}

impl Exposition<'_> {
    /// Each sample has its labels, already written, and its value.
    fn family(&mut self, name: &str, help: &str, samples: impl IntoIterator<Item = (String, u64)>) {
        let kind = if name.ends_with("_total") {
            "counter"
        } else {
            "gauge"
        };
        let _ = writeln!(
            self.text,
            "# HELP gapless_{name} {help}\n# TYPE gapless_{name} {kind}"
        );
        for (labels, value) in samples {
            let _ = writeln!(
                self.text,
                "gapless_{name}{{{}{labels}}} {value}",
                &label("connector", self.connector)[1..]
            );
        }
    }

    fn single(&mut self, name: &str, help: &str, value: impl Into<Option<u64>>) {
        self.family(name, help, value.into().map(|value| (String::new(), value)));
    }
}

fn label(name: &str, value: impl ToString) -> String {
    let value = value
        .to_string()
        .replace('\\', "\\\\")
        .replace('"', "\\\"")
        .replace('\n', "\\n");
    format!(",{name}=\"{value}\"")
}

pub(super) fn render(status: &Status) -> String {
    let (report, vitals, progress) = (&status.report, &status.vitals, status.report.progress);
    let mut out = Exposition {
        connector: &status.connector,
        text: String::new(),
    };
    let one_hot = |labels: String, actual: Verdict| {
        VERDICTS.map(|verdict| {
            (
                labels.clone() + &label("verdict", verdict),
                u64::from(verdict == actual),
            )
        })
    };
    out.single(
        "healthy",
        "1 while the watcher runs and reaches its servers.",
        u64::from(super::is_healthy(status)),
    );
    out.family(
        "verdict",
        "1 for the verdict now. A repaired gap stays a gap.",
        one_hot(String::new(), report.verdict),
    );
    let tables = report
        .tables
        .iter()
        .flat_map(|table| one_hot(label("table", &table.table), table.verdict));
    out.family("table_verdict", "1 for each table's verdict.", tables);
    let open = |verdict| {
        report
            .findings
            .iter()
            .filter(|finding| finding.verdict == verdict && finding.resolution.is_none())
            .count() as u64
    };
    let findings =
        [Verdict::Unproven, Verdict::Gap].map(|verdict| (label("verdict", verdict), open(verdict)));
    out.family(
        "open_findings",
        "Findings that are neither repaired nor acknowledged.",
        findings,
    );
    out.single(
        "missing_changes",
        "Changes found missing, repaired or not.",
        report
            .findings
            .iter()
            .map(|finding| finding.missing_count())
            .sum::<u64>(),
    );
    let keys = status.quarantine.iter().map(|one| {
        (
            label("table", &one.table),
            (one.keys.len() + one.lost_deletes.len()) as u64,
        )
    });
    out.family(
        "quarantined_keys",
        "Keys that a reconciler must not trust.",
        keys,
    );
    out.single(
        "quarantined_tables",
        "Tables that are quarantined in whole.",
        status
            .quarantine
            .iter()
            .filter(|one| one.whole_table)
            .count() as u64,
    );
    let positions = [
        ("proven", progress.proven_through),
        ("checked", progress.checked_through),
        ("witnessed", progress.source_through),
    ];
    let positions = positions
        .into_iter()
        .filter_map(|(name, position)| Some((label("through", name), position?.0)));
    out.family(
        "position",
        "How far the source's log is proven, checked and witnessed.",
        positions,
    );
    out.single(
        "waiting_changes",
        "Committed changes that have not arrived yet.",
        progress.waiting,
    );
    out.single(
        "lag_bytes",
        "Log between the checked position and the source's end.",
        vitals.lag_bytes,
    );
    out.single(
        "lag_records",
        "Records that the watcher has yet to read.",
        vitals.lag_records,
    );
    out.family(
        "records_total",
        "Records read, repeats included.",
        report
            .ops
            .iter()
            .map(|(op, count)| (label("op", op.code()), *count)),
    );
    out.single(
        "redelivered_total",
        "Changes that arrived more than once.",
        report.redelivered,
    );
    let slots = |value: fn(&SlotReading) -> Option<u64>| {
        vitals.slots.iter().filter_map(move |slot| {
            Some((
                label(
                    "owner",
                    if slot.owner == SlotOwner::Connector {
                        "connector"
                    } else {
                        "witness"
                    },
                ),
                value(slot)?,
            ))
        })
    };
    out.family(
        "slot_active",
        "1 while the slot is being read.",
        slots(|slot| Some(u64::from(slot.state == SlotState::Active))),
    );
    out.family(
        "slot_retained_bytes",
        "Log that the slot holds back.",
        slots(|slot| Some(slot.retained_bytes)),
    );
    out.family(
        "slot_limit_bytes",
        "Log that the slot may hold back, if that is limited.",
        slots(|slot| slot.limit_bytes),
    );
    let kinds: std::collections::BTreeSet<_> =
        report.warnings.iter().map(|warning| warning.kind).collect();
    out.family(
        "warning",
        "1 for each kind of warning that stands.",
        kinds.into_iter().map(|kind| (label("kind", kind), 1)),
    );
    out.text
}
