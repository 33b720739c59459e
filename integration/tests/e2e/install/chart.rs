//! The Helm chart: installation, RBAC, values and monitoring resources.

use landfall_lab::*;

use super::{
    read_repository_file,
    release::{KEY, NAMESPACE, Release, build_helm_command},
};

const LANDFALL: &str = "system:serviceaccount:landfall-system:landfall";

async fn is_allowed(fleet: &Fleet, user: &str, request: &str) -> bool {
    let response = fleet
        .hub
        .kubectl(&["auth", "can-i", "--as", user])
        .args(request.split(' '))
        .await;
    assert!(
        response.stdout.starts_with("yes") || response.stdout.starts_with("no"),
        "{response:?}"
    );
    response.exit_code == Some(0)
}

#[tokio::test]
async fn the_chart_alone_supports_deploy_update_grant_and_delete() {
    let fleet = Fleet::builder(&["eu"]).with_controllers().start().await;
    let hub = &fleet.hub;
    let eu = &fleet["eu"];
    eu.add_nodes(&["Paris", "Berlin"]).await;
    for namespace in ["shop", "argocd"] {
        hub.ensure_namespace(namespace).await;
    }
    let narrow = [
        "tenants.namespaces={shop}",
        "members.secretNamespaces={argocd}",
        "members.selector=region=eu",
    ];
    let release = Release::install(&fleet, &narrow).await;
    fleet.register_member("eu", &[("region", "eu")]).await;

    let mut web = build_deployment("web", 1);
    web["spec"]["template"]["spec"]["containers"][0]["envFrom"] =
        json!([{"configMapRef": {"name": "settings"}}]);
    hub.apply_in_namespace("shop", build_config_map("settings", "one"))
        .await;
    hub.apply(build_selective_deployment(
        "shop/web",
        json!({"manifests": [web], "selectors": [{"countries": ["FR"]}]}),
    ))
    .await;
    fleet.wait_for_condition("shop/web", "Ready=True").await;
    assert_eq!(eu.list_pod_nodes("shop").await, ["paris-1"]);
    hub.apply_in_namespace("shop", build_config_map("settings", "two"))
        .await;
    eu.wait_for_match("configmap", "shop/settings", |copy| {
        copy["data"]["value"] == "two"
    })
    .await;

    hub.apply(read_repository_file("config/samples/access.yaml"))
        .await;
    hub.wait_for_condition("fleetrolebinding", "oncall-eu", "Ready=True")
        .await;
    hub.delete("fleetrolebinding", "oncall-eu").await;
    hub.wait_for_deletion("fleetrolebinding", "oncall-eu").await;

    hub.apply(build_selective_deployment(
        "shop/brief",
        json!({"manifests": [build_config_map("brief", "one")]}),
    ))
    .await;
    eu.wait_for_object("configmap", "shop/brief").await;
    hub.delete("sd", "shop/brief").await;
    hub.wait_for_deletion("sd", "shop/brief").await;
    eu.wait_for_deletion("configmap", "shop/brief").await;

    let placements = release
        .get(hub.token("admin"), "/api/v1/placements")
        .await
        .expect_json();
    assert_eq!(placements["items"][0]["name"], "web");
    let log = release.process.read_log();
    assert!(
        !log.contains("is forbidden"),
        "the chart lacks a permission:\n{log}"
    );

    let pods = eu.list_uids("pod", "shop").await;
    let uninstall = Cmd::new(find_tool("helm")).args(["uninstall", "landfall", "-n", NAMESPACE]);
    uninstall
        .env("KUBECONFIG", hub.kubeconfig_path())
        .await
        .expect_success();
    assert!(release.process.stop().await.success());
    assert!(!hub.exists("deploy", KEY).await);
    assert!(hub.exists("sd", "shop/web").await);
    assert!(eu.exists("deploy", "shop/web").await);
    assert_eq!(eu.list_uids("pod", "shop").await, pods);
}

#[tokio::test]
async fn chart_has_least_privilege_and_keeps_certificate_on_upgrade() {
    let fleet = Fleet::builder(&[]).start().await;
    let hub = &fleet.hub;
    hub.ensure_namespace("shop").await;
    let run = async |verb, values| {
        build_helm_command(verb, values)
            .env("KUBECONFIG", hub.kubeconfig_path())
            .await
            .expect_success()
    };
    hub.kubectl(&["apply", "--server-side", "-f", "-"])
        .stdin(read_repository_file("config/crds/landfall.yaml"))
        .await
        .expect_success();
    run("install", &[]).await;

    let level = json!({
        "metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}},
    });
    hub.patch("namespace", NAMESPACE, level).await;
    let spec = hub.get("deploy", KEY).await["spec"]["template"]["spec"].take();
    hub.create(&json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "p", "namespace": NAMESPACE},
        "spec": spec,
    }))
    .await;
    assert!(
        hub.exists("validatingadmissionpolicybinding", "landfall-bind")
            .await
    );
    assert!(is_allowed(&fleet, LANDFALL, "get secrets -n default").await);

    let certificate = hub.get("secret", &format!("{KEY}-tls")).await["data"].take();
    run(
        "upgrade",
        &["tenants.namespaces={shop}", "networkPolicy.enabled=true"],
    )
    .await;
    assert_eq!(
        hub.get("secret", &format!("{KEY}-tls")).await["data"],
        certificate
    );
    assert!(hub.exists("networkpolicy", KEY).await);

    for binding in [
        "clusterrolebinding viewer --clusterrole=landfall-viewer --user=viewer",
        "rolebinding tenant -n shop --clusterrole=landfall-tenant --user=tenant",
        "rolebinding client -n landfall-system --role=landfall-client --user=tenant",
    ] {
        hub.kubectl(&["create"])
            .args(binding.split(' '))
            .await
            .expect_success();
    }
    for (user, request, allowed) in [
        (LANDFALL, "get secrets -n shop", true),
        (LANDFALL, "get secrets -n default", false),
        (LANDFALL, "list secrets -n kube-system", false),
        (LANDFALL, "delete secrets -n landfall-system", false),
        (LANDFALL, "patch crd/widgets.example.com", false),
        (LANDFALL, "create events -n shop", true),
        (LANDFALL, "create pods -n shop", false),
        (LANDFALL, "create fleetrolebindings", false),
        ("viewer", "list memberclusters", true),
        ("viewer", "create sd -n shop", false),
        ("tenant", "create sd -n shop", true),
        ("tenant", "patch sd --subresource=status -n shop", false),
        ("tenant", "list sd -n default", false),
        ("tenant", "list memberclusters", false),
        (
            "tenant",
            "get services/https:landfall:https --subresource=proxy -n landfall-system",
            true,
        ),
        ("tenant", "get secrets -n landfall-system", false),
    ] {
        wait_until_eq(&format!("{user} may {request}"), allowed, async || {
            is_allowed(&fleet, user, request).await
        })
        .await;
    }
}

#[tokio::test]
async fn invalid_values_are_rejected_by_name() {
    for (value, expected_fragment) in [
        ("replica=3", "replica"),
        ("api.port=80", "port"),
        ("members.allowExecPlugins={/bin/aws}", "allowExecPlugins"),
        ("image.repository=", "image.repository"),
    ] {
        let error = build_helm_command("template", &[value])
            .await
            .expect_failure();
        assert!(error.contains(expected_fragment), "{value}: {error}");
    }
}

#[tokio::test]
async fn monitoring_resources_follow_tls_values() {
    let render = async |tls: &str, kind: &str| {
        let output = build_helm_command(
            "template",
            &[
                "serviceMonitor.enabled=true,prometheusRule.enabled=true",
                tls,
            ],
        )
        .await
        .expect_success();
        parse_documents(&output)
            .into_iter()
            .find(|object| object["kind"] == kind)
            .unwrap_or_default()
    };
    let endpoint = async |tls| render(tls, "ServiceMonitor").await["spec"]["endpoints"][0].take();
    assert_eq!(
        endpoint("api.tls.enabled=true").await["tlsConfig"]["ca"]["configMap"]["name"],
        "landfall-ca"
    );
    assert_eq!(
        endpoint("api.tls.enabled=false").await,
        json!({"port": "http", "scheme": "http", "interval": "30s"})
    );
    assert_eq!(
        endpoint("api.tls.existingSecret=own").await["tlsConfig"]["ca"],
        Value::Null
    );
    assert_eq!(
        render("api.tls.existingSecret=own", "Secret").await,
        Value::Null
    );
    let rule = render("api.tls.enabled=true", "PrometheusRule").await;
    assert_eq!(
        rule["spec"],
        parse_documents(&read_repository_file("config/prometheus/alerts.yaml"))[0]
    );
}
