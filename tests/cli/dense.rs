//! `check --dense`: the classic rule.

use serde_json::{Value, json};

use crate::support::gapless;

/// Each step is `partition:kind position`: `r` a snapshot row, `l` the last one, `c` a change, `h` a heartbeat.
fn check(steps: &str) -> Value {
    let line = |step: &str| {
        let (partition, step) = step.split_once(':').unwrap_or(("0", step));
        let (kind, lsn) = (&step[..1], step[1..].parse::<u64>().unwrap());
        let source = |snapshot| json!({"db": "shop", "table": "orders", "lsn": lsn, "ts_ms": 1, "snapshot": snapshot});
        let payload = match kind {
            "r" => json!({"op": "r", "source": source("true")}),
            "l" => json!({"op": "r", "source": source("last")}),
            "c" => json!({"op": "c", "source": source("false")}),
            _ => json!({"source": {"lsn": lsn}}),
        };
        json!({"topic": "orders", "partition": partition.parse::<u32>().unwrap(), "payload": payload.to_string()}).to_string()
    };
    let dump = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(
        &dump,
        steps.split(' ').map(line).collect::<Vec<_>>().join("\n"),
    )
    .unwrap();
    gapless([
        "check",
        "--dense",
        "--format=json",
        dump.path().to_str().unwrap(),
    ])
    .json()
}

fn summary(steps: &str) -> String {
    let report = check(steps);
    let findings = report["findings"]
        .as_array()
        .unwrap()
        .iter()
        .map(|finding| {
            format!(
                " {} p{} {}-{}",
                finding["kind"],
                finding["partitions"][0]["partition"],
                finding["from"],
                finding["to"]
            )
        });
    format!("{}{}", report["verdict"], findings.collect::<String>()).replace('"', "")
}

#[test]
fn the_hand_off_anchors_on_last() {
    assert_eq!(summary("r100 l101 c102"), "complete");
    assert_eq!(summary("r100 l101 c105"), "gap handoff-gap p0 101-105");
    assert_eq!(
        summary("r100 l101 c101"),
        "unproven handoff-replay p0 101-101"
    );
    assert_eq!(
        summary("r100 l101 c97 c102"),
        "unproven handoff-replay p0 97-101"
    );
    assert_eq!(
        summary("r100 r101 c102"),
        "unproven snapshot-unverified p0 101-102"
    );
    assert_eq!(
        summary("r100 r101 c105"),
        "unproven snapshot-unverified p0 101-105"
    );
}

#[test]
fn a_jump_is_a_gap_and_a_repeat_is_not() {
    assert_eq!(
        summary("r100 l101 c102 c105"),
        "gap missing-changes p0 102-105"
    );
    assert_eq!(summary("r100 l101 c102 c103 c102 c103 c104"), "complete");
    assert_eq!(
        summary("r100 l101 c102 c103 c102"),
        "unproven replay-unfinished p0 102-103"
    );
    assert_eq!(
        summary("r100 l101 c102 c104 c103"),
        "gap reordered p0 103-104"
    );
}

#[test]
fn a_heartbeat_advances_an_idle_partition_but_masks_no_hole() {
    assert_eq!(summary("r100 l101 c102 h102 h103 h104 c105"), "complete");
    assert_eq!(check("r100 l101 c102 h103 h104")["proven_through"], 104);
    assert_eq!(
        summary("r100 l101 c102 h105 c106"),
        "gap missing-changes p0 102-105"
    );
    assert_eq!(
        summary("r100 l101 c102 h105"),
        "gap missing-changes p0 102-105"
    );
}

#[test]
fn a_busy_partition_does_not_hide_a_hole_in_another() {
    let steps = "1:r100 r100 l101 c102 1:c101 c103 c104 1:c104 c105 c106";
    assert_eq!(summary(steps), "gap missing-changes p1 101-104");
    assert_eq!(check(steps)["proven_through"], 101);
}
