//! Limits how many plans are decoded and computed at once. One plan may use as much memory as one
//! SelectiveDeployment may, so the admitted requests wait here with their bodies still undecoded.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::{HttpError, limits};

/// Runs one plan of each user at a time, and [`limits::MAX_RUNNING_PLANS`] in all.
pub struct PlanQueue {
    semaphores_by_user: Mutex<HashMap<String, Weak<Semaphore>>>,
    total: Arc<Semaphore>,
}

/// The right to run one plan, released on drop.
pub struct PlanPermit {
    _user: OwnedSemaphorePermit,
    _total: OwnedSemaphorePermit,
}

impl Default for PlanQueue {
    fn default() -> Self {
        Self {
            semaphores_by_user: Mutex::default(),
            total: Arc::new(Semaphore::new(limits::MAX_RUNNING_PLANS)),
        }
    }
}

impl PlanQueue {
    /// Waits until a plan of `user` may run.
    pub async fn acquire_permit(&self, user: &str) -> Result<PlanPermit, HttpError> {
        let user_permit = self.get_user_semaphore(user).acquire_owned().await;
        Ok(PlanPermit {
            _user: user_permit.map_err(HttpError::internal)?,
            _total: self
                .total
                .clone()
                .acquire_owned()
                .await
                .map_err(HttpError::internal)?,
        })
    }

    fn get_user_semaphore(&self, user: &str) -> Arc<Semaphore> {
        let mut semaphores = self.semaphores_by_user.lock();
        semaphores.retain(|_, semaphore| semaphore.strong_count() > 0);
        semaphores
            .get(user)
            .and_then(Weak::upgrade)
            .unwrap_or_else(|| {
                let semaphore = Arc::new(Semaphore::new(1));
                semaphores.insert(user.into(), Arc::downgrade(&semaphore));
                semaphore
            })
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn waiting_plan_of_one_user_does_not_delay_another_user() {
        let queue = PlanQueue::default();
        let _running = queue.acquire_permit("ann").await.unwrap();
        let mut waiting = Box::pin(queue.acquire_permit("ann"));
        assert!((&mut waiting).now_or_never().is_none());
        let other = queue.acquire_permit("bo").now_or_never();
        assert!(other.is_some());
        assert!(queue.acquire_permit("cy").now_or_never().is_none());
    }
}
