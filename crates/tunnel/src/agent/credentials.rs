//! Renews the agent's credential for the hub together with the hub's token for the member.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::{
    authentication::v1::TokenRequest,
    core::v1::{Secret, ServiceAccount},
};
use kube::{ResourceExt, config::AuthInfo};
use landfall_multicluster::{ResourcePath, WriteOptions};
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::{Agent, format_agent_secret_name, format_service_account_name};
use crate::{
    error_chain::format_error_chain,
    secret_data::{
        self, KeyGenerationError, MissingKey, generate_key, get_required_text, get_text, hash_key,
    },
    wire::{ApiServerLogin, CredentialReport},
};

/// The hub accepts one credential. The older ones are needed if the newest never reached the hub,
/// or if the hub was restored from a backup.
const MAX_RETAINED_CREDENTIALS: usize = 26;
const TOKEN_LIFETIME: Duration = Duration::from_secs(30 * 86_400);
/// Timers do not advance while a machine is suspended, and the clock or the signing key may change
/// at any time.
const RENEWAL_RECHECK_INTERVAL: Duration = Duration::from_secs(60);
/// A newer token is not probed. Otherwise an API server that rejects every token would cause
/// continuous renewals.
const MIN_TOKEN_AGE_FOR_PROBE: SignedDuration = SignedDuration::from_mins(10);
const TOKEN_PROBE_TIMEOUT: Duration = Duration::from_secs(3);
const RENEWAL_RETRY_DELAY: Duration = Duration::from_secs(2);
/// The field manager of the agent's writes.
pub const AGENT_WRITE_OPTIONS: WriteOptions<'static> = WriteOptions::new("landfall-agent");

/// The step at which checking or renewing the credentials failed.
#[derive(Debug, thiserror::Error)]
enum RenewalError {
    #[error("cannot read the agent's Secret or ServiceAccount")]
    Read(#[source] landfall_multicluster::Error),
    #[error(transparent)]
    MissingKey(#[from] MissingKey),
    #[error("cannot parse the time of the last renewal")]
    ParseRenewalTime(#[from] jiff::Error),
    #[error("cannot build a client to probe the hub's token")]
    BuildProbeClient(#[source] Box<kube::Error>),
    #[error("cannot request a ServiceAccount token")]
    RequestToken(#[source] landfall_multicluster::Error),
    #[error("the TokenRequest response has no status")]
    NoTokenIssued,
    #[error(transparent)]
    GenerateCredential(#[from] KeyGenerationError),
    #[error("cannot update the agent's Secret")]
    UpdateSecret(#[source] landfall_multicluster::Error),
}

/// Returns the credentials in the agent's `secret`, newest first.
pub fn read_credentials(secret: &Secret) -> Vec<&str> {
    get_text(secret, secret_data::CREDENTIALS)
        .unwrap_or_default()
        .split_whitespace()
        .collect()
}

/// Returns the time until the next renewal, or `None` if one is due at `now`. The result depends on
/// the token's actual lifetime, which may be shorter than requested.
fn compute_time_until_renewal(
    secret: &Secret,
    inputs_digest: &str,
    renew_after: Duration,
    now: Timestamp,
) -> Option<Duration> {
    let read_time = |key| get_text(secret, key)?.parse::<Timestamp>().ok();
    let renewed = read_time(secret_data::RENEWED)?;
    let expires = read_time(secret_data::API_TOKEN_EXPIRES)?;
    let is_complete =
        !read_credentials(secret).is_empty() && get_text(secret, secret_data::API_TOKEN).is_some();
    if !is_complete || get_text(secret, secret_data::RENEWED_FOR) != Some(inputs_digest) {
        return None;
    }
    // The lower bound prevents continuous renewals if the local clock is far ahead of the API
    // server's.
    let half_life = (expires.duration_since(renewed) / 2)
        .max(SignedDuration::from_mins(5))
        .unsigned_abs();
    half_life
        .min(renew_after)
        .checked_sub(now.duration_since(renewed).try_into().ok()?)
}

impl Agent {
    /// Returns the current credentials or, if `await_renewal` is set, those of the next renewal.
    /// Retries on every error.
    pub(super) async fn wait_for_report(&self, await_renewal: bool) -> CredentialReport {
        loop {
            let delay = match self.renew_if_due().await {
                Ok((_, Some(remaining))) if await_renewal => {
                    remaining.min(RENEWAL_RECHECK_INTERVAL)
                }
                Ok((report, _)) => return report,
                Err(error) => {
                    tracing::warn!(
                        cause = format_error_chain(&error),
                        "cannot renew the credentials"
                    );
                    RENEWAL_RETRY_DELAY
                }
            };
            sleep(delay).await;
        }
    }

    /// Renews the credentials if a renewal is due. Returns them with the time until the next
    /// renewal, which is `None` if this call renewed them.
    async fn renew_if_due(&self) -> Result<(CredentialReport, Option<Duration>), RenewalError> {
        let secret_path = ResourcePath::of::<Secret>()
            .in_namespace(&self.namespace)
            .with_name(format_agent_secret_name(&self.fleet_id));
        let account_path = ResourcePath::of::<ServiceAccount>()
            .in_namespace(&self.namespace)
            .with_name(format_service_account_name(&self.fleet_id));
        let (secret, service_account) = tokio::try_join!(
            self.cluster.get(&secret_path),
            self.cluster.get::<ServiceAccount>(&account_path)
        )
        .map_err(RenewalError::Read)?;
        let join_token = get_text(&secret, secret_data::JOIN_TOKEN).unwrap_or_default();
        let inputs_digest = hash_key(&format!(
            "{join_token} {:?} {:?}",
            service_account.uid(),
            secret.uid()
        ));
        if let Some(remaining) =
            compute_time_until_renewal(&secret, &inputs_digest, self.renew_after, Timestamp::now())
            && !self.is_token_rejected(&secret).await?
        {
            return Ok((self.build_report(&secret)?, Some(remaining)));
        }

        // The token is bound to the Secret, so the member's administrator can revoke the hub's
        // access by deleting the Secret.
        let request = json!({"spec": {
            "expirationSeconds": TOKEN_LIFETIME.as_secs(),
            "boundObjectRef": {
                "apiVersion": "v1",
                "kind": "Secret",
                "name": secret.name_any(),
                "uid": secret.uid(),
            },
        }});
        let issued: TokenRequest = self
            .cluster
            .create(
                &account_path.with_subresource("token"),
                request.to_string(),
                AGENT_WRITE_OPTIONS,
            )
            .await
            .map_err(RenewalError::RequestToken)?;
        let issued = issued.status.ok_or(RenewalError::NoTokenIssued)?;
        let credential = generate_key()?;
        let retained: Vec<_> = [&*credential]
            .into_iter()
            .chain(read_credentials(&secret))
            .take(MAX_RETAINED_CREDENTIALS)
            .collect();
        let retained = retained.join("\n");
        let now = Timestamp::now().to_string();
        let expires = issued.expiration_timestamp.0.to_string();
        let changes = [
            (secret_data::CREDENTIALS, Some(retained.as_str())),
            (secret_data::API_TOKEN, Some(&issued.token)),
            (secret_data::API_TOKEN_EXPIRES, Some(&expires)),
            (secret_data::RENEWED, Some(&now)),
            (secret_data::RENEWED_FOR, Some(&inputs_digest)),
        ];
        // Store the credential before reporting it, so that no failure leaves the hub with a
        // credential that the agent lacks.
        let patch = secret_data::build_merge_patch(secret.resource_version().as_deref(), &changes);
        let updated_secret = self
            .cluster
            .merge_patch(&secret_path, patch, AGENT_WRITE_OPTIONS)
            .await
            .map_err(RenewalError::UpdateSecret)?;
        tracing::info!("renewed the credentials");
        Ok((self.build_report(&updated_secret)?, None))
    }

    /// Returns whether the API server responds to the hub's token with 401, as it does after its
    /// signing key or issuer changes.
    async fn is_token_rejected(&self, secret: &Secret) -> Result<bool, RenewalError> {
        let renewed: Timestamp = get_required_text(secret, secret_data::RENEWED)?.parse()?;
        if Timestamp::now().duration_since(renewed) < MIN_TOKEN_AGE_FOR_PROBE {
            return Ok(false);
        }
        let mut config = self.api_server.clone();
        config.auth_info = AuthInfo {
            token: Some(get_required_text(secret, secret_data::API_TOKEN)?.into()),
            ..AuthInfo::default()
        };
        let client = kube::Client::try_from(config)
            .map_err(|error| RenewalError::BuildProbeClient(error.into()))?;
        let response = timeout(TOKEN_PROBE_TIMEOUT, client.list_core_api_versions()).await;
        Ok(matches!(response, Ok(Err(kube::Error::Api(status))) if status.code == 401))
    }

    fn build_report(&self, secret: &Secret) -> Result<CredentialReport, RenewalError> {
        let server = &self.api_server;
        let encode_pem = |der| {
            format!(
                "-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n",
                BASE64_STANDARD.encode(der)
            )
        };
        let login = ApiServerLogin {
            server_name: server
                .tls_server_name
                .as_deref()
                .or(server.cluster_url.host())
                .unwrap_or_default()
                .into(),
            path_prefix: server.cluster_url.path().into(),
            token: get_required_text(secret, secret_data::API_TOKEN)?.into(),
        };
        Ok(CredentialReport {
            credential_hash: hash_key(
                read_credentials(secret)
                    .first()
                    .ok_or(MissingKey(secret_data::CREDENTIALS))?,
            ),
            ca: server
                .root_cert
                .as_ref()
                .map(|roots| roots.iter().map(encode_pem).collect()),
            login,
        })
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::ByteString;

    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    fn compute_hours_until_renewal(expires: &str, inputs_digest: &str, now: &str) -> Option<u64> {
        let data = [
            (secret_data::CREDENTIALS, "c"),
            (secret_data::API_TOKEN, "t"),
            (secret_data::API_TOKEN_EXPIRES, &format!("{expires}T00:00Z")),
            (secret_data::RENEWED, "2030-01-01T00:00Z"),
            (secret_data::RENEWED_FOR, "current-inputs"),
        ];
        let data = data.map(|(key, value)| (key.to_owned(), ByteString(value.into())));
        let secret = Secret {
            data: Some(data.into()),
            ..Secret::default()
        };
        let remaining = compute_time_until_renewal(
            &secret,
            inputs_digest,
            168 * HOUR,
            format!("{now}T00:00Z").parse().unwrap(),
        );
        remaining.map(|remaining| remaining.as_secs() / HOUR.as_secs())
    }

    #[test]
    fn renewal_is_due_after_the_period_or_half_the_token_lifetime() {
        assert_eq!(
            compute_hours_until_renewal("2030-01-31", "current-inputs", "2030-01-02"),
            Some(144)
        );
        assert_eq!(
            compute_hours_until_renewal("2030-01-02", "current-inputs", "2030-01-01"),
            Some(12)
        );
    }

    #[test]
    fn renewal_is_due_after_downtime_clock_rollback_or_a_new_join_token() {
        assert_eq!(
            compute_hours_until_renewal("2030-01-31", "current-inputs", "2030-03-01"),
            None
        );
        assert_eq!(
            compute_hours_until_renewal("2030-01-31", "current-inputs", "2020-01-01"),
            None
        );
        assert_eq!(
            compute_hours_until_renewal("2030-01-31", "other-inputs", "2030-01-02"),
            None
        );
    }
}
