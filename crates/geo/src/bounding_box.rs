//! Bounding boxes in Cartesian and in geographic coordinates.

use crate::{ChordDistance, Point, UnitVector};

/// The bounding box of a set of points, so that one test can accept or reject all of them.
#[derive(Clone, Debug, PartialEq)]
pub struct BoundingBox {
    min: [f64; 3],
    max: [f64; 3],
    pub(crate) rectangle: Rectangle,
}

impl BoundingBox {
    /// Creates the box that contains only `point`.
    pub fn from_point(point: Point) -> Self {
        let UnitVector(axes) = point.to_unit_vector();
        Self {
            min: axes,
            max: axes,
            rectangle: Rectangle::from_vertex([point.lon(), point.lat()]),
        }
    }

    /// Expands the box to contain `point`.
    pub fn expand_to(&mut self, point: Point) {
        for (axis, value) in point.to_unit_vector().0.into_iter().enumerate() {
            self.min[axis] = self.min[axis].min(value);
            self.max[axis] = self.max[axis].max(value);
        }
        self.rectangle.expand_to([point.lon(), point.lat()]);
    }

    /// Returns a lower bound on the distance from `from` to any point in the box.
    #[inline]
    pub fn min_distance(&self, UnitVector(from): UnitVector) -> ChordDistance {
        ChordDistance::from_offset(std::array::from_fn(|axis| {
            from[axis] - from[axis].max(self.min[axis]).min(self.max[axis])
        }))
    }

    /// Returns an upper bound on the distance from `from` to any point in the box.
    #[inline]
    pub fn max_distance(&self, UnitVector(from): UnitVector) -> ChordDistance {
        ChordDistance::from_offset(std::array::from_fn(|axis| {
            (from[axis] - self.min[axis]).max(self.max[axis] - from[axis])
        }))
    }
}

/// A range of longitudes and latitudes, edges included.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Rectangle {
    pub west: f64,
    pub east: f64,
    pub south: f64,
    pub north: f64,
}

impl Rectangle {
    pub fn from_vertex([lon, lat]: [f64; 2]) -> Self {
        Self {
            west: lon,
            east: lon,
            south: lat,
            north: lat,
        }
    }

    pub fn expand_to(&mut self, [lon, lat]: [f64; 2]) {
        self.west = self.west.min(lon);
        self.east = self.east.max(lon);
        self.south = self.south.min(lat);
        self.north = self.north.max(lat);
    }

    pub fn intersects(&self, other: &Self) -> bool {
        self.west <= other.east
            && other.west <= self.east
            && self.south <= other.north
            && other.south <= self.north
    }

    pub fn shift_east(self, degrees: f64) -> Self {
        Self {
            west: self.west + degrees,
            east: self.east + degrees,
            ..self
        }
    }
}
