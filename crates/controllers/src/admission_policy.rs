//! Installs the hub's `bind` and `escalate` admission policies, and tells the RBAC controllers
//! whether the hub has them.

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use landfall_api::{digest::compute_digest, well_known, yaml::read_documents};
use landfall_multicluster::{
    Action, Cluster, Controller, Error, ListSource, ResourcePath, WatchEvent, WorkQueue,
};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::{
    context::Context,
    object::{FULL_WRITE, to_json},
    rbac::RbacController,
};

const API_VERSION: &str = "admissionregistration.k8s.io/v1";
const POLICIES: &str = "validatingadmissionpolicies";
const BINDINGS: &str = "validatingadmissionpolicybindings";
/// The controller's name, and the only key in its queue.
const CONTROLLER_NAME: &str = "admission-policy";
/// No watch event reports that Landfall's account was granted a permission that it lacked.
const RECHECK_INTERVAL: Duration = Duration::from_secs(10);

/// The two policies and their bindings.
static MANIFESTS: LazyLock<Vec<Value>> = LazyLock::new(|| {
    read_documents(include_str!("../../../config/policy/no-escalation.yaml").as_bytes())
        .expect("the embedded policies are valid YAML")
});

/// Why one of [`MANIFESTS`] is not known to be in effect.
#[derive(Debug, thiserror::Error)]
enum PolicyError {
    #[error("cannot be read: {0}")]
    Read(Error),
    #[error("is missing and cannot be created: {0}")]
    Create(Error),
    #[error("does not bind its policy with the action Deny")]
    NotEnforced,
}

/// Starts the controller that runs [`reconcile_policies`] after each change of a policy object.
pub fn start_controller(context: &Arc<Context>) {
    let mut controller = Controller::new(CONTROLLER_NAME, &context.hub, WorkQueue::new());
    for plural in [POLICIES, BINDINGS] {
        let source = ListSource::new(ResourcePath::new(API_VERSION, plural)).metadata_only();
        controller = controller.with_watch(source, |_: WatchEvent<IgnoredAny>, queue| {
            queue.add(CONTROLLER_NAME);
        });
    }
    let context = context.clone();
    controller.spawn(move |_| {
        let context = context.clone();
        async move { reconcile_policies(&context.hub, &context.rbac).await }
    });
}

/// Installs the policy objects that `hub` lacks, and reports to `rbac` whether all are in effect.
///
/// # Errors
/// If a read fails with a transient error, which proves nothing, or a create does.
pub async fn reconcile_policies(hub: &Cluster, rbac: &RbacController) -> Result<Action, Error> {
    for manifest in MANIFESTS.iter() {
        match ensure_policy_object(hub, manifest).await {
            Ok(()) => {}
            Err(PolicyError::Read(error)) if error.is_transient() => return Err(error),
            Err(PolicyError::Create(error)) if error.is_transient() => {
                rbac.set_admission_policy_missing(true);
                return Err(error);
            }
            Err(error) => {
                rbac.set_admission_policy_missing(true);
                tracing::error!(
                    "new grants are withheld, because {} {} {error}; apply \
                     config/policy/no-escalation.yaml and let Landfall read it, or pass \
                     --no-admission-policy",
                    manifest["kind"].as_str().unwrap_or_default(),
                    get_name(manifest),
                );
                return Ok(Action::RequeueAfter(RECHECK_INTERVAL));
            }
        }
    }
    rbac.set_admission_policy_missing(false);
    Ok(Action::AwaitChange)
}

/// Creates `manifest` if it is missing, and updates a copy that another version of Landfall
/// installed. An object that Helm or an administrator installed is not modified.
async fn ensure_policy_object(hub: &Cluster, manifest: &Value) -> Result<(), PolicyError> {
    let is_binding = manifest["kind"] == "ValidatingAdmissionPolicyBinding";
    let plural = if is_binding { BINDINGS } else { POLICIES };
    let path = ResourcePath::new(API_VERSION, plural).with_name(get_name(manifest));
    let digest = compute_digest(&manifest["spec"]);
    let apply_manifest = async || {
        let mut labeled = manifest.clone();
        labeled["metadata"]["labels"] = json!({well_known::HASH: digest});
        hub.apply::<Value>(&path, to_json(&labeled), FULL_WRITE)
            .await
    };
    let live = match hub
        .get_opt::<Value>(&path)
        .await
        .map_err(PolicyError::Read)?
    {
        None => apply_manifest().await.map_err(PolicyError::Create)?,
        Some(live) if is_outdated(&live, &digest) => {
            apply_manifest().await.unwrap_or_else(|error| {
                tracing::warn!(%error, "cannot update admission policy {}", get_name(manifest));
                live
            })
        }
        Some(live) => live,
    };
    if is_binding && !is_enforcing(&live, manifest) {
        return Err(PolicyError::NotEnforced);
    }
    Ok(())
}

fn get_name(manifest: &Value) -> &str {
    manifest["metadata"]["name"].as_str().unwrap_or_default()
}

/// Returns whether Landfall installed `live` from a manifest whose digest is not `digest`.
fn is_outdated(live: &Value, digest: &str) -> bool {
    let installed_digest = live["metadata"]["labels"][well_known::HASH].as_str();
    installed_digest.is_some_and(|installed| installed != digest)
}

/// Returns whether the binding `live` denies the requests that the policy of `manifest` rejects.
fn is_enforcing(live: &Value, manifest: &Value) -> bool {
    let actions = live["spec"]["validationActions"].as_array();
    live["spec"]["policyName"] == manifest["spec"]["policyName"]
        && actions.is_some_and(|actions| actions.iter().any(|action| action == "Deny"))
}
