//! JUnit XML: one test case for each scenario.

use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};

use crate::commands::Played;

pub fn report(suite_name: &str, played: &[Played]) -> anyhow::Result<String> {
    let mut suite = TestSuite::new(suite_name);
    for played in played {
        let mut test = TestCase::new(xml_text(&played.name), status(played));
        test.set_classname(xml_text(&played.file));
        if let Some(verdict) = played.verdict {
            test.set_system_out(format!(
                "verdict {verdict}, {} lost, {} named",
                played.lost, played.missing
            ));
        }
        suite.add_test_case(test);
    }
    let mut report = Report::new("gapless");
    report.add_test_suite(suite);
    Ok(report.to_string()?)
}

fn status(played: &Played) -> TestCaseStatus {
    let (mut status, message) = match (&played.skipped, played.violations.first()) {
        (Some(reason), _) => (TestCaseStatus::skipped(), reason.to_owned()),
        (None, Some(violation)) => {
            let mut status = TestCaseStatus::non_success(NonSuccessKind::Failure);
            status.set_description(xml_text(&played.to_string()));
            (
                status,
                format!(
                    "It fails {}: expected {}",
                    violation.rule, violation.expected
                ),
            )
        }
        (None, None) => return TestCaseStatus::success(),
    };
    status.set_message(xml_text(&message));
    status
}

/// The library strips control characters, but not these two, which XML forbids as well.
fn xml_text(text: &str) -> String {
    text.replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}
