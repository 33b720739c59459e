//! The hub namespace's Pod Security level, in namespaces of Landfall and of the member.

use landfall_lab::*;

use super::{FLEET, deploy_spec, grant_placement, wait_until_forbidden};
use crate::support::shared_fleet::Fixture;

const LEVEL_LABEL: &str = "pod-security.kubernetes.io/enforce";

async fn set_level(cluster: &Cluster, namespace: &str, level: &str) {
    let patch = json!({"metadata": {"labels": {LEVEL_LABEL: level}}});
    cluster.patch("namespace", namespace, patch).await;
}

async fn wait_for_level(cluster: &Cluster, namespace: &str, level: &str) {
    let has_level = |actual: &Value| actual["metadata"]["labels"][LEVEL_LABEL] == level;
    cluster
        .wait_for_match("namespace", namespace, has_level)
        .await;
}

fn build_host_path_spec() -> Value {
    let mut web = build_deployment("web", 1);
    web["spec"]["template"]["spec"]["volumes"] =
        json!([{"name": "logs", "hostPath": {"path": "/var/log"}}]);
    json!({"manifests": [web]})
}

#[test]
fn level_changes_reach_the_namespace_that_landfall_created() {
    FLEET.run(async |Fixture { fleet, .. }| {
        let eu = &fleet["eu"];
        let spec = json!({"manifests": [build_deployment("web", 1)]});
        deploy_spec(fleet, "created/web", spec).await;
        let placed = eu.wait_for_object("deployment", "created/web").await;
        wait_for_level(eu, "created", "baseline").await;

        set_level(&fleet.hub, "created", "restricted").await;
        wait_for_level(eu, "created", "restricted").await;
        wait_until_forbidden(fleet, "created/web", "runAsNonRoot").await;
        assert_eq!(
            eu.get("deployment", "created/web").await["spec"],
            placed["spec"]
        );

        set_level(&fleet.hub, "created", "privileged").await;
        wait_for_level(eu, "created", "privileged").await;
        fleet
            .wait_for_condition("created/web", "Degraded=False")
            .await;
    });
}

#[test]
fn level_applies_in_the_members_own_namespace_without_relabeling_it() {
    FLEET.run(async |Fixture { fleet, .. }| {
        let eu = &fleet["eu"];
        eu.ensure_namespace("bound").await;
        grant_placement(fleet, "bound", json!({})).await;
        eu.ensure_namespace("labeled").await;
        let labels = json!({"landfall.dev/tenant": "true", LEVEL_LABEL: "restricted"});
        eu.patch(
            "namespace",
            "labeled",
            json!({"metadata": {"labels": labels}}),
        )
        .await;
        for tenant in ["bound", "labeled"] {
            let before = eu.get("namespace", tenant).await;
            let key = format!("{tenant}/web");
            deploy_spec(fleet, &key, build_host_path_spec()).await;
            wait_until_forbidden(fleet, &key, "hostPath").await;
            assert!(!eu.exists("deployment", &key).await);

            set_level(&fleet.hub, tenant, "privileged").await;
            eu.wait_for_object("deployment", &key).await;
            assert_eq!(eu.get("namespace", tenant).await, before);
        }
    });
}

/// Merge patches for a pod spec that satisfies `restricted`.
fn list_pod_patches() -> Vec<Value> {
    let pod_contexts = [
        json!({"runAsNonRoot": null}),
        json!({"runAsUser": 0}),
        json!({"seccompProfile": null}),
        json!({"seccompProfile": {"type": "Unconfined"}}),
        json!({"appArmorProfile": {"type": "Unconfined"}}),
        json!({"seLinuxOptions": {"type": "spc_t"}}),
        json!({"sysctls": [{"name": "kernel.msgmax", "value": "1"}]}),
        json!({
            "seLinuxOptions": {"type": "container_engine_t", "level": "s0"},
            "sysctls": [{"name": "net.ipv4.tcp_rmem", "value": "1"}],
        }),
    ];
    let containers = [
        json!({"ports": [{"containerPort": 80, "hostPort": 80}]}),
        json!({"livenessProbe": {"tcpSocket": {"host": "127.0.0.1", "port": 80}}}),
        json!({"securityContext": {"privileged": true, "allowPrivilegeEscalation": null}}),
        json!({"securityContext": {"allowPrivilegeEscalation": null}}),
        json!({"securityContext": {"capabilities": {"drop": null}}}),
        json!({"securityContext": {"capabilities": {"add": ["NET_BIND_SERVICE"]}}}),
        json!({"securityContext": {"capabilities": {"add": ["CHOWN"]}}}),
        json!({"securityContext": {"capabilities": {"add": ["NET_RAW"]}}}),
    ];
    let mut patches = vec![
        json!({"hostNetwork": true}),
        json!({"volumes": [{"name": "a", "nfs": {"server": "localhost", "path": "/"}}]}),
        json!({"volumes": [{"name": "a", "emptyDir": {}}]}),
    ];
    patches.extend(pod_contexts.map(|context| json!({"securityContext": context})));
    patches.extend(containers.map(|patch| {
        let mut container = build_restricted_container();
        json_patch::merge(&mut container, &patch);
        json!({"containers": [container]})
    }));
    patches
}

fn build_restricted_container() -> Value {
    let context = json!({"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}});
    json!({"name": "app", "image": "nginx:1.27", "securityContext": context})
}

/// Returns whether the Pod Security admission of `hub` accepts `pod_spec` in `namespace`.
async fn is_admitted(hub: &Cluster, namespace: &str, pod_spec: &Value) -> bool {
    let path = format!("/api/v1/namespaces/{namespace}/pods?dryRun=All");
    let pod = json!({"metadata": {"name": "probe"}, "spec": pod_spec});
    let response = hub.request("POST", &path, &pod).await;
    assert!(
        response.is_success() || response.text.contains("violates PodSecurity"),
        "{response}"
    );
    response.is_success()
}

#[test]
fn templates_are_judged_like_the_hubs_own_admission() {
    FLEET.run(async |Fixture { fleet, .. }| {
        let hub = &fleet.hub;
        let mut cases = Vec::new();
        for level in ["baseline", "restricted"] {
            hub.ensure_namespace(level).await;
            set_level(hub, level, level).await;
            let account = json!({"name": "default", "namespace": level});
            hub.apply(json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": account}))
                .await;
            let mut probe = json!({"containers": [build_restricted_container()]});
            probe["hostPID"] = true.into();
            wait_until("the hub enforces the level", async || {
                !is_admitted(hub, level, &probe).await
            })
            .await;
            for (index, patch) in list_pod_patches().into_iter().enumerate() {
                let mut pod_spec = json!({
                    "containers": [build_restricted_container()],
                    "securityContext": {
                        "runAsNonRoot": true,
                        "seccompProfile": {"type": "RuntimeDefault"},
                    },
                });
                json_patch::merge(&mut pod_spec, &patch);
                let key = format!("{level}/case-{index}");
                cases.push((key.clone(), is_admitted(hub, level, &pod_spec).await));
                let mut workload = build_deployment(&format!("case-{index}"), 0);
                workload["spec"]["template"]["spec"] = pod_spec;
                deploy_spec(fleet, &key, json!({"manifests": [workload]})).await;
            }
        }
        for (key, is_admitted) in cases {
            if is_admitted {
                fleet["eu"].wait_for_object("deployment", &key).await;
            } else {
                wait_until_forbidden(fleet, &key, "violates PodSecurity").await;
                assert!(!fleet["eu"].exists("deployment", &key).await, "{key}");
            }
        }
    });
}
