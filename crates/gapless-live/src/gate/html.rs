//! The sign-off as one page that needs no other file.

use gapless_core::{Dialect, Finding, Position};
use html_escape::encode_text;

use super::SignOff;

impl SignOff {
    pub fn to_html(&self) -> String {
        let start = match (self.from_given, self.snapshot_verified) {
            (true, _) => "at the position given with --from",
            (false, true) => "at a snapshot whose row counts agree with the source",
            (false, false) => "where the source log starts",
        };
        let ops = self
            .ops
            .iter()
            .map(|(op, count)| format!("{count} {}", op.code()));
        let facts = [
            ("Source", self.source.clone()),
            (
                "Range",
                format!(
                    "commits after {}, through {}",
                    show(self.from.unwrap_or_default()),
                    show(self.through)
                ),
            ),
            ("Starts", start.to_owned()),
            ("Evidence", join(&self.evidence)),
            (
                "Records read",
                format!("{}; {} redelivered", join(ops), self.redelivered),
            ),
            ("Asked", self.asked_at.to_rfc2822()),
            (
                "Decided",
                format!(
                    "{} by Gapless {}",
                    self.decided_at.to_rfc2822(),
                    self.gapless_version
                ),
            ),
        ];
        let tables = (self.tables.iter()).map(|one| {
            [
                one.table.to_string(),
                one.verdict.to_string(),
                one.snapshot_rows.to_string(),
                one.changes.to_string(),
            ]
        });
        let title = element("title", &format!("Sign-off for {}", self.connector));
        let mut page = vec![
            format!(
                "<!doctype html>\n<html lang=\"en\"><meta charset=\"utf-8\">{title}<style>{}</style>",
                crate::http::STYLE
            ),
            element("h1", &format!("Sign-off for {}", self.connector)),
            format!(
                "<p class=\"banner {}\">{}</p>",
                self.decision.verdict,
                encode_text(&self.headline())
            ),
        ];
        page.extend(
            self.decision
                .reasons
                .iter()
                .map(|reason| element("p", reason)),
        );
        page.extend([
            definitions(facts),
            element("h2", "Tables"),
            table(["Table", "Verdict", "Snapshot rows", "Changes"], tables),
        ]);
        page.extend(self.decision.findings.iter().flat_map(finding));
        page.extend(self.warnings.iter().flat_map(|warning| {
            [
                element("h2", &format!("Warning: {}", warning.kind)),
                element("p", &warning.summary),
            ]
        }));
        page.join("\n") + "\n</html>\n"
    }
}

fn finding(finding: &Finding) -> [String; 4] {
    let counted = finding
        .missing_rows
        .iter()
        .map(|(table, rows)| format!("{rows} of {table}"));
    let facts = [
        (
            "Resolution",
            finding
                .resolution
                .map_or("open".into(), |resolution| resolution.to_string()),
        ),
        ("Note", finding.note.clone().unwrap_or_default()),
        (
            "Range",
            format!("{} to {}", show(finding.from), show(finding.to)),
        ),
        ("Tables", join(&finding.tables)),
        ("Evidence", join(&finding.evidence)),
        ("Missing rows", join(counted)),
    ];
    let changes = [
        ("missing", &finding.missing),
        ("reordered", &finding.reordered),
    ]
    .into_iter()
    .flat_map(|(fault, changes)| {
        changes.iter().map(move |change| {
            let state = if change.repaired {
                format!("{fault}, since sent again")
            } else {
                fault.to_owned()
            };
            [
                change.table.to_string(),
                change.op.code().to_owned(),
                join(&change.key),
                show(change.lsn),
                state,
            ]
        })
    });
    let number = if finding.id == 0 {
        "Undecided".to_owned()
    } else {
        format!("Finding {}", finding.id)
    };
    [
        element(
            "h2",
            &format!("{number}: {} {}", finding.verdict, finding.kind),
        ),
        element("p", &finding.summary),
        definitions(facts),
        table(["Table", "Op", "Key", "Position", "State"], changes),
    ]
}

fn show(position: Position) -> String {
    Dialect::Postgres.show(position)
}

fn join(items: impl IntoIterator<Item = impl ToString>) -> String {
    items
        .into_iter()
        .map(|item| item.to_string())
        .collect::<Vec<_>>()
        .join(", ")
}

fn element(tag: &str, text: &str) -> String {
    format!("<{tag}>{}</{tag}>", encode_text(text))
}

fn definitions(facts: impl IntoIterator<Item = (&'static str, String)>) -> String {
    let given = facts.into_iter().filter(|(_, value)| !value.is_empty());
    format!(
        "<dl>{}</dl>",
        given
            .map(|(name, value)| element("dt", name) + &element("dd", &value))
            .collect::<String>()
    )
}

fn table<const WIDTH: usize>(
    headings: [&str; WIDTH],
    rows: impl Iterator<Item = [String; WIDTH]>,
) -> String {
    let body: String = rows
        .map(|cells| {
            format!(
                "<tr>{}</tr>\n",
                cells.map(|cell| element("td", &cell)).concat()
            )
        })
        .collect();
    if body.is_empty() {
        return body;
    }
    format!(
        "<table><tr>{}</tr>\n{body}</table>",
        headings.map(|heading| element("th", heading)).concat()
    )
}
