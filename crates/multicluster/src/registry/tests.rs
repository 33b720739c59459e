//! Tests of Secret formats, kubeconfig validation, and the assignment of names and identities.

use std::collections::HashMap;

use base64::{
    Engine,
    engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD},
};
use serde_json::{Value, json};

use super::{
    identity_claims::IdentityClaims, member_registry::ConnectionTarget, name_claims::NameClaims,
    secret_formats::Registration, *,
};
use crate::{NotReadyReason, client::connection_state::ConnectionError};

const TOKEN: &str = "hunter2";
const TOKEN_KUBECONFIG: &str = "\
clusters:
- name: c
  cluster:
    server: https://127.0.0.1:6443/prefix
contexts:
- name: x
  context: {cluster: c, user: u}
users:
- name: u
  user:
    token: hunter2
";

fn build_secret(name: &str, labels: Value, data: &[(&str, &str)]) -> Value {
    let data: HashMap<_, _> = data
        .iter()
        .map(|(key, text)| (key, STANDARD.encode(text)))
        .collect();
    json!({"metadata": {"name": name, "labels": labels}, "data": data})
}

fn read_secret_with_policy(secret: Value, policy: &KubeconfigPolicy) -> Vec<Registration> {
    let key = ObjectKey::new("fleet", secret["metadata"]["name"].as_str().unwrap());
    secret_formats::read_registrations(&key, &serde_json::from_value(secret).unwrap(), policy)
}

fn read_secret(secret: Value) -> Vec<Registration> {
    read_secret_with_policy(secret, &KubeconfigPolicy::default())
}

fn build_kubeconfig(cluster: Value, user: Value) -> String {
    let mut fields = json!({"server": "https://127.0.0.1:6443"});
    fields
        .as_object_mut()
        .unwrap()
        .extend(cluster.as_object().unwrap().clone());
    let contexts = json!([{"name": "x", "context": {"cluster": "c", "user": "u"}}]);
    json!({
        "clusters": [{"name": "c", "cluster": fields}],
        "users": [{"name": "u", "user": user}],
        "contexts": contexts,
    })
    .to_string()
}

fn validate_text(text: &str, policy: &KubeconfigPolicy) -> ConnectionTarget {
    read_secret_with_policy(
        build_secret("a", json!({MEMBER_LABEL: "true"}), &[("kubeconfig", text)]),
        policy,
    )
    .remove(0)
    .kubeconfig
}

#[track_caller]
fn assert_rejected(target: ConnectionTarget, expected: NotReadyReason, expected_fragment: &str) {
    let Err(ConnectionError { reason, message }) = target else {
        panic!("{expected_fragment} was accepted")
    };
    assert_eq!(reason, expected, "{message}");
    assert!(
        message.contains(expected_fragment) && !message.contains(TOKEN),
        "{message}"
    );
}

fn build_argo_secret(name: &str, config: Value) -> Value {
    let data = [
        ("name", name),
        ("server", "https://127.0.0.1:6443"),
        ("config", &config.to_string()),
    ];
    build_secret(
        "s",
        json!({"argocd.argoproj.io/secret-type": "cluster"}),
        &data,
    )
}

#[test]
fn each_secret_format_yields_its_member_names() {
    let native_labels = || json!({MEMBER_LABEL: "true"});
    let mut solo = build_secret("solo", json!({}), &[("kubeconfig", TOKEN_KUBECONFIG)]);
    solo["type"] = "solo.io/kubeconfig".into();
    let cases = [
        (
            build_secret("a", native_labels(), &[("anything", TOKEN_KUBECONFIG)]),
            vec!["a"],
        ),
        (
            build_secret(
                "a",
                native_labels(),
                &[("admin.conf", TOKEN_KUBECONFIG), ("ca.crt", "x")],
            ),
            vec!["a"],
        ),
        (solo, vec!["solo"]),
        (
            build_secret(
                "m",
                json!({"sigs.k8s.io/multicluster-runtime-kubeconfig": "true"}),
                &[("kubeconfig", TOKEN_KUBECONFIG)],
            ),
            vec!["m"],
        ),
        (
            build_secret(
                "n-kubeconfig",
                json!({"cluster.x-k8s.io/cluster-name": "n"}),
                &[("value", TOKEN_KUBECONFIG)],
            ),
            vec!["n"],
        ),
        (
            build_argo_secret(
                "paris\n",
                json!({"bearerToken": TOKEN, "tlsClientConfig": {"insecure": false}}),
            ),
            vec!["paris"],
        ),
        (
            build_secret(
                "s",
                json!({"istio/multiCluster": "true"}),
                &[("east", TOKEN_KUBECONFIG), ("west", TOKEN_KUBECONFIG)],
            ),
            vec!["east", "west"],
        ),
        (
            build_secret(
                "n-ca",
                json!({"cluster.x-k8s.io/cluster-name": "n"}),
                &[("value", TOKEN_KUBECONFIG)],
            ),
            vec![],
        ),
        (
            build_secret(
                "a",
                json!({MEMBER_LABEL: "false"}),
                &[("kubeconfig", TOKEN_KUBECONFIG)],
            ),
            vec![],
        ),
    ];
    for (secret, names) in cases {
        let registration = read_secret(secret);
        assert_eq!(
            registration
                .iter()
                .map(|registration| registration.name.as_str())
                .collect::<Vec<_>>(),
            names
        );
        assert!(
            registration.iter().all(|registration| registration
                .kubeconfig
                .as_ref()
                .unwrap()
                .config
                .auth_info
                .token
                .is_some()),
            "{names:?}"
        );
    }
}

#[test]
fn malformed_secret_error_names_the_cause() {
    let cases = [
        (
            build_secret(
                "a",
                json!({MEMBER_LABEL: "true"}),
                &[("x", TOKEN_KUBECONFIG), ("y", TOKEN_KUBECONFIG)],
            ),
            "no key kubeconfig",
        ),
        (
            build_secret("a", json!({"istio/multiCluster": "true"}), &[]),
            "no data",
        ),
        (
            build_secret(
                "a",
                json!({"argocd.argoproj.io/secret-type": "cluster"}),
                &[("config", "{}")],
            ),
            "no server",
        ),
        (build_argo_secret("paris", json!(TOKEN)), "config"),
        (
            build_argo_secret("paris", json!({"awsAuthConfig": {}})),
            "execProviderConfig",
        ),
        (
            build_argo_secret("My Cluster", json!({})),
            "is not a valid member name",
        ),
    ];
    for (secret, expected_fragment) in cases {
        assert_rejected(
            read_secret(secret).remove(0).kubeconfig,
            NotReadyReason::InvalidKubeconfig,
            expected_fragment,
        );
    }
}

#[test]
fn annotations_that_copy_the_secret_are_dropped() {
    let mut secret = build_secret(
        "a",
        json!({MEMBER_LABEL: "true"}),
        &[("kubeconfig", TOKEN_KUBECONFIG)],
    );
    secret["metadata"]["annotations"] = json!({
        "kubectl.kubernetes.io/last-applied-configuration": TOKEN,
        "kapp.k14s.io/original": TOKEN,
        "rack": "7",
    });
    assert_eq!(
        read_secret(secret)[0]
            .annotations
            .keys()
            .collect::<Vec<_>>(),
        ["rack"]
    );
}

#[test]
fn fingerprint_ignores_kubeconfig_encoding() {
    let expected = validate_text(TOKEN_KUBECONFIG, &KubeconfigPolicy::default()).unwrap();
    let as_json = build_kubeconfig(
        json!({"server": "https://127.0.0.1:6443/prefix"}),
        json!({"token": TOKEN}),
    );
    for text in [
        TOKEN_KUBECONFIG.replace('\n', "\r\n"),
        format!("\u{feff}{TOKEN_KUBECONFIG}"),
        format!("# ours\n---\n{TOKEN_KUBECONFIG}---\n"),
        as_json,
    ] {
        assert!(
            validate_text(&text, &KubeconfigPolicy::default()).unwrap() == expected,
            "{text:?}"
        );
    }
    assert!(
        validate_text(
            &TOKEN_KUBECONFIG.replace(TOKEN, "another"),
            &KubeconfigPolicy::default()
        )
        .unwrap()
            != expected
    );
}

#[test]
fn invalid_kubeconfig_error_names_the_cause_without_quoting_the_kubeconfig() {
    let cases = [
        (TOKEN_KUBECONFIG.replace("token: ", "token: [\""), "at line"),
        (STANDARD.encode(TOKEN_KUBECONFIG), "base64"),
        (String::new(), "no context"),
        (
            format!("{TOKEN_KUBECONFIG}current-context: other\n"),
            "no context named \"other\"",
        ),
        (
            TOKEN_KUBECONFIG.replace("user: u}", "user: v}"),
            "no user named",
        ),
        (
            TOKEN_KUBECONFIG.replace("https://", "https://me:hunter2@"),
            "server",
        ),
        (
            build_kubeconfig(
                json!({"proxy-url": "ftp://me:hunter2@127.0.0.1"}),
                json!({}),
            ),
            "proxy-url",
        ),
        (
            build_kubeconfig(json!({"certificate-authority-data": TOKEN}), json!({})),
            "certificate-authority-data",
        ),
        (
            build_kubeconfig(json!({}), json!({"client-key-data": TOKEN})),
            "client-certificate-data",
        ),
        (
            format!("users: {}", "[".repeat(100_000)),
            "cannot be parsed",
        ),
    ];
    for (text, expected_fragment) in cases {
        assert_rejected(
            validate_text(&text, &KubeconfigPolicy::default()),
            NotReadyReason::InvalidKubeconfig,
            expected_fragment,
        );
    }
}

#[test]
fn rejects_exec_file_references_and_insecure_transport() {
    let cases = [
        (
            json!({"certificate-authority": "ca.crt"}),
            json!({}),
            "certificate-authority",
        ),
        (
            json!({"insecure-skip-tls-verify": true}),
            json!({}),
            "insecure-skip-tls-verify",
        ),
        (json!({"server": "http://127.0.0.1"}), json!({}), "http://"),
        (json!({"server": "HTTP://127.0.0.1"}), json!({}), "http://"),
        (
            json!({}),
            json!({"client-certificate": "a.crt"}),
            "client-certificate",
        ),
        (json!({}), json!({"client-key": "a.key"}), "client-key"),
        (
            json!({}),
            json!({"token": TOKEN, "tokenFile": "token"}),
            "tokenFile",
        ),
        (
            json!({}),
            json!({"auth-provider": {"name": "gcp", "config": {"cmd-path": "true"}}}),
            "auth-provider",
        ),
        (
            json!({}),
            json!({"token": TOKEN, "exec": {"command": "aws"}}),
            "exec",
        ),
    ];
    for (cluster, user, expected_fragment) in cases {
        assert_rejected(
            validate_text(
                &build_kubeconfig(cluster, user),
                &KubeconfigPolicy::default(),
            ),
            NotReadyReason::UnsafeKubeconfig,
            expected_fragment,
        );
    }
    for (config, expected_fragment) in [
        (json!({"execProviderConfig": {"command": "aws"}}), "exec"),
        (json!({"tlsClientConfig": {"insecure": true}}), "insecure"),
    ] {
        assert_rejected(
            read_secret(build_argo_secret("a", config))
                .remove(0)
                .kubeconfig,
            NotReadyReason::UnsafeKubeconfig,
            expected_fragment,
        );
    }
}

#[test]
fn policy_allows_only_named_plugins_and_unverified_tls() {
    let policy = KubeconfigPolicy {
        allowed_exec_plugins: vec!["aws".into(), "./aws".into()],
        allow_insecure: true,
    };
    let validate_plugin = |command, variable| {
        let user =
            json!({"exec": {"command": command, "env": [{"name": variable, "value": TOKEN}]}});
        validate_text(
            &build_kubeconfig(json!({"insecure-skip-tls-verify": true}), user),
            &policy,
        )
    };
    assert!(validate_plugin("aws", "AWS_REGION").is_ok());
    assert_rejected(
        validate_plugin("./aws", "AWS_REGION"),
        NotReadyReason::UnsafeKubeconfig,
        "path",
    );
    assert_rejected(
        validate_plugin("gcloud", "AWS_REGION"),
        NotReadyReason::UnsafeKubeconfig,
        "gcloud",
    );
    for variable in [
        "PATH",
        "LD_PRELOAD",
        "PYTHONPATH",
        "AWS_CONFIG_FILE",
        "HOME",
    ] {
        assert_rejected(
            validate_plugin("aws", variable),
            NotReadyReason::UnsafeKubeconfig,
            variable,
        );
    }
    assert_rejected(
        validate_text(&TOKEN_KUBECONFIG.replace("https", "http"), &policy),
        NotReadyReason::UnsafeKubeconfig,
        "http://",
    );
}

#[test]
fn expiry_is_the_earlier_of_the_certificate_and_token_expiries() {
    let mut params = rcgen::CertificateParams::default();
    params.not_after = rcgen::date_time_ymd(2030, 1, 1);
    let key = rcgen::KeyPair::generate().unwrap();
    let certificate = STANDARD.encode(params.self_signed(&key).unwrap().pem());
    let key = STANDARD.encode(key.serialize_pem());
    for (exp, expected) in [
        (1_000_000_000, "2001-09-09T01:46:40Z"),
        (2_000_000_000, "2030-01-01T00:00:00Z"),
    ] {
        let token = format!(
            "e30.{}.e30",
            URL_SAFE_NO_PAD.encode(json!({"exp": exp}).to_string())
        );
        let user =
            json!({"token": token, "client-certificate-data": certificate, "client-key-data": key});
        assert_eq!(
            validate_text(
                &build_kubeconfig(json!({}), user),
                &KubeconfigPolicy::default()
            )
            .unwrap()
            .expiry,
            expected.parse().ok()
        );
    }
}

fn claim_paris(names: &mut NameClaims, secret_name: &str, created: &str) {
    let mut secret = build_secret(
        secret_name,
        json!({"istio/multiCluster": "true"}),
        &[("paris", TOKEN_KUBECONFIG)],
    );
    secret["metadata"]["creationTimestamp"] = format!("{created}-01-01T00:00:00Z").into();
    names.set_registrations(&ObjectKey::new("fleet", secret_name), read_secret(secret));
}

fn resolve_owner_of_paris(names: &mut NameClaims) -> SmolStr {
    names
        .resolve_dirty_names()
        .into_iter()
        .find(|(name, _)| name == "paris")
        .unwrap()
        .1
        .unwrap()
        .secret
        .name
}

#[test]
fn name_is_assigned_to_the_oldest_secret_and_stays_with_its_owner() {
    let mut names = NameClaims::default();
    claim_paris(&mut names, "a", "2022");
    claim_paris(&mut names, "b", "2021");
    assert_eq!(resolve_owner_of_paris(&mut names), "b");
    claim_paris(&mut names, "c", "2020");
    assert_eq!(resolve_owner_of_paris(&mut names), "b");
    names.set_registrations(&ObjectKey::new("fleet", "b"), Vec::new());
    assert_eq!(resolve_owner_of_paris(&mut names), "c");
}

#[test]
fn persisted_owner_keeps_its_name_against_an_older_secret() {
    let mut restarted = NameClaims::default();
    restarted.restore_owner("paris".into(), ObjectKey::new("fleet", "b"));
    claim_paris(&mut restarted, "b", "2021");
    claim_paris(&mut restarted, "c", "2020");
    let (name, duplicate) = restarted.resolve_dirty_names().pop().unwrap();
    assert!(name.starts_with("paris-duplicate-"));
    assert_rejected(
        duplicate.unwrap().kubeconfig,
        NotReadyReason::Duplicate,
        "belongs to Secret fleet/b",
    );
}

#[test]
fn identity_is_assigned_to_its_persisted_member_or_else_the_oldest_secret() {
    let old = SmolStr::from("old");
    let young = SmolStr::from("young");
    let id = SmolStr::from("id");
    for (persisted, winner) in [("young", &young), ("unregistered", &old)] {
        let mut identities = IdentityClaims::default();
        identities.claim(&persisted.into(), &id).unwrap();
        let build_precedence = |second| {
            (
                jiff::Timestamp::from_second(second).ok(),
                ObjectKey::default(),
            )
        };
        identities.start_arbitration(HashMap::from([
            (old.clone(), build_precedence(1)),
            (young.clone(), build_precedence(2)),
        ]));
        identities.record_first_attempt(&young, Some(&id));
        identities.record_first_attempt(&old, Some(&id));
        identities.finish_arbitration(|_| true);
        assert_eq!(identities.claim(&"third".into(), &id), Err(winner.clone()));
    }
}
