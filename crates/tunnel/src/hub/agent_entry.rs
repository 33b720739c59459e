//! The hub's state for one member's agent.

use std::sync::Arc;

use tokio::{
    sync::{Semaphore, watch},
    time::Instant,
};

use super::{
    connection::{AgentConnection, OpenStreamError},
    record::AgentRecord,
};
use crate::wire::TunnelStream;

/// More than one, because an agent may reconnect before the hub detects that the previous
/// connection is dead.
const MAX_CONNECTIONS_PER_AGENT: usize = 4;

/// The stored credentials and the current connection of one agent.
pub struct AgentEntry {
    /// Becomes `None` permanently when the member's Secret is deleted.
    pub record: watch::Sender<Option<Arc<AgentRecord>>>,
    /// The newest connection whose first report has been stored.
    pub connection: watch::Sender<Option<AgentConnection>>,
    /// Each of the agent's connections holds one permit.
    pub connection_permits: Arc<Semaphore>,
    /// The earliest time at which the next report may be stored.
    pub next_report_at: tokio::sync::Mutex<Instant>,
}

impl AgentEntry {
    /// Creates an entry with no record and no connection.
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            record: watch::Sender::default(),
            connection: watch::Sender::default(),
            connection_permits: Semaphore::new(MAX_CONNECTIONS_PER_AGENT).into(),
            next_report_at: Instant::now().into(),
        })
    }

    /// Opens a stream on the agent's current connection, or waits for the next connection.
    pub async fn open_stream(&self) -> Result<TunnelStream, OpenStreamError> {
        let mut connection_updates = self.connection.subscribe();
        loop {
            let connection = connection_updates.borrow_and_update().clone();
            tokio::select! {
                Some(result) = async { Some(connection?.open_stream().await) } => return result,
                _ = connection_updates.changed() => {}
            }
        }
    }
}
