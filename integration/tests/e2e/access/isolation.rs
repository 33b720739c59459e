//! A tenant can access nothing outside its own namespace, through kubectl or over HTTP.

use landfall_lab::*;

use super::{
    build_binding, build_fleet_role, placement::wait_until_forbidden, wait_for_binding_ready,
};

const TENANT_RBAC: &str = "
{apiVersion: rbac.authorization.k8s.io/v1, kind: Role,
 metadata: {name: tenant, namespace: NAMESPACE},
 rules: [{apiGroups: [landfall.dev], resources: ['*'], verbs: ['*']}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding,
 metadata: {name: tenant, namespace: NAMESPACE},
 roleRef: {kind: Role, name: tenant}, subjects: [{kind: User, name: tenant}]}
";
/// A marker in the name or data of every object that the tenant must not see.
const PRIVATE: &str = "confidential";

/// Returns each SelectiveDeployment that must be `Forbidden`, with a fragment of the expected
/// message.
fn build_forbidden_requests() -> Vec<(Value, &'static str)> {
    let object =
        |version, kind| json!({"apiVersion": version, "kind": kind, "metadata": {"name": "x"}});
    let mut elsewhere = build_config_map("x", "1");
    elsewhere["metadata"]["namespace"] = json!("bank");
    let patched = |patch: Value| {
        json!({
            "manifests": [build_config_map("x", "1")],
            "overrides": [{"target": {"kind": "ConfigMap", "name": "x"}, "patch": patch}],
        })
    };
    let rbac = "rbac.authorization.k8s.io/v1";
    let retyped = json!([
        {"op": "add", "path": "/apiVersion", "value": rbac},
        {"op": "add", "path": "/kind", "value": "ClusterRole"},
    ]);
    vec![
        (
            build_selective_deployment("shop/elsewhere", json!({"manifests": [elsewhere]})),
            "bank",
        ),
        (
            build_selective_deployment(
                "shop/moved",
                patched(json!([{"op": "add", "path": "/metadata/namespace", "value": "bank"}])),
            ),
            "bank",
        ),
        (
            build_selective_deployment("shop/retyped", patched(retyped)),
            "ClusterRole",
        ),
        (
            build_selective_deployment(
                "shop/namespace",
                json!({"manifests": [object("v1", "Namespace")]}),
            ),
            "Namespace",
        ),
        (
            build_selective_deployment(
                "shop/cluster-role",
                json!({"manifests": [object(rbac, "ClusterRole")]}),
            ),
            "ClusterRole",
        ),
        (
            build_selective_deployment(
                "shop/rbac",
                json!({"manifests": [object(rbac, "RoleBinding")]}),
            ),
            "RoleBinding",
        ),
        (
            build_selective_deployment(
                "local/create",
                json!({"manifests": [build_config_map("x", "1")]}),
            ),
            "landfall.dev/tenant",
        ),
        (
            build_selective_deployment(
                "local/adopt",
                json!({"manifests": [build_deployment("unowned", 0)], "adopt": true}),
            ),
            "landfall.dev/tenant",
        ),
        (
            build_selective_deployment(
                "local/existing",
                json!({
                    "existing": [{"kind": "Deployment", "name": "unowned"}],
                    "selectors": [{"countries": ["FR"]}],
                }),
            ),
            "landfall.dev/tenant",
        ),
        (
            build_selective_deployment(
                "kube-public/system",
                json!({"manifests": [build_config_map("x", "1")]}),
            ),
            "kube-",
        ),
        (
            build_selective_deployment(
                "landfall-system/keys",
                json!({
                    "manifests": [build_config_map("x", "1")],
                    "dependencies": [{"kind": "Secret", "name": "eu"}],
                }),
            ),
            "landfall-system",
        ),
    ]
}

#[tokio::test]
async fn tenant_is_confined_to_own_namespace() {
    let fleet = Fleet::builder(&["eu"])
        .with_user("tenant", &[])
        .start()
        .await;
    let hub = &fleet.hub;
    let eu = &fleet["eu"];
    eu.add_nodes(&["Paris"]).await;
    eu.ensure_namespace("local").await;
    eu.apply_in_namespace("local", build_deployment("unowned", 1))
        .await;
    eu.apply_in_namespace("local", build_config_map("x", PRIVATE))
        .await;
    fleet.register_all_members().await;
    let landfall = fleet.start_landfall(&[]).await;
    // Permissions in the last two namespaces are a misconfiguration, which must not be exploitable.
    for namespace in ["shop", "local", "kube-public", "landfall-system"] {
        hub.ensure_namespace(namespace).await;
        hub.apply(TENANT_RBAC.replace("NAMESPACE", namespace)).await;
    }
    hub.ensure_namespace("bank").await;
    let foreign_deployment = build_selective_deployment(
        &format!("bank/{PRIVATE}"),
        json!({"manifests": [build_config_map(PRIVATE, PRIVATE)]}),
    );
    hub.apply(&foreign_deployment).await;
    hub.apply(build_fleet_role("reader", &["get"])).await;
    hub.apply(build_binding(PRIVATE, json!({"namespaces": ["bank"]})))
        .await;
    wait_for_binding_ready(&fleet, PRIVATE, "True").await;
    // A member Secret in an unwatched namespace is still a credential.
    let mut unwatched_secret = build_member_secret("unwatched", eu.kubeconfig(), &[]);
    unwatched_secret["metadata"]["namespace"] = json!("shop");
    hub.apply(unwatched_secret).await;
    fleet.wait_for_quiescence().await;

    let token = hub.token("tenant");
    let start_time = fleet.now();
    let kubectl = |object: &Value| {
        hub.kubectl(&["--token", token, "create", "-f", "-"])
            .stdin(object.to_string())
    };
    let mut responses = String::new();
    for (request, expected_fragment) in build_forbidden_requests() {
        let namespace = as_str(&request["metadata"]["namespace"]);
        let plan = landfall
            .post_as(
                token,
                &format!("/api/v1/plan?namespace={namespace}"),
                &request,
            )
            .await;
        let report = plan.parse_json();
        let causes = [&report["refusal"], &report["members"][0]["blocked"]];
        assert!(
            causes.iter().any(|cause| cause["reason"] == "Forbidden"),
            "{request}: {report}"
        );
        responses += &plan.text;
        kubectl(&request).await.expect_success();
        wait_until_forbidden(
            &fleet,
            &format!("{namespace}/{}", get_name(&request)),
            expected_fragment,
        )
        .await;
    }
    for object in [
        build_fleet_role("mine", &["*"]),
        build_binding("tenant", json!({})),
        build_selective_deployment("bank/mine", json!({"manifests": []})),
    ] {
        assert!(
            kubectl(&object)
                .await
                .expect_failure()
                .contains("forbidden"),
            "{object}"
        );
    }
    fleet.wait_for_quiescence().await;
    assert_eq!(eu.list_writes_since(start_time), []);

    let dependencies = ["unwatched", "eu", "../landfall-system/eu"]
        .map(|name| json!({"kind": "Secret", "name": name}));
    for (index, dependency) in dependencies.iter().enumerate() {
        let manifests = [build_config_map(&format!("own-{index}"), "1")];
        let request = build_selective_deployment(
            &format!("shop/own-{index}"),
            json!({"manifests": manifests, "dependencies": [dependency]}),
        );
        responses += &landfall
            .post_as(token, "/api/v1/plan?namespace=shop", &request)
            .await
            .text;
        kubectl(&request).await;
    }
    kubectl(&build_selective_deployment(
        "shop/own",
        json!({"manifests": [build_config_map("own", "1")]}),
    ))
    .await
    .expect_success();
    fleet.wait_for_condition("shop/own", "Ready=True").await;
    fleet.wait_for_quiescence().await;
    assert!(
        eu.list("secrets", "").await.is_empty(),
        "no credential is copied to a member"
    );

    let paths = landfall.get("/openapi.json").await.expect_success()["paths"].take();
    let routes: Vec<_> = paths
        .as_object()
        .unwrap()
        .iter()
        .filter(|(path, _)| path.starts_with("/api/"))
        .collect();
    assert!(routes.len() >= 11, "{routes:?}");
    for (route, methods) in routes {
        let expand_route = |namespace, name| {
            route
                .replace("{namespace}", namespace)
                .replace("{name}", name)
        };
        if !methods["post"].is_null() {
            assert_eq!(
                landfall
                    .post_as(
                        token,
                        &format!("{route}?namespace=bank"),
                        &foreign_deployment
                    )
                    .await
                    .status,
                403
            );
        } else if route.contains("{namespace}") {
            assert_eq!(
                landfall
                    .get_as(token, &expand_route("bank", PRIVATE))
                    .await
                    .status,
                403,
                "{route}"
            );
            responses += &landfall
                .get_as(token, &expand_route("shop", "own"))
                .await
                .expect_success()
                .to_string();
            responses += &landfall
                .get_as(token, &expand_route("local", "adopt"))
                .await
                .expect_success()
                .to_string();
        } else if route.contains("{name}") {
            assert_eq!(
                landfall.get_as(token, &expand_route("", "eu")).await.status,
                403,
                "{route}"
            );
        } else if route.ends_with("/events") {
            responses += &read_tenant_events(&fleet, &landfall).await;
        } else {
            responses += &landfall
                .get_as(token, route)
                .await
                .expect_success()
                .to_string();
        }
    }
    responses += &landfall.get_as("", "/metrics").await.text;
    responses += &hub
        .kubectl(&["--token", token, "get", "sd", "-n", "shop", "-o", "json"])
        .await
        .expect_success();
    assert!(
        !responses.contains(PRIVATE) && !responses.contains(hub.token("landfall")),
        "{responses}"
    );
    assert!(
        landfall.get("/api/v1/access").await.text.contains(PRIVATE),
        "an administrator can read the binding"
    );
}

/// Returns the tenant's event stream across an update to another tenant's object and then to its
/// own.
async fn read_tenant_events(fleet: &Fleet, landfall: &Landfall) -> String {
    use http_body_util::BodyExt;
    let mut body = landfall
        .send_streaming(
            landfall.build_request("GET", fleet.hub.token("tenant"), "/api/v1/events"),
            "",
        )
        .await
        .unwrap()
        .into_body();
    for (key, name) in [(&*format!("bank/{PRIVATE}"), PRIVATE), ("shop/own", "own")] {
        fleet
            .hub
            .patch(
                "sd",
                key,
                json!({"spec": {"manifests": [build_config_map(name, "2")]}}),
            )
            .await;
        fleet.wait_for_condition(key, "Ready=True").await;
    }
    let mut events = String::new();
    while !events.contains("\"own\"") {
        let frame = tokio::time::timeout(WAIT_TIMEOUT, body.frame())
            .await
            .expect("the tenant's own event is received");
        events +=
            &String::from_utf8_lossy(&frame.unwrap().unwrap().into_data().unwrap_or_default());
    }
    events
}
