//! `run --connector`.

use std::fs;

use serde_json::{Value, json};

use crate::support::{Outcome, gapless};

fn rehearse(mut config: Value, arguments: &[&str]) -> (Outcome, String) {
    let folder = tempfile::tempdir().unwrap();
    let [file, page, junit] = ["connector.json", "page.html", "junit.xml"]
        .map(|name| folder.path().join(name).display().to_string());
    config["topic.prefix"] = "shop".into();
    fs::write(&file, json!({"name": "mine", "config": config}).to_string()).unwrap();
    let outcome = gapless(
        [
            &[
                "run",
                "--connector",
                &file,
                "--html",
                &page,
                "--junit",
                &junit,
            ],
            arguments,
        ]
        .concat(),
    );
    let reports = [page, junit]
        .map(|file| fs::read_to_string(file).unwrap_or_default())
        .concat();
    (outcome, reports)
}

fn rows(config: Value, arguments: &[&str]) -> impl Fn(&str) -> Value + use<> {
    let (outcome, _) = rehearse(config, &[arguments, &["--format", "json"]].concat());
    assert_eq!(outcome.code, 0, "{}{}", outcome.stdout, outcome.stderr);
    let rows = outcome.json()["failures"].as_array().unwrap().clone();
    move |name| {
        rows.iter()
            .find(|row| row["failure"] == name)
            .unwrap_or_else(|| panic!("no {name}"))
            .clone()
    }
}

#[test]
fn default_settings_lose_data_and_each_advice_was_played() {
    let row = rows(json!({}), &[]);
    assert_eq!(row("broker-restart")["loses_data"], false);
    assert_eq!(
        row("truncate")["advice"],
        json!([{"setting": "skipped.operations=none", "effect": "prevents"}])
    );
    assert_eq!(
        row("crash-mid-copy")["advice"][0],
        json!({"setting": "Debezium 3.7", "effect": "prevents"})
    );
    assert!(row("record-dropped")["ruled_out"].is_string());
    let skipped = row("silent-skip");
    assert!(
        skipped["seconds_to_notice_in_stream"].is_null()
            && skipped["seconds_to_notice_with_source_log"].is_number()
    );
    assert_eq!(skipped["advice"][0]["effect"], "reveals");
}

#[test]
fn the_answers_follow_the_config() {
    let config = json!({
        "skipped.operations": "none",
        "errors.tolerance": "all",
        "heartbeat.interval.ms": 1000,
        "heartbeat.action.query": "UPDATE public.beats SET beat = beat + 1",
    });
    let row = rows(
        config,
        &[
            "truncate",
            "crash-mid-copy",
            "record-dropped",
            "silent-skip",
            "--debezium",
            "3.7",
        ],
    );
    assert_eq!(
        (
            &row("truncate")["loses_data"],
            &row("crash-mid-copy")["loses_data"]
        ),
        (&false.into(), &false.into())
    );
    assert_eq!(
        row("record-dropped")["advice"][0]["setting"],
        "errors.tolerance=none"
    );
    assert!(row("silent-skip")["seconds_to_notice_in_stream"].is_number());
}

#[test]
fn ignored_settings_are_named_and_no_secret_is_shown() {
    let config = json!({
        "database.password": "hunter2",
        "database.url": "jdbc:postgresql://db/shop?key=hunter2",
        "snapshot.mode": "hunter2",
        "slot.name": "hunter2",
        "heartbeat.action.query": "select dblink('hunter2')",
    });
    for format in ["text", "json"] {
        let (outcome, reports) = rehearse(config.clone(), &["truncate", "--format", format]);
        let all = [outcome.stdout.as_str(), &outcome.stderr, &reports].concat();
        assert_eq!(outcome.code, 0, "{all}");
        assert!(!all.contains("hunter2") && reports.contains("<svg"));
        assert!(
            outcome.stdout.contains("database.password")
                && outcome.stdout.contains("value of snapshot.mode")
        );
    }
}

#[test]
fn another_database_is_refused() {
    let (outcome, _) = rehearse(
        json!({"connector.class": "io.debezium.connector.mysql.MySqlConnector"}),
        &[],
    );
    assert_eq!(outcome.code, 2);
    assert!(outcome.stderr.contains("Postgres"), "{}", outcome.stderr);
}

#[test]
fn a_fault_that_never_fired_is_not_called_harmless() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("no-copy.toml");
    let scenario = "name = 'x'\nduration = '5s'\n[[table]]\nname = 'a.b'\n[[fault]]\nkind = 'connector-crash'\non = 'mid-copy'";
    fs::write(&file, scenario).unwrap();
    let (outcome, _) = rehearse(json!({}), &[file.to_str().unwrap()]);
    assert!(
        outcome.stdout.contains("did not fire"),
        "{}",
        outcome.stdout
    );
}
