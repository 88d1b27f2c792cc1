//! The API's objects as tables. A command lists its columns, and the rest follows from them.

use std::io::{self, IsTerminal as _};

use indicatif::HumanBytes;
use serde_json::{Value, json};
use unicode_width::UnicodeWidthStr as _;

use crate::output::{self, Format, escape};

/// Where a cell is cut on a terminal. Elsewhere it stays whole, and only stops widening its column.
const MAX_CELL_CHARACTERS: usize = 80;

/// A heading, the JSON pointer to its value, and how to write that.
pub(crate) struct Column(
    pub(crate) &'static str,
    pub(crate) &'static str,
    pub(crate) fn(&Value) -> String,
);

impl Column {
    fn cell(&self, object: &Value) -> Option<String> {
        let value = object.pointer(self.1).filter(|value| !value.is_null())?;
        Some(self.2(value)).filter(|text| !text.is_empty())
    }
}

/// How one kind of object is shown.
pub(crate) struct View {
    /// The key of the list in JSON.
    pub(crate) key: &'static str,
    pub(crate) columns: &'static [Column],
    /// What is added when one object is shown alone.
    pub(crate) details: &'static [Column],
    /// What to do when there is none.
    pub(crate) when_empty: &'static str,
}

impl View {
    pub(crate) fn list(&self, format: Format, objects: &[Value]) -> anyhow::Result<()> {
        if format == Format::Json {
            return output::json(&json!({self.key: objects, "total": objects.len()}));
        }
        if objects.is_empty() {
            output::note(self.when_empty);
            return Ok(());
        }
        let rows = objects.iter().map(|object| cells(self.columns, object));
        print(&headings(self.columns), rows)
    }

    pub(crate) fn one(&self, format: Format, object: &Value) -> anyhow::Result<()> {
        if format == Format::Json {
            return output::json(object);
        }
        let row = |column: &Column| Some(vec![column.0.to_owned(), column.cell(object)?]);
        let rows = self.columns.iter().chain(self.details).filter_map(row);
        output::write(&render(rows, usize::MAX))
    }
}

pub(crate) fn headings(columns: &[Column]) -> Vec<&'static str> {
    columns.iter().map(|column| column.0).collect()
}

pub(crate) fn cells(columns: &[Column], object: &Value) -> Vec<String> {
    let cell = |column: &Column| column.cell(object).unwrap_or_else(|| "-".into());
    columns.iter().map(cell).collect()
}

pub(crate) fn print(
    headings: &[&str],
    rows: impl Iterator<Item = Vec<String>>,
) -> anyhow::Result<()> {
    let headings = headings.iter().map(|heading| heading.to_uppercase());
    let longest = match io::stdout().is_terminal() {
        true => MAX_CELL_CHARACTERS,
        false => usize::MAX,
    };
    output::write(&render(
        [headings.collect()].into_iter().chain(rows),
        longest,
    ))
}

fn render(rows: impl Iterator<Item = Vec<String>>, longest: usize) -> String {
    let fit = |cell: &String| match cell.char_indices().nth(longest) {
        Some((end, _)) => escape(&cell[..end]) + "…",
        None => escape(cell),
    };
    let rows: Vec<Vec<_>> = rows.map(|row| row.iter().map(fit).collect()).collect();
    let mut widths = vec![0; rows.first().map_or(0, Vec::len)];
    for row in &rows {
        for (width, cell) in widths.iter_mut().zip(row) {
            *width = cell.width().min(MAX_CELL_CHARACTERS + 1).max(*width);
        }
    }
    let mut text = String::new();
    for row in &rows {
        let mut gap = 0;
        for (cell, width) in row.iter().zip(&widths) {
            text.extend([&" ".repeat(gap), cell.as_str()]);
            gap = width.saturating_sub(cell.width()) + 2;
        }
        text.push('\n');
    }
    text
}

/// The items of an array, and none of anything else.
pub(crate) fn entries(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub(crate) fn plain(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(plain).collect::<Vec<_>>().join(", "),
        other => other.to_string(),
    }
}

/// The API writes "no limit" as a negative number.
pub(crate) fn limit(value: &Value) -> String {
    value
        .as_u64()
        .map_or_else(|| "none".into(), |most| most.to_string())
}

pub(crate) fn bytes(value: &Value) -> String {
    value
        .as_u64()
        .map_or_else(|| "none".into(), |count| HumanBytes(count).to_string())
}

/// Milliseconds, in their two largest units.
pub(crate) fn duration(value: &Value) -> String {
    let total = value.as_u64().unwrap_or_default();
    let parts = [
        (total / 86_400_000, "d"),
        (total / 3_600_000 % 24, "h"),
        (total / 60_000 % 60, "m"),
        (total / 1000 % 60, "s"),
        (total % 1000, "ms"),
    ];
    let largest = parts.iter().skip_while(|(count, _)| *count == 0).take(2);
    let written = largest
        .filter(|(count, _)| *count > 0)
        .map(|(count, unit)| format!("{count}{unit}"));
    if total == 0 {
        "0".into()
    } else {
        written.collect()
    }
}

/// An RFC 3339 time in UTC, to the second.
pub(crate) fn timestamp(value: &Value) -> String {
    let text = plain(value);
    text.split_once('.')
        .map_or(text.clone(), |(whole, _)| format!("{whole}Z"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_by_what_a_terminal_shows() {
        let rows = [["日本", "a"], ["\x1b", "b"], ["abcdefgh", "c"]];
        let rows = rows.into_iter().map(|row| row.map(String::from).to_vec());
        assert_eq!(render(rows, 4), "日本    a\n\\u001b  b\nabcd…   c\n");
    }

    #[test]
    fn durations_are_written_as_flags_take_them() {
        let written = [0, 250, 1500, 30_000, 5_405_250, 604_800_000].map(|ms| duration(&json!(ms)));
        assert_eq!(written, ["0", "250ms", "1s500ms", "30s", "1h30m", "7d"]);
    }
}
