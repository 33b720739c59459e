//! Reverse geocoding: the country and subdivision at a point.

use std::sync::LazyLock;

use country_boundaries::{BOUNDARIES_ODBL_60X30, CountryBoundaries, LatLon};

use crate::{Country, Point, Subdivision};

// The coarsest raster is as precise as the others and uses the least memory. Its slower lookup is
// acceptable, because a node is geocoded only when its coordinates change.
static BOUNDARIES: LazyLock<CountryBoundaries> = LazyLock::new(|| {
    CountryBoundaries::from_reader(BOUNDARIES_ODBL_60X30)
        .expect("the embedded boundaries are valid")
});

/// The limit of the Antarctic Treaty area. The data has no boundary for Antarctica.
const ANTARCTIC_LATITUDE: f64 = -60.0;

/// Returns the country that contains `point`, and the subdivision if the data has one. Both are
/// `None` in international waters.
pub(crate) fn reverse_geocode(point: Point) -> (Option<Country>, Option<Subdivision>) {
    if point.lat() < ANTARCTIC_LATITUDE {
        return ("AQ".parse().ok(), None);
    }
    let Ok(position) = LatLon::new(point.lat(), point.lon()) else {
        return (None, None);
    };
    let smallest_first = BOUNDARIES.ids(position);
    let country = smallest_first
        .iter()
        .filter(|id| id.len() == 2)
        .find_map(|id| id.parse().ok());
    let mut states = smallest_first
        .iter()
        .filter(|id| id.len() > 2)
        .filter_map(|id| Subdivision::from_code(id));
    (
        country,
        states.find(|state| Some(state.country()) == country),
    )
}
