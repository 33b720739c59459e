//! Ordering of `metadata.resourceVersion` values.

use std::cmp::Ordering;

/// Compares two resource versions of one resource in one cluster.
///
/// The API server writes them as decimal integers of any length without leading zeros, so the
/// longer one is newer. An empty version is older than every other.
pub fn compare_resource_versions(left: &str, right: &str) -> Ordering {
    (left.len(), left).cmp(&(right.len(), right))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn compares_versions_as_integers_of_any_length() {
        let ascending = ["", "9", "10", "11", "99999999999999999999999"];
        for (left_index, left) in ascending.iter().enumerate() {
            for (right_index, right) in ascending.iter().enumerate() {
                assert_eq!(
                    compare_resource_versions(left, right),
                    left_index.cmp(&right_index)
                );
            }
        }
    }
}
