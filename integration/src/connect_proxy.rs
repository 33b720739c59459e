//! An HTTP CONNECT proxy, for a kubeconfig's `proxy-url`.

use std::{net::SocketAddr, sync::Arc};

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader, copy_bidirectional},
    net::TcpStream,
};

use crate::{Port, background::BackgroundTask};

/// An HTTP CONNECT proxy that connects only to loopback addresses.
pub struct ConnectProxy {
    connect_requests: Arc<Mutex<Vec<String>>>,
    _listener: BackgroundTask,
    port: Port,
}

impl ConnectProxy {
    /// Starts the proxy on a loopback port.
    pub fn start() -> Self {
        let port = Port::reserve();
        let connect_requests = Arc::<Mutex<Vec<String>>>::default();
        let recorded_requests = connect_requests.clone();
        let listener = port.listen(move |socket| {
            let recorded_requests = recorded_requests.clone();
            async move {
                serve_connect_request(socket, Ok, |head| recorded_requests.lock().push(head)).await
            }
        });
        Self {
            connect_requests,
            _listener: listener,
            port,
        }
    }

    /// Returns the proxy's URL.
    pub fn url(&self) -> String {
        format!("http://{}", self.port)
    }

    /// Returns the request line and headers of each accepted CONNECT request.
    pub fn connect_requests(&self) -> Vec<String> {
        self.connect_requests.lock().clone()
    }
}

/// Serves one CONNECT request. `route` maps its target to the address to connect to, and
/// `on_accepted` receives its request line and headers.
pub(crate) async fn serve_connect_request(
    socket: impl AsyncRead + AsyncWrite + Unpin,
    route: fn(SocketAddr) -> Result<SocketAddr>,
    on_accepted: impl FnOnce(String),
) -> Result<()> {
    let mut client = BufReader::new(socket);
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        ensure!(
            client.read_line(&mut head).await? > 0,
            "the connection closed before the end of the request headers"
        );
    }
    let target = head
        .strip_prefix("CONNECT ")
        .and_then(|rest| rest.split(' ').next())
        .context("the request method is not CONNECT")?;
    let target = route(target.replace("localhost", "127.0.0.1").parse()?)?;
    ensure!(
        target.ip().is_loopback(),
        "the target {target} is not a loopback address"
    );
    let mut server = TcpStream::connect(target).await?;
    server.set_nodelay(true)?;
    on_accepted(head);
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    copy_bidirectional(&mut client, &mut server).await?;
    Ok(())
}
