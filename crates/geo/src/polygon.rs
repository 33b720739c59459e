//! Polygons parsed from GeoJSON.
//!
//! The `geojson` crate does not replace the reader here. It matches `type` case-sensitively, so it
//! would reject stored specs and revisions that say `polygon`. Its errors also lack the path of the
//! invalid element, such as `coordinates[0][1]`, which a user needs in a ring of thousands of
//! points.

use serde_json::Value;

use crate::{
    BoundingBox, Point,
    name::truncate_for_message,
    ring::{Ring, Vertex, find_ambiguous_edge},
};

/// One or more exterior rings, each with optional holes.
///
/// Rings may have either winding order and need not be closed. Each edge takes the shorter
/// direction around the Earth, so a ring may cross the antimeridian or enclose a pole. A long edge
/// that a planar map would draw in the other direction is rejected. A point on an exterior ring is
/// inside; a point on a hole's boundary is outside.
#[derive(Clone, Debug, PartialEq)]
pub struct Polygon {
    parts: Vec<PolygonPart>,
    canonical: String,
    query_cost: usize,
}

#[derive(Clone, Debug, PartialEq)]
struct PolygonPart {
    exterior: Ring,
    holes: Vec<Ring>,
}

/// Invalid GeoJSON. The message gives the path of the invalid element and the remedy.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PolygonError {
    #[error(
        "GeoJSON type {0:?} is not an area: use a Polygon, a MultiPolygon, or a Feature that \
         holds one"
    )]
    Type(String),
    #[error(
        "{path} must be a list of {element}, and not empty: a Polygon is [[[lon, lat], [lon, lat], \
         [lon, lat]]]"
    )]
    Nesting { path: String, element: &'static str },
    #[error("{0} must be two numbers, [longitude, latitude]")]
    Position(String),
    #[error(
        "{0} is out of range: GeoJSON puts longitude (-180 to 180) first, then latitude (-90 to 90)"
    )]
    Range(String),
    #[error(
        "{0} encloses no area: give three or more points that are not in a line and circle the \
         Earth at most once"
    )]
    NoArea(String),
    #[error(
        "{path} has an edge {edge} that could go either way round the Earth: add a point or two \
         along it"
    )]
    LongEdge { path: String, edge: String },
    #[error("{0} crosses itself: list its points in order round the outline")]
    SelfIntersection(String),
    #[error(
        "{0} is not inside the first ring, and rings after the first are holes: for several \
         areas use a MultiPolygon"
    )]
    HoleOutsideExterior(String),
    #[error("more than {} points: simplify the outline", Polygon::MAX_POINTS)]
    TooLarge,
}

impl Polygon {
    /// The maximum number of positions in all rings together.
    pub const MAX_POINTS: usize = 100_000;

    /// Parses a Polygon, a MultiPolygon, a Feature with either, or a FeatureCollection of such
    /// Features.
    pub fn from_geojson(geojson: &Value) -> Result<Self, PolygonError> {
        Self::parse_geojson(
            geojson,
            GeoJsonReader {
                is_strict: true,
                ..GeoJsonReader::default()
            },
        )
    }

    /// Like [`Self::from_geojson`], but accepts ambiguous edges, self-intersections and holes
    /// outside the exterior ring. Use it for a polygon that is already stored.
    pub fn from_geojson_lenient(geojson: &Value) -> Result<Self, PolygonError> {
        Self::parse_geojson(geojson, GeoJsonReader::default())
    }

    fn parse_geojson(geojson: &Value, mut reader: GeoJsonReader) -> Result<Self, PolygonError> {
        match get_lowercase_type(geojson).as_str() {
            "featurecollection" => {
                for (index, feature) in
                    read_nested_array(&geojson["features"], "features", "Features")?
                        .iter()
                        .enumerate()
                {
                    reader.read_geometry(
                        &feature["geometry"],
                        &format!("features[{index}].geometry.coordinates"),
                    )?;
                }
            }
            "feature" => reader.read_geometry(&geojson["geometry"], "geometry.coordinates")?,
            _ => reader.read_geometry(geojson, "coordinates")?,
        }
        reader.canonical.sort();
        let rings = reader
            .parts
            .iter()
            .flat_map(|part| part.holes.iter().chain([&part.exterior]));
        Ok(Self {
            query_cost: rings.map(Ring::estimate_query_cost).sum(),
            parts: reader.parts,
            canonical: reader.canonical.join("+"),
        })
    }

    /// Returns whether `point` is inside any part and outside that part's holes.
    pub fn contains(&self, point: Point) -> bool {
        self.contains_vertex([point.lon(), point.lat()])
    }

    /// Returns the result of [`Self::contains`] for all points in `bounds`, or `None` if the
    /// results may differ.
    pub fn contains_box(&self, bounds: &BoundingBox) -> Option<bool> {
        let area = bounds.rectangle;
        let mut rings = self
            .parts
            .iter()
            .flat_map(|part| part.holes.iter().chain([&part.exterior]));
        (!rings.any(|ring| ring.may_intersect(area)))
            .then(|| self.contains_vertex([area.west, area.south]))
    }

    /// A text form that is independent of winding order, closing vertex, starting vertex and
    /// Feature wrapping. It is hashed, so its format never changes.
    pub fn canonical(&self) -> &str {
        &self.canonical
    }

    /// The approximate cost of [`Self::contains`] or [`Self::contains_box`], where a triangle costs
    /// 1.
    pub fn query_cost(&self) -> usize {
        self.query_cost
    }

    fn contains_vertex(&self, vertex: Vertex) -> bool {
        self.parts.iter().any(|part| {
            part.exterior.contains(vertex) && !part.holes.iter().any(|hole| hole.contains(vertex))
        })
    }
}

#[derive(Default)]
struct GeoJsonReader {
    parts: Vec<PolygonPart>,
    canonical: Vec<String>,
    point_count: usize,
    is_strict: bool,
}

impl GeoJsonReader {
    fn read_geometry(&mut self, geometry: &Value, path: &str) -> Result<(), PolygonError> {
        let coordinates = &geometry["coordinates"];
        match get_lowercase_type(geometry).as_str() {
            "polygon" => self.read_part(coordinates, path),
            "multipolygon" => {
                let parts = read_nested_array(coordinates, path, "polygons")?;
                for (index, part) in parts.iter().enumerate() {
                    self.read_part(part, &format!("{path}[{index}]"))?;
                }
                Ok(())
            }
            _ => Err(PolygonError::Type(truncate_for_message(
                geometry["type"].as_str().unwrap_or_default(),
            ))),
        }
    }

    fn read_part(&mut self, rings: &Value, path: &str) -> Result<(), PolygonError> {
        let rings = read_nested_array(rings, path, "rings")?.iter().enumerate();
        let results = rings.map(|(index, ring)| self.read_ring(ring, &format!("{path}[{index}]")));
        let (mut holes, mut canonical_rings): (Vec<Ring>, Vec<_>) =
            results.collect::<Result<_, _>>()?;
        let outline = holes.remove(0);
        if let Some(index) = holes
            .iter()
            .position(|hole| self.is_strict && !outline.contains_most_of(hole))
        {
            return Err(PolygonError::HoleOutsideExterior(format!(
                "{path}[{}]",
                index + 1
            )));
        }
        canonical_rings[1..].sort();
        self.canonical.push(canonical_rings.join("/"));
        self.parts.push(PolygonPart {
            exterior: outline,
            holes,
        });
        Ok(())
    }

    fn read_ring(&mut self, positions: &Value, path: &str) -> Result<(Ring, String), PolygonError> {
        let positions = read_nested_array(positions, path, "positions")?;
        self.point_count += positions.len();
        if self.point_count > Polygon::MAX_POINTS {
            return Err(PolygonError::TooLarge);
        }
        let results = positions
            .iter()
            .enumerate()
            .map(|(index, value)| read_vertex(value, || format!("{path}[{index}]")));
        let vertices: Vec<_> = results.collect::<Result<_, _>>()?;
        if let Some([from, to]) = find_ambiguous_edge(&vertices).filter(|_| self.is_strict) {
            return Err(PolygonError::LongEdge {
                path: path.to_owned(),
                edge: format!("from longitude {from} to {to}"),
            });
        }
        let outline = normalize_ring(vertices);
        let ring = Ring::new(&outline).ok_or_else(|| PolygonError::NoArea(path.to_owned()))?;
        if self.is_strict && ring.is_self_intersecting() {
            return Err(PolygonError::SelfIntersection(path.to_owned()));
        }
        Ok((
            ring,
            outline
                .iter()
                .map(|[lon, lat]| format!("{lon} {lat}"))
                .collect::<Vec<_>>()
                .join(","),
        ))
    }
}

fn get_lowercase_type(object: &Value) -> String {
    object["type"]
        .as_str()
        .unwrap_or_default()
        .to_ascii_lowercase()
}

fn read_nested_array<'a>(
    value: &'a Value,
    path: &str,
    element: &'static str,
) -> Result<&'a [Value], PolygonError> {
    match value.as_array() {
        Some(items) if !items.is_empty() && !items[0].is_number() => Ok(items),
        _ => Err(PolygonError::Nesting {
            path: path.to_owned(),
            element,
        }),
    }
}

fn read_vertex(position: &Value, format_path: impl Fn() -> String) -> Result<Vertex, PolygonError> {
    let (lon, lat) = position[0]
        .as_f64()
        .zip(position[1].as_f64())
        .ok_or_else(|| PolygonError::Position(format_path()))?;
    // Drawing tools continue longitudes past the antimeridian.
    if lon.abs() > 360.0 || lat.abs() > 90.0 {
        return Err(PolygonError::Range(format_path()));
    }
    Ok([lon + 0.0, lat + 0.0])
}

/// Removes repeated and closing vertices, and orders the ring to start at its smallest vertex
/// and continue to that vertex's smaller neighbour.
fn normalize_ring(mut outline: Vec<Vertex>) -> Vec<Vertex> {
    outline.dedup();
    if outline.len() > 1 && outline.first() == outline.last() {
        outline.pop();
    }
    let min_index = (0..outline.len()).reduce(|min_index, index| {
        if outline[index] < outline[min_index] {
            index
        } else {
            min_index
        }
    });
    outline.rotate_left(min_index.unwrap_or(0));
    if outline.last() < outline.get(1) {
        outline[1..].reverse();
    }
    outline
}
