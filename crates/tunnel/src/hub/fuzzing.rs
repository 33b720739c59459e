//! The properties of the upgrade request's handling that the fuzz target `handshake` checks. The
//! request is read from memory, without TLS.

use std::sync::LazyLock;

use futures::FutureExt;
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::ResourceExt;
use landfall_multicluster::MEMBER_LABEL;
use tokio::sync::watch;

use super::{
    handshake::{AuthenticatedPeer, PeerRole, accept_upgrade},
    record::AgentRecord,
    registry::AgentRegistry,
};
use crate::{
    secret_data::{self, hash_key},
    wire,
};

// The seed inputs contain these values.
const MEMBER: &str = "paris";
const CREDENTIAL: &str = "test-credential";
const JOIN_TOKEN: &str = "test-join-token";
const JOIN_IDENTITY: &str = "test-identity";
const RELAY_KEY: &str = "test-relay-key";
const MAX_RESPONSE_BYTES: usize = 1024;

static REGISTRY: LazyLock<AgentRegistry> = LazyLock::new(build_registry);

/// Builds a registry with [`MEMBER`], and checks that it accepts a valid request.
fn build_registry() -> AgentRegistry {
    let data = [
        (secret_data::CREDENTIAL_HASH, hash_key(CREDENTIAL)),
        (secret_data::JOIN_TOKEN_HASH, hash_key(JOIN_TOKEN)),
        (secret_data::JOIN_EXPIRES, "9000-01-01T00:00:00Z".into()),
        (secret_data::JOIN_IDENTITY, JOIN_IDENTITY.into()),
        (secret_data::RELAY_KEY, RELAY_KEY.into()),
        (secret_data::HUB_URL, "https://hub.invalid".into()),
        (secret_data::HUB_CA, "unused".into()),
    ];
    let data = data.map(|(key, value)| (key.to_owned(), ByteString(value.into_bytes())));
    let mut secret = Secret {
        data: Some(data.into()),
        ..Secret::default()
    };
    secret.metadata.name = Some(MEMBER.into());
    secret
        .labels_mut()
        .insert(MEMBER_LABEL.into(), "true".into());
    let registry = AgentRegistry::new("landfall-system");
    registry.update_entry(MEMBER, AgentRecord::from_secret(&secret));
    for (path, key) in [
        (wire::AGENT_PATH, CREDENTIAL),
        (wire::RELAY_PATH, RELAY_KEY),
    ] {
        let request = format!(
            "GET {path} HTTP/1.1\r\nconnection: Upgrade\r\nupgrade: websocket\r\n\
             sec-websocket-version: 13\r\nsec-websocket-key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\
             landfall-member: {MEMBER}\r\nlandfall-keys: {key}\r\n\r\n"
        );
        let (peer, response) = handle_request(&registry, request.as_bytes(), true);
        assert!(peer.is_some(), "a valid request for {path} got {response}");
    }
    registry
}

/// Returns the peer that `request` authenticates, and the response.
fn handle_request(
    registry: &AgentRegistry,
    request: &[u8],
    is_leader: bool,
) -> (Option<AuthenticatedPeer>, String) {
    let (_sender, is_leader) = watch::channel(is_leader);
    let mut response = Vec::new();
    let stream = tokio::io::join(request, &mut response);
    let peer = accept_upgrade(stream, registry, &is_leader)
        .now_or_never()
        .expect("an in-memory stream never blocks")
        .ok()
        .map(|(peer, _)| peer);
    (peer, String::from_utf8_lossy(&response).into_owned())
}

/// Panics if the handling of `request` violates a property.
pub fn check_handshake(request: &[u8]) {
    let (peer, response) = handle_request(&REGISTRY, request, true);
    assert!(response.len() <= MAX_RESPONSE_BYTES, "{response}");
    assert_eq!(response.get(9..12) == Some("101"), peer.is_some());
    for key in [CREDENTIAL, JOIN_TOKEN, RELAY_KEY] {
        assert!(!response.contains(key), "a key is in {response}");
    }
    let Some(peer) = peer else {
        return;
    };
    let text = String::from_utf8_lossy(request);
    let is_authorized = match peer.role {
        PeerRole::Agent { .. } => {
            let has_join_token = text.contains(JOIN_TOKEN) && text.contains(JOIN_IDENTITY);
            text.contains(wire::AGENT_PATH) && (text.contains(CREDENTIAL) || has_join_token)
        }
        PeerRole::RelayClient => text.contains(wire::RELAY_PATH) && text.contains(RELAY_KEY),
    };
    assert!(is_authorized, "accepted without the role's key: {text}");
    assert_eq!(peer.member, MEMBER);
    let (standby_peer, _) = handle_request(&REGISTRY, request, false);
    assert!(standby_peer.is_none(), "a standby accepted {text}");
}
