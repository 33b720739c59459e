//! Limits the memory of the rendered objects that reconcilers hold while they write to members.
//!
//! Each member gets its own copy, so the limits of one spec do not bound the total. Reservations
//! are granted in the order of their requests.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use smol_str::SmolStr;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const MIB: usize = 1 << 20;
/// Smaller copies need no reservation, so a slow member never delays an ordinary application.
const MIN_RESERVED_BYTES: usize = MIB;
const MAX_TENANT_BYTES: usize = 80 * MIB;
/// The operations and their JSON take about 1.5 times as much again.
const MAX_TOTAL_BYTES: usize = 128 * MIB;

/// The bytes that each tenant, and all tenants together, may still reserve.
#[derive(Debug)]
pub struct RenderBudget {
    total: Arc<Semaphore>,
    /// A tenant's semaphore lives while it has a reservation or a request.
    tenants: Mutex<HashMap<SmolStr, Weak<Semaphore>>>,
}

/// Bytes of a [`RenderBudget`]. Dropping the reservation releases them.
#[derive(Debug, Default)]
pub struct RenderReservation {
    pub byte_count: usize,
    _permits: Vec<OwnedSemaphorePermit>,
}

impl Default for RenderBudget {
    fn default() -> Self {
        Self {
            total: Arc::new(Semaphore::new(MAX_TOTAL_BYTES)),
            tenants: Mutex::default(),
        }
    }
}

impl RenderBudget {
    /// Reserves `byte_count` bytes for `tenant`, or returns `None` if that would have to wait.
    pub fn try_reserve(&self, tenant: &SmolStr, byte_count: usize) -> Option<RenderReservation> {
        if byte_count < MIN_RESERVED_BYTES {
            return Some(RenderReservation::default());
        }
        let permits = self
            .list_permit_requests(tenant, byte_count)
            .into_iter()
            .map(|(semaphore, count)| semaphore.try_acquire_many_owned(count).ok());
        Some(RenderReservation {
            byte_count,
            _permits: permits.collect::<Option<_>>()?,
        })
    }

    /// Waits until `byte_count` bytes are reserved for `tenant`.
    pub fn reserve(
        &self,
        tenant: &SmolStr,
        byte_count: usize,
    ) -> impl Future<Output = RenderReservation> + Send + use<> {
        let requests = self.list_permit_requests(tenant, byte_count);
        async move {
            let mut permits = Vec::new();
            for (semaphore, count) in requests {
                permits.push(
                    semaphore
                        .acquire_many_owned(count)
                        .await
                        .expect("the semaphores are never closed"),
                );
            }
            RenderReservation {
                byte_count,
                _permits: permits,
            }
        }
    }

    /// Returns the semaphores to acquire, in order, with their permit counts. A copy that is larger
    /// than a limit takes all of it.
    fn list_permit_requests(
        &self,
        tenant: &SmolStr,
        byte_count: usize,
    ) -> [(Arc<Semaphore>, u32); 2] {
        let mut tenants = self.tenants.lock();
        let semaphore = tenants
            .get(tenant)
            .and_then(Weak::upgrade)
            .unwrap_or_else(|| {
                let semaphore = Arc::new(Semaphore::new(MAX_TENANT_BYTES));
                tenants.retain(|_, other| other.strong_count() > 0);
                tenants.insert(tenant.clone(), Arc::downgrade(&semaphore));
                semaphore
            });
        [
            (semaphore, byte_count.min(MAX_TENANT_BYTES) as u32),
            (self.total.clone(), byte_count.min(MAX_TOTAL_BYTES) as u32),
        ]
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures::FutureExt;

    use super::*;

    #[test]
    fn tenant_at_its_limit_leaves_capacity_for_others() {
        let budget = RenderBudget::default();
        let [bulk, shop, blog] = ["bulk", "shop", "blog"].map(SmolStr::new);
        let first = budget.try_reserve(&bulk, 80 * MIB).unwrap();
        assert!(budget.try_reserve(&bulk, MIB).is_none());
        let _second = budget.try_reserve(&shop, 48 * MIB).unwrap();
        assert!(budget.try_reserve(&blog, MIB).is_none());
        assert!(budget.try_reserve(&bulk, MIB - 1).is_some());
        drop(first);
        assert!(budget.try_reserve(&bulk, 80 * MIB).is_some());
    }

    #[test]
    fn copy_above_the_total_limit_is_admitted_before_later_requests() {
        let budget = RenderBudget::default();
        let [bulk, shop] = ["bulk", "shop"].map(SmolStr::new);
        let earlier = budget.try_reserve(&shop, MIB).unwrap();
        let mut request = pin!(budget.reserve(&bulk, 130 * MIB));
        assert!(request.as_mut().now_or_never().is_none());
        drop(earlier);
        assert!(budget.try_reserve(&shop, MIB).is_none());
        assert!(request.now_or_never().is_some());
    }
}
