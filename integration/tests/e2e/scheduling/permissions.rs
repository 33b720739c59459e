//! A counted selection skips the members in which the tenant lacks a permission.

use landfall_lab::*;

use super::FLEET;
use crate::access::{build_binding, build_fleet_role};

#[test]
fn count_skips_nearer_member_without_allow_privileged() {
    FLEET.run_scoped(async |scope| {
        let tenant = &scope.namespace;
        scope.add_city_nodes("west", &["Paris"]).await;
        scope.add_city_nodes("east", &["Berlin"]).await;
        scope.wait_for_node_count(2).await;
        let mut role = build_fleet_role(tenant, &["get"]);
        role["spec"]["placement"] = json!({"allowPrivileged": true});
        scope.hub.apply(role).await;
        let changes = json!({
            "roleRef": {"kind": "FleetRole", "name": tenant},
            "clusters": {"matchLabels": {"landfall.dev/cluster": "east"}},
            "tenants": [tenant],
            "subjects": null,
            "namespaces": null,
        });
        scope.hub.apply(build_binding(tenant, changes)).await;

        let service = json!({
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": {"name": "direct"},
            "spec": {"ports": [{"port": 80}], "externalIPs": ["192.0.2.1"]},
        });
        let template = json!({"spec": {"priorityClassName": "system-node-critical"}});
        let overrides = json!([{"mergePatch": {"spec": {"template": template}}}]);
        for (name, mut spec) in [
            (
                "direct",
                json!({"manifests": [build_deployment("direct", 1), service]}),
            ),
            (
                "patched",
                json!({"manifests": [build_deployment("patched", 1)], "overrides": overrides}),
            ),
        ] {
            spec["selectors"] = json!([{"near": {"lat": 48.86, "lon": 2.35}, "count": 1}]);
            scope.deploy(name, spec).await;
            scope.wait_for_pod_nodes(name, &["berlin"]).await;
        }
    });
}
