//! What must hold of the validator on any stream, however it is interleaved, cut or damaged.

mod subject;

use std::collections::BTreeSet;

use gapless_core::{Body, FindingKind, Op, Verdict};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use self::subject::{Pipeline, change, healthy, pipelines};

fn seeded() -> Config {
    Config {
        cases: 12,
        rng_seed: RngSeed::Fixed(2),
        failure_persistence: None,
        ..Config::default()
    }
}

/// Choices that decide which partition goes next, and for how long.
fn interleaving() -> impl Strategy<Value = Vec<(usize, usize)>> {
    prop::collection::vec((0..64usize, prop_oneof![1..4usize, 1..400usize]), 1..40)
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_interleaving_gives_the_same_report(choices in interleaving()) {
        for pipeline in pipelines() {
            for with_source in [false, true] {
                let (sent, mixed) = (pipeline.check(with_source), pipeline.interleaved(&choices).check(with_source));
                prop_assert_eq!(sent.verdict, mixed.verdict, "{}", &pipeline.name);
                // Which of a moved key's two records is named depends on which is read first.
                if sent.findings.iter().all(|finding| finding.kind != FindingKind::KeyMoved) {
                    prop_assert_eq!(sent.findings, mixed.findings, "{}", &pipeline.name);
                    prop_assert_eq!(sent.progress, mixed.progress, "{}", &pipeline.name);
                }
            }
        }
    }

    #[test]
    fn a_healthy_dump_cut_short_or_begun_late_is_unproven(choices in interleaving(), cut in any::<prop::sample::Index>()) {
        for pipeline in healthy() {
            let mixed = pipeline.interleaved(&choices);
            let cut = cut.index(mixed.records.len());
            for part in [mixed.keeping(|index, _| index < cut), mixed.keeping(|index, _| index >= cut)] {
                prop_assert_eq!(part.check(false).verdict, Verdict::Unproven, "{}", &pipeline.name);
                let report = part.check(true);
                if part.lacks_a_change_of(pipeline) {
                    prop_assert_eq!(report.verdict, Verdict::Unproven, "{}: {:#?}", &pipeline.name, report.findings);
                } else {
                    prop_assert_ne!(report.verdict, Verdict::Gap, "{}: {:#?}", &pipeline.name, report.findings);
                }
            }
        }
    }

    #[test]
    fn saving_and_restoring_changes_nothing(choices in interleaving(), first in 0..40usize) {
        for pipeline in pipelines() {
            let mixed = pipeline.interleaved(&choices);
            let every = mixed.records.len() / 4 + 1;
            let restored = mixed.check_restoring(true, |step| step % every == first % every);
            prop_assert_eq!(mixed.check(true), restored, "{}", &pipeline.name);
        }
    }
}

#[test]
fn a_healthy_dump_that_lacks_a_topic_or_a_partition_is_unproven() {
    for pipeline in healthy() {
        let places: BTreeSet<_> = pipeline
            .records
            .iter()
            .map(|record| (&record.topic, record.partition))
            .collect();
        for (topic, partition) in places {
            for whole_topic in [false, true] {
                let part = pipeline.keeping(|_, record| {
                    record.topic != *topic || !(whole_topic || record.partition == partition)
                });
                let context = format!("{} without {topic} {partition:?}", pipeline.name);
                assert_eq!(part.check(false).verdict, Verdict::Unproven, "{context}");
                let expected = if part.lacks_a_change_of(pipeline) {
                    Verdict::Unproven
                } else {
                    Verdict::Complete
                };
                assert_eq!(part.check(true).verdict, expected, "{context}");
            }
        }
    }
}

/// The streamed changes that were sent once, with a record before and a change after them in their partition.
fn sandwiched(pipeline: &Pipeline) -> impl Iterator<Item = usize> {
    let step = pipeline.records.len() / 150 + 1;
    (0..pipeline.records.len()).step_by(step).filter(|&index| {
        let record = &pipeline.records[index];
        let same_place = |other: &&gapless_core::Record| {
            (&other.topic, other.partition) == (&record.topic, record.partition)
        };
        let is_streamed = |record| {
            change(record).is_some_and(|change| change.op != Op::Read && change.key.is_some())
        };
        let later_transaction = |other| {
            change(other).map(|other| other.transaction)
                != change(record).map(|own| own.transaction)
        };
        is_streamed(record)
            && pipeline
                .keeping(|other, _| other != index)
                .lacks_a_change_of(pipeline)
            && pipeline.records[..index]
                .iter()
                .any(|other| same_place(&other))
            && pipeline.records[index + 1..]
                .iter()
                .filter(same_place)
                .any(|other| is_streamed(other) && later_transaction(other))
    })
}

#[test]
fn one_record_dropped_behind_a_barrier_is_a_gap_that_names_it() {
    let (mut named, mut counted) = (0, 0);
    for pipeline in healthy() {
        for index in sandwiched(pipeline) {
            let dropped = change(&pipeline.records[index]).unwrap();
            let part = pipeline.keeping(|other, _| other != index);
            let report = part.check(true);
            let missing = report.findings.iter().flat_map(|finding| &finding.missing);
            let missing: Vec<_> = missing
                .map(|change| (&change.table, change.op, &change.key, Some(change.lsn)))
                .collect();
            let context = format!(
                "{} without record {index}: {:#?}",
                pipeline.name, report.findings
            );
            if part.is_partition_certain(&pipeline.records[index]) {
                assert_eq!(
                    missing,
                    [(&dropped.table, dropped.op, &dropped.key, dropped.position)],
                    "{context}"
                );
                assert_eq!(report.verdict, Verdict::Gap, "{context}");
                named += 1;
            }
            assert_ne!(report.verdict, Verdict::Complete, "{context}");

            let alone = part.check(false);
            if dropped.table_order.is_some()
                && part.every_partition_passes(&pipeline.records[index])
            {
                let rows: Vec<_> = alone
                    .findings
                    .iter()
                    .flat_map(|finding| &finding.missing_rows)
                    .collect();
                assert!(
                    rows.contains(&(&dropped.table, &1)),
                    "{} without record {index}: {:#?}",
                    pipeline.name,
                    alone.findings
                );
                counted += 1;
            }
        }
    }
    assert!(
        named > 200 && counted > 100,
        "only {named} and {counted} cases"
    );
}

#[test]
fn a_dropped_snapshot_row_is_never_complete() {
    let mut gaps = 0;
    for pipeline in healthy() {
        let is_row = |index: &usize| {
            change(&pipeline.records[*index])
                .is_some_and(|row| row.op == Op::Read && row.position.is_some())
        };
        for index in (0..pipeline.records.len()).filter(is_row).take(40) {
            let part = pipeline.keeping(|other, _| other != index);
            let report = part.check(true);
            assert!(
                report.verdict != Verdict::Complete || !part.lacks_a_change_of(pipeline),
                "{} without record {index}",
                pipeline.name
            );
            for finding in report
                .findings
                .iter()
                .filter(|finding| finding.verdict == Verdict::Gap)
            {
                assert_eq!(
                    (finding.kind, finding.missing_count()),
                    (FindingKind::MissingSnapshotRows, 1)
                );
                gaps += 1;
            }
        }
    }
    assert!(gaps > 100, "only {gaps} cases");
}

#[test]
fn two_changes_of_one_key_swapped_are_a_gap() {
    let mut swaps = 0;
    for pipeline in healthy().filter(|pipeline| pipeline.check(false).redelivered == 0) {
        for first in sandwiched(pipeline) {
            let own = change(&pipeline.records[first]).unwrap();
            let same_key = |other: &gapless_core::Record| matches!(&other.body, Body::Change(other) if (&other.table, &other.key) == (&own.table, &own.key) && other.op != Op::Read);
            let seconds = (first + 1..pipeline.records.len())
                .filter(|&index| same_key(&pipeline.records[index]))
                .take(3);
            for (second, with_source) in
                seconds.flat_map(|second| [(second, false), (second, true)])
            {
                let report = pipeline.swapped(first, second).check(with_source);
                let context = format!(
                    "{} with {first} and {second} swapped: {:#?}",
                    pipeline.name, report.findings
                );
                let reordered = report
                    .findings
                    .iter()
                    .flat_map(|finding| &finding.reordered);
                assert!(
                    reordered
                        .map(|change| &change.key)
                        .any(|key| *key == own.key),
                    "{context}"
                );
                assert!(
                    report
                        .findings
                        .iter()
                        .all(|finding| finding.missing_count() == 0),
                    "{context}"
                );
                assert_eq!(report.verdict, Verdict::Gap, "{context}");
                swaps += usize::from(with_source);
            }
        }
    }
    assert!(swaps > 50, "only {swaps} cases");
}
