//! Validators that break the protocol, or leave processes behind.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use super::{BINARY, call, python};

fn fails_saying(command: &[impl AsRef<str>], phrases: &[&str]) {
    fails_within("60s", command, phrases);
}

fn fails_within(timeout: &str, command: &[impl AsRef<str>], phrases: &[&str]) {
    let out = tempfile::tempdir().unwrap();
    let outcome = call(&["certify", "--timeout", timeout], out.path(), command);
    assert_eq!(outcome.code, 1, "{}{}", outcome.stdout, outcome.stderr);
    assert!(
        outcome.stdout.len() < 4000 && !outcome.stdout.contains('\x1b'),
        "{}",
        outcome.stdout
    );
    for phrase in phrases {
        assert!(
            outcome.stdout.contains(phrase),
            "no `{phrase}` in {}",
            outcome.stdout
        );
    }
}

#[test]
fn a_crash_shows_its_traceback() {
    fails_saying(
        &python("if 'record' in message: message['nothing']"),
        &["crashed", "KeyError: 'nothing'"],
    );
    fails_saying(
        &python("if 'end' in message: sys.exit()"),
        &["exited before", r#"{"end":{}}"#],
    );
    fails_saying(&["false"], &["crashed (exit status: 1)"]);
}

#[test]
fn a_hang_is_cut_short() {
    fails_within(
        "1s",
        &["sleep", "600"],
        &["did not answer question 1 within 1s", "flush"],
    );
    // It never reads, so the pipe to it fills.
    fails_within(
        "1s",
        &[
            "sh",
            "-c",
            r#"echo '{"answer":1}'; echo '{"answer":2}'; echo '{"answer":3}'; sleep 600"#,
        ],
        &["question 4"],
    );
    fails_within(
        "1s",
        &["sh", "-c", "yes noise >&2"],
        &["did not answer", "noise"],
    );
}

#[test]
fn a_flood_is_cut_short() {
    fails_saying(
        &["yes", r#"{"progress":{}}"#],
        &["flooded", r#"{"progress":{}}"#],
    );
    fails_saying(&["yes", ""], &["flooded"]);
    fails_saying(&["cat", "/dev/zero"], &["a line of more than 32 MB"]);
}

#[test]
fn nonsense_is_quoted_with_the_likely_mistake() {
    for (statement, phrases) in [
        (
            r"print('\x1b[31mstarting up')",
            ["starting up", "standard error"],
        ),
        ("print({'answer': 1})", ["{'answer': 1}", "json.dumps"]),
        (
            "print(json.dumps({'answer': 1}, indent=2))",
            ["not JSON", "one line"],
        ),
        ("print('[1, 2]')", ["[1, 2]", "one key"]),
        ("say(gap=5)", ["unknown variant `gap`", "finding"]),
        (
            "say(finding={'verdict': 'gap', 'from': '0/1A', 'to': 9})",
            ["0/1A", "whole numbers"],
        ),
        (
            "say(finding={'verdict': 'gap', 'from': 9, 'to': 1})",
            ["backwards", "`from`"],
        ),
        (
            "say(finding={'verdict': 'gap', 'from': 1, 'to': 9, 'id': 0})",
            ["usable `id`", "from 1"],
        ),
        (
            "say(finding={'verdict': 'complete', 'from': 0, 'to': 9})",
            ["verdict is `complete`", "`progress`"],
        ),
        (
            "say(hello={'protocol': 1})",
            ["protocol", "has only `name`"],
        ),
        ("say(answer=1)", ["gave answer 1 to question 2", "once"]),
        ("say(hello={'wants': ['sauce']})", ["sauce", "`source`"]),
        (
            r"sys.stdout.buffer.write(b'\xff\xfe\n')",
            ["not JSON", "it wrote"],
        ),
    ] {
        fails_saying(
            &python(&format!("if 'hello' in message: {statement}")),
            &phrases,
        );
    }
    fails_saying(&["cat"], &["echoes its input"]);
}

#[test]
fn a_verdict_after_the_last_answer_is_not_passed_over() {
    let [python, flag, script] = python("pass");
    fails_saying(
        &[python, flag, script + "\nsay(verdict='complete')"],
        &["after its last answer", r#"{"verdict": "complete"}"#],
    );
}

#[test]
fn a_hello_that_changes_between_runs_fails() {
    let folder = tempfile::tempdir().unwrap();
    let seen = folder.path().join("seen");
    let body = format!(
        "if 'hello' in message: say(hello={{'wants': ['source'] * os.path.exists({seen:?})}}); open({seen:?}, 'w')"
    );
    fails_saying(&python(&body), &["changed its `hello`"]);
}

#[test]
fn a_last_word_that_does_not_repeat_is_noticed() {
    let out = tempfile::tempdir().unwrap();
    let command = python(
        "if 'end' in message: say(finding={'verdict': 'unproven', 'from': 0, 'to': os.getpid()})",
    );
    let outcome = call(
        &["fuzz", "--runs", "1", "--seed", "1"],
        out.path(),
        &command,
    );
    assert!(
        outcome.stdout.contains("A run does not repeat"),
        "{}",
        outcome.stdout
    );
}

#[test]
fn under_nohup_a_hang_up_stops_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let command = python("if 'hello' in message: os.kill(os.getppid(), 1)");
    let mut nohup = Command::new("nohup");
    nohup
        .args([BINARY, "certify", "healthy-defaults", "--"])
        .current_dir(folder.path());
    assert_eq!(nohup.args(command).output().unwrap().status.code(), Some(0));
}

#[test]
fn a_command_that_cannot_start_is_a_bad_call() {
    let outcome = call(&["certify"], Path::new("unused"), &["no-such-validator"]);
    assert_eq!(outcome.code, 2);
    assert!(
        outcome.stderr.contains("cannot start `no-such-validator`"),
        "{}",
        outcome.stderr
    );
}

#[test]
fn fuzz_stops_at_a_breach_of_the_protocol() {
    let out = tempfile::tempdir().unwrap();
    let outcome = call(
        &["fuzz", "--runs", "100000"],
        out.path(),
        &python("if 'record' in message: print('oops')"),
    );
    assert_eq!(outcome.code, 1);
    assert!(
        outcome.stdout.contains("oops") && outcome.stdout.contains("1 failure"),
        "{}",
        outcome.stdout
    );
}

/// Starts a grandchild, and a daemon if asked. Writes their ids and its own as a line of the file.
fn litter(file: &Path, daemon: bool) -> String {
    let daemon = if daemon { "True" } else { "False" };
    format!(
        "if 'hello' in message:\n    \
         ids = [subprocess.Popen(['sleep', '600'], start_new_session=leaves).pid for leaves in (False, {daemon})]\n    \
         with open({file:?}, 'a') as file: print(os.getpid(), *ids, file=file)"
    )
}

fn eventually(what: &str, holds: impl Fn() -> bool) {
    let held =
        (0..3000).any(|_| holds() || (std::thread::sleep(Duration::from_millis(20)), false).1);
    assert!(held, "{what}");
}

fn all_end(file: &Path) {
    let ids = fs::read_to_string(file).unwrap();
    assert!(ids.split_whitespace().count() >= 3);
    for id in ids.split_whitespace() {
        let state = || {
            Command::new("ps")
                .args(["-o", "stat=", "-p", id])
                .output()
                .unwrap()
                .stdout
        };
        eventually(&format!("process {id} ends"), || {
            matches!(state().trim_ascii(), [] | [b'Z', ..])
        });
    }
}

#[test]
fn nothing_is_left_behind_by_a_pass_or_a_crash() {
    for (ending, code) in [("pass", 0), ("if 'record' in message: sys.exit(3)", 1)] {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("ids");
        let command = python(&format!(
            "{}\n{ending}",
            litter(&file, cfg!(target_os = "linux"))
        ));
        let outcome = call(&["certify", "healthy-defaults"], folder.path(), &command);
        assert_eq!(outcome.code, code, "{}", outcome.stdout);
        assert_eq!(
            outcome.stdout.contains("crashed (exit status: 3)"),
            code == 1,
            "{}",
            outcome.stdout
        );
        all_end(&file);
    }
}

#[test]
fn nothing_is_left_behind_when_gapless_is_interrupted_or_killed() {
    for (signal, code) in [(Signal::INT, Some(130)), (Signal::KILL, None)] {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("ids");
        let ends_daemons = cfg!(target_os = "linux") && code.is_some();
        let command = python(&format!("{}\ntime.sleep(600)", litter(&file, ends_daemons)));
        let mut gapless = Command::new(BINARY);
        let gapless = gapless
            .args(["certify", "--timeout", "10m", "--"])
            .args(command)
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        eventually("the validator starts", || {
            fs::read(&file).is_ok_and(|ids| ids.ends_with(b"\n"))
        });
        kill_process(Pid::from_child(&gapless), signal).unwrap();
        let output = gapless.wait_with_output().unwrap();
        assert_eq!((output.status.code(), output.stdout.len()), (code, 0));
        all_end(&file);
    }
}
