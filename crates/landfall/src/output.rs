//! Command output: the `-o` flag, tables, and escaping of untrusted text for a terminal.

use std::{
    fmt::Display,
    io::{self, Write},
};

use anyhow::{Context, Result};
use comfy_table::presets::NOTHING;
use jiff::Timestamp;
use serde::Serialize;

/// The `-o` flag.
#[derive(clap::Args, Clone, Copy, Debug)]
pub struct OutputFlag {
    /// Output format
    #[arg(
        short = 'o',
        long = "output",
        value_name = "FORMAT",
        default_value = "table",
        ignore_case = true
    )]
    pub format: OutputFormat,
}

/// The values of `-o`.
#[derive(clap::ValueEnum, Clone, Copy, Debug, PartialEq, Eq)]
pub enum OutputFormat {
    Table,
    Wide,
    Json,
    Yaml,
}

impl OutputFlag {
    /// Prints `value` as JSON or YAML, or else the result of `format_table`, whose argument is true
    /// for `-o wide`.
    pub fn print_value<T: Display>(
        self,
        value: &impl Serialize,
        format_table: impl FnOnce(bool) -> T,
    ) -> Result<()> {
        match self.format {
            OutputFormat::Json => write_stdout(&(serde_json::to_string_pretty(value)? + "\n")),
            OutputFormat::Yaml => write_stdout(&landfall_api::yaml::to_yaml(value)?),
            OutputFormat::Table | OutputFormat::Wide => {
                print_line(format_table(self.format == OutputFormat::Wide))
            }
        }
    }

    /// Returns whether the format is a table.
    pub fn is_human_readable(self) -> bool {
        matches!(self.format, OutputFormat::Table | OutputFormat::Wide)
    }
}

/// Standard output was closed, for example by `| head`. The process then exits with code 0.
#[derive(Debug, thiserror::Error)]
#[error("standard output was closed")]
pub struct StdoutClosed;

/// Writes `text` to standard output without escaping: for YAML, JSON and scripts.
pub fn write_stdout(text: &str) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout
        .write_all(text.as_bytes())
        .and_then(|()| stdout.flush())
    {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(StdoutClosed.into()),
        result => result.context("cannot write to standard output"),
    }
}

/// Prints human-readable `text` to standard output, with control characters escaped.
pub fn print_line(text: impl Display) -> Result<()> {
    write_stdout(&escape_lines(text))
}

/// Prints a warning, an error or progress to standard error, with control characters escaped.
pub fn print_diagnostic(text: impl Display) {
    // A failure to write to standard error cannot be reported anywhere.
    let _ = io::stderr().write_all(escape_lines(text).as_bytes());
}

fn escape_lines(text: impl Display) -> String {
    text.to_string()
        .lines()
        .map(|line| escape_control_chars(line) + "\n")
        .collect()
}

/// Escapes line breaks, control characters and bidirectional overrides, which could manipulate a
/// terminal.
pub fn escape_control_chars(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control()
            || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
        {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// Formats the time from `since` to `now` as kubectl does: `45s`, `12m`, `5h`, `9d`.
pub fn format_age(since: Timestamp, now: Timestamp) -> String {
    match now.duration_since(since).as_secs().max(0) {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7_200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3_600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

/// Formats `value`, or returns an empty string for `None`.
pub fn format_optional(value: Option<impl Display>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

/// Joins the first `max_items` of `items`, as in `a, b and 7 more`.
pub fn format_truncated_list(items: &[impl Display], max_items: usize) -> String {
    let shown = items
        .iter()
        .take(max_items)
        .map(ToString::to_string)
        .collect::<Vec<_>>()
        .join(", ");
    if items.len() > max_items {
        format!("{shown} and {} more", items.len() - max_items)
    } else {
        shown
    }
}

/// Aligned columns in kubectl's style. Cells are escaped, and an empty cell is printed as `-`.
pub struct Table(comfy_table::Table);

impl Table {
    /// Creates a table with the column names in `header`.
    pub fn new(header: impl IntoIterator<Item = impl Display>) -> Self {
        let mut table = comfy_table::Table::new();
        table.load_style(NOTHING).set_header(format_cells(header));
        for column in table.column_iter_mut() {
            column.set_padding((0, 3));
        }
        Self(table)
    }

    /// Appends a row.
    pub fn add_row(&mut self, row: impl IntoIterator<Item = impl Display>) {
        self.0.add_row(format_cells(row));
    }
}

fn format_cells(row: impl IntoIterator<Item = impl Display>) -> Vec<String> {
    let texts = row
        .into_iter()
        .map(|cell| escape_control_chars(&cell.to_string()));
    texts
        .map(|text| if text.is_empty() { "-".into() } else { text })
        .collect()
}

impl Display for Table {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&self.0.trim_fmt())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn table_escapes_control_characters_in_cells() {
        let mut table = Table::new(["NAME", "CITY"]);
        table.add_row(["a\x1b[2J\nb\u{202e}", "São Paulo"]);
        table.add_row(["c", ""]);
        let expected = "NAME                    CITY\na\\u{1b}[2J\\nb\\u{202e}   São \
             Paulo\nc                       -";
        assert_eq!(table.to_string(), expected);
    }

    #[test]
    fn age_uses_the_largest_unit_with_a_value_of_at_least_two() {
        let format_seconds = |seconds| {
            format_age(
                Timestamp::UNIX_EPOCH,
                Timestamp::from_second(seconds).unwrap(),
            )
        };
        assert_eq!(
            [-5, 119, 120, 7_200, 172_800].map(format_seconds),
            ["0s", "119s", "2m", "2h", "2d"]
        );
    }
}
