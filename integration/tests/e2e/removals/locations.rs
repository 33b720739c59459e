//! A node whose location becomes invalid keeps its selections, and gains none.

use landfall_lab::*;

use super::{FLEET, annotate_member, assert_pods_unchanged};
use crate::support::{assertions::assert_contains, scope::Scope};

#[test]
fn invalid_member_latitude_evicts_no_pod() {
    FLEET.run_exclusive(async |fixture| {
        let scope = &Scope::new(&fixture.fleet).await;
        annotate_member(
            scope,
            "a",
            json!({"landfall.dev/lat": "48.86", "landfall.dev/lon": "2.35"}),
        )
        .await;
        scope.add_node("a", "first", |node| node).await;
        let spec = json!({
            "manifests": [build_workload("DaemonSet", "web")],
            "selectors": [{"continents": ["Europe"]}],
            "exclude": [{"countries": ["GB"]}],
        });
        scope.deploy("web", spec).await;
        scope.wait_until_ready("web").await;
        let pods = scope.wait_for_pod_nodes("web", &["first"]).await;

        annotate_member(scope, "a", json!({"landfall.dev/lat": "48,86"})).await;
        let condition = scope
            .wait_for_member_condition("a", "LocationValid=False/InvalidLocation")
            .await;
        assert_contains(as_str(&condition["message"]), "48,86");
        scope.add_node("a", "second", |node| node).await;
        assert_pods_unchanged(scope, &pods).await;
        fixture.landfall.restart().await;
        fixture.landfall.wait_until_leader().await;
        assert_pods_unchanged(scope, &pods).await;

        annotate_member(scope, "a", json!({"landfall.dev/lat": "48.86"})).await;
        scope.wait_for_pod_nodes("web", &["first", "second"]).await;
        scope
            .hub
            .wait_for_match("mcl", "a", |member| {
                get_condition(member, "LocationValid").is_null()
            })
            .await;
        scope.delete_deployment("web").await;
        annotate_member(
            scope,
            "a",
            json!({"landfall.dev/lat": null, "landfall.dev/lon": null}),
        )
        .await;
    });
}
