//! The supported and the rejected fields of a member's kubeconfig.

use std::path::Path;

use super::*;

#[tokio::test]
async fn proxy_url_path_prefix_server_name_and_certificate_are_supported() {
    let fleet = start_unregistered_fleet(&["behind", "certified"]).await;
    let behind = &fleet["behind"];
    let certified = &fleet["certified"];
    let gateway = behind
        .start_proxy_with_server_name("api.behind.test")
        .with_prefix("/k8s/behind");
    let tunnel = ConnectProxy::start();
    fleet
        .register_kubeconfig(
            "behind",
            gateway
                .kubeconfig()
                .with_cluster_field("proxy-url", tunnel.url()),
            &[],
        )
        .await;
    let identity = certified.issue_client_certificate("landfall", "system:masters");
    fleet
        .register_kubeconfig(
            "certified",
            certified.kubeconfig().with_certificate(&identity),
            &[],
        )
        .await;
    let _landfall = fleet.start_landfall(&[]).await;

    deploy_config_map(&fleet, "settings", "a").await;
    for member in [behind, certified] {
        wait_for_config_map(member, "settings", "a").await;
        member.delete("configmap", "shop/settings").await;
        wait_for_config_map(member, "settings", "a").await;
    }
    assert_eq!(
        (tunnel.connect_requests().len(), gateway.connection_count()),
        (1, 1),
        "all requests are multiplexed on one connection"
    );
}

/// Each kubeconfig would authenticate if Landfall used it, so any byte at the proxy shows that it
/// was used.
#[tokio::test]
async fn kubeconfig_cannot_run_programs_or_read_files() {
    let fleet = start_unregistered_fleet(&["eu"]).await;
    let eu = &fleet["eu"];
    let proxy = fleet["eu"].start_proxy();
    let token = eu.token("landfall");
    let identity = eu.issue_client_certificate("landfall", "system:masters");
    let marker_path = format!("{}.ran", fleet.write_file("plugin", ""));
    let exec = json!({
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": "touch",
        "args": [marker_path],
        "interactiveMode": "Never",
    });
    let provider = json!({"name": "gcp", "config": {"cmd-path": "touch", "cmd-args": marker_path}});
    let files = json!({
        "client-certificate": fleet.write_file("c", identity.cert),
        "client-key": fleet.write_file("k", identity.key),
    });
    let base = || proxy.kubeconfig();
    let without_ca = || base().with_cluster_field("certificate-authority-data", Value::Null);
    let cases = [
        (
            "exec",
            base().with_user(json!({"token": token, "exec": exec})),
        ),
        (
            "auth-provider",
            base().with_user(json!({"auth-provider": provider})),
        ),
        (
            "tokenFile",
            base().with_user(json!({"tokenFile": fleet.write_file("token", token)})),
        ),
        ("client-certificate", base().with_user(files)),
        (
            "certificate-authority",
            without_ca()
                .with_cluster_field("certificate-authority", fleet.write_file("ca", eu.ca_pem())),
        ),
        (
            "insecure-skip-tls-verify",
            without_ca().with_cluster_field("insecure-skip-tls-verify", true),
        ),
        (
            "http",
            base().with_server(&proxy.url().replace("https", "http")),
        ),
    ];
    let _landfall = fleet.start_landfall(&[]).await;

    for (index, (field, kubeconfig)) in cases.into_iter().enumerate() {
        let name = format!("unsafe-{index}");
        fleet.register_kubeconfig(&name, kubeconfig, &[]).await;
        assert_message_contains(
            &fleet
                .wait_for_member_condition(&name, "Ready=False/UnsafeKubeconfig")
                .await,
            field,
        );
    }
    assert!(!Path::new(&marker_path).exists());
    assert_eq!(proxy.byte_count(), 0);

    // Fixing the Secret recovers the member without a restart.
    fleet.register_kubeconfig("unsafe-0", base(), &[]).await;
    fleet
        .wait_for_member_condition("unsafe-0", "Ready=True")
        .await;
}
