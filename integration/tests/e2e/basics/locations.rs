//! The sources of a node's location, and the selectors that match it.

use super::*;

#[tokio::test]
async fn selectors_match_every_location_source() {
    let fleet = Fleet::builder(&["global", "store"]).start().await;
    let global = &fleet["global"];
    let store = &fleet["store"];
    global
        .add_nodes(&["Berlin", "Dallas", "London", "Montréal", "Paris", "Tokyo"])
        .await;
    let edgenet = Node::new("edgenet")
        .label("edge-net.io/lat", "n38.989700")
        .label("edge-net.io/lon", "w-76.934000");
    for node in [
        edgenet,
        Node::new("declared")
            .label("landfall.dev/country", "fra")
            .label("gpu", "true"),
        Node::new("overridden")
            .city("Madrid")
            .label("edge-net.io/country-iso", "FR"),
        Node::new("times-square").coordinates(40.758, -73.9855),
        Node::new("unknown"),
    ] {
        global.add_node(node).await;
    }
    store.add_node(Node::new("inherits")).await;
    store
        .add_node(Node::new("own-location").coordinates(52.52, 13.405))
        .await;
    fleet.register_member("global", &[]).await;
    fleet
        .register_member(
            "store",
            &[
                ("landfall.dev/country", "FR"),
                ("landfall.dev/city", "Lyon"),
                ("env", "prod"),
            ],
        )
        .await;
    let landfall = fleet.start_landfall(&[]).await;
    fleet.hub.ensure_namespace("shop").await;

    let cases = [
        (
            json!({"selectors": [{"countries": ["france"]}]}),
            "declared paris-1 inherits",
        ),
        (
            json!({"selectors": [{"countries": ["DEU"]}]}),
            "berlin-1 own-location",
        ),
        (
            json!({"selectors": [{"continents": ["north_america"]}]}),
            "dallas-1 edgenet montreal-1 times-square",
        ),
        (
            json!({"selectors": [{"states": ["Texas", "US-NY"]}]}),
            "dallas-1 times-square",
        ),
        (
            json!({"selectors": [{"countries": ["US"], "states": ["MD"]}]}),
            "edgenet",
        ),
        (
            json!({"selectors": [{"cities": ["MONTREAL", "lyon", "New York"]}]}),
            "montreal-1 inherits",
        ),
        (
            json!({
                "selectors": [{"countries": ["JP"]}, {"nodes": {"matchLabels": {"gpu": "true"}}}],
            }),
            "declared tokyo-1",
        ),
        (
            json!({
                "selectors": [{"continents": ["Europe"]}],
                "clusters": {"matchLabels": {"env": "prod"}},
            }),
            "inherits own-location",
        ),
        // Excluding two countries selects the nodes outside both, but no node of unknown location.
        (
            json!({"exclude": [{"countries": ["FR", "US"]}]}),
            "berlin-1 london-1 montreal-1 overridden tokyo-1 own-location",
        ),
        (
            json!({
                "selectors": [{"continents": ["Europe"]}],
                "exclude": [{"countries": ["FR"]}, {"countries": ["DE"]}],
            }),
            "london-1 overridden",
        ),
    ];
    for (index, (mut spec, expected)) in cases.into_iter().enumerate() {
        let key = format!("shop/case-{index}");
        let description = format!("{spec} selects its nodes");
        spec["manifests"] = json!([build_deployment(&format!("case-{index}"), 1)]);
        fleet
            .hub
            .apply(build_selective_deployment(&key, spec))
            .await;
        fleet
            .hub
            .wait_for_match("sd", &key, |deployment| {
                deployment["status"]["nodeCount"] == expected.split(' ').count()
            })
            .await;
        wait_until_eq(&description, expected, async || {
            let mut nodes = Vec::new();
            for member in [global, store] {
                if member.exists("deployment", &key).await {
                    nodes.extend(list_eligible_nodes(member, &key).await);
                }
            }
            nodes.join(" ")
        })
        .await;
    }

    let nodes = landfall.get("/api/v1/nodes").await.expect_success();
    for (name, source, country) in [
        ("paris-1", "Node", "FR"),
        ("edgenet", "EdgeNet", "US"),
        ("inherits", "Member", "FR"),
        ("unknown", "Unknown", ""),
    ] {
        let location = &as_array(&nodes["items"])
            .iter()
            .find(|node| node["name"] == name)
            .unwrap()["place"];
        assert_eq!(
            (as_str(&location["source"]), as_str(&location["country"])),
            (source, country),
            "{name}"
        );
    }
}

#[tokio::test]
async fn selection_label_is_merged_into_node_selector() {
    let (fleet, _landfall) = start_fleet_with_landfall(&["eu"]).await;
    let eu = &fleet["eu"];
    let selector_of = async |name: &str| {
        let deployed = eu
            .wait_for_object("deployment", &format!("shop/{name}"))
            .await;
        deployed["spec"]["template"]["spec"]["nodeSelector"]
            .as_object()
            .cloned()
            .unwrap_or_default()
    };

    let mut constrained = build_deployment("constrained", 1);
    constrained["spec"]["template"]["spec"]["nodeSelector"] = json!({"kubernetes.io/os": "linux"});
    fleet
        .hub
        .apply(build_selective_deployment(
            "shop/constrained",
            build_france_spec(&[constrained]),
        ))
        .await;
    let mut entries = selector_of("constrained").await;
    assert_eq!(entries.remove("kubernetes.io/os"), Some(json!("linux")));
    assert_eq!(entries.len(), 1, "{entries:?}");
    let list_written_resources = async || {
        eu.list_writes()
            .into_iter()
            .map(|write| write.resource)
            .filter(|r| r != "namespaces")
            .collect::<Vec<_>>()
    };
    wait_until_eq(
        "the label is written before the template",
        ["nodes", "deployments"],
        list_written_resources,
    )
    .await;

    // Equivalent selections share the node label, which remains until the last one is deleted.
    let equivalent = json!({
        "manifests": [build_deployment("equivalent", 1)],
        "selectors": [{"countries": ["France"]}],
    });
    fleet
        .hub
        .apply(build_selective_deployment("shop/equivalent", equivalent))
        .await;
    assert_eq!(selector_of("equivalent").await, entries);
    fleet.hub.delete("sd", "shop/constrained").await;
    fleet.hub.wait_for_deletion("sd", "shop/constrained").await;
    fleet.wait_for_barrier(&["eu"]).await;
    assert_eq!(
        list_eligible_nodes(eu, "shop/equivalent").await,
        ["paris-1"]
    );

    // The label is restored on a selected node and removed from a node that it was copied to.
    let key = entries.keys().next().unwrap();
    eu.add_node(
        Node::new("cloned")
            .city("Berlin")
            .label(key, as_str(&entries[key])),
    )
    .await;
    eu.patch(
        "node",
        "paris-1",
        json!({"metadata": {"labels": {key: null}}}),
    )
    .await;
    wait_until_eq("labels are repaired", ["paris-1"], async || {
        list_eligible_nodes(eu, "shop/equivalent").await
    })
    .await;

    fleet
        .hub
        .apply(build_selective_deployment(
            "shop/anywhere",
            json!({"manifests": [build_deployment("anywhere", 1)]}),
        ))
        .await;
    assert!(selector_of("anywhere").await.is_empty());
}
