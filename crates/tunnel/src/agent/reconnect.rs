//! Keeps the agent connected to the hub, using the current settings in the agent's Secret.

use std::{sync::Arc, time::Duration};

use http::StatusCode;
use k8s_openapi::api::core::v1::{Namespace, Secret};
use kube::ResourceExt;
use landfall_multicluster::{ByteStream, ListSource, ResourcePath, WatchEvent, watch_objects};
use landfall_primitives::Backoff;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use super::{
    Agent,
    credentials::read_credentials,
    format_agent_secret_name,
    session::{HubSessionError, serve_hub_connection},
};
use crate::{
    error_chain::format_error_chain,
    secret_data::{self, get_required_text, get_text},
    wire::{
        self,
        endpoint::{DialError, HubEndpoint, SettingsError},
    },
};

/// The delay after the first failure, and after reaching a standby replica.
const INITIAL_RECONNECT_DELAY: Duration = Duration::from_secs(1);
const UNREACHABLE_BACKOFF: Backoff = Backoff::new(INITIAL_RECONNECT_DELAY, Duration::from_secs(5));
const REJECTED_BACKOFF: Backoff = Backoff::new(INITIAL_RECONNECT_DELAY, Duration::from_secs(60));
/// A connection that lasts longer than this resets the backoff.
const BACKOFF_RESET_AFTER: Duration = Duration::from_secs(5);

/// The values that the join manifests put in the agent's Secret. A change to any of them restarts
/// the connection.
#[derive(PartialEq)]
struct AgentSettings {
    member: String,
    endpoint: HubEndpoint,
    join_token: String,
}

impl AgentSettings {
    fn from_secret(secret: &Secret) -> Result<Self, SettingsError> {
        Ok(Self {
            member: get_required_text(secret, secret_data::MEMBER)?.into(),
            endpoint: HubEndpoint::from_secret(secret)?,
            join_token: get_text(secret, secret_data::JOIN_TOKEN)
                .unwrap_or_default()
                .into(),
        })
    }
}

/// Why the agent is not connected to the hub.
#[derive(Debug, thiserror::Error)]
enum HubConnectionError {
    #[error("cannot read namespace kube-system")]
    ReadClusterIdentity(#[source] landfall_multicluster::Error),
    #[error(transparent)]
    Dial(#[from] DialError),
    #[error(transparent)]
    Session(#[from] HubSessionError),
}

impl Agent {
    /// Maintains one connection to the hub's leader until the future is dropped.
    pub async fn maintain_connection(self: &Arc<Self>) {
        let (sender, receiver) = watch::channel(None);
        tokio::join!(
            self.watch_secret(sender),
            self.restart_on_settings_change(receiver)
        );
    }

    /// Publishes each version of the agent's Secret to `sender`, and logs any that is unusable.
    async fn watch_secret(&self, sender: watch::Sender<Option<Secret>>) {
        let name = format_agent_secret_name(&self.fleet_id);
        let source = ListSource::new(ResourcePath::of::<Secret>().in_namespace(&self.namespace))
            .with_field_selector(format!("metadata.name={name}"));
        let key = format!("{}/{name}", self.namespace);
        let handle_event = move |event| {
            match event {
                WatchEvent::Upsert(_, secret) => drop(sender.send_replace(Some(secret))),
                WatchEvent::Delete(_) | WatchEvent::Malformed { .. } => {
                    drop(sender.send_replace(None))
                }
                WatchEvent::Synced => {}
                WatchEvent::Failed(error) => {
                    return tracing::warn!(secret = key, %error, "cannot read the agent's Secret");
                }
            }
            let cause = match sender.borrow().as_ref().map(AgentSettings::from_secret) {
                Some(Ok(_)) => return,
                Some(Err(error)) => error.to_string(),
                None => "the Secret does not exist".into(),
            };
            let remedy = "apply the manifests from `landfall join --agent`";
            tracing::error!(secret = key, %cause, remedy, "cannot use the agent's Secret");
        };
        watch_objects::<Secret>(&self.cluster, source, handle_event).await;
    }

    /// Runs the reconnect loop while the Secret has valid settings, and restarts it when they
    /// change.
    async fn restart_on_settings_change(
        self: &Arc<Self>,
        mut secret_updates: watch::Receiver<Option<Secret>>,
    ) {
        let read_settings =
            |secret: &Option<Secret>| AgentSettings::from_secret(secret.as_ref()?).ok();
        let latest_secret = secret_updates.clone();
        loop {
            let settings = read_settings(&secret_updates.borrow_and_update());
            let reconnect_loop = async {
                match &settings {
                    Some(settings) => self.run_reconnect_loop(settings, &latest_secret).await,
                    None => std::future::pending().await,
                }
            };
            tokio::select! {
                () = reconnect_loop => {}
                changed = secret_updates.wait_for(|secret| read_settings(secret) != settings) => {
                    if changed.is_err() {
                        return;
                    }
                }
            }
        }
    }

    async fn run_reconnect_loop(
        self: &Arc<Self>,
        settings: &AgentSettings,
        secret: &watch::Receiver<Option<Secret>>,
    ) {
        let hub = settings.endpoint.url.to_string();
        let mut delay = Duration::ZERO;
        let mut last_logged_cause = String::new();
        loop {
            let credentials = secret
                .borrow()
                .as_ref()
                .map(|secret| read_credentials(secret).join(" "));
            let keys = format!(
                "{} {}",
                settings.join_token,
                credentials.unwrap_or_default()
            );
            let started_at = Instant::now();
            let error = match self.dial_hub(settings, keys.trim()).await {
                Ok(stream) => {
                    tracing::info!(hub, member = settings.member, "connected");
                    last_logged_cause.clear();
                    let error = serve_hub_connection(self, stream).await;
                    if started_at.elapsed() > BACKOFF_RESET_AFTER {
                        delay = Duration::ZERO;
                    }
                    error.into()
                }
                Err(error) => error,
            };
            delay = compute_reconnect_delay(delay, &error);
            let cause = format_error_chain(&error);
            if cause != last_logged_cause {
                tracing::warn!(hub, cause, "not connected to the hub; retrying");
                last_logged_cause = cause;
            }
            sleep(delay.mul_f64(0.1 + 0.9 * fastrand::f64())).await;
        }
    }

    async fn dial_hub(
        &self,
        settings: &AgentSettings,
        keys: &str,
    ) -> Result<Box<dyn ByteStream>, HubConnectionError> {
        let read_identity = async || {
            let path = ResourcePath::of::<Namespace>().with_name("kube-system");
            self.cluster
                .get::<Namespace>(&path)
                .await
                .map(|namespace| namespace.uid().unwrap_or_default())
        };
        let identity = self
            .cluster_identity
            .get_or_try_init(read_identity)
            .await
            .map_err(HubConnectionError::ReadClusterIdentity)?;
        let headers = [
            (wire::MEMBER_HEADER, settings.member.as_str()),
            (wire::KEYS_HEADER, keys),
            (wire::IDENTITY_HEADER, identity),
        ];
        Ok(settings.endpoint.dial(wire::AGENT_PATH, &headers).await?)
    }
}

/// Returns the delay, before jitter, that follows an attempt that failed with `error`.
fn compute_reconnect_delay(previous: Duration, error: &HubConnectionError) -> Duration {
    match error {
        HubConnectionError::Dial(DialError::Rejected {
            status: StatusCode::SERVICE_UNAVAILABLE,
            ..
        }) => INITIAL_RECONNECT_DELAY,
        HubConnectionError::Dial(DialError::Rejected { .. }) => {
            REJECTED_BACKOFF.compute_next_delay(previous)
        }
        _ => UNREACHABLE_BACKOFF.compute_next_delay(previous),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compute_delays_in_seconds(error: DialError) -> [u64; 8] {
        let error = error.into();
        let mut delay = Duration::ZERO;
        std::array::from_fn(|_| {
            delay = compute_reconnect_delay(delay, &error);
            delay.as_secs()
        })
    }

    fn build_rejection(status: StatusCode) -> DialError {
        DialError::Rejected {
            status,
            reason: String::new(),
        }
    }

    #[test]
    fn delay_doubles_to_five_seconds_while_the_hub_is_unreachable() {
        assert_eq!(
            compute_delays_in_seconds(DialError::Timeout),
            [1, 2, 4, 5, 5, 5, 5, 5]
        );
    }

    #[test]
    fn delay_doubles_to_one_minute_while_the_hub_rejects_the_agent() {
        assert_eq!(
            compute_delays_in_seconds(build_rejection(StatusCode::UNAUTHORIZED)),
            [1, 2, 4, 8, 16, 32, 60, 60]
        );
    }

    #[test]
    fn delay_does_not_grow_after_reaching_a_standby() {
        assert_eq!(
            compute_delays_in_seconds(build_rejection(StatusCode::SERVICE_UNAVAILABLE)),
            [1; 8]
        );
    }
}
