//! The join token that `landfall join --agent` writes to the hub's Secret and the agent's Secret.

use jiff::Timestamp;
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::ResourceExt;
use landfall_multicluster::find_kubeconfig_key;
use serde_json::{Value, json};

use crate::{
    kubeconfig::render_tunnel_kubeconfig,
    secret_data::{self, KeyGenerationError, generate_key, hash_key},
    wire::{
        tls::{self, TlsConfigError},
        url::{HubUrl, ProxyUrl},
    },
};

/// A single-use token, with the URL and CA of the hub that accepts it.
pub struct JoinToken {
    member: String,
    hub_url: HubUrl,
    hub_ca: String,
    token: String,
}

/// An error from creating or storing a [`JoinToken`].
#[derive(Debug, thiserror::Error)]
pub enum JoinTokenError {
    #[error("cannot use Secret {secret}")]
    ReadHubCa {
        secret: String,
        source: TlsConfigError,
    },
    #[error(transparent)]
    GenerateKey(#[from] KeyGenerationError),
}

impl JoinToken {
    /// Generates a token for `member`. `identity` is the hub's Secret
    /// [`IDENTITY_SECRET`](crate::IDENTITY_SECRET).
    pub fn new(member: &str, hub_url: HubUrl, identity: &Secret) -> Result<Self, JoinTokenError> {
        let hub_ca = tls::read_ca(identity).map_err(|source| JoinTokenError::ReadHubCa {
            secret: identity.name_any(),
            source,
        })?;
        Ok(Self {
            member: member.into(),
            hub_url,
            hub_ca: hub_ca.into(),
            token: generate_key()?,
        })
    }

    /// Writes the token's hash to the member's `secret` on the hub, replacing any earlier token.
    ///
    /// If `identity` is set, only that cluster can use the token. The member's current credentials
    /// stay valid until the token is used.
    pub fn write_to_member_secret(
        &self,
        secret: &mut Secret,
        expires: Timestamp,
        identity: Option<String>,
    ) -> Result<(), JoinTokenError> {
        secret
            .labels_mut()
            .insert(secret_data::AGENT_LABEL.into(), "true".into());
        let kubeconfig_key = find_kubeconfig_key(secret).map(str::to_owned);
        let data = secret.data.get_or_insert_default();
        let render_placeholder =
            || ByteString(render_tunnel_kubeconfig(&self.member, Some(&self.hub_ca), None).into());
        let kubeconfig = kubeconfig_key
            .and_then(|key| data.remove(&key))
            .unwrap_or_else(render_placeholder);
        data.entry(secret_data::KUBECONFIG.into())
            .or_insert(kubeconfig);
        data.entry(secret_data::RELAY_KEY.into())
            .or_insert(ByteString(generate_key()?.into()));
        let values = [
            (secret_data::HUB_URL, self.hub_url.to_string()),
            (secret_data::HUB_CA, self.hub_ca.clone()),
            (secret_data::JOIN_TOKEN_HASH, hash_key(&self.token)),
            (secret_data::JOIN_EXPIRES, expires.to_string()),
            (secret_data::JOIN_IDENTITY, identity.unwrap_or_default()),
        ];
        data.extend(values.map(|(key, value)| (key.into(), ByteString(value.into()))));
        Ok(())
    }

    /// Returns the `stringData` of the agent's Secret. Every key is present, because applying the
    /// manifest would not remove an omitted key.
    pub fn to_agent_secret_data(&self, proxy: Option<&ProxyUrl>) -> Value {
        let proxy_url = proxy.map(ProxyUrl::to_string_with_credentials);
        json!({
            secret_data::MEMBER: self.member,
            secret_data::HUB_URL: self.hub_url.to_string(),
            secret_data::HUB_CA: format!("{}\n", self.hub_ca),
            secret_data::JOIN_TOKEN: self.token,
            secret_data::PROXY_URL: proxy_url.unwrap_or_default(),
        })
    }
}
