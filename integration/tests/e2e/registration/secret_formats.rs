//! Every supported Secret format registers a member, and no output contains a credential.

use std::os::unix::fs::PermissionsExt;

use base64::{Engine, prelude::BASE64_STANDARD};
use landfall_lab::*;

const SECRET_FORMATS: [&str; 6] = ["landfall", "skv2", "runtime", "capi", "argo", "istio"];

/// Builds a Secret in `format` that registers `name`. `text` is the kubeconfig, or Argo CD's
/// `config`.
fn build_secret(format: &str, name: &str, server: &str, text: &str) -> Value {
    let (secret_name, mut labels, data) = match format {
        "landfall" => (
            name.into(),
            json!({"landfall.dev/member": "true"}),
            json!({"admin.conf": text, "note": "x"}),
        ),
        "skv2" => (name.into(), json!({}), json!({"kubeconfig": text})),
        "runtime" => (
            name.into(),
            json!({"sigs.k8s.io/multicluster-runtime-kubeconfig": "true"}),
            json!({"kubeconfig": text}),
        ),
        "capi" => (
            format!("{name}-kubeconfig"),
            json!({"cluster.x-k8s.io/cluster-name": name}),
            json!({"value": text}),
        ),
        "argo" => (
            format!("cluster-{name}"),
            json!({"argocd.argoproj.io/secret-type": "cluster"}),
            json!({"name": name, "server": server, "config": text}),
        ),
        _ => (
            format!("istio-remote-secret-{name}"),
            json!({"istio/multiCluster": "true"}),
            json!({name: text}),
        ),
    };
    labels["fleet"] = json!("a");
    let namespace = if format == "argo" {
        "argocd"
    } else {
        "landfall-system"
    };
    json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "type": if format == "skv2" { "solo.io/kubeconfig" } else { "Opaque" },
        "metadata": {"name": secret_name, "namespace": namespace, "labels": labels},
        "stringData": data,
    })
}

#[tokio::test]
async fn every_secret_format_registers_member_without_leaking_credentials() {
    let fleet = Fleet::builder(&["eu"]).start().await;
    let hub = &fleet.hub;
    let eu = &fleet["eu"];
    let token = eu.create_revocable_token().await;
    let identity = eu.issue_client_certificate("landfall", "system:masters");
    let credential = json!({
        "apiVersion": "client.authentication.k8s.io/v1",
        "kind": "ExecCredential",
        "status": {"token": token},
    });
    let plugin = fleet.write_file("cloud-login", format!("#!/bin/sh\necho '{credential}'\n"));
    std::fs::set_permissions(&plugin, std::fs::Permissions::from_mode(0o755)).unwrap();
    for namespace in ["landfall-system", "argocd", "unwatched", "shop"] {
        hub.ensure_namespace(namespace).await;
    }
    let run = fleet.cli(&[
        "run",
        "--log-level=trace",
        "--secret-namespaces=argocd",
        "--member-selector=fleet=a",
    ]);
    let run = run.args([
        "--allow-exec-plugin=cloud-login",
        "--allow-insecure-members",
    ]);
    let path = format!(
        "{}:{}",
        plugin.strip_suffix("/cloud-login").unwrap(),
        std::env::var("PATH").unwrap()
    );
    let landfall = Landfall::spawn(run.env("PATH", path), hub.token("admin"));
    landfall.wait_until_ready().await;

    let kubeconfig = || eu.kubeconfig().with_token(&token);
    let argo = json!({
        "bearerToken": token,
        "tlsClientConfig": {"caData": BASE64_STANDARD.encode(eu.ca_pem())},
    });
    let build_config_text = |format| {
        if format == "argo" {
            argo.to_string()
        } else {
            kubeconfig().to_string()
        }
    };
    let exec = |command| {
        kubeconfig().with_user(
            json!({"exec": {"apiVersion": credential["apiVersion"], "command": command}}),
        )
    };
    let unverified = kubeconfig().with_cluster_field("certificate-authority-data", Value::Null);
    let variants = [
        (
            "certificate",
            kubeconfig().with_certificate(&identity).to_string(),
        ),
        ("plugin", exec("cloud-login").to_string()),
        (
            "unverified",
            unverified
                .with_cluster_field("insecure-skip-tls-verify", true)
                .to_string(),
        ),
        (
            "windows",
            format!("\u{feff}# saved\n{}", kubeconfig()).replace('\n', "\r\n"),
        ),
    ];
    let valid = SECRET_FORMATS
        .map(|format| (format, format, build_config_text(format)))
        .into_iter();
    for (format, name, text) in valid.chain(variants.map(|(name, text)| ("landfall", name, text))) {
        let secret = build_secret(format, name, &eu.url(), &text);
        // Client-side apply stores a second copy of the credential in the last-applied annotation.
        hub.kubectl(&["apply", "-f", "-"])
            .stdin(secret.to_string())
            .await
            .expect_success();
        fleet.wait_for_member_condition(name, "Ready=True").await;
        let spec = json!({
            "manifests": [build_config_map(name, "1")],
            "clusters": {"matchLabels": {"landfall.dev/cluster": name}},
        });
        hub.apply(build_selective_deployment(&format!("shop/{name}"), spec))
            .await;
        eu.wait_for_object("configmap", &format!("shop/{name}"))
            .await;
        if name != "windows" {
            hub.kubectl(&["delete", "-f", "-"])
                .stdin(secret.to_string())
                .await
                .expect_success();
            hub.wait_for_deletion("mcl", name).await;
        }
    }

    let mut unselected = build_secret("landfall", "unselected", "", &build_config_text("landfall"));
    unselected["metadata"]["labels"]["fleet"] = json!("b");
    hub.apply(unselected).await;
    hub.apply_in_namespace(
        "unwatched",
        build_secret("landfall", "unwatched", "", &build_config_text("landfall")),
    )
    .await;
    let cause = |format| {
        if format == "argo" {
            "Secret's config"
        } else {
            "line 1"
        }
    };
    let broken = SECRET_FORMATS.map(|format| {
        (
            format,
            format!("broken-{format}"),
            format!("{{\"token\": \"{token}\" oops: ["),
            "InvalidKubeconfig",
            cause(format),
        )
    });
    let rejected = [
        (
            "other-plugin",
            exec("another-login"),
            "UnsafeKubeconfig",
            "exec",
        ),
        ("plugin-path", exec(&plugin), "UnsafeKubeconfig", "exec"),
        (
            "wrong-token",
            kubeconfig().with_token(&format!("{token}x")),
            "Unauthorized",
            "credential",
        ),
    ];
    let rejected = rejected.map(|(name, config, reason, cause)| {
        ("landfall", name.into(), config.to_string(), reason, cause)
    });
    for (format, name, contents, reason, cause) in broken.into_iter().chain(rejected) {
        hub.apply(build_secret(format, &name, &eu.url(), &contents))
            .await;
        let condition = fleet
            .wait_for_member_condition(&name, &format!("Ready=False/{reason}"))
            .await;
        assert!(
            as_str(&condition["message"]).contains(cause),
            "{name}: {condition}"
        );
    }
    assert!(!hub.exists("mcl", "unselected").await && !hub.exists("mcl", "unwatched").await);

    let mut outputs = vec![
        hub.kubectl(&["get", "mcl,sd,events", "-A", "-o", "json"])
            .await
            .expect_success(),
    ];
    let routes = [
        "clusters",
        "clusters/windows",
        "clusters/broken-argo",
        "nodes",
        "placements",
        "access",
        "orphans",
        "metrics",
    ];
    for route in routes
        .into_iter()
        .chain(["placements/shop/windows", "placements/shop/windows/explain"])
    {
        outputs.push(
            landfall
                .get(&format!("/api/v1/{route}"))
                .await
                .expect_success()
                .to_string(),
        );
    }
    outputs.extend([landfall.get("/metrics").await.text, landfall.read_log()]);
    assert!(
        landfall.read_log().contains("DEBUG") || landfall.read_log().contains("TRACE"),
        "the log is verbose"
    );
    let key = identity.key.lines().nth(1).unwrap();
    let encoded = [
        BASE64_STANDARD.encode(&identity.key),
        BASE64_STANDARD.encode(kubeconfig().to_string()),
    ];
    for secret in [
        &token[token.len() - 40..],
        key,
        hub.token("admin"),
        &encoded[0][48..108],
        &encoded[1][..120],
    ] {
        assert!(
            !outputs.iter().any(|text| text.contains(secret)),
            "an output contains {secret}"
        );
    }
}
