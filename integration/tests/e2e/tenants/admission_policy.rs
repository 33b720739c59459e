//! `landfall run` installs or requires the `bind` and `escalate` policies.

use landfall_lab::*;

use super::{FLEET, deploy_spec, grant_placement, wait_until_forbidden};
use crate::{
    access::{
        build_binding, build_fleet_role, grant_hub_rules, is_allowed, wait_for_binding_ready,
        wait_until_allowed, wait_until_denied,
    },
    support::shared_fleet::Fixture,
};

const POLICY: &str = include_str!("../../../../config/policy/no-escalation.yaml");
const POLICY_BINDING_KIND: &str = "validatingadmissionpolicybinding";
const WITHHELD: &str = "False/AdmissionPolicyMissing";

#[test]
fn run_installs_the_policies_and_replaces_a_deleted_one() {
    FLEET.run_exclusive(async |Fixture { fleet, .. }| {
        let hub = &fleet.hub;
        let rules = json!([{
            "apiGroups": ["landfall.dev"],
            "resources": ["fleetrolebindings"],
            "verbs": ["create"],
        }]);
        grant_hub_rules(hub, "alice", rules).await;
        let alice = hub.with_token(hub.token("alice"));
        let role = json!({"kind": "ClusterRole", "name": "cluster-admin"});
        let binding = build_binding("alice", json!({"roleRef": role}));
        let path = "/apis/landfall.dev/v1alpha1/fleetrolebindings?dryRun=All";
        wait_until("the hub rejects the binding", async || {
            let response = alice.request("POST", path, &binding).await;
            check_that(response.text.contains("needs the verb bind"), response.text)
        })
        .await;

        hub.delete(POLICY_BINDING_KIND, "landfall-escalate").await;
        hub.wait_for_object(POLICY_BINDING_KIND, "landfall-escalate")
            .await;
    });
}

#[tokio::test]
async fn missing_policies_block_new_grants_but_not_repairs_or_revocations() {
    let fleet = Fleet::builder(&["eu"]).start().await;
    let hub = &fleet.hub;
    let eu = &fleet["eu"];
    for namespace in ["shop", "bank", "depot"] {
        eu.ensure_namespace(namespace).await;
    }
    eu.add_nodes(&["Paris"]).await;
    fleet.register_all_members().await;
    // This account may read the policies, but not install them.
    let groups = [
        "",
        "landfall.dev",
        "apiextensions.k8s.io",
        "coordination.k8s.io",
    ];
    let rules = json!([
        {"apiGroups": groups, "resources": ["*"], "verbs": ["*"]},
        {"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"]},
    ]);
    grant_hub_rules(hub, "carol", rules).await;
    let kubeconfig = hub.kubeconfig_for_user("carol");
    let mut landfall = fleet.spawn_landfall(&kubeconfig, &[]);
    landfall.wait_until_ready().await;
    hub.apply(build_fleet_role("reader", &["get"])).await;
    hub.apply(build_binding("early", json!({}))).await;
    wait_for_binding_ready(&fleet, "early", WITHHELD).await;
    assert!(!is_allowed(eu, "early", "get", "shop").await);

    hub.apply(POLICY).await;
    hub.apply(build_binding("revoked", json!({}))).await;
    grant_placement(&fleet, "depot", json!({"maxPods": 1})).await;
    for name in ["early", "revoked", "depot"] {
        wait_for_binding_ready(&fleet, name, "True").await;
    }

    // The same line can have been logged while the policies were being applied one by one.
    let log_offset = landfall.read_log().len();
    hub.delete(POLICY_BINDING_KIND, "landfall-bind").await;
    wait_until("Landfall reports the missing binding", async || {
        landfall.read_log()[log_offset..].contains("Binding landfall-bind is missing")
    })
    .await;
    hub.apply(build_binding("late", json!({}))).await;
    grant_placement(&fleet, "bank", json!({})).await;
    for name in ["late", "bank"] {
        wait_for_binding_ready(&fleet, name, WITHHELD).await;
    }
    let spec = json!({"manifests": [build_config_map("settings", "a")]});
    deploy_spec(&fleet, "bank/settings", spec).await;
    wait_until_forbidden(&fleet, "bank/settings", "tenant label").await;
    grant_placement(&fleet, "depot", json!({"maxPods": 3})).await;

    landfall.restart().await;
    eu.delete("rolebinding", "shop/landfall:default:early")
        .await;
    eu.wait_for_object("rolebinding", "shop/landfall:default:early")
        .await;
    hub.delete("fleetrolebinding", "revoked").await;
    wait_until_denied(eu, "revoked", "get", "shop").await;
    fleet.wait_for_barrier(&["eu"]).await;
    assert!(!is_allowed(eu, "late", "get", "shop").await);
    assert!(!eu.exists("configmap", "bank/settings").await);
    let spec = json!({"manifests": [build_deployment("web", 3)]});
    deploy_spec(&fleet, "depot/web", spec).await;
    wait_until_forbidden(&fleet, "depot/web", "maxPods").await;

    landfall.stop().await;
    let _landfall = fleet.spawn_landfall(&kubeconfig, &["--no-admission-policy"]);
    wait_until_allowed(eu, "late", "get", "shop").await;
    eu.wait_for_object("configmap", "bank/settings").await;
    eu.wait_for_object("deployment", "depot/web").await;
}
