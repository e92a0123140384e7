//! A table that can be written for a terminal or for a page.

use comfy_table::{ContentArrangement, presets};
use maud::{Markup, html};

use crate::text::plain;

const TERMINAL_WIDTH: u16 = 132;

pub struct Table {
    pub headings: &'static [&'static str],
    pub rows: Vec<Vec<Cell>>,
}

pub struct Cell {
    text: String,
    /// A class of the stylesheet.
    tone: Option<&'static str>,
}

pub fn cell(text: impl ToString) -> Cell {
    Cell {
        text: text.to_string(),
        tone: None,
    }
}

impl Cell {
    pub fn toned(self, tone: &'static str, applies: bool) -> Self {
        Self {
            tone: applies.then_some(tone).or(self.tone),
            ..self
        }
    }
}

impl Table {
    pub fn text(&self) -> String {
        let mut table = comfy_table::Table::new();
        table
            .load_style(presets::NOTHING)
            .set_content_arrangement(ContentArrangement::Dynamic);
        table.set_width(TERMINAL_WIDTH).set_header(self.headings);
        let lines = |cell: &Cell| cell.text.lines().map(plain).collect::<Vec<_>>().join("\n");
        table.add_rows(self.rows.iter().map(|row| row.iter().map(lines)));
        for column in table.column_iter_mut() {
            column.set_padding((0, 2));
        }
        table.trim_fmt()
    }

    pub fn html(&self) -> Markup {
        html! { .scroll { table {
            thead { tr { @for heading in self.headings { th { (heading) } } } }
            tbody { @for row in &self.rows { tr { @for cell in row {
                td class=[cell.tone] { @for (index, line) in cell.text.lines().enumerate() { @if index > 0 { br; } (line) } }
            } } } }
        } } }
    }
}
