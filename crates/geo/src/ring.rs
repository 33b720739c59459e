//! A closed ring whose edges are straight in longitude and latitude, as in GeoJSON.
//!
//! A planar geometry library does not replace this module. A ring here may cross the antimeridian
//! or enclose a pole, and its edges are indexed by latitude band, so that a point or bounding-box
//! test does not scan a ring of up to 100,000 vertices.

use crate::bounding_box::Rectangle;

/// Longitude, then latitude.
pub(crate) type Vertex = [f64; 2];

/// The size of the largest ring that is likely to be drawn manually.
const SMALL_RING_VERTEX_COUNT: usize = 64;

/// A ring with an index of its edges.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Ring {
    /// The last vertex repeats the first. Longitudes are unwrapped: they continue past ±180.
    vertices: Vec<Vertex>,
    bounds: Rectangle,
    /// For each latitude band of equal height, the indices of the edges that overlap the band.
    bands: Vec<Vec<u32>>,
}

impl Ring {
    /// Builds a ring from `outline`, which omits the closing vertex. Returns `None` if the ring has
    /// no area or circles the Earth more than once.
    pub fn new(outline: &[Vertex]) -> Option<Self> {
        let vertices = unwrap_ring(outline);
        let mut bounds = Rectangle::from_vertex(vertices[0]);
        for vertex in &vertices {
            bounds.expand_to(*vertex);
        }
        let is_degenerate = vertices
            .windows(2)
            .all(|edge| compute_orientation(edge[0], edge[1], vertices[0]).abs() < 1e-14);
        if is_degenerate || bounds.east - bounds.west > 720.0 {
            return None;
        }
        // A jagged ring gets fewer bands, so that the index has only a few entries for each edge.
        let total_latitude_change: f64 = vertices
            .windows(2)
            .map(|edge| (edge[1][1] - edge[0][1]).abs())
            .sum();
        let bands = (2.0 * vertices.len() as f64 * (bounds.north - bounds.south)
            / total_latitude_change) as usize;
        let mut ring = Self {
            vertices,
            bounds,
            bands: vec![Vec::new(); bands.max(1)],
        };
        for index in 0..ring.vertices.len() as u32 - 1 {
            let edge_bounds = ring.compute_edge_bounds(index);
            for band in
                ring.find_band_index(edge_bounds.south)..=ring.find_band_index(edge_bounds.north)
            {
                ring.bands[band].push(index);
            }
        }
        Some(ring)
    }

    /// Returns the ring's part of [`Polygon::query_cost`](crate::Polygon::query_cost). A point test
    /// reads one band, and a rectangle test may read every edge but usually reads few.
    pub fn estimate_query_cost(&self) -> usize {
        let max_band_len = self.bands.iter().map(Vec::len).max().unwrap_or(0);
        1 + max_band_len / 4 + self.vertices.len() / 256
    }

    /// Returns whether `point` is inside the ring or on its boundary.
    pub fn contains(&self, point: Vertex) -> bool {
        self.wrap_rectangle(Rectangle::from_vertex(point))
            .any(|copy| self.contains_unwrapped([copy.west, copy.south]))
    }

    /// Returns whether most of a sample of the vertices of `other` are inside. In simplified data,
    /// a hole may extend slightly beyond the exterior ring.
    pub fn contains_most_of(&self, other: &Self) -> bool {
        let corners = &other.vertices[1..];
        let sample = corners
            .iter()
            .step_by(corners.len().div_ceil(SMALL_RING_VERTEX_COUNT));
        2 * sample
            .clone()
            .filter(|vertex| self.contains(**vertex))
            .count()
            > sample.len()
    }

    /// Returns whether a small ring intersects itself. Large rings are not checked, because
    /// surveyed boundaries have small, harmless self-intersections.
    pub fn is_self_intersecting(&self) -> bool {
        let edges = self.vertices.len() as u32 - 1;
        let separates_endpoints = |line: u32, edge: u32| {
            let (from, to) = self.get_edge(line);
            let (first, other) = self.get_edge(edge);
            compute_orientation(from, to, first) * compute_orientation(from, to, other) < -1e-20
        };
        // Polar caps are skipped, because their closing edges are generated and not part of the
        // input.
        self.vertices.len() <= SMALL_RING_VERTEX_COUNT
            && self.bounds.east - self.bounds.west < 360.0
            && (0..edges).any(|first| {
                (0..first).any(|other| {
                    separates_endpoints(first, other) && separates_endpoints(other, first)
                })
            })
    }

    /// Returns false only if no edge intersects `area`.
    pub fn may_intersect(&self, area: Rectangle) -> bool {
        self.wrap_rectangle(area).any(|copy| {
            let mut edges = self.bands
                [self.find_band_index(copy.south)..=self.find_band_index(copy.north)]
                .iter()
                .flatten();
            edges.any(|&edge| {
                self.compute_edge_bounds(edge).intersects(&copy) && self.line_intersects(edge, copy)
            })
        })
    }

    /// Yields each copy of `area`, shifted by a multiple of 360°, that intersects the ring's
    /// bounds.
    fn wrap_rectangle(&self, area: Rectangle) -> impl Iterator<Item = Rectangle> {
        let in_latitude = area.south <= self.bounds.north && self.bounds.south <= area.north;
        let turns: &[f64] = if in_latitude {
            &[0.0, 360.0, -360.0, 720.0, -720.0]
        } else {
            &[]
        };
        turns
            .iter()
            .map(move |turn| area.shift_east(*turn))
            .filter(|copy| self.bounds.intersects(copy))
    }

    fn contains_unwrapped(&self, point: Vertex) -> bool {
        let mut is_inside = false;
        for &edge in &self.bands[self.find_band_index(point[1])] {
            let (from, to) = self.get_edge(edge);
            let side = compute_orientation(from, to, point);
            if side == 0.0
                && self
                    .compute_edge_bounds(edge)
                    .intersects(&Rectangle::from_vertex(point))
            {
                return true;
            }
            let spans = (from[1] > point[1]) != (to[1] > point[1]);
            is_inside ^= spans && (side > 0.0) == (to[1] > from[1]);
        }
        is_inside
    }

    fn line_intersects(&self, edge: u32, area: Rectangle) -> bool {
        let (from, to) = self.get_edge(edge);
        let corners = [
            [area.west, area.south],
            [area.west, area.north],
            [area.east, area.south],
            [area.east, area.north],
        ];
        let sides = corners.map(|corner| compute_orientation(from, to, corner));
        !(sides.iter().all(|side| *side > 0.0) || sides.iter().all(|side| *side < 0.0))
    }

    fn find_band_index(&self, lat: f64) -> usize {
        let height = (lat - self.bounds.south) / (self.bounds.north - self.bounds.south);
        ((height * self.bands.len() as f64) as usize).min(self.bands.len() - 1)
    }

    fn get_edge(&self, index: u32) -> (Vertex, Vertex) {
        (
            self.vertices[index as usize],
            self.vertices[index as usize + 1],
        )
    }

    fn compute_edge_bounds(&self, index: u32) -> Rectangle {
        let (from, to) = self.get_edge(index);
        let mut bounds = Rectangle::from_vertex(from);
        bounds.expand_to(to);
        bounds
    }
}

/// Returns a positive value if `point` is to the left of the line through `from` and `to`.
fn compute_orientation(from: Vertex, to: Vertex, point: Vertex) -> f64 {
    (to[0] - from[0]) * (point[1] - from[1]) - (to[1] - from[1]) * (point[0] - from[0])
}

/// Returns the longitudes of the first edge for which it is ambiguous whether it crosses the
/// antimeridian.
pub(crate) fn find_ambiguous_edge(outline: &[Vertex]) -> Option<[f64; 2]> {
    let mut edges = outline
        .iter()
        .zip(outline.iter().cycle().skip(1))
        .map(|(from, to)| [from[0], to[0]]);
    // A longitude difference of nearly 360° is a short edge across the antimeridian.
    edges.find(|[from, to]| {
        (to - from).abs() > 180.0 && !(300.0..361.0).contains(&(to - from).abs())
    })
}

/// Closes `outline` and unwraps its longitudes, taking the shorter direction for each edge.
fn unwrap_ring(outline: &[Vertex]) -> Vec<Vertex> {
    // An edge from -180 to 180 spans 360 degrees in a band or cap drawn on a planar map, and has no
    // length otherwise.
    let (vertices, turns) = unwrap_longitudes(outline, true);
    if turns == 0.0 {
        return vertices;
    }
    let (mut vertices, turns) = unwrap_longitudes(outline, false);
    if turns != 0.0 {
        // The ring encloses a pole, so close it over the nearer pole.
        let pole = 90.0_f64.copysign(outline.iter().map(|vertex| vertex[1]).sum());
        let start = outline[0];
        vertices.extend([[start[0] + 360.0 * turns, pole], [start[0], pole], start]);
    }
    vertices
}

/// Returns the closed outline with continuous longitudes, and its winding number around the polar
/// axis.
fn unwrap_longitudes(outline: &[Vertex], keep_whole_turns: bool) -> (Vec<Vertex>, f64) {
    let mut previous_lon = outline[0][0];
    let mut turns = 0.0;
    let unwrapped = outline.iter().chain(&outline[..1]).map(|&[lon, lat]| {
        let step = lon - std::mem::replace(&mut previous_lon, lon);
        if step.abs() > 180.0 && !(keep_whole_turns && step.abs() == 360.0) {
            turns -= (step / 360.0).round();
        }
        [lon + 360.0 * turns, lat]
    });
    (unwrapped.collect(), turns)
}
