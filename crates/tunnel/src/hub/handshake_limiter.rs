//! Limits the number of connections that have not yet authenticated.

use std::{collections::VecDeque, time::Duration};

use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

const MAX_PENDING_HANDSHAKES: usize = 512;
/// The minimum time for which a connection keeps its slot. It suffices for a handshake over a
/// satellite link.
const EVICTION_GRACE_PERIOD: Duration = Duration::from_secs(3);

/// The pending handshakes with their start times, oldest first. When all slots are in use the
/// oldest is evicted, so idle connections can delay agents but cannot lock them out.
#[derive(Default)]
pub struct HandshakeLimiter(VecDeque<(Instant, CancellationToken)>);

impl HandshakeLimiter {
    /// Waits for a slot. The holder cancels the returned token to release the slot; the limiter
    /// cancels the token to evict the holder.
    pub async fn acquire_slot(&mut self) -> CancellationToken {
        self.0.retain(|(_, slot)| !slot.is_cancelled());
        if self.0.len() >= MAX_PENDING_HANDSHAKES
            && let Some((acquired_at, oldest)) = self.0.pop_front()
        {
            let _ = timeout_at(acquired_at + EVICTION_GRACE_PERIOD, oldest.cancelled()).await;
            oldest.cancel();
        }
        let slot = CancellationToken::new();
        self.0.push_back((Instant::now(), slot.clone()));
        slot
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn oldest_handshake_is_evicted_only_when_no_slot_is_free() {
        let mut limiter = HandshakeLimiter::default();
        let mut slots = Vec::new();
        for _ in 0..MAX_PENDING_HANDSHAKES {
            slots.push(limiter.acquire_slot().await);
        }
        slots.remove(7).cancel();
        slots.push(limiter.acquire_slot().await);
        assert!(slots.iter().all(|slot| !slot.is_cancelled()));

        limiter.0[0].0 -= EVICTION_GRACE_PERIOD;
        slots.push(limiter.acquire_slot().await);
        assert!(slots[0].is_cancelled());
        assert_eq!(
            slots.iter().filter(|slot| !slot.is_cancelled()).count(),
            MAX_PENDING_HANDSHAKES
        );
    }
}
