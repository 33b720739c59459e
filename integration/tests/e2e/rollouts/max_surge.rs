//! `count` reserves no resources for the surge pod of a rolling update.

use landfall_lab::*;

use super::{
    FLEET,
    app::{SECOND_IMAGE, TestApp},
};
use crate::support::{assertions::find_placement, shared_fleet::Fixture};

#[test]
fn unschedulable_surge_pod_reports_working_remedy() {
    FLEET.run(async |Fixture { fleet, .. }| {
        let app = TestApp {
            fleet,
            namespace: "surge",
            key: "surge/web".into(),
        };
        let mut web = build_deployment("web", 1);
        web["spec"]["template"]["spec"]["containers"][0]["ports"] =
            json!([{"containerPort": 80, "hostPort": 8080}]);
        let namespace = json!({
            "name": "surge",
            "labels": {"pod-security.kubernetes.io/enforce": "privileged"},
        });
        fleet
            .hub
            .apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": namespace}))
            .await;
        let spec = json!({
            "manifests": [web],
            "selectors": [{"count": 1}],
            "clusters": {"matchLabels": {"ring": "a"}},
        });
        fleet
            .hub
            .apply(build_selective_deployment(&app.key, spec))
            .await;
        fleet.wait_for_condition(&app.key, "Ready=True").await;

        app.set_image(SECOND_IMAGE).await;
        let has_message = |deployment: &Value, fragment| {
            as_str(&find_placement(deployment, "a")["message"]).contains(fragment)
        };
        let stuck = fleet
            .hub
            .wait_for_match("sd", &app.key, |deployment| {
                has_message(deployment, "free ports")
            })
            .await;
        assert!(
            has_message(&stuck, "{maxSurge: 0, maxUnavailable: 1}"),
            "{stuck}"
        );

        web["spec"]["strategy"] = json!({"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}});
        app.patch_spec(json!({"manifests": [web]})).await;
        app.wait_for_phase(3, "Complete").await;
    });
}
