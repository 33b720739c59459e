//! `overrides`, member values and `images`.

use landfall_lab::*;

use super::FLEET;
use crate::support::scope::pod_spec_mut;

#[test]
fn overrides_apply_in_order_and_before_images() {
    FLEET.run_scoped(async |scope| {
        let mut web = build_deployment("web", 0);
        let pod = pod_spec_mut(&mut web);
        pod["containers"][0]["env"] = json!([
            {"name": "KEPT", "value": "${member.name}"},
            {"name": "SITE", "value": "none"},
        ]);
        pod["initContainers"] = json!([
            {"name": "init", "image": "busybox:1"},
            {"name": "other", "image": "nginx-exporter:1"},
        ]);
        let merge = |pod: Value| json!({"spec": {"template": {"spec": pod}}});
        let site = |value: &str| {
            merge(
                json!({"containers": [{"name": "app", "env": [{"name": "SITE", "value": value}]}]}),
            )
        };
        let target = json!({"kind": "Deployment", "name": "web"});
        let small = json!({"matchLabels": {"size": "small"}});
        let overrides = json!([
            {"target": target, "mergePatch": site("${member.name} $${member.name}")},
            {"target": target, "clusters": small, "mergePatch": site("${member.labels.zone}")},
            {
                "target": target,
                "clusters": small,
                "patch": [
                    {
                        "op": "replace",
                        "path": "/spec/template/spec/initContainers/0/image",
                        "value": "nginx:1.0",
                    },
                ],
            },
        ]);
        let images =
            json!([{"name": "nginx", "newName": "mirror.example/nginx", "newTag": "1.28"}]);
        scope
            .deploy(
                "web",
                json!({
                    "manifests": [web, build_config_map("plain", "1")],
                    "overrides": overrides,
                    "images": images,
                }),
            )
            .await;

        let mirrored = "mirror.example/nginx:1.28";
        for (member, site, init) in [
            ("west", "w1", mirrored),
            ("east", "east ${member.name}", "busybox:1"),
        ] {
            let mut deployed = scope[member]
                .wait_for_object("deployment", &scope.object_key("web"))
                .await;
            let pod = pod_spec_mut(&mut deployed);
            let env = json!([
                {"name": "KEPT", "value": "${member.name}"},
                {"name": "SITE", "value": site},
            ]);
            assert_eq!(pod["containers"][0]["env"], env);
            let images = [
                &pod["containers"][0],
                &pod["initContainers"][0],
                &pod["initContainers"][1],
            ]
            .map(|c| as_str(&c["image"]));
            assert_eq!(images, [mirrored, init, "nginx-exporter:1"]);
            scope
                .wait_for_field(
                    member,
                    ("configmap", "plain"),
                    "/data",
                    json!({"value": "1"}),
                )
                .await;
        }
    });
}

#[test]
fn missing_value_leaves_member_unchanged() {
    FLEET.run_scoped(async |scope| {
        const SETTINGS: (&str, &str) = ("configmap", "settings");
        scope
            .deploy(
                "app",
                json!({
                    "manifests": [build_config_map("settings", "old")],
                    "rollout": {"maxConcurrent": "100%"},
                }),
            )
            .await;
        scope.wait_until_ready("app").await;

        let value = "${member.annotations.example.com/store}";
        let annotate = async |member: &str, store: &str| {
            let annotations = json!({"metadata": {"annotations": {"example.com/store": store}}});
            scope
                .hub
                .patch("secret", &format!("landfall-system/{member}"), annotations)
                .await;
        };
        let injection_attempt = "\", \"injected\": \"${member.name}";
        annotate("west", injection_attempt).await;
        scope
            .patch_spec(
                "app",
                json!({"overrides": [{"mergePatch": {"data": {"value": value}}}]}),
            )
            .await;
        scope
            .wait_for_field(
                "west",
                SETTINGS,
                "/data",
                json!({"value": injection_attempt}),
            )
            .await;
        scope
            .wait_for_message_fragment("app", "Degraded=True/MissingValue", "example.com/store")
            .await;
        assert_eq!(
            scope.get_placement("app", "east").await["reason"],
            "MissingValue"
        );
        scope
            .wait_for_field("east", SETTINGS, "/data/value", "old")
            .await;

        annotate("east", "42").await;
        scope
            .wait_for_field("east", SETTINGS, "/data/value", "42")
            .await;
        scope.wait_until_ready("app").await;
    });
}

#[test]
fn rollout_status_names_the_missing_value_that_it_waits_for() {
    FLEET.run_scoped(async |scope| {
        let overrides = json!([{"mergePatch": {"data": {"value": "${member.labels.typo}"}}}]);
        scope
            .deploy(
                "app",
                json!({"manifests": [build_config_map("app", "")], "overrides": overrides}),
            )
            .await;
        scope
            .wait_for_condition_message("app", "Degraded=True/MissingValue")
            .await;
        let status = [
            "rollout",
            "status",
            "app",
            "--watch=false",
            "-n",
            &scope.namespace,
        ];
        let output = scope.cli(&status).await;
        assert!(
            output.stdout.contains("has no label typo"),
            "{}",
            output.stdout
        );
    });
}
