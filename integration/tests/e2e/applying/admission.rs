//! A mutating admission webhook on loopback, like those that rewrite images to a registry mirror.

use std::{convert::Infallible, sync::Arc};

use base64::prelude::{BASE64_STANDARD, Engine};
use http_body_util::BodyExt;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use landfall_lab::*;
use rustls::{ServerConfig, pki_types::PrivateKeyDer};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

/// The image that the webhook sets.
pub const IMAGE: &str = "mirror.example/admitted:1";

/// Registers a webhook that gives Deployments in `namespace` the image [`IMAGE`] and a sidecar
/// container. It serves until the runtime shuts down.
pub async fn start_mutating_webhook(cluster: &Cluster, namespace: &str) {
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let key = PrivateKeyDer::Pkcs8(identity.signing_key.serialize_der().into());
    #[expect(
        deprecated,
        reason = "ring is the one backend that this workspace links"
    )]
    let builder =
        ServerConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let builder = builder.with_safe_default_protocol_versions().unwrap();
    let config = builder
        .with_no_client_auth()
        .with_single_cert(vec![identity.cert.der().clone()], key);
    let acceptor = TlsAcceptor::from(Arc::new(config.unwrap()));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            if let Ok(stream) = acceptor.accept(stream).await {
                tokio::spawn(
                    http1::Builder::new()
                        .serve_connection(TokioIo::new(stream), service_fn(handle_review)),
                );
            }
        }
    });
    let webhook = json!({
        "name": "mirror.example.com",
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
        "timeoutSeconds": 30,
        "clientConfig": {"url": url, "caBundle": BASE64_STANDARD.encode(identity.cert.pem())},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
        "rules": [
            {
                "apiGroups": ["apps"],
                "apiVersions": ["v1"],
                "resources": ["deployments"],
                "operations": ["CREATE", "UPDATE"],
            },
        ],
    });
    let api_version = "admissionregistration.k8s.io/v1";
    let kind = "MutatingWebhookConfiguration";
    cluster
        .apply(json!({
            "apiVersion": api_version,
            "kind": kind,
            "metadata": {"name": namespace},
            "webhooks": [webhook],
        }))
        .await;
}

async fn handle_review(
    request: http::Request<Incoming>,
) -> Result<http::Response<String>, Infallible> {
    let mut review: Value =
        serde_json::from_slice(&request.collect().await.unwrap().to_bytes()).unwrap();
    let containers =
        json!([{"name": "app", "image": IMAGE}, {"name": "proxy", "image": "proxy:1"}]);
    let patch = json!([
        {"op": "replace", "path": "/spec/template/spec/containers", "value": containers},
    ]);
    let uid = review["request"].take()["uid"].take();
    let patch = BASE64_STANDARD.encode(patch.to_string());
    review["response"] =
        json!({"uid": uid, "allowed": true, "patchType": "JSONPatch", "patch": patch});
    Ok(http::Response::builder()
        .header("content-type", "application/json")
        .body(review.to_string())
        .unwrap())
}
