//! Runs the scheduler for one SelectiveDeployment.

use std::{cell::RefCell, collections::HashSet, sync::Arc};

use jiff::Timestamp;
use landfall_api::{digest::compute_digest, report::PlanCause};
use landfall_scheduler::{NodeSelection, ScheduleResult, SchedulingRequest, try_schedule_request};
use smol_str::SmolStr;

use super::{
    context::PlanContext, input::PlanInput, member_context::MemberContext,
    request::SchedulingInput, retention::reconcile_with_node_labels,
};
use crate::{
    CompiledSpec, Problem, ProblemReason, Revision, cache::FleetCache, conditions::PlacementReason,
    flat::FlatMap, spec::CompiledDeployment,
};

/// The scheduler's input and result for a target revision.
pub(crate) struct Schedule<'a> {
    pub compiled: &'a CompiledDeployment,
    pub target: &'a Arc<Revision>,
    pub input: SchedulingInput,
    pub result: ScheduleResult,
    /// Whether every member keeps its current nodes and replicas, whatever `result` says.
    pub is_frozen: bool,
    /// The results of [`Self::get_narrowed_selection`], by the digest of the earlier selection.
    narrowed_selections: RefCell<FlatMap<SmolStr, Option<NarrowedSelection>>>,
}

/// The selection of an earlier revision, with the target's exclusions added.
#[derive(Clone)]
pub(super) struct NarrowedSelection {
    pub selection: Arc<NodeSelection>,
    pub digest: SmolStr,
}

/// Returns the scheduler's request and result for `input`, without reserving resources. Returns
/// `None` if the spec is rejected or is not managed.
pub fn schedule_deployment(
    cache: &FleetCache,
    input: &PlanInput<'_>,
    now: Timestamp,
) -> Option<(SchedulingRequest, ScheduleResult)> {
    let schedule = Schedule::compute(&PlanContext::new(cache, *input), now)?.ok()?;
    Some((schedule.input.request, schedule.result))
}

impl<'a> Schedule<'a> {
    /// Schedules the target revision. Returns `None` if the spec is rejected or is not managed.
    pub fn compute(context: &PlanContext<'a>, now: Timestamp) -> Option<Result<Self, Problem>> {
        let (compiled, target) = context.input.get_managed_target()?;
        let input = SchedulingInput::new(context, compiled, target, &target.spec);
        Some(Self::from_input(context, compiled, target, input, now))
    }

    /// Schedules again with the selection of `fallback`, the revision that is being rolled back to.
    /// Returns `None` if that selection cannot or need not replace the target's.
    pub fn revert_selection(
        &self,
        context: &PlanContext<'_>,
        fallback: &Revision,
        now: Timestamp,
    ) -> Option<Self> {
        let target_spec = &self.target.spec;
        let spec = &fallback.spec;
        // An exclusion is never undone, and the scheduler is given the target's workloads.
        let is_different = spec.selection_digest != target_spec.selection_digest
            || spec.content.selectors != target_spec.content.selectors;
        let is_compatible = spec.content.replicas == target_spec.content.replicas
            && spec.existing == target_spec.existing
            && spec
                .selection
                .add_exclusions(&target_spec.selection)
                .is_none();
        if !(is_different && is_compatible) {
            return None;
        }
        let input = SchedulingInput::new(context, self.compiled, self.target, spec);
        Self::from_input(context, self.compiled, self.target, input, now).ok()
    }

    /// The spec whose selection was scheduled.
    pub fn selecting_spec(&self) -> &Arc<CompiledSpec> {
        &self.input.selecting_spec
    }

    /// Returns whether the selection of an earlier revision was scheduled in place of the target's.
    pub fn is_reverted(&self) -> bool {
        !Arc::ptr_eq(self.selecting_spec(), &self.target.spec)
    }

    /// Runs the scheduler on `input`. Fails if that exceeds the work limit.
    pub fn from_input(
        context: &PlanContext<'_>,
        compiled: &'a CompiledDeployment,
        target: &'a Arc<Revision>,
        input: SchedulingInput,
        now: Timestamp,
    ) -> Result<Self, Problem> {
        let mut result =
            try_schedule_request(context.cache.index(), &input.request, &input.previous, now)
                .map_err(|error| {
                    ProblemReason::InvalidSpec.with_message(format_args!("spec: {error}"))
                })?;
        reconcile_with_node_labels(context, &input.selecting_spec, &mut result);
        Ok(Self {
            compiled,
            target,
            input,
            result,
            is_frozen: false,
            narrowed_selections: RefCell::default(),
        })
    }

    /// Returns the selection of `spec` with the target's exclusions added, or `None` if it has them
    /// all.
    pub(super) fn get_narrowed_selection(&self, spec: &CompiledSpec) -> Option<NarrowedSelection> {
        let narrow_selection = || {
            let selection = spec.selection.add_exclusions(&self.target.spec.selection)?;
            Some(NarrowedSelection {
                digest: compute_digest(&selection.to_canonical_string()),
                selection: Arc::new(selection),
            })
        };
        self.narrowed_selections
            .borrow_mut()
            .get_or_insert_with(spec.selection_digest.clone(), narrow_selection)
            .clone()
    }

    /// Returns whether a counted selector selected a node that it had not selected before.
    pub fn has_new_counted_node(&self) -> bool {
        let previous: HashSet<_> = self
            .input
            .previous
            .nodes
            .iter()
            .map(|(member, node)| (member, node))
            .collect();
        self.result.members.iter().any(|(member, allocation)| {
            allocation
                .counted_nodes
                .iter()
                .any(|node| !previous.contains(&(member, node)))
        })
    }

    /// Deselects the members that do not run the workload yet and freezes the others, so that no
    /// empty copy replaces data whose removal is blocked.
    pub fn withhold_replacements(&mut self, context: &PlanContext<'_>) {
        let deployed = context.members.iter().filter(|member| member.is_deployed());
        let deployed: HashSet<_> = deployed.map(|member| member.name).collect();
        self.result
            .retain_members(|name, _| deployed.contains(name));
        self.result.relocations.clear();
        self.is_frozen = true;
        self.input.preference = context.previous.preference.map(str::to_owned);
    }

    /// Returns why the tenant may not place the deployment in `member`.
    pub fn get_rejection(&self, member: &MemberContext<'_>) -> Option<&Problem> {
        self.input.rejected_members.get(member.name)
    }

    /// Returns whether the tenant may not place the deployment in `member`.
    pub fn is_rejected(&self, member: &MemberContext<'_>) -> bool {
        self.get_rejection(member).is_some()
    }

    /// Returns the 1-based rollout stage of `member`, if the rollout declares stages.
    pub fn find_stage_number(&self, member: &MemberContext<'_>) -> Option<u32> {
        let selectors = &self.compiled.member_selectors;
        (!selectors.stages.is_empty())
            .then(|| selectors.find_stage_index(member.cache.values()) as u32 + 1)
    }

    /// Describes why less was scheduled than requested. Returns `None` if the request is satisfied.
    pub fn describe_placement_failure(&self) -> Option<PlanCause> {
        if self.input.has_no_workloads {
            let spec = &self.compiled.spec;
            let workload_names: Vec<_> = spec.existing.iter().map(ToString::to_string).collect();
            let message = format!(
                "no selected member has {} in namespace {}; the nodeSelector is set when the \
                 workload is created",
                workload_names.join(" or "),
                spec.namespace
            );
            return Some(PlanCause::new(PlacementReason::NoMatchingNodes, message));
        }
        let error = self.result.fit_error.as_ref()?;
        Some(PlanCause::new(
            error.reason.as_str(),
            format!("{}; {}", error.message, error.remedy),
        ))
    }
}
