//! The page. Every text in it is escaped, and it has no script and loads nothing.

use std::time::Duration;

use gapless_certify::time_to_detect;
use gapless_core::{Dialect, Finding, Verdict, count};
use gapless_scenario::Scenario;
use gapless_sim::Outcome;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::events::{self, Event};
use super::seconds;
use super::timeline::{legend, timeline};
use super::window::{Window, clock};
use crate::commands::Played;
use crate::text;

const MOST_EVENTS: usize = 40;
const MOST_FINDINGS: usize = 10;
/// A scenario that spells out its transactions can be far longer than anyone would read here.
const MOST_SCENARIO_LINES: usize = 400;

pub fn document(kind: &str, title: &str, body: Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { (title) " · Gapless" }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body { main {
                .brand { "Gapless · " (kind) }
                h1 { (title) }
                (body)
                footer { "Gapless " (env!("CARGO_PKG_VERSION")) ". Times are simulated, and count from the start of each run." }
            } }
        }
    }
}

/// The page of `gapless run`.
pub fn runs(played: &[Played]) -> Markup {
    let failed = played.iter().filter(|played| played.has_failed()).count();
    let all = count(played.len() as u64, "scenario", "scenarios");
    match (played, failed) {
        ([only], _) => document(
            "run",
            &only.name,
            html! { (story(only)) .card { (account(only)) } },
        ),
        (_, 0) if played.iter().all(|played| played.passed) => {
            document("run", &format!("{all} passed"), list(played))
        }
        _ => document("run", &format!("{failed} of {all} failed"), list(played)),
    }
}

/// Every run, folded, with the failures first.
pub fn list(played: &[Played]) -> Markup {
    let (passed, failed): (Vec<&Played>, Vec<&Played>) =
        played.iter().partition(|played| !played.has_failed());
    html! {
        @for played in failed.into_iter().chain(passed) {
            @let result = if played.skipped.is_some() { "skipped" } else { result(played) };
            details.card {
                summary { span.badge.(result) { (result) } " " (played.name) " " span.muted { (played.file) } }
                (story(played))
                (account(played))
            }
        }
    }
}

fn result(played: &Played) -> &'static str {
    if played.passed { "passed" } else { "failed" }
}

fn story(played: &Played) -> Markup {
    html! { @if let Some((scenario, _)) = played.run.as_deref() { p.muted { (scenario.story) } } }
}

/// All that is known of one run.
pub fn account(played: &Played) -> Markup {
    html! {
        @if let Some(reason) = &played.skipped { p { "Not played: " (reason) "." } }
        @if let Some(verdict) = played.verdict { (run_figures(played, verdict)) }
        @for violation in &played.violations {
            .note.failed {
                p { b { "It fails " (violation.rule) "." } }
                p { span.muted { "Expected " } (violation.expected) }
                p.lines { span.muted { "Seen " } (violation.seen) }
            }
        }
        @if let Some((scenario, outcome)) = played.run.as_deref() { (course(scenario, outcome)) }
        (findings(&played.findings))
        @if let Some((scenario, _)) = played.run.as_deref() {
            @let file = scenario.to_toml();
            details {
                summary { "The scenario file, with seed " (scenario.seed) }
                pre { @for line in file.lines().take(MOST_SCENARIO_LINES) { (line) "\n" } }
                (rest(file.lines().count(), MOST_SCENARIO_LINES))
            }
        }
    }
}

/// Large numbers, each with its caption and its class in the stylesheet.
pub fn figures(
    figures: impl IntoIterator<Item = (&'static str, String, Option<&'static str>)>,
) -> Markup {
    html! { dl.figures { @for (caption, value, tone) in figures { div class=[tone] { dt { (caption) } dd { (value) } } } } }
}

fn course(scenario: &Scenario, outcome: &Outcome) -> Markup {
    let events = events::all(outcome);
    // A run ends with a wait for the validator's deadline, in which there is usually nothing to see.
    let last = events
        .iter()
        .map(|event| event.until)
        .fold(scenario.duration, Duration::max);
    let whole = Window {
        from: Duration::ZERO,
        to: outcome.simulated.min(last + last / 25),
    };
    html! {
        (timeline(scenario, outcome, whole))
        (legend())
        @for window in whole.close_ups(events.iter().map(|event| Window { from: event.at, to: event.until })) {
            h3 { "Close up: " (clock(window.from)) " to " (clock(window.to)) }
            (timeline(scenario, outcome, window))
        }
        @if !events.is_empty() { h3 { "What happened" } (event_table(&events)) }
    }
}

fn run_figures(played: &Played, verdict: Verdict) -> Markup {
    let outcome = played.run.as_deref().map(|(_, outcome)| outcome);
    let changes = outcome.map(|outcome| {
        outcome
            .truth
            .commits
            .iter()
            .map(|commit| commit.changes.len())
            .sum::<usize>()
    });
    let detection = outcome.and_then(time_to_detect);
    let shown = [
        Some(("verdict", verdict.to_string(), Some(events::tone(verdict)))),
        changes.map(|changes| ("changes committed", changes.to_string(), None)),
        Some(("really lost", played.lost.to_string(), None)),
        (played.reordered > 0).then(|| ("out of order", played.reordered.to_string(), None)),
        (played.lost + played.missing > 0)
            .then(|| ("named by the validator", played.missing.to_string(), None)),
        detection.map(|time| {
            (
                "from first harm to alarm",
                seconds(time.as_secs_f64()),
                None,
            )
        }),
        Some((
            "rules and expectations",
            result(played).to_owned(),
            Some(result(played)),
        )),
    ];
    figures(shown.into_iter().flatten())
}

fn event_table(events: &[Event]) -> Markup {
    html! {
        .scroll { table.events { @for event in events.iter().take(MOST_EVENTS) { tr {
            td { (clock(event.at)) }
            td { span.badge.(if event.tone == "fault" { "warning" } else { event.tone }) { (event.label) } }
            td { (event.detail) }
        } } } }
        (rest(events.len(), MOST_EVENTS))
    }
}

fn findings(findings: &[Finding]) -> Markup {
    html! { @if !findings.is_empty() { details {
        summary { "The final report: " (count(findings.len() as u64, "finding", "findings")) }
        @for finding in findings.iter().take(MOST_FINDINGS) { pre { (text::finding(finding, Dialect::Postgres)) } }
        (rest(findings.len(), MOST_FINDINGS))
    } } }
}

fn rest(all: usize, shown: usize) -> Markup {
    html! { @if all > shown { p.muted { "And " (all - shown) " more." } } }
}
