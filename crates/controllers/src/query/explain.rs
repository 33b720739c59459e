//! Explains a SelectiveDeployment: for each member and node, the first step that fails according to
//! the controller's own planner and scheduler.

use std::{
    collections::HashMap,
    ops::Bound::{Excluded, Unbounded},
};

use jiff::Timestamp;
use landfall_api::{
    deployment::{PlacementState, PlacementStatus},
    report::{
        ExplainStep, ExplainVerdict, MemberExplanation, NodeExplanation, Page, PageCursor,
        PlacementQuery, Visibility,
    },
    well_known,
};
use landfall_geo::Location;
use landfall_multicluster::ObjectKey;
use landfall_planner::{
    ProblemReason,
    cache::{FleetCache, MemberCache},
    placement::schedule_deployment,
    spec::ParsedDeployment,
    status::PlacementReason,
};
use landfall_scheduler::{
    FilterFailure, IndexedNode, NodeName, ScheduleResult, SchedulingRequest, try_explain_result,
};

use super::selection::{group_pods_by_node, list_placements};
use crate::{context::Context, member_cluster::describe_health};

/// A page ends with the member that brings its node count to this limit.
const MAX_NODES_PER_PAGE: usize = 10_000;

/// Each node of one member, with its first filter failure.
type NodeFilterResults<'a> = Vec<(&'a IndexedNode, Result<(), FilterFailure>)>;

/// The fields of a node that its explanation is formatted from.
struct NodeOutcome {
    name: NodeName,
    filter_result: Result<(), FilterFailure>,
    is_ready: bool,
    location: Location,
    pod_count: usize,
    /// The name and waiting reason of the first pod that is not ready.
    unready_pod: Option<(String, String)>,
}

/// Explains one page of members. Returns `None` if the SelectiveDeployment does not exist.
pub fn explain_deployment(
    context: &Context,
    query: &PlacementQuery,
    cursor: &PageCursor,
) -> Option<Page<MemberExplanation>> {
    let key = ObjectKey::new(&query.namespace, &query.name);
    let state = context.state.lock();
    let entry = state.deployments.get(&key)?;
    let Some(deployment) = &entry.parsed else {
        return Some(Page::default());
    };
    let status = entry.status().cloned();
    let placements: HashMap<_, _> = list_placements(status.as_deref(), None)
        .iter()
        .map(|placement| (placement.cluster.as_str(), placement))
        .collect();
    let cache = &state.cache;
    let members = cache
        .members()
        .range::<str, _>((Excluded(cursor.after.as_str()), Unbounded))
        .filter(|(name, _)| {
            query
                .cluster
                .as_deref()
                .is_none_or(|only| only == name.as_str())
                && (query.visibility == Visibility::Fleet || placements.contains_key(name.as_str()))
        });

    let mut node_count = 0;
    let members_within_limit = members.clone().take(cursor.limit).take_while(|(name, _)| {
        let is_within_limit = node_count < MAX_NODES_PER_PAGE;
        node_count += cache
            .index()
            .member(name)
            .map_or(0, |member| member.nodes().len());
        is_within_limit || query.visibility == Visibility::StatusOnly
    });
    let cursor = PageCursor {
        after: cursor.after.clone(),
        limit: members_within_limit.count().max(1),
    };
    let schedule = entry.target_revision().and_then(|revision| {
        let target = Ok(revision.clone());
        schedule_deployment(
            cache,
            &entry.to_plan_input(deployment, &target),
            Timestamp::now(),
        )
    });
    let evaluator = MemberEvaluator {
        cache,
        key: &key,
        deployment,
        schedule,
    };
    let page = cursor.take_page(members, |(name, _)| name.to_string());
    let mut filter_results =
        evaluator.filter_nodes(page.items.iter().map(|(name, _)| name.as_str()));
    let page = page.map(|(name, member)| {
        let placement = placements.get(name.as_str()).copied();
        let outcomes = evaluator.check_member(member, placement).and_then(|()| {
            let results = filter_results
                .as_mut()
                .ok_or_else(|| explain_work_limit(placement))?;
            Ok(evaluator.evaluate_nodes(name, results.remove(name.as_str()).unwrap_or_default()))
        });
        (name.clone(), placement, outcomes)
    });
    drop(state);
    Some(page.map(|(name, placement, outcomes)| {
        explain_member(&name, placement, outcomes, query.visibility)
    }))
}

/// Reads from the cache what the explanation of each member needs.
struct MemberEvaluator<'a> {
    cache: &'a FleetCache,
    key: &'a ObjectKey,
    deployment: &'a ParsedDeployment,
    /// The scheduler's current input and output, unless the spec is invalid or not managed.
    schedule: Option<(SchedulingRequest, ScheduleResult)>,
}

impl<'a> MemberEvaluator<'a> {
    /// Runs the scheduler's filters on the nodes of `members`. Returns `None` if that exceeds the
    /// work limit.
    fn filter_nodes(
        &self,
        members: impl Iterator<Item = &'a str>,
    ) -> Option<HashMap<&'a str, NodeFilterResults<'a>>> {
        let Some((request, result)) = &self.schedule else {
            return Some(HashMap::new());
        };
        let index = self.cache.index();
        let members = members.filter_map(|name| index.member(name));
        let results = try_explain_result(index, request, result, members).ok()?;
        Some(
            results
                .into_iter()
                .map(|results| (results.member.name().as_str(), results.nodes))
                .collect(),
        )
    }

    /// Checks the steps that apply to `member` as a whole.
    fn check_member(
        &self,
        member: &MemberCache,
        placement: Option<&PlacementStatus>,
    ) -> Result<(), ExplainVerdict> {
        let fail = |step, message: &str| Err(ExplainVerdict::failed(step, message));
        if !member.is_ready() {
            return fail(ExplainStep::Reachable, &describe_health(member).message);
        }
        if let Err(problem) = &self.deployment.compiled {
            return fail(
                ExplainStep::Apply,
                &format!("the spec is rejected: {problem}"),
            );
        }
        if !self.deployment.selects_member(member.values()) {
            return fail(
                ExplainStep::Labels,
                "spec.clusters does not select the member; compare it with the labels of the \
                 member's Secret",
            );
        }
        let is_unplaced =
            placement.is_none_or(|placement| placement.state == PlacementState::Leaving);
        if is_unplaced && member.values().is_annotation_true(well_known::DRAIN) {
            return fail(
                ExplainStep::Labels,
                "the member is drained; remove landfall.dev/drain from its Secret",
            );
        }
        let tenant = &self.key.namespace;
        let permissions = self
            .cache
            .placement_policy()
            .get_permissions(tenant, &member.values().labels);
        member
            .check_tenancy(tenant, &permissions)
            .map_err(|problem| ExplainVerdict::failed(ExplainStep::Tenancy, problem.message))?;
        match (&self.schedule, placement) {
            (_, Some(placement)) if placement.state == PlacementState::Forbidden => {
                Err(explain_progress(placement))
            }
            (Some(_), _) => Ok(()),
            (None, _) => fail(
                ExplainStep::Rollout,
                "nothing is being scheduled; see managementState and the Ready condition",
            ),
        }
    }

    fn evaluate_nodes(&self, member: &str, nodes: NodeFilterResults<'_>) -> Vec<NodeOutcome> {
        let pods_by_node = group_pods_by_node(self.cache, self.key, member);
        let outcomes = nodes.into_iter().map(|(node, filter_result)| {
            let pods = pods_by_node
                .get(node.name().as_str())
                .map_or(&[][..], Vec::as_slice);
            let unready_pod = pods
                .iter()
                .filter(|pod| !pod.ready)
                .min_by_key(|pod| pod.name());
            NodeOutcome {
                name: node.name().clone(),
                filter_result,
                is_ready: node.record().ready,
                location: node.location().clone(),
                pod_count: pods.len(),
                unready_pod: unready_pod.map(|pod| {
                    (
                        pod.name().into(),
                        pod.waiting_reason().unwrap_or("not ready").into(),
                    )
                }),
            }
        });
        outcomes.collect()
    }
}

/// Returns the verdict of a member whose nodes were not explained within the work limit.
fn explain_work_limit(placement: Option<&PlacementStatus>) -> ExplainVerdict {
    let mut verdict = placement.map_or_else(
        || ExplainVerdict::failed(ExplainStep::Fit, "no node is selected"),
        explain_progress,
    );
    verdict.message += "; explaining each node exceeds the scheduling step limit: pass --cluster, \
                        or use fewer selectors";
    verdict
}

/// Formats the explanation of the member `name` from its failed check or its node `outcomes`.
fn explain_member(
    name: &str,
    placement: Option<&PlacementStatus>,
    outcomes: Result<Vec<NodeOutcome>, ExplainVerdict>,
    visibility: Visibility,
) -> MemberExplanation {
    let active_placement = placement.filter(|placement| placement.state != PlacementState::Leaving);
    let (mut verdict, mut nodes) = match outcomes {
        Err(verdict) => (verdict, Vec::new()),
        Ok(outcomes) => {
            let progress = active_placement.map(explain_progress);
            let mut nodes: Vec<_> = outcomes
                .iter()
                .map(|node| explain_node(node, progress.as_ref(), visibility))
                .collect();
            nodes.sort_unstable_by(|left, right| left.name.cmp(&right.name));
            (
                progress.unwrap_or_else(|| explain_unselected_member(&nodes)),
                nodes,
            )
        }
    };
    if visibility == Visibility::StatusOnly {
        nodes.retain(|node| {
            active_placement.is_some_and(|placement| placement.nodes.contains(&node.name))
        });
        // For a leaving member, any other verdict would disclose its labels or nodes.
        if let Some(placement) = placement
            && placement.state == PlacementState::Leaving
        {
            verdict = explain_progress(placement);
        }
    }
    MemberExplanation {
        cluster: name.into(),
        verdict,
        stage: placement.and_then(|placement| placement.stage),
        revision: placement.and_then(|placement| placement.revision),
        nodes,
    }
}

fn explain_node(
    node: &NodeOutcome,
    progress: Option<&ExplainVerdict>,
    visibility: Visibility,
) -> NodeExplanation {
    let verdict = match (&node.filter_result, progress) {
        (Err(failure), _) => explain_filter_failure(&node.location, failure),
        (Ok(()), _) if visibility == Visibility::Fleet && !node.is_ready => {
            explain_filter_failure(&node.location, &FilterFailure::NotReady)
        }
        (Ok(()), Some(progress)) if progress.step.is_some_and(|step| step < ExplainStep::Pod) => {
            progress.clone()
        }
        (Ok(()), _) => explain_pods(node),
    };
    NodeExplanation {
        name: node.name.to_string(),
        selected: node.filter_result.is_ok(),
        verdict,
    }
}

/// Maps the `placement` of a selected member to the step that it has not passed yet.
fn explain_progress(placement: &PlacementStatus) -> ExplainVerdict {
    let problem = ProblemReason::from_placement(placement);
    let reason = PlacementReason::from_placement(placement);
    let is_blocked_by_pods = matches!(
        problem,
        Some(
            ProblemReason::JobFailed
                | ProblemReason::ProgressDeadlineExceeded
                | ProblemReason::OutsideSelection
        )
    ) || matches!(
        reason,
        Some(PlacementReason::PodsNotReady | PlacementReason::Updating)
    );
    let step = match placement.state {
        PlacementState::Ready => None,
        PlacementState::Unknown => Some(ExplainStep::Reachable),
        PlacementState::Forbidden => Some(ExplainStep::Tenancy),
        PlacementState::Leaving => Some(ExplainStep::Location),
        _ if reason == Some(PlacementReason::NoMatchingNodes) => Some(ExplainStep::Location),
        PlacementState::Waiting | PlacementState::Unmanaged => Some(ExplainStep::Rollout),
        _ if problem == Some(ProblemReason::HubBehind) => Some(ExplainStep::Rollout),
        _ if is_blocked_by_pods => Some(ExplainStep::Pod),
        PlacementState::Degraded | PlacementState::Pending => Some(ExplainStep::Apply),
    };
    let format_pod_count = || {
        format!(
            "{} of {} pods are ready",
            placement.ready_pods, placement.desired_pods
        )
    };
    ExplainVerdict {
        step,
        message: placement.message.clone().unwrap_or_else(format_pod_count),
    }
}

/// A member that was not selected fails at the latest step that any of its `nodes` reaches.
fn explain_unselected_member(nodes: &[NodeExplanation]) -> ExplainVerdict {
    let steps = nodes
        .iter()
        .map(|node| node.verdict.step.unwrap_or(ExplainStep::Apply));
    match steps.max() {
        None => ExplainVerdict::failed(ExplainStep::Location, "the member has no nodes"),
        Some(step @ (ExplainStep::Location | ExplainStep::Fit)) => {
            ExplainVerdict::failed(step, "none of the member's nodes is selected")
        }
        Some(ExplainStep::Apply) => ExplainVerdict::failed(
            ExplainStep::Apply,
            "the member is selected, and has not been planned yet",
        ),
        Some(step) => ExplainVerdict::failed(step, "the member has no placement; see its nodes"),
    }
}

fn explain_filter_failure(location: &Location, failure: &FilterFailure) -> ExplainVerdict {
    let step = if *failure <= FilterFailure::LocationUnknown {
        ExplainStep::Location
    } else {
        ExplainStep::Fit
    };
    let message = match (failure, location.region.country, &location.problem) {
        (FilterFailure::MemberIneligible, ..) => {
            "the node's member is held, lacks the existing workloads, or does not permit these \
             kinds"
                .into()
        }
        (FilterFailure::LocationUnknown, _, Some(problem)) => {
            format!("the node's location is invalid: {problem}")
        }
        (FilterFailure::Excluded | FilterFailure::OutsideArea, Some(country), _) => format!(
            "the node is in {country} and {failure}; {}",
            failure.remedy()
        ),
        _ => format!("the node {failure}; {}", failure.remedy()),
    };
    ExplainVerdict::failed(step, message)
}

fn explain_pods(node: &NodeOutcome) -> ExplainVerdict {
    match &node.unready_pod {
        Some((name, reason)) => {
            ExplainVerdict::failed(ExplainStep::Pod, format!("pod {name}: {reason}"))
        }
        None if node.pod_count == 0 => {
            ExplainVerdict::passed("selected; no pod is bound to the node")
        }
        None => ExplainVerdict::passed(format!("selected; ready pods: {}", node.pod_count)),
    }
}
