//! Adapts a WebSocket to a byte stream.

use std::{future::ready, io};

use bytes::Bytes;
use futures::{SinkExt, StreamExt, TryStreamExt};
use landfall_multicluster::ByteStream;
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{Message, protocol::WebSocketConfig},
};
use tokio_util::io::{CopyToBytes, SinkWriter, StreamReader};

/// Several times the largest single write of either end, which is one HTTP/2 frame.
const MAX_MESSAGE_BYTES: usize = 128 << 10;

/// Returns a configuration with small buffers. The defaults would use 256 KiB on the hub for each
/// agent.
pub fn build_config() -> Option<WebSocketConfig> {
    let config = WebSocketConfig::default()
        .read_buffer_size(8 << 10)
        .write_buffer_size(16 << 10);
    Some(
        config
            .max_message_size(Some(MAX_MESSAGE_BYTES))
            .max_frame_size(Some(MAX_MESSAGE_BYTES)),
    )
}

/// Converts `socket` to a stream of the bytes in its binary messages. Other messages are ignored.
pub fn into_byte_stream<S: ByteStream + 'static>(
    socket: WebSocketStream<S>,
) -> Box<dyn ByteStream> {
    let (sink, messages) = socket.split();
    let data = messages
        .try_filter_map(|message| ready(Ok(message.is_binary().then(|| message.into_data()))));
    let sink = sink
        .sink_map_err(io::Error::other)
        .with(|data: Bytes| ready(io::Result::Ok(Message::Binary(data))));
    Box::new(tokio::io::join(
        StreamReader::new(data.map_err(io::Error::other)),
        SinkWriter::new(CopyToBytes::new(sink)),
    ))
}
