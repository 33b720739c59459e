//! The proxy's TCP layer, which stalls and drops connections.

use std::{
    io,
    sync::{Arc, atomic::Ordering},
};

use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
};

use super::{ProxyContext, forward};

const BUFFER_SIZE: usize = 64 * 1024;

/// Relays one client connection to the HTTP layer. TLS is terminated after the relay, so a stall
/// blocks handshakes and pings too.
pub(super) async fn relay_connection(mut socket: TcpStream, context: Arc<ProxyContext>) {
    let settings = context.settings.borrow().clone();
    if settings.faults.is_refusing {
        return;
    }
    context.connection_count.fetch_add(1, Ordering::Relaxed);
    let (relay_end, server_end) = tokio::io::duplex(BUFFER_SIZE);
    let (from_client, to_client) = socket.split();
    let (from_server, to_server) = tokio::io::split(relay_end);
    let server = async {
        forward::serve_connection(server_end, settings.target, context.clone())
            .await
            .ok();
        // The relay closes the connection after it has forwarded the last bytes.
        std::future::pending::<()>().await;
    };
    let dropped =
        context.wait_for_settings(|current| current.connection_epoch != settings.connection_epoch);
    tokio::select! {
        _ = relay_bytes(from_client, to_server, &context) => {}
        _ = relay_bytes(from_server, to_client, &context) => {}
        () = server => {}
    () = dropped => {}
    }
    context.connection_count.fetch_sub(1, Ordering::Relaxed);
}

async fn relay_bytes(
    mut reader: impl AsyncRead + Unpin,
    mut writer: impl AsyncWrite + Unpin,
    context: &ProxyContext,
) -> io::Result<()> {
    let mut buffer = vec![0; BUFFER_SIZE];
    loop {
        let byte_count = reader.read(&mut buffer).await?;
        context
            .wait_for_settings(|settings| !settings.faults.is_stalled)
            .await;
        if byte_count == 0 {
            return Ok(());
        }
        context.byte_count.fetch_add(byte_count, Ordering::Relaxed);
        writer.write_all(&buffer[..byte_count]).await?;
    }
}
