//! Converts the kubeconfig's credentials into a token that Landfall's HTTP API can authenticate.

use std::{fs, time::Duration};

use anyhow::{Context, Result, anyhow, bail};
use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use futures::FutureExt;
use http::{HeaderValue, Request, Response, header::AUTHORIZATION};
use kube::{
    Config,
    client::{Body, ConfigExt, middleware::AuthLayer},
};
use landfall_server::{certificate, limits};
use secrecy::ExposeSecret;
use tower::{BoxError, Layer, ServiceExt, service_fn};

/// A signed token must not expire before the event stream that it opens ends.
const SIGNED_TOKEN_TTL: Duration =
    limits::MAX_STREAM_DURATION.saturating_add(Duration::from_secs(300));

/// The credential that the CLI presents to the HTTP API.
pub enum ApiCredential {
    /// The value of `--token`.
    Token(String),
    /// A client certificate chain and its private key, in PEM, which sign a short-lived token.
    Certificate { chain: Vec<u8>, key: Vec<u8> },
    /// A static token, a token file or an exec plugin, which kube refreshes.
    Kubeconfig(AuthLayer),
}

impl ApiCredential {
    /// Extracts the credential of the current user in `config`.
    pub fn from_config(config: &Config) -> Result<Self> {
        let user = &config.auth_info;
        if user.impersonate.is_some() {
            bail!(
                "the kubeconfig impersonates another user, which Landfall's API does not \
                 support; pass that user's --token"
            );
        }
        let chain = read_inline_or_file(
            "client certificate",
            user.client_certificate_data.as_deref(),
            &user.client_certificate,
        )?;
        let key = read_inline_or_file(
            "client key",
            user.client_key_data.as_ref().map(|key| key.expose_secret()),
            &user.client_key,
        )?;
        // Like the API server, prefer the client certificate if there is also a token.
        match chain.zip(key) {
            Some((chain, key)) => Ok(Self::Certificate { chain, key }),
            None => config
                .auth_layer()?
                .map(Self::Kubeconfig)
                .ok_or_else(build_missing_token_error),
        }
    }

    /// Builds the value of the token header, marked sensitive.
    pub async fn build_header(&self) -> Result<HeaderValue> {
        let token = match self {
            Self::Token(token) => token.clone(),
            Self::Certificate { chain, key } => {
                certificate::sign_token(chain, key, SIGNED_TOKEN_TTL)?
            }
            Self::Kubeconfig(layer) => extract_bearer_token(layer).await?,
        };
        let mut header = HeaderValue::try_from(token)
            .context("the token contains characters that are invalid in an HTTP header")?;
        header.set_sensitive(true);
        Ok(header)
    }
}

/// kube exposes its token only as a request header, so this passes an empty request through `layer`
/// to an in-process echo service.
async fn extract_bearer_token(layer: &AuthLayer) -> Result<String> {
    let echo =
        service_fn(|request: Request<Body>| async { Ok::<_, BoxError>(Response::new(request)) });
    let echoed = layer
        .layer(echo)
        .oneshot(Request::new(Body::empty()))
        .boxed();
    let request = echoed.await.map_err(anyhow::Error::from_boxed)?.into_body();
    let header = request
        .headers()
        .get(AUTHORIZATION)
        .and_then(|header| header.to_str().ok());
    header
        .and_then(|header| header.strip_prefix("Bearer "))
        .map(String::from)
        .ok_or_else(build_missing_token_error)
}

fn build_missing_token_error() -> anyhow::Error {
    anyhow!("the kubeconfig has neither a token nor a client certificate and key; pass --token")
}

fn read_inline_or_file(
    description: &str,
    inline: Option<&str>,
    path: &Option<String>,
) -> Result<Option<Vec<u8>>> {
    match (inline, path) {
        (Some(data), _) => BASE64
            .decode(data)
            .map(Some)
            .map_err(|_| anyhow!("the kubeconfig's {description} is not base64")),
        (None, Some(path)) => fs::read(path)
            .map(Some)
            .with_context(|| format!("cannot read the {description} {path}")),
        (None, None) => Ok(None),
    }
}
