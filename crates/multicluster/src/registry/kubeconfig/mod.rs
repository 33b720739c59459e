//! Parses and validates a kubeconfig as untrusted data. The result is built only from validated
//! inline fields.

mod expiry;
mod policy;

use std::sync::Arc;

use base64::{Engine, engine::general_purpose::STANDARD};
use http::Uri;
use jiff::Timestamp;
use kube::config::{AuthInfo, Cluster, ExecAuthCluster, ExecConfig, Kubeconfig, KubeconfigError};
use ring::digest::{SHA256, digest};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use secrecy::ExposeSecret;
use serde_json::json;

pub(super) use policy::KubeconfigPolicy;
use policy::{build_unsafe_error, enforce_policy};

use crate::client::connection_state::ConnectionError;

/// The configuration for connecting to a member. Two values are equal if a connection made with one
/// is valid for the other.
pub(super) struct ValidatedKubeconfig {
    pub config: Arc<kube::Config>,
    pub expiry: Option<Timestamp>,
    fingerprint: Vec<u8>,
}

impl PartialEq for ValidatedKubeconfig {
    fn eq(&self, other: &Self) -> bool {
        self.fingerprint == other.fingerprint
    }
}

pub(super) fn decode_utf8(bytes: &[u8]) -> Result<&str, ConnectionError> {
    let text = str::from_utf8(bytes).map_err(|_| {
        ConnectionError::invalid_kubeconfig("the kubeconfig is not UTF-8 text; save it as UTF-8")
    })?;
    Ok(text.trim_start_matches('\u{feff}'))
}

pub(super) fn parse_kubeconfig(bytes: &[u8]) -> Result<Kubeconfig, ConnectionError> {
    let text = decode_utf8(bytes)?;
    // The parser's own message quotes the lines around the error, which may contain the credential.
    Kubeconfig::from_yaml(text).map_err(|error| {
        if decode_base64(text).is_some() {
            return ConnectionError::invalid_kubeconfig(
                "the kubeconfig is base64 text; encode it once under data, or not at all under \
                 stringData",
            );
        }
        let line_suffix = match error {
            KubeconfigError::Parse(error) => error
                .location()
                .map(|location| format!(" at line {}", location.line())),
            _ => None,
        };
        let remedy = "store the output of `kubectl config view --minify --flatten`";
        ConnectionError::invalid_kubeconfig(format!(
            "the kubeconfig cannot be parsed{}; {remedy}",
            line_suffix.unwrap_or_default()
        ))
    })
}

/// Validates the cluster and user of the current context. Other entries are never used.
pub(super) fn validate_kubeconfig(
    kubeconfig: &Kubeconfig,
    policy: &KubeconfigPolicy,
) -> Result<ValidatedKubeconfig, ConnectionError> {
    let (cluster, user) = resolve_current_context(kubeconfig)?;
    enforce_policy(cluster, &user, policy)?;
    let mut config = kube::Config::new(parse_server_url(cluster)?);
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify == Some(true);
    config.tls_server_name = get_non_empty(&cluster.tls_server_name).map(Into::into);
    config.proxy_url = get_non_empty(&cluster.proxy_url)
        .map(parse_proxy_url)
        .transpose()?;
    config.root_cert = get_non_empty(&cluster.certificate_authority_data)
        .map(|data| parse_certificates("certificate-authority-data", data))
        .transpose()?;
    if config.accept_invalid_certs {
        // Avoids loading the system's root certificates, which would not be used.
        config.root_cert.get_or_insert_default();
    }

    let certificate = get_non_empty(&user.client_certificate_data);
    let chain = certificate
        .map(|data| parse_certificates("client-certificate-data", data))
        .transpose()?;
    let key = user
        .client_key_data
        .as_ref()
        .map(|key| key.expose_secret())
        .filter(|key| !key.is_empty());
    if certificate.is_some() != key.is_some() {
        return Err(ConnectionError::invalid_kubeconfig(
            "client-certificate-data and client-key-data must be set together; add the missing \
             field",
        ));
    }
    let token = user
        .token
        .clone()
        .filter(|token| !token.expose_secret().trim().is_empty());
    let expiry = expiry::find_earliest_expiry(
        chain.iter().flatten(),
        token.as_ref().map(|token| token.expose_secret()),
    );
    config.auth_info = AuthInfo {
        token,
        username: get_non_empty(&user.username).map(Into::into),
        password: user.password,
        client_certificate_data: certificate.map(remove_whitespace),
        client_key_data: key.map(|key| remove_whitespace(key).into()),
        impersonate: get_non_empty(&user.impersonate).map(Into::into),
        impersonate_uid: user.impersonate_uid,
        impersonate_groups: user.impersonate_groups,
        impersonate_user_extra: user.impersonate_user_extra,
        exec: user.exec.map(|plugin| ExecConfig {
            cluster: ExecAuthCluster::try_from(cluster).ok(),
            ..plugin
        }),
        ..Default::default()
    };
    let mut used_fields = json!([cluster, config.auth_info]);
    used_fields.sort_all_objects();
    Ok(ValidatedKubeconfig {
        config: Arc::new(config),
        expiry,
        fingerprint: digest(&SHA256, used_fields.to_string().as_bytes())
            .as_ref()
            .to_vec(),
    })
}

fn resolve_current_context(
    kubeconfig: &Kubeconfig,
) -> Result<(&Cluster, AuthInfo), ConnectionError> {
    let build_missing_error = |entry_type, name: &str| {
        ConnectionError::invalid_kubeconfig(format!(
            "the kubeconfig has no {entry_type} named {name:?}; add it"
        ))
    };
    let named = match (
        get_non_empty(&kubeconfig.current_context),
        &kubeconfig.contexts[..],
    ) {
        (Some(name), contexts) => contexts
            .iter()
            .find(|context| context.name == name)
            .ok_or_else(|| build_missing_error("context", name))?,
        (None, [only]) => only,
        (None, []) => {
            return Err(ConnectionError::invalid_kubeconfig(
                "the kubeconfig has no context; add one",
            ));
        }
        (None, _) => {
            return Err(ConnectionError::invalid_kubeconfig(
                "the kubeconfig has several contexts; set current-context",
            ));
        }
    };
    let context = named
        .context
        .as_ref()
        .ok_or_else(|| build_missing_error("context", &named.name))?;
    let cluster = kubeconfig
        .clusters
        .iter()
        .find(|cluster| cluster.name == context.cluster);
    let cluster = cluster
        .and_then(|named| named.cluster.as_ref())
        .ok_or_else(|| build_missing_error("cluster", &context.cluster))?;
    let Some(name) = get_non_empty(&context.user) else {
        return Ok((cluster, AuthInfo::default()));
    };
    let user = kubeconfig
        .auth_infos
        .iter()
        .find(|user| user.name == name)
        .ok_or_else(|| build_missing_error("user", name))?;
    Ok((cluster, user.auth_info.clone().unwrap_or_default()))
}

fn parse_server_url(cluster: &Cluster) -> Result<Uri, ConnectionError> {
    let url = get_non_empty(&cluster.server).and_then(|server| server.parse::<Uri>().ok());
    let has_no_userinfo_or_query = |url: &Uri| {
        url.query().is_none()
            && url
                .authority()
                .is_some_and(|host| !host.as_str().contains('@'))
    };
    match url {
        Some(url) if url.scheme_str() == Some("http") => Err(build_unsafe_error(
            "server is plain http://, which would expose the credential; use https://",
        )),
        Some(url) if url.scheme_str() == Some("https") && has_no_userinfo_or_query(&url) => Ok(url),
        _ => Err(ConnectionError::invalid_kubeconfig(
            "server must be a URL such as https://host:6443, without credentials or a query",
        )),
    }
}

fn parse_proxy_url(url: &str) -> Result<Uri, ConnectionError> {
    let url = url.parse::<Uri>().ok().filter(|url| {
        matches!(
            url.scheme_str(),
            Some("http" | "https" | "socks5" | "socks5h")
        )
    });
    url.ok_or_else(|| {
        ConnectionError::invalid_kubeconfig(
            "proxy-url must be an http://, https:// or socks5:// URL",
        )
    })
}

fn parse_certificates(field: &str, data: &str) -> Result<Vec<Vec<u8>>, ConnectionError> {
    let pem = decode_base64(data).unwrap_or_default();
    let chain: Option<Vec<_>> = CertificateDer::pem_slice_iter(&pem)
        .map(|der| Some(der.ok()?.to_vec()))
        .collect();
    chain.filter(|chain| !chain.is_empty()).ok_or_else(|| {
        ConnectionError::invalid_kubeconfig(format!("{field} must be a PEM certificate in base64"))
    })
}

fn decode_base64(text: &str) -> Option<Vec<u8>> {
    STANDARD.decode(remove_whitespace(text)).ok()
}

fn remove_whitespace(text: &str) -> String {
    text.split_whitespace().collect()
}

/// Returns the trimmed `field` unless it is empty. Some tools write an empty string for an unset
/// field.
fn get_non_empty(field: &Option<String>) -> Option<&str> {
    field
        .as_deref()
        .map(str::trim)
        .filter(|text| !text.is_empty())
}
