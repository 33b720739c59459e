//! The continents and their countries.

use std::{fmt, str::FromStr};

use crate::name::{NameError, normalize_name, truncate_for_message};

/// One of the seven continents. Each country belongs to exactly one: Russia and Cyprus to Europe,
/// Türkiye to Asia.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Continent {
    Africa,
    Antarctica,
    Asia,
    Europe,
    NorthAmerica,
    Oceania,
    SouthAmerica,
}

impl Continent {
    /// The English name, such as `North America`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Africa => "Africa",
            Self::Antarctica => "Antarctica",
            Self::Asia => "Asia",
            Self::Europe => "Europe",
            Self::NorthAmerica => "North America",
            Self::Oceania => "Oceania",
            Self::SouthAmerica => "South America",
        }
    }
}

impl FromStr for Continent {
    type Err = NameError;

    fn from_str(name: &str) -> Result<Self, NameError> {
        Ok(match normalize_name(name).as_str() {
            "africa" | "af" => Self::Africa,
            "antarctica" | "an" => Self::Antarctica,
            "asia" | "as" => Self::Asia,
            "europe" | "eu" => Self::Europe,
            "northamerica" | "na" => Self::NorthAmerica,
            "oceania" | "australia" | "oc" => Self::Oceania,
            "southamerica" | "sa" => Self::SouthAmerica,
            _ => return Err(NameError::Continent(truncate_for_message(name))),
        })
    }
}

impl fmt::Display for Continent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
