//! Reduces the writes of a withheld binding to those that revoke.

use jiff::Timestamp;

use super::{BindingDiff, RbacOperation};
use crate::{
    cache::RbacCache,
    native::{CachedRbacObject, RbacContent},
    rule_coverage::intersect_rules,
};

/// Removes from `diff` everything that would grant more than the objects in `cache` do.
pub(super) fn retain_revocations(diff: &mut BindingDiff, cache: &RbacCache, now: Timestamp) {
    diff.operations.retain_mut(|(key, operation)| {
        let Some(cached) = cache.objects.get(key) else {
            return false;
        };
        let RbacOperation::Update { content, .. } = operation else {
            return true;
        };
        intersect_content(content, &cached.content);
        if has_expired(content, cached, now) {
            *operation = RbacOperation::Delete {
                uid: cached.uid.clone(),
            };
            return true;
        }
        !cached.matches_content(content)
    });
}

/// Removes from `desired` the rules, subjects and lifetime that `current` lacks.
fn intersect_content(desired: &mut RbacContent, current: &RbacContent) {
    desired.rules = intersect_rules(&current.rules, &desired.rules);
    desired.expires_at = desired
        .expires_at
        .into_iter()
        .chain(current.expires_at)
        .min();
    desired
        .subjects
        .retain(|subject| current.subjects.contains(subject));
}

/// Returns whether `cached` must be deleted because the extension of its expiry is withheld.
fn has_expired(content: &RbacContent, cached: &CachedRbacObject, now: Timestamp) -> bool {
    !cached.is_terminating
        && content
            .expires_at
            .is_some_and(|expires_at| expires_at <= now)
}
