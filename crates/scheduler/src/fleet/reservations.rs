//! A member's reservations: node resources held for pods that are scheduled but not yet bound. They
//! have the role of kube-scheduler's assumed pods.

use std::sync::Arc;

use foldhash::HashMap;
use landfall_primitives::ObjectKey;

use super::IndexedMember;
use crate::{FleetChange, PodRecord, result::Reservation};

impl IndexedMember {
    pub(crate) fn get_reservations(&self, owner: &ObjectKey) -> &[Reservation] {
        self.reservations.get(owner).map_or(&[], Vec::as_slice)
    }

    /// Replaces the reservations of `owner`. Returns a change for each node on which resources were
    /// freed.
    pub(super) fn replace_reservations(
        &mut self,
        owner: &Arc<ObjectKey>,
        new: Vec<Reservation>,
    ) -> Vec<FleetChange> {
        if self.get_reservations(owner) == new {
            return Vec::new();
        }
        let old = self.reservations.remove(owner).unwrap_or_default();
        for reservation in &old {
            self.adjust_reserved_usage(reservation, -i64::from(reservation.pod_count));
        }
        for reservation in &new {
            self.adjust_reserved_usage(reservation, reservation.pod_count.into());
        }

        let new_by_key: HashMap<_, _> = new
            .iter()
            .map(|reservation| ((&reservation.node, &reservation.workload), reservation))
            .collect();
        let reduced = old.iter().filter(|old| {
            new_by_key
                .get(&(&old.node, &old.workload))
                .is_none_or(|new| {
                    new.pod_count < old.pod_count || new.usage_per_pod != old.usage_per_pod
                })
        });
        let changes = reduced
            .filter_map(|reservation| self.build_resources_freed_change(&reservation.node))
            .collect();
        drop(new_by_key);
        if !new.is_empty() {
            self.reservations.insert(owner.clone(), new);
        }
        changes
    }

    /// Releases one reserved pod for the newly bound `pod`. Prefers a reservation on the pod's
    /// node, but accepts one on any node, because the member's kube-scheduler makes its own choice.
    pub(super) fn consume_reservation(&mut self, pod: &PodRecord) -> Option<FleetChange> {
        let node = pod.node.as_ref()?;
        let workload = pod.workload()?;
        // The pods of a custom kind cannot always be resolved to their workload, so any pod in the
        // same namespace with at least the reserved requests matches.
        let matches_custom_kind = |reservation: &Reservation| {
            reservation.workload.is_custom_kind()
                && reservation.workload.namespace == workload.namespace
                && pod.requests().covers(&reservation.usage_per_pod.resources)
        };
        let (_, owner, index) = (self.reservations.iter())
            .flat_map(|(owner, reservations)| {
                reservations
                    .iter()
                    .enumerate()
                    .map(move |(index, reservation)| (reservation, owner, index))
            })
            .filter(|(reservation, ..)| {
                reservation.workload.owns(workload) || matches_custom_kind(reservation)
            })
            .min_by_key(|(reservation, owner, index)| {
                (
                    !reservation.workload.owns(workload),
                    reservation.node != *node,
                    *owner,
                    *index,
                )
            })?;
        let owner = owner.clone();
        let reservations = self.reservations.get_mut(&owner)?;
        reservations[index].pod_count -= 1;
        let reservation = if reservations[index].pod_count == 0 {
            reservations.remove(index)
        } else {
            reservations[index].clone()
        };
        if reservations.is_empty() {
            self.reservations.remove(&owner);
        }
        self.adjust_reserved_usage(&reservation, -1);
        let is_fully_used = reservation.node == *node
            && !pod.finished
            && pod.requests().covers(&reservation.usage_per_pod.resources);
        if is_fully_used {
            None
        } else {
            self.build_resources_freed_change(&reservation.node)
        }
    }

    fn adjust_reserved_usage(&mut self, reservation: &Reservation, pod_count: i64) {
        self.nodes.update_usage(&reservation.node, |usage| {
            usage
                .reserved
                .add_pods(&reservation.usage_per_pod, pod_count)
        });
    }
}
