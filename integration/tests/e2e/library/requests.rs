//! Single requests and discovery.

use landfall_multicluster::{Error, ListSource, WriteOptions};

use super::*;

const WRITE_OPTIONS: WriteOptions = WriteOptions::new("test");

/// Starts a hub, and connects to it through a fault proxy.
async fn start_proxied_hub() -> (Fleet, Proxy, library::Cluster) {
    let fleet = Fleet::builder(&[]).start().await;
    let proxy = fleet.hub.start_proxy();
    let hub = library::Cluster::connect_hub(build_proxied_config(&fleet, &proxy));
    (fleet, proxy, hub)
}

#[tokio::test]
async fn writes_enforce_their_preconditions() {
    let (_fleet, _proxy, hub) = start_proxied_hub().await;

    let path = build_config_maps_path("default").with_name("a");
    let mut create_only = build_config_map("a", "1");
    create_only["metadata"]["resourceVersion"] = "1".into();
    let created: Value = hub
        .apply(
            &path,
            create_only.to_string(),
            WRITE_OPTIONS.metadata_only(),
        )
        .await
        .unwrap();
    assert!(created["data"].is_null(), "{created}");
    assert!(
        hub.apply::<Value>(&path, create_only.to_string(), WRITE_OPTIONS)
            .await
            .unwrap_err()
            .is_conflict()
    );
    let patched: Value = hub
        .merge_patch(
            &path,
            json!({"data": {"more": "2"}}).to_string(),
            WRITE_OPTIONS,
        )
        .await
        .unwrap();
    assert_eq!(patched["data"], json!({"value": "1", "more": "2"}));
    assert!(
        hub.delete(&path, Some("another"))
            .await
            .unwrap_err()
            .is_conflict()
    );
    assert!(matches!(
        hub.delete(&build_config_maps_path("default"), None).await,
        Err(Error::InvalidRequest(_))
    ));
    assert_eq!(
        hub.delete(&path, Some(as_str(&created["metadata"]["uid"])))
            .await,
        Ok(true)
    );
    assert_eq!(hub.delete(&path, None).await, Ok(false));
}

#[tokio::test]
async fn invalid_object_returns_the_status_of_the_server() {
    let (_fleet, _proxy, hub) = start_proxied_hub().await;
    let error = hub
        .create::<Value>(
            &build_config_maps_path("default"),
            build_config_map("A!", "").to_string(),
            WRITE_OPTIONS,
        )
        .await
        .unwrap_err();
    assert_eq!(
        (
            error.as_api_error().unwrap().reason.as_str(),
            error.is_transient()
        ),
        ("Invalid", false)
    );
    assert!(error.to_string().contains("metadata.name"), "{error}");
}

#[tokio::test]
async fn special_characters_in_values_and_names_are_preserved() {
    let (_fleet, _proxy, hub) = start_proxied_hub().await;
    let path = build_config_maps_path("default").with_name("a");
    let special_characters: String = ('\0'..'\u{100}')
        .chain("\u{2028} \u{2029} \u{feff}\u{fffe}\u{ffff}🌍".chars())
        .collect();
    let applied: Value = hub
        .apply(
            &path,
            build_config_map("a", &special_characters).to_string(),
            WRITE_OPTIONS,
        )
        .await
        .unwrap();
    assert_eq!(applied["data"]["value"], special_characters);

    let roles = ResourcePath::new("rbac.authorization.k8s.io/v1", "clusterroles");
    hub.create::<Value>(
        &roles,
        json!({"metadata": {"name": "a:b c?d#é"}}).to_string(),
        WRITE_OPTIONS,
    )
    .await
    .unwrap();
    assert_eq!(
        get_name(&hub.get(&roles.with_name("a:b c?d#é")).await.unwrap()),
        "a:b c?d#é"
    );
}

#[tokio::test]
async fn large_list_is_compressed() {
    let (_fleet, proxy, hub) = start_proxied_hub().await;
    // Large enough for the server to compress.
    hub.create::<Value>(
        &build_config_maps_path("default"),
        build_config_map("big", &"x".repeat(900_000)).to_string(),
        WRITE_OPTIONS,
    )
    .await
    .unwrap();
    let before = proxy.byte_count();
    let listed: Vec<Value> = hub
        .list(&ListSource::new(build_config_maps_path("default")))
        .await
        .unwrap();
    assert_eq!(as_str(&listed[0]["data"]["value"]).len(), 900_000);
    assert!(proxy.byte_count() - before < 100_000);
}

#[tokio::test]
async fn discovery_distinguishes_an_unserved_kind_from_a_failure() {
    let (_fleet, proxy, hub) = start_proxied_hub().await;
    let deployments = hub
        .resolve_kind("apps/v1", "Deployment")
        .await
        .unwrap()
        .unwrap();
    assert_eq!(
        (deployments.plural.as_str(), deployments.namespaced),
        ("deployments", true)
    );
    assert_eq!(hub.resolve_kind("apps/v1", "Scale").await, Ok(None));
    assert_eq!(hub.resolve_kind("example.com/v1", "Widget").await, Ok(None));
    proxy.fail_requests("/apis/batch/v1", 500);
    assert_eq!(
        hub.resolve_kind("batch/v1", "Job")
            .await
            .unwrap_err()
            .code(),
        Some(500)
    );
}

#[tokio::test]
async fn throttled_request_is_sent_once_on_the_same_connection() {
    let (_fleet, proxy, hub) = start_proxied_hub().await;
    let path = build_config_maps_path("default").with_name("a");
    assert_eq!(hub.get_opt::<Value>(&path).await, Ok(None));
    proxy.throttle_requests();
    let before = proxy.requests().len();
    assert_eq!(
        hub.get::<Value>(&path)
            .await
            .unwrap_err()
            .as_api_error()
            .unwrap()
            .retry_after
            .map(|delay| delay.as_secs()),
        Some(1)
    );
    assert!(hub.client().apiserver_version().await.is_err());
    assert_eq!(
        (proxy.requests().len() - before, proxy.connection_count()),
        (2, 1)
    );
}
