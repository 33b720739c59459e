//! Coordinates and the distances between them, on a spherical Earth.

use std::{f64::consts::PI, fmt, str::FromStr};

use crate::name::truncate_for_message;

const EARTH_RADIUS_KM: f64 = 6371.0088;

/// A position in degrees, always within range.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Point {
    lat: f64,
    lon: f64,
}

// Neither field is ever NaN.
impl Eq for Point {}

/// Invalid coordinates. The message gives the value and the accepted formats.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PointError {
    #[error(
        "latitude {0:?} is not valid: give degrees from -90 to 90, such as 48.85, -33.87 or s33.87"
    )]
    Latitude(String),
    #[error(
        "longitude {0:?} is not valid: give degrees from -180 to 180, such as 2.35, -74.01 or \
         w74.01"
    )]
    Longitude(String),
    #[error("{0:?} is not a position: give LAT,LON in degrees, such as 48.85,2.35")]
    Pair(String),
}

impl Point {
    /// Creates a point from degrees, checking that both are within range.
    pub fn new(lat: f64, lon: f64) -> Result<Self, PointError> {
        if !(-90.0..=90.0).contains(&lat) {
            return Err(PointError::Latitude(truncate_for_message(&lat.to_string())));
        }
        if !(-180.0..=180.0).contains(&lon) {
            return Err(PointError::Longitude(truncate_for_message(
                &lon.to_string(),
            )));
        }
        // Adding zero converts -0 to 0, so that equal points have the same text.
        Ok(Self {
            lat: lat + 0.0,
            lon: lon + 0.0,
        })
    }

    /// Parses signed degrees, or degrees with a hemisphere letter (`s33.87`, `w-76.93`, `33.87S`).
    /// The letter is the only way to write a negative number in a Kubernetes label.
    pub fn parse(lat: &str, lon: &str) -> Result<Self, PointError> {
        Self::new(
            parse_degrees(lat, 'n', 's')
                .ok_or_else(|| PointError::Latitude(truncate_for_message(lat)))?,
            parse_degrees(lon, 'e', 'w')
                .ok_or_else(|| PointError::Longitude(truncate_for_message(lon)))?,
        )
    }

    /// The latitude, in degrees north.
    pub fn lat(self) -> f64 {
        self.lat
    }

    /// The longitude, in degrees east.
    pub fn lon(self) -> f64 {
        self.lon
    }

    /// Converts to Cartesian coordinates on the unit sphere.
    pub fn to_unit_vector(self) -> UnitVector {
        let lat = self.lat.to_radians();
        let lon = self.lon.to_radians();
        UnitVector([lat.cos() * lon.cos(), lat.cos() * lon.sin(), lat.sin()])
    }

    /// Returns the great-circle distance to `other`.
    pub fn distance_km(self, other: Self) -> f64 {
        self.to_unit_vector()
            .distance_to(other.to_unit_vector())
            .to_km()
    }
}

fn parse_degrees(text: &str, positive: char, negative: char) -> Option<f64> {
    let text = text.trim().to_ascii_lowercase();
    let strip_letter = |letter| {
        text.strip_prefix(letter)
            .or_else(|| text.strip_suffix(letter))
    };
    let parse_number = |digits: &str| digits.trim().trim_end_matches('°').parse::<f64>().ok();
    match strip_letter(negative) {
        Some(digits) => parse_number(digits).map(|value| -value.abs()),
        None => parse_number(strip_letter(positive).unwrap_or(&text)),
    }
}

impl FromStr for Point {
    type Err = PointError;

    /// Parses `LAT,LON`.
    fn from_str(text: &str) -> Result<Self, PointError> {
        let (lat, lon) = text
            .split_once(',')
            .ok_or_else(|| PointError::Pair(truncate_for_message(text)))?;
        Self::parse(lat, lon)
    }
}

impl fmt::Display for Point {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{},{}", self.lat, self.lon)
    }
}

/// A point as a unit vector from the Earth's centre. In this form, the poles and the antimeridian
/// need no special cases.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct UnitVector(pub(crate) [f64; 3]);

impl UnitVector {
    /// Returns the chord distance to `other`.
    #[inline]
    pub fn distance_to(self, other: Self) -> ChordDistance {
        ChordDistance::from_offset(std::array::from_fn(|axis| self.0[axis] - other.0[axis]))
    }
}

/// A distance that is cheap to compute and compare: the bits of the squared chord length, which
/// have the same order as the distance.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ChordDistance(u64);

impl ChordDistance {
    #[inline]
    pub(crate) fn from_offset([x, y, z]: [f64; 3]) -> Self {
        Self((x * x + y * y + z * z).to_bits())
    }

    /// Converts from a great-circle distance. Half the Earth's circumference or more converts to
    /// infinity.
    pub fn from_km(km: f64) -> Self {
        let angle = km / EARTH_RADIUS_KM;
        let chord = if angle >= PI {
            f64::INFINITY
        } else {
            2.0 * (angle / 2.0).sin()
        };
        Self::from_offset([chord, 0.0, 0.0])
    }

    /// Converts to a great-circle distance.
    pub fn to_km(self) -> f64 {
        2.0 * EARTH_RADIUS_KM * (f64::from_bits(self.0).sqrt() / 2.0).min(1.0).asin()
    }
}
