//! JUnit XML and the page.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::certify::python;
use crate::support::gapless;

const HOSTILE: &str = r#"</title><img src=x> & "so" ]]>"#;

/// Plays a passing scenario and a failing one with an awkward name, and gives the folder of reports.
fn play() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name).display().to_string();
    let awkward = format!(
        "{}\\u0007\\uffff\"",
        serde_json::json!(HOSTILE)
            .to_string()
            .strip_suffix('"')
            .unwrap()
    );
    let scenario = format!(
        "name = {awkward}\nstory = {awkward}\nduration = '5s'\n[[table]]\nname = 'a.b'\nwrites_per_second = 5\n[expect]\nverdict = 'gap'"
    );
    fs::write(path("awkward.toml"), scenario).unwrap();
    let outcome = gapless([
        "run",
        "offset-ahead",
        &path("awkward.toml"),
        "--junit",
        &path("new/junit.xml"),
        "--html",
        &path("page.html"),
    ]);
    assert_eq!(outcome.code, 1, "{}", outcome.stderr);
    folder
}

#[test]
fn junit_is_well_formed_whatever_the_names() {
    let script = "import sys, xml.etree.ElementTree as xml\n\
                  for case in xml.parse(sys.argv[1]).iter('testcase'): print(case.find('failure') is None, case.get('name')[:30])";
    let output = Command::new("python3")
        .args(["-c", script])
        .arg(play().path().join("new/junit.xml"))
        .output()
        .unwrap();
    assert_eq!(
        String::from_utf8_lossy(&output.stdout),
        format!("True Someone moves the stored offse\nFalse {HOSTILE}\n")
    );
}

/// What a script makes of the page, as Chromium has laid it out with every section open.
fn in_browser(page: &Path, expression: &str) -> String {
    let folder = page.parent().unwrap();
    let probe = format!(
        "<iframe src='{}' width=1200 height=900 onload=\"const page = this.contentDocument;
         const all = selector => [...page.querySelectorAll(selector)];
         all('details').forEach(section => section.open = true);
         document.body.textContent = '@@' + ({expression}) + '@@'\"></iframe>",
        page.file_name().unwrap().display()
    );
    fs::write(folder.join("probe.html"), probe).unwrap();
    let output = Command::new("chromium")
        .args([
            "--headless",
            "--disable-gpu",
            "--no-first-run",
            "--disable-background-networking",
            "--disable-component-update",
        ])
        .args([
            "--disable-sync",
            "--disable-quic",
            "--allow-file-access-from-files",
            "--dump-dom",
        ])
        .args(
            rustix::process::geteuid()
                .is_root()
                .then_some("--no-sandbox"),
        )
        .arg(format!(
            "--user-data-dir={}",
            folder.join("profile").display()
        ))
        .arg(format!("file://{}", folder.join("probe.html").display()))
        .output()
        .expect("chromium is on the PATH");
    String::from_utf8_lossy(&output.stdout)
        .split("@@")
        .nth(1)
        .expect("the probe ran")
        .to_owned()
}

#[test]
#[ignore = "needs Chromium"]
fn a_browser_draws_every_lane_and_takes_names_as_text() {
    let seen = in_browser(
        &play().path().join("page.html"),
        "[all('img, script, link, [src], [href]').length,
          all('summary')[0].textContent.includes('<img src=x>'),
          page.documentElement.scrollWidth <= 1200,
          all('path.lost').some(path => path.getBoundingClientRect().width > 20),
          ...[...all('.timeline')[1].querySelectorAll('.lane > span')].map(label => label.firstChild?.textContent)].join('|')",
    );
    let partitions = "shop.public.orders [0]|shop.public.orders [1]|shop.public.orders [2]";
    assert!(
        seen.starts_with("0|true|true|true||Faults|Source|Connector|"),
        "{seen}"
    );
    assert!(
        seen.ends_with(&format!("{partitions}|Validator|Proven position")),
        "{seen}"
    );
}

#[test]
fn an_hour_long_run_gets_close_ups_and_stays_small() {
    let folder = tempfile::tempdir().unwrap();
    let page = folder.path().join("page.html");
    assert_eq!(
        gapless([
            "run",
            "idle-hour-source-log",
            "--html",
            page.to_str().unwrap()
        ])
        .code,
        0
    );
    let page = fs::read_to_string(page).unwrap();
    assert!(page.contains("Close up: ") && page.contains(">30:00<") && page.len() < 200_000);
}

#[test]
fn a_validators_words_stay_text_in_its_certificate() {
    let folder = tempfile::tempdir().unwrap();
    let (out, page) = (
        folder.path().display().to_string(),
        folder.path().join("page.html").display().to_string(),
    );
    let body = format!(
        "if 'hello' in message: say(hello={{'name': '{HOSTILE}'}})\n\
         if 'end' in message: say(finding={{'verdict': 'gap', 'from': 1, 'to': 2, 'summary': '{HOSTILE}'}})"
    );
    let arguments = [
        "certify",
        "healthy-defaults",
        "--out",
        &out,
        "--html",
        &page,
        "--",
    ]
    .map(String::from);
    assert_eq!(gapless(arguments.into_iter().chain(python(&body))).code, 1);
    let page = fs::read_to_string(page).unwrap();
    assert!(page.contains("&lt;img src=x&gt;") && !page.contains("<img"));
    assert!(page.contains("Scorecard") && page.contains("The smallest counter-example: 0 faults"));
}
