//! The Kubernetes API of the simulated members.

use std::{
    collections::HashMap,
    convert::Infallible,
    sync::{Arc, atomic::Ordering},
};

use anyhow::{Context, Result, anyhow};
use bytes::Bytes;
use futures::stream;
use http::{Method, Request, Response};
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::{
    body::{Frame, Incoming},
    server::conn::http2,
    service::service_fn,
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::ServerConfig;
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

use super::{
    SimulationContext,
    store::{ObjectStore, StoredObject, to_plural},
    workloads,
};
use crate::{as_array, get_name, objects::build_failure_status};

type Body = UnsyncBoxBody<Bytes, Infallible>;
/// A response body, or an HTTP error status.
type HandlerResult = Result<Body, u16>;

/// Serves HTTP/2 over TLS on `socket`, until the client closes it.
pub(super) async fn serve_connection(
    socket: TcpStream,
    tls: Arc<ServerConfig>,
    context: Arc<SimulationContext>,
) -> Result<()> {
    let socket = TokioIo::new(TlsAcceptor::from(tls).accept(socket).await?);
    context.connection_count.fetch_add(1, Ordering::Relaxed);
    let service = service_fn(|request| handle_request(request, context.clone()));
    let result = http2::Builder::new(TokioExecutor::new())
        .serve_connection(socket, service)
        .await;
    context.connection_count.fetch_sub(1, Ordering::Relaxed);
    Ok(result?)
}

async fn handle_request(
    request: Request<Incoming>,
    context: Arc<SimulationContext>,
) -> Result<Response<Body>> {
    let (head, body) = request.into_parts();
    let body = serde_json::from_slice(&body.collect().await?.to_bytes()).unwrap_or_default();
    let query = QueryParameters(
        form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes())
            .into_owned()
            .collect(),
    );
    let segments: Vec<_> = head.uri.path().split('/').skip(1).collect();
    let (index, path) = segments.split_first().context("no member in the path")?;
    let member = context
        .members
        .get(index.parse::<usize>()?)
        .ok_or_else(|| anyhow!("no member {index}"))?;
    if head.method != Method::GET {
        context.write_count.fetch_add(1, Ordering::Relaxed);
    }
    let result = match path {
        ["version"] => Ok(build_body(json!({"gitVersion": "v1.34.3-simulated"}))),
        ["api", "v1"] => Ok(build_discovery_body(&["ConfigMap", "Pod", "Service"])),
        ["apis", "apps", "v1"] => Ok(build_discovery_body(&["Deployment"])),
        ["api", _, rest @ ..] | ["apis", _, _, rest @ ..] => {
            handle_resource_request(&mut member.lock(), &head.method, rest, &query, body)
        }
        _ => Err(404),
    };
    let (code, body) = result.map_or_else(
        |code| (code, build_body(build_failure_status(code))),
        |body| (200, body),
    );
    Ok(Response::builder()
        .status(code)
        .header("content-type", "application/json")
        .body(body)?)
}

fn build_body(json: impl ToString) -> Body {
    Full::from(json.to_string()).boxed_unsync()
}

fn build_discovery_body(kinds: &[&str]) -> Body {
    let resources = kinds
        .iter()
        .map(|kind| json!({"name": to_plural(kind), "kind": kind, "namespaced": true}));
    build_body(json!({"resources": resources.collect::<Value>()}))
}

#[derive(Clone)]
struct QueryParameters(HashMap<String, String>);

impl QueryParameters {
    fn get(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    /// Evaluates label selectors of the forms `key` and `key=value`. Field selectors are ignored.
    fn matches_labels(&self, object: &StoredObject) -> bool {
        self.get("labelSelector")
            .split_terminator(',')
            .all(|term| match term.split_once('=') {
                Some((key, value)) => object.labels.get(key).is_some_and(|actual| actual == value),
                None => object.labels.contains_key(term),
            })
    }
}

fn handle_resource_request(
    store: &mut ObjectStore,
    method: &Method,
    path: &[&str],
    query: &QueryParameters,
    body: Value,
) -> HandlerResult {
    let (namespace, path) = match path {
        ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (*namespace, rest),
        _ => ("", path),
    };
    match (method.as_str(), path) {
        ("GET", [plural]) if namespace.is_empty() && query.get("watch") == "true" => {
            watch_objects(store, plural, query.clone())
        }
        ("GET", [plural]) if namespace.is_empty() => Ok(list_objects(store, plural, query)),
        ("GET", [plural, name]) => store
            .get(plural, namespace, name)
            .map(build_body)
            .ok_or(404),
        ("POST", [plural]) if store.get(plural, namespace, get_name(&body)).is_some() => Err(409),
        ("POST", ["namespaces"]) => write_object(
            store,
            None,
            "",
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": body["metadata"]}),
        ),
        ("PATCH", [plural, name]) => {
            let current = store.get(plural, namespace, name);
            let is_apply = query.get("force") == "true";
            write_object(
                store,
                current,
                namespace,
                if is_apply {
                    with_managed_fields(query.get("fieldManager"), body)
                } else {
                    body
                },
            )
        }
        ("DELETE", [plural, name]) => {
            let object = store.get(plural, namespace, name).ok_or(404_u16)?;
            workloads::remove_pods(store, &object);
            Ok(build_body(&store.remove(object).json))
        }
        _ => Err(501),
    }
}

fn list_objects(store: &mut ObjectStore, plural: &str, query: &QueryParameters) -> Body {
    let version = store.version;
    let limit = query.get("limit").parse().unwrap_or(usize::MAX);
    let objects = store
        .collection_mut(plural)
        .objects
        .range(query.get("continue").to_owned()..);
    let mut selected = objects.filter(|(_, object)| query.matches_labels(object));
    let page: Vec<_> = selected
        .by_ref()
        .take(limit)
        .map(|(_, object)| object.json.as_str())
        .collect();
    let metadata = json!({
        "resourceVersion": version.to_string(),
        "continue": selected.next().map(|(key, _)| key),
    });
    build_body(format!(
        r#"{{"metadata":{metadata},"items":[{}]}}"#,
        page.join(",")
    ))
}

fn watch_objects(store: &mut ObjectStore, plural: &str, query: QueryParameters) -> HandlerResult {
    let version: u64 = query.get("resourceVersion").parse().map_err(|_| 400_u16)?;
    let history = store.collection_mut(plural).history.subscribe();
    let sent_count = history
        .borrow()
        .partition_point(|event| event.version <= version);
    let frames = stream::unfold(
        (history, sent_count, query),
        |(mut history, sent_count, query)| async move {
            let events = history
                .wait_for(|events| {
                    events[sent_count..]
                        .iter()
                        .any(|event| query.matches_labels(&event.object))
                })
                .await
                .ok()?;
            let selected = events[sent_count..]
                .iter()
                .filter(|event| query.matches_labels(&event.object));
            let lines = selected.map(|event| {
                format!(
                    "{{\"type\":\"{}\",\"object\":{}}}\n",
                    event.event_type, event.object.json
                )
            });
            let lines = lines.collect::<String>();
            let sent_count = events.len();
            drop(events);
            Some((Ok(Frame::data(lines.into())), (history, sent_count, query)))
        },
    );
    Ok(StreamBody::new(frames).boxed_unsync())
}

/// Creates or updates an object. Both server-side applies and merge patches are merged into
/// `current`.
fn write_object(
    store: &mut ObjectStore,
    current: Option<Value>,
    namespace: &str,
    patch: Value,
) -> HandlerResult {
    let expected = &patch["metadata"]["resourceVersion"];
    let mut object = match &current {
        Some(current)
            if !expected.is_null() && *expected != current["metadata"]["resourceVersion"] =>
        {
            return Err(409);
        }
        Some(current) => current.clone(),
        None if patch["kind"].is_null() => return Err(404),
        None if namespace.is_empty() => json!({}),
        None => json!({"metadata": {"namespace": namespace}}),
    };
    json_patch::merge(&mut object, &patch);
    let spec_changed = current.is_none_or(|current| current["spec"] != object["spec"]);
    if spec_changed && let Some(generation) = object["metadata"]["generation"].as_u64() {
        object["metadata"]["generation"] = (generation + 1).into();
    }
    let rolls_out = spec_changed && object["kind"] == "Deployment";
    let stored = store.put(object);
    if rolls_out {
        workloads::roll_out_deployment(store, stored.to_value());
    }
    Ok(build_body(&stored.json))
}

/// Adds a `managedFields` entry in which `manager` owns every applied field. Without it, Landfall
/// would detect drift in every object.
fn with_managed_fields(manager: &str, mut object: Value) -> Value {
    let metadata = &object["metadata"];
    let applied_metadata =
        json!({"labels": metadata["labels"], "annotations": metadata["annotations"]});
    let fields = build_field_set(
        &json!({"metadata": applied_metadata, "spec": object["spec"], "data": object["data"]}),
    );
    let entry = json!({
        "manager": manager,
        "operation": "Apply",
        "fieldsType": "FieldsV1",
        "fieldsV1": fields,
    });
    object["metadata"]["managedFields"] = json!([entry]);
    object
}

fn build_field_set(value: &Value) -> Value {
    let fields = value
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(_, field)| !field.is_null());
    let fields = fields.map(|(name, field)| (format!("f:{name}"), build_field_set(field)));
    let named_items = as_array(value)
        .iter()
        .filter(|item| item["name"].is_string());
    fields
        .chain(named_items.map(|item| {
            (
                format!("k:{}", json!({"name": item["name"]})),
                build_field_set(item),
            )
        }))
        .collect()
}
