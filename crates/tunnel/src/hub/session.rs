//! Runs the connection of an authenticated agent and stores its credential reports. The hub sends
//! all requests; the agent only responds.

use std::{convert::Infallible, time::Duration};

use hyper::client::conn::http2;
use hyper_util::rt::{TokioIo, TokioTimer};
use jiff::Timestamp;
use landfall_api::well_known;
use landfall_multicluster::{ByteStream, Cluster, ResourcePath, WriteOptions};
use parking_lot::Mutex;
use serde::de::IgnoredAny;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::{
    agent_entry::AgentEntry,
    connection::{AgentConnection, FetchReportError},
    record::{AuthenticationError, PresentedKeys},
};
use crate::wire::{
    self, CredentialReport, KEEP_ALIVE_INTERVAL, KEEP_ALIVE_TIMEOUT, STREAM_WINDOW_BYTES,
    executor::CancellableExecutor,
};

const REPORT_TIMEOUT: Duration = Duration::from_secs(30);
/// Limits the rate of hub writes that one agent can cause.
const MIN_REPORT_INTERVAL: Duration = Duration::from_secs(1);

/// One connection from the agent of `member`.
pub struct AgentSession<'a> {
    pub member: &'a str,
    pub entry: &'a AgentEntry,
    pub hub: &'a Cluster,
    /// The path of the member's Secret on the hub.
    pub secret_path: ResourcePath,
}

/// Why an [`AgentSession`] ended.
#[derive(Debug, thiserror::Error)]
pub enum AgentSessionError {
    #[error("the HTTP/2 connection failed")]
    Http2(#[from] hyper::Error),
    #[error("the agent closed the connection")]
    Closed,
    #[error("the agent's credential was revoked")]
    Revoked,
    #[error("a newer connection from the agent replaced this one")]
    Replaced,
    #[error("the agent sent no report within {REPORT_TIMEOUT:?}")]
    ReportTimeout,
    #[error(transparent)]
    FetchReport(#[from] FetchReportError),
    #[error("the member is no longer registered")]
    Unregistered,
    #[error(transparent)]
    Authenticate(#[from] AuthenticationError),
    #[error("cannot store the agent's credential")]
    StoreCredential(#[source] landfall_multicluster::Error),
}

/// On drop, closes the connection and removes it from `entry`, unless a newer connection has
/// replaced it.
struct ConnectionGuard<'a> {
    entry: &'a AgentEntry,
    closed: CancellationToken,
}

impl Drop for ConnectionGuard<'_> {
    fn drop(&mut self) {
        self.closed.cancel();
        self.entry.connection.send_if_modified(|current| {
            current
                .take_if(|connection| connection.closed.is_cancelled())
                .is_some()
        });
    }
}

impl AgentSession<'_> {
    /// Runs until the connection closes, `keys` are revoked, or a newer connection replaces this
    /// one.
    pub async fn run(
        self,
        stream: Box<dyn ByteStream>,
        keys: PresentedKeys,
    ) -> Result<Infallible, AgentSessionError> {
        let closed = CancellationToken::new();
        let _guard = ConnectionGuard {
            entry: self.entry,
            closed: closed.clone(),
        };
        let executor = CancellableExecutor {
            supervisor: self.hub.supervisor().clone(),
            closed: closed.clone(),
        };
        let (sender, driver) = http2::Builder::new(executor)
            .timer(TokioTimer::new())
            .keep_alive_interval(KEEP_ALIVE_INTERVAL)
            .keep_alive_timeout(KEEP_ALIVE_TIMEOUT)
            .keep_alive_while_idle(true)
            .initial_stream_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(2 * STREAM_WINDOW_BYTES)
            .handshake(TokioIo::new(stream))
            .await?;
        let connection = AgentConnection {
            sender,
            closed: closed.clone(),
        };
        let keys = Mutex::new(keys);
        let mut record_updates = self.entry.record.subscribe();
        let revoked = record_updates.wait_for(|record| {
            record.as_ref().is_none_or(|record| {
                record
                    .authenticate_agent(&keys.lock(), Timestamp::now())
                    .is_err()
            })
        });
        tokio::select! {
            result = self.process_reports(connection, &keys) => result,
            result = driver => Err(result.map_or_else(Into::into, |()| AgentSessionError::Closed)),
            () = async { drop(revoked.await) } => Err(AgentSessionError::Revoked),
            () = closed.cancelled() => Err(AgentSessionError::Replaced),
        }
    }

    /// Stores the first report, publishes `connection`, and then stores each later report.
    async fn process_reports(
        &self,
        mut connection: AgentConnection,
        keys: &Mutex<PresentedKeys>,
    ) -> Result<Infallible, AgentSessionError> {
        let report = timeout(REPORT_TIMEOUT, connection.fetch_report(wire::REPORT_PATH))
            .await
            .map_err(|_| AgentSessionError::ReportTimeout)??;
        self.store_report(report, keys).await?;
        if let Some(previous) = self.entry.connection.send_replace(Some(connection.clone())) {
            previous.closed.cancel();
        }
        tracing::info!(member = self.member, "agent connected");
        loop {
            let report = connection.fetch_report(wire::NEXT_REPORT_PATH).await?;
            self.store_report(report, keys).await?;
        }
    }

    /// Writes `report` to the member's Secret, and replaces `keys` with the reported credential.
    async fn store_report(
        &self,
        report: CredentialReport,
        keys: &Mutex<PresentedKeys>,
    ) -> Result<(), AgentSessionError> {
        let mut next_report_at = self.entry.next_report_at.lock().await;
        sleep_until(*next_report_at).await;
        *next_report_at = Instant::now() + MIN_REPORT_INTERVAL;
        let mut record_updates = self.entry.record.subscribe();
        let record = record_updates
            .borrow_and_update()
            .clone()
            .ok_or(AgentSessionError::Unregistered)?;
        let presented_keys = keys.lock().clone();
        record.authenticate_agent(&presented_keys, Timestamp::now())?;
        if let Some(patch) = record.build_report_patch(&presented_keys, &report) {
            // The watch event may arrive before or after the write's response. Until both have
            // arrived, the session must be valid under the old and the new credential.
            keys.lock().key_hashes.push(report.credential_hash.clone());
            let options = WriteOptions::new(well_known::FIELD_MANAGER).metadata_only();
            let result = self
                .hub
                .merge_patch::<IgnoredAny>(&self.secret_path, patch, options)
                .await;
            if let Err(error) = &result
                && !(error.is_conflict() || error.is_transient())
            {
                tracing::error!(member = self.member, %error, "cannot store an agent's credential");
            }
            result.map_err(AgentSessionError::StoreCredential)?;
            let _ = timeout(REPORT_TIMEOUT, record_updates.changed()).await;
        }
        keys.lock().key_hashes = vec![report.credential_hash];
        Ok(())
    }
}
