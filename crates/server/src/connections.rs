//! Tracks the open connections, so that a new one is always accepted: at the limit, it replaces
//! another. Otherwise clients that keep their connections open would lock out the kubelet's probes.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Instant,
};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::limits;

/// The open connections of one listener.
#[derive(Clone, Default)]
pub struct ConnectionTable(Arc<Mutex<TableState>>);

#[derive(Default)]
struct TableState {
    next_id: u64,
    connections: HashMap<u64, Arc<ConnectionState>>,
}

/// The facts that rank a connection for eviction. Each request has them as an extension.
pub struct ConnectionState {
    /// When the connection was accepted or its latest request started.
    last_active_at: Mutex<Instant>,
    is_authenticated: AtomicBool,
    /// Cancelled when the connection must close.
    pub eviction: CancellationToken,
}

/// A connection's entry in the table, which is removed on drop.
pub struct ConnectionGuard {
    table: ConnectionTable,
    id: u64,
    pub state: Arc<ConnectionState>,
}

impl ConnectionTable {
    /// Registers a new connection, and evicts another if [`limits::MAX_CONNECTIONS`] are open.
    pub fn register_connection(&self) -> ConnectionGuard {
        let state = Arc::new(ConnectionState {
            last_active_at: Mutex::new(Instant::now()),
            is_authenticated: AtomicBool::new(false),
            eviction: CancellationToken::new(),
        });
        let mut table = self.0.lock();
        if table.connections.len() >= limits::MAX_CONNECTIONS {
            table.evict_connection();
        }
        table.next_id += 1;
        let id = table.next_id;
        table.connections.insert(id, state.clone());
        ConnectionGuard {
            table: self.clone(),
            id,
            state,
        }
    }

    /// Evicts one connection, to free its file descriptor.
    pub fn evict_connection(&self) {
        self.0.lock().evict_connection();
    }
}

impl TableState {
    /// Evicts the least recently active connection that has sent no valid token, or the least
    /// recently active one that has if more than [`limits::MAX_PROTECTED_CONNECTIONS`] have.
    fn evict_connection(&mut self) {
        let connections = self.connections.values();
        let authenticated_count = connections.filter(|state| state.is_authenticated()).count();
        let evicts_authenticated = authenticated_count > limits::MAX_PROTECTED_CONNECTIONS;
        let evicted_id = self
            .connections
            .iter()
            .min_by_key(|(id, state)| {
                let is_protected = state.is_authenticated() != evicts_authenticated;
                (is_protected, *state.last_active_at.lock(), **id)
            })
            .map(|(id, _)| *id);
        if let Some(state) = evicted_id.and_then(|id| self.connections.remove(&id)) {
            state.eviction.cancel();
        }
    }
}

impl ConnectionState {
    /// Records that a request has started.
    pub fn record_request(&self) {
        *self.last_active_at.lock() = Instant::now();
    }

    /// Records that a request had a valid token.
    pub fn mark_authenticated(&self) {
        self.is_authenticated.store(true, Ordering::Relaxed);
    }

    fn is_authenticated(&self) -> bool {
        self.is_authenticated.load(Ordering::Relaxed)
    }
}

impl Drop for ConnectionGuard {
    fn drop(&mut self) {
        self.table.0.lock().connections.remove(&self.id);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Fills a table, authenticates its first `authenticated_count` connections, adds one more, and
    /// returns the indexes of the evicted connections.
    fn list_evicted_indexes(authenticated_count: usize) -> Vec<usize> {
        let table = ConnectionTable::default();
        let guards: Vec<_> = (0..limits::MAX_CONNECTIONS)
            .map(|_| table.register_connection())
            .collect();
        for guard in &guards[..authenticated_count] {
            guard.state.mark_authenticated();
        }
        let _newest = table.register_connection();
        (0..guards.len())
            .filter(|index| guards[*index].state.eviction.is_cancelled())
            .collect()
    }

    #[test]
    fn oldest_anonymous_connection_is_evicted_first() {
        assert_eq!(list_evicted_indexes(10), [10]);
    }

    #[test]
    fn authenticated_connections_cannot_displace_every_anonymous_one() {
        assert_eq!(list_evicted_indexes(limits::MAX_CONNECTIONS - 1), [0]);
    }
}
