//! A COPY of three rows into a table without a key.

use gapless_core::*;

use crate::story::{Story, TABLE};

fn verdict_of(rows: impl IntoIterator<Item = Change>) -> Verdict {
    let mut story = Story::plain();
    let change = SourceLine::Change {
        xid: 9,
        lsn: Position(1010),
        table: TABLE.into(),
        op: Op::Create,
        key: None,
    };
    (0..3).for_each(|_| story.tell(Evidence::Source(change.clone())));
    story.tell(Evidence::Source(SourceLine::Commit {
        xid: 9,
        lsn: Position(1020),
    }));
    story.update([1]);
    for row in rows {
        story.send_change(Change {
            op: Op::Create,
            table: TABLE.into(),
            position: Some(Position(1010)),
            previous_commit: PreviousCommit::None,
            transaction: Some(9),
            ..row
        });
    }
    story.send_change(Change {
        run: Some(2),
        ..story.change(0)
    });
    story.validator.finish().verdict
}

/// Each row is its task, its content and its order number.
fn numbered(rows: &[(Option<u64>, char, u64)]) -> Verdict {
    verdict_of(rows.iter().map(|&(run, content, order)| Change {
        run,
        content: content.into(),
        table_order: Some(order),
        ..Change::default()
    }))
}

#[test]
fn repeats_do_not_stand_in_for_lost_rows() {
    let copies = |sent: &[(u64, u64)]| {
        verdict_of(sent.iter().map(|&(run, digest)| Change {
            run: Some(run),
            digest,
            ..Change::default()
        }))
    };
    assert_eq!(copies(&[(1, 1), (1, 2), (1, 3)]), Verdict::Complete);
    assert_eq!(copies(&[(1, 1), (1, 2), (1, 1), (1, 2)]), Verdict::Gap);
    assert_eq!(
        copies(&[(1, 1), (1, 2), (2, 4), (2, 5), (2, 6)]),
        Verdict::Complete
    );
    assert_eq!(copies(&[(1, 1), (1, 2), (2, 4)]), Verdict::Unproven);
}

#[test]
fn an_order_number_that_a_restart_uses_again_is_no_gap() {
    for (one, two) in [(Some(1), Some(2)), (None, None)] {
        let restarted = |second| numbered(&[(one, 'a', 1), (two, second, 1), (two, 'c', 2)]);
        assert_eq!(restarted('b'), Verdict::Complete);
        assert_eq!(restarted('a'), Verdict::Unproven);
    }
}

#[test]
fn a_repeat_with_a_new_order_number_does_not_stand_in_for_a_lost_row() {
    let (one, two) = (Some(1), Some(2));
    assert_eq!(
        numbered(&[(one, 'a', 1), (two, 'a', 2), (two, 'b', 3)]),
        Verdict::Unproven
    );
    assert_eq!(
        numbered(&[(one, 'a', 1), (one, 'a', 2), (one, 'b', 3)]),
        Verdict::Complete
    );
    assert_eq!(
        numbered(&[(one, 'a', 1), (one, 'a', 1), (one, 'b', 3)]),
        Verdict::Gap
    );
}
