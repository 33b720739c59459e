//! Deletes one fleet's objects from a member, except namespaces and PersistentVolumeClaims.

use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::{
    core::v1::{Namespace, Node, ServiceAccount},
    rbac::v1::ClusterRole,
};
use kube::{
    Api, Client, Config, ResourceExt,
    api::{
        ApiResource, DeleteParams, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams,
    },
};
use landfall_api::{kinds, kinds::Kind, well_known};
use landfall_planner::{
    diff::{WriteOperation, release_workload},
    manifest::ObjectId,
    observed::{ObjectRole, ObservedObject, WireObject},
};
use landfall_rbac::{RBAC_GROUP, RbacObjectType};
use landfall_tunnel::format_service_account_name;
use serde_json::{Map, Value, json};

use crate::{commands::join::account, output};

const MEMBER_TIMEOUT: Duration = Duration::from_secs(15);

/// The step at which a purge failed.
#[derive(Debug, thiserror::Error)]
pub enum PurgeError {
    #[error("cannot delete the member's {0}")]
    DeleteObjects(String, #[source] kube::Error),
    #[error("cannot remove the labels from the member's nodes")]
    RemoveNodeLabels(#[source] kube::Error),
    #[error("cannot delete Landfall's ServiceAccount")]
    DeleteServiceAccount(#[source] kube::Error),
}

/// A connection to a member that is about to be purged.
pub struct MemberPurge {
    /// The UID of the member's `kube-system` namespace.
    pub identity: String,
    client: Client,
    fleet_id: String,
    /// In deletion order: workloads precede the objects that they reference.
    resources: Vec<ApiResource>,
}

impl MemberPurge {
    /// Connects and discovers `recorded_kinds`, the kinds that the MemberCluster lists. Changes
    /// nothing.
    pub async fn connect(
        mut config: Config,
        fleet_id: &str,
        recorded_kinds: &[String],
    ) -> Result<Self> {
        config.connect_timeout = Some(MEMBER_TIMEOUT);
        config.read_timeout = Some(MEMBER_TIMEOUT);
        let member = Client::try_from(config)?;
        let identity = Api::<Namespace>::all(member.clone())
            .get("kube-system")
            .await?
            .uid()
            .unwrap_or_default();
        let builtin = kinds::BUILTIN_KINDS
            .iter()
            .map(|kind| build_api_resource(kind.group, kind.version, kind.name, kind.plural));
        let mut kinds: Vec<_> = builtin.collect();
        let recorded_kinds = recorded_kinds
            .iter()
            .filter_map(|text| text.rsplit_once('/'))
            .map(|(api, kind)| Kind::from_api_version(api, kind));
        for kind in recorded_kinds.filter(|kind| kind.as_builtin().is_none()) {
            kinds.extend(account::discover_resource(&member, &kind).await?);
        }
        kinds.reverse();
        Ok(Self {
            identity,
            client: member,
            fleet_id: fleet_id.into(),
            resources: kinds,
        })
    }

    /// Returns the number of deleted objects. Deletes RBAC objects first, and the ServiceAccount
    /// that performs the purge last.
    pub async fn purge_member(&self) -> Result<usize, PurgeError> {
        let mut removed_count = 0;
        for (object_type, is_namespaced) in RbacObjectType::KINDS {
            let (kind, plural) = object_type.kind_and_plural(is_namespaced);
            match self
                .purge_resource(
                    &build_api_resource(RBAC_GROUP, "v1", kind, plural),
                    well_known::ACCESS_FLEET,
                )
                .await
            {
                Err(kube::Error::Api(status)) if status.is_forbidden() => {
                    output::print_diagnostic(format_args!(
                        "note: Landfall is not authorized to manage {plural} in the member, so \
                         none were deleted"
                    ));
                }
                result => {
                    removed_count +=
                        result.map_err(|error| PurgeError::DeleteObjects(plural.into(), error))?
                }
            }
        }
        for kind in &self.resources {
            removed_count += self
                .purge_resource(kind, well_known::FLEET)
                .await
                .map_err(|error| PurgeError::DeleteObjects(kind.plural.clone(), error))?;
        }
        self.remove_node_labels()
            .await
            .map_err(PurgeError::RemoveNodeLabels)?;
        self.delete_service_account()
            .await
            .map_err(PurgeError::DeleteServiceAccount)?;
        Ok(removed_count)
    }

    async fn purge_resource(&self, resource: &ApiResource, label: &str) -> kube::Result<usize> {
        let list_params = ListParams::default().labels(&format!("{label}={}", self.fleet_id));
        let mut removed_count = 0;
        for object in Api::<DynamicObject>::all_with(self.client.clone(), resource)
            .list(&list_params)
            .await?
        {
            let api: Api<DynamicObject> = match object.namespace() {
                Some(namespace) => Api::namespaced_with(self.client.clone(), &namespace, resource),
                None => Api::all_with(self.client.clone(), resource),
            };
            let name = object.name_any();
            let kind = Kind::new(&resource.group, &resource.kind);
            let observed = parse_observed(&kind, &object).map_err(kube::Error::SerdeError)?;
            if label == well_known::FLEET && observed.verified_labels().is_none() {
                output::print_diagnostic(format_args!(
                    "note: {}/{name} is kept: it has the fleet's label, but Landfall did not \
                     write it",
                    kind.name
                ));
                continue;
            }
            match build_release_patch(
                ObjectId {
                    kind,
                    name: name.as_str().into(),
                },
                &observed,
            ) {
                Some(patch) => drop(ignore_not_found(
                    api.patch(&name, &PatchParams::default(), &Patch::Merge(patch))
                        .await,
                )?),
                None => {
                    removed_count += usize::from(ignore_not_found(
                        api.delete(&name, &DeleteParams::background()).await,
                    )?)
                }
            }
        }
        Ok(removed_count)
    }

    async fn remove_node_labels(&self) -> kube::Result<()> {
        let nodes = Api::<Node>::all(self.client.clone());
        for node in nodes.list_metadata(&ListParams::default()).await? {
            let owned_labels = node.labels().iter().filter(|(key, id)| {
                key.starts_with(well_known::SELECT_PREFIX) && **id == self.fleet_id
            });
            let labels: Map<_, _> = owned_labels
                .map(|(key, _)| (key.clone(), Value::Null))
                .collect();
            if !labels.is_empty() {
                let patch = Patch::Merge(json!({"metadata": {"labels": labels}}));
                ignore_not_found(
                    nodes
                        .patch_metadata(&node.name_any(), &PatchParams::default(), &patch)
                        .await,
                )?;
            }
        }
        Ok(())
    }

    /// Deletes the ClusterRole, which owns the ServiceAccount and its binding. Without permissions
    /// on RBAC, deletes only the ServiceAccount.
    async fn delete_service_account(&self) -> kube::Result<()> {
        let name = format_service_account_name(&self.fleet_id);
        let params = DeleteParams::background();
        match ignore_not_found(
            Api::<ClusterRole>::all(self.client.clone())
                .delete(&name, &params)
                .await,
        ) {
            Err(kube::Error::Api(status)) if status.is_forbidden() => {
                let accounts = Api::<ServiceAccount>::namespaced(
                    self.client.clone(),
                    account::ACCOUNT_NAMESPACE,
                );
                if ignore_not_found(accounts.delete(&name, &params).await)? {
                    output::print_diagnostic(format_args!(
                        "note: finish with `kubectl delete clusterrole {name}` in the member"
                    ));
                }
                Ok(())
            }
            deleted => deleted.map(drop),
        }
    }
}

fn parse_observed(kind: &Kind, object: &DynamicObject) -> serde_json::Result<ObservedObject> {
    Ok(serde_json::from_str::<WireObject>(&serde_json::to_string(object)?)?.into_observed(kind))
}

/// Builds the patch that releases `observed`, if Landfall must not delete it: an existing workload,
/// a PersistentVolumeClaim, or an object with the keep policy.
fn build_release_patch(id: ObjectId, observed: &ObservedObject) -> Option<Value> {
    let labels = observed.owner_labels.as_ref()?;
    if labels.role == ObjectRole::Existing
        && let WriteOperation::Release { patch, .. } = release_workload(&id, observed)
    {
        return Some(patch);
    }
    (labels.has_keep_policy || id.kind.is_builtin_named("PersistentVolumeClaim"))
        .then(|| json!({"metadata": {"labels": {well_known::FLEET: null}}}))
}

fn build_api_resource(group: &str, version: &str, kind: &str, plural: &str) -> ApiResource {
    ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, kind), plural)
}

/// Returns whether the object existed, treating NotFound as success.
fn ignore_not_found<T>(result: kube::Result<T>) -> kube::Result<bool> {
    match result {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(false),
        result => result.map(|_| true),
    }
}
