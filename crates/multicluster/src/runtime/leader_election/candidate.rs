//! The election protocol. Every write to the Lease is a compare-and-swap, and no local time is
//! compared with another machine's.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta},
};
use landfall_primitives::ObjectKey;
use serde::de::IgnoredAny;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep_until, timeout, timeout_at},
};
use tokio_util::sync::CancellationToken;

use super::LeaderElectionConfig;
use crate::client::{
    Cluster, Error, Fence, ListSource, ResourcePath, WriteOptions, fence::Deadline, watch_objects,
};

const RELEASE_TIMEOUT: Duration = Duration::from_secs(3);

/// This process's state in the election.
pub(super) struct Candidate {
    hub: Cluster,
    config: LeaderElectionConfig,
    fence: Fence,
    leader_state: watch::Sender<bool>,
    /// The Lease as last read or written.
    lease: Option<Lease>,
    /// The time until which another process may consider itself the leader.
    foreign_lease_expiry: Instant,
    /// The time at which this process stops being the leader unless it renews the Lease.
    renew_deadline: Option<Instant>,
}

impl Candidate {
    pub fn new(
        hub: Cluster,
        config: LeaderElectionConfig,
        fence: Fence,
        leader_state: watch::Sender<bool>,
    ) -> Self {
        let foreign_lease_expiry = Instant::now();
        Self {
            hub,
            config,
            fence,
            leader_state,
            lease: None,
            foreign_lease_expiry,
            renew_deadline: None,
        }
    }

    /// Competes for the Lease until `stop` is cancelled, and then releases it.
    pub async fn run(mut self, stop: CancellationToken) {
        let lease_changed = Arc::new(Notify::new());
        let ObjectKey { namespace, name } = self.config.lease.clone();
        let source = ListSource::new(ResourcePath::of::<Lease>().in_namespace(namespace))
            .with_field_selector(format!("metadata.name={name}"))
            .metadata_only();
        let notify = lease_changed.clone();
        let lease_watch =
            watch_objects::<IgnoredAny>(&self.hub, source, move |_| notify.notify_one());
        tokio::select! {
            () = stop.cancelled() => {}
            () = lease_watch => {}
            () = self.run_election_loop(&lease_changed) => {}
        }
        self.set_leader_deadline(None);
        let released = timeout(RELEASE_TIMEOUT, self.release_lease()).await;
        if let Err(error) = released.unwrap_or(Err(Error::Timeout)) {
            tracing::warn!(%error, "cannot release the Lease; a standby waits until it expires");
        }
    }

    async fn run_election_loop(&mut self, lease_changed: &Notify) {
        let renew_interval = self.config.lease_duration / 5;
        let mut last_error = None;
        loop {
            let started_at = Instant::now();
            let attempt_deadline = self
                .renew_deadline
                .unwrap_or(started_at + self.config.lease_duration);
            let result = timeout_at(attempt_deadline, self.try_acquire_or_renew()).await;
            if !self.fence.is_open() {
                self.set_leader_deadline(None);
            }
            let error = result
                .unwrap_or(Err(Error::Timeout))
                .err()
                .filter(|error| !error.is_conflict());
            if error != last_error
                && let Some(error) = &error
            {
                let lease = &self.config.lease;
                tracing::warn!(%lease, %error, "cannot acquire or renew the Lease");
            }
            let interval = if error.is_some() {
                renew_interval / 4
            } else {
                renew_interval
            };
            let mut next_attempt = started_at + interval;
            last_error = error;
            if let Some(renew_deadline) = self.renew_deadline {
                sleep_until(next_attempt.min(renew_deadline)).await;
            } else {
                if self.foreign_lease_expiry > started_at {
                    next_attempt = next_attempt.min(self.foreign_lease_expiry);
                }
                let _ = timeout_at(next_attempt, lease_changed.notified()).await;
            }
        }
    }

    async fn try_acquire_or_renew(&mut self) -> Result<(), Error> {
        if self.fence.is_open() {
            match self.acquire_or_renew_lease().await {
                Err(error) if error.is_conflict() || error.is_not_found() => {}
                result => return result,
            }
        } else {
            self.set_leader_deadline(None);
        }
        self.read_lease().await?;
        if self.is_holder() || Instant::now() >= self.foreign_lease_expiry {
            self.acquire_or_renew_lease().await?;
        }
        Ok(())
    }

    /// A deleted Lease leaves `foreign_lease_expiry` unchanged, because its holder may not have
    /// observed the deletion yet.
    async fn read_lease(&mut self) -> Result<(), Error> {
        let lease: Option<Lease> = self.hub.get_opt(&self.build_lease_path()).await?;
        let previous = std::mem::replace(&mut self.lease, lease);
        let Some(spec) = self.lease.as_ref().map(|lease| &lease.spec) else {
            return Ok(());
        };
        let has_changed = previous.is_none_or(|previous| previous.spec != *spec);
        let seconds = spec
            .as_ref()
            .and_then(|spec| u64::try_from(spec.lease_duration_seconds?).ok());
        if self.get_holder_identity().is_none() {
            self.foreign_lease_expiry = Instant::now();
        } else if !self.is_holder() && has_changed {
            let duration = seconds.map_or(self.config.lease_duration, Duration::from_secs);
            self.foreign_lease_expiry = Instant::now() + duration;
            self.set_leader_deadline(None);
        }
        Ok(())
    }

    async fn acquire_or_renew_lease(&mut self) -> Result<(), Error> {
        let now = Some(MicroTime(Timestamp::now()));
        let mut spec = self.clone_spec();
        if !self.is_holder() {
            spec.holder_identity = Some(self.config.identity.clone());
            spec.acquire_time = now.clone();
            spec.lease_transitions = Some(
                spec.lease_transitions
                    .map_or(0, |count| count.saturating_add(1)),
            );
        }
        spec.renew_time = now;
        spec.lease_duration_seconds = i32::try_from(self.config.lease_duration.as_secs()).ok();
        // The deadline counts from before the request, since no standby's timer can start earlier.
        let deadline = Deadline::after(self.config.lease_duration * 2 / 3);
        self.write_lease(spec).await?;
        self.set_leader_deadline(Some(deadline));
        Ok(())
    }

    async fn release_lease(&mut self) -> Result<(), Error> {
        // A cancelled renewal may still be committed, and then the first attempt conflicts.
        loop {
            self.read_lease().await?;
            if !self.is_holder() {
                return Ok(());
            }
            let spec = LeaseSpec {
                holder_identity: None,
                ..self.clone_spec()
            };
            match self.write_lease(spec).await {
                Err(error) if error.is_conflict() => {}
                result => return result,
            }
        }
    }

    async fn write_lease(&mut self, spec: LeaseSpec) -> Result<(), Error> {
        let key = &self.config.lease;
        let new_metadata = || ObjectMeta {
            name: Some(key.name.to_string()),
            ..Default::default()
        };
        let metadata = self
            .lease
            .as_ref()
            .map_or_else(new_metadata, |lease| lease.metadata.clone());
        let body = serde_json::to_vec(&Lease {
            metadata,
            spec: Some(spec),
        });
        let body = body.map_err(|error| Error::InvalidRequest(error.to_string()))?;
        let options = WriteOptions::new("leader-election");
        let written = if self.lease.is_some() {
            self.hub
                .replace(&self.build_lease_path(), body, options)
                .await?
        } else {
            let collection = ResourcePath::of::<Lease>().in_namespace(key.namespace.clone());
            self.hub.create(&collection, body, options).await?
        };
        self.lease = Some(written);
        Ok(())
    }

    /// Opens the fence until `deadline`, or closes it for `None`, and notifies the subscribers.
    fn set_leader_deadline(&mut self, deadline: Option<Deadline>) {
        self.fence.set_deadline(deadline);
        self.renew_deadline = deadline.map(|deadline| deadline.monotonic.into());
        let is_leader = self.fence.is_open();
        let update = |was_leader: &mut bool| std::mem::replace(was_leader, is_leader) != is_leader;
        if self.leader_state.send_if_modified(update) {
            tracing::info!(
                identity = self.config.identity,
                leads = is_leader,
                "leadership changed"
            );
        }
    }

    fn is_holder(&self) -> bool {
        self.get_holder_identity() == Some(&self.config.identity)
    }

    fn get_holder_identity(&self) -> Option<&String> {
        let holder = self.lease.as_ref()?.spec.as_ref()?.holder_identity.as_ref();
        holder.filter(|holder| !holder.is_empty())
    }

    fn clone_spec(&self) -> LeaseSpec {
        self.lease
            .as_ref()
            .and_then(|lease| lease.spec.clone())
            .unwrap_or_default()
    }

    fn build_lease_path(&self) -> ResourcePath {
        ResourcePath::of::<Lease>().with_key(&self.config.lease)
    }
}
