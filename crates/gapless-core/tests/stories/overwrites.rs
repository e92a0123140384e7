//! Records that arrive, but leave a key at an old version or a count wrong.

use gapless_core::*;

use crate::story::{Story, TABLE, commit, key};

fn reread(story: &mut Story, id: u64, after: Position) {
    story.send_change(Change {
        table: TABLE.into(),
        key: key(id),
        previous_commit: PreviousCommit::At(after),
        snapshot: SnapshotMarker::Incremental,
        run: Some(1),
        ..Change::default()
    });
}

/// The second update of key 1 is lost, and the key is read again.
fn repaired() -> Story {
    let mut story = Story::plain();
    story.update([1, 1, 2]);
    story.send([0, 2]);
    (0..2).for_each(|_| story.poll(Some(commit(2))));
    reread(&mut story, 1, commit(2));
    story.poll(Some(commit(2)));
    assert_eq!(story.verdict(), "gap; missing-changes 1 repaired");
    story
}

#[test]
fn an_older_repeat_undoes_a_repair() {
    let mut story = repaired();
    story.send([0]);
    story.poll(Some(commit(2)));
    assert_eq!(story.verdict(), "gap; missing-changes 1");
}

#[test]
fn a_repair_that_kafka_discards_leaves_a_doubt() {
    let mut story = repaired();
    let offset = story.skip_offsets("t", -1);
    story.tell(Evidence::Truncated {
        topic: "t".into(),
        partition: 0,
        offset,
    });
    story.poll(Some(commit(2)));
    assert_eq!(
        story.verdict(),
        "gap; missing-changes 1 repaired; truncated"
    );
}

/// One transaction inserts and deletes a key, while another's insert of it waits on the unique index.
fn after_a_wait(sent: &[usize]) -> String {
    let mut story = Story::plain();
    let changes = [
        (7, 1010, Op::Create),
        (7, 1030, Op::Delete),
        (8, 1020, Op::Create),
    ];
    for (xid, end) in [(7, 1040), (8, 1050)] {
        for &(_, lsn, op) in changes.iter().filter(|change| change.0 == xid) {
            story.tell(Evidence::Source(SourceLine::Change {
                xid,
                lsn: Position(lsn),
                table: TABLE.into(),
                op,
                key: key(5),
            }));
        }
        story.tell(Evidence::Source(SourceLine::Commit {
            xid,
            lsn: Position(end),
        }));
    }
    story.update([1]);
    for (xid, lsn, op) in sent.iter().map(|&index| changes[index]) {
        let previous_commit = PreviousCommit::At(Position(if xid == 7 { 1000 } else { 1040 }));
        story.send_change(Change {
            op,
            key: key(5),
            position: Some(Position(lsn)),
            previous_commit,
            transaction: Some(xid),
            ..story.change(0)
        });
    }
    story.send([0]);
    story.verdict()
}

#[test]
fn an_insert_that_waited_is_newer_than_the_delete_at_a_higher_lsn() {
    assert_eq!(after_a_wait(&[0, 1, 2, 0, 1, 2]), "complete");
    assert_eq!(after_a_wait(&[0, 1, 2, 0, 1]), "gap; stale-key 5");
}

fn snapshot_row(id: u64) -> Change {
    Change {
        table: TABLE.into(),
        key: key(id),
        position: Some(Position(1000)),
        previous_commit: PreviousCommit::None,
        snapshot: SnapshotMarker::Last,
        run: Some(1),
        sent_time_ms: Some(20),
        ..Change::default()
    }
}

#[test]
fn a_row_inserted_during_the_snapshot_does_not_stand_in_for_a_lost_one() {
    let mut story = Story::new(Settings::default(), Options::default());
    story.start_witness(Position(1000), Some(1));
    story.send_change(snapshot_row(7));
    story.poll(None);
    assert!(story.validator.progress().snapshot_verified);

    story.commit(&[(Op::Create, key(7))]);
    story.send_change(Change {
        source_time_ms: Some(10),
        sent_time_ms: Some(30),
        ..story.change(0)
    });
    (0..2).for_each(|_| story.poll(Some(commit(0))));
    assert_eq!(story.verdict(), "unproven; snapshot-unverified");
}

#[test]
fn a_late_snapshot_row_is_stale_only_if_the_change_committed_after_the_snapshot() {
    let verdict = |end: u64, previous_commit| {
        let mut story = Story::new(Settings::default(), Options::default());
        story.start_witness(Position(900), Some(1));
        story.tell(Evidence::Source(SourceLine::Change {
            xid: 9,
            lsn: Position(970),
            table: TABLE.into(),
            op: Op::Update,
            key: key(0),
        }));
        story.tell(Evidence::Source(SourceLine::Commit {
            xid: 9,
            lsn: Position(end),
        }));
        story.update([1]);
        let streamed = Change {
            sent_time_ms: Some(30),
            previous_commit: PreviousCommit::At(Position(end)),
            ..story.change(0)
        };
        story.send_change(snapshot_row(0));
        story.send_change(Change {
            key: key(0),
            position: Some(Position(970)),
            previous_commit,
            transaction: Some(9),
            ..streamed.clone()
        });
        story.send_change(snapshot_row(0));
        story.send_change(streamed);
        story.verdict()
    };
    for previous_commit in [PreviousCommit::None, PreviousCommit::At(Position(960))] {
        assert_eq!(verdict(1010, previous_commit), "gap; stale-key 0");
        assert_eq!(verdict(990, previous_commit), "complete");
    }
}

#[test]
fn a_truncate_that_comes_behind_a_later_insert_wipes_it() {
    let verdict = |sent: &[usize]| {
        let mut story = Story::plain();
        story.commit(&[
            (Op::Truncate, None),
            (Op::Create, key(1)),
            (Op::Create, key(2)),
        ]);
        story.send(sent.iter().copied());
        story.verdict()
    };
    assert_eq!(verdict(&[0, 1, 0, 1, 2]), "complete");
    assert_eq!(verdict(&[0, 1, 0, 2]), "gap; stale-key -");
    assert_eq!(verdict(&[1, 0, 2]), "gap; stale-key -");
}

#[test]
fn a_retried_reread_is_stale_although_its_time_is_that_of_the_newer_change() {
    let mut story = Story::plain();
    story.update([2, 1, 2]);
    story.send([0]);
    reread(&mut story, 1, commit(0));
    story.send([1]);
    reread(&mut story, 1, commit(0));
    story.send([2]);
    assert_eq!(story.verdict(), "gap; stale-key 1");
}
