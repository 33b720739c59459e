//! Holds a cluster's current connection, so that callers are unaffected when it is replaced.

use std::{sync::Arc, time::Duration};

use http::{Request, Response};
use kube::client::Body;
use landfall_primitives::Backoff;
use smol_str::SmolStr;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep, sleep_until},
};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::{overflow::OverflowPool, probe};
use crate::{
    ConnectionState, Error, NotReadyReason,
    client::{
        connection_state::ConnectionError,
        transport::{Connection, LastContact, ResponseBody, is_watch},
    },
};

const RECONNECT_BACKOFF: Backoff = Backoff {
    initial: Duration::from_millis(100),
    max: Duration::from_secs(5),
};
/// The time that requests have to finish on a connection that is being replaced.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);
const MIN_REVALIDATION_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone)]
enum SlotState {
    /// A connection attempt is in progress, and requests wait for its result.
    Pending,
    Up(Arc<Connection>),
    Down(String),
}

/// Routes a cluster's requests to its current connection.
pub(crate) struct ConnectionSlot {
    current: watch::Sender<SlotState>,
    state: watch::Sender<ConnectionState>,
    contact: LastContact,
    revalidation_requested: Notify,
    /// The identity that every connection must reach. A hub has none.
    identity: Option<SmolStr>,
    overflow: OverflowPool,
    pub removed: CancellationToken,
}

impl ConnectionSlot {
    pub fn new(identity: Option<SmolStr>, contact: LastContact) -> Self {
        Self {
            current: watch::Sender::new(SlotState::Pending),
            state: watch::Sender::new(ConnectionState::Connecting),
            contact,
            revalidation_requested: Notify::new(),
            identity,
            overflow: OverflowPool::default(),
            removed: CancellationToken::new(),
        }
    }

    pub fn subscribe_state(&self) -> watch::Receiver<ConnectionState> {
        self.state.subscribe()
    }

    /// Sends `request` on the current connection, or on an overflow connection for an excess watch.
    pub async fn send(&self, request: Request<Body>) -> Result<Response<ResponseBody>, Error> {
        // Boxed, because every idle watch and controller would otherwise reserve space for a
        // request.
        let sent = Box::pin(async {
            match self.get_connection().await? {
                main if is_watch(&request) => {
                    self.overflow
                        .open_watch(main, self.identity.as_deref(), request)
                        .await
                }
                main => main.send(request).await,
            }
        });
        let result = self
            .removed
            .run_until_cancelled(sent)
            .await
            .unwrap_or(Err(Error::Removed));
        match &result {
            Ok(response) if matches!(response.status().as_u16(), 401 | 502..=504) => {
                self.request_revalidation()
            }
            Err(Error::Timeout) => self.request_revalidation(),
            _ => {}
        }
        result
    }

    /// Returns the current connection, after waiting for an attempt that is in progress.
    pub async fn get_connection(&self) -> Result<Arc<Connection>, Error> {
        let mut slot_states = self.current.subscribe();
        loop {
            match &*slot_states.borrow_and_update() {
                SlotState::Up(connection) if !connection.has_ended() => {
                    return Ok(connection.clone());
                }
                SlotState::Down(cause) => return Err(Error::Unreachable(cause.clone())),
                SlotState::Up(_) | SlotState::Pending => {}
            }
            slot_states.changed().await.map_err(|_| Error::Removed)?;
        }
    }

    /// Waits for `delay`. If the connection is down or goes down meanwhile, waits exactly until it
    /// is up again instead.
    pub async fn wait_before_retry(&self, delay: Duration) {
        let mut slot_states = self.current.subscribe();
        let down = async {
            slot_states
                .wait_for(|slot_state| !matches!(slot_state, SlotState::Up(_)))
                .await
                .is_ok()
        };
        if tokio::time::timeout(delay, down).await.is_ok() {
            let _ = slot_states
                .wait_for(|slot_state| matches!(slot_state, SlotState::Up(_)))
                .await;
        }
    }

    /// Requests that the credential and the identity be verified again, since a proxy can keep a
    /// connection open while both change.
    pub fn request_revalidation(&self) {
        self.revalidation_requested.notify_one();
    }

    /// Routes requests to `connection`, which must have been verified.
    pub fn attach(&self, connection: Connection) -> AttachedConnection<'_> {
        let connection = Arc::new(connection);
        connection.track_last_contact(&self.contact);
        self.current.send_replace(SlotState::Up(connection.clone()));
        self.state
            .send_if_modified(|state| !std::mem::replace(state, ConnectionState::Ready).is_ready());
        AttachedConnection {
            slot: self,
            connection,
        }
    }

    /// Makes requests fail with `error`. Returns whether the state changed.
    pub fn mark_not_ready(&self, error: ConnectionError) -> bool {
        self.current
            .send_replace(SlotState::Down(error.message.clone()));
        self.state
            .send_if_modified(|state| set_not_ready(state, error))
    }

    pub fn close(&self) {
        self.removed.cancel();
        self.mark_not_ready(ConnectionError::new(
            NotReadyReason::Unreachable,
            Error::Removed.to_string(),
        ));
    }
}

fn set_not_ready(state: &mut ConnectionState, error: ConnectionError) -> bool {
    let next = ConnectionState::from(error);
    let changed = *state != next;
    *state = next;
    changed
}

/// The current connection. Dropping it makes new requests wait for the next connection.
pub(crate) struct AttachedConnection<'a> {
    slot: &'a ConnectionSlot,
    connection: Arc<Connection>,
}

impl AttachedConnection<'_> {
    /// Waits until a new connection is needed. Returns an error if the cluster is known to be
    /// unreachable.
    pub async fn wait_until_unusable(self) -> Result<(), ConnectionError> {
        let renewal = async {
            match self.connection.renew_at {
                Some(renew_at) => sleep_until(renew_at).await,
                None => std::future::pending().await,
            }
        };
        let revalidation_failed = async {
            loop {
                self.slot.revalidation_requested.notified().await;
                if !Box::pin(probe::is_still_valid(
                    &self.connection,
                    self.slot.identity.as_deref(),
                ))
                .await
                {
                    return;
                }
                sleep(MIN_REVALIDATION_INTERVAL).await;
            }
        };
        tokio::select! {
            error = self.connection.wait_until_ended() => error.map_or(Ok(()), Err),
            () = renewal => Ok(()),
            error = probe::wait_until_unresponsive(&self.connection) => {
                self.connection.close();
                self.slot.contact.rewind(self.connection.time_since_last_response());
                Err(error)
            }
            () = revalidation_failed => {
                // A ping timeout fails every watch, and their revalidation requests can arrive
                // before the connection is seen to have ended.
                let ping_error = self.connection.detect_ping_timeout();
                self.connection.close();
                ping_error.map_or(Ok(()), Err)
            }
        }
    }
}

impl Drop for AttachedConnection<'_> {
    fn drop(&mut self) {
        self.slot.current.send_if_modified(|slot_state| {
            let is_current = match slot_state {
                SlotState::Up(current) => Arc::ptr_eq(current, &self.connection),
                SlotState::Pending | SlotState::Down(_) => false,
            };
            if is_current {
                *slot_state = SlotState::Pending;
            }
            is_current
        });
        let connection = self.connection.clone();
        let removed = self.slot.removed.clone();
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            let drain = async move {
                removed.run_until_cancelled(sleep(DRAIN_TIMEOUT)).await;
                connection.close();
            };
            runtime.spawn(drain.instrument(tracing::debug_span!("drain")));
        }
    }
}

/// Spaces connection attempts: no delay after a long-lived connection, and exponential backoff
/// after early failures.
pub(crate) struct ReconnectBackoff {
    failure_count: u32,
    last_attempt: Instant,
}

impl Default for ReconnectBackoff {
    fn default() -> Self {
        Self {
            failure_count: 0,
            last_attempt: Instant::now(),
        }
    }
}

impl ReconnectBackoff {
    pub async fn wait_for_next_attempt(&mut self) {
        if self.last_attempt.elapsed() > RECONNECT_BACKOFF.max {
            self.failure_count = 0;
        }
        let delay = RECONNECT_BACKOFF.compute_jittered_delay(self.failure_count, fastrand::f64());
        sleep_until(self.last_attempt + delay).await;
        self.failure_count = self.failure_count.saturating_add(1);
        self.last_attempt = Instant::now();
    }
}
