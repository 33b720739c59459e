//! The registry of members: it watches Secrets on the hub, and keeps each member connected.

mod identity_claims;
mod kubeconfig;
mod member;
mod member_registry;
mod name_claims;
mod secret_formats;
#[cfg(test)]
mod tests;

use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use kubeconfig::KubeconfigPolicy;
pub use member::{MemberEvent, RegisteredMember};
use member_registry::MemberRegistry;
pub use secret_formats::{CLUSTER_LABEL, MEMBER_LABEL, find_kubeconfig_key, is_member_secret};
use smol_str::SmolStr;

use crate::{
    Cluster, Connector, Fence, ListSource, ObjectKey, ResourcePath, TcpConnector, WatchEvent,
    client::transport::Dialer, watch_objects,
};

/// The Secrets that a [`ClusterWatcher`] watches, and the kubeconfig features that it allows.
#[derive(Clone)]
pub struct ClusterWatcherOptions {
    /// The hub namespaces whose Secrets register members. The verbs `list` and `watch` must be
    /// allowed on their Secrets.
    pub namespaces: Vec<String>,
    /// A label selector that those Secrets must match; empty to select all.
    pub member_selector: String,
    /// The credential plugins that a kubeconfig may run, by bare name. The Secret controls their
    /// arguments.
    pub allowed_exec_plugins: Vec<String>,
    /// Whether a kubeconfig may set `insecure-skip-tls-verify`. Plain HTTP is never allowed.
    pub allow_insecure: bool,
    /// The fence for all writes to members.
    pub fence: Fence,
    /// The members of an earlier run. Without them, the oldest Secret wins each duplicate at
    /// startup, among the members that respond within 2 s.
    pub persisted_members: Vec<PersistedMember>,
    /// The transport to the members.
    pub connector: Arc<dyn Connector>,
}

impl ClusterWatcherOptions {
    /// Creates options that select every member Secret in `namespace`, allow nothing unsafe and use
    /// no fence.
    pub fn new(namespace: impl Into<String>) -> Self {
        Self {
            namespaces: vec![namespace.into()],
            member_selector: String::new(),
            allowed_exec_plugins: Vec::new(),
            allow_insecure: false,
            fence: Fence::default(),
            persisted_members: Vec::new(),
            connector: Arc::new(TcpConnector),
        }
    }

    fn to_policy(&self) -> KubeconfigPolicy {
        KubeconfigPolicy {
            allowed_exec_plugins: self.allowed_exec_plugins.clone(),
            allow_insecure: self.allow_insecure,
        }
    }
}

/// Returns the validated configuration of the member `name` in `secret`, for a command that needs
/// no watcher. The error states the cause and its remedy.
pub fn read_member_config(
    secret: &Secret,
    name: &str,
    options: &ClusterWatcherOptions,
) -> Result<kube::Config, String> {
    let key = ObjectKey::new(secret.namespace().unwrap_or_default(), secret.name_any());
    let registration = secret_formats::read_registrations(&key, secret, &options.to_policy())
        .into_iter()
        .find(|registration| registration.name == name);
    let registration =
        registration.ok_or_else(|| format!("Secret {key} registers no member named {name}"))?;
    registration
        .kubeconfig
        .map(|kubeconfig| kube::Config::clone(&kubeconfig.config))
        .map_err(|error| error.message)
}

/// The name and identity that a member owned in an earlier run. The member keeps both against any
/// duplicate while it is registered.
#[derive(Clone, Debug)]
pub struct PersistedMember {
    /// The value of [`RegisteredMember::name`].
    pub name: SmolStr,
    /// The value of [`Cluster::identity`], if the member had a cluster.
    pub identity: Option<SmolStr>,
    /// The value of [`RegisteredMember::secret`].
    pub secret: Option<ObjectKey>,
}

/// Discovers members through Secrets on the hub, keeps each member connected, and notifies
/// handlers. It performs no writes.
///
/// Clones share the watcher. Dropping the last clone closes every member's [`Cluster`].
#[derive(Clone)]
pub struct ClusterWatcher(Arc<StopOnDrop>);

struct StopOnDrop(Arc<MemberRegistry>);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.stop();
    }
}

impl ClusterWatcher {
    /// Starts watching in the background. The watcher and its members report task failures to the
    /// supervisor of `hub`.
    pub fn start(hub: &Cluster, options: ClusterWatcherOptions) -> Self {
        let policy = Arc::new(options.to_policy());
        let registry = Arc::new(MemberRegistry::new(
            Dialer {
                connector: options.connector,
                fence: options.fence,
            },
            options.persisted_members,
            hub.supervisor().clone(),
        ));
        let namespaces = BTreeSet::from_iter(options.namespaces);
        let unsynced_namespaces = Arc::new(AtomicUsize::new(namespaces.len()));
        if namespaces.is_empty() {
            registry.finish_initial_sync();
        }
        for namespace in namespaces {
            let source = ListSource::new(ResourcePath::of::<Secret>().in_namespace(&namespace))
                .with_label_selector(&options.member_selector);
            let stopped = registry.stopped.clone();
            let registry = registry.clone();
            let policy = policy.clone();
            // Taken at this watch's first `Synced`, so that each namespace is counted once.
            let mut unsynced_namespaces = Some(unsynced_namespaces.clone());
            let secret_watch = watch_objects::<Secret>(hub, source, move |event| match event {
                WatchEvent::Upsert(key, secret) => registry.set_secret(
                    &key,
                    secret_formats::read_registrations(&key, &secret, &policy),
                ),
                WatchEvent::Delete(key) => registry.set_secret(&key, Vec::new()),
                WatchEvent::Malformed { key, .. } => {
                    tracing::warn!(secret = %key, "skipping a Secret that cannot be decoded")
                }
                WatchEvent::Failed(error) => {
                    tracing::warn!(namespace, %error, "cannot watch member Secrets")
                }
                WatchEvent::Synced => {
                    if unsynced_namespaces
                        .take()
                        .is_some_and(|count| count.fetch_sub(1, Ordering::AcqRel) == 1)
                    {
                        registry.finish_initial_sync();
                    }
                }
            });
            hub.supervisor()
                .spawn_task("member-secrets", &stopped, secret_watch);
        }
        Self(Arc::new(StopOnDrop(registry)))
    }

    /// Calls `handler` with `Added` for each current member, and then with every change, in order.
    ///
    /// Handlers run one at a time and must not block. They may read the members, but must not add a
    /// handler.
    pub fn add_handler(&self, handler: impl FnMut(MemberEvent<'_>) + Send + 'static) {
        self.registry().add_handler(Box::new(handler));
    }

    /// Waits until the Secrets have been listed and the handlers notified. Does not wait for any
    /// member to connect.
    pub async fn wait_until_synced(&self) {
        self.registry().synced.cancelled().await;
    }

    /// Returns the members, ordered by name.
    pub fn list_members(&self) -> Vec<Arc<RegisteredMember>> {
        self.registry().members.read().values().cloned().collect()
    }

    /// Returns the member named `name`.
    pub fn get_member(&self, name: &str) -> Option<Arc<RegisteredMember>> {
        self.registry().members.read().get(name).cloned()
    }

    /// Closes every member's [`Cluster`] and stops watching. Handlers are not notified.
    pub fn stop(&self) {
        self.registry().stop();
    }

    fn registry(&self) -> &MemberRegistry {
        &self.0.0
    }
}
