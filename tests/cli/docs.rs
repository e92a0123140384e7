//! The commands in the README and the docs that need no server, run as written.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::{Command, Output};

use crate::support::repository;

/// The text of each fenced block in a language.
fn blocks(page: &str, language: &str) -> Vec<String> {
    let text = fs::read_to_string(repository().join(page)).unwrap();
    let fence = format!("```{language}\n");
    text.split(&fence)
        .skip(1)
        .map(|rest| rest.split("```").next().unwrap().to_owned())
        .collect()
}

/// A folder that looks like the repository's root, so that what commands write stays out of the real one.
fn checkout() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for name in ["examples", "scenarios", "stack", "tests"] {
        symlink(repository().join(name), folder.path().join(name)).unwrap();
    }
    folder
}

fn shell(line: &str, folder: &Path) -> Output {
    let programs = Path::new(env!("CARGO_BIN_EXE_gapless")).parent().unwrap();
    let path = format!("{}:{}", programs.display(), std::env::var("PATH").unwrap());
    Command::new("bash")
        .args(["-c", line])
        .current_dir(folder)
        .env("PATH", path)
        .output()
        .unwrap()
}

/// Runs a page's blocks that hold only `gapless` commands, and returns their exit codes.
fn exit_codes(page: &str) -> Vec<i32> {
    let (folder, blocks) = (checkout(), blocks(page, "sh"));
    let is_ours = |block: &&String| block.lines().all(|line| line.starts_with("gapless "));
    let run = |line| {
        let output = shell(line, folder.path());
        println!("{line}\n{}", String::from_utf8_lossy(&output.stderr));
        output.status.code().unwrap()
    };
    blocks
        .iter()
        .filter(is_ours)
        .flat_map(|block| block.lines())
        .map(run)
        .collect()
}

#[test]
fn the_readme_shows_what_its_commands_do() {
    assert_eq!(exit_codes("README.md"), [0, 0]);
    let transcript = &blocks("README.md", "console")[0];
    let (command, shown) = transcript
        .strip_prefix("$ ")
        .unwrap()
        .split_once('\n')
        .unwrap();
    assert_eq!(
        String::from_utf8_lossy(&shell(command, &repository()).stdout),
        shown
    );
}

#[test]
fn the_commands_for_scenarios_work() {
    // `check` finds the gap, and `--find-loss` a loss.
    assert_eq!(exit_codes("docs/scenarios.md"), [0, 0, 0, 0, 1, 0, 0, 1]);
}

#[test]
fn the_scenario_in_the_docs_passes() {
    let folder = checkout();
    fs::write(
        folder.path().join("shown.toml"),
        blocks("docs/scenarios.md", "toml").concat(),
    )
    .unwrap();
    let output = shell("gapless run shown.toml", folder.path());
    assert!(output.status.success(), "{output:?}");
}

#[test]
fn the_commands_for_checking_certifying_and_rehearsing_work() {
    assert_eq!(exit_codes("docs/verdicts.md"), [0]);
    assert_eq!(exit_codes("docs/certifying.md"), [0, 0, 0]);
    assert_eq!(exit_codes("docs/rehearsal.md"), [0, 0]);
}
