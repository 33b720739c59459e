//! Runs exec credential plugins. kube's own runner blocks a thread, has no timeout, and includes
//! the plugin's output in its errors.

use std::{process::Stdio, time::Duration};

use base64::{Engine, engine::general_purpose::STANDARD};
use jiff::Timestamp;
use kube::config::{AuthInfo, ExecConfig};
use serde::Deserialize;
use serde_json::json;
use tokio::process::Command;

use crate::{NotReadyReason, client::connection_state::ConnectionError};

const PLUGIN_TIMEOUT: Duration = Duration::from_secs(30);

/// The step of running a plugin that failed. No variant contains the plugin's output.
#[derive(Debug, thiserror::Error)]
enum PluginError {
    #[error("cannot be started: {0}")]
    Start(std::io::Error),
    #[error("did not finish in {PLUGIN_TIMEOUT:?}")]
    Timeout,
    #[error("failed with {0}")]
    Exit(std::process::ExitStatus),
    #[error("printed no ExecCredential")]
    Decode,
}

#[derive(Deserialize)]
struct ExecCredential {
    status: Credential,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Credential {
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
    expiration_timestamp: Option<Timestamp>,
}

/// Replaces the plugin in `auth`, if any, with the credential that the plugin prints. Returns that
/// credential's expiry.
pub(super) async fn resolve_credential(
    auth: &mut AuthInfo,
) -> Result<Option<Timestamp>, ConnectionError> {
    let Some(plugin) = auth.exec.take() else {
        return Ok(None);
    };
    let credential = run_plugin(&plugin).await.map_err(|cause| {
        let name = plugin.command.as_deref().unwrap_or_default();
        let remedy =
            "check that the plugin is installed on this host and has its cloud credentials";
        ConnectionError::new(
            NotReadyReason::ExecPluginFailed,
            format!("the credential plugin {name:?} {cause}; {remedy}"),
        )
    })?;
    auth.token = credential.token.map(Into::into);
    if let (Some(certificate), Some(key)) = (
        credential.client_certificate_data,
        credential.client_key_data,
    ) {
        auth.client_certificate_data = Some(STANDARD.encode(certificate));
        auth.client_key_data = Some(STANDARD.encode(key).into());
    }
    Ok(credential.expiration_timestamp)
}

async fn run_plugin(plugin: &ExecConfig) -> Result<Credential, PluginError> {
    let mut request = json!({
        "apiVersion": plugin.api_version,
        "kind": "ExecCredential",
        "spec": {"interactive": false},
    });
    if plugin.provide_cluster_info {
        request["spec"]["cluster"] = json!(plugin.cluster);
    }
    let output = Command::new(plugin.command.as_deref().unwrap_or_default())
        .args(plugin.args.iter().flatten())
        .envs(
            plugin
                .env
                .iter()
                .flatten()
                .filter_map(|variable| variable.get("name").zip(variable.get("value"))),
        )
        .env("KUBERNETES_EXEC_INFO", request.to_string())
        .stdin(Stdio::null())
        .kill_on_drop(true)
        .output();
    let output = tokio::time::timeout(PLUGIN_TIMEOUT, output)
        .await
        .map_err(|_| PluginError::Timeout)?
        .map_err(PluginError::Start)?;
    if !output.status.success() {
        return Err(PluginError::Exit(output.status));
    }
    serde_json::from_slice::<ExecCredential>(&output.stdout)
        .map(|credential| credential.status)
        .map_err(|_| PluginError::Decode)
}

#[cfg(test)]
mod tests {
    use secrecy::ExposeSecret;

    use super::*;

    fn build_shell_plugin(script: &str) -> AuthInfo {
        let args = Some(vec!["-c".into(), script.into()]);
        AuthInfo {
            exec: Some(ExecConfig {
                command: Some("sh".into()),
                args,
                ..Default::default()
            }),
            ..Default::default()
        }
    }

    #[tokio::test]
    async fn reads_the_token_and_expiry_from_plugin_output() {
        let mut auth = build_shell_plugin(
            r#"echo '{"status":{"token":"abc","expirationTimestamp":"2031-01-01T00:00:00Z"}}'"#,
        );
        assert_eq!(
            resolve_credential(&mut auth).await.unwrap(),
            "2031-01-01T00:00:00Z".parse().ok()
        );
        assert_eq!(auth.token.unwrap().expose_secret(), "abc");
        assert!(auth.exec.is_none());
    }

    #[tokio::test]
    async fn error_omits_the_output_of_a_failed_plugin() {
        for script in ["echo hunter2; echo hunter2 >&2; exit 3", "echo hunter2"] {
            let error = resolve_credential(&mut build_shell_plugin(script))
                .await
                .unwrap_err();
            assert_eq!(error.reason, NotReadyReason::ExecPluginFailed);
            assert!(!error.message.contains("hunter2"), "{}", error.message);
        }
    }
}
