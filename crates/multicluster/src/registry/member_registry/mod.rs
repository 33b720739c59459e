//! The current members. Each change is applied, and passed to the handlers, under one lock.

mod connection_manager;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use connection_manager::ConnectionManager;
use parking_lot::{Mutex, RwLock};
use smol_str::SmolStr;
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;

use super::{
    CLUSTER_LABEL, MemberEvent, PersistedMember, RegisteredMember, identity_claims::IdentityClaims,
    kubeconfig::ValidatedKubeconfig, name_claims::NameClaims, secret_formats::Registration,
};
use crate::{
    ConnectionState, ObjectKey,
    client::{
        connection_state::ConnectionError,
        transport::{Dialer, LastContact},
    },
    task::{TaskLifetime, TaskSupervisor},
};

/// How long, at startup, a member without a persisted identity waits for older Secrets that may
/// reach the same cluster.
const ARBITRATION_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) type MemberEventHandler = Box<dyn FnMut(MemberEvent<'_>) + Send>;

/// The kubeconfig to connect with, or the reason why the member's Secret was rejected.
pub(super) type ConnectionTarget = Result<Arc<ValidatedKubeconfig>, ConnectionError>;

/// The state behind a [`ClusterWatcher`](crate::ClusterWatcher).
pub(super) struct MemberRegistry {
    state: Mutex<RegistryState>,
    /// Has its own lock, so that a handler may read it while `state` is locked.
    pub members: RwLock<BTreeMap<SmolStr, Arc<RegisteredMember>>>,
    dialer: Dialer,
    supervisor: TaskSupervisor,
    arbitration_finished: CancellationToken,
    identity_released: Notify,
    /// Cancelled once the Secrets of every namespace have been listed.
    pub synced: CancellationToken,
    pub stopped: CancellationToken,
}

#[derive(Default)]
struct RegistryState {
    names: NameClaims,
    identities: IdentityClaims,
    connections: BTreeMap<SmolStr, ConnectionHandle>,
    handlers: Vec<MemberEventHandler>,
}

/// Controls one member's [`ConnectionManager`].
struct ConnectionHandle {
    target: watch::Sender<ConnectionTarget>,
    removed: CancellationToken,
}

impl RegistryState {
    fn notify_handlers(&mut self, event: MemberEvent<'_>) {
        for handler in &mut self.handlers {
            handler(event);
        }
    }
}

impl MemberRegistry {
    pub fn new(
        dialer: Dialer,
        persisted_members: Vec<PersistedMember>,
        supervisor: TaskSupervisor,
    ) -> Self {
        let mut state = RegistryState::default();
        for member in persisted_members {
            if let Some(identity) = member.identity {
                // If two records have the same identity, the first keeps it.
                let _ = state.identities.claim(&member.name, &identity);
            }
            if let Some(secret) = member.secret {
                state.names.restore_owner(member.name, secret);
            }
        }
        Self {
            state: Mutex::new(state),
            members: RwLock::default(),
            dialer,
            supervisor,
            arbitration_finished: CancellationToken::new(),
            identity_released: Notify::new(),
            synced: CancellationToken::new(),
            stopped: CancellationToken::new(),
        }
    }

    pub fn add_handler(&self, mut handler: MemberEventHandler) {
        let mut state = self.state.lock();
        let members: Vec<_> = self.members.read().values().cloned().collect();
        for member in &members {
            handler(MemberEvent::Added(member));
        }
        state.handlers.push(handler);
    }

    /// Replaces the registrations of `secret`. No name is assigned until every namespace has been
    /// listed, because the name's owner may be in the last namespace.
    pub fn set_secret(self: &Arc<Self>, secret: &ObjectKey, registrations: Vec<Registration>) {
        let mut state = self.state.lock();
        state.names.set_registrations(secret, registrations);
        if self.synced.is_cancelled() {
            for (name, registration) in state.names.resolve_dirty_names() {
                self.apply_registration(&mut state, name, registration);
            }
        }
    }

    /// Adds the members of all listed Secrets, and starts the arbitration of their identities.
    pub fn finish_initial_sync(self: &Arc<Self>) {
        let mut state = self.state.lock();
        let updates = state.names.resolve_dirty_names();
        let precedences = updates.iter().filter_map(|(name, registration)| {
            Some((name.clone(), registration.as_ref()?.to_precedence()))
        });
        state.identities.start_arbitration(precedences.collect());
        for (name, registration) in updates {
            self.apply_registration(&mut state, name, registration);
        }
        self.synced.cancel();
        let registry = self.clone();
        self.supervisor
            .spawn_task("identity-arbitration", &self.stopped, async move {
                tokio::time::sleep(ARBITRATION_TIMEOUT).await;
                registry.finish_arbitration(&mut registry.state.lock());
            });
    }

    /// Closes every cluster. Handlers are not notified, because no member has been removed.
    pub fn stop(&self) {
        self.stopped.cancel();
        for cluster in self
            .members
            .read()
            .values()
            .filter_map(|member| member.cluster.as_ref())
        {
            cluster.close();
        }
    }

    /// Adds or updates the member `name`, or removes it if `registration` is `None`.
    fn apply_registration(
        self: &Arc<Self>,
        state: &mut RegistryState,
        name: SmolStr,
        registration: Option<Registration>,
    ) {
        let Some(Registration {
            secret,
            secret_uid,
            mut labels,
            annotations,
            kubeconfig,
            ..
        }) = registration
        else {
            return self.remove_member(state, &name);
        };
        labels.insert(CLUSTER_LABEL.into(), name.to_string());
        let credential_expiry = kubeconfig
            .as_ref()
            .ok()
            .and_then(|kubeconfig| kubeconfig.expiry);
        if let Some(connection) = state.connections.get(&name) {
            connection
                .target
                .send_if_modified(|target| std::mem::replace(target, kubeconfig) != *target);
            return self.update_member(state, &name, |member| {
                member.secret = secret;
                member.secret_uid = secret_uid;
                member.labels = labels;
                member.annotations = annotations;
                member.credential_expiry = credential_expiry;
            });
        }
        let error = kubeconfig.as_ref().err().cloned();
        let member = Arc::new(RegisteredMember {
            name: name.clone(),
            labels,
            annotations,
            secret,
            secret_uid,
            credential_expiry,
            version: None,
            state: error.map_or(ConnectionState::Connecting, ConnectionState::from),
            cluster: None,
            contact: LastContact::default(),
        });
        log_member_state(&member);
        self.members.write().insert(name.clone(), member.clone());
        state.notify_handlers(MemberEvent::Added(&member));
        let connection = self.spawn_connection_manager(&name, kubeconfig);
        state.connections.insert(name, connection);
    }

    fn spawn_connection_manager(
        self: &Arc<Self>,
        name: &SmolStr,
        target: ConnectionTarget,
    ) -> ConnectionHandle {
        let (target, targets) = watch::channel(target);
        let removed = self.stopped.child_token();
        let manager = ConnectionManager::new(self.clone(), name.clone(), removed.clone());
        self.supervisor.spawn_boxed(
            "connection",
            Some(name.clone()),
            TaskLifetime::UntilCancelled,
            &removed,
            Box::pin(manager.run(targets)),
        );
        ConnectionHandle { target, removed }
    }

    fn remove_member(&self, state: &mut RegistryState, name: &SmolStr) {
        let Some(connection) = state.connections.remove(name) else {
            return;
        };
        connection.removed.cancel();
        let Some(member) = self.members.write().remove(name) else {
            return;
        };
        if let Some(cluster) = &member.cluster {
            cluster.close();
        }
        state.identities.release(name);
        self.identity_released.notify_waiters();
        tracing::info!(member = %name, "member removed");
        state.notify_handlers(MemberEvent::Removed(&member));
    }

    /// Applies `update` to the member `name`, and notifies the handlers if that changed it.
    fn update_member(
        &self,
        state: &mut RegistryState,
        name: &SmolStr,
        update: impl FnOnce(&mut RegisteredMember),
    ) {
        let Some(old) = self.members.read().get(name).cloned() else {
            return;
        };
        let mut new = RegisteredMember::clone(&old);
        update(&mut new);
        if new == *old {
            return;
        }
        if new.state != old.state {
            log_member_state(&new);
        }
        let new = Arc::new(new);
        self.members.write().insert(name.clone(), new.clone());
        state.notify_handlers(MemberEvent::Changed {
            old: &old,
            new: &new,
        });
    }

    fn finish_arbitration(&self, state: &mut RegistryState) {
        state
            .identities
            .finish_arbitration(|member| state.connections.contains_key(member));
        self.arbitration_finished.cancel();
    }
}

fn log_member_state(member: &RegisteredMember) {
    match &member.state {
        ConnectionState::Connecting => {
            tracing::info!(member = %member.name, secret = %member.secret, "member added");
        }
        ConnectionState::Ready => tracing::info!(member = %member.name, "member is ready"),
        ConnectionState::NotReady { reason, message } => {
            tracing::warn!(member = %member.name, %reason, cause = message, "member is not ready");
        }
    }
}
