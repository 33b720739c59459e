//! The agent data in a member's Secret: which keys authenticate, and how a report changes them.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use landfall_api::well_known;
use landfall_multicluster::MEMBER_LABEL;

use super::relay::RelayClient;
use crate::{
    kubeconfig,
    secret_data::{self, get_text, hash_key},
    wire::CredentialReport,
};

/// One version of a member's Secret, reduced to what the listener needs.
pub struct AgentRecord {
    member: String,
    resource_version: Option<String>,
    /// Only the hash is needed for comparison, so the member's token is not retained.
    kubeconfig_hash: String,
    credential_hash: Option<String>,
    join_token: Option<StoredJoinToken>,
    /// `None` if the Secret lacks valid relay settings.
    pub relay: Option<RelayClient>,
}

struct StoredJoinToken {
    token_hash: String,
    expires: Timestamp,
    identity: Option<String>,
}

/// The hashes of the keys that a peer presented, and the cluster identity that it claimed.
#[derive(Clone, Default)]
pub struct PresentedKeys {
    pub key_hashes: Vec<String>,
    pub identity: String,
}

/// Why a peer's keys were rejected.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[error("{}", self.reason())]
pub enum AuthenticationError {
    /// Also returned for an unknown member, so that the response does not reveal which members
    /// exist.
    UnknownKey,
    Expired,
    WrongCluster,
}

impl AuthenticationError {
    /// The message that is sent to the peer.
    pub fn reason(self) -> &'static str {
        match self {
            Self::UnknownKey => {
                "the join token or credential is used, revoked or unknown, as after this \
                 cluster is restored from a backup; run `landfall join --agent` again, and apply \
                 the result here"
            }
            Self::Expired => "the join token has expired; run `landfall join --agent` again",
            Self::WrongCluster => {
                "the join token is for another cluster; run `landfall join --agent` with --replace"
            }
        }
    }
}

impl AgentRecord {
    /// Returns `None` unless `secret` registers a member. A member that is leaving keeps its agent,
    /// which the purge needs.
    pub fn from_secret(secret: &Secret) -> Option<Self> {
        secret
            .labels()
            .get(MEMBER_LABEL)
            .filter(|value| ["true", well_known::LEAVING].contains(&value.as_str()))?;
        let kubeconfig = get_text(secret, secret_data::KUBECONFIG);
        let get_owned = |key| get_text(secret, key).map(String::from);
        let expires =
            get_text(secret, secret_data::JOIN_EXPIRES).and_then(|time| time.parse().ok());
        let build_join_token = |(token_hash, expires)| StoredJoinToken {
            token_hash,
            expires,
            identity: get_owned(secret_data::JOIN_IDENTITY),
        };
        Some(Self {
            member: secret.name_any(),
            resource_version: secret.resource_version(),
            kubeconfig_hash: hash_key(kubeconfig.unwrap_or_default()),
            // If the member has since joined directly, its former agent's credential is invalid.
            credential_hash: get_owned(secret_data::CREDENTIAL_HASH)
                .filter(|_| kubeconfig.is_none_or(kubeconfig::is_tunnelled)),
            join_token: get_owned(secret_data::JOIN_TOKEN_HASH)
                .zip(expires)
                .map(build_join_token),
            relay: RelayClient::from_secret(secret).ok(),
        })
    }

    /// Succeeds if `keys` include the current credential, or a join token that is valid at `now`
    /// for the peer's cluster.
    pub fn authenticate_agent(
        &self,
        keys: &PresentedKeys,
        now: Timestamp,
    ) -> Result<(), AuthenticationError> {
        if self
            .credential_hash
            .as_ref()
            .is_some_and(|hash| keys.key_hashes.contains(hash))
        {
            return Ok(());
        }
        let join = self
            .find_presented_join_token(keys)
            .ok_or(AuthenticationError::UnknownKey)?;
        if join.expires <= now {
            return Err(AuthenticationError::Expired);
        }
        if join
            .identity
            .as_ref()
            .is_some_and(|identity| *identity != keys.identity)
        {
            return Err(AuthenticationError::WrongCluster);
        }
        Ok(())
    }

    /// Succeeds if `keys` include the relay key.
    pub fn authenticate_relay_client(
        &self,
        keys: &PresentedKeys,
    ) -> Result<(), AuthenticationError> {
        match &self.relay {
            Some(relay) if keys.key_hashes.contains(&relay.compute_key_hash()) => Ok(()),
            _ => Err(AuthenticationError::UnknownKey),
        }
    }

    /// Builds the patch that stores an authenticated agent's `report` and consumes its join token.
    /// Returns `None` if nothing changes.
    ///
    /// The patch has this record's `resourceVersion` as a precondition, so only one of two agents
    /// with the same token succeeds.
    pub fn build_report_patch(
        &self,
        keys: &PresentedKeys,
        report: &CredentialReport,
    ) -> Option<String> {
        let kubeconfig = kubeconfig::render_tunnel_kubeconfig(
            &self.member,
            report.ca.as_deref(),
            Some(&report.login),
        );
        let mut changes = Vec::new();
        if hash_key(&kubeconfig) != self.kubeconfig_hash {
            changes.push((secret_data::KUBECONFIG, Some(kubeconfig.as_str())));
        }
        if self.credential_hash.as_ref() != Some(&report.credential_hash) {
            changes.push((secret_data::CREDENTIAL_HASH, Some(&report.credential_hash)));
        }
        if self.find_presented_join_token(keys).is_some() {
            changes.extend(
                [
                    secret_data::JOIN_TOKEN_HASH,
                    secret_data::JOIN_EXPIRES,
                    secret_data::JOIN_IDENTITY,
                ]
                .map(|key| (key, None)),
            );
        }
        (!changes.is_empty())
            .then(|| secret_data::build_merge_patch(self.resource_version.as_deref(), &changes))
    }

    fn find_presented_join_token(&self, keys: &PresentedKeys) -> Option<&StoredJoinToken> {
        self.join_token
            .as_ref()
            .filter(|join| keys.key_hashes.contains(&join.token_hash))
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::ByteString;
    use serde_json::{Value, json};

    use super::*;
    use crate::{JoinToken, generate_identity_secret, wire::ApiServerLogin};

    fn build_timestamp(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn present_keys(keys: &[&str]) -> PresentedKeys {
        PresentedKeys {
            key_hashes: keys.iter().map(|key| hash_key(key)).collect(),
            identity: "cluster-a".into(),
        }
    }

    fn build_report(credential: &str) -> CredentialReport {
        let login = ApiServerLogin {
            server_name: "kubernetes".into(),
            path_prefix: "/".into(),
            token: "t".into(),
        };
        CredentialReport {
            credential_hash: hash_key(credential),
            ca: None,
            login,
        }
    }

    /// Returns a member's Secret with a join token that expires at second 100, and the token.
    fn build_secret_with_join_token(identity: Option<&str>) -> (Secret, String) {
        let metadata =
            json!({"name": "a", "resourceVersion": "7", "labels": {MEMBER_LABEL: "true"}});
        let mut secret = serde_json::from_value(json!({ "metadata": metadata })).unwrap();
        let join_token = JoinToken::new(
            "a",
            "https://hub".parse().unwrap(),
            &generate_identity_secret().unwrap(),
        )
        .unwrap();
        join_token
            .write_to_member_secret(&mut secret, build_timestamp(100), identity.map(Into::into))
            .unwrap();
        (
            secret,
            join_token.to_agent_secret_data(None)[secret_data::JOIN_TOKEN]
                .as_str()
                .unwrap()
                .into(),
        )
    }

    fn apply_report(secret: &mut Secret, keys: &PresentedKeys, report: &CredentialReport) {
        let patch: Value = serde_json::from_str(
            &AgentRecord::from_secret(secret)
                .unwrap()
                .build_report_patch(keys, report)
                .unwrap(),
        )
        .unwrap();
        assert_eq!(patch["metadata"], json!({"resourceVersion": "7"}));
        let data = secret.data.as_mut().unwrap();
        for (key, value) in patch["data"].as_object().unwrap() {
            data.remove(key);
            data.extend(
                serde_json::from_value::<Option<ByteString>>(value.clone())
                    .unwrap()
                    .map(|bytes| (key.clone(), bytes)),
            );
        }
    }

    fn authenticate_keys(
        secret: &Secret,
        keys: &[&str],
        second: i64,
    ) -> Result<(), AuthenticationError> {
        AgentRecord::from_secret(secret)
            .unwrap()
            .authenticate_agent(&present_keys(keys), build_timestamp(second))
    }

    #[test]
    fn join_token_is_valid_until_expiry_and_only_for_its_cluster() {
        let (secret, token) = build_secret_with_join_token(Some("cluster-a"));
        assert_eq!(authenticate_keys(&secret, &[&token], 99), Ok(()));
        assert_eq!(
            authenticate_keys(&secret, &[&token], 100),
            Err(AuthenticationError::Expired)
        );
        assert_eq!(
            authenticate_keys(&secret, &["", &hash_key(&token)], 100),
            Err(AuthenticationError::UnknownKey)
        );
        let (secret, token) = build_secret_with_join_token(Some("cluster-b"));
        assert_eq!(
            authenticate_keys(&secret, &[&token], 0),
            Err(AuthenticationError::WrongCluster)
        );
    }

    #[test]
    fn report_consumes_the_join_token_and_revokes_the_previous_credential() {
        let (mut secret, token) = build_secret_with_join_token(None);
        apply_report(
            &mut secret,
            &present_keys(&[&token]),
            &build_report("first"),
        );
        assert_eq!(
            authenticate_keys(&secret, &[&token], 0),
            Err(AuthenticationError::UnknownKey)
        );
        assert_eq!(authenticate_keys(&secret, &["first"], 365 * 86_400), Ok(()));
        assert_eq!(
            AgentRecord::from_secret(&secret)
                .unwrap()
                .build_report_patch(&present_keys(&["first", &token]), &build_report("first")),
            None
        );

        // The agent stored a second credential, then failed before reporting it to the hub.
        assert_eq!(authenticate_keys(&secret, &["second", "first"], 0), Ok(()));
        apply_report(
            &mut secret,
            &present_keys(&["second", "first"]),
            &build_report("second"),
        );
        assert_eq!(
            authenticate_keys(&secret, &["first"], 0),
            Err(AuthenticationError::UnknownKey)
        );
    }

    #[test]
    fn direct_join_revokes_the_agent_credential() {
        let (mut secret, token) = build_secret_with_join_token(None);
        apply_report(
            &mut secret,
            &present_keys(&[&token]),
            &build_report("first"),
        );
        let direct = json!({"clusters": [{"cluster": {"server": "https://member"}}]}).to_string();
        secret
            .data
            .as_mut()
            .unwrap()
            .insert(secret_data::KUBECONFIG.into(), ByteString(direct.into()));
        assert_eq!(
            authenticate_keys(&secret, &["first"], 0),
            Err(AuthenticationError::UnknownKey)
        );
    }
}
