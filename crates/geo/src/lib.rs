//! Locations, their names, and the geometry that selects them. This crate is independent of
//! Kubernetes.
//!
//! Countries and subdivisions are derived from coordinates with the boundary data of the
//! `country-boundaries` crate, © OpenStreetMap contributors, under the [Open Database
//! License](https://opendatacommons.org/licenses/odbl/).

mod boundaries;
mod bounding_box;
mod city;
mod continent;
mod country;
mod declared;
mod location;
mod name;
mod point;
mod polygon;
mod ring;
mod subdivision;

pub use bounding_box::BoundingBox;
pub use city::City;
pub use continent::Continent;
pub use country::Country;
pub use declared::DeclaredLocation;
pub use location::{Location, LocationSource, Region};
pub use name::NameError;
pub use point::{ChordDistance, Point, PointError, UnitVector};
pub use polygon::{Polygon, PolygonError};
pub use subdivision::Subdivision;
