//! The log of `landfall run` and `landfall agent`.
//!
//! Each line includes the spans that enclose its event: as a prefix in text, and as the `spans`
//! array in JSON. Entering or closing a span writes no line. A span above `--log-level` is disabled
//! at its call site and allocates nothing, which is why long-lived tasks use debug spans.

use std::io::{self, IsTerminal};

use anyhow::{Context, Result};
use tracing::{Metadata, Subscriber, level_filters::LevelFilter};
use tracing_subscriber::{
    Layer,
    filter::filter_fn,
    fmt::{self, MakeWriter},
    layer::SubscriberExt,
};

/// The flags that configure logging.
#[derive(clap::Args)]
#[command(next_help_heading = "Log")]
pub struct LogFlags {
    /// error, warn, info or debug
    #[arg(
        long,
        value_name = "LEVEL",
        env = "LANDFALL_LOG_LEVEL",
        default_value = "info"
    )]
    log_level: LevelFilter,
    /// The format of log lines [default: text on a terminal, else json]
    #[arg(long, value_name = "FORMAT")]
    log_format: Option<LogFormat>,
}

#[derive(clap::ValueEnum, Clone, Copy)]
enum LogFormat {
    Json,
    Text,
}

impl LogFlags {
    /// Installs the global subscriber, which writes to standard error.
    pub fn install_subscriber(&self) -> Result<()> {
        let default_format = if io::stderr().is_terminal() {
            LogFormat::Text
        } else {
            LogFormat::Json
        };
        let subscriber = build_subscriber(
            self.log_level,
            self.log_format.unwrap_or(default_format),
            io::stderr,
        );
        tracing::subscriber::set_global_default(subscriber).context("cannot install the logger")
    }
}

fn build_subscriber<W>(
    level: LevelFilter,
    format: LogFormat,
    writer: W,
) -> impl Subscriber + Send + Sync
where
    W: for<'a> MakeWriter<'a> + Send + Sync + 'static,
{
    let layer = fmt::layer().with_writer(writer).with_ansi(false);
    let layer = match format {
        // `spans` ends with the current span, so a `span` field would be a duplicate.
        LogFormat::Json => layer
            .json()
            .flatten_event(true)
            .with_current_span(false)
            .boxed(),
        LogFormat::Text => layer.boxed(),
    };
    // Info spans stay enabled at the warn and error levels: they identify the object that failed.
    let span_level = level.max(LevelFilter::INFO);
    let filter = filter_fn(move |metadata| {
        let max_level = if metadata.is_span() {
            span_level
        } else {
            level
        };
        *metadata.level() <= max_level && is_from_landfall(metadata)
    });
    tracing_subscriber::registry()
        .with(layer)
        .with(filter.with_max_level_hint(span_level))
}

/// Only Landfall's crates may log: dependencies log headers and bodies, including Secrets, even at
/// the warn level.
fn is_from_landfall(metadata: &Metadata) -> bool {
    metadata.target().starts_with("landfall")
}

#[cfg(test)]
mod tests {
    use std::{fs, sync::Arc};

    use serde_json::{Value, json};

    use super::*;

    /// Returns the log output of `emit`.
    fn capture_log(level: LevelFilter, format: LogFormat, emit: impl FnOnce()) -> String {
        let file = tempfile::NamedTempFile::new().unwrap();
        let subscriber = build_subscriber(level, format, Arc::new(file.reopen().unwrap()));
        tracing::subscriber::with_default(subscriber, emit);
        fs::read_to_string(file.path()).unwrap()
    }

    /// Like [`capture_log`], but requires exactly one JSON line.
    fn capture_json_line(level: LevelFilter, emit: impl FnOnce()) -> Value {
        serde_json::from_str(&capture_log(level, LogFormat::Json, emit)).unwrap()
    }

    fn emit_events_in_spans() {
        let _task = tracing::debug_span!("task", cluster = "paris").entered();
        let _reconcile = tracing::info_span!("reconcile", key = "shop/web").entered();
        tracing::trace!("reconcile started");
        tracing::warn!("reconcile failed");
    }

    #[test]
    fn dependency_events_are_filtered_even_at_trace_level() {
        let line = capture_json_line(LevelFilter::TRACE, || {
            tracing::error!(target: "kube_client::client", "response body");
            tracing::trace!(target: "landfall_controllers::member", member = "a\nb", "connected");
        });
        assert_eq!(line["message"], "connected");
        assert_eq!(line["member"], "a\nb");
    }

    #[test]
    fn json_line_lists_enclosing_spans_once() {
        let line = capture_json_line(LevelFilter::DEBUG, emit_events_in_spans);
        let expected =
            json!([{"name": "task", "cluster": "paris"}, {"name": "reconcile", "key": "shop/web"}]);
        assert_eq!(line["spans"], expected);
        assert_eq!(line.get("span"), None);
    }

    #[test]
    fn text_line_has_info_spans_but_no_debug_spans_by_default() {
        let log = capture_log(LevelFilter::INFO, LogFormat::Text, emit_events_in_spans);
        assert_eq!(log.lines().count(), 1, "{log}");
        assert!(log.contains("WARN reconcile{key=\"shop/web\"}: "), "{log}");
    }

    #[test]
    fn warn_level_keeps_info_spans_and_drops_info_events() {
        let line = capture_json_line(LevelFilter::WARN, || {
            tracing::info!("serving");
            emit_events_in_spans();
        });
        assert_eq!(
            line["spans"],
            json!([{"name": "reconcile", "key": "shop/web"}])
        );
    }
}
