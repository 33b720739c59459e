//! The output of `wrap` and `import`, applied by real kubectl.

use landfall_lab::*;

use super::FLEET;
use crate::support::scope::{Scope, pod_spec_mut};

/// Runs `landfall` with `args` on `input`, applies its stdout to the hub, and returns its stderr.
async fn convert_and_apply(scope: &Scope<'_>, args: &[&str], input: impl AsRef<[u8]>) -> String {
    let output = build_landfall_command(args)
        .args(["-n", &scope.namespace, "-f", "-"])
        .stdin(input)
        .await;
    let warnings = output.stderr.clone();
    scope
        .hub
        .kubectl(&["apply", "-f", "-"])
        .stdin(output.expect_success())
        .await
        .expect_success();
    warnings
}

#[test]
fn wrapped_helm_chart_runs_on_selected_nodes() {
    FLEET.run_scoped(async |scope| {
        scope.add_city_nodes("west", &["Oslo", "Paris"]).await;
        let directory = tempfile::tempdir().unwrap();
        let chart = directory.path().join("shop").display().to_string();
        let helm = Cmd::new(find_tool("helm")).env("HOME", directory.path());
        helm.clone().args(["create", &chart]).await.expect_success();
        let values = "ingress.enabled=true,autoscaling.enabled=true,podLabels.app=shop";
        let rendered = helm
            .args([
                "template",
                "shop",
                &chart,
                "-n",
                &scope.namespace,
                "--set",
                values,
            ])
            .await
            .expect_success();

        let nodes = format!("case={}", scope.namespace);
        let warnings = convert_and_apply(
            scope,
            &["wrap", "shop", "--country", "NO", "--nodes", &nodes],
            rendered,
        )
        .await;
        assert_eq!(
            warnings,
            "warning: dropped Pod/shop-test-connection: it is a Helm test hook\n"
        );
        scope.wait_until_ready("shop").await;
        scope.wait_for_pod_nodes("shop", &["oslo"]).await;
        for kind in ["service", "serviceaccount", "ingress", "hpa"] {
            assert_eq!(
                get_name(&scope.get_object("west", kind, "shop").await),
                "shop",
                "{kind}"
            );
        }
    });
}

#[test]
fn wrap_parses_yaml_scalars_like_kubectl() {
    FLEET.run_scoped(async |scope| {
        let file = r#"
apiVersion: v1
kind: ConfigMap
metadata: {name: values}
data: {a: "NO", b: "on", c: "1e3", d: "0644", e: "1_0", "y": "~",
  g: 2001-01-01, h: 1:30, i: "\tx\ny\n", j: "a\u0085b"}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: values}
spec:
  replicas: 0
  selector: {matchLabels: &labels {app: values}}
  template:
    metadata: {labels: {<<: *labels}}
    spec:
      enableServiceLinks: no
      terminationGracePeriodSeconds: 1e1
      containers: [{name: app, image: app, resources: {limits: {cpu: 0.5}}}]
      volumes: [{name: values, configMap: {name: values, defaultMode: 0640}}]
"#;
        scope.add_city_nodes("west", &["Paris"]).await;
        convert_and_apply(
            scope,
            &["wrap", "values", "--clusters", "landfall.dev/cluster=west"],
            file,
        )
        .await;
        let dry_run_on_hub = async |kind| {
            let created = scope
                .hub
                .kubectl(&["create", "--dry-run=server", "-ojson", "-f-"]);
            created
                .stdin(
                    file.split("---")
                        .find(|document| document.contains(kind))
                        .unwrap(),
                )
                .await
                .expect_json()
        };
        scope
            .wait_for_field(
                "west",
                ("configmap", "values"),
                "/data",
                dry_run_on_hub("ConfigMap").await["data"].take(),
            )
            .await;
        scope
            .wait_for_field(
                "west",
                ("deployment", "values"),
                "/spec",
                dry_run_on_hub("Deployment").await["spec"].take(),
            )
            .await;
    });
}

#[test]
fn every_imported_edgenet_version_runs_on_selected_nodes() {
    FLEET.run_scoped(async |scope| {
        // Imported selectors are not restricted to this scope's nodes, so these nodes are in
        // locations that no other test uses.
        scope.add_city_nodes("west", &["Austin", "Toronto"]).await;
        scope.add_city_nodes("east", &["Nairobi"]).await;
        scope.wait_for_node_count(3).await;
        scope
            .apply_to_member("west", build_workload("DaemonSet", "referenced"))
            .await;
        let edgenet = |version: &str, name: &str, spec: Value| {
            let api_version = format!("apps.edgenet.io/{version}");
            json!({
                "apiVersion": api_version,
                "kind": "SelectiveDeployment",
                "metadata": {"name": name},
                "spec": spec,
            })
            .to_string()
        };
        let by_reference = json!({
            "controller": [{"type": "DaemonSet", "name": "referenced"}], "type": "State",
            "selector": [{"value": "TX", "operator": "In", "count": 0}],
        });
        let embedded = json!({
            "workloads": {"daemonset": [build_workload("DaemonSet", "embedded")]},
            "selector": [
                {
                    "name": "Polygon",
                    "value": ["[[36, -2], [38, -2], [37, 0]]"],
                    "operator": "In",
                    "quantity": 1,
                },
                {"name": "Country", "value": ["CA"], "operator": "In"},
            ],
        });
        let mut pinned = build_deployment("federated", 1);
        pod_spec_mut(&mut pinned)["nodeSelector"] = json!({"case": scope.namespace});
        let federated = json!({
            "workloads": {"deployment": [pinned]}, "clusterReplicas": 1,
            "clusterAffinity": {"matchLabels": {"landfall.dev/cluster": "east"}},
        });
        let shapes = [
            ("v1alpha", "referenced", by_reference),
            ("v1alpha1", "embedded", embedded),
            ("v1alpha2", "federated", federated),
        ];
        convert_and_apply(
            scope,
            &["import"],
            shapes
                .map(|(version, name, spec)| edgenet(version, name, spec))
                .join("\n"),
        )
        .await;

        scope.wait_for_pod_nodes("referenced", &["austin"]).await;
        scope
            .wait_for_pod_nodes("embedded", &["nairobi", "toronto"])
            .await;
        scope.wait_for_pod_nodes("federated", &["nairobi"]).await;
    });
}

#[tokio::test]
async fn unbounded_input_is_rejected() {
    for command in [&["wrap", "app"][..], &["import"]] {
        let stderr = build_landfall_command(command)
            .args(["-f", "/dev/zero"])
            .await
            .expect_failure();
        assert_eq!(
            stderr,
            "error: cannot read /dev/zero: the input is larger than 4 MiB; split it\n"
        );
    }
}
