//! Test fixtures, and an in-memory member that executes operations as an API server would.

mod diff;
mod placement_policy;
mod sequences;
mod status;
mod withholding;

use std::sync::Arc;

use jiff::Timestamp;
use landfall_api::{FleetRole, FleetRoleBinding, well_known};
use serde_json::{Value, from_value, json};

use super::*;

fn timestamp_at(seconds: i64) -> Timestamp {
    Timestamp::from_second(seconds).unwrap()
}

fn build_metadata(name: &str) -> Value {
    json!({
        "name": name,
        "uid": format!("{name}-uid"),
        "generation": 1,
        "finalizers": [well_known::FINALIZER],
    })
}

fn build_rule(verbs: &[&str], resource: &str) -> Value {
    json!({"apiGroups": [""], "resources": [resource], "verbs": verbs})
}

fn build_role(name: &str, spec: Value) -> FleetRole {
    from_value(json!({"metadata": build_metadata(name), "spec": spec})).unwrap()
}

fn build_reader_role() -> ResolvedRole {
    ResolvedRole::Fleet(Arc::new(build_role(
        "reader",
        json!({"rules": [build_rule(&["get"], "pods")]}),
    )))
}

/// Builds a binding of FleetRole `reader` to group `oncall` in namespace `shop` of every member,
/// with `patch` merged in.
fn build_binding(patch: Value) -> FleetRoleBinding {
    let mut object = json!({"metadata": build_metadata("oncall"), "spec": {
        "roleRef": {"kind": "FleetRole", "name": "reader"},
        "subjects": [{"kind": "Group", "name": "oncall"}],
        "clusters": {},
        "namespaces": ["shop"],
    }});
    json_patch::merge(&mut object, &patch);
    from_value(object).unwrap()
}

fn build_parsed_binding(patch: Value) -> ParsedBinding {
    ParsedBinding::new(Arc::new(build_binding(patch)), build_reader_role())
}

struct FakeMember {
    cache: RbacCache,
    labels: ObjectLabels,
    has_pending_revocation: bool,
    hub_tombstones: RevocationTombstones,
    now: Timestamp,
    writes: Vec<(RbacObjectKey, RbacOperation)>,
}

impl FakeMember {
    fn new() -> Self {
        let mut cache = RbacCache::new(FleetId("default".into()));
        cache.namespaces = ["shop", "bank"]
            .map(|name| (name.into(), [("team".into(), name.into())].into()))
            .into();
        Self {
            cache,
            labels: ObjectLabels::new(),
            has_pending_revocation: false,
            hub_tombstones: RevocationTombstones::default(),
            now: timestamp_at(0),
            writes: Vec::new(),
        }
    }

    fn with_applied(binding: &ParsedBinding) -> Self {
        let mut member = Self::new();
        assert_eq!(
            member.reconcile_binding(Some(binding)),
            BindingState::Applied
        );
        member.writes.clear();
        member
    }

    /// Diffs and writes until the diff has no operations. Returns the final state.
    fn reconcile_binding(&mut self, binding: Option<&ParsedBinding>) -> BindingState {
        for _ in 0..5 {
            let diff = compute_binding_diff(&BindingDiffInput {
                name: "oncall",
                binding,
                has_pending_revocation: self.has_pending_revocation,
                hub_tombstones: &self.hub_tombstones,
                was_selected: true,
                member_labels: &self.labels,
                cache: &self.cache,
                now: self.now,
            });
            if diff.operations.is_empty() {
                return diff.state;
            }
            for (uid, generation) in diff.new_tombstones {
                self.cache.tombstones.record_revocation(uid, generation);
            }
            for (key, operation) in diff.operations {
                self.execute_operation(key, operation);
            }
        }
        panic!("did not converge after 5 passes: {:#?}", self.writes);
    }

    fn execute_operation(&mut self, key: RbacObjectKey, operation: RbacOperation) {
        if let RbacOperation::Create(content) | RbacOperation::Update { content, .. } = &operation {
            let mut body = json!({"metadata": {"namespace": key.namespace}});
            json_patch::merge(
                &mut body,
                &self.cache.fleet_id.render_object(&key, content, None),
            );
            let (parsed_key, cached) = self
                .cache
                .fleet_id
                .parse_object(key.object_type, from_value(body).unwrap())
                .unwrap();
            self.cache.objects.insert(parsed_key, cached);
        } else {
            self.cache.objects.remove(&key);
        }
        self.writes.push((key, operation));
    }

    /// Lists each granted subject as `subject@namespace`.
    fn list_grants(&self) -> Vec<String> {
        let mut grants = Vec::new();
        for (key, cached) in self.cache.list_bindings("oncall") {
            let namespace = key.namespace.as_deref().unwrap_or("*");
            grants.extend(
                cached
                    .content
                    .subjects
                    .iter()
                    .map(|subject| format!("{}@{namespace}", subject.name)),
            );
        }
        grants
    }
}
