//! Converts EdgeNet's `selector` list into Landfall's `selectors` and `exclude`.

use landfall_api::{
    AnyObject,
    deployment::{Area, SelectiveDeploymentSpec, Selector},
};
use serde_json::{Value, json};

use super::edgenet_spec::{SelectorTerm, decode_field};

/// Builds a spec in which only `selectors` and `exclude` are set. `shared_type` is the `spec.type`
/// of the by-reference format, which applies to all `terms`.
pub fn convert_selectors(
    terms: &[Value],
    shared_type: Option<&str>,
) -> Result<SelectiveDeploymentSpec, String> {
    if terms.is_empty() {
        return Err("spec.selector is empty, which selects no node; add a selector".into());
    }
    let mut spec = SelectiveDeploymentSpec::default();
    for (index, term) in terms.iter().enumerate() {
        let field = format!("spec.selector[{index}]");
        let term: SelectorTerm = decode_field(&field, term)?;
        let area = convert_area(&term, shared_type).map_err(|error| format!("{field}: {error}"))?;
        let count = (term.count > 0).then_some(term.count);
        match &*term.operator.to_ascii_lowercase() {
            "in" => spec.selectors.push(Selector {
                area,
                count,
                ..Default::default()
            }),
            "notin" if terms.len() == 1 => {
                spec.exclude.push(area);
                spec.selectors.extend(count.map(|_| Selector {
                    count,
                    ..Default::default()
                }));
            }
            "notin" => {
                return Err(format!(
                    "{field}: NotIn combined with another selector has no equivalent: EdgeNet \
                     selects the union of both, whereas `exclude` removes nodes; list every \
                     excluded location in the `value` of one NotIn selector, or import the In \
                     selectors and write `exclude` yourself"
                ));
            }
            _ => {
                return Err(format!(
                    "{field}: operator {:?} is not In or NotIn",
                    term.operator
                ));
            }
        }
    }
    Ok(spec)
}

fn convert_area(term: &SelectorTerm, shared_type: Option<&str>) -> Result<Area, String> {
    let values = term
        .value
        .as_array()
        .map_or(std::slice::from_ref(&term.value), Vec::as_slice);
    let values = values
        .iter()
        .map(parse_string_value)
        .collect::<Result<Vec<_>, _>>()?;
    if values.is_empty() {
        return Err("`value` is empty; specify a location".into());
    }
    let names = values.iter().map(|name| name.replace('_', " ")).collect();
    let kind = match (term.name.as_deref(), shared_type) {
        (Some(kind), None) | (None, Some(kind)) => kind,
        (None, None) => return Err("missing field `name`".into()),
        (Some(_), Some(_)) => {
            return Err("`name` conflicts with spec.type; remove `name`".into());
        }
    };
    let empty_area = Area::default();
    Ok(match &*kind.to_ascii_lowercase() {
        "city" => Area {
            cities: names,
            ..empty_area
        },
        "state" => Area {
            states: names,
            ..empty_area
        },
        "country" => Area {
            countries: names,
            ..empty_area
        },
        "continent" => Area {
            continents: names,
            ..empty_area
        },
        "polygon" => Area {
            polygon: Some(AnyObject(build_geojson(&values)?)),
            ..empty_area
        },
        _ => {
            return Err(format!(
                "{kind:?} is not City, State, Country, Continent or Polygon"
            ));
        }
    })
}

fn parse_string_value(value: &Value) -> Result<&str, String> {
    match value {
        Value::String(text) => Ok(text),
        Value::Bool(flag) => Err(format!(
            "YAML reads a value as {flag}; put quotes around codes such as \"NO\" and \"ON\""
        )),
        _ => Err("each `value` must be a string; put quotes around it".into()),
    }
}

fn build_geojson(rings: &[&str]) -> Result<Value, String> {
    let polygons = rings
        .iter()
        .map(|ring| Ok([split_long_edges(&parse_closed_ring(ring)?)]))
        .collect::<Result<Vec<_>, String>>()?;
    Ok(match &polygons[..] {
        [polygon] => json!({"type": "Polygon", "coordinates": polygon}),
        _ => json!({"type": "MultiPolygon", "coordinates": polygons}),
    })
}

fn parse_closed_ring(text: &str) -> Result<Vec<[f64; 2]>, String> {
    let mut ring: Vec<[f64; 2]> = serde_json::from_str(text)
        .map_err(|error| format!("a polygon must be a JSON list of [lon, lat]: {error}"))?;
    if ring.first() != ring.last() {
        ring.extend_from_within(..1);
    }
    Ok(ring)
}

/// Splits each edge that spans more than 180 degrees of longitude. EdgeNet treats edges as planar,
/// whereas Landfall would cross the antimeridian.
fn split_long_edges(ring: &[[f64; 2]]) -> Vec<[f64; 2]> {
    let mut points: Vec<[f64; 2]> = Vec::new();
    for &[lon, lat] in ring {
        let long_edge_start = points.last().filter(|last| (lon - last[0]).abs() > 180.0);
        points.extend(long_edge_start.map(|last| [last[0].midpoint(lon), last[1].midpoint(lat)]));
        points.push([lon, lat]);
    }
    points
}
