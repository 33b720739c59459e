//! An untyped JSON client for one API server.

use std::{collections::HashMap, iter};

use kube::client::Body;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::{
    Metrics, Response, as_array, as_str, get_condition, get_name, objects::split_key,
    parse_documents, wait_until,
};

const JSON_MEDIA_TYPE: &str = "application/json";
const DISCOVERY_MEDIA_TYPE: &str =
    "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

/// A client that authenticates as one user.
///
/// A `kind` is any name that kubectl accepts (`Deployment`, `deployments`, `deploy`, `sd`, `mcl`).
/// A `key` is `namespace/name`, or `name` for a cluster-scoped object.
pub struct Api {
    client: kube::Client,
    resources: Mutex<HashMap<String, DiscoveredResource>>,
}

#[derive(Clone)]
struct DiscoveredResource {
    group_version_path: String,
    plural: String,
}

impl Api {
    pub(crate) fn new(config: kube::Config) -> Self {
        Self {
            client: config.try_into().expect("build a client"),
            resources: Mutex::default(),
        }
    }

    /// Returns the underlying kube-rs client.
    pub fn client(&self) -> kube::Client {
        self.client.clone()
    }

    /// Sends a request, and returns the response regardless of its status. A PATCH is a merge
    /// patch, or a JSON patch if `body` is an array.
    pub async fn request(&self, method: &str, path: &str, body: &Value) -> Response {
        let content_type = match (method, body) {
            ("PATCH", Value::Array(_)) => "application/json-patch+json",
            ("PATCH", _) => "application/merge-patch+json",
            _ => JSON_MEDIA_TYPE,
        };
        self.send(method, path, ("content-type", content_type), body)
            .await
    }

    async fn send(&self, method: &str, path: &str, header: (&str, &str), body: &Value) -> Response {
        let body = if body.is_null() {
            Vec::new()
        } else {
            body.to_string().into_bytes()
        };
        let request = http::Request::builder()
            .method(method)
            .uri(path)
            .header(header.0, header.1);
        let result = self
            .client
            .send(request.body(Body::from(body)).expect("a valid request"))
            .await;
        Response::read(format!("{method} {path}"), result).await
    }

    async fn discover_resources(&self) {
        for base in ["/api", "/apis"] {
            let response = self
                .send("GET", base, ("accept", DISCOVERY_MEDIA_TYPE), &Value::Null)
                .await;
            let groups = if response.is_success() {
                response.parse_json()
            } else {
                Value::Null
            };
            let mut resources = self.resources.lock();
            for group in as_array(&groups["items"]) {
                let version = &group["versions"][0];
                let group_version_path =
                    format!("{base}/{}/{}", get_name(group), as_str(&version["version"]))
                        .replace("//", "/");
                for entry in as_array(&version["resources"]) {
                    let resource = DiscoveredResource {
                        group_version_path: group_version_path.clone(),
                        plural: as_str(&entry["resource"]).to_owned(),
                    };
                    let names = [&entry["resource"], &entry["responseKind"]["kind"]];
                    for name in names.into_iter().chain(as_array(&entry["shortNames"])) {
                        resources
                            .entry(as_str(name).to_lowercase())
                            .or_insert_with(|| resource.clone());
                    }
                }
            }
        }
    }

    /// Returns the URL path of a collection, and waits for `kind` if it is not served yet.
    /// `namespace` is "" for all namespaces, or for a cluster-scoped kind.
    pub async fn resolve_collection_path(&self, kind: &str, namespace: &str) -> String {
        let find_resource = || self.resources.lock().get(&kind.to_lowercase()).cloned();
        let start = std::time::Instant::now();
        let DiscoveredResource {
            group_version_path,
            plural,
        } = loop {
            if let Some(resource) = find_resource() {
                break resource;
            }
            assert!(
                start.elapsed() < crate::WAIT_TIMEOUT,
                "the cluster does not serve {kind}"
            );
            tokio::time::sleep(start.elapsed() / 4).await;
            self.discover_resources().await;
        };
        if namespace.is_empty() {
            format!("{group_version_path}/{plural}")
        } else {
            format!("{group_version_path}/namespaces/{namespace}/{plural}")
        }
    }

    /// Returns the URL path of an object.
    pub async fn resolve_object_path(&self, kind: &str, key: &str) -> String {
        let (namespace, name) = split_key(key);
        format!(
            "{}/{name}",
            self.resolve_collection_path(kind, namespace).await
        )
    }

    async fn resolve_parent_path(&self, object: &Value) -> String {
        self.resolve_collection_path(
            as_str(&object["kind"]),
            as_str(&object["metadata"]["namespace"]),
        )
        .await
    }

    /// Server-side applies a JSON value or each document of a YAML stream, and returns the last
    /// object as stored.
    pub async fn apply(&self, source: impl ToString) -> Value {
        let mut stored = Value::Null;
        for object in parse_documents(&source.to_string()) {
            stored = self.try_apply(&object).await.expect_success();
        }
        stored
    }

    /// Server-side applies `object`, and returns the response regardless of its status.
    pub async fn try_apply(&self, object: &Value) -> Response {
        let path = format!(
            "{}/{}?fieldManager=lab&force=true",
            self.resolve_parent_path(object).await,
            get_name(object)
        );
        self.send(
            "PATCH",
            &path,
            ("content-type", "application/apply-patch+yaml"),
            object,
        )
        .await
    }

    /// Server-side applies `object` in `namespace`, and returns it as stored.
    pub async fn apply_in_namespace(&self, namespace: &str, mut object: Value) -> Value {
        object["metadata"]["namespace"] = namespace.into();
        self.try_apply(&object).await.expect_success()
    }

    /// Creates `object` with a POST request. This also submits a review, such as a
    /// SubjectAccessReview.
    pub async fn create(&self, object: &Value) -> Value {
        self.request("POST", &self.resolve_parent_path(object).await, object)
            .await
            .expect_success()
    }

    /// Creates the namespace `name` if it does not exist.
    pub async fn ensure_namespace(&self, name: &str) {
        self.apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}))
            .await;
    }

    /// Returns the object, or null if it does not exist.
    pub async fn get(&self, kind: &str, key: &str) -> Value {
        let response = self
            .request(
                "GET",
                &self.resolve_object_path(kind, key).await,
                &Value::Null,
            )
            .await;
        if response.status == 404 {
            Value::Null
        } else {
            response.expect_success()
        }
    }

    /// Returns whether the object exists.
    pub async fn exists(&self, kind: &str, key: &str) -> bool {
        !self.get(kind, key).await.is_null()
    }

    /// Lists the objects in `namespace`, or in all namespaces if it is "".
    pub async fn list(&self, kind: &str, namespace: &str) -> Vec<Value> {
        self.list_by_label(kind, namespace, "").await
    }

    /// Lists the objects that match the label selector `selector`, such as `app=web`.
    pub async fn list_by_label(&self, kind: &str, namespace: &str, selector: &str) -> Vec<Value> {
        let selector: String = form_urlencoded::byte_serialize(selector.as_bytes()).collect();
        let path = format!(
            "{}?labelSelector={selector}",
            self.resolve_collection_path(kind, namespace).await
        );
        as_array(
            &self
                .request("GET", &path, &Value::Null)
                .await
                .expect_success()["items"],
        )
        .to_vec()
    }

    /// Sends a merge patch, or a JSON patch if `patch` is an array, and returns the object as
    /// stored.
    pub async fn patch(&self, kind: &str, key: &str, patch: Value) -> Value {
        self.request("PATCH", &self.resolve_object_path(kind, key).await, &patch)
            .await
            .expect_success()
    }

    /// Merges `status` into the object's status.
    pub async fn patch_status(&self, kind: &str, key: &str, status: Value) -> Value {
        let path = format!("{}/status", self.resolve_object_path(kind, key).await);
        self.request("PATCH", &path, &json!({"status": status}))
            .await
            .expect_success()
    }

    /// Requests deletion without waiting for it, like `kubectl delete --wait=false`.
    pub async fn delete(&self, kind: &str, key: &str) {
        self.request(
            "DELETE",
            &self.resolve_object_path(kind, key).await,
            &json!({"propagationPolicy": "Background"}),
        )
        .await
        .expect_success();
    }

    /// Waits until the object exists and satisfies `predicate`, and returns it.
    pub async fn wait_for_match(
        &self,
        kind: &str,
        key: &str,
        predicate: impl Fn(&Value) -> bool,
    ) -> Value {
        self.poll_object(
            &format!("{kind} {key} matches the predicate"),
            kind,
            key,
            |object| !object.is_null() && predicate(object),
        )
        .await
    }

    /// Waits until the object exists, and returns it.
    pub async fn wait_for_object(&self, kind: &str, key: &str) -> Value {
        self.poll_object(&format!("{kind} {key} exists"), kind, key, |object| {
            !object.is_null()
        })
        .await
    }

    /// Waits until the object does not exist.
    pub async fn wait_for_deletion(&self, kind: &str, key: &str) {
        self.poll_object(
            &format!("{kind} {key} is deleted"),
            kind,
            key,
            Value::is_null,
        )
        .await;
    }

    /// Waits until the object has the condition `expected` for its current generation, and returns
    /// that condition. `expected` is `Type=Status` or `Type=Status/Reason`.
    pub async fn wait_for_condition(&self, kind: &str, key: &str, expected: &str) -> Value {
        let (condition_type, status_and_reason) = expected
            .split_once('=')
            .expect("Type=Status or Type=Status/Reason");
        let has_condition = |object: &Value| {
            let condition = get_condition(object, condition_type);
            let observed_generation = &object["status"]["observedGeneration"];
            (observed_generation.is_null()
                || *observed_generation == object["metadata"]["generation"])
                && iter::zip(status_and_reason.split('/'), ["status", "reason"])
                    .all(|(value, field)| condition[field] == value)
        };
        get_condition(
            &self
                .poll_object(
                    &format!("{kind} {key} has {expected}"),
                    kind,
                    key,
                    has_condition,
                )
                .await,
            condition_type,
        )
        .clone()
    }

    async fn poll_object(
        &self,
        description: &str,
        kind: &str,
        key: &str,
        predicate: impl Fn(&Value) -> bool,
    ) -> Value {
        wait_until(description, async || {
            let mut object = self.get(kind, key).await;
            if predicate(&object) {
                return Ok(object);
            }
            if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
                metadata.remove("managedFields");
            }
            Err(object)
        })
        .await
    }

    /// Scrapes the API server's own metrics.
    pub async fn scrape_metrics(&self) -> Metrics {
        let response = self.request("GET", "/metrics", &Value::Null).await;
        assert!(response.is_success(), "{response}");
        Metrics(response.text)
    }
}
