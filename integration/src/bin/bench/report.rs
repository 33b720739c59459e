//! Prints the table of results.

use std::time::Duration;

/// Prints `title` and the default column headers.
pub fn print_heading(title: &str) {
    print_heading_with_columns(title, "Landfall", "baseline");
}

/// Prints `title` and the column headers, with custom names for the first two.
pub fn print_heading_with_columns(title: &str, value: &str, baseline: &str) {
    println!("\n{title}");
    print_row("", value, baseline, "ratio", "target");
}

fn print_row(label: &str, value: &str, baseline: &str, ratio: &str, target: &str) {
    println!(
        "{}",
        format!("  {label:<52}{value:>11}{baseline:>11}{ratio:>9}   {target}").trim_end()
    );
}

fn format_verdict(value: f64, limit: Option<f64>, unit: &str) -> String {
    let format_result = |limit| {
        format!(
            "<= {limit}{unit}: {}",
            if value <= limit { "met" } else { "MISSED" }
        )
    };
    limit.map(format_result).unwrap_or_default()
}

/// Prints `time`, `baseline` and their ratio. `limit` is the target for the ratio.
pub fn print_ratio(label: &str, time: Duration, baseline: Duration, limit: Option<f64>) {
    let ratio = time.div_duration_f64(baseline);
    let time = format!("{time:.1?}");
    let baseline = format!("{baseline:.1?}");
    print_row(
        label,
        &time,
        &baseline,
        &format!("{ratio:.2} x"),
        &format_verdict(ratio, limit, " x"),
    );
}

/// Prints `value` and `baseline`. `limit` is the target for `value`.
pub fn print_count(label: &str, value: f64, baseline: f64, limit: Option<f64>) {
    print_row(
        label,
        &format!("{value:.2}"),
        &format!("{baseline:.2}"),
        "",
        &format_verdict(value, limit, ""),
    );
}

/// Prints `value` without a baseline. `limit` is the target for `value`.
pub fn print_value(label: &str, value: f64, unit: &str, limit: Option<f64>) {
    print_row(
        label,
        &format!("{value:.2} {unit}"),
        "",
        "",
        &format_verdict(value, limit, &format!(" {unit}")),
    );
}
