//! The counters and histograms of the controllers.
//!
//! `/metrics` needs no authentication, so no label contains a tenant's name.

use std::sync::Arc;

use landfall_multicluster::ReconcileObserver;
use prometheus::{
    Histogram, HistogramOpts, IntCounter, IntCounterVec, Opts, Registry, exponential_buckets,
};

/// An expensive gauge value is cached for this multiple of the time it took to compute, so that
/// anonymous scrapes cannot keep a state lock held.
pub const SNAPSHOT_TTL_FACTOR: u32 = 200;

/// The metrics that reconcilers update.
pub struct Metrics {
    /// Counts reconciles of SelectiveDeployments.
    pub deployment_observer: ReconcileObserver,
    /// Counts reconciles of assignments in members.
    pub assignment_observer: ReconcileObserver,
    /// Counts node label patches. A reconcile that sends no patch is not counted.
    pub node_patch_observer: ReconcileObserver,
    /// Counts status writes that were due. A debounced reconcile is not counted.
    pub status_write_observer: ReconcileObserver,
    pub drift_repairs: IntCounter,
    pub schedule_duration: Histogram,
    pub propagation_duration: Histogram,
}

impl Metrics {
    /// Creates the metrics and adds them to `registry`.
    pub fn register(registry: &Registry) -> prometheus::Result<Self> {
        let build_histogram = |name: &str, help: &str, first_bucket| {
            Histogram::with_opts(HistogramOpts::new(name, help).buckets(exponential_buckets(
                first_bucket,
                2.5,
                13,
            )?))
        };
        let reconciles = IntCounterVec::new(
            Opts::new(
                "landfall_reconcile_total",
                "Reconciles, by controller and result.",
            ),
            &["loop", "result"],
        )?;
        let metrics = Self {
            deployment_observer: build_observer(&reconciles, "placement"),
            assignment_observer: build_observer(&reconciles, "member"),
            node_patch_observer: build_observer(&reconciles, "labeller"),
            status_write_observer: build_observer(&reconciles, "status"),
            drift_repairs: IntCounter::new(
                "landfall_drift_repairs_total",
                "Writes that reverted drift in a member.",
            )?,
            schedule_duration: build_histogram(
                "landfall_schedule_duration_seconds",
                "Time to plan one SelectiveDeployment.",
                0.000_02,
            )?,
            propagation_duration: build_histogram(
                "landfall_propagation_duration_seconds",
                "Time to apply a desired state in a member.",
                0.002,
            )?,
        };
        registry.register(Box::new(reconciles))?;
        registry.register(Box::new(metrics.drift_repairs.clone()))?;
        registry.register(Box::new(metrics.schedule_duration.clone()))?;
        registry.register(Box::new(metrics.propagation_duration.clone()))?;
        Ok(metrics)
    }
}

/// Builds an observer that increments the series of `reconciles` whose `loop` label is `name`.
fn build_observer(reconciles: &IntCounterVec, name: &str) -> ReconcileObserver {
    let successes = reconciles.with_label_values(&[name, "ok"]);
    let failures = reconciles.with_label_values(&[name, "error"]);
    Arc::new(move |succeeded| {
        if succeeded {
            successes.inc()
        } else {
            failures.inc()
        }
    })
}
