//! Keeps one member connected, and reads its identity on each connection before that is used.

use std::{pin::pin, sync::Arc, time::Duration};

use smol_str::SmolStr;
use tokio::{sync::watch, time::timeout};
use tokio_util::sync::CancellationToken;

use super::{ConnectionTarget, MemberRegistry};
use crate::{
    Cluster, ConnectionState, NotReadyReason, RegisteredMember,
    client::{
        cluster::{ReconnectBackoff, probe},
        connection_state::ConnectionError,
        transport::LastContact,
    },
    registry::kubeconfig::ValidatedKubeconfig,
};

/// How often a duplicate checks whether its URL now reaches another cluster.
const DUPLICATE_RECHECK_INTERVAL: Duration = Duration::from_secs(60);

/// The task that connects one member. Once the member is removed, the manager changes nothing in
/// the registry, even if a new member has the same name.
pub(super) struct ConnectionManager {
    registry: Arc<MemberRegistry>,
    name: SmolStr,
    removed: CancellationToken,
}

impl ConnectionManager {
    pub fn new(registry: Arc<MemberRegistry>, name: SmolStr, removed: CancellationToken) -> Self {
        Self {
            registry,
            name,
            removed,
        }
    }

    /// Maintains a connection to the latest of `targets`, until their sender is dropped.
    pub async fn run(self, mut targets: watch::Receiver<ConnectionTarget>) {
        loop {
            let target = targets.borrow_and_update().clone();
            tokio::select! {
                () = self.maintain_connection(target) => {}
                changed = targets.changed() => if changed.is_err() { return },
            }
        }
    }

    async fn maintain_connection(&self, target: ConnectionTarget) {
        let kubeconfig = match target {
            Ok(kubeconfig) => kubeconfig,
            Err(error) => {
                self.report_failure(error);
                return std::future::pending().await;
            }
        };
        let mut backoff = ReconnectBackoff::default();
        let mut last_reason = None;
        loop {
            let error = self.connect_and_serve(&kubeconfig).await.err();
            let reason = error.as_ref().map(|error| error.reason);
            // The message of an unreachable cluster varies between attempts. Keeping the first
            // message avoids a member event for each attempt.
            let is_still_unreachable = reason == Some(NotReadyReason::Unreachable)
                && reason == last_reason
                && !self.is_ready();
            if let Some(error) = error.filter(|_| !is_still_unreachable) {
                self.report_failure(error);
            }
            last_reason = reason;
            backoff.wait_for_next_attempt().await;
        }
    }

    async fn connect_and_serve(
        &self,
        kubeconfig: &ValidatedKubeconfig,
    ) -> Result<(), ConnectionError> {
        let connection =
            Box::pin(self.registry.dialer.dial(&self.name, &kubeconfig.config)).await?;
        let (identity, version) = Box::pin(probe::probe_identity_and_version(&connection)).await?;
        if self.report_first_attempt(Some(&identity)) {
            self.registry.arbitration_finished.cancelled().await;
        }
        let Some((cluster, contact)) = self.claim_identity(&identity) else {
            drop(connection);
            let released = self.wait_until_identity_is_released(&identity);
            let _ = timeout(DUPLICATE_RECHECK_INTERVAL, released).await;
            return Ok(());
        };
        let attached = cluster.connection_slot().attach(connection);
        self.update_member(|member| {
            member.cluster = Some(cluster.clone());
            member.contact = contact;
            member.state = ConnectionState::Ready;
            member.version = Some(version);
        });
        attached.wait_until_unusable().await
    }

    /// Passes the result of an attempt to the arbitration. Returns whether the member must wait
    /// for the arbitration to finish before it claims `identity`.
    fn report_first_attempt(&self, identity: Option<&SmolStr>) -> bool {
        let mut state = self.registry.state.lock();
        let was_pending = state.identities.record_first_attempt(&self.name, identity);
        if was_pending && !state.identities.has_pending_members() {
            self.registry.finish_arbitration(&mut state);
        }
        was_pending
    }

    /// Returns the member's current cluster if it has `identity`, and otherwise a new cluster.
    /// Returns `None` if the member was removed, or is a duplicate of the owner of `identity`.
    fn claim_identity(&self, identity: &SmolStr) -> Option<(Cluster, LastContact)> {
        let mut state = self.registry.state.lock();
        if self.removed.is_cancelled() {
            return None;
        }
        let member = self.registry.members.read().get(&self.name).cloned()?;
        if let Some(cluster) = &member.cluster {
            if cluster.identity() == identity {
                return Some((cluster.clone(), member.contact.clone()));
            }
            cluster.close();
        }
        if state
            .identities
            .get_identity(&self.name)
            .is_some_and(|previous| previous != identity)
        {
            self.registry.identity_released.notify_waiters();
        }
        if let Err(owner) = state.identities.claim(&self.name, identity) {
            let message = format!(
                "this cluster is already member {owner}; delete Secret {}, or point it at another \
                 cluster",
                member.secret
            );
            self.registry
                .update_member(&mut state, &self.name, |member| {
                    member.cluster = None;
                    member.state = ConnectionError::new(NotReadyReason::Duplicate, message).into();
                });
            return None;
        }
        let contact = LastContact::default();
        let cluster = Cluster::new(
            self.name.clone(),
            Some(identity.clone()),
            "default".into(),
            contact.clone(),
            &self.registry.supervisor,
        );
        Some((cluster, contact))
    }

    async fn wait_until_identity_is_released(&self, identity: &str) {
        loop {
            let released = pin!(self.registry.identity_released.notified());
            if !self.registry.state.lock().identities.is_claimed(identity) {
                return;
            }
            released.await;
        }
    }

    fn is_ready(&self) -> bool {
        self.registry
            .members
            .read()
            .get(&self.name)
            .is_some_and(|member| member.state.is_ready())
    }

    fn report_failure(&self, error: ConnectionError) {
        self.report_first_attempt(None);
        self.update_member(|member| {
            if let Some(cluster) = &member.cluster {
                cluster.connection_slot().mark_not_ready(error.clone());
            }
            member.state = error.into();
        });
    }

    fn update_member(&self, update: impl FnOnce(&mut RegisteredMember)) {
        let mut state = self.registry.state.lock();
        if !self.removed.is_cancelled() {
            self.registry.update_member(&mut state, &self.name, update);
        }
    }
}
