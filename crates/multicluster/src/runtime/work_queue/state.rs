//! Decides which key of a work queue runs next. The caller passes in the current time.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    hash::Hash,
    time::Duration,
};

use landfall_primitives::Backoff;
use smol_str::SmolStr;
use tokio::time::Instant;

const RETRY_BACKOFF: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(30));

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Priority {
    Normal,
    Urgent,
}

/// Distinguishes a key's current entry in a lane from a stale one, which remains after the key
/// became urgent. Also orders timers that have the same deadline.
type SequenceNumber = u64;

#[derive(Default)]
struct KeyState {
    queued_priority: Option<Priority>,
    sequence: SequenceNumber,
    is_running: bool,
    failure_count: u32,
    timer: Option<(Instant, SequenceNumber)>,
}

struct Lane<K> {
    keys: VecDeque<(K, SequenceNumber)>,
    running_count: usize,
}

pub(super) struct QueueState<K> {
    get_lane_name: Box<dyn Fn(&K) -> SmolStr + Send>,
    entries: HashMap<K, KeyState>,
    urgent: VecDeque<K>,
    lanes: HashMap<SmolStr, Lane<K>>,
    /// The names of the lanes that have queued keys, in the order in which they are served.
    round_robin: VecDeque<SmolStr>,
    timers: BTreeMap<(Instant, SequenceNumber), K>,
    last_sequence: SequenceNumber,
    pub waiting_count: usize,
    pub running_count: usize,
}

impl<K: Clone + Eq + Hash> QueueState<K> {
    pub fn new(get_lane_name: Box<dyn Fn(&K) -> SmolStr + Send>) -> Self {
        Self {
            get_lane_name,
            entries: HashMap::new(),
            urgent: VecDeque::new(),
            lanes: HashMap::new(),
            round_robin: VecDeque::new(),
            timers: BTreeMap::new(),
            last_sequence: 0,
            waiting_count: 0,
            running_count: 0,
        }
    }

    /// Enqueues `key`, or raises its priority. A running key is enqueued when it finishes.
    pub fn add(&mut self, key: K, priority: Priority) {
        let entry = self.entries.entry(key.clone()).or_default();
        if entry.queued_priority >= Some(priority) {
            return;
        }
        self.waiting_count += usize::from(entry.queued_priority.replace(priority).is_none());
        if !entry.is_running {
            self.push_key(key, priority);
        }
    }

    /// Enqueues `key` at `deadline`. A key keeps only its earliest timer.
    pub fn add_at(&mut self, key: K, deadline: Instant) {
        let entry = self.entries.entry(key.clone()).or_default();
        if entry.timer.is_some_and(|(earlier, _)| earlier <= deadline) {
            return;
        }
        self.last_sequence += 1;
        if let Some(later) = entry.timer.replace((deadline, self.last_sequence)) {
            self.timers.remove(&later);
        }
        self.timers.insert((deadline, self.last_sequence), key);
    }

    /// Enqueues the keys whose timers have expired at `now`. Returns the next timer's deadline.
    pub fn fire_timers(&mut self, now: Instant) -> Option<Instant> {
        while let Some(timer) = self.timers.first_entry() {
            if timer.key().0 > now {
                return Some(timer.key().0);
            }
            let key = timer.remove();
            self.entries.entry(key.clone()).or_default().timer = None;
            self.add(key, Priority::Normal);
        }
        None
    }

    /// Resets the backoff of every failed key and enqueues the key.
    pub fn retry_failed(&mut self) {
        let failed = self.entries.iter_mut().filter_map(|(key, entry)| {
            (std::mem::take(&mut entry.failure_count) > 0).then(|| key.clone())
        });
        for key in failed.collect::<Vec<_>>() {
            self.add(key, Priority::Normal);
        }
    }

    /// Marks the next key as running, unless `concurrency` keys are running.
    pub fn start_next(&mut self, concurrency: usize) -> Option<K> {
        if self.running_count >= concurrency {
            return None;
        }
        let is_last_slot = self.running_count + 1 == concurrency;
        let key = self
            .urgent
            .pop_front()
            .or_else(|| self.pop_round_robin(is_last_slot))?;
        let entry = self.entries.entry(key.clone()).or_default();
        entry.queued_priority = None;
        entry.is_running = true;
        self.waiting_count -= 1;
        self.running_count += 1;
        self.get_or_insert_lane((self.get_lane_name)(&key))
            .running_count += 1;
        Some(key)
    }

    /// Marks `key` as no longer running, and schedules a retry unless it `succeeded`. The retry is
    /// delayed by the key's backoff or by `min_retry_delay`, whichever is longer.
    pub fn finish(&mut self, key: K, succeeded: bool, min_retry_delay: Duration, now: Instant) {
        self.running_count -= 1;
        let lane = (self.get_lane_name)(&key);
        self.get_or_insert_lane(lane.clone()).running_count -= 1;
        self.remove_lane_if_idle(&lane);
        let entry = self.entries.entry(key.clone()).or_default();
        let delay = RETRY_BACKOFF.compute_jittered_delay(entry.failure_count, fastrand::f64());
        entry.is_running = false;
        entry.failure_count = if succeeded {
            0
        } else {
            entry.failure_count.saturating_add(1)
        };
        match entry.queued_priority {
            Some(priority) => self.push_key(key, priority),
            None if !succeeded => self.add_at(key, now + delay.max(min_retry_delay)),
            None if entry.timer.is_none() => drop(self.entries.remove(&key)),
            None => {}
        }
        if self.entries.is_empty() {
            // Releases the capacity that a burst allocated.
            self.entries.shrink_to(3);
            self.lanes.shrink_to(3);
            self.round_robin.shrink_to(3);
        }
    }

    fn push_key(&mut self, key: K, priority: Priority) {
        self.last_sequence += 1;
        let sequence = self.last_sequence;
        self.entries.entry(key.clone()).or_default().sequence = sequence;
        if priority == Priority::Urgent {
            return self.urgent.push_back(key);
        }
        let name = (self.get_lane_name)(&key);
        let keys = &mut self.get_or_insert_lane(name.clone()).keys;
        keys.push_back((key, sequence));
        if keys.len() == 1 {
            self.round_robin.push_back(name);
        }
    }

    /// The last slot is given only to a lane with no running key, so that one lane cannot occupy
    /// every slot.
    fn pop_round_robin(&mut self, is_last_slot: bool) -> Option<K> {
        loop {
            let lane_index = self
                .round_robin
                .iter()
                .position(|name| !is_last_slot || self.lanes[name].running_count == 0)?;
            let name = self.round_robin.remove(lane_index)?;
            let keys = &mut self.lanes.get_mut(&name)?.keys;
            let (key, sequence) = keys.pop_front()?;
            if !keys.is_empty() {
                self.round_robin.push_back(name.clone());
            }
            if self
                .entries
                .get(&key)
                .is_some_and(|entry| entry.sequence == sequence)
            {
                return Some(key);
            }
            self.remove_lane_if_idle(&name);
        }
    }

    fn get_or_insert_lane(&mut self, name: SmolStr) -> &mut Lane<K> {
        self.lanes.entry(name).or_insert_with(|| Lane {
            keys: VecDeque::new(),
            running_count: 0,
        })
    }

    fn remove_lane_if_idle(&mut self, name: &SmolStr) {
        if self
            .lanes
            .get(name)
            .is_some_and(|lane| lane.running_count == 0 && lane.keys.is_empty())
        {
            self.lanes.remove(name);
        }
    }

    pub fn lane_count(&self) -> usize {
        self.lanes.len()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::{Priority::*, *};

    type Key = (u8, u8);

    fn create_state() -> QueueState<Key> {
        QueueState::new(Box::new(|key| key.0.to_string().into()))
    }

    fn start_all(state: &mut QueueState<Key>, concurrency: usize) -> Vec<Key> {
        std::iter::from_fn(|| state.start_next(concurrency)).collect()
    }

    #[test]
    fn starts_urgent_keys_first_and_then_lanes_round_robin() {
        let mut state = create_state();
        for key in [(0, 0), (0, 1), (0, 2), (0, 0), (1, 0), (1, 1)] {
            state.add(key, Normal);
        }
        state.add((0, 2), Urgent);
        assert_eq!(
            start_all(&mut state, 9),
            [(0, 2), (0, 0), (1, 0), (0, 1), (1, 1)]
        );
    }

    #[test]
    fn saturated_lane_leaves_a_slot_for_another_lane_or_an_urgent_key() {
        for (key, priority) in [((1, 0), Normal), ((0, 99), Urgent)] {
            let mut state = create_state();
            for index in 0..50 {
                state.add((0, index), Normal);
            }
            assert_eq!(start_all(&mut state, 4).len(), 3);
            state.add(key, priority);
            assert_eq!(start_all(&mut state, 4), [key]);
        }
    }

    #[test]
    fn failing_key_backs_off_exponentially_until_retry_failed() {
        let mut state = create_state();
        let mut now = Instant::now();
        let mut last_delay = Duration::ZERO;
        state.add((0, 0), Normal);
        for _ in 0..8 {
            state.fire_timers(now);
            assert_eq!(start_all(&mut state, 1), [(0, 0)]);
            state.finish((0, 0), false, Duration::ZERO, now);
            let deadline = state.fire_timers(now).unwrap();
            assert!(deadline - now > last_delay);
            last_delay = deadline - now;
            now = deadline;
        }
        assert_eq!(state.start_next(1), None);
        state.retry_failed();
        assert_eq!(state.start_next(1), Some((0, 0)));
    }

    #[test]
    fn random_operations_never_overlap_lose_or_leak_a_key() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut state = create_state();
            let mut now = Instant::now();
            let concurrency = random.usize(1..5);
            let mut pending = HashSet::new();
            let mut running = Vec::new();
            for step in 0..600 {
                let key = (random.u8(..3), random.u8(..4));
                let is_busy = step < 300;
                if is_busy && random.bool() {
                    pending.insert(key);
                    match random.u8(..3) {
                        0 => state.add(key, Normal),
                        1 => state.add(key, Urgent),
                        _ => state.add_at(key, now + Duration::from_secs(random.u64(..9))),
                    }
                }
                now += Duration::from_secs(1);
                state.fire_timers(now);
                for key in start_all(&mut state, concurrency) {
                    assert!(!running.contains(&key), "seed {seed}");
                    pending.remove(&key);
                    running.push(key);
                }
                assert!(running.len() <= concurrency);
                if !running.is_empty() && random.bool() {
                    let key = running.swap_remove(random.usize(..running.len()));
                    let succeeded = !is_busy || random.bool();
                    pending.extend((!succeeded).then_some(key));
                    state.finish(key, succeeded, Duration::ZERO, now);
                }
            }
            assert_eq!(
                (
                    pending.len(),
                    state.entries.len(),
                    state.lane_count(),
                    state.waiting_count
                ),
                (0, 0, 0, 0),
                "seed {seed}"
            );
        }
    }
}
