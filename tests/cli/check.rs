//! `gapless check` on real captures, and on bad calls.

use std::path::Path;

use serde_json::Value;

use crate::support::{Outcome, captures, gapless, repository};

const HEALTHY: &str = "tests/captures/healthy/stream.jsonl";
const HEALTHY_SOURCE: &str = "tests/captures/healthy/source.jsonl";

fn exit_code(verdict: &Value) -> i32 {
    match verdict.as_str().unwrap() {
        "complete" => 0,
        "gap" => 1,
        _ => 3,
    }
}

fn names<'a>(changes: impl IntoIterator<Item = &'a Value>) -> Vec<String> {
    let name = |change: &Value| {
        format!(
            "{} {} {} {}",
            change["lsn"], change["table"], change["op"], change["key"]
        )
    };
    let mut names: Vec<_> = changes.into_iter().map(name).collect();
    names.sort();
    names
}

fn missing(report: &Value) -> Vec<String> {
    names(
        report["findings"]
            .as_array()
            .unwrap()
            .iter()
            .flat_map(|finding| finding["missing"].as_array().unwrap()),
    )
}

/// Runs `check` with files written from the given texts; `{0}` in an argument stands for the first.
fn check_with(files: &[&str], arguments: &[&str]) -> Outcome {
    let folder = tempfile::tempdir().unwrap();
    let mut arguments: Vec<_> = arguments
        .iter()
        .map(|argument| argument.to_string())
        .collect();
    for (index, text) in files.iter().enumerate() {
        let path = folder.path().join(format!("file{index}"));
        std::fs::write(&path, text).unwrap();
        arguments.iter_mut().for_each(|argument| {
            *argument = argument.replace(&format!("{{{index}}}"), path.to_str().unwrap())
        });
    }
    gapless(
        ["check".to_owned(), "--format=json".to_owned()]
            .into_iter()
            .chain(arguments),
    )
}

fn read(path: &str) -> String {
    std::fs::read_to_string(repository().join(path)).unwrap()
}

fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

#[test]
fn every_capture_gets_its_expected_result_with_and_without_its_config() {
    let mut with_source = 0;
    for (folder, expected) in captures() {
        let (stream, source) = (folder.join("stream.jsonl"), folder.join("source.jsonl"));
        let config = expected["connector"].to_string();
        for config_arguments in [&[][..], &["--connector", "{0}"]] {
            let alone = check_with(&[&config], &[&[text(&stream)], config_arguments].concat());
            let verdict = &alone.json()["verdict"];
            assert!(
                expected["stream_alone"]
                    .as_array()
                    .unwrap()
                    .contains(verdict),
                "{folder:?}: {}",
                alone.stdout
            );
            assert_eq!(alone.code, exit_code(verdict), "{folder:?}");
            if !source.exists() {
                continue;
            }
            with_source += 1;
            let outcome = check_with(
                &[&config],
                &[
                    &[text(&stream), "--source-log", text(&source)],
                    config_arguments,
                ]
                .concat(),
            );
            let report = outcome.json();
            assert_eq!(report["verdict"], expected["with_source"], "{folder:?}");
            assert_eq!(outcome.code, exit_code(&report["verdict"]), "{folder:?}");
            assert_eq!(
                missing(&report),
                names(expected["lost"].as_array().unwrap()),
                "{folder:?}"
            );
            assert_eq!(report["redelivered"], expected["redelivered"], "{folder:?}");
        }
    }
    assert!(with_source >= 2 * 18);
}

#[test]
fn a_real_loss_reads_well() {
    let folder = "tests/captures/restart-shared-lsn";
    let outcome = gapless([
        "check",
        &format!("{folder}/stream.jsonl"),
        "--source-log",
        &format!("{folder}/source.jsonl"),
    ]);
    insta::assert_snapshot!(outcome.stdout);
}

#[test]
fn the_stream_alone_says_what_it_showed_and_what_would_settle_the_rest() {
    insta::assert_snapshot!(
        gapless(["check", "tests/captures/healthy-defaults/stream.jsonl"]).stdout
    );
}

#[test]
fn unproven_passes_only_when_allowed_and_a_gap_never_does() {
    assert_eq!(gapless(["check", HEALTHY, "--allow-unproven"]).code, 0);
    assert_eq!(
        gapless([
            "check",
            "tests/captures/offset-ahead/stream.jsonl",
            "--allow-unproven"
        ])
        .code,
        1
    );
}

#[test]
fn no_input_is_never_complete() {
    let start = r#"{"type":"start","lsn":1,"rows":{}}"#;
    for arguments in [
        &["{0}"][..],
        &["{0}", "--dense"],
        &["{0}", "--source-log", "{1}"],
        &[HEALTHY, "--source-log", "{0}"],
    ] {
        let outcome = check_with(&["", start], arguments);
        assert!(
            [2, 3].contains(&outcome.code),
            "{arguments:?}: {}",
            outcome.stdout
        );
    }
}

#[test]
fn a_source_log_that_does_not_span_the_stream_proves_only_its_part() {
    let source = read(HEALTHY_SOURCE);
    let lines: Vec<_> = source.lines().collect();
    for kept in 1..lines.len() {
        let outcome = check_with(
            &[&lines[..kept].join("\n")],
            &[HEALTHY, "--source-log", "{0}"],
        );
        assert_eq!(
            outcome.json()["verdict"],
            "unproven",
            "{kept} lines: {}",
            outcome.stdout
        );
    }
    let late_start = lines[0].replace("315429312", "315429744");
    let late = [&[late_start.as_str()], &lines[5..]].concat().join("\n");
    assert_eq!(
        check_with(&[&late], &[HEALTHY, "--source-log", "{0}"]).code,
        3
    );
    let stated = check_with(
        &[&late],
        &[HEALTHY, "--source-log", "{0}", "--from", "0/12CD1370"],
    );
    assert_eq!(
        (stated.code, &stated.json()["proven_from"]),
        (0, &315429744.into()),
        "{}",
        stated.stdout
    );
}

#[test]
fn another_databases_source_log_is_unproven() {
    for other in ["healthy-defaults", "healthy-postgres-14"] {
        let outcome = gapless([
            "check",
            HEALTHY,
            "--source-log",
            &format!("tests/captures/{other}/source.jsonl"),
        ]);
        assert_eq!(outcome.code, 3, "{other}: {}", outcome.stdout);
    }
}

#[test]
fn a_source_log_out_of_order_is_refused_at_its_line() {
    let source = read(HEALTHY_SOURCE);
    let lines: Vec<_> = source.lines().collect();
    let repeated = [&lines[..5], &lines[1..]].concat().join("\n");
    let outcome = check_with(&[&repeated], &[HEALTHY, "--source-log", "{0}"]);
    assert_eq!(outcome.code, 2);
    assert!(
        outcome.stderr.contains("file0:7") && outcome.stderr.contains("commit order"),
        "{}",
        outcome.stderr
    );
}

#[test]
fn an_undecodable_record_is_named_and_is_no_gap() {
    let stream = read(HEALTHY);
    let mut lines: Vec<_> = stream.lines().collect();
    let broken = lines[35].replace(r#"\"source\":{"#, r#"\"source\":{{"#);
    assert_ne!(broken, lines[35]);
    for replacement in [broken.as_str(), "\u{1}not a record"] {
        lines[35] = replacement;
        let outcome = check_with(
            &[&lines.join("\n")],
            &["{0}", "--source-log", HEALTHY_SOURCE, "--allow-unproven"],
        );
        assert_eq!(
            (outcome.code, &outcome.json()["verdict"]),
            (2, &"unproven".into()),
            "{}",
            outcome.stdout
        );
        assert!(outcome.stderr.contains("file0:36"), "{}", outcome.stderr);
    }
}

#[test]
fn dumps_that_overlap_are_read_once_and_dumps_out_of_order_are_unproven() {
    let stream = read(HEALTHY);
    let lines: Vec<_> = stream.lines().collect();
    let (early, late) = (lines[..150].join("\n"), lines[100..].join("\n"));
    assert_eq!(
        check_with(
            &[&early, &late],
            &["{0}", "{1}", "--source-log", HEALTHY_SOURCE]
        )
        .code,
        0
    );
    let backwards = check_with(
        &[&early, &late],
        &["{1}", "{0}", "--source-log", HEALTHY_SOURCE],
    );
    assert_eq!(backwards.code, 3);
    assert!(
        backwards.stdout.contains("not in offset order"),
        "{}",
        backwards.stdout
    );
}

#[test]
fn several_connectors_are_judged_each_by_itself() {
    let other = read("tests/captures/offset-ahead/stream.jsonl").replace("shop", "mall");
    let report = check_with(&[&other], &[HEALTHY, "{0}"]).json();
    let verdicts: Vec<_> = report["connectors"]
        .as_array()
        .unwrap()
        .iter()
        .map(|one| format!("{} {}", one["connector"], one["verdict"]))
        .collect();
    assert_eq!(verdicts, [r#""mall" "gap""#, r#""shop" "unproven""#]);
    let ambiguous = check_with(&[&other], &[HEALTHY, "{0}", "--source-log", HEALTHY_SOURCE]);
    assert!(
        ambiguous.code == 2 && ambiguous.stderr.contains("--connector"),
        "{}",
        ambiguous.stderr
    );
}

#[test]
fn a_table_that_the_config_leaves_out_is_not_missed() {
    let folder = "tests/captures/table-left-publication";
    let config = r#"{"topic.prefix": "shop", "table.exclude.list": "public\\.countries"}"#;
    let arguments = [
        &format!("{folder}/stream.jsonl"),
        "--source-log",
        &format!("{folder}/source.jsonl"),
        "--connector",
        "{0}",
    ];
    assert_eq!(
        check_with(&[config], &arguments).json()["verdict"],
        "complete"
    );
}
