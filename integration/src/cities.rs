//! Real cities, used as the locations of simulated nodes.

/// A city's name, country and coordinates in degrees.
#[derive(Clone, Copy, Debug)]
pub struct City {
    pub name: &'static str,
    /// ISO 3166-1 alpha-2.
    pub country: &'static str,
    pub lat: f64,
    pub lon: f64,
}

impl City {
    /// Returns the entry of [`CITIES`] named `name`. Panics if there is none.
    pub fn from_name(name: &str) -> Self {
        *CITIES
            .iter()
            .find(|city| city.name == name)
            .unwrap_or_else(|| panic!("{name} is not in the lab's CITIES"))
    }

    /// Returns the name in the form used in node names, such as `sao-paulo`.
    pub(crate) fn to_slug(self) -> String {
        deunicode::deunicode(self.name)
            .to_lowercase()
            .replace(' ', "-")
    }
}

/// The cities that tests can place nodes in.
pub const CITIES: &[City] = &[
    City {
        name: "Paris",
        country: "FR",
        lat: 48.8566,
        lon: 2.3522,
    },
    City {
        name: "Lyon",
        country: "FR",
        lat: 45.764,
        lon: 4.8357,
    },
    City {
        name: "Marseille",
        country: "FR",
        lat: 43.2965,
        lon: 5.3698,
    },
    City {
        name: "Toulouse",
        country: "FR",
        lat: 43.6047,
        lon: 1.4442,
    },
    City {
        name: "Bordeaux",
        country: "FR",
        lat: 44.8378,
        lon: -0.5792,
    },
    City {
        name: "Lille",
        country: "FR",
        lat: 50.6292,
        lon: 3.0573,
    },
    City {
        name: "Nantes",
        country: "FR",
        lat: 47.2184,
        lon: -1.5536,
    },
    City {
        name: "Grenoble",
        country: "FR",
        lat: 45.1885,
        lon: 5.7245,
    },
    City {
        name: "Berlin",
        country: "DE",
        lat: 52.52,
        lon: 13.405,
    },
    City {
        name: "Munich",
        country: "DE",
        lat: 48.1351,
        lon: 11.582,
    },
    City {
        name: "Frankfurt",
        country: "DE",
        lat: 50.1109,
        lon: 8.6821,
    },
    City {
        name: "Hamburg",
        country: "DE",
        lat: 53.5511,
        lon: 9.9937,
    },
    City {
        name: "London",
        country: "GB",
        lat: 51.5074,
        lon: -0.1278,
    },
    City {
        name: "Manchester",
        country: "GB",
        lat: 53.4808,
        lon: -2.2426,
    },
    City {
        name: "Dublin",
        country: "IE",
        lat: 53.3498,
        lon: -6.2603,
    },
    City {
        name: "Amsterdam",
        country: "NL",
        lat: 52.3676,
        lon: 4.9041,
    },
    City {
        name: "Brussels",
        country: "BE",
        lat: 50.8503,
        lon: 4.3517,
    },
    City {
        name: "Geneva",
        country: "CH",
        lat: 46.2044,
        lon: 6.1432,
    },
    City {
        name: "Zurich",
        country: "CH",
        lat: 47.3769,
        lon: 8.5417,
    },
    City {
        name: "Madrid",
        country: "ES",
        lat: 40.4168,
        lon: -3.7038,
    },
    City {
        name: "Barcelona",
        country: "ES",
        lat: 41.3874,
        lon: 2.1686,
    },
    City {
        name: "Milan",
        country: "IT",
        lat: 45.4642,
        lon: 9.19,
    },
    City {
        name: "Warsaw",
        country: "PL",
        lat: 52.2297,
        lon: 21.0122,
    },
    City {
        name: "Oslo",
        country: "NO",
        lat: 59.9139,
        lon: 10.7522,
    },
    City {
        name: "Stockholm",
        country: "SE",
        lat: 59.3293,
        lon: 18.0686,
    },
    City {
        name: "New York",
        country: "US",
        lat: 40.7128,
        lon: -74.006,
    },
    City {
        name: "Boston",
        country: "US",
        lat: 42.3601,
        lon: -71.0589,
    },
    City {
        name: "Chicago",
        country: "US",
        lat: 41.8781,
        lon: -87.6298,
    },
    City {
        name: "Dallas",
        country: "US",
        lat: 32.7767,
        lon: -96.797,
    },
    City {
        name: "Austin",
        country: "US",
        lat: 30.2672,
        lon: -97.7431,
    },
    City {
        name: "San Francisco",
        country: "US",
        lat: 37.7749,
        lon: -122.4194,
    },
    City {
        name: "Seattle",
        country: "US",
        lat: 47.6062,
        lon: -122.3321,
    },
    City {
        name: "Toronto",
        country: "CA",
        lat: 43.6532,
        lon: -79.3832,
    },
    City {
        name: "Montréal",
        country: "CA",
        lat: 45.5019,
        lon: -73.5674,
    },
    City {
        name: "Mexico City",
        country: "MX",
        lat: 19.4326,
        lon: -99.1332,
    },
    City {
        name: "São Paulo",
        country: "BR",
        lat: -23.5505,
        lon: -46.6333,
    },
    City {
        name: "Tokyo",
        country: "JP",
        lat: 35.6762,
        lon: 139.6503,
    },
    City {
        name: "Osaka",
        country: "JP",
        lat: 34.6937,
        lon: 135.5023,
    },
    City {
        name: "Seoul",
        country: "KR",
        lat: 37.5665,
        lon: 126.978,
    },
    City {
        name: "Singapore",
        country: "SG",
        lat: 1.3521,
        lon: 103.8198,
    },
    City {
        name: "Bengaluru",
        country: "IN",
        lat: 12.9716,
        lon: 77.5946,
    },
    City {
        name: "Mumbai",
        country: "IN",
        lat: 19.076,
        lon: 72.8777,
    },
    City {
        name: "Sydney",
        country: "AU",
        lat: -33.8688,
        lon: 151.2093,
    },
    City {
        name: "Auckland",
        country: "NZ",
        lat: -36.8509,
        lon: 174.7645,
    },
    City {
        name: "Suva",
        country: "FJ",
        lat: -18.1248,
        lon: 178.4501,
    },
    City {
        name: "Nairobi",
        country: "KE",
        lat: -1.2921,
        lon: 36.8219,
    },
    City {
        name: "Johannesburg",
        country: "ZA",
        lat: -26.2041,
        lon: 28.0473,
    },
];
