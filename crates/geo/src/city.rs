//! City names, compared in normalized form.

use std::{
    fmt,
    hash::{Hash, Hasher},
    str::FromStr,
    sync::Arc,
};

use smol_str::SmolStr;

use crate::name::{NameError, normalize_name, truncate_for_message};

/// A declared city. `São Paulo`, `sao-paulo` and `Sao_Paulo` are equal.
#[derive(Clone, Debug)]
pub struct City(Arc<CityNames>);

/// Stored behind a pointer, because every node has a city field but few nodes declare a city.
#[derive(Debug)]
struct CityNames {
    key: SmolStr,
    name: SmolStr,
}

impl City {
    /// The normalized name, which is equal for every spelling of this city.
    pub fn key(&self) -> &str {
        &self.0.key
    }
}

impl FromStr for City {
    type Err = NameError;

    fn from_str(name: &str) -> Result<Self, NameError> {
        let key = normalize_name(name);
        if key.is_empty() {
            return Err(NameError::City(truncate_for_message(name)));
        }
        // A label value cannot contain a space, so `_` represents one.
        Ok(Self(Arc::new(CityNames {
            key: key.into(),
            name: name.trim().replace('_', " ").into(),
        })))
    }
}

impl PartialEq for City {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for City {}

impl Hash for City {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.key().hash(state);
    }
}

impl Ord for City {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.key().cmp(other.key())
    }
}

impl PartialOrd for City {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Display for City {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.name)
    }
}
