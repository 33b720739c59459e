//! Parses the server-sent events of `/api/v1/events`.

use anyhow::{Context, Result};
use http_body_util::BodyExt;
use kube::client::Body;
use landfall_api::report::ChangeEvent;

/// An open event stream.
pub struct EventStream {
    body: Body,
    buffer: Vec<u8>,
}

impl EventStream {
    pub(super) fn new(body: Body) -> Self {
        Self {
            body,
            buffer: Vec::new(),
        }
    }

    /// Returns the events, possibly none, that the next body frame completes. Returns `None` when
    /// the server closes the stream.
    pub async fn read_batch(&mut self) -> Result<Option<Vec<ChangeEvent>>> {
        let Some(frame) = self.body.frame().await else {
            return Ok(None);
        };
        self.buffer.extend(
            frame
                .context("cannot read the event stream")?
                .into_data()
                .unwrap_or_default(),
        );
        let complete_length = self
            .buffer
            .iter()
            .rposition(|&byte| byte == b'\n')
            .map_or(0, |newline_index| newline_index + 1);
        let lines: Vec<u8> = self.buffer.drain(..complete_length).collect();
        let data = lines
            .split(|&byte| byte == b'\n')
            .filter_map(|line| line.strip_prefix(b"data:"));
        // Skip event types that only a newer server knows.
        Ok(Some(
            data.filter_map(|data| serde_json::from_slice(data).ok())
                .collect(),
        ))
    }
}
