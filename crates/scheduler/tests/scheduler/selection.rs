//! Validation, matching and canonical strings of node selections.

use landfall_scheduler::{NodeSelection, SelectionError, SelectorSpec};
use serde_json::{Value, from_value, json};

use crate::fixture::TestEnv;

fn parse_selection(selectors: Value, exclude: Value) -> Result<NodeSelection, SelectionError> {
    NodeSelection::new(
        &from_value::<Vec<SelectorSpec>>(selectors).unwrap(),
        &from_value::<Vec<SelectorSpec>>(exclude).unwrap(),
    )
}

fn list_matching_nodes(exclude: Value) -> Vec<String> {
    let env = TestEnv::with_nodes(&[
        ("m/fr", "FR", 1),
        ("m/gb", "GB", 1),
        ("m/us", "US", 1),
        ("m/unknown", "", 1),
    ]);
    let selection = parse_selection(json!([]), exclude).unwrap();
    let nodes = env.fleet.member("m").unwrap().nodes();
    nodes
        .filter(|node| selection.matches(node))
        .map(|node| node.name().to_string())
        .collect()
}

#[test]
fn excluding_two_countries_leaves_nodes_in_neither() {
    assert_eq!(
        list_matching_nodes(json!([{"countries": ["GB", "US"]}])),
        ["fr"]
    );
    assert_eq!(
        list_matching_nodes(json!([{"countries": ["GB"]}, {"countries": ["US"]}])),
        ["fr"]
    );
}

#[test]
fn node_is_excluded_unless_verifiably_outside_the_exclusion() {
    assert_eq!(
        list_matching_nodes(json!([{"states": ["TX"]}])),
        ["fr", "gb"]
    );
    assert_eq!(
        list_matching_nodes(json!([{"countries": ["FR"], "cities": ["Paris"]}])),
        ["gb", "us"]
    );
    assert_eq!(
        list_matching_nodes(json!([{"near": {"lat": 0, "lon": 0, "radiusKm": 1}}])),
        [""; 0]
    );
    assert_eq!(
        list_matching_nodes(json!([{"nodes": {"matchLabels": {"gpu": "true"}}}])),
        ["fr", "gb", "us", "unknown"]
    );
}

#[test]
fn equivalent_selections_have_equal_canonical_strings() {
    let gpu = json!({"matchExpressions": [{"key": "gpu", "operator": "In", "values": ["true"]}]});
    let first = parse_selection(
        json!([{"countries": ["FR", "Germany"]}, {"nodes": gpu}]),
        json!([]),
    );
    let second = parse_selection(
        json!([
            {"nodes": {"matchLabels": {"gpu": "true"}}},
            {"countries": ["deu", "France", "fr"]},
        ]),
        json!([]),
    );
    assert_eq!(
        first.unwrap().to_canonical_string(),
        second.unwrap().to_canonical_string()
    );
}

/// A change to this string would restart every pod that has an injected `nodeSelector`.
#[test]
fn canonical_string_is_stable() {
    let selectors = json!([
        {
            "continents": ["North America"],
            "countries": ["US", "CA"],
            "states": ["Texas"],
            "cities": ["El Paso"],
        },
        {
            "near": {"lat": 1.5, "lon": -2, "radiusKm": 30},
            "nodes": {"matchExpressions": [{"key": "a", "operator": "Exists"}]},
        },
    ]);
    let exclude =
        json!([{"polygon": {"type": "Polygon", "coordinates": [[[0, 0], [1, 0], [1, 1]]]}}]);
    assert_eq!(
        parse_selection(selectors, exclude)
            .unwrap()
            .to_canonical_string(),
        "select[{continents(NorthAmerica)countries(CA,US)states(US-TX)cities(elpaso)}|\
         {near(1.5,-2~30)nodes(a)}]exclude[{polygon(0 0,1 0,1 1)}]"
    );
}

#[test]
fn preference_string_depends_on_center_but_not_count() {
    let preference = |lat, count| {
        parse_selection(
            json!([{"near": {"lat": lat, "lon": 0}, "count": count}]),
            json!([]),
        )
        .unwrap()
        .to_preference_string()
    };
    assert_eq!(preference(10, 1), preference(10, 5));
    assert_ne!(preference(10, 1), preference(20, 1));
}

#[test]
fn invalid_selection_error_names_the_field() {
    for (selectors, exclude, expected_prefix) in [
        (
            json!([{"count": 1}, {"countries": ["Frnace"]}]),
            json!([]),
            "selectors[1].countries: unknown country \"Frnace\"",
        ),
        (
            json!([{"states": ["WA"]}]),
            json!([]),
            "selectors[0].states: state \"WA\" is ambiguous",
        ),
        (
            json!([{"polygon": {"type": "Line"}}]),
            json!([]),
            "selectors[0].polygon: GeoJSON type",
        ),
        (
            json!([{"near": {"lat": 1, "lon": 1}}]),
            json!([]),
            "selectors[0].near: needs radiusKm or count",
        ),
        (
            json!([{"nodes": {"matchExpressions": [{"key": "a", "operator": "Is"}]}}]),
            json!([]),
            "selectors[0].nodes: unknown",
        ),
        (
            json!([{"countries": ["FR"]}, {}]),
            json!([]),
            "selectors[1]: is empty",
        ),
        (
            json!([{"nodes": {}, "polygon": null}]),
            json!([]),
            "selectors[0]: is empty",
        ),
        (
            json!([{"count": 2, "spreadBy": "Cities"}]),
            json!([]),
            "selectors[0].spreadBy: write city",
        ),
        (json!([]), json!([{}]), "exclude[0]: is empty"),
    ] {
        let error = parse_selection(selectors, exclude).unwrap_err().to_string();
        assert!(error.starts_with(expected_prefix), "{error}");
    }
}

/// Selections with equal canonical strings share a node label, so such a key would let one tenant
/// redefine another tenant's label.
#[test]
fn label_key_containing_selector_syntax_is_rejected() {
    for key in ["pci=false", "!pci", "rack>1", ""] {
        let nodes = json!({"matchExpressions": [{"key": key, "operator": "Exists"}]});
        let error = parse_selection(json!([]), json!([{"countries": ["FR"], "nodes": nodes}]))
            .unwrap_err()
            .to_string();
        assert!(
            error.starts_with("exclude[0].nodes") && error.contains("not a label key"),
            "{error}"
        );
    }
    assert!(parse_selection(json!([{"nodes": {"matchLabels": {"a=b": "c"}}}]), json!([])).is_err());
    assert!(
        parse_selection(
            json!([{"nodes": {"matchLabels": {"example.com/Rack_1-a": "c"}}}]),
            json!([])
        )
        .is_ok()
    );
}
