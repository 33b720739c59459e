//! The cache of agent records and of the listener's certificate, and the watches that fill it.

use std::{collections::HashMap, sync::Arc};

use k8s_openapi::api::core::v1::Secret;
use landfall_multicluster::{Cluster, ListSource, ResourcePath, WatchEvent, watch_objects};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;

use super::{agent_entry::AgentEntry, record::AgentRecord};
use crate::{error_chain::format_error_chain, secret_data::AGENT_LABEL, wire::tls};

/// The agents that are registered by Secrets in one hub namespace.
pub struct AgentRegistry {
    namespace: String,
    entries: Mutex<HashMap<String, Arc<AgentEntry>>>,
    /// `None` until the first `landfall join --agent` creates the certificate.
    tls_acceptor: Mutex<Option<TlsAcceptor>>,
}

impl AgentRegistry {
    /// Creates an empty registry for the Secrets in `namespace`.
    pub fn new(namespace: &str) -> Self {
        Self {
            namespace: namespace.into(),
            entries: Mutex::default(),
            tls_acceptor: Mutex::default(),
        }
    }

    /// The hub namespace of the member Secrets.
    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    /// Returns the acceptor for the listener's certificate, if the certificate exists.
    pub fn get_tls_acceptor(&self) -> Option<TlsAcceptor> {
        self.tls_acceptor.lock().clone()
    }

    /// Returns the entry and current record of `member`.
    pub fn find_entry(&self, member: &str) -> Option<(Arc<AgentEntry>, Arc<AgentRecord>)> {
        let entry = self.entries.lock().get(member).cloned()?;
        let record = entry.record.borrow().clone()?;
        Some((entry, record))
    }

    /// Watches the member Secrets that have [`AGENT_LABEL`]. Sets `is_synced` after the first list.
    pub async fn watch_member_secrets(
        self: Arc<Self>,
        hub: &Cluster,
        is_synced: watch::Sender<bool>,
    ) {
        let source = self
            .build_secret_source()
            .with_label_selector(format!("{AGENT_LABEL}=true"));
        watch_objects(hub, source, move |event| match event {
            WatchEvent::Upsert(key, secret) => {
                self.update_entry(&key.name, AgentRecord::from_secret(&secret))
            }
            WatchEvent::Delete(key) | WatchEvent::Malformed { key, .. } => {
                self.update_entry(&key.name, None)
            }
            WatchEvent::Synced => drop(is_synced.send_replace(true)),
            WatchEvent::Failed(error) => {
                tracing::warn!(%error, "cannot watch the Secrets of agents")
            }
        })
        .await;
    }

    /// Watches the Secret with the listener's certificate. If the Secret is deleted or becomes
    /// invalid, the last valid certificate stays in use, because every agent has pinned its CA.
    pub async fn watch_identity_secret(self: Arc<Self>, hub: &Cluster) {
        let source = self
            .build_secret_source()
            .with_field_selector(format!("metadata.name={}", tls::IDENTITY_SECRET));
        watch_objects(hub, source, move |event| {
            let WatchEvent::Upsert(key, secret) = event else {
                return;
            };
            match tls::build_acceptor(&secret) {
                Ok(acceptor) => *self.tls_acceptor.lock() = Some(acceptor),
                Err(error) => {
                    let error = format_error_chain(&error);
                    tracing::error!(secret = %key, error, "cannot use the tunnel's certificate");
                }
            }
        })
        .await;
    }

    fn build_secret_source(&self) -> ListSource {
        ListSource::new(ResourcePath::of::<Secret>().in_namespace(&self.namespace))
    }

    /// Stores `record` for `member`, or removes the entry if `record` is `None`.
    pub(super) fn update_entry(&self, member: &str, record: Option<AgentRecord>) {
        let mut entries = self.entries.lock();
        let entry = match record {
            Some(_) => Some(
                entries
                    .entry(member.into())
                    .or_insert_with(AgentEntry::new)
                    .clone(),
            ),
            None => entries.remove(member),
        };
        if let Some(entry) = entry {
            entry.record.send_replace(record.map(Arc::new));
        }
    }
}
