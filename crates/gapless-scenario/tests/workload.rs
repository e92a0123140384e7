//! A real database replays the steps one at a time, so a step that waited for a lock would hang the run.

use std::collections::BTreeMap;

use gapless_scenario::{Action, Scenario, Verb, Workload};

const CROWDED: &str = r#"
name = "Many long transactions on few rows"
duration = "10s"
workload = { open_for = "2s", copies = 0.05, key_updates = 0.2 }
table = [{ name = "public.orders", rows = 5, writes_per_second = 40 }]
transaction = [{ at = "3s", open_for = "1s", writes = [{ op = "update", table = "public.orders", id = 1 }] }]
fault = [{ kind = "truncate", at = "6s" }]
"#;

fn crowded(seed: u64) -> Scenario {
    Scenario {
        seed,
        ..Scenario::parse(CROWDED, "crowded.toml").unwrap()
    }
}

#[test]
fn no_step_touches_what_another_session_has_locked() {
    for seed in 0..30 {
        let workload = Workload::plan(&crowded(seed));
        assert!(workload.sessions > 5);
        // None stands for the whole table.
        let mut locks: BTreeMap<Option<u32>, usize> = BTreeMap::new();
        for step in workload.steps {
            match step.action {
                Action::Write { write, .. } => {
                    let wanted: Vec<_> = if write.op == Verb::Truncate {
                        vec![None]
                    } else {
                        write.ids().map(Some).collect()
                    };
                    let clashes = |held: &Option<u32>| {
                        held.is_none() || wanted.contains(&None) || wanted.contains(held)
                    };
                    assert!(
                        locks
                            .iter()
                            .all(|(held, owner)| *owner == step.session || !clashes(held)),
                        "seed {seed}: {write:?}"
                    );
                    locks.extend(wanted.into_iter().map(|id| (id, step.session)));
                }
                Action::Commit | Action::Rollback => {
                    locks.retain(|_, owner| *owner != step.session)
                }
                Action::Begin | Action::Filler { .. } => {}
            }
        }
    }
}

#[test]
fn a_workload_that_is_written_out_gives_the_same_steps() {
    for seed in 0..30 {
        let mut scenario = crowded(seed);
        let seeded = Workload::plan(&scenario);
        scenario.transactions = seeded.transactions.clone();
        scenario.tables[0].writes_per_second = 0.0;
        scenario.faults.clear();
        assert_eq!(Workload::plan(&scenario), seeded, "seed {seed}");
    }
}
