//! The socket under a connection. It records the time of the last read, and checks the fence
//! immediately before bytes are written.

use std::{
    io,
    pin::Pin,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicI64, AtomicUsize, Ordering::Relaxed},
    },
    task::{Context, Poll, ready},
    time::{Duration, Instant},
};

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::ByteStream;
use crate::{Error, Fence};

/// The time at which a cluster last sent data on any of its connections, in Unix seconds.
#[derive(Clone, Debug, Default)]
pub(crate) struct LastContact(Arc<AtomicI64>);

impl LastContact {
    pub fn get(&self) -> Option<Timestamp> {
        Some(self.0.load(Relaxed))
            .filter(|&second| second > 0)
            .and_then(|second| Timestamp::from_second(second).ok())
    }

    /// Discards any contact within the last `duration`, during which only a proxy sent data.
    pub fn rewind(&self, duration: Duration) {
        self.0.fetch_min(
            Timestamp::now().as_second() - duration.as_secs() as i64,
            Relaxed,
        );
    }

    fn record_now(&self) {
        self.0.store(Timestamp::now().as_second(), Relaxed);
    }
}

/// The state that a connection's requests share with its socket.
pub(super) struct ConnectionActivity {
    fence: Fence,
    in_flight_writes: AtomicUsize,
    last_read: Mutex<Instant>,
    /// The time at which a part of a response last arrived. A ping acknowledgement does not count.
    pub last_response: Mutex<Instant>,
    contact: OnceLock<LastContact>,
}

impl ConnectionActivity {
    pub fn new(fence: Fence) -> Self {
        let now = Instant::now();
        Self {
            fence,
            in_flight_writes: AtomicUsize::new(0),
            last_read: Mutex::new(now),
            last_response: Mutex::new(now),
            contact: OnceLock::new(),
        }
    }

    pub fn time_since_last_read(&self) -> Duration {
        self.last_read.lock().elapsed()
    }

    /// Starts recording reads in `contact`. Call this only once the peer's identity is verified.
    pub fn track_last_contact(&self, contact: &LastContact) {
        self.contact.get_or_init(|| contact.clone()).record_now();
    }

    /// Checks the fence, and counts a write as in flight until the returned guard is dropped.
    pub fn admit_write(&self) -> Result<AdmittedWrite<'_>, Error> {
        if !self.fence.is_open() {
            return Err(Error::Fenced);
        }
        self.in_flight_writes.fetch_add(1, Relaxed);
        Ok(AdmittedWrite(self))
    }
}

/// Counts as one in-flight write until it is dropped.
pub(super) struct AdmittedWrite<'a>(&'a ConnectionActivity);

impl Drop for AdmittedWrite<'_> {
    fn drop(&mut self) {
        self.0.in_flight_writes.fetch_sub(1, Relaxed);
    }
}

/// A stream that fails when the fence closes while a write request is in flight.
pub(super) struct FencedSocket {
    pub stream: Box<dyn ByteStream>,
    pub activity: Arc<ConnectionActivity>,
}

impl FencedSocket {
    /// A request that passed the fence may stay in a buffer while the process is frozen. Failing
    /// the connection is the only way to prevent that request from being sent.
    fn check_fence(&self) -> io::Result<()> {
        if self.activity.in_flight_writes.load(Relaxed) > 0 && !self.activity.fence.is_open() {
            return Err(io::Error::other(
                "leadership ended while a write was in flight",
            ));
        }
        Ok(())
    }
}

impl AsyncRead for FencedSocket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let filled_before = buf.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(cx, buf))?;
        if buf.filled().len() > filled_before {
            *self.activity.last_read.lock() = Instant::now();
            if let Some(contact) = self.activity.contact.get() {
                contact.record_now();
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for FencedSocket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.check_fence()?;
        Pin::new(&mut self.stream).poll_write(cx, buf)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.check_fence()?;
        Pin::new(&mut self.stream).poll_write_vectored(cx, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;

    use super::*;
    use crate::client::fence::Deadline;

    #[tokio::test]
    async fn write_admitted_before_the_fence_closed_never_reaches_the_socket() {
        let fence = Fence::closed();
        let activity = Arc::new(ConnectionActivity::new(fence.clone()));
        let (stream, _peer) = tokio::io::duplex(64);
        let mut socket = FencedSocket {
            stream: Box::new(stream),
            activity: activity.clone(),
        };
        assert!(activity.admit_write().is_err());
        socket.write_all(b"a read").await.unwrap();

        fence.set_deadline(Some(Deadline::after(Duration::from_secs(60))));
        let _write = activity.admit_write().unwrap();
        fence.set_deadline(Some(Deadline::after(Duration::ZERO)));
        assert!(socket.write_all(b"the write").await.is_err());
    }
}
