//! Validated URLs of the hub's tunnel listener and of a proxy.

use std::{fmt, str::FromStr};

use http::{Uri, uri::Authority};
use hyper_util::client::proxy::matcher::Matcher;
use rustls::pki_types::ServerName;

/// An invalid URL. The message never quotes the value, which may contain a password.
#[derive(Debug, thiserror::Error)]
pub enum UrlError {
    #[error(
        "write the hub's URL as https://HOST or https://HOST:PORT, with no path or credentials"
    )]
    InvalidHubUrl,
    #[error("write the proxy as http://[USER:PASSWORD@]HOST:PORT or socks5://HOST:PORT")]
    InvalidProxyUrl,
}

/// The URL at which agents reach `landfall run --tunnel-listen`.
#[derive(Clone, Debug, PartialEq)]
pub struct HubUrl(pub(super) Authority);

impl FromStr for HubUrl {
    type Err = UrlError;

    fn from_str(text: &str) -> Result<Self, UrlError> {
        let url = text
            .parse::<Uri>()
            .ok()
            .filter(|url| has_tls_scheme(url) && has_empty_path(url));
        let authority = url
            .and_then(|url| url.into_parts().authority)
            .filter(has_only_host_and_port);
        let hub_url = Self(authority.ok_or(UrlError::InvalidHubUrl)?);
        hub_url.to_server_name()?;
        Ok(hub_url)
    }
}

fn has_tls_scheme(url: &Uri) -> bool {
    url.scheme_str()
        .is_some_and(|scheme| ["https", "wss"].contains(&&*scheme.to_ascii_lowercase()))
}

fn has_empty_path(url: &Uri) -> bool {
    url.path_and_query().is_none_or(|path| path == "/")
}

fn has_only_host_and_port(authority: &Authority) -> bool {
    let port = authority
        .port_u16()
        .filter(|&port| port > 0)
        .map(|port| format!(":{port}"));
    *authority == format!("{}{}", authority.host(), port.unwrap_or_default())
}

impl HubUrl {
    pub(super) fn to_server_name(&self) -> Result<ServerName<'static>, UrlError> {
        self.0
            .host()
            .trim_matches(['[', ']'])
            .to_owned()
            .try_into()
            .or(Err(UrlError::InvalidHubUrl))
    }

    pub(super) fn to_uri(&self) -> Result<Uri, UrlError> {
        self.to_string().parse().or(Err(UrlError::InvalidHubUrl))
    }
}

impl fmt::Display for HubUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "https://{}", self.0)
    }
}

/// The URL of an HTTP or SOCKS5 proxy. It may contain a password, so it implements neither `Debug`
/// nor `Display`.
#[derive(Clone, PartialEq)]
pub struct ProxyUrl(pub(super) Uri);

impl FromStr for ProxyUrl {
    type Err = UrlError;

    fn from_str(text: &str) -> Result<Self, UrlError> {
        let url = if text.contains("://") {
            text.parse::<Uri>()
        } else {
            format!("http://{text}").parse()
        };
        let url = url
            .ok()
            .filter(|url| matches!(url.scheme_str(), Some("http" | "socks5" | "socks5h")));
        url.map(Self).ok_or(UrlError::InvalidProxyUrl)
    }
}

impl ProxyUrl {
    pub(crate) fn to_string_with_credentials(&self) -> String {
        self.0.to_string()
    }

    /// Returns the proxy in `HTTPS_PROXY`, unless `NO_PROXY` matches `hub`.
    pub(super) fn from_environment(hub: &Uri) -> Result<Option<Self>, UrlError> {
        let Some(proxy) = read_proxy_variable("HTTPS_PROXY") else {
            return Ok(None);
        };
        let no_proxy = read_proxy_variable("NO_PROXY").unwrap_or_default();
        let matcher = Matcher::builder().https("proxy").no(no_proxy).build_lossy();
        matcher.intercept(hub).map(|_| proxy.parse()).transpose()
    }
}

/// Reads the environment variable `name`, or its lowercase form if `name` is unset or empty.
fn read_proxy_variable(name: &str) -> Option<String> {
    [name, &name.to_lowercase()]
        .into_iter()
        .find_map(|name| std::env::var(name).ok().filter(|value| !value.is_empty()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hub_url_accepts_only_a_host_and_optional_port() {
        let parse = |text: &str| text.parse::<HubUrl>().ok().map(|url| url.to_string());
        assert_eq!(
            parse("https://hub.example/").unwrap(),
            "https://hub.example"
        );
        assert_eq!(parse("WSS://[::1]:8443").unwrap(), "https://[::1]:8443");
        for invalid in [
            "hub.example",
            "http://hub",
            "https://hub/x",
            "https://a:b@hub",
            "https://hub:99999",
            "https://",
        ] {
            assert_eq!(parse(invalid), None, "{invalid}");
        }
    }
}
