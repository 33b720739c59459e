//! `spec.existing`: workloads that another tool created in the members.

use landfall_lab::*;

use super::FLEET;
use crate::support::scope::pod_spec_mut;

const WEB: (&str, &str) = ("deployment", "web");
const NODE_SELECTOR: &str = "/spec/template/spec/nodeSelector";

fn build_existing_spec(country: &str) -> Value {
    json!({
        "existing": [{"kind": "Deployment", "name": "web"}],
        "selectors": [{"countries": [country]}],
    })
}

#[test]
fn node_selector_is_injected_repaired_and_removed() {
    FLEET.run_scoped(async |scope| {
        scope
            .add_city_nodes("west", &["Paris", "Lyon", "Berlin"])
            .await;
        scope.add_city_nodes("east", &["Lille"]).await;
        scope.wait_for_node_count(4).await;
        let original = scope
            .apply_to_member("west", build_deployment("web", 1))
            .await;
        let set_own_selector = async |selector: Value| {
            scope["west"]
                .patch(
                    "deployment",
                    &scope.object_key("web"),
                    json!([{"op": "add", "path": NODE_SELECTOR, "value": selector}]),
                )
                .await
        };
        let own_selector = json!({"kubernetes.io/os": "linux"});
        set_own_selector(own_selector.clone()).await;

        let mut spec = build_existing_spec("FR");
        spec["replicas"] = "PerNode".into();
        scope.deploy("claim", spec).await;
        scope.wait_for_field("west", WEB, "/spec/replicas", 2).await;
        scope.wait_for_pod_nodes("web", &["lyon", "paris"]).await;
        let injected_selector =
            pod_spec_mut(&mut scope.get_object("west", "deployment", "web").await)["nodeSelector"]
                .take();
        assert_eq!(
            (
                injected_selector.as_object().unwrap().len(),
                &injected_selector["kubernetes.io/os"]
            ),
            (2, &json!("linux"))
        );

        set_own_selector(own_selector.clone()).await;
        scope
            .wait_for_field("west", WEB, NODE_SELECTOR, injected_selector)
            .await;

        scope.delete_deployment("claim").await;
        let released = scope.get_object("west", "deployment", "web").await;
        assert_eq!(released.pointer(NODE_SELECTOR), Some(&own_selector));
        assert_eq!(released["metadata"]["uid"], original["metadata"]["uid"]);
        assert_eq!(
            released["metadata"]["labels"],
            original["metadata"]["labels"]
        );
        assert_eq!(
            scope.get_object("east", "deployment", "web").await,
            Value::Null
        );
    });
}

#[test]
fn second_claim_takes_over_when_first_is_deleted() {
    FLEET.run_scoped(async |scope| {
        scope.add_city_nodes("west", &["Paris", "Berlin"]).await;
        scope
            .apply_to_member("west", build_deployment("web", 1))
            .await;
        scope.deploy("first", build_existing_spec("FR")).await;
        scope.wait_until_ready("first").await;
        let pods = scope.wait_for_pod_nodes("web", &["paris"]).await;

        scope.deploy("second", build_existing_spec("DE")).await;
        scope
            .wait_for_message_fragment("second", "Degraded=True/Conflict", "first")
            .await;
        scope.wait_until_idle().await;
        assert_eq!(scope.get_pod_nodes("web").await, pods);

        scope.delete_deployment("first").await;
        scope.wait_until_ready("second").await;
        scope.wait_for_pod_nodes("web", &["berlin"]).await;
        let selector =
            pod_spec_mut(&mut scope.get_object("west", "deployment", "web").await)["nodeSelector"]
                .take();
        assert_eq!(selector.as_object().unwrap().len(), 1, "{selector}");
    });
}

#[test]
fn node_selector_of_other_field_manager_is_a_conflict() {
    FLEET.run_scoped(async |scope| {
        scope.add_city_nodes("west", &["Paris"]).await;
        let mut web = build_deployment("web", 1);
        pod_spec_mut(&mut web)["nodeSelector"] = json!({"kubernetes.io/os": "linux"});
        let applied = scope.apply_to_member("west", web).await;

        scope.deploy("claim", build_existing_spec("FR")).await;
        scope
            .wait_for_message_fragment("claim", "Degraded=True/Conflict", "nodeSelector")
            .await;
        scope.wait_until_idle().await;
        assert_eq!(
            scope.get_object("west", "deployment", "web").await["spec"],
            applied["spec"]
        );
    });
}
