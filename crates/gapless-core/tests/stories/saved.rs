//! Dumps: no broker to ask, and one judgement at the end.

use gapless_core::*;

use crate::story::{Story, commit, key, updates};

#[test]
fn a_replay_is_harmless_only_once_it_has_caught_up() {
    let mut story = Story::plain();
    story.update([1, 1, 2]);
    story.send([0, 1, 0]);
    assert_eq!(story.verdict(), "unproven; replay-unfinished; not-arrived");
    let mut abandoned = story.clone();
    abandoned.send([2]);
    assert_eq!(abandoned.verdict(), "gap; stale-key 1");
    story.send([1, 2]);
    assert_eq!(story.verdict(), "complete");
}

#[test]
fn a_replay_from_beyond_memory_is_followed_until_it_catches_up() {
    let mut story = Story::plain();
    story.update((0..70_001).map(|number| number % 1000));
    story.send((0..70_000).chain(0..10));
    let mut abandoned = story.clone();
    abandoned.send([70_000]);
    assert_eq!(
        abandoned.validator.finish().findings[0].verdict,
        Verdict::Gap
    );
    story.send(10..70_001);
    assert_eq!(story.verdict(), "complete");
}

#[test]
fn a_skipped_truncate_is_a_loss_unless_the_user_asked_for_it() {
    for (skipped_operations, expected) in [
        (vec![], "gap; missing-changes -"),
        (vec![Op::Truncate], "complete"),
    ] {
        let mut story = Story::witnessed(
            Settings {
                skipped_operations,
                ..Settings::default()
            },
            Options::default(),
        );
        story.commit(&[
            (Op::Update, key(1)),
            (Op::Truncate, None),
            (Op::Create, key(2)),
        ]);
        story.send([0, 2]);
        assert_eq!(story.verdict(), expected);
    }
}

#[test]
fn a_filter_turns_a_gap_into_unproven_and_is_named() {
    let filter = Filter {
        setting: "skip.messages.without.change".into(),
        ops: vec![Op::Update],
        tables: TableFilter::default(),
    };
    let mut story = Story::witnessed(
        Settings {
            filters: vec![filter],
            ..Settings::default()
        },
        Options::default(),
    );
    story.commit(&[
        (Op::Create, key(1)),
        (Op::Update, key(1)),
        (Op::Create, key(2)),
        (Op::Create, key(3)),
    ]);
    story.send([0, 3]);
    assert_eq!(story.verdict(), "gap; skipped-range 2; filtered");
    assert!(
        story.validator.finish().findings[1]
            .summary
            .contains("skip.messages.without.change")
    );
}

#[test]
fn a_hole_in_offsets_hides_a_change_only_in_a_compacted_topic() {
    for (compacted, expected) in [
        (false, "gap; missing-changes 1 repaired"),
        (true, "unproven; evidence-gone"),
    ] {
        let mut story = Story::witnessed(
            Settings::default(),
            Options {
                compacted,
                ..Options::default()
            },
        );
        story.update([2, 1, 1]);
        story.send([0]);
        story.skip_offsets("t", 1);
        story.send([2]);
        assert_eq!(story.verdict(), expected);
        assert_eq!(
            story.validator.finish().findings[0]
                .advice
                .contains("--compacted"),
            !compacted
        );
    }
}

#[test]
fn a_key_that_the_source_log_spells_differently_is_no_gap() {
    for spelt in [Some(Key::new(r#"{"id":"2"}"#)), None] {
        let mut story = Story::plain();
        story.update([1, 2, 3]);
        story.send([0]);
        story.send_change(Change {
            key: spelt,
            ..story.change(1)
        });
        story.send([2]);
        assert_eq!(story.validator.finish().verdict, Verdict::Unproven);
    }
    assert_eq!(
        Key::new(r#"{"a":"é","b":1}"#),
        Key::new(r#"{ "b": 1, "a": "\u00e9" }"#)
    );
}

fn unwitnessed(ids: impl IntoIterator<Item = u64>) -> Story {
    let mut story = Story::new(Settings::default(), Options::default());
    story.snapshot();
    story.commit_unseen(&updates(ids));
    story
}

#[test]
fn a_break_in_the_chain_is_a_skip_only_at_a_restart_with_its_end_in_place() {
    let mut story = unwitnessed(1..6);
    story.send_marked(1, [0, 1]);
    let then = |before: fn(&mut Story), run| {
        let mut story = story.clone();
        before(&mut story);
        story.send_marked(run, [3, 4]);
        story.verdict()
    };
    assert_eq!(then(|_| {}, 2), "gap; skipped-range; no-source-log");
    assert_eq!(then(|_| {}, 1), "unproven; no-source-log; chain-break");
    assert_eq!(
        then(|story| story.marker(2, None), 2),
        "unproven; no-source-log; chain-break"
    );
    let message = |story: &mut Story| {
        let (position, previous_commit) = (Some(commit(2)), PreviousCommit::At(commit(2)));
        story.send_body(
            "messages",
            Body::Change(Change {
                op: Op::Message,
                position,
                previous_commit,
                ..Change::default()
            }),
        );
    };
    assert_eq!(then(message, 2), "unproven; no-source-log");
}

#[test]
fn a_skip_is_withdrawn_only_once_every_transaction_in_it_has_come() {
    let mut story = unwitnessed(1..8);
    story.send_marked(1, [0, 1]);
    story.send_marked(2, [5, 6]);
    story.poll(None);
    story.send_marked(3, [2, 4]);
    story.poll(None);
    assert_eq!(story.validator.findings()[0].resolution, None);
    story.send_marked(3, [3]);
    story.poll(None);
    assert_eq!(
        story.validator.findings()[0].resolution,
        Some(Resolution::Withdrawn)
    );
}

#[test]
fn a_second_end_that_counts_nothing_is_no_barrier() {
    let mut story = Story::plain();
    story.update([1, 2]);
    story.send_marked(1, [0]);
    [None, Some(1), None, Some(0)]
        .into_iter()
        .for_each(|count| story.marker(1, count));
    assert_eq!(story.verdict(), "unproven; not-arrived");
}

#[test]
fn rows_whose_transaction_block_was_removed_are_not_counted_as_missing() {
    let mut story = unwitnessed(1..5);
    for number in 0..4 {
        story.marker(number, None);
        story.send([number]);
        story.marker(number, Some(1));
    }
    assert_eq!(story.validator.finish().verdict, Verdict::Unproven);
}

#[test]
fn a_jump_in_the_beat_counter_is_a_gap_but_a_column_that_never_counts_is_not() {
    for (beats, expected) in [
        ([1, 2, 3, 7], "gap; skipped-range; no-source-log"),
        ([10, 20, 30, 40], "unproven; no-source-log"),
    ] {
        let mut story = unwitnessed([1; 4]);
        for (number, beat) in beats.into_iter().enumerate() {
            story.send_change(Change {
                beat: Some(beat),
                ..story.change(number)
            });
        }
        assert_eq!(story.verdict(), expected);
    }
}

#[test]
fn state_stays_flat_on_a_healthy_stream() {
    let mut story = Story::plain();
    let mut sizes = Vec::new();
    for round in 0..3 {
        for number in round * 70_000..(round + 1) * 70_000 {
            story.commit(&[(Op::Create, key(1_000_000 + number as u64))]);
            story.send_marked(1, [number]);
        }
        sizes.push(story.validator.checkpoint().len());
    }
    assert!(sizes[2] < sizes[1] + sizes[1] / 50, "{sizes:?}");
    assert_eq!(story.verdict(), "complete");
}
