//! A TCP load balancer that stands in for a Service and can stall traffic.

use std::sync::Arc;

use landfall_lab::Port;
use parking_lot::Mutex;
use tokio::{
    io::{self, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::watch,
};
use tokio_util::task::AbortOnDropHandle;

/// Forwards each connection on `port` to a random backend.
pub struct Balancer {
    pub port: Port,
    backends: Arc<Mutex<Vec<Port>>>,
    stalled: watch::Sender<bool>,
    _listener: AbortOnDropHandle<()>,
}

impl Balancer {
    /// Starts listening on a loopback port, with no backends.
    pub async fn start() -> Self {
        let port = Port::reserve();
        let backends = Arc::<Mutex<Vec<Port>>>::default();
        let stalled = watch::Sender::new(false);
        let listener = TcpListener::bind(port.address()).await.unwrap();
        let shared_backends = backends.clone();
        let stall_sender = stalled.clone();
        let accept_task = tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let backend = fastrand::choice(shared_backends.lock().iter()).map(Port::address);
                tokio::spawn(forward_connection(client, backend, stall_sender.clone()));
            }
        });
        Self {
            port,
            backends,
            stalled,
            _listener: AbortOnDropHandle::new(accept_task),
        }
    }

    /// Returns the URL that agents connect to.
    pub fn url(&self) -> String {
        format!("https://{}", self.port)
    }

    /// Reserves a backend port, and returns the address for a replica to listen on.
    pub fn add_backend(&self) -> String {
        let port = Port::reserve();
        let address = port.to_string();
        self.backends.lock().push(port);
        address
    }

    /// While `stalled` is true, no bytes are forwarded and no connection is closed.
    pub fn set_stalled(&self, stalled: bool) {
        self.stalled.send_replace(stalled);
    }
}

async fn forward_connection(
    mut client: TcpStream,
    backend: Option<std::net::SocketAddr>,
    stall_sender: watch::Sender<bool>,
) -> io::Result<()> {
    let mut server = TcpStream::connect(backend.ok_or(io::ErrorKind::NotFound)?).await?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let (from_client, to_client) = client.split();
    let (from_server, to_server) = server.split();
    tokio::select! {
        ended = copy_unless_stalled(from_client, to_server, stall_sender.subscribe()) => ended,
        ended = copy_unless_stalled(from_server, to_client, stall_sender.subscribe()) => ended,
    }
}

async fn copy_unless_stalled(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    mut stalled: watch::Receiver<bool>,
) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    loop {
        let read = from.read(&mut buffer).await;
        let _ = stalled.wait_for(|&stalled| !stalled).await;
        match read? {
            0 => return Ok(()),
            length => to.write_all(&buffer[..length]).await?,
        }
    }
}
