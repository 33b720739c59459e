//! Resolves the race between a response and a watch, as kube-scheduler's `AssumeCache` does.
//!
//! A controller stores the response to its own write before the watch delivers that write. A stale
//! watch event must then not overwrite the response, and a stale response must not overwrite a
//! newer event. The caches that need this store objects in compact forms of their own, so this
//! module holds only the decisions: [`AssumeState`] where resource versions give the order, and
//! [`InFlightRequests`] where a response has no version, as for a deletion or a 404.

use std::{borrow::Borrow, cmp::Ordering, collections::HashMap, hash::Hash};

/// Whether a cached object is ahead of its watch. One byte, stored beside the object.
///
/// In each method, `order` is the incoming object's resource version compared with the cached
/// object's. Pass [`Ordering::Greater`] if the UIDs differ.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum AssumeState {
    /// The watch has delivered the cached version.
    #[default]
    Observed,
    /// The cached version is the response to a write, which the watch has not delivered yet.
    Assumed,
}

impl AssumeState {
    /// Returns whether the object in a watch event replaces the cached object.
    ///
    /// The watch can lag only behind an assumed object. At any other time a lower version means
    /// that the server was restored from a backup, so the event is accepted.
    pub fn accept_watch_event(&mut self, order: Ordering) -> bool {
        let is_accepted = !self.is_assumed() || order.is_gt();
        if order.is_ge() {
            *self = Self::Observed;
        }
        is_accepted
    }

    /// Returns whether the response to a write replaces the cached object, which is then assumed.
    pub fn accept_write_response(&mut self, order: Ordering) -> bool {
        if order.is_gt() {
            *self = Self::Assumed;
        }
        order.is_gt()
    }

    /// Returns whether the watch has yet to deliver the cached version.
    pub fn is_assumed(self) -> bool {
        self == Self::Assumed
    }
}

/// Detects a watch event that arrives while a request for the same key is in flight, in which case
/// the response may be stale. Holds an entry only for a key with a request in flight.
#[derive(Debug)]
pub struct InFlightRequests<K>(HashMap<K, InFlightCounts>);

#[derive(Debug, Default)]
struct InFlightCounts {
    request_count: u32,
    event_count: u32,
}

/// Identifies the start of one request. See [`InFlightRequests::begin_request`].
#[derive(Debug)]
#[must_use = "pass the token to `finish_request`"]
pub struct RequestToken {
    event_count: u32,
}

impl<K> Default for InFlightRequests<K> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<K: Eq + Hash> InFlightRequests<K> {
    /// Records that a request for `key` is about to be sent. Requests for one key may overlap.
    pub fn begin_request(&mut self, key: K) -> RequestToken {
        let counts = self.0.entry(key).or_default();
        counts.request_count += 1;
        RequestToken {
            event_count: counts.event_count,
        }
    }

    /// Invalidates the responses of all requests for `key` that are in flight.
    pub fn record_watch_event<Q>(&mut self, key: &Q)
    where
        K: Borrow<Q>,
        Q: Eq + Hash + ?Sized,
    {
        if let Some(counts) = self.0.get_mut(key) {
            counts.event_count = counts.event_count.wrapping_add(1);
        }
    }

    /// Ends the request that returned `token`, whether it succeeded or failed. Returns whether its
    /// response may be stored, which is when no watch event for `key` has arrived since it began.
    pub fn finish_request<Q>(&mut self, key: &Q, token: RequestToken) -> bool
    where
        K: Borrow<Q>,
        Q: Eq + Hash + ?Sized,
    {
        let Some(counts) = self.0.get_mut(key) else {
            return false;
        };
        let is_current = counts.event_count == token.event_count;
        counts.request_count -= 1;
        if counts.request_count == 0 {
            self.0.remove(key);
        }
        is_current
    }
}

#[cfg(test)]
mod tests {
    use std::cmp::Ordering::{Equal, Greater, Less};

    use super::{
        AssumeState::{Assumed, Observed},
        *,
    };

    #[test]
    fn observed_object_accepts_every_watch_event() {
        for order in [Less, Equal, Greater] {
            let mut state = Observed;
            assert!(state.accept_watch_event(order), "{order:?}");
            assert_eq!(state, Observed);
        }
    }

    #[test]
    fn assumed_object_ignores_watch_events_up_to_its_own_version() {
        for (order, expected) in [
            (Less, (false, Assumed)),
            (Equal, (false, Observed)),
            (Greater, (true, Observed)),
        ] {
            let mut state = Assumed;
            let is_accepted = state.accept_watch_event(order);
            assert_eq!((is_accepted, state), expected, "{order:?}");
        }
    }

    #[test]
    fn only_a_newer_write_response_is_assumed() {
        for initial in [Observed, Assumed] {
            for (order, expected) in [
                (Less, (false, initial)),
                (Equal, (false, initial)),
                (Greater, (true, Assumed)),
            ] {
                let mut state = initial;
                let is_accepted = state.accept_write_response(order);
                assert_eq!((is_accepted, state), expected, "{initial:?}, {order:?}");
            }
        }
    }

    #[test]
    fn watch_event_invalidates_only_earlier_requests_for_its_key() {
        let mut requests = InFlightRequests::default();
        let earlier = requests.begin_request("a");
        let unrelated = requests.begin_request("b");
        requests.record_watch_event(&"a");
        let later = requests.begin_request("a");
        assert!(!requests.finish_request(&"a", earlier));
        assert!(requests.finish_request(&"a", later));
        assert!(requests.finish_request(&"b", unrelated));
    }

    #[test]
    fn holds_no_entry_without_a_request_in_flight() {
        let mut requests = InFlightRequests::default();
        let token = requests.begin_request("a");
        requests.finish_request(&"a", token);
        requests.record_watch_event(&"a");
        assert!(requests.0.is_empty());
    }
}
