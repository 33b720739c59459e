//! The RBAC controller of one member. It computes the diff of a binding, executes the writes, and
//! repeats until the diff is empty.

use std::{cmp::Reverse, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use jiff::Timestamp;
use landfall_multicluster::{Action, Controller, Error, WorkQueue};
use landfall_rbac::{
    BindingDiffInput, BindingReconcileResult, BindingState, CachedRbacObject, FleetId,
    RawRbacObject, RbacObjectKey, RbacObjectType, RbacOperation, RbacWriteFailure,
    RevocationTombstones, compute_binding_diff,
};
use serde::de::IgnoredAny;
use tokio::{sync::Mutex, time::timeout};

use super::{
    member_handle::MemberRbacHandle,
    member_state::MemberRbacKey,
    member_watches::build_collection_path,
    state::{BackgroundTask, RbacState, compute_timer_delay},
};
use crate::object::{FULL_WRITE, METADATA_WRITE};

const MAX_CONCURRENT_RECONCILES: usize = 8;
const MAX_CONCURRENT_WRITES: usize = 8;
/// The longest valid sequence of diffs, plus retries after one or two conflicts. More passes mean
/// that another controller reverts the writes.
const MAX_PASSES: usize = 8;

/// How long the deletion of a grant waits for the write of its tombstone.
const TOMBSTONE_TIMEOUT: Duration = Duration::from_secs(1);

type KeyedOperation = (RbacObjectKey, RbacOperation);

/// Why a member's RBAC objects could not be reconciled.
#[derive(Debug, thiserror::Error)]
enum MemberRbacError {
    #[error("{0} exists and is not Landfall's; delete or rename it")]
    ForeignObject(String),
    #[error("another controller in the member keeps changing the objects that Landfall writes")]
    NotConverged,
    #[error("cannot write {0}: {1}")]
    Write(String, Error),
    #[error("cannot read {0}: {1}")]
    Read(String, Error),
    #[error("cannot write the revocation tombstones: {0}")]
    SaveTombstones(Error),
}

impl MemberRbacError {
    /// The delay before a retry that the member requested.
    fn retry_after(&self) -> Option<Duration> {
        match self {
            Self::ForeignObject(_) | Self::NotConverged => None,
            Self::Write(_, error) | Self::Read(_, error) | Self::SaveTombstones(error) => {
                error.retry_after()
            }
        }
    }

    /// Returns the failure to report in the binding's status. A connection error or throttling has
    /// none, because the status reports those through the member's observation state.
    fn to_write_failure(&self) -> Option<RbacWriteFailure> {
        match self {
            Self::ForeignObject(_) | Self::NotConverged => Some(RbacWriteFailure {
                reason: "Conflict",
                message: self.to_string(),
            }),
            Self::Write(_, error) | Self::Read(_, error) | Self::SaveTombstones(error) => error
                .code()
                .is_some_and(|code| code != 429)
                .then(|| RbacWriteFailure {
                    reason: "Refused",
                    message: error.to_string(),
                }),
        }
    }
}

struct MemberRbacReconciler {
    handle: MemberRbacHandle,
    fleet_id: FleetId,
    /// Serializes writes to roles, which bindings share.
    role_lock: Mutex<()>,
    /// Serializes writes to the tombstones, so that an older list never replaces a newer one.
    tombstone_lock: Mutex<()>,
}

/// Starts the `member-rbac` controller for the keys in `queue`.
pub fn start_controller(handle: MemberRbacHandle, queue: WorkQueue<MemberRbacKey>) {
    let fleet_id = handle.state.lock().fleet_id.clone();
    let controller = Controller::new("member-rbac", &handle.cluster, queue);
    let reconciler = Arc::new(MemberRbacReconciler {
        handle,
        fleet_id,
        role_lock: Mutex::new(()),
        tombstone_lock: Mutex::new(()),
    });
    controller
        .with_concurrency(MAX_CONCURRENT_RECONCILES)
        .spawn_with_retry_after(MemberRbacError::retry_after, move |key| {
            reconciler.clone().reconcile(key)
        });
}

impl MemberRbacReconciler {
    async fn reconcile(self: Arc<Self>, key: MemberRbacKey) -> Result<Action, MemberRbacError> {
        match key {
            MemberRbacKey::Binding(name) => self.reconcile_binding(&name).await?,
            MemberRbacKey::UnboundRoles => self.delete_unbound_roles().await?,
            MemberRbacKey::Tombstones => {
                let _guard = self.tombstone_lock.lock().await;
                self.save_tombstones()
                    .await
                    .map_err(MemberRbacError::SaveTombstones)?
            }
        }
        Ok(Action::AwaitChange)
    }

    async fn reconcile_binding(&self, name: &str) -> Result<(), MemberRbacError> {
        let mut error = MemberRbacError::NotConverged;
        let mut role_guard = None;
        let mut tombstone_error = None;
        for _ in 0..MAX_PASSES {
            let mut operations = self.diff_binding(name, None);
            let writes_role = operations
                .iter()
                .any(|(key, _)| key.object_type == RbacObjectType::Role);
            if writes_role && role_guard.is_none() {
                role_guard = Some(self.role_lock.lock().await);
                operations = self.diff_binding(name, None);
            }
            if tombstone_error.is_none() && self.has_unsaved_revocation(name) {
                let save = self.save_revocation(name);
                if operations.is_empty() {
                    save.await?;
                    continue;
                }
                // The tombstone is written first, but never blocks the revocation. After a timeout,
                // the next pass writes it again; after an error, the next reconcile does.
                tombstone_error = timeout(TOMBSTONE_TIMEOUT, save)
                    .await
                    .ok()
                    .and_then(Result::err);
            }
            if operations.is_empty() {
                return tombstone_error.map_or(Ok(()), Err);
            }
            if let Err(write_error) = self.execute_operations(operations).await {
                error = write_error;
                break;
            }
        }
        if let Some(failure) = error.to_write_failure() {
            self.diff_binding(name, Some(failure));
        }
        Err(error)
    }

    /// Returns the next writes for the binding `name`. If there are none, this process is a
    /// standby, or `write_failure` is set, records the result instead.
    fn diff_binding(
        &self,
        name: &str,
        write_failure: Option<RbacWriteFailure>,
    ) -> Vec<KeyedOperation> {
        let state = &mut *self.handle.state.lock();
        let is_ready = self
            .handle
            .get_member(state)
            .is_some_and(|member| member.is_ready());
        if !state.is_synced() || !is_ready {
            return Vec::new();
        }
        let may_write = state.may_write();
        let member_name = self.handle.cluster.name();
        let Some(member) = state.members.get_mut(member_name) else {
            return Vec::new();
        };
        let parsed = state.resolved_bindings.get(name);
        let has_initial_secret = state
            .initial_secret_uids
            .get(member_name)
            .is_some_and(|uid| *uid == member.registration.secret_uid);
        let was_selected = member
            .results
            .get(name)
            .is_some_and(|result| result.state != BindingState::HubBehind)
            || member.deselected.contains(name)
            || parsed.is_some_and(|parsed| {
                parsed.grants_subjects_in(&member.registration.labels)
                    || parsed.was_revoked_in(member_name)
                    || (has_initial_secret && parsed.status_lists_member(member_name))
            });
        let now = Timestamp::now();
        let diff = compute_binding_diff(&BindingDiffInput {
            name,
            binding: parsed,
            has_pending_revocation: state
                .revocations
                .contains(self.handle.cluster.identity(), name),
            hub_tombstones: state.hub_tombstones.all(),
            was_selected,
            member_labels: &member.registration.labels,
            cache: &member.cache,
            now,
        });
        if let Some(requeue_at) = diff.requeue_at {
            member.queue.add_after(
                MemberRbacKey::Binding(name.into()),
                compute_timer_delay(requeue_at, now),
            );
        }
        let has_writes = !diff.operations.is_empty() || member.unsaved_revocations.contains(name);
        if may_write && write_failure.is_none() && has_writes {
            for (uid, generation) in diff.new_tombstones {
                // `landfall access revoke` on an orphan deletes no hub object.
                if parsed.is_none() {
                    state
                        .hub_tombstones
                        .record_deletion(uid.clone(), generation);
                    state.background_queue.add(BackgroundTask::SaveTombstones);
                }
                member.cache.tombstones.record_revocation(uid, generation);
                member.unsaved_revocations.insert(name.into());
            }
            // While writes are in flight, neither the previous result nor its absence is reliable.
            member.dirty_bindings.insert(name.into());
            return diff.operations;
        }
        let result = BindingReconcileResult {
            state: diff.state,
            is_live: diff.is_live,
            write_failure: write_failure.filter(|_| !diff.operations.is_empty()),
        };
        self.record_result(state, name, result);
        Vec::new()
    }

    /// Stores the `result` of the binding `name`, and enqueues the statuses that depend on it.
    fn record_result(&self, state: &mut RbacState, name: &str, result: BindingReconcileResult) {
        let Some(member) = state.members.get_mut(self.handle.cluster.name()) else {
            return;
        };
        let result = Some(result).filter(|result| result.state != BindingState::Absent);
        let is_changed = member.results.get(name) != result.as_ref();
        match result {
            Some(result) => member.results.insert(name.into(), result),
            None => member.results.remove(name),
        };
        let was_dirty = member.dirty_bindings.remove(name);
        if !was_dirty && !is_changed {
            return;
        }
        state.binding_queue.add(name.into());
        for member_cluster in state
            .revocations
            .list_member_clusters(self.handle.cluster.identity(), name)
        {
            state
                .member_cluster_queue
                .add(member_cluster.as_str().into());
        }
        if member.may_have_unbound_roles && member.dirty_bindings.is_empty() {
            member.queue.add(MemberRbacKey::UnboundRoles);
        }
        state.changes.send_replace(());
    }

    /// Attempts all `operations`, so that one rejection does not block a revocation among them.
    /// Returns the first of the errors with the longest `Retry-After`.
    async fn execute_operations(
        &self,
        operations: Vec<KeyedOperation>,
    ) -> Result<(), MemberRbacError> {
        let writes = operations
            .into_iter()
            .map(|(key, operation)| self.execute_operation(key, operation));
        let results: Vec<_> = stream::iter(writes)
            .buffered(MAX_CONCURRENT_WRITES)
            .collect()
            .await;
        let errors = results.into_iter().filter_map(Result::err);
        errors
            .min_by_key(|error| Reverse(error.retry_after()))
            .map_or(Ok(()), Err)
    }

    /// Sends one write and caches its response, unless the watch delivered the object meanwhile.
    async fn execute_operation(
        &self,
        key: RbacObjectKey,
        operation: RbacOperation,
    ) -> Result<(), MemberRbacError> {
        let token = self
            .handle
            .with_member(|member| member.writes.begin_request(key.clone()));
        let result = self.send_operation(&key, &operation).await;
        self.handle.with_member(|member| {
            let is_latest = token.is_some_and(|token| member.writes.finish_request(&key, token));
            if is_latest && let Ok(object) = &result {
                member.store_object(key, object.clone());
            }
        });
        result.map(drop)
    }

    /// Sends `operation`, and returns the managed object that the member has at `key` afterwards.
    async fn send_operation(
        &self,
        key: &RbacObjectKey,
        operation: &RbacOperation,
    ) -> Result<Option<CachedRbacObject>, MemberRbacError> {
        let cluster = &self.handle.cluster;
        let name = self.fleet_id.build_object_name(&key.owner);
        let collection = build_collection_path(key.object_type, key.namespace.is_some())
            .in_namespace(key.namespace.as_deref().unwrap_or(""));
        let path = collection.clone().with_name(&name);
        let render_body = |content, version| {
            self.fleet_id
                .render_object(key, content, version)
                .to_string()
        };
        let describe_object = || match &key.namespace {
            Some(namespace) => format!("{} {namespace}/{name}", key.kind_and_plural().0),
            None => format!("{} {name}", key.kind_and_plural().0),
        };
        let is_create = matches!(operation, RbacOperation::Create(_));
        let response = match operation {
            // The binding may have expired while this write waited for a free slot.
            RbacOperation::Create(content)
                if content
                    .expires_at
                    .is_some_and(|expires_at| expires_at <= Timestamp::now()) =>
            {
                Ok(None)
            }
            RbacOperation::Create(content) => cluster
                .create(&collection, render_body(content, None), FULL_WRITE)
                .await
                .map(Some),
            RbacOperation::Update {
                content,
                resource_version,
            } => cluster
                .merge_patch(
                    &path,
                    render_body(content, Some(resource_version)),
                    FULL_WRITE,
                )
                .await
                .map(Some),
            RbacOperation::Delete { uid } => cluster.delete(&path, Some(uid)).await.map(|_| None),
        };
        let is_stale_cache_error =
            |error: &Error| error.is_conflict() || (error.is_not_found() && !is_create);
        let live: Option<RawRbacObject> = match response {
            Ok(Some(object)) => Some(object),
            Err(error) if !is_stale_cache_error(&error) => {
                return Err(MemberRbacError::Write(describe_object(), error));
            }
            // A deletion is confirmed by a read too, since a finalizer may keep the object.
            _ => cluster
                .get_opt(&path)
                .await
                .map_err(|error| MemberRbacError::Read(describe_object(), error))?,
        };
        let Some(live) = live else {
            return Ok(None);
        };
        match self.fleet_id.parse_object(key.object_type, live) {
            None if is_create => Err(MemberRbacError::ForeignObject(describe_object())),
            parsed => Ok(parsed.map(|(_, object)| object)),
        }
    }

    async fn delete_unbound_roles(&self) -> Result<(), MemberRbacError> {
        let _role_guard = self.role_lock.lock().await;
        self.execute_operations(self.plan_unbound_role_deletions())
            .await
    }

    /// Lists the deletions of roles that no binding references. A role is created before its
    /// binding, so no role is deleted while a binding is dirty, nor one whose binding is retried.
    fn plan_unbound_role_deletions(&self) -> Vec<KeyedOperation> {
        let state = &mut *self.handle.state.lock();
        let may_write = state.may_write();
        let member = state.members.get_mut(self.handle.cluster.name());
        let Some(member) = member
            .filter(|member| may_write && member.is_ready() && member.dirty_bindings.is_empty())
        else {
            return Vec::new();
        };
        let retried_bindings = member
            .results
            .iter()
            .filter(|(_, result)| result.state == BindingState::Granting);
        let required_roles: Vec<_> = retried_bindings
            .filter_map(|(name, _)| state.resolved_bindings.get(name)?.fleet_role_name())
            .collect();
        member.may_have_unbound_roles = !required_roles.is_empty();
        let unbound_roles = member
            .cache
            .list_unbound_roles()
            .filter(|(key, _)| !required_roles.contains(&key.owner.as_str()));
        unbound_roles
            .map(|(key, role)| {
                (
                    key.clone(),
                    RbacOperation::Delete {
                        uid: role.uid.clone(),
                    },
                )
            })
            .collect()
    }

    fn has_unsaved_revocation(&self, name: &str) -> bool {
        self.handle
            .with_member(|member| member.unsaved_revocations.contains(name))
            == Some(true)
    }

    /// Writes the tombstones, unless a concurrent write has included those of the binding `name`.
    /// If the member rejects the write, it is retried without holding up the binding's status.
    async fn save_revocation(&self, name: &str) -> Result<(), MemberRbacError> {
        let _guard = self.tombstone_lock.lock().await;
        let Some(included) = self
            .handle
            .with_member(|member| member.unsaved_revocations.clone())
            .filter(|names| names.contains(name))
        else {
            return Ok(());
        };
        let is_rejected = match self.save_tombstones().await {
            Err(error) if error.is_transient() => {
                return Err(MemberRbacError::SaveTombstones(error));
            }
            result => result.is_err(),
        };
        self.handle.with_member(|member| {
            member
                .unsaved_revocations
                .retain(|name| !included.contains(name));
            if is_rejected {
                member.queue.add(MemberRbacKey::Tombstones);
            }
        });
        Ok(())
    }

    async fn save_tombstones(&self) -> Result<(), Error> {
        let cluster_role = self
            .handle
            .with_member(|member| member.cache.tombstones.render_cluster_role(&self.fleet_id));
        let Some(cluster_role) = cluster_role else {
            return Ok(());
        };
        let path = build_collection_path(RbacObjectType::Role, false)
            .with_name(RevocationTombstones::build_object_name(&self.fleet_id));
        let result = self
            .handle
            .cluster
            .apply::<IgnoredAny>(&path, cluster_role.to_string(), METADATA_WRITE)
            .await;
        result.map(drop)
    }
}
