//! Loopback ports that are reserved against every other lab on the same machine.

use std::{
    fmt,
    net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket},
};

use tokio::{net::TcpStream, task::JoinSet};

use crate::background::{self, BackgroundTask};

/// Below Linux's ephemeral range, so that no outgoing connection can take a reserved port.
const PORT_RANGE: std::ops::Range<u16> = 20_000..32_000;

/// A TCP port, reserved until dropped. Displays as `127.0.0.1:PORT`.
pub struct Port {
    /// The UDP port of the same number serves as a machine-wide lock, which the kernel releases
    /// when its holder exits.
    lock: UdpSocket,
}

impl Port {
    /// Reserves a random free port.
    pub fn reserve() -> Self {
        let mut candidates = PORT_RANGE.map(|_| (Ipv4Addr::LOCALHOST, fastrand::u16(PORT_RANGE)));
        let lock = candidates.find_map(|address| {
            UdpSocket::bind(address)
                .ok()
                .filter(|_| TcpListener::bind(address).is_ok())
        });
        Self {
            lock: lock.expect("a free loopback port"),
        }
    }

    /// Returns the loopback address with this port.
    pub fn address(&self) -> SocketAddr {
        self.lock
            .local_addr()
            .expect("a bound socket has an address")
    }

    /// Passes each accepted connection to `handler`, until the returned task is dropped.
    pub(crate) fn listen<F>(
        &self,
        handler: impl Fn(TcpStream) -> F + Send + 'static,
    ) -> BackgroundTask
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let listener = TcpListener::bind(self.address()).expect("bind a reserved port");
        listener
            .set_nonblocking(true)
            .expect("configure a listener");
        background::spawn(async move {
            let listener =
                tokio::net::TcpListener::from_std(listener).expect("register a listener");
            let mut connections = JoinSet::new();
            loop {
                let (socket, _) = listener.accept().await.expect("accept a connection");
                socket.set_nodelay(true).ok();
                connections.spawn(handler(socket));
                while connections.try_join_next().is_some() {}
            }
        })
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.address().fmt(f)
    }
}
