//! The keys and values in the hub's member Secret and in the agent's Secret. The key names are a
//! stored format and never change.

use base64::{Engine, prelude::BASE64_STANDARD, prelude::BASE64_URL_SAFE_NO_PAD};
use k8s_openapi::api::core::v1::Secret;
use ring::{
    digest::{SHA256, digest},
    rand::{self, SystemRandom},
};
use serde_json::{Map, Value, json};

/// Label with the value `true` on the hub's Secret of a member that has an agent.
pub const AGENT_LABEL: &str = "landfall.dev/agent";

/// Both Secrets: the URL of the hub's tunnel listener.
pub const HUB_URL: &str = "hub-url";
/// Both Secrets: the listener's CA certificate, in PEM.
pub const HUB_CA: &str = "hub-ca";

/// Hub Secret: the member's kubeconfig.
pub const KUBECONFIG: &str = "kubeconfig";
/// Hub Secret: the hash of the unused join token.
pub const JOIN_TOKEN_HASH: &str = "join-token-sha256";
/// Hub Secret: the expiry time of the join token.
pub const JOIN_EXPIRES: &str = "join-expires";
/// Hub Secret: the identity of the only cluster that may use the join token. If absent, any may.
pub const JOIN_IDENTITY: &str = "join-identity";
/// Hub Secret: the hash of the agent's current credential.
pub const CREDENTIAL_HASH: &str = "credential-sha256";
/// Hub Secret: the key that authenticates relay clients.
pub const RELAY_KEY: &str = "relay-key";

/// Agent Secret, from the join manifests: the member's name.
pub const MEMBER: &str = "member";
/// Agent Secret, from the join manifests: the join token.
pub const JOIN_TOKEN: &str = "join-token";
/// Agent Secret, from the join manifests: the proxy through which to dial the hub.
pub const PROXY_URL: &str = "proxy-url";

/// Agent Secret, written by the agent: its credentials, one per line, newest first.
pub const CREDENTIALS: &str = "credentials";
/// Agent Secret, written by the agent: the ServiceAccount token that the hub uses.
pub const API_TOKEN: &str = "api-token";
/// Agent Secret, written by the agent: the expiry time of [`API_TOKEN`].
pub const API_TOKEN_EXPIRES: &str = "api-token-expires";
/// Agent Secret, written by the agent: the time of the last renewal.
pub const RENEWED: &str = "renewed";
/// Agent Secret, written by the agent: a digest of the join token and of the UIDs of the
/// ServiceAccount and the Secret at the last renewal. A change to any of them triggers a renewal.
pub const RENEWED_FOR: &str = "renewed-for";

/// A required key of a Secret is absent, blank or not UTF-8.
#[derive(Debug, thiserror::Error)]
#[error("the Secret has no value for key {0}")]
pub struct MissingKey(pub &'static str);

/// The operating system's random number generator failed.
#[derive(Debug, thiserror::Error)]
#[error("cannot generate a key: the system's random number generator failed")]
pub struct KeyGenerationError;

/// Returns the value of `key` without a byte order mark or surrounding whitespace, such as the
/// newline that an editor or `echo` adds. A blank value counts as absent.
pub fn get_text<'a>(secret: &'a Secret, key: &str) -> Option<&'a str> {
    let bytes = &secret.data.as_ref()?.get(key)?.0;
    Some(
        str::from_utf8(bytes)
            .ok()?
            .trim_start_matches('\u{feff}')
            .trim(),
    )
    .filter(|text| !text.is_empty())
}

/// Like [`get_text`], but an absent value is an error.
pub fn get_required_text<'a>(secret: &'a Secret, key: &'static str) -> Result<&'a str, MissingKey> {
    get_text(secret, key).ok_or(MissingKey(key))
}

/// Builds a merge patch that sets or removes the keys in `changes`, with `resource_version` as its
/// precondition.
pub fn build_merge_patch(
    resource_version: Option<&str>,
    changes: &[(&str, Option<&str>)],
) -> String {
    let encode = |value: Option<&str>| Value::from(value.map(|text| BASE64_STANDARD.encode(text)));
    let data: Map<_, _> = changes
        .iter()
        .map(|&(key, value)| (key.to_owned(), encode(value)))
        .collect();
    json!({"metadata": {"resourceVersion": resource_version}, "data": data}).to_string()
}

/// Generates 256 random bits, in base64, for a join token, a credential or a relay key.
pub fn generate_key() -> Result<String, KeyGenerationError> {
    let bytes: [u8; 32] = rand::generate(&SystemRandom::new())
        .or(Err(KeyGenerationError))?
        .expose();
    Ok(BASE64_URL_SAFE_NO_PAD.encode(bytes))
}

/// Returns the SHA-256 of `key` in hex. Keys are compared only as hashes, so the duration of a
/// comparison reveals nothing about a key.
pub fn hash_key(key: &str) -> String {
    digest(&SHA256, key.as_bytes())
        .as_ref()
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secret_keys_are_stable() {
        assert_eq!(AGENT_LABEL, "landfall.dev/agent");
        assert_eq!(HUB_URL, "hub-url");
        assert_eq!(HUB_CA, "hub-ca");
        assert_eq!(KUBECONFIG, "kubeconfig");
        assert_eq!(JOIN_TOKEN_HASH, "join-token-sha256");
        assert_eq!(JOIN_EXPIRES, "join-expires");
        assert_eq!(JOIN_IDENTITY, "join-identity");
        assert_eq!(CREDENTIAL_HASH, "credential-sha256");
        assert_eq!(RELAY_KEY, "relay-key");
        assert_eq!(MEMBER, "member");
        assert_eq!(JOIN_TOKEN, "join-token");
        assert_eq!(PROXY_URL, "proxy-url");
        assert_eq!(CREDENTIALS, "credentials");
        assert_eq!(API_TOKEN, "api-token");
        assert_eq!(API_TOKEN_EXPIRES, "api-token-expires");
        assert_eq!(RENEWED, "renewed");
        assert_eq!(RENEWED_FOR, "renewed-for");
    }

    #[test]
    fn key_hash_is_lowercase_hex_sha256() {
        assert_eq!(
            hash_key("abc"),
            "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"
        );
    }
}
