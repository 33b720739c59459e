//! A kubeconfig builder, for testing each form of credentials and each cluster option.

use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::Identity;

/// A kubeconfig with one cluster, user and context. Displays as YAML.
#[derive(Clone, Debug)]
#[must_use]
pub struct Kubeconfig(pub Value);

impl Kubeconfig {
    pub(crate) fn new(name: &str, server: &str, ca: &str, token: &str) -> Self {
        let cluster =
            json!({"server": server, "certificate-authority-data": BASE64_STANDARD.encode(ca)});
        Self(json!({
            "apiVersion": "v1", "kind": "Config", "current-context": name,
            "clusters": [{"name": name, "cluster": cluster}],
            "users": [{"name": name, "user": {"token": token}}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        }))
    }

    /// Sets the server's URL.
    pub fn with_server(self, url: &str) -> Self {
        self.with_cluster_field("server", url)
    }

    /// Replaces the user's credentials with the bearer token `token`.
    pub fn with_token(self, token: &str) -> Self {
        self.with_user(json!({"token": token}))
    }

    /// Replaces the user's credentials with the client certificate of `identity`.
    pub fn with_certificate(self, identity: &Identity) -> Self {
        let cert = BASE64_STANDARD.encode(&identity.cert);
        let key = BASE64_STANDARD.encode(&identity.key);
        self.with_user(json!({"client-certificate-data": cert, "client-key-data": key}))
    }

    /// Replaces the user's credentials.
    pub fn with_user(mut self, user: Value) -> Self {
        self.0["users"][0]["user"] = user;
        self
    }

    /// Sets a field of the cluster, such as `proxy-url`.
    pub fn with_cluster_field(mut self, field: &str, value: impl Into<Value>) -> Self {
        self.0["clusters"][0]["cluster"][field] = value.into();
        self
    }

    /// Appends the clusters, users and contexts of `other`.
    pub fn merge(mut self, other: Self) -> Self {
        for section in ["clusters", "users", "contexts"] {
            self.0[section] = [
                crate::as_array(&self.0[section]),
                crate::as_array(&other.0[section]),
            ]
            .concat()
            .into();
        }
        self
    }
}

impl fmt::Display for Kubeconfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&serde_saphyr::to_string(&self.0).map_err(|_| fmt::Error)?)
    }
}
