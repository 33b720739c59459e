//! The ordered lists of hooks, and their builder.

use std::{collections::BTreeSet, fmt};

use serde_json::Value;

use super::context::{ManifestContext, WorkloadContext};
use crate::{
    conditions::ConditionKind, manifest::ObjectId, problem::Problem, workload::WorkloadManifest,
};

type HookResult = Result<(), Problem>;
type ManifestHook = dyn Fn(&ManifestContext<'_>, &mut [Value]) -> HookResult + Send + Sync;
type WorkloadHook =
    dyn Fn(&WorkloadContext<'_>, &mut WorkloadManifest<'_>) -> HookResult + Send + Sync;
type Trigger = dyn Fn(&ObjectId, &Value) -> BTreeSet<ObjectId> + Send + Sync;

/// The configuration of the deployment controller. A failing hook aborts the apply in that member,
/// and the `Degraded` condition names the hook.
pub struct Pipeline {
    manifest_hooks: Vec<(&'static str, Box<ManifestHook>)>,
    workload_hooks: Vec<(&'static str, Box<WorkloadHook>)>,
    triggers: Vec<(&'static str, Box<Trigger>)>,
    conditions: Vec<ConditionKind>,
}

/// Builds a [`Pipeline`]. Hooks run in the order they are added.
pub struct PipelineBuilder(Pipeline);

/// An error in the configuration of a [`Pipeline`].
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum PipelineError {
    /// Two hooks or triggers have this name.
    #[error("two hooks are named {0}; names must be unique so that an error identifies its hook")]
    DuplicateName(&'static str),
    /// The conditions do not include Ready.
    #[error("the Ready condition is not reported; add it, because clients wait for it")]
    NoReadyCondition,
}

impl PipelineBuilder {
    /// Adds a hook that transforms the raw JSON manifests. The result is authorized, and is
    /// validated again if the spec has overrides.
    pub fn manifest_hook(
        mut self,
        name: &'static str,
        hook: impl Fn(&ManifestContext<'_>, &mut [Value]) -> HookResult + Send + Sync + 'static,
    ) -> Self {
        self.0.manifest_hooks.push((name, Box::new(hook)));
        self
    }

    /// Adds a hook that transforms each manifest with a pod template. Workload hooks run after all
    /// manifest hooks.
    pub fn workload_hook(
        mut self,
        name: &'static str,
        hook: impl Fn(&WorkloadContext<'_>, &mut WorkloadManifest<'_>) -> HookResult
        + Send
        + Sync
        + 'static,
    ) -> Self {
        self.0.workload_hooks.push((name, Box::new(hook)));
        self
    }

    /// Adds a function that returns the hub objects that a manifest depends on. They are copied to
    /// members, and a change to one starts a rollout.
    pub fn trigger(
        mut self,
        name: &'static str,
        trigger: impl Fn(&ObjectId, &Value) -> BTreeSet<ObjectId> + Send + Sync + 'static,
    ) -> Self {
        self.0.triggers.push((name, Box::new(trigger)));
        self
    }

    /// Adds conditions to report.
    pub fn conditions(mut self, conditions: impl IntoIterator<Item = ConditionKind>) -> Self {
        self.0.conditions.extend(conditions);
        self
    }

    /// Returns the pipeline, or every error in its configuration.
    pub fn build(self) -> Result<Pipeline, Vec<PipelineError>> {
        let mut seen_names = BTreeSet::new();
        let mut errors: Vec<_> = self
            .0
            .list_hook_names()
            .filter(|name| !seen_names.insert(*name))
            .map(PipelineError::DuplicateName)
            .collect();
        if !self.0.conditions.contains(&ConditionKind::Ready) {
            errors.push(PipelineError::NoReadyCondition);
        }
        if errors.is_empty() {
            Ok(self.0)
        } else {
            Err(errors)
        }
    }
}

impl fmt::Debug for Pipeline {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_list()
            .entries(self.list_hook_names())
            .finish()
    }
}

impl Pipeline {
    /// Returns a builder with no hooks and no conditions.
    pub fn builder() -> PipelineBuilder {
        PipelineBuilder(Self {
            manifest_hooks: Vec::new(),
            workload_hooks: Vec::new(),
            triggers: Vec::new(),
            conditions: Vec::new(),
        })
    }

    /// The conditions to report, in order.
    pub fn conditions(&self) -> &[ConditionKind] {
        &self.conditions
    }

    fn list_hook_names(&self) -> impl Iterator<Item = &'static str> {
        let manifest_hooks = self.manifest_hooks.iter().map(|(name, _)| *name);
        let workload_hooks = self.workload_hooks.iter().map(|(name, _)| *name);
        let triggers = self.triggers.iter().map(|(name, _)| *name);
        manifest_hooks.chain(workload_hooks).chain(triggers)
    }

    /// Runs the manifest hooks on `manifests`, in order, until one fails.
    pub fn run_manifest_hooks(
        &self,
        context: &ManifestContext<'_>,
        manifests: &mut [Value],
    ) -> HookResult {
        for (name, hook) in &self.manifest_hooks {
            hook(context, manifests).map_err(prefix_hook_name(name))?;
        }
        Ok(())
    }

    /// Runs the workload hooks on `workload`, in order, until one fails.
    pub fn run_workload_hooks(
        &self,
        context: &WorkloadContext<'_>,
        workload: &mut WorkloadManifest<'_>,
    ) -> HookResult {
        for (name, hook) in &self.workload_hooks {
            hook(context, workload).map_err(prefix_hook_name(name))?;
        }
        Ok(())
    }

    /// Returns the hub objects that `manifest`, whose identity is `id`, depends on.
    pub fn run_triggers(&self, id: &ObjectId, manifest: &Value) -> impl Iterator<Item = ObjectId> {
        self.triggers
            .iter()
            .flat_map(move |(_, trigger)| trigger(id, manifest))
    }
}

fn prefix_hook_name(hook: &str) -> impl Fn(Problem) -> Problem {
    move |problem| {
        problem
            .reason
            .with_message(format_args!("hook {hook}: {problem}"))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        problem::ProblemReason,
        spec::{MemberMetadata, RevisionContent},
    };

    #[test]
    fn reports_every_configuration_error_at_once() {
        let builder = Pipeline::builder()
            .manifest_hook("a", |_, _| Ok(()))
            .workload_hook("a", |_, _| Ok(()));
        assert_eq!(
            builder.build().err().unwrap(),
            [
                PipelineError::DuplicateName("a"),
                PipelineError::NoReadyCondition
            ]
        );
    }

    #[test]
    fn first_failing_hook_stops_pipeline_and_is_named() {
        let build_hook = |value: u32| {
            move |_: &ManifestContext<'_>, manifests: &mut [Value]| {
                manifests[0] = json!(value);
                Ok(())
            }
        };
        let pipeline = Pipeline::builder()
            .manifest_hook("first", build_hook(1))
            .manifest_hook("second", |_, _| {
                Err(ProblemReason::HookFailed.with_message("no"))
            })
            .manifest_hook("third", build_hook(3))
            .conditions([ConditionKind::Ready])
            .build()
            .unwrap();
        let context = ManifestContext {
            content: &RevisionContent::default(),
            member: &MemberMetadata::default(),
            overrides: &[],
        };
        let mut manifests = [json!(0)];
        let result = pipeline.run_manifest_hooks(&context, &mut manifests);
        assert_eq!(result.unwrap_err().message, "hook second: no");
        assert_eq!(manifests, [json!(1)]);
    }
}
