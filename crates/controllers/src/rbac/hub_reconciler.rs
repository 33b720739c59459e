//! Reconciles FleetRoles and FleetRoleBindings on the hub: their finalizers and status.

use std::time::Duration;

use jiff::Timestamp;
use kube::{Resource, ResourceExt};
use landfall_api::{
    FleetRoleBinding,
    access::{FIRST_SEEN_ANNOTATION, FleetRoleBindingStatus, GrantState, PendingRevocation},
    well_known,
};
use landfall_multicluster::{
    Action, Cluster, Error, FinalizerChange, ResourcePath, build_finalizer_patch,
};
use landfall_rbac::{
    MemberObservation, ObservationState, ParsedBinding, build_binding_status,
    has_landfall_finalizer,
};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{SharedRbacState, hub_store::Lifecycle, state::RbacState};
use crate::object::{METADATA_WRITE, PartialObject, to_json};

/// How long a status write waits for slow members, so that one write covers them all.
const MEMBER_STATUS_TIMEOUT: Duration = Duration::from_secs(10);

/// Why a FleetRole or FleetRoleBinding could not be written.
#[derive(Debug, thiserror::Error)]
pub enum HubRbacError {
    #[error("cannot add the finalizer: {0}")]
    AddFinalizer(Error),
    #[error("cannot remove the finalizer: {0}")]
    RemoveFinalizer(Error),
    #[error("cannot write the status: {0}")]
    WriteStatus(Error),
}

impl HubRbacError {
    /// The delay before a retry that the hub requested.
    pub fn retry_after(&self) -> Option<Duration> {
        let (Self::AddFinalizer(error) | Self::RemoveFinalizer(error) | Self::WriteStatus(error)) =
            self;
        error.retry_after()
    }
}

/// A merge patch whose `body` has `resource_version` as its precondition.
struct HubPatch {
    path: ResourcePath,
    resource_version: String,
    body: Value,
    /// Names the step in an error.
    build_error: fn(Error) -> HubRbacError,
}

/// The reconcile function of the `fleetrole` controller.
pub async fn reconcile_role(
    state: SharedRbacState,
    hub: Cluster,
    name: String,
) -> Result<Action, HubRbacError> {
    let patch = build_role_patch(&state.lock(), &name);
    if let Some(patch) = patch
        && send_patch(&hub, &patch).await?
    {
        state
            .lock()
            .roles
            .mark_stale(&name, &patch.resource_version);
    }
    Ok(Action::AwaitChange)
}

/// The reconcile function of the `fleetrolebinding` controller.
pub async fn reconcile_binding(
    state: SharedRbacState,
    hub: Cluster,
    name: String,
) -> Result<Action, HubRbacError> {
    let patch = build_binding_patch(&mut state.lock(), &name);
    if let Some(patch) = patch
        && send_patch(&hub, &patch).await?
    {
        state
            .lock()
            .bindings
            .mark_stale(&name, &patch.resource_version);
    }
    Ok(Action::AwaitChange)
}

/// Sends `patch`. Returns whether the hub now has a newer version of the object or none, in which
/// case a watch event will enqueue the object again.
async fn send_patch(hub: &Cluster, patch: &HubPatch) -> Result<bool, HubRbacError> {
    let result = hub
        .merge_patch::<PartialObject>(&patch.path, to_json(&patch.body), METADATA_WRITE)
        .await;
    match result {
        Ok(response) => Ok(response.metadata.resource_version != patch.resource_version),
        Err(error) if error.is_conflict() || error.is_not_found() => Ok(true),
        Err(error) => Err((patch.build_error)(error)),
    }
}

/// Builds the patch that applies `change` to the finalizers of `object`, unless it is a no-op.
fn plan_finalizer_patch<K: Resource<DynamicType = ()>>(
    object: &K,
    change: FinalizerChange,
) -> Option<HubPatch> {
    let resource_version = object.resource_version().unwrap_or_default();
    Some(HubPatch {
        body: build_finalizer_patch(
            &resource_version,
            object.finalizers(),
            well_known::FINALIZER,
            change,
        )?,
        path: ResourcePath::of::<K>().with_name(object.name_any()),
        resource_version,
        build_error: match change {
            FinalizerChange::Add => HubRbacError::AddFinalizer,
            FinalizerChange::Remove => HubRbacError::RemoveFinalizer,
        },
    })
}

/// Builds the next patch for the FleetRole `name`. A deleted role keeps its finalizer until each of
/// its bindings has recorded the revocation.
fn build_role_patch(state: &RbacState, name: &str) -> Option<HubPatch> {
    let entry = state
        .roles
        .get(name)
        .filter(|entry| state.may_write() && !entry.is_stale)?;
    let has_unrecorded_binding = || {
        state
            .list_bindings_of_role(name)
            .any(|binding| !state.recorded_bindings.contains(binding))
    };
    let change = match entry.lifecycle {
        Lifecycle::Active => FinalizerChange::Add,
        Lifecycle::DeletionUnconfirmed => return None,
        Lifecycle::Deleted if has_unrecorded_binding() => return None,
        Lifecycle::Deleted if !state.hub_tombstones.is_stored(&*entry.object) => return None,
        Lifecycle::Deleted | Lifecycle::DeletedWithCrd => FinalizerChange::Remove,
    };
    plan_finalizer_patch(&*entry.object, change)
}

/// Builds the next patch for the FleetRoleBinding `name`: its finalizer or its status.
fn build_binding_patch(state: &mut RbacState, name: &str) -> Option<HubPatch> {
    let entry = state
        .bindings
        .get(name)
        .filter(|entry| state.may_write() && !entry.is_stale)?;
    let object = entry.object.clone();
    let lifecycle = entry.lifecycle;
    if lifecycle == Lifecycle::DeletedWithCrd {
        return plan_finalizer_patch(&*object, FinalizerChange::Remove);
    }
    let parsed = state.resolved_bindings.get(name)?;
    if lifecycle == Lifecycle::Active && !has_landfall_finalizer(&*object) {
        let mut patch = plan_finalizer_patch(&*object, FinalizerChange::Add)?;
        if let Some(first_seen) = parsed.build_first_seen_annotation() {
            patch.body["metadata"]["annotations"] = json!({ FIRST_SEEN_ANNOTATION: first_seen });
        }
        return Some(patch);
    }
    // Each of these conditions ends with a change of the role, which enqueues the binding again.
    let role = parsed.fleet_role_name().map(str::to_owned);
    let role_lacks_finalizer = lifecycle == Lifecycle::Active && !parsed.has_finalizers();
    let is_role_deletion_unconfirmed = role
        .as_ref()
        .is_some_and(|role| state.roles.is_deletion_unconfirmed(role));
    if role_lacks_finalizer || is_role_deletion_unconfirmed {
        return None;
    }

    let (status, are_revocations_recorded) = compute_binding_status(state, name)?;
    if lifecycle == Lifecycle::Deleted
        && are_revocations_recorded
        && state.hub_tombstones.is_stored(&*object)
    {
        return plan_finalizer_patch(&*object, FinalizerChange::Remove);
    }
    if object.status.as_ref() != Some(&status) {
        return Some(build_status_patch(&object, &status));
    }
    if are_revocations_recorded
        && let Some(role) = role
        && state.roles.get_lifecycle(&role) == Some(Lifecycle::Deleted)
    {
        state.recorded_bindings.insert(name.into());
        state.role_queue.add(role);
    }
    None
}

fn build_status_patch(object: &FleetRoleBinding, status: &FleetRoleBindingStatus) -> HubPatch {
    let resource_version = object.resource_version().unwrap_or_default();
    let mut body = json!({"metadata": {"resourceVersion": resource_version}, "status": status});
    body["status"]["clusters"] = json!(status.clusters);
    clear_omitted_fields(&mut body["status"], &json!(object.status));
    let path = ResourcePath::of::<FleetRoleBinding>()
        .with_name(object.name_any())
        .with_subresource("status");
    HubPatch {
        path,
        resource_version,
        body,
        build_error: HubRbacError::WriteStatus,
    }
}

/// Sets to null each field of `stored` that `patch` omits, which a merge patch would otherwise
/// keep.
fn clear_omitted_fields(patch: &mut Value, stored: &Value) {
    if let (Value::Object(patch), Value::Object(stored)) = (patch, stored) {
        for (name, value) in stored {
            clear_omitted_fields(patch.entry(name).or_insert(Value::Null), value);
        }
    }
}

/// Returns the status of the binding `name`, and whether MemberClusters record all its pending
/// revocations. Requests the missing records.
///
/// Returns `None` while a member's result is pending, for up to [`MEMBER_STATUS_TIMEOUT`].
fn compute_binding_status(
    state: &mut RbacState,
    name: &str,
) -> Option<(FleetRoleBindingStatus, bool)> {
    let parsed = state.resolved_bindings.get(name)?;
    let has_pending_member = state
        .list_observations(name)
        .any(|observation| is_result_pending(parsed, &observation));
    let waiting_since = state
        .waiting_since
        .get(name)
        .copied()
        .unwrap_or_else(Instant::now);
    if has_pending_member
        && let Some(remaining) = MEMBER_STATUS_TIMEOUT.checked_sub(waiting_since.elapsed())
    {
        state.waiting_since.insert(name.into(), waiting_since);
        state.binding_queue.add_after(name.into(), remaining);
        return None;
    }

    let now = Timestamp::now();
    let status = build_binding_status(parsed, &Vec::from_iter(state.list_observations(name)), now);
    let unrecorded = find_unrecorded_revocations(state, parsed, &status, now);
    // Finalizing a revoked binding takes several reconciles, which share one timeout.
    if !has_pending_member || parsed.get_revocation_cause(now).is_none() {
        state.waiting_since.remove(name);
    }
    let are_revocations_recorded = unrecorded.is_empty();
    for (member, revocation) in unrecorded {
        state.revocations.add(member, revocation);
        state.member_cluster_queue.add_urgent(member.into());
    }
    Some((status, are_revocations_recorded))
}

/// Whether the member of `observation` affects the status of `parsed` and has no current result.
fn is_result_pending(parsed: &ParsedBinding, observation: &MemberObservation) -> bool {
    let is_in_status = || {
        parsed.binding.status.as_ref().is_some_and(|status| {
            status
                .clusters
                .binary_search_by(|entry| entry.name.as_str().cmp(observation.name))
                .is_ok()
        })
    };
    observation.state == ObservationState::Pending
        && (parsed.grants_subjects_in(observation.labels)
            || observation.result.is_some()
            || is_in_status())
}

/// Lists a revocation for each member that must not have the binding, has not confirmed its
/// removal, and has no such record in a MemberCluster.
fn find_unrecorded_revocations<'a>(
    state: &RbacState,
    parsed: &ParsedBinding,
    status: &'a FleetRoleBindingStatus,
    now: Timestamp,
) -> Vec<(&'a str, PendingRevocation)> {
    let spec = &parsed.binding.spec;
    let revoking = status
        .clusters
        .iter()
        .filter(|entry| entry.state == GrantState::Revoking);
    let revocations = revoking.filter_map(|entry| {
        let member = state.members.get(&entry.name)?;
        let identity = state.get_identity(member)?;
        let is_granted = parsed.get_revocation_cause(now).is_none()
            && parsed.grants_subjects_in(&member.registration.labels);
        if is_granted || state.revocations.contains(identity, parsed.name()) {
            return None;
        }
        let subjects: Vec<_> = spec.subjects.iter().map(ToString::to_string).collect();
        let role = spec.role_ref.to_string();
        Some((
            entry.name.as_str(),
            PendingRevocation::new(identity, parsed.name(), &role, &subjects, now),
        ))
    });
    revocations.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn status_patch_clears_omitted_fields_at_any_depth() {
        let mut patch = json!({"acceptedPlacement": {"maxPods": 2}});
        let stored = json!({
            "acceptedPlacement": {"maxPods": 1, "allowPrivileged": true},
            "deselectedClusters": ["eu"],
        });
        clear_omitted_fields(&mut patch, &stored);
        let expected = json!({
            "acceptedPlacement": {"maxPods": 2, "allowPrivileged": null},
            "deselectedClusters": null,
        });
        assert_eq!(patch, expected);
    }
}
