//! GeoJSON polygons: errors are short, the canonical form describes the same polygon, and the
//! bounding-box test agrees with the point test.

#![no_main]

use landfall_geo::{BoundingBox, Point, Polygon};
use serde_json::{Value, json};

const MAX_MESSAGE_BYTES: usize = 1024;
const MAX_PROBE_COUNT: usize = 16;
/// Moves a probe off its vertex, where rounding decides the result.
const PROBE_OFFSET_DEGREES: f64 = 0.0137;

/// Decodes `input` as JSON, or else as a ring with two bytes for each vertex, so that mutations
/// explore geometry as well as syntax.
fn decode_geojson(input: &[u8]) -> Value {
    serde_json::from_slice(input).unwrap_or_else(|_| {
        let vertices = input.as_chunks::<2>().0.iter();
        let ring: Vec<_> = vertices
            .map(|[lon, lat]| [3 * i32::from(lon.cast_signed()), i32::from(lat % 181) - 90])
            .collect();
        json!({"type": "Polygon", "coordinates": [ring]})
    })
}

/// Parses the result of `Polygon::canonical` into the coordinates of a MultiPolygon.
fn parse_canonical(canonical: &str) -> Vec<Vec<Vec<[f64; 2]>>> {
    let parse_vertex = |vertex: &str| {
        let (lon, lat) = vertex.split_once(' ').expect("a vertex has two numbers");
        [lon, lat].map(|number| number.parse().expect("a coordinate is a number"))
    };
    let parse_ring = |ring: &str| ring.split(',').map(parse_vertex).collect();
    let parse_part = |part: &str| part.split('/').map(parse_ring).collect();
    canonical.split('+').map(parse_part).collect()
}

fn build_probe([lon, lat]: [f64; 2], offset: f64) -> Point {
    let lon = (lon + offset + 180.0).rem_euclid(360.0) - 180.0;
    Point::new((lat + offset / 3.0).clamp(-89.999, 89.999), lon).expect("the probe is in range")
}

fn check_polygon(geojson: &Value) {
    let lenient = Polygon::from_geojson_lenient(geojson);
    match Polygon::from_geojson(geojson) {
        Ok(strict) => assert_eq!(Ok(&strict), lenient.as_ref()),
        Err(error) => assert!(error.to_string().len() <= MAX_MESSAGE_BYTES, "{error}"),
    }
    let Ok(polygon) = lenient else {
        return;
    };
    let coordinates = parse_canonical(polygon.canonical());
    let round_trip = json!({"type": "MultiPolygon", "coordinates": coordinates});
    let round_trip = Polygon::from_geojson_lenient(&round_trip).expect("the canonical form parses");
    assert_eq!(round_trip.canonical(), polygon.canonical());

    let vertices = coordinates.iter().flatten().flatten();
    for &vertex in vertices.take(MAX_PROBE_COUNT) {
        let probes = [1.0, 50.0, 400.0].map(|n| build_probe(vertex, n * PROBE_OFFSET_DEGREES));
        let mut bounds = BoundingBox::from_point(probes[0]);
        for probe in probes {
            bounds.expand_to(probe);
            let is_inside = polygon.contains(probe);
            assert_eq!(round_trip.contains(probe), is_inside, "{probe}");
            assert_ne!(polygon.contains_box(&bounds), Some(!is_inside), "{probe}");
        }
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| check_polygon(&decode_geojson(input)));
