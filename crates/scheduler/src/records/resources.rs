//! Integer arithmetic on resource quantities.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer};
use smol_str::SmolStr;
use thin_vec::ThinVec;

use super::quantity::Quantity;

/// Resource quantities: CPU in millicores, and other resources in whole units (bytes, pods,
/// devices).
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Resources {
    pub cpu_millis: i64,
    pub memory_bytes: i64,
    pub pods: i64,
    /// Sorted by name. Zero quantities are omitted.
    other_resources: ThinVec<(SmolStr, i64)>,
}

/// A `ResourceList` as it appears in a manifest, in which a zero quantity differs from an absent
/// one.
pub(super) type ResourceList = BTreeMap<SmolStr, Quantity>;

impl Resources {
    /// Iterates over ephemeral storage, huge pages and extended resources, in name order.
    pub fn other_resources(&self) -> impl Iterator<Item = (&str, i64)> {
        self.other_resources
            .iter()
            .map(|(name, amount)| (name.as_str(), *amount))
    }

    pub(crate) fn get_other_resource(&self, name: &str) -> i64 {
        self.other_resources()
            .find(|(other, _)| *other == name)
            .map_or(0, |(_, amount)| amount)
    }

    /// Adds `other` multiplied by `factor`, saturating on overflow.
    pub(crate) fn add_scaled(&mut self, other: &Self, factor: i64) {
        self.combine_with(other, |left, right| {
            left.saturating_add(right.saturating_mul(factor))
        });
    }

    /// Sets each resource to the maximum of its value in `self` and in `other`.
    pub(crate) fn max_assign(&mut self, other: &Self) {
        self.combine_with(other, i64::max);
    }

    /// Whether `self` has at least as much of every resource as `other`.
    pub(crate) fn covers(&self, other: &Self) -> bool {
        self.cpu_millis >= other.cpu_millis
            && self.memory_bytes >= other.memory_bytes
            && self.pods >= other.pods
            && other
                .other_resources()
                .all(|(name, amount)| self.get_other_resource(name) >= amount)
    }

    /// Overwrites the quantity of each resource in `list`.
    pub(super) fn with_quantities(mut self, list: &ResourceList) -> Self {
        for (name, quantity) in list {
            match name.as_str() {
                "cpu" => self.cpu_millis = quantity.to_millis(),
                "memory" => self.memory_bytes = quantity.to_units(),
                "pods" => self.pods = quantity.to_units(),
                _ => self.update_other_resource(name, |_| quantity.to_units()),
            }
        }
        self
    }

    fn combine_with(&mut self, other: &Self, operation: impl Fn(i64, i64) -> i64) {
        self.cpu_millis = operation(self.cpu_millis, other.cpu_millis);
        self.memory_bytes = operation(self.memory_bytes, other.memory_bytes);
        self.pods = operation(self.pods, other.pods);
        for (name, right) in &other.other_resources {
            self.update_other_resource(name, |left| operation(left, *right));
        }
    }

    fn update_other_resource(&mut self, name: &SmolStr, update: impl Fn(i64) -> i64) {
        match (
            self.other_resources
                .binary_search_by(|(other, _)| other.cmp(name)),
            update(self.get_other_resource(name)),
        ) {
            (Ok(index), 0) => drop(self.other_resources.remove(index)),
            (Ok(index), amount) => self.other_resources[index].1 = amount,
            (Err(_), 0) => {}
            (Err(index), amount) => {
                self.other_resources.reserve_exact(1);
                self.other_resources.insert(index, (name.clone(), amount));
            }
        }
    }
}

impl<'de> Deserialize<'de> for Resources {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self::default().with_quantities(&super::deserialize_null_as_default(deserializer)?))
    }
}
