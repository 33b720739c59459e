//! Golden tests for the Secrets that `join --agent` writes to the hub and to the member.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use k8s_openapi::api::core::v1::Secret;
use landfall_tunnel::{
    JoinToken, format_agent_secret_name, format_service_account_name, generate_identity_secret,
};
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};

/// Creates a join token for member `edge`. No test connects to the hub URL.
fn create_join_token(identity: &Secret) -> JoinToken {
    JoinToken::new("edge", "https://127.0.0.1:8443".parse().unwrap(), identity).unwrap()
}

/// Returns the hub's Secret for the member after `join_token` is recorded in it.
fn build_hub_secret(join_token: &JoinToken) -> Secret {
    let mut secret = Secret::default();
    join_token
        .write_to_member_secret(
            &mut secret,
            "2030-01-01T00:00:00Z".parse().unwrap(),
            Some("cluster-uid".into()),
        )
        .unwrap();
    secret
}

/// Returns the data of `secret` as a JSON object of strings.
fn decode_data(secret: &Secret) -> Value {
    secret
        .data
        .iter()
        .flatten()
        .map(|(key, value)| (key.as_str(), str::from_utf8(&value.0).unwrap()))
        .collect()
}

#[test]
fn agent_secret_data_is_stable() {
    let identity = generate_identity_secret().unwrap();
    let data = create_join_token(&identity).to_agent_secret_data(None);
    let expected = json!({
        "member": "edge",
        "hub-url": "https://127.0.0.1:8443",
        "hub-ca": decode_data(&identity)["ca.crt"],
        "join-token": data["join-token"].as_str().unwrap(),
        "proxy-url": "",
    });
    assert_eq!(data, expected);
}

#[test]
fn join_token_is_32_bytes_in_unpadded_base64url() {
    let data = create_join_token(&generate_identity_secret().unwrap()).to_agent_secret_data(None);
    assert_eq!(
        BASE64_URL_SAFE_NO_PAD
            .decode(data["join-token"].as_str().unwrap())
            .unwrap()
            .len(),
        32
    );
}

#[test]
fn hub_secret_data_is_stable() {
    let identity = generate_identity_secret().unwrap();
    let join_token = create_join_token(&identity);
    let token_digest = digest(
        &SHA256,
        join_token.to_agent_secret_data(None)["join-token"]
            .as_str()
            .unwrap()
            .as_bytes(),
    );
    let token_hash: String = token_digest
        .as_ref()
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect();
    let data = decode_data(&build_hub_secret(&join_token));
    let expected = json!({
        "hub-url": "https://127.0.0.1:8443",
        "hub-ca": decode_data(&identity)["ca.crt"].as_str().unwrap().trim(),
        "join-token-sha256": token_hash,
        "join-expires": "2030-01-01T00:00:00Z",
        "join-identity": "cluster-uid",
        "kubeconfig": data["kubeconfig"].as_str().unwrap(),
        "relay-key": data["relay-key"].as_str().unwrap(),
    });
    assert_eq!(data, expected);
}

#[test]
fn hub_secret_label_is_stable() {
    let secret = build_hub_secret(&create_join_token(&generate_identity_secret().unwrap()));
    assert_eq!(
        json!(secret.metadata.labels),
        json!({"landfall.dev/agent": "true"})
    );
}

#[test]
fn kubeconfig_server_is_stable() {
    let data = decode_data(&build_hub_secret(&create_join_token(
        &generate_identity_secret().unwrap(),
    )));
    let kubeconfig: Value = serde_json::from_str(data["kubeconfig"].as_str().unwrap()).unwrap();
    assert_eq!(
        kubeconfig["clusters"][0]["cluster"]["server"],
        "https://agent.landfall.invalid/"
    );
}

#[test]
fn identity_secret_keys_are_stable() {
    let keys: Vec<_> = generate_identity_secret()
        .unwrap()
        .data
        .unwrap()
        .into_keys()
        .collect();
    assert_eq!(keys, ["ca.crt", "tls.crt", "tls.key"]);
}

#[test]
fn object_names_are_stable() {
    assert_eq!(
        generate_identity_secret().unwrap().metadata.name.unwrap(),
        "landfall-tunnel"
    );
    assert_eq!(
        format_agent_secret_name("production"),
        "landfall-agent-production"
    );
    assert_eq!(
        format_service_account_name("production"),
        "landfall-production"
    );
}
