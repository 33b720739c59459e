//! Converts Argo CD's cluster Secret to a kubeconfig, so that the same validation applies to it.

use std::collections::BTreeMap;

use kube::config::Kubeconfig;
use serde_json::{Value, json};

use super::SecretData;
use crate::{
    client::{connection_state::ConnectionError, error::decode_json},
    registry::kubeconfig::decode_utf8,
};

pub(super) fn get_text_value(data: &SecretData, key: &str) -> Option<String> {
    Some(decode_utf8(&data.get(key)?.0).ok()?.trim().to_owned()).filter(|text| !text.is_empty())
}

pub(super) fn convert_to_kubeconfig(data: &SecretData) -> Result<Kubeconfig, ConnectionError> {
    let get_required = |key| {
        get_text_value(data, key).ok_or_else(|| {
            ConnectionError::invalid_kubeconfig(format!("the Argo CD Secret has no {key}; add it"))
        })
    };
    let build_malformed_error = |cause| {
        ConnectionError::invalid_kubeconfig(format!(
            "the Argo CD Secret's config does not have Argo CD's format: {cause}"
        ))
    };
    let server = get_required("server")?;
    let config = json!(
        decode_json::<BTreeMap<String, Value>>(get_required("config")?.as_bytes())
            .map_err(build_malformed_error)?
    );
    if !config["awsAuthConfig"].is_null() {
        return Err(ConnectionError::invalid_kubeconfig(
            "awsAuthConfig works only inside Argo CD; use execProviderConfig or bearerToken",
        ));
    }
    let tls = &config["tlsClientConfig"];
    let plugin = &config["execProviderConfig"];
    let exec = (!plugin.is_null()).then(|| {
        let variables = plugin["env"].as_object().into_iter().flatten();
        let env: Vec<_> = variables
            .map(|(name, value)| json!({"name": name, "value": value}))
            .collect();
        json!({
            "apiVersion": plugin["apiVersion"],
            "command": plugin["command"],
            "args": plugin["args"],
            "env": env,
        })
    });
    let kubeconfig = json!({
        "contexts": [{"name": "argo", "context": {"cluster": "argo", "user": "argo"}}],
        "clusters": [{"name": "argo", "cluster": {
            "server": server,
            "certificate-authority-data": tls["caData"],
            "certificate-authority": tls["caFile"],
            "insecure-skip-tls-verify": tls["insecure"],
            "tls-server-name": tls["serverName"],
            "proxy-url": config["proxyUrl"],
        }}],
        "users": [{"name": "argo", "user": {
            "token": config["bearerToken"],
            "username": config["username"],
            "password": config["password"],
            "client-certificate-data": tls["certData"],
            "client-certificate": tls["certFile"],
            "client-key-data": tls["keyData"],
            "client-key": tls["keyFile"],
            "exec": exec,
        }}],
    });
    // serde's error is discarded, because it could quote a credential that was given as a number.
    serde_json::from_value(kubeconfig)
        .map_err(|_| build_malformed_error("a field has the wrong type".into()))
}
