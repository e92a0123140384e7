//! Streams recorded from MariaDB and MySQL.

use serde_json::{Value, json};

use super::{check, lines, parsed, records};

/// The records topic by topic, with the transaction topic last and first.
fn orders(file: &str) -> [Vec<Value>; 2] {
    let mut last = records(&format!("recordings/{file}.jsonl"));
    last.sort_by_key(|record| record["topic"].as_str().unwrap().ends_with(".transaction"));
    let mut first = last.clone();
    first.sort_by_key(|record| !record["topic"].as_str().unwrap().ends_with(".transaction"));
    [last, first]
}

#[test]
fn ddl_uncaptured_tables_and_a_restart_are_no_gap() {
    for records in ["mariadb/healthy", "mysql/healthy"]
        .into_iter()
        .flat_map(orders)
    {
        let checked = check(lines(&records), &[]);
        assert_eq!(
            (checked.code, &checked.report["ops"]),
            (3, &json!({"r": 3, "c": 8, "u": 1, "d": 2}))
        );
        for length in (1..records.len()).step_by(3) {
            assert_eq!(
                check(lines(&records[..length]), &[]).code,
                3,
                "cut to {length} records"
            );
        }
    }
}

#[test]
fn a_row_that_the_producer_dropped_is_a_gap() {
    for records in ["mariadb/dropped", "mysql/dropped"]
        .into_iter()
        .flat_map(orders)
    {
        let checked = check(lines(records), &[]);
        let missing: Vec<_> = checked
            .gaps()
            .iter()
            .map(|gap| &gap["missing_rows"])
            .collect();
        assert_eq!(missing, [&json!({"shop.orders": 1})]);
    }
}

#[test]
fn a_transaction_that_lost_its_only_row_is_a_gap() {
    for mut records in ["mariadb/healthy", "mysql/healthy"]
        .into_iter()
        .flat_map(orders)
    {
        records.retain(|record| parsed(&record["key"]) != json!({"id": 10}));
        let checked = check(lines(records), &[]);
        assert_eq!(checked.gaps()[0]["missing_rows"], json!({"shop.orders": 1}));
    }
}

#[test]
fn gtids_skipped_at_a_restart_are_a_gap() {
    for records in orders("mariadb/skipped") {
        let checked = check(lines(records), &[]);
        assert_eq!(checked.gaps()[0]["kind"], "skipped-range");
        assert!(
            checked.gaps()[0]["summary"]
                .as_str()
                .unwrap()
                .contains("GTIDs 21 to 25")
        );
    }
}

#[test]
fn a_lost_begin_of_a_statement_is_no_gap() {
    let mut records = records("recordings/mariadb/healthy.jsonl");
    records.retain(|record| parsed(&record["key"]) != json!({"id": "0-1-17"}));
    let checked = check(lines(records), &[]);
    assert_eq!(checked.code, 3);
    assert!(checked.report["findings"].to_string().contains("number 17"));
}
