//! Tests of GeoJSON parsing and point-in-polygon queries.

use landfall_geo::{BoundingBox, Point, Polygon};
use serde_json::{Value, json};

fn parse_polygon(rings: Value) -> Polygon {
    Polygon::from_geojson(&json!({"type": "Polygon", "coordinates": rings})).unwrap()
}

fn contains_position(polygon: &Polygon, lon: f64, lat: f64) -> bool {
    polygon.contains(Point::new(lat, lon).unwrap())
}

fn build_square(min: i32, max: i32) -> Value {
    json!([[min, min], [max, min], [max, max], [min, max]])
}

fn build_star(point_count: usize) -> Vec<[f64; 2]> {
    let vertex = |index: usize| {
        let angle = std::f64::consts::TAU * index as f64 / point_count as f64;
        let radius = 10.0 + (index % 7) as f64;
        [radius * angle.cos(), radius * angle.sin()]
    };
    (0..point_count).map(vertex).collect()
}

#[test]
fn winding_closing_and_starting_point_do_not_matter() {
    let closed = parse_polygon(json!([[[0, 0], [4, 0], [4, 4], [0, 4], [0, 0]]]));
    assert_eq!(
        closed,
        parse_polygon(json!([[[4, 4], [4, 0], [0, 0], [0, 4]]]))
    );
    assert_eq!(closed.canonical(), "0 0,0 4,4 4,4 0");
    assert!(
        contains_position(&closed, 2.0, 2.0)
            && contains_position(&closed, 4.0, 4.0)
            && !contains_position(&closed, 5.0, 2.0)
    );
}

#[test]
fn geojson_type_is_case_insensitive() {
    let lowercase = json!({"type": "polygon", "coordinates": [build_square(0, 4)]});
    assert_eq!(
        Polygon::from_geojson(&lowercase),
        Ok(parse_polygon(json!([build_square(0, 4)])))
    );
}

#[test]
fn holes_are_outside_and_every_part_is_inside() {
    let parts = json!([
        [
            [[0, 0], [9, 0], [9, 9], [0, 9]],
            [[3, 3], [6, 3], [6, 6], [3, 6]]
        ],
        [[[20, 20], [22, 20], [21, 22]]]
    ]);
    let feature =
        json!({"type": "Feature", "geometry": {"type": "MultiPolygon", "coordinates": parts}});
    let area = Polygon::from_geojson(&feature).unwrap();
    assert!(contains_position(&area, 1.0, 1.0) && contains_position(&area, 21.0, 21.0));
    assert!(!contains_position(&area, 4.0, 4.0) && !contains_position(&area, 15.0, 15.0));
}

#[test]
fn ring_crosses_the_antimeridian_in_every_notation() {
    for ring in [
        json!([[170, -20], [-170, -20], [-170, -10], [170, -10]]),
        json!([[170, -20], [190, -20], [190, -10], [170, -10]]),
        json!([
            [170, -20],
            [180, -20],
            [-180, -20],
            [-170, -20],
            [-170, -10],
            [170, -10]
        ]),
    ] {
        let fiji = parse_polygon(json!([ring]));
        assert!(
            [178.0, 180.0, -180.0, -175.0]
                .iter()
                .all(|lon| contains_position(&fiji, *lon, -15.0)),
            "{ring}"
        );
        assert!(
            [0.0, 160.0, -160.0]
                .iter()
                .all(|lon| !contains_position(&fiji, *lon, -15.0)),
            "{ring}"
        );
    }
}

#[test]
fn intermediate_vertices_disambiguate_long_edges() {
    let wide = parse_polygon(json!([[
        [-130, 25],
        [-35, 25],
        [60, 25],
        [60, 70],
        [-35, 70],
        [-130, 70]
    ]]));
    assert!(
        contains_position(&wide, 2.35, 48.85)
            && contains_position(&wide, -74.0, 40.7)
            && !contains_position(&wide, 116.4, 39.9)
    );
}

#[test]
fn hole_may_slightly_overlap_the_exterior_ring() {
    let simplified = parse_polygon(json!([build_square(0, 9), [[-0.01, 4], [4, 2], [4, 6]]]));
    assert!(contains_position(&simplified, 8.0, 8.0) && !contains_position(&simplified, 3.0, 4.0));
}

#[test]
fn latitude_bands_and_polar_caps_span_all_longitudes() {
    let tropics = parse_polygon(json!([[[-180, -23], [180, -23], [180, 23], [-180, 23]]]));
    assert!(
        contains_position(&tropics, 0.0, 0.0)
            && contains_position(&tropics, 179.0, 5.0)
            && !contains_position(&tropics, 0.0, 30.0)
    );
    let arctic = parse_polygon(json!([[[-150, 70], [0, 70], [150, 70]]]));
    assert!(
        contains_position(&arctic, 15.0, 78.0)
            && contains_position(&arctic, -170.0, 89.0)
            && !contains_position(&arctic, 15.0, 60.0)
    );
}

#[test]
fn invalid_polygon_error_reports_the_path_and_cause() {
    let coordinates = |rings: Value| json!({"type": "Polygon", "coordinates": rings});
    for (geojson, expected) in [
        (
            json!({"type": "Point", "coordinates": [1, 2]}),
            "\"Point\" is not an area",
        ),
        (json!("text"), "is not an area"),
        (
            coordinates(json!([])),
            "coordinates must be a list of rings",
        ),
        (
            coordinates(json!([[0, 0], [1, 0], [1, 1]])),
            "coordinates[0] must be a list of positions",
        ),
        (
            coordinates(json!([[[0, 0], [1, "x"], [1, 1]]])),
            "coordinates[0][1] must be two numbers",
        ),
        (
            coordinates(json!([[[37, -122], [38, -122], [38, -121]]])),
            "puts longitude",
        ),
        (
            coordinates(json!([[[0, 0], [1, 1], [2, 2]]])),
            "encloses no area",
        ),
        (coordinates(json!([[[0, 0]]])), "encloses no area"),
        (
            coordinates(json!([[[-130, 25], [60, 25], [60, 70], [-130, 70]]])),
            "from longitude -130 to 60",
        ),
        (
            coordinates(json!([[
                [-130, 25],
                [-35, 25],
                [60, 25],
                [60, 70],
                [-130, 70]
            ]])),
            "add a point",
        ),
        (
            coordinates(json!([[[0, 0], [200, 0], [200, 9], [0, 9]]])),
            "add a point",
        ),
        (
            coordinates(json!([[[-200, 0], [200, 0], [200, 9], [-200, 9]]])),
            "add a point",
        ),
        (
            coordinates(json!([build_square(0, 2), build_square(5, 7)])),
            "coordinates[1] is not inside the first ring",
        ),
        (
            coordinates(json!([build_square(0, 4), build_square(3, 7)])),
            "MultiPolygon",
        ),
        (
            coordinates(json!([build_square(3, 6), build_square(0, 9)])),
            "MultiPolygon",
        ),
        (
            coordinates(json!([[[0, 0], [4, 0], [0, 4], [4, 4]]])),
            "coordinates[0] crosses itself",
        ),
        (
            coordinates(json!([[[170, 0], [-170, 0], [170, 4], [-170, 4]]])),
            "crosses itself",
        ),
        (
            coordinates(json!([build_star(Polygon::MAX_POINTS + 1)])),
            "simplify",
        ),
    ] {
        let error = Polygon::from_geojson(&geojson).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn band_index_matches_brute_force_ray_casting() {
    let mut random = fastrand::Rng::with_seed(1);
    for point_count in [5, 60, 10_000] {
        let ring = build_star(point_count);
        let area = parse_polygon(json!([ring]));
        for _ in 0..300 {
            let x = random.f64() * 36.0 - 18.0;
            let y = random.f64() * 36.0 - 18.0;
            let crossings = ring
                .iter()
                .zip(ring.iter().cycle().skip(1))
                .filter(|(a, b)| {
                    (a[1] > y) != (b[1] > y)
                        && x < a[0] + (y - a[1]) / (b[1] - a[1]) * (b[0] - a[0])
                });
            let is_inside = crossings.count() % 2 == 1;
            assert_eq!(contains_position(&area, x, y), is_inside, "{x} {y}");

            let mut bounds =
                BoundingBox::from_point(Point::new(y + random.f64(), x + random.f64()).unwrap());
            bounds.expand_to(Point::new(y, x).unwrap());
            assert_ne!(area.contains_box(&bounds), Some(!is_inside), "{x} {y}");
        }
    }
}
