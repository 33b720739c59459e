//! Limits the concurrent operations of each user, so that one user cannot exhaust the server.

use std::{collections::HashMap, sync::Arc};

use http::StatusCode;
use parking_lot::Mutex;

use crate::{HttpError, limits::ConcurrencyLimit};

/// Counts the permits that each user holds.
pub struct ConcurrencyQuota {
    description: &'static str,
    limit: ConcurrencyLimit,
    permits_by_user: Arc<Mutex<HashMap<String, usize>>>,
}

/// One unit of a quota, released on drop.
pub struct QuotaPermit {
    user: String,
    permits_by_user: Arc<Mutex<HashMap<String, usize>>>,
}

impl ConcurrencyQuota {
    /// Creates a quota. `description` names the limited operations in error messages.
    pub fn new(description: &'static str, limit: ConcurrencyLimit) -> Self {
        Self {
            description,
            limit,
            permits_by_user: Arc::default(),
        }
    }

    /// Acquires a permit for `user`, or fails with 429 if either limit is reached.
    pub fn try_acquire(&self, user: &str) -> Result<QuotaPermit, HttpError> {
        let ConcurrencyLimit { per_user, total } = self.limit;
        let mut permits_by_user = self.permits_by_user.lock();
        let is_user_at_limit = permits_by_user
            .get(user)
            .is_some_and(|&count| count >= per_user);
        if is_user_at_limit || permits_by_user.values().sum::<usize>() >= total {
            let detail = format!(
                "too many concurrent {} (the limits are {per_user} per user and {total} in \
                 total); retry later",
                self.description
            );
            return Err(HttpError::new(StatusCode::TOO_MANY_REQUESTS, detail));
        }
        *permits_by_user.entry(user.into()).or_default() += 1;
        Ok(QuotaPermit {
            user: user.into(),
            permits_by_user: self.permits_by_user.clone(),
        })
    }
}

impl Drop for QuotaPermit {
    fn drop(&mut self) {
        let mut permits_by_user = self.permits_by_user.lock();
        if let Some(count @ 2..) = permits_by_user.remove(&self.user) {
            permits_by_user.insert(std::mem::take(&mut self.user), count - 1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quota_enforces_both_limits_and_releases_permits() {
        let quota = ConcurrencyQuota::new(
            "streams",
            ConcurrencyLimit {
                per_user: 2,
                total: 3,
            },
        );
        let permits = [
            quota.try_acquire("ann").unwrap(),
            quota.try_acquire("ann").unwrap(),
        ];
        assert!(quota.try_acquire("ann").is_err());
        let other = quota.try_acquire("bo").unwrap();
        assert!(quota.try_acquire("cy").is_err());
        drop((permits, other));
        assert!(quota.permits_by_user.lock().is_empty());
    }
}
