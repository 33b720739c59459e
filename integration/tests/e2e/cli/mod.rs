//! The command-line interface.

mod discovery;
mod in_cluster;
mod plan;
mod reports;

use landfall_lab::*;

#[tokio::test]
async fn offline_commands_need_no_kubeconfig() {
    let crds = parse_documents(&build_landfall_command(&["crds"]).await.expect_success());
    let plurals: Vec<_> = crds
        .iter()
        .map(|crd| as_str(&crd["spec"]["names"]["plural"]))
        .collect();
    assert_eq!(
        plurals,
        [
            "selectivedeployments",
            "memberclusters",
            "fleetroles",
            "fleetrolebindings"
        ]
    );
    for shell in ["bash", "zsh", "fish"] {
        assert!(
            build_landfall_command(&["completions", shell])
                .await
                .expect_success()
                .contains("failover-brake")
        );
    }
}

#[tokio::test]
async fn usage_errors_state_remedy() {
    let directory = tempfile::tempdir().unwrap();
    let broken = directory.path().join("kubeconfig").display().to_string();
    std::fs::write(&broken, "users:\n- name: a\n  user: {token: s3cr3t\n").unwrap();
    for (args, code, remedy) in [
        (
            &["status", "--kubeconfig", "/nonexistent"][..],
            1,
            "set KUBECONFIG",
        ),
        (
            &["status", "--kubeconfig", &broken],
            1,
            "kubectl config view",
        ),
        (&["status", "shop/web"], 2, "the namespace with -n"),
        (&["plan", "-f", "-"], 1, "landfall wrap"),
        (&["run", "--tls-cert", "a.crt"], 2, "--tls-key"),
        (&["run", "--failover-brake", "2"], 2, "25%"),
        (&["run", "--fleet-id", "Not A Label"], 2, "lower-case"),
        (&["run", "--allow-exec-plugin", "/bin/sh"], 2, "path"),
        (
            &["run", "--tls-cert", &broken, "--tls-key", &broken],
            1,
            "no PEM-encoded certificate",
        ),
    ] {
        let output = build_landfall_command(args).await;
        assert_eq!(output.exit_code, Some(code), "{args:?}: {}", output.stderr);
        assert!(
            output.stderr.contains(remedy) && !output.stderr.contains("s3cr3t"),
            "{args:?}: {}",
            output.stderr
        );
    }
}
