//! StatefulSets whose ordinals do not start at 0.

use landfall_lab::*;

use super::{FLEET, build_gb_exclusion};

#[test]
fn partition_counts_from_first_ordinal_without_eviction_loop() {
    FLEET.run_scoped(async |scope| {
        let mut set = build_workload("StatefulSet", "web");
        set["spec"]["ordinals"] = json!({"start": 5});
        set["spec"]["updateStrategy"] =
            json!({"type": "RollingUpdate", "rollingUpdate": {"partition": 1}});
        scope.add_city_nodes("west", &["London"]).await;
        scope
            .deploy("web", json!({"manifests": [set], "selectors": [{}]}))
            .await;
        let before = scope.wait_for_pod_nodes("web", &["london"]).await;
        scope.wait_until_ready("web").await;
        scope.add_city_nodes("west", &["Paris"]).await;
        scope.wait_for_node_count(2).await;

        scope
            .patch_spec("web", json!({"exclude": build_gb_exclusion()}))
            .await;

        scope
            .wait_for_message_fragment("web", "Degraded=True/OutsideSelection", "web-5")
            .await;
        scope.wait_until_idle().await;
        assert_eq!(scope.get_pod_nodes("web").await, before);
    });
}
