//! The cached state of one member: Landfall's RBAC objects, namespaces and revocation tombstones.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    native::{CachedRbacObject, FleetId, RbacObjectKey, RbacObjectType},
    parsed_binding::ObjectLabels,
    tombstones::RevocationTombstones,
};

/// The observed RBAC state of one member.
#[derive(Clone, Debug)]
pub struct RbacCache {
    pub fleet_id: FleetId,
    /// The native objects that the fleet owns.
    pub objects: BTreeMap<RbacObjectKey, CachedRbacObject>,
    /// The labels of each namespace that is not terminating.
    pub namespaces: BTreeMap<String, ObjectLabels>,
    pub tombstones: RevocationTombstones,
}

impl RbacCache {
    /// Creates an empty cache for the objects that `fleet_id` owns.
    pub fn new(fleet_id: FleetId) -> Self {
        Self {
            fleet_id,
            objects: BTreeMap::new(),
            namespaces: BTreeMap::new(),
            tombstones: RevocationTombstones::default(),
        }
    }

    /// Lists the native bindings of the FleetRoleBinding named `owner`.
    pub fn list_bindings<'a>(
        &'a self,
        owner: &'a str,
    ) -> impl Iterator<Item = (&'a RbacObjectKey, &'a CachedRbacObject)> {
        self.objects
            .range(RbacObjectKey::new(RbacObjectType::Binding, owner, None)..)
            .take_while(move |(key, _)| key.owner == owner)
    }

    /// Lists the FleetRoleBinding name of each native binding. A name repeats for each namespace.
    pub fn list_binding_owners(&self) -> impl Iterator<Item = &str> {
        self.objects
            .keys()
            .filter(|key| key.object_type == RbacObjectType::Binding)
            .map(|key| key.owner.as_str())
    }

    /// Returns the key of the role that `binding` references, if that role has one of Landfall's
    /// names.
    pub fn get_role_key(
        &self,
        key: &RbacObjectKey,
        binding: &CachedRbacObject,
    ) -> Option<RbacObjectKey> {
        let role = binding.content.role_ref.as_ref()?;
        let namespace = key.namespace.as_deref().filter(|_| role.kind == "Role");
        Some(RbacObjectKey::new(
            RbacObjectType::Role,
            self.fleet_id.parse_owner_name(&role.name)?,
            namespace,
        ))
    }

    /// Lists Landfall's roles that none of Landfall's bindings references. These roles grant
    /// nothing.
    pub fn list_unbound_roles(&self) -> impl Iterator<Item = (&RbacObjectKey, &CachedRbacObject)> {
        let bound_roles: BTreeSet<RbacObjectKey> = self
            .objects
            .iter()
            .filter_map(|(key, cached)| self.get_role_key(key, cached))
            .collect();
        self.objects.iter().filter(move |(key, cached)| {
            key.object_type == RbacObjectType::Role
                && !cached.is_terminating
                && !bound_roles.contains(key)
        })
    }
}
