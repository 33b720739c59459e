//! Gauges that are computed from the state on each scrape, so a removed member leaves no series.

use std::{
    sync::{Arc, Weak},
    time::Instant,
};

use landfall_api::deployment::PlacementState;
use parking_lot::Mutex;
use prometheus::{
    IntGauge, IntGaugeVec, Opts, Registry,
    core::{Collector, Desc},
    proto::MetricFamily,
};

use crate::{context::Context, metrics::SNAPSHOT_TTL_FACTOR, state::ControllerState};

/// Adds the gauges of `context` to `registry`.
pub fn register_fleet_collector(
    registry: &Registry,
    context: &Arc<Context>,
) -> prometheus::Result<()> {
    registry.register(Box::new(FleetCollector {
        snapshot: Mutex::default(),
        context: Arc::downgrade(context),
        descriptors: Gauges::new()?,
    }))
}

struct FleetCollector {
    snapshot: Mutex<Option<GaugeSnapshot>>,
    context: Weak<Context>,
    descriptors: Gauges,
}

impl Collector for FleetCollector {
    fn desc(&self) -> Vec<&Desc> {
        self.descriptors
            .list_collectors()
            .into_iter()
            .flat_map(Collector::desc)
            .collect()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        let (Some(context), Ok(gauges)) = (self.context.upgrade(), Gauges::new()) else {
            return Vec::new();
        };
        let mut snapshot = self.snapshot.lock();
        let state = context.state.lock();
        snapshot.take_if(|snapshot| snapshot.expires_at <= Instant::now());
        gauges.set_values(
            &state,
            snapshot.get_or_insert_with(|| GaugeSnapshot::compute(&state)),
        );
        drop(state);
        gauges
            .list_collectors()
            .into_iter()
            .flat_map(Collector::collect)
            .collect()
    }
}

struct Gauges {
    ready: IntGaugeVec,
    last_contact: IntGaugeVec,
    credential_expiry: IntGaugeVec,
    placements: IntGaugeVec,
    queue_depth: IntGaugeVec,
    orphans: IntGauge,
    leader: IntGauge,
    failover_suspended: IntGauge,
    blocked_removals: IntGauge,
}

impl Gauges {
    fn new() -> prometheus::Result<Self> {
        let build_gauge =
            |label: &str, name: &str, help: &str| IntGaugeVec::new(Opts::new(name, help), &[label]);
        Ok(Self {
            ready: build_gauge(
                "member",
                "landfall_member_ready",
                "Whether the member is connected and synced.",
            )?,
            last_contact: build_gauge(
                "member",
                "landfall_member_last_contact_timestamp_seconds",
                "When the member last responded.",
            )?,
            credential_expiry: build_gauge(
                "member",
                "landfall_member_credential_expiry_timestamp_seconds",
                "When the member's credential expires.",
            )?,
            placements: build_gauge(
                "state",
                "landfall_placements",
                "Pairs of SelectiveDeployment and member, by state.",
            )?,
            queue_depth: build_gauge(
                "queue",
                "landfall_queue_depth",
                "Keys waiting in a work queue.",
            )?,
            orphans: IntGauge::new(
                "landfall_orphans",
                "Objects in members that have no owner on the hub.",
            )?,
            leader: IntGauge::new("landfall_leader", "Whether this process is the leader.")?,
            blocked_removals: IntGauge::new(
                "landfall_removals_blocked",
                "Placements whose removal is over the removal limit.",
            )?,
            failover_suspended: IntGauge::new(
                "landfall_failover_braked",
                "Whether failover is suspended because too many members are unreachable.",
            )?,
        })
    }

    fn list_collectors(&self) -> [&dyn Collector; 9] {
        [
            &self.ready,
            &self.last_contact,
            &self.credential_expiry,
            &self.placements,
            &self.queue_depth,
            &self.orphans,
            &self.leader,
            &self.failover_suspended,
            &self.blocked_removals,
        ]
    }

    fn set_values(&self, state: &ControllerState, snapshot: &GaugeSnapshot) {
        let mut member_queue_depth = 0;
        for (name, record) in &state.members {
            let labels = [&**name];
            let is_ready = state
                .cache
                .member(name)
                .is_some_and(|member| member.is_ready());
            self.ready.with_label_values(&labels).set(is_ready.into());
            for (gauge, time) in [
                (&self.last_contact, state.get_last_contact(name)),
                (
                    &self.credential_expiry,
                    record.registration.credential_expiry,
                ),
            ] {
                if let Some(time) = time {
                    gauge.with_label_values(&labels).set(time.as_second());
                }
            }
            if let Some(handle) = &record.handle {
                member_queue_depth += handle.assignment_queue.len() + handle.node_queue.len();
            }
        }
        for placement in PlacementState::ALL {
            self.placements
                .with_label_values(&[placement.to_string()])
                .set(snapshot.placements[placement as usize]);
        }
        for (queue, depth) in [
            ("placement", state.deployment_queue.len()),
            ("member", member_queue_depth),
            ("status", state.status_queue.len()),
        ] {
            self.queue_depth
                .with_label_values(&[queue])
                .set(depth as i64);
        }
        self.orphans.set(snapshot.orphans);
        self.blocked_removals.set(snapshot.blocked_removals);
        self.leader.set(state.cache.is_leader().into());
        self.failover_suspended
            .set(state.cache.index().is_circuit_breaker_open().into());
    }
}

/// The cached counts whose computation visits every placement or object.
struct GaugeSnapshot {
    placements: [i64; PlacementState::ALL.len()],
    orphans: i64,
    blocked_removals: i64,
    expires_at: Instant,
}

impl GaugeSnapshot {
    fn compute(state: &ControllerState) -> Self {
        let started_at = Instant::now();
        let mut placements = [0; PlacementState::ALL.len()];
        let statuses = state
            .deployments
            .values()
            .filter_map(|entry| entry.status());
        let mut blocked_removals = 0;
        for status in statuses {
            for placement in &status.placements {
                placements[placement.state as usize] += 1;
            }
            blocked_removals += status
                .removals
                .as_ref()
                .map_or(0, |removals| removals.blocked.len() as i64);
        }
        Self {
            placements,
            blocked_removals,
            orphans: state.list_orphans().count() as i64,
            expires_at: started_at + started_at.elapsed() * SNAPSHOT_TTL_FACTOR,
        }
    }
}
