//! `new`, `schema` and `completions`.

use std::fs;
use std::process::Command;

use crate::support::{gapless, repository};

#[test]
fn the_starter_scenario_passes_and_never_replaces_a_file() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("mine.toml");
    let file = file.to_str().unwrap();
    assert_eq!(gapless(["new", file]).code, 0);
    assert_eq!(fs::read_to_string(file).unwrap(), gapless(["new"]).stdout);
    let played = gapless(["run", file, "--format", "json"]);
    assert_eq!(played.code, 0, "{}", played.stdout);
    assert_eq!(played.json()["scenarios"][0]["verdict"], "gap");

    fs::write(file, "my work").unwrap();
    let again = gapless(["new", file]);
    assert_eq!(
        (again.code, fs::read_to_string(file).unwrap().as_str()),
        (2, "my work")
    );
    assert!(again.stderr.contains("exists"), "{}", again.stderr);
}

#[test]
fn the_committed_schema_is_current() {
    let committed = fs::read_to_string(repository().join("docs/scenario.schema.json")).unwrap();
    assert!(
        committed == gapless(["schema"]).stdout,
        "run `gapless schema > docs/scenario.schema.json`"
    );
}

#[test]
fn bash_completes_a_command() {
    let script = gapless(["completions", "bash"]).stdout
        + "COMP_WORDS=(gapless cert); COMP_CWORD=1; _gapless gapless cert gapless; echo \"${COMPREPLY[@]}\"";
    let output = Command::new("bash").args(["-c", &script]).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stdout), "certify\n");
}

#[test]
fn the_schema_knows_both_names_of_a_faults_length() {
    let fault = &gapless(["schema"]).json()["definitions"]["Fault"]["properties"];
    assert!(fault["lasts"].is_object() && fault["lasts"] == fault["down_for"]);
}
