//! Revokes expired grants while the hub is disconnected.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use landfall_api::well_known;
use landfall_multicluster::{
    Action, BoxError, Cluster, ListSource, ObjectController, ObjectKey, ResourcePath,
};
use landfall_rbac::{FleetId, RBAC_GROUP, RawRbacObject, RbacObjectType};
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::time::sleep;

use super::{Agent, credentials::AGENT_WRITE_OPTIONS};

/// Timers use the monotonic clock, but expiry times use the wall clock, which can jump.
const EXPIRY_RECHECK_INTERVAL: Duration = Duration::from_secs(60);

/// The step at which revoking an expired binding failed.
#[derive(Debug, thiserror::Error)]
enum RevokeError {
    #[error("cannot delete the expired binding: {0}")]
    Delete(landfall_multicluster::Error),
    #[error("cannot clear the subjects of the expired binding: {0}")]
    ClearSubjects(landfall_multicluster::Error),
}

impl Agent {
    /// Deletes each of the fleet's bindings when it expires, until the future is dropped.
    ///
    /// Revocation pauses while the hub has a stream open. Otherwise, under clock skew, one end
    /// would delete the bindings that the other recreates.
    pub async fn revoke_expired_grants(&self) {
        let mut stream_count = self.open_stream_count.subscribe();
        while stream_count.wait_for(|&count| count == 0).await.is_ok() {
            tokio::select! {
                () = self.run_expiry_controller(true) => {}
                () = self.run_expiry_controller(false) => {}
                _ = stream_count.wait_for(|&count| count > 0) => {}
            }
        }
    }

    async fn run_expiry_controller(&self, namespaced: bool) {
        let fleet = FleetId(self.fleet_id.clone());
        let path = build_bindings_path(namespaced);
        let source = ListSource::new(path).with_label_selector(format!(
            "{}={}",
            well_known::ACCESS_FLEET,
            fleet.0
        ));
        // A 403 is expected if the member joined with --no-access, so it is not logged.
        while self
            .cluster
            .list::<IgnoredAny>(&source)
            .await
            .is_err_and(|error| error.code() == Some(403))
        {
            sleep(EXPIRY_RECHECK_INTERVAL).await;
        }
        let reconcile =
            move |cluster, key, binding| revoke_if_expired(fleet.clone(), cluster, key, binding);
        let _controller =
            ObjectController::from_reconciler(source, reconcile, |_, _| async { Ok(()) })
                .with_name("grant-expiry")
                .run_in(&self.cluster);
        std::future::pending().await
    }
}

fn build_bindings_path(namespaced: bool) -> ResourcePath {
    ResourcePath::new(
        format!("{RBAC_GROUP}/v1"),
        RbacObjectType::Binding.kind_and_plural(namespaced).1,
    )
}

async fn revoke_if_expired(
    fleet: FleetId,
    cluster: Cluster,
    key: ObjectKey,
    binding: Arc<RawRbacObject>,
) -> Result<Action, BoxError> {
    let Some((_, object)) =
        fleet.parse_object(RbacObjectType::Binding, Arc::unwrap_or_clone(binding))
    else {
        return Ok(Action::AwaitChange);
    };
    let Some(expires) = object.content.expires_at else {
        return Ok(Action::AwaitChange);
    };
    if let Ok(remaining) = Duration::try_from(expires.duration_since(Timestamp::now())) {
        return Ok(Action::RequeueAfter(remaining.min(EXPIRY_RECHECK_INTERVAL)));
    }
    let path = build_bindings_path(!key.namespace.is_empty()).with_key(&key);
    if !object.is_terminating {
        cluster
            .delete(&path, Some(&object.uid))
            .await
            .map_err(RevokeError::Delete)?;
        tracing::info!(binding = %key, "removed an expired grant");
    } else if !object.content.subjects.is_empty() {
        // A binding that a finalizer blocks from deletion still grants access, so clear its
        // subjects.
        let patch = json!({"metadata": {"uid": object.uid}, "subjects": []}).to_string();
        cluster
            .merge_patch::<IgnoredAny>(&path, patch, AGENT_WRITE_OPTIONS)
            .await
            .map_err(RevokeError::ClearSubjects)?;
    }
    Ok(Action::AwaitChange)
}
