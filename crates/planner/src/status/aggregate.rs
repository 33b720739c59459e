//! Aggregates the members' entries into the totals and conditions of a status.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use landfall_api::{
    IntOrPercent,
    deployment::{
        PlacementState, PlacementStatus, RemovalStatus, RolloutStatus, SelectiveDeploymentStatus,
    },
    report::PlanCause,
};

use crate::{
    Problem,
    conditions::{ConditionKind, ConditionReason, PlacementReason},
    manifest::compute_json_size,
};

/// Leaves a margin below 256 KiB for the field names of a patch.
const MAX_STATUS_BYTES: usize = 250 << 10;

/// One member's entry, and whether the member counts as available.
#[derive(Clone, Debug)]
pub(super) struct PlacementEntry {
    pub status: PlacementStatus,
    pub available: bool,
}

/// The facts that a status is aggregated from.
#[derive(Debug, Default)]
pub(super) struct StatusInput {
    pub generation: i64,
    pub revision: u32,
    /// Why the spec as a whole is rejected.
    pub rejection: Option<Problem>,
    /// Why less is placed than requested.
    pub placement_failure: Option<PlanCause>,
    /// Why failover is suspended.
    pub failover_suspension: Option<PlanCause>,
    /// The description of the rollout, while it is in progress.
    pub rollout_progress: Option<PlanCause>,
    /// The description of the rollout, if it is being or has been rolled back.
    pub rollout_failure: Option<PlanCause>,
    pub rollout: Option<RolloutStatus>,
    pub removals: Option<Box<RemovalStatus>>,
    pub max_unavailable: IntOrPercent,
    pub entries: Vec<PlacementEntry>,
    pub preference: Option<String>,
    pub ahead_revisions: Vec<String>,
    pub created_jobs: BTreeMap<String, Vec<String>>,
}

/// Whether a condition is true, and its reason and message.
type ConditionValue = (bool, PlanCause);

/// Builds a status with the conditions `condition_kinds`. Placements are sorted by severity and
/// then by name.
pub(super) fn aggregate_status(
    mut input: StatusInput,
    condition_kinds: &[ConditionKind],
    previous_conditions: &[Condition],
    now: Timestamp,
) -> SelectiveDeploymentStatus {
    input
        .entries
        .sort_by(|left, right| get_sort_key(left).cmp(&get_sort_key(right)));
    let conditions = condition_kinds.iter().map(|&kind| {
        let (is_true, cause) = input.evaluate_condition(kind);
        Condition {
            observed_generation: Some(input.generation),
            ..build_condition(kind.into(), is_true, cause, previous_conditions, now)
        }
    });
    let conditions = conditions.collect();
    let mut placements: Vec<_> = input
        .entries
        .into_iter()
        .map(|entry| entry.status)
        .collect();
    placements.shrink_to_fit();
    let sum_active = |get_count: fn(&PlacementStatus) -> u32| {
        let active = placements
            .iter()
            .filter(|placement| placement.state != PlacementState::Leaving);
        active.map(get_count).fold(0, u32::saturating_add)
    };
    SelectiveDeploymentStatus {
        observed_generation: input.generation,
        conditions,
        revision: input.revision,
        clusters: sum_active(|_| 1),
        ready_clusters: sum_active(|placement| u32::from(placement.state == PlacementState::Ready)),
        node_count: sum_active(|placement| placement.node_count),
        ready_pods: sum_active(|placement| {
            if placement.state == PlacementState::Unknown {
                0
            } else {
                placement.ready_pods
            }
        }),
        desired_pods: sum_active(|placement| placement.desired_pods),
        rollout: input.rollout,
        removals: input.removals,
        preference: input.preference,
        ahead_revisions: input.ahead_revisions,
        created_jobs: input.created_jobs,
        placements,
        truncated: false,
    }
}

fn get_sort_key(entry: &PlacementEntry) -> (PlacementState, &str) {
    (entry.status.state, &entry.status.cluster)
}

impl StatusInput {
    /// Lists the entries that are not `Leaving`.
    fn list_active_entries(&self) -> impl Iterator<Item = &PlacementEntry> {
        self.entries
            .iter()
            .filter(|entry| entry.status.state != PlacementState::Leaving)
    }

    fn evaluate_condition(&self, kind: ConditionKind) -> ConditionValue {
        match kind {
            ConditionKind::Placed => self.evaluate_placed(),
            ConditionKind::Available => self.evaluate_available(),
            ConditionKind::Progressing => self.evaluate_progressing(),
            ConditionKind::Degraded => self.evaluate_degraded(),
            ConditionKind::Ready => self.evaluate_ready(),
        }
    }

    fn evaluate_placed(&self) -> ConditionValue {
        let is_forbidden_and_empty = |entry: &PlacementEntry| {
            entry.status.state == PlacementState::Forbidden && entry.status.revision.is_none()
        };
        let is_forbidden_everywhere = self.list_active_entries().all(is_forbidden_and_empty);
        let failure = self
            .rejection
            .as_ref()
            .map(PlanCause::from)
            .or_else(|| {
                summarize_first_cause(
                    self.list_active_entries()
                        .filter(|_| is_forbidden_everywhere),
                )
            })
            .or_else(|| self.placement_failure.clone());
        if let Some(cause) = failure {
            return (false, cause);
        }
        if let Some(cause) = &self.failover_suspension {
            return (true, cause.clone());
        }
        let node_count = self
            .list_active_entries()
            .map(|entry| u64::from(entry.status.node_count))
            .sum();
        let member_count = self.list_active_entries().count() as u64;
        let message = format!(
            "{} in {}",
            format_count(node_count, "node"),
            format_count(member_count, "member")
        );
        (true, PlanCause::new(ConditionReason::Placed, message))
    }

    fn evaluate_available(&self) -> ConditionValue {
        let member_count = self.list_active_entries().count();
        let available_count = self
            .list_active_entries()
            .filter(|entry| entry.available)
            .count();
        let summary = format!(
            "available in {available_count} of {}",
            format_count(member_count as u64, "member")
        );
        let max_unavailable = self.max_unavailable.scale_to(member_count);
        if available_count > 0 && member_count - available_count <= max_unavailable {
            return (true, PlanCause::new(ConditionReason::Available, summary));
        }
        let cause = match summarize_first_cause(
            self.list_active_entries().filter(|entry| !entry.available),
        ) {
            Some(cause) => PlanCause::new(cause.reason, format!("{summary}; {}", cause.message)),
            None => PlanCause::new(
                ConditionReason::NothingPlaced,
                "no member has a placement; see the Placed condition",
            ),
        };
        (false, cause)
    }

    fn evaluate_progressing(&self) -> ConditionValue {
        const IDLE_MESSAGE: &str = "no rollout is in progress";
        // The rollout itself completes without these members, so that two cannot deadlock.
        let awaiting_entries = self.list_active_entries().filter(|entry| {
            PlacementReason::from_placement(&entry.status)
                == Some(PlacementReason::SharedDependency)
        });
        let progress = self
            .rollout_progress
            .clone()
            .or_else(|| summarize_first_cause(awaiting_entries));
        match (progress, &self.rollout) {
            (Some(cause), _) => (true, cause),
            (None, Some(rollout)) => (false, PlanCause::new(&rollout.phase, IDLE_MESSAGE)),
            (None, None) => (false, PlanCause::new(ConditionReason::Idle, IDLE_MESSAGE)),
        }
    }

    fn evaluate_degraded(&self) -> ConditionValue {
        let failed_entries = self.entries.iter().filter(|entry| {
            matches!(
                entry.status.state,
                PlacementState::Degraded | PlacementState::Forbidden
            )
        });
        let failure = self
            .rejection
            .as_ref()
            .map(PlanCause::from)
            .or_else(|| summarize_first_cause(failed_entries))
            .or_else(|| self.rollout_failure.clone());
        match failure {
            Some(cause) => (true, cause),
            None => (
                false,
                PlanCause::new(ConditionReason::AsExpected, "nothing has failed"),
            ),
        }
    }

    /// If Ready is false, its cause is that of the first condition without the expected value.
    fn evaluate_ready(&self) -> ConditionValue {
        for (kind, expected) in [
            (ConditionKind::Degraded, false),
            (ConditionKind::Placed, true),
            (ConditionKind::Progressing, false),
        ] {
            let (is_true, cause) = self.evaluate_condition(kind);
            if is_true != expected {
                return (false, cause);
            }
        }
        match self.evaluate_available() {
            (true, cause) => (true, PlanCause::new(ConditionReason::Ready, cause.message)),
            unavailable => unavailable,
        }
    }
}

/// Returns the cause of the first of `entries`, with the number of further entries.
fn summarize_first_cause<'a>(
    mut entries: impl Iterator<Item = &'a PlacementEntry>,
) -> Option<PlanCause> {
    let first = &entries.next()?.status;
    let suffix = match entries.count() {
        0 => String::new(),
        other_count => format!(" (and {})", format_count(other_count as u64, "more member")),
    };
    let detail = first.message.as_deref().unwrap_or("no pod is ready");
    let message = format!("{}: {detail}{suffix}", first.cluster);
    Some(match &first.reason {
        Some(reason) => PlanCause::new(reason, message),
        None => PlanCause::new(ConditionReason::Unavailable, message),
    })
}

/// Builds a condition of type `type_name`. It keeps its transition time from `previous_conditions`
/// if its status is unchanged, and otherwise takes `now`.
pub fn build_condition(
    type_name: &str,
    is_true: bool,
    cause: PlanCause,
    previous_conditions: &[Condition],
    now: Timestamp,
) -> Condition {
    let status = if is_true { "True" } else { "False" };
    let unchanged = previous_conditions
        .iter()
        .find(|condition| condition.type_ == type_name && condition.status == status);
    Condition {
        type_: type_name.into(),
        status: status.into(),
        reason: cause.reason,
        message: cause.message,
        last_transition_time: unchanged.map_or(Time(truncate_to_seconds(now)), |condition| {
            condition.last_transition_time.clone()
        }),
        observed_generation: None,
    }
}

/// Truncates `time` to the precision that Kubernetes stores, so that a status that is read back
/// equals the status that was written.
pub fn truncate_to_seconds(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}

/// Formats `count` with the singular or plural of `noun`.
pub(super) fn format_count(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Drops the least severe placements until `status` is small enough to store on the hub.
pub fn truncate_status(
    mut status: Arc<SelectiveDeploymentStatus>,
) -> Arc<SelectiveDeploymentStatus> {
    let mut size = compute_json_size(&status);
    while size > MAX_STATUS_BYTES
        && let Some(dropped) = Arc::make_mut(&mut status).placements.pop()
    {
        size -= compute_json_size(&dropped);
        Arc::make_mut(&mut status).truncated = true;
    }
    status
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_entry(cluster: &str, state: PlacementState) -> PlacementEntry {
        let status = PlacementStatus {
            cluster: cluster.into(),
            state,
            ready_pods: 2,
            ..Default::default()
        };
        PlacementEntry {
            status,
            available: state == PlacementState::Ready,
        }
    }

    fn aggregate_entries(
        entries: Vec<PlacementEntry>,
        max_unavailable: IntOrPercent,
    ) -> SelectiveDeploymentStatus {
        let input = StatusInput {
            entries,
            max_unavailable,
            ..Default::default()
        };
        aggregate_status(input, &ConditionKind::ALL, &[], Timestamp::UNIX_EPOCH)
    }

    fn aggregate_with_unreachable_member(
        max_unavailable: IntOrPercent,
    ) -> SelectiveDeploymentStatus {
        let entries = vec![
            build_entry("a", PlacementState::Ready),
            build_entry("b", PlacementState::Unknown),
        ];
        aggregate_entries(entries, max_unavailable)
    }

    #[test]
    fn unreachable_member_blocks_ready_unless_max_unavailable_allows_it() {
        let is_ready = |max_unavailable| {
            let status = aggregate_with_unreachable_member(max_unavailable);
            ConditionKind::Ready.find_true(&status.conditions).is_some()
        };
        assert!(!is_ready(IntOrPercent::Count(0)));
        assert!(is_ready(IntOrPercent::Percent(50)));
    }

    #[test]
    fn unreachable_member_is_excluded_from_ready_pods() {
        let status = aggregate_with_unreachable_member(IntOrPercent::Percent(50));
        assert_eq!(status.ready_pods, 2);
    }

    #[test]
    fn unreachable_member_is_listed_before_ready_member() {
        let status = aggregate_with_unreachable_member(IntOrPercent::Percent(50));
        assert_eq!(status.placements[0].cluster, "b");
    }

    #[test]
    fn truncated_status_keeps_totals_and_most_severe_entries() {
        let mut entries: Vec<_> = (0..1000)
            .map(|index| build_entry(&format!("member-{index}"), PlacementState::Ready))
            .collect();
        for entry in &mut entries {
            entry.status.nodes = vec!["a-node-with-a-name".into(); 40];
        }
        entries.push(build_entry("z", PlacementState::Degraded));
        let status = truncate_status(aggregate_entries(entries, IntOrPercent::Count(0)).into());
        assert!(status.truncated);
        assert!(compute_json_size(&status) < 256 << 10);
        assert_eq!(status.clusters, 1001);
        assert_eq!(status.placements[0].cluster, "z");
    }
}
