//! A reconcile that keeps failing is logged with its key, and affects no other object.

use super::*;

/// Rejects updates of the SelectiveDeployment `stuck`, which includes its finalizer patch. The
/// rule for ConfigMaps lets a test detect that the policy is enforced.
const REJECT_UPDATES_POLICY: &str = "
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: reject-stuck}
spec:
  matchConstraints:
    resourceRules:
    - {apiGroups: [landfall.dev], apiVersions: ['*'], operations: [UPDATE],
       resources: [selectivedeployments], resourceNames: [stuck]}
    - {apiGroups: [''], apiVersions: [v1], operations: [CREATE],
       resources: [configmaps], resourceNames: [stuck]}
  validations: [{expression: 'false', reason: Forbidden, message: rejected by the test}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: reject-stuck}
spec: {policyName: reject-stuck, validationActions: [Deny]}
";

/// Starts Landfall with the member `eu`, and creates the SelectiveDeployment `shop/stuck`, whose
/// finalizer patch the hub rejects.
async fn start_with_rejected_finalizer() -> (Fleet, Landfall) {
    let fleet = Fleet::builder(&["eu"]).start().await;
    fleet["eu"].add_nodes(&["Paris"]).await;
    fleet.register_all_members().await;
    let landfall = fleet.start_landfall(&[]).await;
    let hub = &fleet.hub;
    hub.ensure_namespace("shop").await;
    hub.kubectl(&["apply", "-f", "-"])
        .stdin(REJECT_UPDATES_POLICY)
        .await
        .expect_success();
    let probe_path = "/api/v1/namespaces/shop/configmaps?dryRun=All";
    let probe = build_config_map("stuck", "a");
    wait_until_eq("the admission policy is enforced", 403, async || {
        hub.request("POST", probe_path, &probe).await.status
    })
    .await;
    hub.apply(build_config_map_deployment("stuck", "a")).await;
    (fleet, landfall)
}

#[tokio::test]
async fn rejected_finalizer_patch_is_logged_with_its_key() {
    let (_fleet, landfall) = start_with_rejected_finalizer().await;
    landfall.wait_for_log("cannot add the finalizer").await;
    let log = landfall.read_log();
    let line = log
        .lines()
        .find(|line| line.contains("cannot add the finalizer"))
        .unwrap();
    for fragment in [
        "WARN",
        "reconcile failed",
        "shop/stuck",
        "rejected by the test",
    ] {
        assert_contains(line, fragment);
    }
}

#[tokio::test]
async fn rejected_finalizer_patch_does_not_block_garbage_collection() {
    let (fleet, _landfall) = start_with_rejected_finalizer().await;
    let eu = &fleet["eu"];
    let spec = json!({
        "manifests": [build_deployment("web", 1)],
        "selectors": [{"countries": ["FR"]}],
    });
    fleet
        .hub
        .apply(build_selective_deployment("shop/web", spec))
        .await;
    let is_labeled = |node: &Value| has_selection_label(&node["metadata"]["labels"]);
    let watches_deployments = |member: &Value| {
        as_array(&member["status"]["kinds"]).contains(&json!("apps/v1/Deployment"))
    };
    eu.wait_for_match("node", "paris-1", is_labeled).await;
    fleet
        .hub
        .wait_for_match("mcl", "eu", watches_deployments)
        .await;

    fleet.hub.delete("selectivedeployment", "shop/web").await;
    eu.wait_for_match("node", "paris-1", |node| !is_labeled(node))
        .await;
    fleet
        .hub
        .wait_for_match("mcl", "eu", |member| !watches_deployments(member))
        .await;
    let stuck = fleet.hub.get("selectivedeployment", "shop/stuck").await;
    assert_eq!(stuck["metadata"]["finalizers"], Value::Null);
}
