//! Resolves user-supplied location fields to a [`Location`].

use std::fmt::Display;

use crate::{Country, Location, LocationSource, Point, Region, Subdivision, boundaries};

/// The unparsed fields of a location. A blank value counts as absent.
#[derive(Clone, Copy, Debug, Default)]
pub struct DeclaredLocation<'a> {
    pub lat: Option<&'a str>,
    pub lon: Option<&'a str>,
    pub city: Option<&'a str>,
    pub state: Option<&'a str>,
    pub country: Option<&'a str>,
    pub continent: Option<&'a str>,
}

impl DeclaredLocation<'_> {
    /// Parses the fields and derives the missing ones. A declared name takes precedence over the
    /// boundary data.
    ///
    /// An invalid field stays unknown, and is reported in [`Location::problem`].
    pub fn resolve(self, source: LocationSource) -> Location {
        let mut errors = ErrorCollector::default();
        let point = match (filter_blank(self.lat), filter_blank(self.lon)) {
            (Some(lat), Some(lon)) => errors.record_error(Point::parse(lat, lon)),
            (None, None) => None,
            _ => errors.record_error(Err("only one of lat and lon is set: set both")),
        };
        let (country_at_point, state_at_point) =
            point.map(boundaries::reverse_geocode).unwrap_or_default();

        let country: Option<Country> =
            filter_blank(self.country).and_then(|name| errors.record_error(name.parse()));
        let state = filter_blank(self.state).and_then(|name| {
            errors.record_error(Subdivision::parse(
                name,
                country.or(country_at_point).as_slice(),
            ))
        });
        // An unqualified `TX` on a node in France is an error; it does not relocate the node to
        // Texas.
        let state = match (state, country.or(country_at_point)) {
            (Some(state), Some(country)) if state.country() != country => errors.record_error(Err(
                format!("state {state} is not in {country}: correct one of them"),
            )),
            _ => state,
        };
        let country = country
            .or(country_at_point)
            .or(state.map(Subdivision::country));
        let region = Region {
            continent: country.map(Country::continent).or_else(|| {
                filter_blank(self.continent).and_then(|name| errors.record_error(name.parse()))
            }),
            country,
            state: state.or(state_at_point.filter(|state| Some(state.country()) == country)),
            city: filter_blank(self.city).and_then(|name| errors.record_error(name.parse())),
        };
        let problem = (!errors.0.is_empty()).then(|| errors.0.join("; ").into());
        let location = Location {
            point,
            region,
            source,
            problem,
        };
        if location.is_unknown() {
            Location {
                source: LocationSource::Unknown,
                ..location
            }
        } else {
            location
        }
    }
}

fn filter_blank(value: Option<&str>) -> Option<&str> {
    value.filter(|value| !value.trim().is_empty())
}

#[derive(Default)]
struct ErrorCollector(Vec<String>);

impl ErrorCollector {
    fn record_error<T>(&mut self, result: Result<T, impl Display>) -> Option<T> {
        result.map_err(|error| self.0.push(error.to_string())).ok()
    }
}
