//! A client for the server-sent events of `/api/v1/events`.

use http_body_util::BodyExt;
use hyper::body::Incoming;
use landfall_lab::*;

/// An open event stream, and the text that has been received from it.
pub struct EventStream {
    body: Incoming,
    text: String,
}

impl EventStream {
    /// Opens a stream with `token`, and waits for the initial `Resync` event.
    pub async fn open(landfall: &Landfall, token: &str) -> Self {
        let response = landfall
            .send_streaming(landfall.build_request("GET", token, "/api/v1/events"), "")
            .await
            .unwrap();
        assert_eq!(response.headers()["content-type"], "text/event-stream");
        let mut stream = Self {
            body: response.into_body(),
            text: String::new(),
        };
        stream.read_until(json!({"kind": "Resync"})).await;
        stream
    }

    /// Reads until `change` is received, and returns all events received so far.
    pub async fn read_until(&mut self, change: Value) -> Vec<Value> {
        let read = async {
            while !self.parse_events().contains(&change) {
                assert!(
                    self.read_frame().await,
                    "the stream ended without {change}: {}",
                    self.text
                );
            }
        };
        assert!(
            tokio::time::timeout(WAIT_TIMEOUT, read).await.is_ok(),
            "no {change} in {}",
            self.text
        );
        self.parse_events()
    }

    /// Waits for the server to end the stream.
    pub async fn wait_for_end(mut self) {
        tokio::time::timeout(WAIT_TIMEOUT, async { while self.read_frame().await {} })
            .await
            .expect("the stream ends");
    }

    /// Reads one frame. Returns false at the end of the stream.
    async fn read_frame(&mut self) -> bool {
        let Some(frame) = self.body.frame().await else {
            return false;
        };
        self.text += &String::from_utf8_lossy(
            &frame
                .expect("the stream ends without an error")
                .into_data()
                .unwrap_or_default(),
        );
        true
    }

    fn parse_events(&self) -> Vec<Value> {
        let whole_lines = self
            .text
            .split_inclusive('\n')
            .filter(|line| line.ends_with('\n'));
        whole_lines
            .filter_map(|line| line.strip_prefix("data: "))
            .map(|data| data.parse().unwrap())
            .collect()
    }
}
