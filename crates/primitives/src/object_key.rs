//! The namespace and name of a Kubernetes object.

use std::fmt;

use smol_str::SmolStr;

/// Identifies one object of a known kind in a known cluster. Cloning does not allocate.
///
/// Keys are ordered by namespace and then by name, so the keys of a namespace form one range.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectKey {
    /// The object's namespace; empty for a cluster-scoped object.
    pub namespace: SmolStr,
    /// The object's name.
    pub name: SmolStr,
}

impl ObjectKey {
    /// Creates the key of a namespaced object.
    pub fn new(namespace: impl Into<SmolStr>, name: impl Into<SmolStr>) -> Self {
        Self {
            namespace: namespace.into(),
            name: name.into(),
        }
    }

    /// Creates the key of a cluster-scoped object.
    pub fn cluster_scoped(name: impl Into<SmolStr>) -> Self {
        Self::new("", name)
    }
}

/// Formats the key as `namespace/name`, or as `name` for a cluster-scoped object.
impl fmt::Display for ObjectKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.namespace.is_empty() {
            formatter.write_str(&self.name)
        } else {
            write!(formatter, "{}/{}", self.namespace, self.name)
        }
    }
}

/// Parses the format that `Display` writes.
impl From<&str> for ObjectKey {
    fn from(text: &str) -> Self {
        let (namespace, name) = text.split_once('/').unwrap_or(("", text));
        Self::new(namespace, name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn display_and_parsing_are_inverse() {
        let cases = [
            (ObjectKey::new("shop", "web"), "shop/web"),
            (ObjectKey::cluster_scoped("node-1"), "node-1"),
        ];
        for (key, text) in cases {
            assert_eq!(key.to_string(), text);
            assert_eq!(ObjectKey::from(text), key);
        }
    }

    #[test]
    fn orders_by_namespace_before_name() {
        assert!(ObjectKey::new("shop", "z") < ObjectKey::new("shop-eu", "a"));
    }
}
